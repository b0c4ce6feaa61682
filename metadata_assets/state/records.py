"""How the state store names and keeps a record."""

import json
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple, Self

from metadata_assets.core.model.proposal import Proposal, is_event

PAGE_BYTES = 8 << 20
_ENTITY_DIGITS = 16


def entity_id(urn: str) -> str:
    return _name_digest(urn, _ENTITY_DIGITS // 2)


def key_id(record: Proposal) -> str:
    """Names a key. The id starts with its entity's id."""
    return entity_id(record.urn) + _name_digest(record.aspect, 4)


def record_id(record: Proposal) -> str:
    """Names a record by its key's id. A patch or a timeseries value adds a digest of its own."""
    one_of_many = record.is_conditional or is_event(record)
    return key_id(record) + (_digest(record.value, 8) if one_of_many else "")


class IdRange(NamedTuple):
    """A range of one entity's ids, both ends included. "g" sorts after any hexadecimal digit."""

    low: str
    high: str

    @classmethod
    def only(cls, id: str) -> Self:
        return cls(id, id)

    @classmethod
    def starting_with(cls, prefix: str) -> Self:
        return cls(prefix, f"{prefix}g")

    @classmethod
    def longer_than(cls, prefix: str) -> Self:
        return cls(f"{prefix}0", f"{prefix}g")

    @classmethod
    def replaced_by(cls, record: Proposal) -> Self:
        """Covers the earlier records that no longer matter once this one is stored."""
        if record.change_type == "DELETE":
            whole = entity_id(record.urn) if record.is_key_aspect else key_id(record)
            return cls.starting_with(whole)
        return cls.starting_with(record_id(record))

    @property
    def entity(self) -> str:
        return self.low[:_ENTITY_DIGITS]


@lru_cache(maxsize=4096)
def _name_digest(name: str, size: int) -> str:
    return _digest(name.encode(errors="surrogatepass"), size)


def _digest(content: bytes, size: int) -> str:
    return blake2b(content, digest_size=size).hexdigest()


def to_columns(record: Proposal) -> dict[str, Any]:
    origin = record.key if record.is_aggregate else record.origin  # Its own key marks an aggregate.
    envelope = [record.urn, record.aspect, record.change_type, record.headers, origin]
    return {
        "envelope": json.dumps(envelope),
        "value": record.value,
        "system_metadata": record.system_metadata,
    }


def from_columns(envelope: str, value: bytes = b"", system: bytes | None = None) -> Proposal:
    urn, aspect, change_type, headers, origin = json.loads(envelope)
    if origin == [urn, aspect]:
        return Proposal(urn, aspect, value, system, change_type, headers, is_aggregate=True)
    return Proposal(urn, aspect, value, system, change_type, headers, origin and tuple(origin))


def page_end(sizes: Iterable[Any]) -> Any:
    """Finds the place of the last row that fits in a page. Rows come as (place, bytes)."""
    end, total = None, 0
    for place, size in sizes:
        total += size
        if end is not None and total > PAGE_BYTES:
            break
        end = place
    return end
