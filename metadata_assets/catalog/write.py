"""A batch of proposals as one transaction: read what they touch, decide in memory, write once."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import index, tables
from metadata_assets.catalog.entities import to_millis
from metadata_assets.catalog.prepare import Prepared, Problem, Value, json_object
from metadata_assets.catalog.tables import IDS, ROWS, TEXTS, id_of, json_list
from metadata_assets.core.model import aspects
from metadata_assets.core.model.apply import apply, is_dropped
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Key, Proposal
from metadata_assets.core.model.values import is_same

COUNTS = ("versions_written", "aspects_unchanged", "events_written", "deletes_applied")
_LARGE_BATCH = 5000
_TIME_CONDITIONS = ("if-modified-since", "if-unmodified-since")

_Version = tuple[str, str, int, str, str, int]
"""A row of `metadata_aspect_v2`."""


class _CurrentAspect(msgspec.Struct, gc=False):
    """An aspect's current row, with the changes that the batch has made so far."""

    value: str
    system: str
    time: int
    version: int
    row: int | None = None
    """The rowid of the stored current row, if there was one before this batch."""
    touched: bool = False
    new_versions: list[_Version] = msgspec.field(default_factory=list)
    derived: index.Derived | None = None
    """Set once the batch has changed the value."""


def write(
    db: Connection, records: Sequence[Prepared | Problem], run_id: str
) -> tuple[list[Problem | None], Counter[str]]:
    """Applies the records in order. Returns each one's problem or None, and the `COUNTS`."""
    batch = _Transaction(db, [it for it in records if isinstance(it, Prepared)], run_id)
    problems = [batch.apply(it) if isinstance(it, Prepared) else it for it in records]
    batch.store()
    if len(records) >= _LARGE_BATCH and not batch.may_remove_rows:
        # DuckDB would merge these rows with the last batch's, and so write each several times.
        db.execute("SET max_vacuum_tasks = 0").fetchall()
    return problems, batch.counts


