"""Applies a PATCH as a DataHub server does.

The server turns arrays into nested maps, with one level for each key field, so that the path
`/tags/urn:li:tag:a` names an element. It applies a JSON Patch to those, and turns them back. That
round trip also changes what the patch does not name: it groups elements by key, merges those with
equal keys, and writes an empty array for an absent one.

The keys come from the aspect's template, unless the patch gives its own in `arrayPrimaryKeys`.
"""

import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from types import MappingProxyType
from typing import Any, NamedTuple

from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json, audit_stamp
from metadata_assets.core.model.values import as_float32, is_same, pluck

Keys = Mapping[str, Sequence[str]]
"""The fields that identify an element, for each array. An array of strings has none."""

ATTRIBUTION_SOURCE = "attribution␟source"
"""The key for the nested field `attribution.source`."""
SERVER_STAMP = audit_stamp(actor="urn:li:corpuser:__datahub_system")
"""Stands for an audit stamp that the server makes, at a time that we do not know."""


class NoTemplateError(ValueError):
    """The aspect has no template that we know of. A later server may have one."""


class _Template(NamedTuple):
    """How a server patches one aspect."""

    default: Json
    """The value that a patch of an absent aspect starts from."""
    arrays: Keys = MappingProxyType({})
    required: Sequence[str] = ()
    """The fields that the result must have, besides the arrays."""


class _Operation(NamedTuple):
    """One operation of a patch, with its paths split into steps."""

    name: str
    path: list[str]
    value: Any
    source: list[str]
    """The path in `from`, for `move` and `copy`."""


_COLUMN_LINEAGE, _ASSOCIATIONS = "fineGrainedLineages", "domainAssociations"
_EDGE = ("destinationUrn",)
_STAMPS = {"created": SERVER_STAMP, "lastModified": SERVER_STAMP}
_UNTITLED = {"title": "", "description": "", "lastModified": _STAMPS}
_TEMPLATES = {
    "chartInfo": _Template(_UNTITLED, {"inputEdges": _EDGE, "inputs": ()}, tuple(_UNTITLED)),
    "dashboardInfo": _Template(
        _UNTITLED,
        dict.fromkeys(("chartEdges", "datasetEdges", "dashboards"), _EDGE)
        | {"charts": (), "datasets": ()},
        tuple(_UNTITLED),
    ),
    "dataFlowInfo": _Template({"customProperties": {}}, required=("name",)),
    "dataJobInfo": _Template({"customProperties": {}}, required=("name", "type")),
    "dataJobInputOutput": _Template(
        {"inputDatajobs": [], "inputDatasets": [], "outputDatasets": []},
        dict.fromkeys(("inputDatajobEdges", "inputDatasetEdges", "outputDatasetEdges"), _EDGE)
        | {"inputDatasetFields": (), "outputDatasetFields": (), _COLUMN_LINEAGE: ()},
        ("inputDatasets", "outputDatasets"),
    ),
    "dataProductProperties": _Template({}, {"assets": _EDGE}),
    "datasetProperties": _Template({"customProperties": {}}, {"tags": ()}),
    "documentation": _Template({}, {"documentations": (ATTRIBUTION_SOURCE,)}),
    "domains": _Template({}, {"domains": ()}),
    "editableContainerProperties": _Template({}),
    "editableDatasetProperties": _Template({}),
    "editableMlModelGroupProperties": _Template({}),
    "editableSchemaMetadata": _Template(_STAMPS, {"editableSchemaFieldInfo": ("fieldPath",)}),
    "formInfo": _Template({"name": ""}, {"prompts": ("id",)}, ("name",)),
    "globalTags": _Template({}, {"tags": ("tag",)}),
    "glossaryTerms": _Template({"auditStamp": SERVER_STAMP}, {"terms": ("urn",)}, ("auditStamp",)),
    "ownership": _Template({"lastModified": SERVER_STAMP}, {"owners": ("owner", "type")}),
    "propertyDefinition": _Template(
        {"qualifiedName": "", "valueType": "urn:li:dataType:datahub.string"},
        {"entityTypes": (), "allowedPlatforms": (), "allowedValues": ("value",)},
        ("qualifiedName", "valueType"),
    ),
    "siblings": _Template({"primary": False}, {"siblings": ()}, ("primary",)),
    "status": _Template({"removed": False}),
    "structuredProperties": _Template({}, {"properties": ("propertyUrn",)}),
    "upstreamLineage": _Template({}, {"upstreams": ("dataset",), _COLUMN_LINEAGE: ()}),
    "versionProperties": _Template({}, required=("versionSet", "version", "sortId")),
}
_FORM_ACTORS = _Template({}, {"users": (), "groups": ()})
_KEYED_ARRAYS = {name for it in (*_TEMPLATES.values(), _FORM_ACTORS) for name in it.arrays}
_ONLY_IF_PRESENT = ("allowedPlatforms", "allowedValues")
_NOT_IN_DEFAULT = ("dashboards", "prompts", *_ONLY_IF_PRESENT)
# What the elements of an array need besides their keys. These elements are never strings.
_ELEMENT_FIELDS = {
    "documentations": ("documentation",),
    "inputs": ("string",),
    "prompts": ("title", "type"),
    "properties": ("values",),
    "upstreams": ("type",),
    _COLUMN_LINEAGE: ("upstreamType", "downstreamType"),
}
_PROPAGATED = "attribution␟sourceDetail␟propagated"
_MAX_PATH = 100


