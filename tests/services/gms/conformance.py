"""Checks an aspect's Pegasus JSON against its schema, as the server does before it stores it.

Each schema becomes a tree of small functions when it is first needed.
"""

import copy
import ctypes
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tests.services.gms import model, urns

_BITS = {"int": 32, "long": 64}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class Invalid(ValueError):
    def __init__(self, reason: str, *path: object) -> None:
        super().__init__(reason)
        self.path = list(path)

    def __str__(self) -> str:
        return f"ERROR :: /{'/'.join(map(str, self.path))} :: {self.args[0]}"


@dataclass
class Findings:
    """What a check noticed in a valid value."""

    unknown_fields: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    annotated_urns: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    relationships: list[tuple[str, str]] = field(default_factory=list)  # Name and destination.
    wide_floats: list[tuple[Any, Any]] = field(default_factory=list)  # A parent, and a key in it.
    absent_defaults: list[tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=list)


Check = Callable[[Any, Findings], None]


def inspect(aspect: str, value: Any) -> Findings:
    """Raises Invalid if the value does not fit the aspect's schema."""
    findings = Findings()
    _aspect_check(aspect)(value, findings)
    return findings


def trimmed(aspect: str, value: Any) -> Any:
    """A valid value without its unknown fields, and with 32 bits to each `float`.

    It is the same object if that changes nothing.
    """
    findings = inspect(aspect, value)
    if findings.unknown_fields or findings.wide_floats:
        findings = inspect(aspect, value := copy.deepcopy(value))
        for record, name in findings.unknown_fields:
            del record[name]
        for parent, key in findings.wide_floats:
            parent[key] = narrowed(parent[key])
    return value


def narrowed(number: float) -> float | str:
    """As Java prints the nearest 32-bit float."""
    exact = ctypes.c_float(max(-1e39, min(number, 1e39))).value
    if math.isinf(exact):
        return "Infinity" if number > 0 else "-Infinity"
    for digits in range(9):
        if ctypes.c_float(short := float(f"{exact:.{digits}e}")).value == exact:
            break
    return short


def are_equal(aspect: str, *values: Any) -> bool:
    """The server fills in the defaults of required fields before it compares two values."""
    first, second = filled = copy.deepcopy(values)
    try:
        for value in filled:
            while absent := inspect(aspect, value).absent_defaults:
                for record, its_field in absent:
                    record[its_field["name"]] = _without_nulls(its_field["default"])
    except Invalid:  # A planted value need not fit.
        return False
    return first == second


def _without_nulls(default: Any) -> Any:
    if isinstance(default, dict):
        return {name: _without_nulls(it) for name, it in default.items() if it is not None}
    return copy.copy(default)


def _note_wide_floats(parent: Any, key: Any, findings: Findings) -> None:
    item = parent[key]
    if type(item) is list:
        for position in range(len(item)):
            _note_wide_floats(item, position, findings)
    elif type(item) is not str and narrowed(item) != item:
        findings.wide_floats.append((parent, key))


def _holds_floats(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_holds_floats, schema))
    return _holds_floats(schema.get("items")) if isinstance(schema, dict) else schema == "float"


@functools.lru_cache(maxsize=4096)
def is_valid_urn(urn: str, *, strict: bool = False) -> bool:
    """Whether an entity may have this URN. Its key must be valid too: a known environment, say."""
    if not urns.is_well_formed(urn, strict=strict):
        return False
    try:
        inspect(urns.key_aspect(urn), urns.key_of(urn))
    except Invalid:
        return False
    return True


@dataclass(frozen=True)
class _Place:
    """Where in an aspect a schema stands, and the annotations that reach it."""

    named: dict[str, Any]  # The aspect's records and enums, by full name.
    path: str = ""
    destinations: dict[str, Any] = field(default_factory=dict)  # Relationships, by path.
    field: dict[str, Any] = field(default_factory=dict)  # The nearest field.

    def inside(self, step: str) -> "_Place":
        return replace(self, path=f"{self.path}/{step}")

    def at_field(self, field: dict[str, Any]) -> "_Place":
        path, given = f"{self.path}/{field['name']}", field.get("Relationship", {})
        by_path = {"": given} if "name" in given else given
        own = {path + below: relationship for below, relationship in by_path.items()}
        return _Place(self.named, path, own | self.destinations, field)  # The outer one wins.


@functools.cache
def _aspect_check(aspect: str) -> Check:
    schema = model.schemas()[aspect]
    return _check(schema, _Place(dict(_named_types(schema))))


def _named_types(node: Any) -> Any:
    if isinstance(node, list):
        for item in node:
            yield from _named_types(item)
    elif isinstance(node, dict):
        if "namespace" in node:
            yield f"{node['namespace']}.{node['name']}", node
        yield from _named_types([node.get(key) for key in ("type", "fields", "items", "values")])


