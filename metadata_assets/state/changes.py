"""The changes that runs made to their targets, kept so that they can be undone."""

import json
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Key, Proposal
from metadata_assets.state.records import IdRange, entity_id, key_id, page_end
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import changes, changing_runs

_PAGE_ROWS = 2000
_c = changes.c


class AspectChange(NamedTuple):
    """An aspect's value before and after a write, with None for no value.

    A key aspect's change is its entity's creation or deletion.
    """

    urn: str
    aspect: str
    before: bytes | None
    after: bytes | None
    system_metadata: bytes | None = None
    """What was sent with the new value."""

    @property
    def key(self) -> Key:
        return self.urn, self.aspect


class ChangingRun(NamedTuple):
    """A run that kept earlier values."""

    id: str
    target: str
    began: datetime
    gap: str | None
    """Why some of its changes were not kept."""


@dataclass(frozen=True)
class KeptChanges:
    """The earlier values that one run kept. Threads may share it."""

    store: StateStore
    pipeline: str
    run_id: str
    place: int = 0
    """Which of the target's places they are of, where a sink forwards to another."""
    _writing: threading.Lock = field(default_factory=threading.Lock)
    """SQLite lets a waiting writer sleep, which is slower than this lock."""

    @property
    def _ours(self) -> sa.ColumnElement[bool]:
        return sa.and_(
            _c.pipeline == self.pipeline, _c.run_id == self.run_id, _c.place == self.place
        )

    def begin(self, target: str, began: datetime, gap: str | None = None) -> None:
        """Lists the run among those that changed something. It may be called again."""
        row = {"pipeline": self.pipeline, "run_id": self.run_id, "target": target, "gap": gap}
        statement = self.store.insert(changing_runs).values(**row, began=began.timestamp())
        first_gap = sa.func.coalesce(changing_runs.c.gap, statement.excluded.gap)
        keys = changing_runs.primary_key.columns
        with self._writing:
            self.store.change(
                statement.on_conflict_do_update(index_elements=keys, set_={"gap": first_gap})
            )

    def add(self, made: Sequence[AspectChange]) -> None:
        rows = [
            {
                "pipeline": self.pipeline,
                "run_id": self.run_id,
                "place": self.place,
                "id": key_id(Proposal(change.urn, change.aspect)),
                "key": aspects.dumps(change.key).decode(),
                "before": change.before,
                "after": change.after,
                "system_metadata": change.system_metadata,
            }
            for change in made
        ]
        with self._writing:
            self.store.change(changes.insert(), rows)

    def last_values(self, keys: Collection[Key], urns: Collection[str]) -> dict[Key, bytes | None]:
        """Reads what the run has left under these keys, and under any key of these entities."""
        ids = [key_id(Proposal(*key)) for key in keys]
        wanted = [
            *(_c.id.in_(part) for part in chunks(ids)),
            *(_c.id.between(*IdRange.starting_with(entity_id(urn))) for urn in urns),
        ]
        query = sa.select(_c.key, _c.after).where(self._ours).order_by(_c.id, _c.seq)
        rows = (row for part in wanted for row in self.store.rows(query.where(part)))
        return {_key(row.key): row.after for row in rows}

    def first_values(self, keys: Collection[Key]) -> dict[Key, bytes | None]:
        """Reads what was there before the run, under those of the keys that it changed."""
        query = sa.select(_c.key, _c.before).where(self._ours).order_by(_c.id, _c.seq.desc())
        parts = chunks(key_id(Proposal(*key)) for key in keys)
        rows = (row for part in parts for row in self.store.rows(query.where(_c.id.in_(part))))
        return {_key(row.key): row.before for row in rows}

    def overwritten(self, names: Collection[str]) -> Iterator[AspectChange]:
        """Reads the changes of these aspects that replaced or deleted a value."""
        named = sa.or_(*(_c.key.endswith(f'"{name}"]') for name in names))
        pages = self._pages(sa.and_(named, _c.before.is_not(None)))
        return (change for page in pages for of_entity in page for change in of_entity)

    def extent(self) -> tuple[int, int]:
        """Counts the run's changes in all places, and gives the `seq` of the last, or 0."""
        ours = (_c.pipeline == self.pipeline, _c.run_id == self.run_id)
        count, last = self.store.rows(sa.select(sa.func.count(), sa.func.max(_c.seq)).where(*ours))[
            0
        ]
        return count, last or 0

    def of_entity(self, urn: str) -> list[AspectChange]:
        """Reads one entity's changes, by aspect and then oldest first."""
        columns = sa.select(_c.key, _c.before, _c.after, _c.system_metadata)
        query = columns.where(self._ours, _c.id.between(*IdRange.starting_with(entity_id(urn))))
        rows = self.store.rows(query.order_by(_c.id, _c.seq))
        return [AspectChange(*_key(key), *values) for key, *values in rows]

    def pages(self, after_seq: int = 0) -> Iterator[list[list[AspectChange]]]:
        """Reads the changes as a list for each entity, by aspect and then oldest first."""
        # The sum keeps a database from choosing the index of `seq`.
        return self._pages(_c.seq + 0 > after_seq)

    def _pages(self, wanted: sa.ColumnElement[bool]) -> Iterator[list[list[AspectChange]]]:
        before, after = (sa.func.coalesce(sa.func.length(it), 0) for it in (_c.before, _c.after))
        last = ""
        while True:
            rest = sa.and_(self._ours, wanted, _c.id > last)
            sizes = sa.select(_c.id, before + after).where(rest).order_by(_c.id).limit(_PAGE_ROWS)
            if (end := page_end(self.store.rows(sizes))) is None:
                return
            last = IdRange.starting_with(IdRange.only(end).entity).high
            columns = sa.select(_c.key, _c.before, _c.after, _c.system_metadata)
            rows = self.store.rows(columns.where(rest, _c.id <= last).order_by(_c.id, _c.seq))
            found = (AspectChange(*_key(key), *values) for key, *values in rows)
            yield [list(group) for _, group in groupby(found, lambda change: change.urn)]


def _key(stored: str) -> Key:
    urn, aspect = json.loads(stored)
    return urn, aspect


@dataclass(frozen=True)
class ChangeHistory:
    """The earlier values that all of a pipeline's runs kept."""

    store: StateStore
    pipeline: str

    def of_run(self, run_id: str, place: int = 0) -> KeptChanges:
        return KeptChanges(self.store, self.pipeline, run_id, place)

    def runs(self, limit: int | None = None) -> list[ChangingRun]:
        """Lists the runs that kept any, newest first."""
        c = changing_runs.c
        query = sa.select(c.run_id, c.target, c.began, c.gap).where(c.pipeline == self.pipeline)
        query = query.order_by(c.began.desc()).limit(limit)
        return [
            ChangingRun(run_id, target, datetime.fromtimestamp(began, UTC), gap)
            for run_id, target, began, gap in self.store.rows(query)
        ]

    def counts(self) -> dict[str, tuple[int, int]]:
        """Counts each run's changes, and the deletions among them."""
        total = sa.func.count()
        query = sa.select(_c.run_id, total, total - sa.func.count(_c.after))
        rows = self.store.rows(query.where(_c.pipeline == self.pipeline).group_by(_c.run_id))
        return {run_id: (kept, deletions) for run_id, kept, deletions in rows}

    def forget(self, run_id: str) -> None:
        with self.store.transaction():
            for table in (changes, changing_runs):
                self.store.change(table.delete().filter_by(pipeline=self.pipeline, run_id=run_id))