def apply(aspect: str, current: Json | None, patch: Any, now: int | None = None) -> Json:
    """Returns the patched value, or raises ValueError where a server refuses the patch.

    `now` is the time, in milliseconds, of the stamps that a server adds. It defaults to the clock.
    """
    steps, keys = _parsed(patch)
    template = _TEMPLATES.get(aspect, _Template({}))
    if keys is None and aspect not in _TEMPLATES:
        raise NoTemplateError(f"{aspect} has no template, so its patch needs `arrayPrimaryKeys`")
    empty: Json = {name: [] for name in template.arrays if name not in _NOT_IN_DEFAULT}
    now = int(1000 * time.time()) if now is None else now
    with _refusing_wrong_shapes():
        value: Json = _copied(empty | template.default if current is None else current, now)
        # We take an older row's domains for associations, as a server's optional migration does.
        if aspect == "domains" and any(step.path[0] == _ASSOCIATIONS for step in steps):
            value.setdefault(_ASSOCIATIONS, [{"domain": urn} for urn in value["domains"]])
        associations = deepcopy(value.get(_ASSOCIATIONS))
        _to_maps(aspect, value, keys, now)
        for step in steps:  # All come first, so a second `remove` of one path is refused.
            is_made_too = step.name == "remove" or step.path[-1] == ""
            _make(value, step.path if is_made_too else step.path[:-1])
        for step in steps:
            _run(value, step)
        _to_arrays(aspect, value, keys, now)
        _check(aspect, value, template)
        if aspect == "domains" and _ASSOCIATIONS in value:
            _align_domains(value, follow_associations=value[_ASSOCIATIONS] != associations)
    return value


def with_effects(aspect: str, stored: Json | None, patches: Sequence[Any]) -> Json:
    """Returns `stored` with what these patches ask for. It is unchanged if they have arrived.

    Applying them again would not tell, since that may reorder arrays or be refused.
    """
    parsed = [_parsed(patch) for patch in patches]
    steps = [step for of_patch, _ in parsed for step in of_patch]
    named = {step.path[0] for step in steps}
    replaced = {step.path[0] for step in steps if step.name == "add" and len(step.path) == 1}
    keyed = {*_KEYED_ARRAYS, _ASSOCIATIONS, *(name for _, keys in parsed for name in keys or ())}
    with _refusing_wrong_shapes():
        result = {**(stored or {})}
        value = {name: deepcopy(result[name]) for name in (named - replaced) & result.keys()}
        for of_patch, keys in parsed:
            _to_maps(aspect, value, keys, 0)
            for step in of_patch:
                _run_again(value, step)
            _to_arrays(aspect, value, keys, 0)
        for name in named:
            if name not in value:
                result.pop(name, None)
            elif not is_same(*(_as_sets(it.get(name), name, keyed) for it in (value, result))):
                result[name] = value[name]
    return result


def is_generic(patch: Any) -> bool:
    """Tells whether a patch bypasses the aspect's template, and so loses its system metadata."""
    return isinstance(patch, dict) and bool(
        patch.get("arrayPrimaryKeys") or patch.get("forceGenericPatch")
    )


