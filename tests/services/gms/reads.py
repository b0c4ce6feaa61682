"""The routes that read."""

import base64
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tests.services.gms import entities
from tests.services.gms.messages import Rejected, Request
from tests.services.gms.store import Row, Store

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

_ACTOR = "urn:li:corpuser:__datahub_system"
_NAMESPACES = {"datasetProperties": "dataset", "schemaMetadata": "schema"}


def checked_urn(urn: str) -> str:
    try:
        entities.key_of(urn)
    except ValueError as error:
        raise Rejected(400, f"Invalid urn: {urn}") from error
    return urn


def in_window(row: Row, body: dict[str, Any]) -> bool:
    stamp = row.value["timestampMillis"]
    return body.get("startTimeMillis", stamp) <= stamp <= body.get("endTimeMillis", stamp)


def list_urns(gms: "GMS", request: Request) -> Any:
    body = request.json()
    urns = _urns(gms.store, [body["entity"]])
    page = urns[body["start"] : body["start"] + body["count"]]
    paging = {"start": body["start"], "count": len(page), "total": len(urns)}
    return {"value": {"entities": page, **paging}}


def batch_get(gms: "GMS", request: Request, entity_type: str) -> Any:
    _checked_type(entity_type)
    found = (
        _entity_v3(gms, request, checked_urn(item["urn"]), item.keys() - {"urn"})
        for item in request.json()
    )
    return [entity for entity in found if len(entity) > 1]


def scroll(gms: "GMS", request: Request, entity_type: str | None = None) -> Any:
    """Reads the search index, so it misses what a listing of the rows would find."""
    body = request.json() if request.body else {}
    store = gms.store
    types = [entity_type] if entity_type else body.get("entities") or entities.KEY_FIELDS
    urns = [
        urn
        for urn in _urns(store, types)
        if _is_searchable(store, urn)
        and (request.flag("includeSoftDelete") or not store.is_soft_deleted(urn))
    ]
    page, more = _page(request, urns)
    named = [name for names in request.query.get("aspects", []) for name in names.split(",")]
    aspects = named or body.get("aspects", [])
    return {"entities": [_entity_v3(gms, request, urn, aspects) for urn in page], **more}


def entities_v2(gms: "GMS", request: Request) -> Any:
    if request.headers.get("X-RestLi-Protocol-Version") != "2.0.0":
        raise Rejected(400, "List(...) needs X-RestLi-Protocol-Version: 2.0.0")
    if len(request.query_string) + len(str(request.headers)) > 32 * 1024:
        raise Rejected(414, "URI Too Long")
    results = {urn: entity_v2(gms, request, urn) for urn in _restli_list(request, "ids")}
    return {"results": results, "statuses": {}, "errors": {}}


def entity_v2(gms: "GMS", request: Request, urn: str) -> Any:
    entity_type = entities.type_of(checked_urn(urn))
    names = _restli_list(request, "aspects") or gms.store.versions.get(urn, {})
    rows = {name: row for name in names if (row := gms.store.row(urn, name))}
    if request.flag("alwaysIncludeKeyAspect", default=True):  # Even if the entity does not exist.
        rows.setdefault(entities.key_aspect(entity_type), Row(entities.key_of(urn), b"", {}, 0))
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
    """Enough for the official client's transformers: the current value of a common aspect."""
    name = request.parameter("aspect", "")
    if not (row := gms.store.row(urn, name)):
        raise Rejected(404, f"No aspect {name} for {urn}")
    namespace = "domain" if name == "domains" else _NAMESPACES.get(name, "common")
    type_name = f"com.linkedin.{namespace}.{name[0].upper()}{name[1:]}"
    return {"version": 0, "aspect": {type_name: row.value}}


def timeseries_values(gms: "GMS", request: Request) -> Any:
    body = request.json()
    limit = _capped(body.get("limit", 10_000))
    rows = [
        row
        for row in reversed(gms.store.series(body["urn"], body["aspect"]))
        if in_window(row, body) and _passes(row.value, body.get("filter") or {})
    ]
    values = [
        {
            "aspect": {"value": row.raw.decode("latin-1"), "contentType": "application/json"},
            "systemMetadata": row.system_metadata,
        }
        for row in rows[: 1 if body.get("latestValue") else limit]
    ]
    names = {"entityName": body["entity"], "aspectName": body["aspect"]}
    return {"value": {**names, "limit": limit, "values": values}}


def timeseries_scroll(gms: "GMS", request: Request, entity_type: str, aspect: str) -> Any:
    entity_type = _checked_type(entity_type)
    bounds = ("startTimeMillis", "endTimeMillis")
    window = {name: int(request.parameter(name)) for name in bounds if name in request.query}
    positions = sorted(
        [-row.value["timestampMillis"], urn, document_id]
        for (urn, name), documents in gms.store.documents.items()
        if name == aspect and entities.type_of(urn) == entity_type
        for document_id, row in documents.items()
        if in_window(row, window)
    )
    page, more = _page(request, positions)
    results = [
        {"urn": urn, "timestampMillis": -age, "event": gms.store.documents[urn, aspect][key].value}
        for age, urn, key in page
    ]
    return {"results": results, **more}


def _checked_type(name: str) -> str:
    if entity_type := entities.known_type(name):
        return entity_type
    raise Rejected(400, f"Failed to find entity with name {name} in EntityRegistry")


def _urns(store: Store, entity_types: Iterable[str]) -> list[str]:
    prefixes = tuple(f"urn:li:{_checked_type(name)}:" for name in entity_types)
    return sorted(urn for urn in store.versions if urn.startswith(prefixes))


def _is_searchable(store: Store, urn: str) -> bool:
    version = store.row(urn, "versionProperties")
    if version and version.value.get("isLatest") is False:
        return False
    return any((urn, aspect) not in store.unindexed for aspect in store.versions[urn])


def _entity_v3(gms: "GMS", request: Request, urn: str, names: Iterable[str]) -> dict[str, Any]:
    store = gms.store
    known = [name for name in names if name not in gms.faults.unknown_aspects]
    entity: dict[str, Any] = {"urn": urn}
    for name in known or [*store.versions.get(urn, {}), *entities.TIMESERIES_ASPECTS]:
        if row := store.row(urn, name) or next(reversed(store.series(urn, name)), None):
            entity[name] = {"value": row.value}
            if request.flag("systemMetadata"):
                entity[name]["systemMetadata"] = row.system_metadata
                entity[name]["auditStamp"] = {"time": row.created, "actor": _ACTOR}
    return entity


def _capped(count: int) -> int:
    return 5_000 if count > 10_000 else count


def _page(request: Request, positions: list[Any]) -> tuple[list[Any], dict[str, str]]:
    """One page of sorted positions, and the `scrollId` of the next if there is one."""
    if scroll_id := request.parameter("scrollId"):
        last = json.loads(base64.b64decode(scroll_id))
        positions = [position for position in positions if position > last]
    page = positions[: _capped(int(request.parameter("count", "10")))]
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


def _passes(value: dict[str, Any], search_filter: dict[str, Any]) -> bool:
    def holds(criterion: dict[str, Any]) -> bool:
        if criterion.get("condition", "EQUAL") != "EQUAL":
            raise NotImplementedError(f"the test server has no condition {criterion['condition']}")
        wanted = criterion.get("values") or [criterion.get("value")]
        return (str(value.get(criterion["field"])) in wanted) != criterion.get("negated", False)

    alternatives = search_filter.get("or") or [{"and": search_filter.get("criteria", [])}]
    return any(all(map(holds, alternative["and"])) for alternative in alternatives)
