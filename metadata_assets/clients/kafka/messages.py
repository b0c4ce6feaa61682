"""Records as Kafka messages: a zero byte, the schema's id in four bytes, then Avro."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import fastavro
from fastavro.schema import SchemaParseException, UnknownType
from fastavro.validation import ValidationError

from metadata_assets.clients.kafka import schemas
from metadata_assets.clients.kafka.registry import RegisteredSchema
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal

_HEADER_BYTES = 5
_GLUE_HEADERS = (b"\3\0", b"\3\5")  # Its format's version, and whether it is compressed.
_SCHEMA_ERRORS = (SchemaParseException, UnknownType, LookupError, TypeError, ValueError)


def message_encoder(registered: RegisteredSchema) -> Callable[[Json], bytes]:
    """Returns a function that encodes a message, or raises ValueError if it does not fit."""
    header = b"\0" + registered.id.to_bytes(4)
    schema = fastavro.parse_schema(_without_optional_defaults(registered.schema))

    def encode(message: Json) -> bytes:
        stream = io.BytesIO()
        try:
            fastavro.schemaless_writer(stream, schema, message)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(_misfit(message, schema) or str(error)) from None
        return header + stream.getvalue()

    return encode


def _without_optional_defaults(schema: Any) -> Any:
    """Drops the defaults of optional fields, so that a missing field is written as null."""
    if isinstance(schema, list):
        return [_without_optional_defaults(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    is_optional = isinstance(schema.get("type"), list) and "null" in schema["type"]
    return {
        key: _without_optional_defaults(part)
        for key, part in schema.items()
        if not (is_optional and key == "default")
    }


def _misfit(message: Json, schema: Any) -> str | None:
    """Names the field that does not fit. The writer's own error quotes the whole schema."""
    try:
        fastavro.validate(message, schema)
    except ValidationError as error:
        value, _, path = error.errors[-1]
        field = path.rpartition(".")[2]
        return f"`{field}` is missing" if value is None else f"`{field}` cannot be {value!r:.50}"
    return None


def proposal_encoder(registered: RegisteredSchema) -> Callable[[Proposal], bytes]:
    """Returns a function that encodes a record, or raises ValueError if it does not fit."""
    try:
        fields = {field["name"] for field in registered.schema["fields"]}
        write = message_encoder(registered)
    except _SCHEMA_ERRORS as error:
        raise PermanentError(
            f"Schema {registered.id} in the registry is not usable: {error}"
        ) from None
    if not {"entityUrn", "aspect", "changeType"} <= fields or "previousAspectValue" in fields:
        raise PermanentError(
            f"The registry gives this topic the schema {registered.schema.get('name')}, which "
            "is not a MetadataChangeProposal. Check `topic_routes`."
        )

    def encode(record: Proposal) -> bytes:
        if record.headers and "headers" not in fields:
            raise ValueError("The target's schema has no `headers`, so it would ignore them.")
        system = record.system_metadata
        try:
            return write(
                {
                    "entityType": record.entity_type,
                    "entityUrn": record.urn,
                    "changeType": record.change_type,
                    "aspectName": record.aspect,
                    "aspect": {"value": record.value, "contentType": record.content_type},
                    "systemMetadata": aspects.loads(system) if system else None,
                    "headers": record.headers,
                }
            )
        except ValueError as error:
            raise ValueError(
                f"Its system metadata or change type does not fit the target's schema: {error}"
            ) from None

    return encode


class LogDecoder:
    """Reads change logs.

    A server upgrade changes the layout and keeps the schema's id. So if a message does not fit the
    registry's schema, or the registry lacks that id, each layout that we know is tried.
    """

    def __init__(self, schema_by_id: Callable[[int], Json | None]) -> None:
        self._schema_by_id = schema_by_id
        self._known = [fastavro.parse_schema(schema) for schema in schemas.change_logs()]
        self._layouts: dict[bytes, list[Any]] = {}

    def decode(self, message: bytes) -> Proposal:
        """Raises ValueError for a bad message, and one of our errors for a bad registry."""
        header = message[:_HEADER_BYTES]
        for layout in self._layouts.get(header) or self._look_up(header):
            stream = io.BytesIO(message)
            stream.seek(_HEADER_BYTES)
            try:
                log = fastavro.schemaless_reader(stream, layout)
            except (EOFError, LookupError, ValueError, OverflowError, MemoryError):
                continue
            # Under the wrong layout a message can end early without an error.
            if stream.tell() == len(message):
                return _as_record(log)
        if len(self._layouts[header]) == len(self._known):  # The registry gave no schema.
            raise ValueError(f"The registry has no Avro schema {int.from_bytes(header)}.")
        raise ValueError(f"The message does not fit schema {int.from_bytes(header)}.")

    def _look_up(self, header: bytes) -> list[Any]:
        if len(header) == _HEADER_BYTES and header.startswith(_GLUE_HEADERS):
            raise PermanentError(
                "The topic's messages are framed for AWS Glue's schema registry, which is not "
                "supported. Read the source's database or API in place of its topics."
            )
        if len(header) < _HEADER_BYTES or header[0]:
            raise ValueError("The message does not start with a schema id.")
        layouts = self._known
        if registered := self._schema_by_id(int.from_bytes(header)):
            with suppress(*_SCHEMA_ERRORS):
                layouts = [fastavro.parse_schema(registered), *self._known]
        self._layouts[header] = layouts
        return layouts


def _as_record(log: Any) -> Proposal:
    """Makes a record of a change log, which holds the new value even for a patch or a creation."""
    try:
        urn, aspect, system = log["entityUrn"], log["aspectName"], log["systemMetadata"]
        if log["changeType"] == "DELETE":
            return Proposal(urn or "", aspect or "", change_type="DELETE")
        if not (urn and aspect and log["aspect"]):
            raise ValueError("The change log lacks its URN, its aspect's name or its value.")
        system_json = aspects.dumps(_without_nulls(system)) if system else None
        change_type = "RESTATE" if log["changeType"] == "RESTATE" else "UPSERT"
        return Proposal(urn, aspect, log["aspect"]["value"], system_json, change_type=change_type)
    except (LookupError, TypeError):
        raise ValueError("The message is not a change log. Check `kafka_topic_name`.") from None


def _without_nulls(record: Json) -> Json:
    """Drops the nulls that Avro writes for unset fields, since a server refuses them in JSON."""
    return {
        name: _without_nulls(value) if type(value) is dict else value
        for name, value in record.items()
        if value is not None
    }