def pointer(steps: Iterable[str]) -> str:
    """Joins the steps to an operation's `path`."""
    return "".join(f"/{step.replace('~', '~0').replace('/', '~1')}" for step in steps)


def path_steps(path: str) -> list[str]:
    """Splits an operation's `path` into its steps."""
    return [step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:]]


def operations(patch: Any) -> list[Json]:
    """Returns the operations of either form of patch. Edits of the list change the patch."""
    found: list[Json] = patch["patch"] if isinstance(patch, dict) else patch
    return found


def _parsed(patch: Any) -> tuple[list[_Operation], Keys | None]:
    """Returns the operations, and the patch's own keys unless it goes by the template."""
    in_envelope = isinstance(patch, dict)
    if not isinstance(given := patch.get("patch") if in_envelope else patch, list):
        raise ValueError("it is neither a list of operations nor an object with one in `patch`")
    keys = (patch.get("arrayPrimaryKeys") or {}) if is_generic(patch) else None
    if keys and not (
        isinstance(keys, dict) and all(pluck({"all": it}, "all") == it for it in keys.values())
    ):
        raise ValueError("`arrayPrimaryKeys` must map each array to a list of field names")
    steps = []
    for operation in given:
        path, name = _path(operation, "path"), str(operation.get("op")).lower()
        if name not in ("add", "replace", "test", "remove", "move", "copy"):
            raise ValueError(f"the operation `{name}` is not one of JSON Patch")
        if name in ("add", "replace", "test") and operation.get("value") is None:
            raise ValueError(f"the operation on {operation['path']} has no `value`")
        if in_envelope and (unknown := operation.keys() - {"op", "path", "value"}):
            raise ValueError(f"an operation inside `patch` cannot have `{min(unknown)}`")
        source = _path(operation, "from") if name in ("move", "copy") else []
        steps.append(_Operation(name, path, operation.get("value"), source))
    return steps, keys


def _path(operation: Any, field: str) -> list[str]:
    path = operation.get(field) if isinstance(operation, dict) else None
    if not isinstance(path, str) or not path.startswith("/") or path.count("/") > _MAX_PATH:
        raise ValueError(f"each operation needs a `{field}` like /a/b, of up to {_MAX_PATH} parts")
    return path_steps(path)


@contextmanager
def _refusing_wrong_shapes() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the patch or the aspect has the wrong shape ({error!r})") from None


def _copied(value: Any, now: int) -> Any:
    """Copies a value deeply, and gives a template's stamps their time."""
    if value is SERVER_STAMP:
        return SERVER_STAMP | {"time": now}
    if isinstance(value, dict):
        return {name: _copied(child, now) for name, child in value.items()}
    return [_copied(child, now) for child in value] if isinstance(value, list) else value


def _make(node: Any, path: Sequence[str]) -> Any:
    """Returns what is at the path, after making an object for each step that is missing."""
    for name in path:
        if not isinstance(node, dict):
            raise ValueError(
                f"`{name}` cannot be reached, since its parent is not an object. If that is an "
                "array, give its keys in `arrayPrimaryKeys`"
            )
        node = node.setdefault(name, {})
    return node


def _find(value: Json, path: Sequence[str], *, may_be_new: bool = False) -> tuple[Any, Any]:
    """Returns the object or array in which a path ends, and the key or the index in it."""
    parent: Any = {"": value}
    key: Any = ""
    for count, name in enumerate(path, 1):
        parent, key, is_new = parent[key], name, may_be_new and count == len(path)
        if isinstance(parent, list):
            key = len(parent) if key == "-" else int(key) if key.isdecimal() else -1
            is_found = 0 <= key < len(parent) + is_new
        else:
            is_found = isinstance(parent, dict) and (is_new or key in parent)
        if not is_found:
            raise ValueError(f"nothing is at {pointer(path[:count])}")
    return parent, key