class _Transaction:
    """One batch's changes, which are kept in memory until `store` writes them."""

    def __init__(self, db: Connection, records: Sequence[Prepared], run_id: str) -> None:
        self.db = db
        self.load = {tables.LOADED_AT: str(int(time.time() * 1000)), tables.LOADED_BY: run_id}
        self.counts: Counter[str] = Counter()
        self.entity_rows = {it.record.urn: it.entity for it in records}
        self.stored_entities = index.known(db, self.entity_rows)
        self.entities: dict[str, dict[str, _CurrentAspect]] = {
            urn: {} for urn in self.stored_entities
        }
        self.events: dict[str, dict[int, tables.EventRow]] = {}
        self.deleted_entities: set[str] = set()
        self.deleted_aspects: set[Key] = set()
        self.may_remove_rows = False
        keys = {it.record.key for it in records if it.record.urn in self.entities}
        self._read_current(index.current_rows(db, keys))

    def _read_current(self, versions: dict[int, int]) -> None:
        if not versions:
            return
        for row, urn, name, value, system, created in self.db.execute(
            "SELECT rowid, urn, aspect_name, metadata, system_metadata, createdon "
            f"FROM metadata_aspect_v2 WHERE rowid IN {IDS}",
            [json_list(versions)],
        ).fetchall():
            self.entities[urn][name] = _CurrentAspect(
                value, system or "{}", created, versions[row], row
            )

    def apply(self, prepared: Prepared) -> Problem | None:
        """Returns the problem, and changes nothing, where a server would refuse the record."""
        record = prepared.record
        try:
            if record.change_type == "DELETE":
                self._delete(record)
            elif record.is_timeseries:
                self._add_event(record, prepared.system)
            else:
                self._set(prepared)
        except ValueError as error:
            return str(error)
        return None

    def _set(self, prepared: Prepared) -> None:
        record, system = prepared.record, prepared.system
        current = self.entities.get(record.urn, {}).get(record.aspect)
        entity_exists = record.urn in self.entities
        if is_dropped(record, aspect_exists=bool(current), entity_exists=entity_exists):
            self.counts["aspects_unchanged"] += 1
            return
        if record.headers:
            _check_conditions(record.headers, current)
        value = prepared.value or _patched(record, current)
        if current and (
            current.value == value.text or is_same(*map(tables.parsed, (current.value, value.text)))
        ):
            # As on a server, the current row notes that it was seen again, and by which run.
            seen = {name: system[name] for name in ("lastObserved", "runId") if name in system}
            stored = tables.parsed(current.system)
            if (refreshed := stored | seen) != stored:
                current.system, current.touched = _stored(refreshed), True
            self.counts["aspects_unchanged"] += 1
            return
        derived = value.derived or index.of_aspect(*record.key, aspects.loads(value.text.encode()))
        if not current:
            current = _CurrentAspect("", "", 0, 0)
            self.entities.setdefault(record.urn, {})[record.aspect] = current
        current.version += 1
        # The official client reads `sysVersion`.
        properties = {**self.load, "sysVersion": str(current.version)}
        if isinstance(given := system.get("properties"), dict):
            properties = given | properties
        current.value, current.derived, current.touched = value.text, derived, True
        current.system = _stored(system | {"properties": properties})
        current.time = prepared.changed_at
        current.new_versions.append(_row(record.urn, record.aspect, current.version, current))
        self.counts["versions_written"] += 1

    def _add_event(self, record: Proposal, system: Json) -> None:
        if record.change_type not in ("UPSERT", "RESTATE"):
            raise ValueError(f"A timeseries aspect takes UPSERT, not {record.change_type}.")
        event = record.json()
        when = event.get("timestampMillis")
        if type(when) is not int or abs(when) >= 2**63:
            raise ValueError("A timeseries aspect needs a whole number in timestampMillis.")
        urn, key = record.urn, index.event_id(record.urn, record.aspect, event)
        value = tables.to_stored(record.value)
        row = tables.EventRow(id_of(urn), key, urn, record.aspect, when, value, _stored(system))
        self.entities.setdefault(urn, {})
        self.events.setdefault(urn, {})[key] = row
        self.counts["events_written"] += 1

    def _delete(self, record: Proposal) -> None:
        urn, name = record.key
        if record.is_key_aspect:
            self.entities.pop(urn, None)
            self.events.pop(urn, None)
            self.deleted_entities.add(urn)
        else:
            self.entities.get(urn, {}).pop(name, None)
            self.events[urn] = {
                k: e for k, e in self.events.get(urn, {}).items() if e.aspect != name
            }
            self.deleted_aspects.add(record.key)
        self.counts["deletes_applied"] += 1

    def store(self) -> None:
        self._store_deletes()
        derived = self._store_aspects()
        events = {key: row for rows in self.events.values() for key, row in rows.items()}
        tables.delete(self.db, "catalog_event", "event_id", events)
        tables.insert(self.db, "catalog_event", list(events.values()))
        indexed = self.stored_entities - self.deleted_entities
        derived += (self.entity_rows[urn] for urn in self.entities if urn not in indexed)
        index.add(self.db, derived)
        index.forget_emptied(self.db, {urn for urn, _ in self.deleted_aspects})
        self.may_remove_rows |= bool(events or self.deleted_entities or self.deleted_aspects)

    def _store_deletes(self) -> None:
        for table, column in (("metadata_aspect_v2", "aspect_name"), ("catalog_event", "aspect")):
            if self.deleted_entities:
                sql = f"DELETE FROM {table} WHERE urn IN {TEXTS}"
                self.db.execute(sql, [json_list(self.deleted_entities)])
            if self.deleted_aspects:
                sql = f"DELETE FROM {table} USING {ROWS} WHERE urn = r[1] AND {column} = r[2]"
                self.db.execute(sql, [json_list(self.deleted_aspects)])
        index.forget_entities(self.db, self.deleted_entities)
        index.forget_aspects(self.db, self.deleted_aspects)

    def _store_aspects(self) -> list[index.Derived]:
        """Returns what the changed ones add to the index."""
        rows, derived, replaced, outdated = [], [], [], []
        for urn, entity in self.entities.items():
            for name, aspect in entity.items():
                if not aspect.touched:
                    continue
                rows.append(_row(urn, name, 0, aspect))
                rows += aspect.new_versions
                if aspect.derived:
                    derived.append(aspect.derived)
                if aspect.row is not None:
                    replaced.append(aspect.row)
                    if aspect.derived:
                        outdated.append((urn, name))
        tables.delete(self.db, "metadata_aspect_v2", "rowid", replaced)
        tables.insert(self.db, "metadata_aspect_v2", rows)
        index.forget_aspects(self.db, outdated)
        self.may_remove_rows |= bool(replaced)
        return derived


def _row(urn: str, name: str, version: int, aspect: _CurrentAspect) -> _Version:
    return urn, name, version, aspect.value, aspect.system, aspect.time


def _check_conditions(headers: dict[str, str], current: _CurrentAspect | None) -> None:
    """Raises ValueError unless the headers' conditions hold for the stored version and its time."""
    conditions = {name.lower(): str(value) for name, value in headers.items()}
    for name, wanted in conditions.items():
        if not _holds(name, wanted, current):
            raise ValueError(f"The condition {name}: {wanted} does not hold.")


def _holds(header: str, wanted: str, current: _CurrentAspect | None) -> bool:
    if header == "if-version-match":
        return wanted == str(current.version if current else -1)
    if current and current.time is not None and header in _TIME_CONDITIONS:
        is_newer = current.time > to_millis(datetime.fromisoformat(wanted))
        return is_newer == (header == "if-modified-since")
    return True


def _patched(record: Proposal, current: _CurrentAspect | None) -> Value:
    patched = apply(record, tables.from_stored(current.value) if current else None, now=None) or b""
    json_object(patched, "patched aspect")
    return Value(tables.to_stored(patched))


def _stored(value: Json) -> str:
    return tables.to_stored(aspects.dumps(value))
