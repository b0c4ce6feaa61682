"""Records that could not be delivered, kept until they are."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.core.redaction import redact
from metadata_assets.state import records
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.reasons import group_of
from metadata_assets.state.records import IdRange
from metadata_assets.state.store import StateStore, insert
from metadata_assets.state.tables import dead_letters

Condition = sa.ColumnElement[bool]

_PAGE_ROWS = 1000
_c = dead_letters.c


class DeadLetter(NamedTuple):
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


def add(
    connection: sa.Connection,
    route: Route,
    run_id: str,
    refusals: Sequence[Refusal],
    readable: bool,
) -> None:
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
    statement = insert(connection, dead_letters).values(
        pipeline=route.pipeline,
        route=route.digest,
        stream=route.stream,
        target=route.target,
        attempts=1,
        first_failed=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    replaced = {name: statement.excluded[name] for name in ("seq", *next(iter(rows.values())))}
    another_run = sa.case((_c.run_id == run_id, 0), else_=1)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=[_c.pipeline, _c.route, _c.id],
            set_=replaced | {"attempts": _c.attempts + another_run},
        ),
        [row | {"id": id} for id, row in rows.items()],
    )


def close(connection: sa.Connection, route: Route, ranges: Iterable[IdRange]) -> None:
    if bounds := [ids._asdict() for ids in ranges]:
        within = _c.id.between(sa.bindparam("low"), sa.bindparam("high"))
        connection.execute(dead_letters.delete().where(route.rows_of(dead_letters), within), bounds)


def drop(connection: sa.Connection, *conditions: Condition) -> int:
    return connection.execute(dead_letters.delete().where(*conditions)).rowcount


def drop_unreadable(connection: sa.Connection, route: Route, *, except_run: str) -> None:
    drop(connection, route.rows_of(dead_letters), ~_c.readable, _c.run_id != except_run)


def drop_opened_after(connection: sa.Connection, route: Route, run_id: str, seq: int) -> None:
    """Those that this run opened since `last_seq` gave this number."""
    opened_by_run = sa.and_(_c.run_id == run_id, _c.attempts == 1)
    drop(connection, route.rows_of(dead_letters), opened_by_run, _c.seq > seq)


def last_seq(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(_c.seq))) or 0


def reasons(connection: sa.Connection, *conditions: Condition) -> dict[str, int]:
    """How many letters there are for each reason, commonest first.

    Reasons that differ only in their URNs and values count as one, shown with those masked.
    """
    count, first, last = sa.func.count(), sa.func.min(_c.reason), sa.func.max(_c.reason)
    shown = sa.case((first == last, first), else_=_c.reason_group)
    query = sa.select(shown, count).where(*conditions).group_by(_c.reason_group)
    rows = connection.execute(query.order_by(count.desc(), _c.reason_group))
    return {row[0]: row[1] for row in rows}


def without_values(store: StateStore, route: Route) -> Iterator[Proposal]:
    """The letters' records, with only what names them."""
    query = sa.select(_c.envelope).where(route.rows_of(dead_letters))
    with store.transaction() as connection:
        envelopes = connection.scalars(query.execution_options(yield_per=_PAGE_ROWS))
        yield from map(records.from_columns, envelopes)


def pages(store: StateStore, *conditions: Condition) -> Iterator[list[DeadLetter]]:
    """The letters that are there now, in the order in which they were last refused."""
    with store.transaction() as connection:
        after, last = 0, last_seq(connection)
    while True:
        rest = sa.and_(*conditions, _c.seq > after, _c.seq <= last)
        sizes = sa.select(_c.seq, sa.func.length(_c.value)).where(rest).order_by(_c.seq)
        with store.transaction() as connection:
            if (end := records.page_end(connection.execute(sizes.limit(_PAGE_ROWS)).all())) is None:
                return
            query = dead_letters.select().where(rest, _c.seq <= end).order_by(_c.seq)
            page = [_letter(row) for row in connection.execute(query).mappings()]
        yield page
        after = end


def by_reason(store: StateStore, *conditions: Condition) -> Iterator[DeadLetter]:
    query = sa.select(_c.reason_group).where(*conditions).group_by(_c.reason_group)
    with store.transaction() as connection:
        groups = connection.scalars(query.order_by(sa.func.count().desc(), _c.reason_group)).all()
    for group in groups:
        for page in pages(store, *conditions, _c.reason_group == group):
            yield from page


def _letter(row: sa.RowMapping) -> DeadLetter:
    record = records.from_columns(row["envelope"], row["value"], row["system_metadata"])
    return DeadLetter(row["id"], record, *(row[name] for name in DeadLetter._fields[2:]))
