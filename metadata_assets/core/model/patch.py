"""PATCH as a DataHub server applies it: JSON Patch, with arrays addressed by key.

`/tags/urn:li:tag:a` names the element of `tags` whose `tag` is that URN. A path that gives only
the first keys names every element that has them. Missing parents are made, and removing what is
not there is no error. Elements that a patch does not name are left exactly as they were.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metadata_assets.core.model.aspects import Json, audit_stamp
from metadata_assets.core.model.values import pluck

Keys = Mapping[str, Sequence[str]]
"""For each array, the fields that identify an element. An array of strings has none."""

ATTRIBUTION_SOURCE = "attribution␟source"
"""The key for the nested field `attribution.source`."""

_EDGE = ("destinationUrn",)
_TAGS_AND_TERMS: Keys = {"tags": ("tag", ATTRIBUTION_SOURCE), "terms": ("urn", ATTRIBUTION_SOURCE)}
_KEYS: dict[str, Keys] = {
    "chartInfo": {"inputEdges": _EDGE, "inputs": ("string",)},
    "dashboardInfo": {
        **dict.fromkeys(("chartEdges", "datasetEdges", "dashboards"), _EDGE),
        **dict.fromkeys(("charts", "datasets"), ()),
    },
    "dataJobInputOutput": {
        **dict.fromkeys(("inputDatajobEdges", "inputDatasetEdges", "outputDatasetEdges"), _EDGE),
        **dict.fromkeys(("inputDatasetFields", "outputDatasetFields"), ()),
    },
    "dataProductProperties": {"assets": _EDGE},
    "datasetProperties": {"tags": ()},
    "documentation": {"documentations": (ATTRIBUTION_SOURCE,)},
    "domains": {"domains": (), "domainAssociations": ("domain", ATTRIBUTION_SOURCE)},
    "editableSchemaMetadata": {"editableSchemaFieldInfo": ("fieldPath",), **_TAGS_AND_TERMS},
    "formInfo": {"prompts": ("id",), "users": (), "groups": (), "ownershipTypes": ()},
    "globalTags": _TAGS_AND_TERMS,
    "glossaryTerms": _TAGS_AND_TERMS,
    "institutionalMemory": {"elements": ("url",)},
    "ownership": {"owners": ("owner", "type", "typeUrn", ATTRIBUTION_SOURCE)},
    "propertyDefinition": {"entityTypes": (), "allowedValues": ("value",)},
    "schemaMetadata": {"fields": ("fieldPath",), **_TAGS_AND_TERMS},
    "siblings": {"siblings": ()},
    "structuredProperties": {"properties": ("propertyUrn", ATTRIBUTION_SOURCE)},
    "upstreamLineage": {"upstreams": ("dataset",)},
}

# The required fields of an aspect that a patch makes from nothing.
_STAMP = audit_stamp(actor="urn:li:corpuser:__datahub_system")
_EMPTY: dict[str, Json] = {
    "dataJobInputOutput": {"inputDatasets": [], "outputDatasets": []},
    "domains": {"domains": []},
    "editableSchemaMetadata": {"editableSchemaFieldInfo": []},
    "globalTags": {"tags": []},
    "glossaryTerms": {"terms": [], "auditStamp": _STAMP},
    "ownership": {"owners": [], "lastModified": _STAMP},
    "siblings": {"siblings": [], "primary": False},
    "structuredProperties": {"properties": []},
    "upstreamLineage": {"upstreams": []},
}

_REMOVE: Any = object()
"""Passed in place of the new value by a `remove` operation."""
_MAX_PATH = 100


def apply(aspect: str, current: Json | None, patch: Any) -> Json:
    """The patched value, which may share parts with `current`. Raises ValueError."""
    keys = dict(_KEYS.get(aspect, {}))
    if isinstance(patch, dict):
        keys |= _given_keys(patch.get("arrayPrimaryKeys") or {})
        patch = patch.get("patch")
    if not isinstance(patch, list):
        raise ValueError("it is neither a list of operations nor an object with one in `patch`")
    value = copy.deepcopy(_EMPTY.get(aspect, {})) if current is None else current
    for operation in patch:
        path, new = _parse(operation)
        if aspect == "domains" and path[0] in ("domains", "domainAssociations"):
            _edit_domains(value, path, new, keys)
        elif path[0] == "fineGrainedLineages" and len(path) > 1:
            _edit_column_lineage(value, path[1:], new)
        else:
            _edit_object(value, path, new, keys)
    return value


def pointer(steps: Iterable[str]) -> str:
    """An operation's `path`."""
    return "".join(f"/{step.replace('~', '~0').replace('/', '~1')}" for step in steps)


def path_steps(path: str) -> list[str]:
    """The inverse of `pointer`."""
    return [step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:]]


def operations(patch: Any) -> list[Json]:
    """The list of operations in either form of patch. It is no copy, so edits change the patch."""
    found: list[Json] = patch["patch"] if isinstance(patch, dict) else patch
    return found


def _given_keys(given: Any) -> Keys:
    if isinstance(given, dict) and all(
        isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        for keys in given.values()
    ):
        return given
    raise ValueError("`arrayPrimaryKeys` must map each array to a list of field names")


def _parse(operation: Any) -> tuple[list[str], Any]:
    path = operation.get("path") if isinstance(operation, dict) else None
    if not isinstance(path, str) or not path.startswith("/") or path.count("/") > _MAX_PATH:
        raise ValueError(f"each operation needs a `path` like /a/b, of up to {_MAX_PATH} parts")
    steps = path_steps(path)
    if operation.get("op") == "remove":
        return steps, _REMOVE
    if operation.get("op") not in ("add", "replace"):
        raise ValueError(f"the operation `{operation.get('op')}` is not add, replace or remove")
    if operation.get("value") is None:
        raise ValueError(f"the operation on {path} has no `value`")
    return steps, operation["value"]


