"""The record that travels from source to sink, alone and in batches."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec

from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.urn import entity_type

Key = tuple[str, str]
"""A URN and an aspect name."""

PROBE: Key = ("urn:li:corpuser:datahub", "status")
"""What to ask for to learn whether reading works. It need not be there."""
CHANGE_TYPES = ("UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY")
MAX_RECORD_BYTES = 16_000_000
"""The largest value. A server takes no more in one JSON string."""
TRANSFORMER_FAILED = "A transformer failed on it"
"""How the reason of such a refusal begins."""

_DEFINITION_PREFIXES = tuple(f"urn:li:{name}:" for name in aspects.DEFINITION_TYPES)


class Proposal(msgspec.Struct, gc=False):
    """One change to one aspect. `value` stays the bytes it was stored as, so nothing is lost.

    An entity is deleted by a DELETE of its key aspect.
    """

    urn: str
    aspect: str
    value: bytes = b""
    """Pegasus JSON, or a JSON patch for PATCH. Empty for DELETE."""
    system_metadata: bytes | None = None
    """A JSON object. Delivery stamps the run on a proposal that has none."""
    change_type: str = "UPSERT"
    headers: dict[str, str] | None = None
    origin: Key | None = None
    """The key of the source record that a transformer made this from, if that is another key."""
    was_latest: bool | None = None
    """The `isLatest` that the source stored in `versionProperties`. A server refuses that field."""
    is_aggregate: bool = False
    """The record was built from several source records, so no single key can give it again."""
    digest: int | None = None
    """In a mirror, the `digest` of the source's stored value that this record was made from."""
    created: int | None = None
    """For a key aspect from a table, its `createdon` in milliseconds on the table's clock."""

    @classmethod
    def of(cls, urn: str, aspect: str, value: Any) -> "Proposal":
        """Makes an UPSERT of a value given as dicts and lists."""
        return cls(urn, aspect, aspects.dumps(value))

    @property
    def key(self) -> Key:
        return self.urn, self.aspect

    @property
    def entity_type(self) -> str:
        return entity_type(self.urn)

    @property
    def content_type(self) -> str:
        return "application/json-patch+json" if self.change_type == "PATCH" else "application/json"

    @property
    def is_definition(self) -> bool:
        # Its status keeps its place in time: once it is soft-deleted, its values are refused.
        return self.urn.startswith(_DEFINITION_PREFIXES) and self.aspect != "status"

    @property
    def source_key(self) -> Key:
        return self.origin or self.key

    @property
    def is_timeseries(self) -> bool:
        return self.aspect in aspects.TIMESERIES

    @property
    def is_key_aspect(self) -> bool:
        return self.aspect.endswith("Key") and self.aspect == entity_key(self.urn)[1]

    @property
    def deletes_entity(self) -> bool:
        return self.change_type == "DELETE" and self.is_key_aspect

    @property
    def is_conditional(self) -> bool:
        """Its result depends on what the target holds, as a patch's does."""
        return self.change_type not in ("UPSERT", "RESTATE", "DELETE")

    def syntax_error(self) -> str | None:
        """Says why this record's JSON cannot be sent, if it cannot."""
        if self.change_type != "DELETE" and (error := aspects.syntax_error(self.value)):
            return f"The aspect is not JSON: {error}"
        if self.system_metadata and (error := aspects.syntax_error(self.system_metadata)):
            return f"The system metadata is not JSON: {error}"
        return None

    def json(self) -> Any:
        return aspects.loads(self.value)

    def with_value(self, value: Any) -> "Proposal":
        return msgspec.structs.replace(self, value=aspects.dumps(value))


class Oversized(Proposal, gc=False):
    """Stands for a record past `MAX_RECORD_BYTES`, whose value was not read."""

    def syntax_error(self) -> str:
        return f"The aspect is larger than {MAX_RECORD_BYTES:,} bytes, the most a server takes."

    def refusal(self) -> "Refusal":
        return Refusal(self, self.syntax_error())


