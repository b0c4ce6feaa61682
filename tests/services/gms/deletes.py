"""The routes that delete. They act at once, so they overtake whatever waits in the backlog."""

import json
from typing import TYPE_CHECKING, Any

from tests.services.gms import model, urns
from tests.services.gms.messages import Proposal, Rejected, Request
from tests.services.gms.reads import checked_urn

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

_SYSTEM_POLICIES = {"urn:li:dataHubPolicy:0", "urn:li:dataHubPolicy:1"}


def delete_action(gms: "GMS", request: Request) -> Any:
    """Rest.li: an entity with its timeseries, or one timeseries aspect."""
    body = request.json()
    urn, aspect = _authorized(gms, body.get("urn", "")), body.get("aspectName")
    series = model.entity_type(urns.type_of(urn)).aspects & model.timeseries_aspects()
    if aspect and aspect not in series:
        raise Rejected(500, f"Not supported for non-timeseries aspect {aspect}.")
    rows = 0 if aspect else _delete_rows(gms, urn, None, refusal=422)
    if series:
        gms.privileges.require("delete timeseries", urn)
    documents = sum(gms.index.delete(urn, name, body) for name in ([aspect] if aspect else series))
    return {"value": {"urn": urn, "rows": rows, "timeseriesRows": documents}}


def delete_entity(gms: "GMS", request: Request, _entity_type: str, urn: str) -> None:
    """The aspects in `aspects`. With none named, the whole entity, but not its timeseries."""
    key = urns.key_aspect(_authorized(gms, urn))
    names = request.names("aspects")
    if request.flag("clear"):
        names = [name for name in gms.store.versions.get(urn, {}) if name != key]
    elif not names or key in names:
        names = [None]
    for name in names:
        if name and not gms.knows(urns.type_of(urn), name):
            raise Rejected(500, "No value present")
        _delete_rows(gms, urn, name)


def delete_aspect(gms: "GMS", _request: Request, _entity_type: str, urn: str, aspect: str) -> None:
    entity_type = urns.type_of(_authorized(gms, urn))
    if not gms.knows(entity_type, aspect):
        return
    if gms.release < (0, 14, 1) and not gms.store.row(urn, aspect):
        raise Rejected(500, "Internal server error occurred")
    if not model.is_timeseries(aspect):
        _delete_rows(gms, urn, None if aspect == urns.key_aspect(urn) else aspect)
    elif series := gms.index.series(urn, aspect):
        # The real route filters on the newest timestamp alone, so it hits other entities too.
        newest = series[-1].value["timestampMillis"]
        for other, name in gms.index.documents:
            if name == aspect and urns.type_of(other) == entity_type:
                gms.index.delete(other, name, {"startTimeMillis": newest, "endTimeMillis": newest})


def _authorized(gms: "GMS", urn: str) -> str:
    gms.privileges.require("delete", checked_urn(urn))
    return urn


def _delete_rows(gms: "GMS", urn: str, aspect: str | None, refusal: int = 400) -> int:
    """One aspect, or the entity. Returns how many aspects of an entity went."""
    store = gms.store
    if urn in _SYSTEM_POLICIES:
        raise Rejected(refusal, "System policies can not be deleted.")
    if store.value(urn, "corpUserInfo").get("system"):
        raise Rejected(refusal, "System users can not be deleted.")
    loses_definition = aspect in {None, "propertyDefinition"} and store.row(
        urn, "propertyDefinition"
    )
    if loses_definition and not store.is_soft_deleted(urn):  # DataHub's pull request 19445.
        raise Rejected(400, f"Structured property {urn} must be soft-deleted first.")
    rows = store.delete_aspect(urn, aspect) if aspect else store.delete_entity(urn)
    if loses_definition:
        _queue_removal_of_values(gms, urn)
    return rows or 0


def _queue_removal_of_values(gms: "GMS", property_urn: str) -> None:
    escaped = property_urn.replace("~", "~0").replace("/", "~1")
    patch = json.dumps([{"op": "remove", "path": f"/properties/{escaped}"}]).encode()
    gms.backlog.accept(
        [
            Proposal(urn, "structuredProperties", patch, urns.type_of(urn), "PATCH")
            for urn, value in gms.store.values_of("structuredProperties")
            if any(item["propertyUrn"] == property_urn for item in value["properties"])
        ]
    )
