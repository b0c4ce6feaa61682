"""Facts about aspects, and the JSON they are stored as."""

import json
import re
from typing import Any

import msgspec

from metadata_assets.core.model.facts import ENTITY_TYPES

Json = dict[str, Any]

TIMESERIES_OF = {name: it.timeseries for name, it in ENTITY_TYPES.items() if it.timeseries}
"""The timeseries aspects of DataHub's own model, by entity type."""
TIMESERIES = frozenset(name for names in TIMESERIES_OF.values() for name in names)

# Entity types that other aspects depend on. Each tier must be stored before the next is sent.
PREREQUISITES = (
    ("dataType", "entityType", "dataPlatform", "lifecycleStageType"),
    ("structuredProperty",),
)
DEFINITION_TYPES = tuple(kind for tier in PREREQUISITES for kind in tier)

# The fields by which a server tells apart the timeseries values of one URN and aspect.
EVENT_KEY = ("timestampMillis", "eventGranularity", "messageId", "partitionSpec")

# The aspects that list a schema's columns, and the field that holds the list.
FIELD_LISTS = {"schemaMetadata": "fields", "editableSchemaMetadata": "editableSchemaFieldInfo"}

_KEY_ASPECTS = {name: it.key for name, it in ENTITY_TYPES.items()}
_ANNOTATION = re.compile(r"\[(?:version|type|key)=[^\]]*\]\.?")
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


def key_aspect(entity_type: str) -> str:
    return _KEY_ASPECTS.get(entity_type) or f"{entity_type}Key"


def column_name(field_path: str) -> str:
    """`[version=2.0].[type=struct].a.[type=int].b` is the column `a.b`."""
    if not field_path.startswith("[version="):
        return field_path
    return _ANNOTATION.sub("", field_path).rstrip(".") or field_path


def first_of_each_path(fields: list[Json]) -> list[Json]:
    first: dict[str, Json] = {}
    for field in fields:
        first.setdefault(field["fieldPath"], field)
    return list(first.values())


def loads(raw: bytes) -> Any:
    """Parses JSON with integers of any size. Raises ValueError."""
    try:
        return msgspec.json.decode(raw)
    except (ValueError, RecursionError):
        return _loads_with_surrogates(raw)


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def syntax_error(raw: bytes) -> str | None:
    """Says why these bytes are not JSON, if they are not. It builds no objects, so it is quick."""
    try:
        _check_syntax(raw)
        if not raw.isascii():
            raw.decode()
    except (ValueError, RecursionError):
        try:
            _loads_with_surrogates(raw)
        except ValueError as error:
            return str(error)
    return None


def _loads_with_surrogates(raw: bytes) -> Any:
    """Accepts half of a surrogate pair, as a server does. msgspec refuses it."""
    try:
        return json.loads(raw.decode(), parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def audit_stamp(millis: int = 0, actor: str = "urn:li:corpuser:unknown") -> Json:
    return {"time": millis, "actor": actor}