@lru_cache(maxsize=4096)
def entity_key(urn: str) -> Key:
    """Gives the key of an entity's key aspect."""
    return urn, aspects.key_aspect(entity_type(urn))


def digest(value: bytes) -> int:
    """Gives the first 15 hexadecimal digits of SHA-256, which a database can compute too."""
    return int.from_bytes(sha256(value).digest()[:8]) >> 4


def content(record: Proposal) -> tuple[str, str, str, bytes]:
    """Equal records in one request share their fate."""
    return record.urn, record.aspect, record.change_type, record.value


def is_event(record: Proposal) -> bool:
    """Says whether it is a timeseries value, of a custom model too, by a field that all have."""
    if record.is_timeseries or b'"timestampMillis"' not in record.value or record.syntax_error():
        return record.is_timeseries
    return isinstance(value := record.json(), dict) and "timestampMillis" in value


def event_id(record: Proposal) -> bytes:
    """Encodes the fields that identify a timeseries value. It is empty for a versioned aspect."""
    if not record.is_timeseries:
        return b""
    try:
        value = record.json()
        return aspects.dumps([_canonical(value.get(part)) for part in aspects.EVENT_KEY])
    except (ValueError, AttributeError):  # The value is not a JSON object.
        return record.value


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_removed(status: Proposal) -> bool:
    """Says whether this `status` soft-deletes its entity. One that is unparsable does not."""
    with suppress(ValueError, AttributeError):
        return status.json().get("removed") is True
    return False


def misuse(record: object) -> str | None:
    """Says what is wrong with something that a user's code gave as a record."""
    if not isinstance(record, Proposal):
        return f"It is a {type(record).__name__}, not a Proposal."
    if not (isinstance(record.urn, str) and isinstance(record.aspect, str)):
        return "Its URN and its aspect's name must be strings."
    if not (isinstance(record.value, bytes) and isinstance(record.system_metadata, bytes | None)):
        return "Its value or its system metadata is not bytes: use `Proposal.of` or `with_value`."
    if record.change_type not in CHANGE_TYPES:
        return f"Its change type must be one of {', '.join(CHANGE_TYPES)}."
    return None


class Refusal(NamedTuple):
    """A record that cannot be delivered, and why."""

    record: Proposal
    reason: str


@dataclass(frozen=True, slots=True)
class Batch:
    """What a source hands on at a time: about a thousand records, or a few megabytes."""

    records: Sequence[Proposal] = ()
    position: Json | None = None
    """Where to resume. It is saved once this batch and all before it are acknowledged."""
    refused: Sequence[Refusal] = ()
    """Records that could not be read. They become dead letters."""
    sync: bool = False
    """The target must store these before it answers, each version of a key separately."""
    wait_for: Literal["acknowledged", "stored", "run finished"] | None = None
    """What must hold of all records so far before the source is asked for its next batch. A
    server may acknowledge what it has only queued. No record follows "run finished"."""
    source_patches: Collection[Key] = ()
    """For transformers: the keys that came as patches, as opposed to those made into patches."""
    progress: float | None = None
    """The share of the work done after this batch, from 0 to 1, where the source can tell."""
    day: str | None = None
    """In a scan of a window, the UTC day that these records belong to, as in `2024-01-31`."""
    removals: Literal["streamed", "collected", "approved"] = "streamed"
    """How the guard takes its removals: up to the limit, as part of a set that goes or is held
    whole when the step ends, or with no limit."""


def prerequisites_first(records: Iterable[Proposal]) -> Iterator[Batch]:
    """Makes batches in which definitions are stored before the values that need them."""
    rest = list(records)
    for tier in aspects.PREREQUISITES:
        if definitions := [record for record in rest if record.entity_type in tier]:
            yield Batch(definitions, sync=True, wait_for="acknowledged")
            rest = [record for record in rest if record.entity_type not in tier]
    yield Batch(rest)