def _run(value: Json, step: _Operation) -> None:
    """Carries out one operation of JSON Patch."""
    new = step.value
    if step.source:
        parent, key = _find(value, step.source)
        new = parent.pop(key) if step.name == "move" else parent[key]
    adds = step.name in ("add", "move", "copy")
    parent, key = _find(value, step.path, may_be_new=adds)
    if step.name == "remove":
        del parent[key]
    elif step.name == "test":
        if not is_same(parent[key], new):
            raise ValueError(f"the test of {pointer(step.path)} fails")
    elif adds and isinstance(parent, list):
        parent.insert(key, deepcopy(new))
    else:
        parent[key] = deepcopy(new)


def _run_again(value: Json, step: _Operation) -> None:
    """Carries out an operation, unless the value shows that it has been carried out."""
    parent = _make(value, step.path[:-1])
    if step.name in ("add", "replace") and isinstance(parent, dict):
        parent[step.path[-1]] = deepcopy(step.value)
    elif not (step.name == "add" and step.value in parent):
        with suppress(ValueError):  # What it removes, moves or tests may be gone by now.
            _run(value, step)


def _as_sets(value: Any, name: str, keyed: set[str]) -> Any:
    """Returns the value with its keyed arrays in a form whose order does not count."""
    if isinstance(value, dict):
        return {field: _as_sets(value[field], field, keyed) for field in sorted(value)}
    if isinstance(value, list):
        elements = [_as_sets(element, "", keyed) for element in value]
        return sorted({repr(element) for element in elements}) if name in keyed else elements
    return float(value) if type(value) is int and abs(value) < 2**53 else value


def _parts(aspect: str, value: Json, keys: Keys | None, now: int) -> Iterator[tuple[Json, Keys]]:
    """Yields the value and each object in it that has keyed arrays, with their keys."""
    if keys is not None:
        yield value, keys
        return
    if aspect == "glossaryTerms":
        value.setdefault("auditStamp", _copied(SERVER_STAMP, now))
    arrays = _TEMPLATES[aspect].arrays if aspect in _TEMPLATES else {}
    yield value, {k: v for k, v in arrays.items() if k in value or k not in _ONLY_IF_PRESENT}
    if aspect == "formInfo":
        yield value.setdefault("actors", {}), _FORM_ACTORS.arrays
    elif aspect == "editableSchemaMetadata":
        columns = value["editableSchemaFieldInfo"]
        for column in columns.values() if isinstance(columns, dict) else columns:
            for name in column.keys() & {"globalTags", "glossaryTerms"}:
                yield from _parts(name, column[name], None, now)


def _to_maps(aspect: str, value: Json, keys: Keys | None, now: int) -> None:
    for part, arrays in _parts(aspect, value, keys, now):
        for name, fields in arrays.items():
            array = part[name] if isinstance(part.get(name), list) else []
            if keys is None and name == _COLUMN_LINEAGE:
                part[name] = _column_lineage_map(array)
            elif keys is None and name == "allowedValues" and array:  # The key is inside a union.
                part[name] = _map(array, [f"value␟{min(array[0]['value'])}"])
            else:
                part[name] = _map(array, fields)


def _to_arrays(aspect: str, value: Json, keys: Keys | None, now: int) -> None:
    for part, arrays in _parts(aspect, value, keys, now):
        for name, fields in arrays.items():
            nested = part.get(name, {})
            if isinstance(nested, list):  # The patch has set the whole array.
                continue
            if keys is None and name == _COLUMN_LINEAGE:
                part[name] = list(_column_lineage_entries(part[name]))
            else:
                part[name] = _elements(nested, fields) if fields else list(nested.values())
    for entry in pluck(value, _COLUMN_LINEAGE, dict):
        if "confidenceScore" in entry:
            entry["confidenceScore"] = as_float32(entry["confidenceScore"])


def _map(array: list[Any], fields: Sequence[str]) -> Json:
    if not fields:  # Whatever is not a string gets the same key, so only the last one is left.
        return {element if isinstance(element, str) else "": element for element in array}
    nested: Json = {}
    for element in array:
        _make(nested, [key_text(element, field) for field in fields]).update(element.items())
    return nested


def key_text(element: Any, field: str) -> str:
    """Returns one key field of an element as a path spells it. An absent one is empty."""
    for name in field.split("␟"):
        element = element.get(name, "") if isinstance(element, dict) else ""
    if isinstance(element, dict | list):
        return ""
    return element if isinstance(element, str) else aspects.dumps(element).decode()


