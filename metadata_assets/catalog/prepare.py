"""The part of a write that needs no open file, so one batch can do it while another is stored."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec

from metadata_assets.catalog import index, tables
from metadata_assets.core.model import aspects
from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import CHANGE_TYPES, Proposal
from metadata_assets.core.model.values import depth

MAX_DEPTH = 200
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
    parsed = _checked_value(record)
    if record.urn not in entities:
        entities[record.urn] = index.of_entity(record.urn)
    system, value = {}, None
    if record.change_type != "DELETE":
        system = json_object(record.system_metadata or b"{}", "system metadata")
        if record.change_type != "PATCH" and not record.is_timeseries:
            value = Value(tables.to_stored(record.value))
            if index_ahead and tables.MARK not in value.text:  # The index needs the stored form.
                value.derived = index.of_aspect(record.urn, record.aspect, parsed)
    if not _is_time(system.get("lastObserved")):
        system["lastObserved"] = now
    return Prepared(record, entities[record.urn], system, _changed_at(system), value)


def _checked_value(record: Proposal) -> Any:
    """Parses the record's value. Raises ValueError where a server would refuse it outright."""
    if not record.aspect or not record.aspect.isprintable():
        raise ValueError("The aspect has no usable name.")
    if reason := urns.problem(record.urn):
        raise ValueError(f"The URN is not valid: {reason}.")
    if record.change_type == "DELETE":
        return None
    if record.change_type not in CHANGE_TYPES:
        raise ValueError(f"The change type {record.change_type} is unknown.")
    return (_json if record.change_type == "PATCH" else json_object)(record.value, "aspect")


def json_object(raw: bytes, what: str) -> Json:
    if type(value := _json(raw, what)) is not dict:
        raise ValueError(f"The {what} is not a JSON object.")
    return value


def _json(raw: bytes, what: str) -> Any:
    try:
        value = aspects.loads(raw)
    except ValueError as error:
        raise ValueError(f"The {what} is not JSON: {error}") from None
    may_be_deep = len(raw) > 2 * MAX_DEPTH and raw.count(b"{") + raw.count(b"[") > MAX_DEPTH
    if may_be_deep and depth(value) > MAX_DEPTH:
        raise ValueError(f"The {what} is nested more than {MAX_DEPTH} levels deep.")
    return value


def _changed_at(system: Json) -> int:
    stamp = system.get("aspectModified")
    modified = stamp.get("time") if isinstance(stamp, dict) else None
    when: Any = modified if _is_time(modified) else system["lastObserved"]
    return int(when)


def _is_time(millis: Any) -> bool:
    return type(millis) is int and 0 < millis <= _LAST_MILLISECOND
