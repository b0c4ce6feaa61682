"""DataHub's JSON patch, after its Java templates.

Arrays become maps by their items' keys, a plain JSON Patch is applied, and they turn back.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

from tests.services.gms.conformance import narrowed
from tests.services.gms.messages import Rejected
from tests.services.gms.releases import MASTER, Release
from tests.services.gms.store import now

Value = dict[str, Any]


@dataclass(frozen=True)
class _Template:
    default: Value | None  # None where a patch cannot make the aspect.
    keys: dict[str, list[str]] = field(default_factory=dict)
    since: tuple[int, ...] = ()


def _stamp() -> Value:
    return {"time": now(), "actor": "urn:li:corpuser:__datahub_system"}


def _templates() -> dict[str, _Template]:
    stamps = {"created": _stamp(), "lastModified": _stamp()}
    untitled = {"title": "", "description": "", "lastModified": stamps}

    def empty(names: str) -> Value:
        return {name: [] for name in names.split()}

    def edges(names: str) -> dict[str, list[str]]:
        return {name: ["destinationUrn"] for name in names.split()}

    job_edges = "inputDatajobEdges inputDatasetEdges outputDatasetEdges"
    job_fields = "inputDatasetFields outputDatasetFields"
    return {
        "chartInfo": _Template(
            untitled | empty("inputEdges inputs"), edges("inputEdges") | empty("inputs")
        ),
        "dashboardInfo": _Template(
            untitled | empty("chartEdges datasetEdges datasets charts"),
            edges("chartEdges datasetEdges dashboards") | empty("datasets charts"),
        ),
        "dataFlowInfo": _Template({"customProperties": {}}),
        "dataJobInfo": _Template({"customProperties": {}}),
        "dataJobInputOutput": _Template(
            empty(f"{job_edges} {job_fields} fineGrainedLineages")
            | empty("inputDatajobs inputDatasets outputDatasets"),
            edges(job_edges) | empty(job_fields),
        ),
        "dataProductProperties": _Template(empty("assets"), edges("assets")),
        "datasetProperties": _Template({"tags": [], "customProperties": {}}, empty("tags")),
        "documentation": _Template(
            empty("documentations"), {"documentations": ["attribution\u241fsource"]}, (1, 6)
        ),
        "domains": _Template(empty("domains"), empty("domains"), (1, 5)),
        "editableContainerProperties": _Template({}, since=(1, 5)),
        "editableDatasetProperties": _Template({}, since=(1, 5)),
        "editableMlModelGroupProperties": _Template({}, since=(1, 5)),
        "editableSchemaMetadata": _Template(
            stamps | empty("editableSchemaFieldInfo"), {"editableSchemaFieldInfo": ["fieldPath"]}
        ),
        "formInfo": _Template({"name": ""}, {"prompts": ["id"]}),
        "globalTags": _Template(empty("tags"), {"tags": ["tag"]}),
        "glossaryTerms": _Template({"terms": [], "auditStamp": _stamp()}, {"terms": ["urn"]}),
        "ownership": _Template(
            {"owners": [], "lastModified": _stamp()}, {"owners": ["owner", "type"]}
        ),
        "propertyDefinition": _Template(
            {"qualifiedName": "", "valueType": "urn:li:dataType:datahub.string", "entityTypes": []},
            empty("entityTypes"),
        ),
        "siblings": _Template({"siblings": [], "primary": False}, empty("siblings"), (1, 3)),
        "status": _Template({"removed": False}, since=MASTER),
        "structuredProperties": _Template(empty("properties"), {"properties": ["propertyUrn"]}),
        "upstreamLineage": _Template(
            empty("upstreams fineGrainedLineages"), {"upstreams": ["dataset"]}
        ),
        "versionProperties": _Template(None),
    }


def apply_patch(aspect: str, current: Value | None, patch: Any, release: Release) -> Value:
    templates = {name: it for name, it in _templates().items() if release >= it.since}
    envelope = patch if isinstance(patch, dict) else {"patch": patch}
    own_keys = envelope.get("arrayPrimaryKeys") or {}
    is_generic = own_keys or envelope.get("forceGenericPatch")
    if not is_generic and aspect not in templates:
        raise Rejected(422, f"Aspect: {aspect} does not currently support patch operations.")
    if current is None:
        starts_empty = is_generic and (release < (1, 6) or aspect not in templates)
        current = {} if starts_empty else templates[aspect].default
    value, arrays = copy.deepcopy(current), _Arrays(templates, release)
    try:
        steps = copy.deepcopy(envelope["patch"])
        if isinstance(patch, dict) and any(step.keys() - {"op", "path", "value"} for step in steps):
            raise ValueError("an operation has an unrecognized field")
        for name, fields in own_keys.items():
            arrays.to_map(value, name, fields)
        if not is_generic:
            arrays.transform(aspect, value)
        for step in steps:
            _populate(value, step, release)
        for step in steps:
            _operate(value, step)
        for name, fields in own_keys.items():
            arrays.to_array(value, name, fields)
        if not is_generic:
            arrays.rebase(aspect, value)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Rejected(500, f"Failed to apply the patch to {aspect}: {error!r}") from error
    return value


@dataclass(frozen=True)
class _Arrays:
    """The two halves of the round trip, as one release makes it."""

    templates: dict[str, _Template]
    release: Release

    def transform(self, aspect: str, value: Value) -> None:
        for name, fields in self.templates[aspect].keys.items():
            self.to_map(value, name, fields)
        match aspect:
            case "upstreamLineage" | "dataJobInputOutput":
                value["fineGrainedLineages"] = _edges(value.get("fineGrainedLineages", []))
            case "glossaryTerms":
                value.setdefault("auditStamp", _stamp())
            case "formInfo":
                for name in "users", "groups":
                    self.to_map(value.setdefault("actors", {}), name, [])
            case "editableSchemaMetadata":
                for column in value["editableSchemaFieldInfo"].values():
                    for name in column.keys() & {"globalTags", "glossaryTerms"}:
                        self.transform(name, column[name])
            case "propertyDefinition":
                if "allowedPlatforms" in value and self.release >= MASTER:
                    self.to_map(value, "allowedPlatforms", [])
                if "allowedValues" in value:
                    members = [name for it in value["allowedValues"][:1] for name in it["value"]]
                    self.to_map(value, "allowedValues", ["\u241f".join(["value", *members])])

    def rebase(self, aspect: str, value: Value) -> None:
        for name, fields in self.templates[aspect].keys.items():
            self.to_array(value, name, fields)
        match aspect:
            case "upstreamLineage" | "dataJobInputOutput":
                value["fineGrainedLineages"] = _entries(value["fineGrainedLineages"])
            case "glossaryTerms":
                value.setdefault("auditStamp", _stamp())
            case "formInfo":
                for name in "users", "groups":
                    self.to_array(value.setdefault("actors", {}), name, [])
            case "editableSchemaMetadata":
                for column in value["editableSchemaFieldInfo"]:
                    for name in column.keys() & {"globalTags", "glossaryTerms"}:
                        self.rebase(name, column[name])
            case "propertyDefinition":
                if "allowedPlatforms" in value and self.release >= MASTER:
                    self.to_array(value, "allowedPlatforms", [])
                if "allowedValues" in value:
                    self.to_array(value, "allowedValues", ["value"])

    def to_map(self, parent: Value, name: str, fields: list[str]) -> None:
        items, parent[name] = parent.get(name), {}
        for item in items if isinstance(items, list) else ():
            if not fields and not isinstance(item, str) and self.release < (1, 3):
                raise TypeError("an item cannot be cast to TextNode")
            node = parent[name]
            for key_field in fields:
                node = node.setdefault(self._key(item, key_field), {})
            node.update(item if fields else {item if isinstance(item, str) else "": item})

    def _key(self, item: Any, key_field: str) -> str:
        """A nested field is spelt with U+241F. From 1.3, an absent one is the empty key."""
        for name in key_field.split("\u241f"):
            if self.release >= (1, 3) and not (isinstance(item, dict) and name in item):
                return ""
            item = item[name]
        if isinstance(item, bool):
            return str(item).lower()
        return "" if isinstance(item, dict | list) else str(item)

    def to_array(self, parent: Value, name: str, fields: list[str]) -> None:
        node = parent[name] if self.release < (1, 6) else parent.get(name, {})
        if not isinstance(node, list):
            children = list(node.values())  # Raises unless it is a map.
            node = self._merged(node, fields) if fields else children
        parent[name] = node

    def _merged(self, node: Any, fields: list[str]) -> list[Any]:
        if not fields:
            return node if isinstance(node, list) and self.release >= (1, 6) else [node]
        unnamed = [("", child) for child in node] if isinstance(node, list) else []
        # Master writes a path's key into an item that lacks it, unless that field is no scalar.
        restores = self.release >= MASTER and "\u241f" not in fields[0] and fields[0] != "value"
        items = []
        for key, child in node.items() if isinstance(node, dict) else unnamed:
            for item in self._merged(child, fields[1:]):
                if restores and key and isinstance(item, dict):
                    item.setdefault(fields[0], key)
                items.append(item)
        return items


def _tokens(pointer: str) -> list[str]:
    if not pointer.startswith("/"):
        raise ValueError("a JSON Pointer must begin with a slash")
    return [part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:]]


def _populate(node: Any, step: Value, release: Release) -> None:
    """Makes the objects on a step's way. Before 1.6, empty keys at a path's end are overlooked."""
    tokens = _tokens(step["path"])
    while release < (1, 6) and tokens[-1] == "":
        tokens.pop()
    for token in tokens if step["op"] == "remove" or tokens[-1] == "" else tokens[:-1]:
        node = node.setdefault(token, {})


def _place(node: Any, pointer: str) -> tuple[Any, Any]:
    def index(token: str) -> Any:
        if not isinstance(node, list):
            return token
        position = len(node) if token == "-" else int(token)
        if not 0 <= position <= len(node):
            raise IndexError(token)
        return position

    *way, last = _tokens(pointer)
    for token in way:
        node = node[index(token)]
    return node, index(last)


def _operate(value: Value, step: Value) -> None:
    operation = step["op"]
    if operation in {"move", "copy"}:
        parent, key = _place(value, step["from"])
        item = parent.pop(key) if operation == "move" else copy.deepcopy(parent[key])
        operation, step = "add", step | {"value": item}
    parent, key = _place(value, step["path"])
    match operation:
        case "add" if isinstance(parent, list):
            parent.insert(key, step["value"])
        case "add":
            parent[key] = step["value"]
        case "remove":
            del parent[key]
        case "replace":
            _, parent[key] = parent[key], step["value"]
        case "test" if parent[key] == step["value"]:
            pass
        case _:
            raise ValueError(f"the operation {operation} failed, or is not supported")


def _edges(entries: list[Value]) -> Value:
    """Column lineage, by operation, downstream field, query and upstream field."""
    tree: Value = {}
    for entry in entries:
        if len(entry.get("downstreams", ())) != 1:
            raise ValueError("Patching not supported with not exactly one downstream")
        node = tree.setdefault(entry.get("transformOperation", "NONE"), {})
        node = node.setdefault(entry["downstreams"][0], {})
        node = node.setdefault(entry.get("query", "NONE"), {})
        shared = entry.keys() & {"confidenceScore", "upstreamType", "downstreamType"}
        for upstream in _hash_map_order(entry.get("upstreams", [])):
            node[upstream] = {name: entry[name] for name in shared}
    return tree


def _entries(tree: Any) -> list[Value]:
    if isinstance(tree, list):
        return tree
    return [
        _entry(operation, downstream, query, upstreams)
        for operation in tree
        for downstream in tree[operation]
        for query, upstreams in tree[operation][downstream].items()
        if upstreams
    ]


def _entry(operation: str, downstream: str, query: str, upstreams: Value) -> Value:
    entry = {"downstreams": [downstream], "upstreams": list(upstreams), "confidenceScore": 1.0}
    entry |= {"upstreamType": "FIELD_SET", "downstreamType": "FIELD"}
    for edge in upstreams.values():
        score = narrowed(edge.get("confidenceScore", 1.0))
        entry["confidenceScore"] = min(entry["confidenceScore"], score)
        entry |= {name: edge[name] for name in ("upstreamType", "downstreamType") if name in edge}
    if query.strip() and query != "NONE":
        entry["query"] = query
    return entry | {"transformOperation": operation}


def _hash_map_order(texts: list[str]) -> list[str]:
    table: list[list[str]] = [[] for _ in range(16)]
    while len(set(texts)) * 4 > len(table) * 3:
        table += [[] for _ in table]
    for text in dict.fromkeys(texts):
        units, code = memoryview(text.encode("utf-16", "surrogatepass")[2:]).cast("H"), 0
        for unit in units:
            code = (code * 31 + unit) % 2**32
        table[(code ^ (code >> 16)) & (len(table) - 1)].append(text)
    return [text for bucket in table for text in bucket]
