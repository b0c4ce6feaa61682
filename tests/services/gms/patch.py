"""DataHub's JSON patch, in which a path names an array's item by its key, not by its index."""

import copy
from typing import Any

from tests.services.gms.messages import Rejected

_NO_STAMP = {"time": 0, "actor": "urn:li:corpuser:__datahub_system"}

# For each aspect that takes a plain list of operations: its empty value, and its arrays' keys.
_TEMPLATES = {
    "ownership": ({"owners": [], "lastModified": _NO_STAMP}, {"owners": ["owner", "type"]}),
    "globalTags": ({"tags": []}, {"tags": ["tag"]}),
    "glossaryTerms": ({"terms": [], "auditStamp": _NO_STAMP}, {"terms": ["urn"]}),
    "domains": ({"domains": []}, {"domains": []}),
    "datasetProperties": ({"customProperties": {}, "tags": []}, {"tags": []}),
    "upstreamLineage": ({"upstreams": []}, {"upstreams": ["dataset"]}),
    "structuredProperties": ({"properties": []}, {"properties": ["propertyUrn"]}),
    "status": ({"removed": False}, {}),
    "editableDatasetProperties": ({}, {}),
    "dataProductProperties": ({"assets": []}, {"assets": ["destinationUrn"]}),
    "dataFlowInfo": ({"customProperties": {}}, {}),
    "dataJobInfo": ({"customProperties": {}}, {}),
    "versionProperties": ({}, {}),
}


def apply_patch(aspect: str, current: dict[str, Any] | None, patch: Any) -> dict[str, Any]:
    if isinstance(patch, list) and aspect not in _TEMPLATES:
        raise Rejected(422, f"Aspect: {aspect} does not currently support patch operations.")
    empty, keys = _TEMPLATES.get(aspect, ({}, {}))
    value = copy.deepcopy(empty if current is None else current)
    try:
        if isinstance(patch, dict):
            keys, patch = patch.get("arrayPrimaryKeys") or keys, patch["patch"]
        for step in patch:
            if step["op"] not in {"add", "remove", "replace"}:
                raise ValueError(f"unsupported operation {step['op']}")
            path = [part.replace("~1", "/").replace("~0", "~") for part in step["path"].split("/")]
            if path[1] == "fineGrainedLineages" and path[2:]:
                _apply_to_column_lineage(value.setdefault(path[1], []), path[2:], step)
            else:
                _apply(value, path[1:], step, keys)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Rejected(500, f"Failed to apply the patch to {aspect}: {error!r}") from error
    return value


def _apply(parent: dict, path: list[str], step: dict, keys: dict[str, list[str]]) -> None:
    name, *rest = path
    removing = step["op"] == "remove"
    if not rest:
        if removing:
            parent.pop(name, None)
        else:
            parent[name] = copy.deepcopy(step["value"])
        return
    if name not in keys:
        _apply(parent.setdefault(name, {}), rest, step, {})
        return
    fields = keys[name] or [""]  # An array of strings has no key fields.
    wanted, inside = rest[: len(fields)], rest[len(fields) :]
    items = parent.setdefault(name, [])
    found = [item for item in items if _key(item, fields)[: len(wanted)] == wanted]
    if inside:
        if not found and not removing:
            found = [dict(zip(fields, wanted, strict=True))]
            items.extend(found)
        for item in found:
            _apply(item, inside, step, {})
        return
    position = items.index(found[0]) if found else len(items)
    items[:] = [item for item in items if item not in found]
    if not removing:
        items.insert(position, copy.deepcopy(step["value"]))


def _apply_to_column_lineage(entries: list[dict], path: list[str], step: dict) -> None:
    """An entry is named by its operation, its one downstream field and its query."""
    if any(len(entry.get("downstreams", ())) != 1 for entry in entries):
        raise ValueError("Patching not supported with not exactly one downstream")
    operation, downstream, query, upstream = path
    for entry in entries:
        named = entry.get("transformOperation", "NONE"), entry.get("query", "NONE")
        if (named, entry["downstreams"]) == ((operation, query), [downstream]):
            break
    else:
        entry = {"upstreamType": "FIELD_SET", "upstreams": [], "downstreamType": "FIELD"}
        entry |= {"downstreams": [downstream], "transformOperation": operation}
        entries.append(entry := entry | ({} if query == "NONE" else {"query": query}))
    entry["upstreams"] = [it for it in entry["upstreams"] if it != upstream]
    if step["op"] != "remove":
        entry["upstreams"].append(upstream)
        scores = (it.get("confidenceScore", 1.0) for it in (entry, step["value"]))
        entry["confidenceScore"] = min(scores)
    if not entry["upstreams"]:
        entries.remove(entry)


def _key(item: Any, fields: list[str]) -> list[str]:
    """A nested field is spelt with U+241F, an absent one is "", and a string is its own key."""
    key = []
    for field in fields:
        value = item
        for name in field.split("\u241f"):
            value = value.get(name, "") if isinstance(value, dict) else value
        key.append(value)
    return key