def _check(schema: Any, place: _Place) -> Check:
    match schema:
        case ["null", only] | [only, "null"]:  # An optional field, which is absent, never null.
            return _check(only, place)
        case [*members]:
            return _union({_member_name(m, place): m for m in members if m != "null"}, place)
        case {"type": "record", "fields": [*members, {"name": "fieldDiscriminator"}]}:
            return _union({member["name"]: member["type"] for member in members}, place)
        case {"type": "record", "fields": fields}:
            return _record(fields, place)
        case {"type": "array", "items": items}:
            return _collection(list, enumerate, _check(items, place.inside("*")))
        case {"type": "map", "values": values}:
            return _collection(dict, dict.items, _check(values, place.inside("*")))
        case {"type": "enum", "symbols": symbols}:
            return _simple(lambda value: value in symbols, "is not an enum symbol")
        case {"type": other}:
            return _check(other, place)
        # The extracted model does not mark the URNs inside a union, such as a chart's `inputs`.
        case "string" if "Urn" in place.field or "name" in place.destinations.get(place.path, ()):
            return _urn(place)
        case "string" | "bytes" | "fixed":
            return _simple(lambda value: type(value) is str, "cannot be coerced to String")
        case "boolean":
            return _simple(lambda value: type(value) is bool, "cannot be coerced to Boolean")
        case "int" | "long":
            return _simple(_whole_number(_BITS[schema]), f"cannot be coerced to {schema}")
        case "float" | "double":
            return _simple(
                lambda value: type(value) in {int, float} or value in _NOT_FINITE,
                f"cannot be coerced to {schema}",
            )
    return _check(place.named[schema], place)


def _whole_number(bits: int) -> Callable[[Any], bool]:
    """The server would cut a fraction or an overflow short. Here that is refused, to be seen."""
    end = 1 << bits - 1
    return lambda value: type(value) in {int, float} and -end <= value < end and value % 1 == 0


def _simple(accepts: Callable[[Any], bool], complaint: str) -> Check:
    def check(value: Any, _: Findings) -> None:
        if not accepts(value):
            raise Invalid(f"{'null' if value is None else repr(value)[:200]} {complaint}")

    return check


def _record(fields: list[dict[str, Any]], place: _Place) -> Check:
    required = [field["name"] for field in fields if "default" not in field]
    by_name = {field["name"]: field for field in fields}
    floats = {field["name"] for field in fields if _holds_floats(field["type"])}
    defaulted = [it for it in fields if "default" in it and not isinstance(it["type"], list)]
    checks: dict[str, Check] = {}  # Filled as fields are met, since a record may hold itself.

    def check(value: Any, findings: Findings) -> None:
        if type(value) is not dict:
            raise Invalid("record type is not backed by a DataMap")
        for name in required:
            if name not in value:
                raise Invalid("field is required but not found and has no default value", name)
        for name, item in value.items():
            if name not in by_name:
                findings.unknown_fields.append((value, name))
                continue
            if name not in checks:
                checks[name] = _check(by_name[name]["type"], place.at_field(by_name[name]))
            try:
                checks[name](item, findings)
            except Invalid as error:
                error.path.insert(0, name)
                raise
            if name in floats:
                _note_wide_floats(value, name, findings)
        findings.absent_defaults += [(value, it) for it in defaulted if it["name"] not in value]

    return check


def _collection(kind: type, entries: Callable[[Any], Any], check_item: Check) -> Check:
    def check(value: Any, findings: Findings) -> None:
        if type(value) is not kind:
            raise Invalid(f"the value is not backed by a Data{'List' if kind is list else 'Map'}")
        for position, item in entries(value):
            try:
                check_item(item, findings)
            except Invalid as error:
                error.path.insert(0, position)
                raise

    return check


def _member_name(member: Any, place: _Place) -> str:
    if isinstance(member, str):
        return model.pegasus_name(place.named[member]) if member in place.named else member
    return model.pegasus_name(member) if "namespace" in member else member["type"]


def _union(members: dict[str, Any], place: _Place) -> Check:
    checks = {name: _check(member, place.inside(name)) for name, member in members.items()}

    def check(value: Any, findings: Findings) -> None:
        if type(value) is not dict or len(value) != 1:
            raise Invalid("union type is not backed by a DataMap with exactly one entry")
        [(name, item)] = value.items()
        if name not in checks:
            raise Invalid(f'"{name}" is not a member type of union')
        checks[name](item, findings)

    return check


def _urn(place: _Place) -> Check:
    only_type = place.field.get("Urn", "").removesuffix("Urn").lower()  # As in DatasetUrn.
    relationship = place.destinations.get(place.path) or {}
    destinations = relationship.get("entityTypes")
    annotation = place.field.get("UrnValidation")

    @functools.lru_cache(maxsize=1024)
    def problem(urn: str) -> str | None:
        try:
            urns.key_of(urn)
        except ValueError:
            return "it fits the key of no entity type"
        if only_type and urns.type_of(urn).lower() != only_type:
            return f"Unable to instantiate urn type: {place.field['Urn']}"
        if destinations and urns.type_of(urn) not in destinations:
            return f"its entity type is not a valid destination for field path: {place.path}"
        return None

    def check(value: Any, findings: Findings) -> None:
        if reason := problem(value) if type(value) is str else "it is not text":
            raise Invalid(f'"Provided urn {value}" is invalid: {reason}')
        if annotation:
            findings.annotated_urns.append((value, annotation))
        if "name" in relationship:
            findings.relationships.append((relationship["name"], value))

    return check
