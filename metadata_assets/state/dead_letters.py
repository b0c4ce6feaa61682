"""Records that could not be delivered, kept until they are."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from metadata_assets.core.model.proposal import TRANSFORMER_FAILED, Proposal, Refusal
from metadata_assets.core.redaction import redact
from metadata_assets.state import records
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.reasons import group_of
from metadata_assets.state.records import IdRange
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import dead_letters

_PAGE_ROWS = 1000
_c = dead_letters.c
_WITHIN = _c.id.between(sa.bindparam("low"), sa.bindparam("high"))


class DeadLetter(NamedTuple):
    """A record that was refused or could not be read, with the reason."""

    id: str
    record: Proposal
    reason: str
    readable: bool
    """False if the source could not parse it. What is stored is then never sent."""
    attempts: int
    first_failed: str
    stream: str
    reason_group: str
    """The reason without its URNs and values."""

    @property
    def is_untransformed(self) -> bool:
        return not self.readable and self.reason.startswith(TRANSFORMER_FAILED)


@dataclass(frozen=True)
class DeadLetters:
    """Some of a pipeline's dead letters: those of certain routes, days or reasons."""

    store: StateStore
    _ours: sa.ColumnElement[bool]

    @classmethod
    def of_routes(cls, store: StateStore, routes: Iterable[Route]) -> Self:
        return cls(store, sa.or_(*(route.rows_of(dead_letters) for route in routes)))

    @classmethod
    def of_target(cls, store: StateStore, pipeline: str, target: str) -> Self:
        return cls(store, sa.and_(_c.pipeline == pipeline, _c.target == target))

    def _where(self, *conditions: sa.ColumnElement[bool]) -> Self:
        return replace(self, _ours=sa.and_(self._ours, *conditions))

    def named(self, names: Collection[str]) -> Self:
        """Narrows to the letters that have one of these ids or URNs."""
        entities = [records.entity_id(name) for name in names if name.startswith("urn:")]
        return self._where(sa.or_(_c.id.in_(names), *map(_c.id.startswith, entities)))

    def with_reason(self, text: str) -> Self:
        reasons = (_c.reason, _c.reason_group)
        return self._where(sa.or_(*(it.contains(text, autoescape=True) for it in reasons)))

    def unreadable(self, *, except_run: str = "") -> Self:
        return self._where(~_c.readable, _c.run_id != except_run)

    def transformed(self) -> Self:
        """Leaves out the letters that a transformer failed on."""
        return self._where(~_c.reason.startswith(TRANSFORMER_FAILED))

    def opened_by(self, run_id: str, after_seq: int) -> Self:
        """Narrows to the letters that this run opened since `last_seq` gave that number."""
        return self._where(_opened_by(run_id), _c.seq > after_seq)

    def of_backfill(self, run_id: str, days: Collection[str]) -> Self:
        """Narrows to the letters of these days, and any others that this run opened."""
        return self._where(sa.or_(_c.day.in_(days), _opened_by(run_id)))

    def add(self, route: Route, run_id: str, refusals: Sequence[Refusal], readable: bool) -> None:
        """A second refusal of a record replaces the first, and moves it to the end of the order."""
        rows = {}
        for record, words in refusals:
            # Postgres stores no NUL, and no driver takes half of a surrogate pair.
            reason = redact(words).replace("\0", " ").encode(errors="replace").decode()
            rows[records.record_id(record)] = records.to_columns(record) | {
                "reason": reason,
                "reason_group": group_of(reason, record.urn),
                "readable": readable,
                "run_id": run_id,
            }
        if not rows:
            return
        statement = self.store.insert(dead_letters).values(
            pipeline=route.pipeline,
            route=route.digest,
            stream=route.stream,
            target=route.target,
            attempts=1,
            first_failed=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        replaced = {name: statement.excluded[name] for name in ("seq", *next(iter(rows.values())))}
        another_run = sa.case((_c.run_id == run_id, 0), else_=1)
        self.store.change(
            statement.on_conflict_do_update(
                index_elements=[_c.pipeline, _c.route, _c.id],
                set_=replaced | {"attempts": _c.attempts + another_run},
            ),
            [row | {"id": id} for id, row in rows.items()],
        )

    def close(self, ranges: Iterable[IdRange]) -> None:
        if bounds := [ids._asdict() for ids in ranges]:
            self.store.change(dead_letters.delete().where(self._ours, _WITHIN), bounds)

    def drop(self) -> int:
        return self.store.change(dead_letters.delete().where(self._ours))

    def assign_day(self, day: str | None, ranges: Iterable[IdRange]) -> None:
        statement = dead_letters.update().where(self._ours, _WITHIN).values(day=day)
        self.store.change(statement, [ids._asdict() for ids in ranges])

    def forget_days(self, days: Collection[str]) -> None:
        self.store.change(
            dead_letters.update().where(self._ours, _c.day.in_(days)).values(day=None)
        )

    def count(self) -> int:
        return int(self.store.scalar(sa.select(sa.func.count()).where(self._ours)))

    def count_by_day(self) -> dict[str, int]:
        """A letter has a day once a backfill has found its record there."""
        query = sa.select(_c.day, sa.func.count()).where(self._ours, _c.day.is_not(None))
        return dict(self.store.rows(query.group_by(_c.day)))

    def count_by_reason(self) -> dict[str, int]:
        """Counts the letters of each reason, commonest first.

        Reasons that differ only in their URNs and values count as one, shown with those masked.
        """
        count, first, last = sa.func.count(), sa.func.min(_c.reason), sa.func.max(_c.reason)
        shown = sa.case((first == last, first), else_=_c.reason_group)
        query = sa.select(shown, count).where(self._ours).group_by(_c.reason_group)
        return dict(self.store.rows(query.order_by(count.desc(), _c.reason_group)))

    def last_seq(self) -> int:
        return self.store.scalar(sa.select(sa.func.max(_c.seq))) or 0

    def without_values(self) -> Iterator[Proposal]:
        """Reads the letters' records, with only what names them."""
        query = sa.select(_c.seq, _c.envelope).where(self._ours).order_by(_c.seq).limit(_PAGE_ROWS)
        after = 0
        while rows := self.store.rows(query.where(_c.seq > after)):
            yield from (records.from_columns(envelope) for _, envelope in rows)
            after = rows[-1].seq

    def pages(self) -> Iterator[list[DeadLetter]]:
        """Reads the letters that are there now, in the order in which they were last refused."""
        after, last = 0, self.last_seq()
        while True:
            rest = sa.and_(self._ours, _c.seq > after, _c.seq <= last)
            sizes = sa.select(_c.seq, sa.func.length(_c.value)).where(rest).order_by(_c.seq)
            if (after := records.page_end(self.store.rows(sizes.limit(_PAGE_ROWS)))) is None:
                return
            query = dead_letters.select().where(rest, _c.seq <= after).order_by(_c.seq)
            yield list(map(_letter, self.store.rows(query)))

    def __iter__(self) -> Iterator[DeadLetter]:
        return (letter for page in self.pages() for letter in page)

    def grouped_by_reason(self) -> Iterator[DeadLetter]:
        query = sa.select(_c.reason_group).where(self._ours).group_by(_c.reason_group)
        for (group,) in self.store.rows(query.order_by(sa.func.count().desc(), _c.reason_group)):
            yield from self._where(_c.reason_group == group)


def _opened_by(run_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(_c.run_id == run_id, _c.attempts == 1)


def _letter(row: Any) -> DeadLetter:
    record = records.from_columns(row.envelope, row.value, row.system_metadata)
    return DeadLetter(row.id, record, *(getattr(row, name) for name in DeadLetter._fields[2:]))