def _elements(node: Any, fields: Sequence[str]) -> list[Any]:
    """Flattens nested maps. An element that lacks a key field gets it from its path."""
    if not fields:
        return node if isinstance(node, list) else [node]
    field, *rest = fields
    if not isinstance(node, dict):
        children = node if isinstance(node, list) else ()
        return [element for child in children for element in _elements(child, rest)]
    found = []
    for key, child in node.items():
        for element in _elements(child, rest):
            if key and isinstance(element, dict) and "␟" not in field and field != "value":
                element.setdefault(field, key)
            found.append(element)
    return found


def _column_lineage_map(entries: list[Json]) -> Json:
    """Nests column lineage by operation, downstream column, query and upstream column."""
    nested: Json = {}
    for entry in entries:
        if len(entry.get("downstreams", ())) != 1:
            raise ValueError("each stored entry of column lineage must have exactly one downstream")
        operation, query = (entry.get(name, "NONE") for name in ("transformOperation", "query"))
        edges = _make(nested, [operation, entry["downstreams"][0], query])
        for upstream in _in_java_order(entry.get("upstreams", ())):
            edges[upstream] = entry.copy()
    return nested


def _column_lineage_entries(nested: Json) -> Iterator[Json]:
    groups = (
        (operation, downstream, query, edges)
        for operation, downstreams in nested.items()
        for downstream, queries in downstreams.items()
        for query, edges in queries.items()
    )
    for operation, downstream, query, edges in groups:
        entry: Json = {"upstreamType": "FIELD_SET", "downstreamType": "FIELD"}
        for edge in edges.values():
            entry |= {name: edge[name] for name in edge.keys() & entry.keys()}
        score = min([1.0, *(edge.get("confidenceScore", 1.0) for edge in edges.values())])
        entry |= {"upstreams": list(edges), "downstreams": [downstream]}
        entry |= {"transformOperation": operation, "confidenceScore": score}
        if edges:
            yield entry if query.strip() in ("", "NONE") else entry | {"query": query}


def _in_java_order(texts: Iterable[str]) -> list[str]:
    """Orders distinct strings as a Java HashMap lists its keys."""
    distinct, buckets = dict.fromkeys(texts), 16
    while len(distinct) > 0.75 * buckets:
        buckets *= 2

    def bucket(text: str) -> int:
        code = 0
        for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le", "surrogatepass")):
            code = (31 * code + unit) & 0xFFFFFFFF
        return (code ^ code >> 16) % buckets

    return sorted(distinct, key=bucket) if len(distinct) > 1 else list(distinct)


def _check(aspect: str, value: Json, template: _Template) -> None:
    """Refuses the invalid results that patches tend to leave. A server checks the whole schema."""
    if missing := [name for name in template.required if name not in value]:
        raise ValueError(f"the result would have no `{missing[0]}`")
    if not all(isinstance(text, str) for text in value.get("customProperties", {}).values()):
        raise ValueError("a custom property would not be a string")
    for part, arrays in _parts(aspect, _copied(value, 0), None, 0):
        for name in arrays.keys() & part.keys():
            needed = {*arrays[name], *_ELEMENT_FIELDS.get(name, ())} - {ATTRIBUTION_SOURCE}
            if not isinstance(part[name], list) or not all(
                isinstance(element, dict) and needed <= element.keys()
                if needed
                else isinstance(element, str)
                for element in part[name]
            ):
                kind = f"objects with {', '.join(sorted(needed))}" if needed else "strings"
                raise ValueError(f"`{name}` would not be an array of {kind}")


def _align_domains(value: Json, *, follow_associations: bool) -> None:
    """Makes `domains` and `domainAssociations` agree, as a hook of the server does."""
    associations = value[_ASSOCIATIONS]
    if not follow_associations:
        associated = pluck(value, f"{_ASSOCIATIONS}.domain")
        associations = [it for it in associations if it["domain"] in value["domains"]]
        associations += [{"domain": urn} for urn in value["domains"] if urn not in associated]
    associations.sort(key=lambda it: key_text(it, _PROPAGATED).lower() == "true")
    value[_ASSOCIATIONS] = associations
    value["domains"] = list(dict.fromkeys(it["domain"] for it in associations))
