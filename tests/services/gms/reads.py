"""The routes that read versioned aspects."""

import base64
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tests.services.gms import model, urns
from tests.services.gms.messages import Rejected, Request
from tests.services.gms.store import Row, Store

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

_ACTOR = "urn:li:corpuser:__datahub_system"


def checked_urn(urn: str) -> str:
    try:
        urns.key_of(urn)
    except ValueError as error:
        raise Rejected(400, f"Invalid urn: {urn}") from error
    return urn


def checked_type(name: str) -> model.EntityType:
    if entity_type := model.entity_type(name):
        return entity_type
    raise Rejected(400, f"Failed to find entity with name {name} in EntityRegistry")


def _require_type(gms: "GMS", name: str) -> None:
    if not gms.entity_type(name):
        raise Rejected(400, f"Failed to find entity with name {name} in EntityRegistry")


def capped(count: int) -> int:
    return 5_000 if count > 10_000 else count


def list_urns(gms: "GMS", request: Request) -> Any:
    """One entity that may not be read fails its page."""
    body = request.json()
    _require_type(gms, body["entity"])
    found = _listed(gms, [body["entity"]])
    page = found[body["start"] : body["start"] + body["count"]]
    gms.privileges.require("read", *page)
    paging = {"start": body["start"], "count": len(page), "total": len(found)}
    return {"value": {"entities": page, **paging}}


def batch_get(gms: "GMS", request: Request, entity_type: str) -> Any:
    if gms.release < (0, 14):
        raise Rejected(404, f"No endpoint POST {request.path}")
    _require_type(gms, entity_type)
    items = request.json()
    names = {name for item in items for name in item} - {"urn"}
    if gms.release < (0, 15) and not all(gms.knows(entity_type, name) for name in names):
        raise Rejected(500, "Internal server error occurred")
    gms.privileges.require("read", *(checked_urn(item["urn"]) for item in items))
    found = (_entity_v3(gms, request, item["urn"], item.keys() - {"urn"}) for item in items)
    return [entity for entity in found if len(entity) > 1]


def scroll(gms: "GMS", request: Request, entity_type: str | None = None) -> Any:
    """Reads the search index, so it misses what a listing of the rows would find."""
    body = request.json() if request.body else {}
    store = gms.store
    types = [entity_type] if entity_type else body.get("entities") or model.entity_types()
    found = [
        urn
        for urn in _listed(gms, types)
        if _is_searchable(store, urn)
        and (request.flag("includeSoftDelete") or not store.is_soft_deleted(urn))
    ]
    page, more = _page(request, found)
    gms.privileges.require("read", *page)
    aspects = request.names("aspects") or body.get("aspects", [])
    return {"entities": [_entity_v3(gms, request, urn, aspects) for urn in page], **more}


def entities_v2(gms: "GMS", request: Request) -> Any:
    if request.headers.get("X-RestLi-Protocol-Version") != "2.0.0":
        raise Rejected(400, "List(...) needs X-RestLi-Protocol-Version: 2.0.0")
    if len(request.query_string) + len(str(request.headers)) > 32 * 1024:
        raise Rejected(414, "URI Too Long")
    results = {urn: entity_v2(gms, request, urn) for urn in _restli_list(request, "ids")}
    return {"results": results, "statuses": {}, "errors": {}}


def entity_v2(gms: "GMS", request: Request, urn: str) -> Any:
    entity_type = checked_type(urns.type_of(urn)).name
    store = gms.store.replica or gms.store
    checked_urn(urn)
    gms.privileges.require("read", urn)
    names = _restli_list(request, "aspects") or store.versions.get(urn, {})
    rows = {name: row for name in names if (row := store.row(urn, name))}
    if request.flag("alwaysIncludeKeyAspect", default=True):  # Even if the entity does not exist.
        rows.setdefault(urns.key_aspect(urn), Row(urns.key_of(urn), b"", {}, 0))
    aspects = {
        name: {
            "name": name,
            "type": "VERSIONED",
            "version": 0,
            "value": row.value,
            "created": {"time": row.created, "actor": _ACTOR},
            "systemMetadata": row.system_metadata,
        }
        for name, row in rows.items()
    }
    return {"urn": urn, "entityName": entity_type, "aspects": aspects}


def get_aspect(gms: "GMS", request: Request, urn: str) -> Any:
    """The current value only."""
    gms.privileges.require("read", checked_urn(urn))
    name = request.parameter("aspect", "")
    if not (row := gms.store.row(urn, name)):
        raise Rejected(404, f"No aspect {name} for {urn}")
    return {"version": 0, "aspect": {model.pegasus_name(model.schemas()[name]): row.value}}


def _listed(gms: "GMS", entity_types: Iterable[str]) -> list[str]:
    names = [checked_type(name).name for name in entity_types]
    gms.privileges.require("read", *names)
    prefixes = tuple(f"urn:li:{name}:" for name in names)
    return sorted(urn for urn in gms.store.versions if urn.startswith(prefixes))


def _is_searchable(store: Store, urn: str) -> bool:
    version = store.row(urn, "versionProperties")
    if version and version.value.get("isLatest") is False:
        return False
    return any((urn, aspect) not in store.unindexed for aspect in store.versions[urn])


def _entity_v3(gms: "GMS", request: Request, urn: str, names: Iterable[str]) -> dict[str, Any]:
    store = gms.store.replica or gms.store
    known = [name for name in names if gms.knows(urns.type_of(urn), name)]
    entity: dict[str, Any] = {"urn": urn}
    series = model.timeseries_aspects() & checked_type(urns.type_of(urn)).aspects
    for name in known or [*store.versions.get(urn, {}), *series]:
        found = gms.index.search(urn, name, of_entity=True) if name in series else []
        if row := store.row(urn, name) or next(reversed(found), None):
            entity[name] = {"value": row.value}
            if request.flag("systemMetadata"):
                entity[name]["systemMetadata"] = row.system_metadata
                entity[name]["auditStamp"] = {"time": row.created, "actor": _ACTOR}
    return entity


def _page(request: Request, positions: list[Any]) -> tuple[list[Any], dict[str, str]]:
    """One page of sorted positions, and the `scrollId` of the next if there is one."""
    if scroll_id := request.parameter("scrollId"):
        last = json.loads(base64.b64decode(scroll_id))
        positions = [position for position in positions if position > last]
    page = positions[: capped(int(request.parameter("count", "10")))]
    if not page or len(page) == len(positions):
        return page, {}
    return page, {"scrollId": base64.b64encode(json.dumps(page[-1]).encode()).decode()}


def _restli_list(request: Request, name: str) -> list[str]:
    match = re.search(rf"(?:^|&){name}=([^&]*)", request.query_string)
    if not match:
        return []
    items = re.fullmatch(r"List\(([^():]*)\)", match[1])
    if not items:
        raise Rejected(400, f"Cannot parse {name}: reserved characters must be percent-encoded")
    return [unquote(item) for item in items[1].split(",") if item]
