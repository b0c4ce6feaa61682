"""The part of a write that needs no open file, so one batch can do it while another is stored."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec

from metadata_assets.catalog import index, rules, tables
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal

_LAST_MILLISECOND = 253_402_300_799_999  # Of the year 9999.


class Value(msgspec.Struct, gc=False):
    """The whole value of an aspect, ready to be stored."""

    text: str
    """The JSON text as it is stored."""
    derived: index.Derived | None = None
    """The value's rows for the index, if they were made ahead."""


class Prepared(msgspec.Struct, gc=False):
    """A record that is valid in itself."""

    record: Proposal
    entity: index.Derived
    system: Json
    """The record's system metadata, always with a `lastObserved`."""
    changed_at: int
    """When the value changed. For a copied record, that is the time in its source."""
    value: Value | None
    """The whole value of a versioned aspect, where the record gives one."""


Problem = str
"""Why a record is refused."""


def prepare(records: Sequence[Proposal], *, index_ahead: bool = True) -> list[Prepared | Problem]:
    """Returns one result for each record. Indexing ahead is wasted on a value already stored."""
    now = int(time.time() * 1000)
    entities: dict[str, index.Derived] = {}
    results: list[Prepared | Problem] = []
    for record in records:
        try:
            results.append(_prepared(record, entities, now, index_ahead))
        except ValueError as error:
            results.append(str(error))
    return results


def _prepared(
    record: Proposal, entities: dict[str, index.Derived], now: int, index_ahead: bool
) -> Prepared:
    parsed = rules.checked_value(record)
    if record.urn not in entities:
        entities[record.urn] = index.of_entity(record.urn)
    system, value = {}, None
    if record.change_type != "DELETE":
        system = rules.json_object(record.system_metadata or b"{}", "system metadata")
        if record.change_type != "PATCH" and not record.is_timeseries:
            value = Value(tables.to_stored(record.value))
            if index_ahead and tables.MARK not in value.text:  # The index needs the stored form.
                value.derived = index.of_aspect(record.urn, record.aspect, parsed)
    if not _is_time(system.get("lastObserved")):
        system["lastObserved"] = now
    return Prepared(record, entities[record.urn], system, _changed_at(system), value)


def _changed_at(system: Json) -> int:
    stamp = system.get("aspectModified")
    modified = stamp.get("time") if isinstance(stamp, dict) else None
    when: Any = modified if _is_time(modified) else system["lastObserved"]
    return int(when)


def _is_time(millis: Any) -> bool:
    return type(millis) is int and 0 < millis <= _LAST_MILLISECOND
