"""The mechanism behind the built-in transformers: edit one aspect, or make it where it is missing.

That an entity lacks an aspect is known only at the end of the stream, so its aspect is made then.
A position must not pass an entity that is still waiting, so it is also made before each position,
after asking the source whether it has the aspect further on or further back.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from metadata_assets.model import aspects, urn
from metadata_assets.model.proposal import Batch, Key, Proposal, is_event
from metadata_assets.sources.base import Scan
from metadata_assets.transformers.base import Change, changed

ENTITIES_PER_BATCH = 2000


@dataclass(frozen=True)
class Edit:
    aspect: str
    entity_types: Collection[str]
    change: Change
    """For a record of the aspect, other than its deletion."""
    create: Callable[[str], Proposal | None]
    """The aspect for an entity that lacks it, if it is to have one."""


def prefixes(entity_types: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{urn.PREFIX}{entity_type}:" for entity_type in entity_types)


def edited(edit: Edit, batches: Iterator[Batch], scan: Scan) -> Iterator[Batch]:
    starts = prefixes(edit.entity_types)

    def change(record: Proposal) -> Iterable[Proposal]:
        concerned = record.urn.startswith(starts) and record.change_type != "DELETE"
        return edit.change(record) if concerned else [record]

    with closing(_Ledger(edit.aspect)) as ledger:
        for batch in batches:
            ledger.note(record for record in batch.records if record.urn.startswith(starts))
            batch = changed(batch, change, only=edit.aspect)
            if batch.position is not None:
                for records in _created(edit, ledger, scan):
                    if len(batch.records) > 2 * ENTITIES_PER_BATCH:
                        yield replace(batch, position=None, barrier=False)
                        batch = replace(batch, records=(), refused=())
                    batch = replace(batch, records=[*batch.records, *records])
            yield batch
        yield from map(Batch, _created(edit, ledger, scan))


def _created(edit: Edit, ledger: "_Ledger", scan: Scan) -> Iterator[list[Proposal]]:
    while waiting := ledger.take():
        made = []
        for name, origin in waiting:
            if record := edit.create(name):
                record.origin = origin
                made.append(record)
        if made and scan.current:
            held = {found.urn for found in scan.current([_at_source(record) for record in made])}
            made = [record for record in made if _at_source(record)[0] not in held]
        if made:
            yield made


def _at_source(record: Proposal) -> Key:
    """An earlier transformer may have changed the URN."""
    return (record.origin or record.key)[0], record.aspect


def scratch_database(schema: str) -> sqlite3.Connection:
    """In memory while it is small, and gone once it is closed."""
    # A generator may be finished by another thread than the one that started it.
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return db


class _Ledger:
    """Which entities have passed, and which of them without the aspect. It spills to disk."""

    def __init__(self, aspect: str) -> None:
        self._aspect = aspect
        self._db = scratch_database(
            "CREATE TABLE entities (urn BLOB PRIMARY KEY, origin BLOB) WITHOUT ROWID;"
            "CREATE INDEX waiting ON entities (urn) WHERE origin IS NOT NULL"
        )

    def note(self, records: Iterable[Proposal]) -> None:
        passed: dict[str, Proposal] = {}
        settled: set[str] = set()
        for record in records:
            if record.change_type == "DELETE" and record.is_key_aspect:
                self._forget(record.urn)
                passed.pop(record.urn, None)
                settled.discard(record.urn)
            elif record.aspect != self._aspect:
                # A timeseries is read apart from the entity's other aspects.
                if record.urn not in passed and not is_event(record):
                    passed[record.urn] = record
            elif record.change_type == "DELETE":
                self._forget(record.urn)
                passed[record.urn] = record
                settled.discard(record.urn)
            else:
                settled.add(record.urn)
        self._settle(list(settled))
        self._db.executemany(
            "INSERT OR IGNORE INTO entities VALUES (?, ?)",
            [(aspects.dumps(name), aspects.dumps(r.origin or r.key)) for name, r in passed.items()],
        )

    def take(self) -> list[tuple[str, Key]]:
        """Some of the waiting entities, each with the source record that it was first seen in."""
        rows = self._db.execute(
            "SELECT urn, origin FROM entities INDEXED BY waiting WHERE origin IS NOT NULL LIMIT ?",
            [ENTITIES_PER_BATCH],
        )
        waiting = [(aspects.loads(name), tuple(aspects.loads(origin))) for name, origin in rows]
        self._settle([name for name, _ in waiting])
        return waiting

    def close(self) -> None:
        self._db.close()

    def _settle(self, names: Sequence[str]) -> None:
        rows = [(aspects.dumps(name),) for name in names]
        self._db.executemany("REPLACE INTO entities VALUES (?, NULL)", rows)

    def _forget(self, name: str) -> None:
        self._db.execute("DELETE FROM entities WHERE urn = ?", [aspects.dumps(name)])
