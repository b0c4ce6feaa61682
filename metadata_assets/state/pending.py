"""Records that a checkpoint may cover although the target is not known to hold them yet."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

import sqlalchemy as sa

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.state import records
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.records import IdRange
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import pending

_PAGE_GROUPS = 4000
_c = pending.c

PendingKind = Literal["queued", "held", "unanswered", "overtaking"]
"""Records are queued at the target and await confirmation, are held back to be sent in order, got
no answer and may yet be stored, or were written in the place of those."""


class PendingRecord(NamedTuple):
    seq: int
    record: Proposal
    added_at: float


@dataclass(frozen=True)
class PendingRecords:
    """One route's records of one kind that still await the target."""

    store: StateStore
    route: Route
    kind: PendingKind

    @property
    def _ours(self) -> sa.ColumnElement[bool]:
        return sa.and_(self.route.rows_of(pending), _c.kind == self.kind)

    def add(self, by_sort_key: Iterable[tuple[str, Proposal]]) -> None:
        """`pages` gives them back in the order of these keys."""
        rows = [
            records.to_columns(record) | {"id": records.key_id(record), "sort": sort}
            for sort, record in by_sort_key
        ]
        if rows:
            shared = {
                "pipeline": self.route.pipeline,
                "route": self.route.digest,
                "kind": self.kind,
            }
            self.store.change(pending.insert().values(**shared, added_at=time.time()), rows)

    def discard(self, ranges: Iterable[IdRange]) -> None:
        """Removes the records whose keys lie in these ranges."""
        # Queued records are sorted by their key's id, so that column's index serves.
        column = _c.sort if self.kind == "queued" else _c.id
        if bounds := [ids._asdict() for ids in ranges]:
            within = column.between(sa.bindparam("low"), sa.bindparam("high"))
            self.store.change(pending.delete().where(self._ours, within), bounds)

    def remove(self, entries: Iterable[PendingRecord]) -> None:
        with self.store.transaction() as connection:
            for part in chunks(entry.seq for entry in entries):
                connection.execute(pending.delete().where(_c.seq.in_(part)))

    def last_seq(self) -> int:
        """Gives the newest record's number, or 0 if there is no record."""
        return self.store.scalar(sa.select(sa.func.max(_c.seq)).where(self._ours)) or 0

    def pages(self, last_seq: int) -> Iterator[list[Sequence[PendingRecord]]]:
        """Reads the records up to this number, grouped by sort key and then oldest first."""
        after = ""
        while True:
            rest = sa.and_(self._ours, _c.seq <= last_seq, _c.sort > after)
            sizes = sa.select(_c.sort, sa.func.sum(sa.func.length(_c.value))).where(rest)
            sizes = sizes.group_by(_c.sort).order_by(_c.sort).limit(_PAGE_GROUPS)
            if (end := records.page_end(self.store.rows(sizes))) is None:
                return
            query = pending.select().where(rest, _c.sort <= end).order_by(_c.sort, _c.seq)
            rows = self.store.rows(query)
            yield [
                [
                    PendingRecord(
                        row.seq,
                        records.from_columns(row.envelope, row.value, row.system_metadata),
                        row.added_at,
                    )
                    for row in group
                ]
                for _, group in groupby(rows, lambda row: row.sort)
            ]
            after = end
