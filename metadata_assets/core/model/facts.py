"""What DataHub's model says, from a table that `make facts` generates from the official package."""

from pathlib import Path
from typing import Any, Literal

import msgspec


class EntityType(msgspec.Struct, frozen=True):
    """An entity type's key, and the names of its aspects."""

    key: str
    key_parts: tuple[Literal["text", "urn", "environment"], ...]
    versioned: tuple[str, ...]
    timeseries: tuple[str, ...]


class Field(msgspec.Struct, frozen=True):
    """One field of a record. For an array, it describes the elements."""

    type: str = ""
    """`float`, or the name of a record in the table. Any other type is left empty."""
    default: Any = None

    def child(self, name: str) -> "Field":
        """Describes a field of this record, a member of this union, or an entry of this map."""
        fields = _TABLE.records.get(self.type, {})
        return fields.get(name) or fields.get("*", _PLAIN)


class _Table(msgspec.Struct):
    environments: frozenset[str]
    lineage_aspects: frozenset[str]
    entity_types: dict[str, EntityType]
    records: dict[str, dict[str, Field]]
    """Only those that hold a default or a float, at any depth. An aspect's has its name."""


_PLAIN = Field()
_TABLE = msgspec.json.decode(Path(__file__).with_suffix(".json").read_bytes(), type=_Table)
ENTITY_TYPES, ENVIRONMENTS = _TABLE.entity_types, _TABLE.environments
LINEAGE_ASPECTS = _TABLE.lineage_aspects
