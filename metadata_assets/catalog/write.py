"""A batch of proposals as one transaction: read what they touch, decide in memory, write once."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metadata_assets.catalog import index, rules, tables
from metadata_assets.catalog.tables import IDS, ROWS, TEXTS, Connection, id_of, json_list
from metadata_assets.model import aspects, patch
from metadata_assets.model.aspects import Json
from metadata_assets.model.proposal import Key, Proposal, Refusal
from metadata_assets.model.values import is_same

COUNTS = ("versions_written", "aspects_unchanged", "events_written", "deletes_applied")
_ROW_PER_VERSION = "r[1], r[2], unnest(string_split(r[3], ' ')), r[4]::JSON, r[5]::JSON, r[6]"
_LAST_MILLISECOND = 253_402_300_799_999  # Of the year 9999.


class _Version(NamedTuple):
    number: int
    value: str
    system: str
    time: int


@dataclass(slots=True)
class _CurrentAspect:
    """An aspect's current row, with the changes that the batch has made so far."""

    value: str
    system: str
    time: int
    version: int
    row: int | None = None
    """The rowid of the stored current row, if there was one before this batch."""
    touched: bool = False
    new_versions: list[_Version] = field(default_factory=list)

    def rows(self) -> list[tuple[Any, ...]]:
        """The rows to insert: the new versions, and the current row as version 0.

        The newest version usually equals the current row. Both are then sent to DuckDB as one row
        with two version numbers, which `_ROW_PER_VERSION` splits.
        """
        current = (self.value, self.system, self.time)
        if self.new_versions and self.new_versions[-1] == _Version(self.version, *current):
            return [*self.new_versions[:-1], (f"0 {self.version}", *current)]
        return [*self.new_versions, (0, *current)]


def write(db: Connection, records: Sequence[Proposal]) -> tuple[list[Refusal], Counter[str]]:
    """Apply the records in order. Returns those refused, and `COUNTS`."""
    checked = [(record, rules.problem(record)) for record in records]
    batch = _Transaction(db, [record for record, problem in checked if not problem])
    refused = []
    for record, problem in checked:
        try:
            if problem:
                raise ValueError(problem)
            batch.apply(record)
        except ValueError as error:
            refused.append(Refusal(record, str(error)))
    batch.store()
    return refused, batch.counts