def _edit_object(node: Any, path: list[str], new: Any, keys: Keys) -> None:
    name, *rest = path
    if not isinstance(node, dict):
        raise ValueError(f"`{name}` cannot be reached, since its parent is not an object")
    if not rest:
        if new is not _REMOVE:
            node[name] = new
        elif name in keys and name in node:
            node[name] = []
        else:
            node.pop(name, None)
    elif name in node or new is not _REMOVE:
        child = node.setdefault(name, [] if name in keys or rest == ["-"] else _new_object(name))
        if not isinstance(child, list):
            _edit_object(child, rest, new, keys)
        elif name in keys and rest != ["-"]:
            _edit_keyed(child, keys[name], rest, new, keys)
        else:
            _edit_indexed(child, rest, new, keys)


def _new_object(name: str) -> Json:
    """A new object for this field. A column's tags and terms have the aspect's required fields."""
    return copy.deepcopy(_EMPTY.get(name, {}))


def _edit_keyed(
    array: list[Any], fields: Sequence[str], path: list[str], new: Any, keys: Keys
) -> None:
    depth = len(fields) or 1
    wanted, rest = path[:depth], path[depth:]
    matches = [n for n, item in enumerate(array) if _key(item, fields)[: len(wanted)] == wanted]
    if rest:
        if not matches and new is not _REMOVE:
            matches = [len(array)]
            array.append({f: key for f, key in zip(fields, wanted, strict=False) if "␟" not in f})
        for n in matches:
            _edit_object(array[n], rest, new, keys)
        return
    for n in reversed(matches):
        del array[n]
    if new is not _REMOVE:
        if fields and not isinstance(new, dict | list):
            new = {fields[0]: new}
        place = matches[0] if matches else len(array)
        array[place:place] = new if isinstance(new, list) else [new]


def _key(item: Any, fields: Sequence[str]) -> list[str]:
    key = []
    for field in fields:
        node = item
        for name in field.split("␟"):
            node = node.get(name) if isinstance(node, dict) else None
        key.append("" if node is None else str(node))
    return key or [str(item)]


def _edit_indexed(array: list[Any], path: list[str], new: Any, keys: Keys) -> None:
    """Edits an array without known keys. It can be appended to, and its elements' fields set."""
    if path == ["-"] and new is not _REMOVE:
        if new not in array:  # The same patch may be delivered twice.
            array.append(new)
    elif not (path[0].isdecimal() and int(path[0]) < len(array)):
        raise ValueError(f"`{path[0]}` names no element; give its array in `arrayPrimaryKeys`")
    elif path[1:]:
        _edit_object(array[int(path[0])], path[1:], new, keys)
    else:
        raise ValueError("an element cannot be added, replaced or removed by its position")


def _edit_domains(value: Json, path: list[str], new: Any, keys: Keys) -> None:
    """Edits `domains` or `domainAssociations`, and updates the other to match, as a server does."""
    if path[0] == "domainAssociations":
        value.setdefault("domainAssociations", [{"domain": urn} for urn in pluck(value, "domains")])
        _edit_object(value, path, new, keys)
        value["domains"] = list(dict.fromkeys(pluck(value, "domainAssociations.domain")))
        return
    _edit_object(value, path, new, keys)
    if "domainAssociations" in value:
        domains, associated = pluck(value, "domains"), pluck(value, "domainAssociations.domain")
        kept = [a for a in pluck(value, "domainAssociations", dict) if a.get("domain") in domains]
        added = [{"domain": urn} for urn in domains if urn not in associated]
        value["domainAssociations"] = kept + added


def _edit_column_lineage(value: Json, path: list[str], new: Any) -> None:
    """The path is operation, downstream column, query and upstream column."""
    if len(path) > 4 or (new is not _REMOVE and (len(path) < 4 or not isinstance(new, dict))):
        raise ValueError("column lineage takes /operation/downstream/query/upstream and an object")
    entries: list[Json] = []
    matches: list[Json] = []
    for entry in pluck(value, "fineGrainedLineages", dict):
        targets = pluck(entry, "downstreams")
        operation, query = entry.get("transformOperation", "NONE"), entry.get("query", "NONE")
        named = [t for t in targets if [operation, t, query][: len(path)] == path[:3]]
        if others := [target for target in targets if target not in named]:
            entries.append({**entry, "downstreams": others})
        elif not named:
            entries.append(entry)
        for target in named:
            sources = pluck(entry, "upstreams")
            kept = [s for s in sources if path[3:] and (s != path[3] or new is not _REMOVE)]
            if kept:
                matches.append({**entry, "upstreams": kept, "downstreams": [target]})
                entries.append(matches[-1])
    if new is not _REMOVE:
        if not matches:
            matches.append(_new_column_lineage(*path[:3]))
            entries.append(matches[0])
        matches[0].update({"confidenceScore": new.get("confidenceScore", 1.0)})
        if not any(path[3] in entry["upstreams"] for entry in matches):
            matches[0]["upstreams"].append(path[3])
    value["fineGrainedLineages"] = entries


def _new_column_lineage(operation: str, downstream: str, query: str) -> Json:
    return {
        "upstreamType": "FIELD_SET",
        "upstreams": [],
        "downstreamType": "FIELD",
        "downstreams": [downstream],
        "transformOperation": operation,
        **({} if query == "NONE" else {"query": query}),
    }