class _Transaction:
    def __init__(self, db: Connection, records: Sequence[Proposal]) -> None:
        self.db = db
        self.now = int(time.time() * 1000)
        self.counts: Counter[str] = Counter()
        self.stored_entities = index.known(db, {record.urn for record in records})
        self.entities: dict[str, dict[str, _CurrentAspect]] = {
            urn: {} for urn in self.stored_entities
        }
        self.events: dict[str, dict[int, tables.EventRow]] = {}
        self.deleted_entities: set[str] = set()
        self.deleted_aspects: set[Key] = set()
        self._load(index.stored(db, {r.key for r in records if r.urn in self.entities}))

    def _load(self, keys: list[Key]) -> None:
        """Finds the current rows first, so that only their large columns are read."""
        if not keys:
            return
        found = self.db.execute(
            "SELECT max(rowid) FILTER (version = 0), max(version) "
            f"FROM metadata_aspect_v2 SEMI JOIN {ROWS} ON urn = r[1] AND aspect_name = r[2] "
            "GROUP BY urn, aspect_name",
            [json_list(keys)],
        ).fetchall()
        versions = dict(found)
        for row, urn, name, value, system, created in self.db.execute(
            "SELECT rowid, urn, aspect_name, metadata, system_metadata, createdon "
            f"FROM metadata_aspect_v2 WHERE rowid IN {IDS}",
            [json_list(versions)],
        ).fetchall():
            self.entities[urn][name] = _CurrentAspect(
                value, system or "{}", created, versions[row], row
            )

    def apply(self, record: Proposal) -> None:
        """Raises ValueError, and changes nothing, where a server would refuse the record."""
        if record.change_type == "DELETE":
            self._delete(record)
        elif record.is_timeseries:
            self._add_event(record)
        else:
            current = self.entities.get(record.urn, {}).get(record.aspect)
            if self._should_write(record, current):
                self._set(record, current)

    def _should_write(self, record: Proposal, current: _CurrentAspect | None) -> bool:
        if (record.change_type == "CREATE" and current) or (
            record.change_type == "CREATE_ENTITY" and record.urn in self.entities
        ):
            rules.check_conflict(record)
            self.counts["aspects_unchanged"] += 1
            return False
        if record.headers:
            rules.check_conditions(record, (current.version, current.time) if current else None)
        return True

    def _set(self, record: Proposal, current: _CurrentAspect | None) -> None:
        value = tables.to_stored(_new_value(record, current))
        system = self._system_metadata(record)
        if current and (
            current.value == value or is_same(*map(tables.parsed, (current.value, value)))
        ):
            # As on a server, the current row notes that it was seen again, and by which run.
            seen = {name: system[name] for name in ("lastObserved", "runId") if name in system}
            stored = tables.parsed(current.system)
            if (refreshed := stored | seen) != stored:
                current.system, current.touched = _stored(refreshed), True
            self.counts["aspects_unchanged"] += 1
            return
        if not current:
            current = _CurrentAspect("", "", 0, 0)
            self.entities.setdefault(record.urn, {})[record.aspect] = current
        current.version += 1
        properties = system.get("properties")
        # The official client reads the version from here.
        system["properties"] = properties if isinstance(properties, dict) else {}
        system["properties"]["sysVersion"] = str(current.version)
        current.value, current.system, current.touched = value, _stored(system), True
        current.time = _changed_at(system)
        current.new_versions.append(_Version(current.version, value, current.system, current.time))
        self.counts["versions_written"] += 1

    def _system_metadata(self, record: Proposal) -> Json:
        system = rules.json_object(record.system_metadata or b"{}", "system metadata")
        if not _is_time(system.get("lastObserved")):
            system["lastObserved"] = self.now
        return system

    def _add_event(self, record: Proposal) -> None:
        if record.change_type not in ("UPSERT", "RESTATE"):
            raise ValueError(f"A timeseries aspect takes UPSERT, not {record.change_type}.")
        event = record.json()
        when = event.get("timestampMillis")
        if type(when) is not int or abs(when) >= 2**63:
            raise ValueError("A timeseries aspect needs a whole number in timestampMillis.")
        urn, key = record.urn, index.event_id(record.urn, record.aspect, event)
        value, system = tables.to_stored(record.value), _stored(self._system_metadata(record))
        row = tables.EventRow(id_of(urn), key, urn, record.aspect, when, value, system)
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
        self._store_aspects()
        events = {key: row for rows in self.events.values() for key, row in rows.items()}
        tables.delete(self.db, "catalog_event", "event_id", events)
        tables.insert(self.db, "catalog_event", list(events.values()))
        indexed = self.stored_entities - self.deleted_entities
        index.add_entities(self.db, (urn for urn in self.entities if urn not in indexed))
        index.forget_emptied(self.db, {urn for urn, _ in self.deleted_aspects})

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

    def _store_aspects(self) -> None:
        touched = [
            (urn, name, aspect)
            for urn, entity in self.entities.items()
            for name, aspect in entity.items()
            if aspect.touched
        ]
        changed = [(urn, name, aspect) for urn, name, aspect in touched if aspect.new_versions]
        replaced = [aspect.row for _, _, aspect in touched if aspect.row is not None]
        tables.delete(self.db, "metadata_aspect_v2", "rowid", replaced)
        rows = [(urn, name, *row) for urn, name, aspect in touched for row in aspect.rows()]
        tables.insert(self.db, "metadata_aspect_v2", rows, _ROW_PER_VERSION)
        index.forget_aspects(self.db, ((u, name) for u, name, a in changed if a.row is not None))
        index.add_aspects(self.db, ((urn, name, a.value) for urn, name, a in changed))


def _new_value(record: Proposal, current: _CurrentAspect | None) -> bytes:
    if record.change_type != "PATCH":
        return record.value
    value = tables.parsed(current.value) if current else None
    try:
        patched = aspects.dumps(patch.apply(record.aspect, value, record.json()))
    except ValueError as error:
        raise ValueError(f"The patch cannot be applied: {error}.") from None
    rules.json_object(patched, "patched aspect")
    return patched


def _changed_at(system: Json) -> int:
    """When the value changed. For a copied record, that is the time in its source."""
    stamp = system.get("aspectModified")
    modified = stamp.get("time") if isinstance(stamp, dict) else None
    when: Any = modified if _is_time(modified) else system["lastObserved"]
    return int(when)


def _is_time(millis: Any) -> bool:
    return type(millis) is int and 0 < millis <= _LAST_MILLISECOND


def _stored(value: Json) -> str:
    return tables.to_stored(aspects.dumps(value))
