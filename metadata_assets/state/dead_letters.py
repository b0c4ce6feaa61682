"""Records that could not be delivered, kept until they are."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.common.redaction import redact
from metadata_assets.model.proposal import Key, Proposal, Refusal, is_event
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.store import StateStore, insert
from metadata_assets.state.tables import dead_letters

ENTITY_PREFIX = 16
"""The length of the part of a letter's id that names its entity."""

_PAGE_ROWS = 1000
_PAGE_BYTES = 16 << 20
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


def letter_id(record: Proposal) -> str:
    """Starts with its entity's part and then its aspect's, so that a prefix finds either."""
    stands_alone = is_event(record) or record.change_type not in ("UPSERT", "RESTATE", "DELETE")
    key = entity_prefix(record.urn) + _digest(_bytes(record.aspect), 4)
    return key + (_digest(record.value, 8) if stands_alone else "")


def superseded_by(record: Proposal) -> str:
    """The prefix of the letters that no longer matter once this record is delivered."""
    if record.change_type == "DELETE" and record.is_key_aspect:
        return entity_prefix(record.urn)
    return letter_id(record)


def entity_prefix(urn: str) -> str:
    return _digest(_bytes(urn), ENTITY_PREFIX // 2)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _digest(content: bytes, size: int) -> str:
    return blake2b(content, digest_size=size).hexdigest()


def add(
    connection: sa.Connection,
    route: Route,
    run_id: str,
    refusals: Sequence[Refusal],
    readable: bool,
) -> None:
    """A second refusal of a key replaces the first."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    rows = {
        letter_id(record): {
            "envelope": json.dumps(
                [record.urn, record.aspect, record.change_type, record.headers, record.origin]
            ),
            "value": record.value,
            "system_metadata": record.system_metadata,
            # Postgres stores no NUL, and no driver takes half of a surrogate pair.
            "reason": redact(reason).replace("\0", " ").encode(errors="replace").decode(),
            "readable": readable,
            "run_id": run_id,
        }
        for record, reason in refusals
    }
    if not rows:
        return
    statement = insert(connection, dead_letters).values(
        pipeline=route.pipeline,
        route=route.digest,
        stream=route.stream,
        target=route.target,
        attempts=1,
        first_failed=now,
    )
    replaced = {name: statement.excluded[name] for name in next(iter(rows.values()))}
    another_run = sa.case((_c.run_id == run_id, 0), else_=1)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=[_c.pipeline, _c.route, _c.id],
            set_=replaced | {"attempts": _c.attempts + another_run},
        ),
        [row | {"id": id} for id, row in rows.items()],
    )


def close(connection: sa.Connection, route: Route, prefixes: Iterable[str]) -> None:
    if ranges := [{"low": prefix, "high": f"{prefix}g"} for prefix in prefixes]:
        within = _c.id.between(sa.bindparam("low"), sa.bindparam("high"))
        connection.execute(dead_letters.delete().where(route.rows_of(dead_letters), within), ranges)


def drop(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> int:
    return connection.execute(dead_letters.delete().where(*conditions)).rowcount


def drop_unreadable(connection: sa.Connection, route: Route, *, except_run: str) -> None:
    drop(connection, route.rows_of(dead_letters), ~_c.readable, _c.run_id != except_run)


def reasons(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, int]:
    """How many letters there are for each reason, commonest first."""
    count = sa.func.count()
    query = sa.select(_c.reason, count).where(*conditions).group_by(_c.reason)
    return {row[0]: row[1] for row in connection.execute(query.order_by(count.desc(), _c.reason))}


def keys(store: StateStore, route: Route) -> Iterator[Key]:
    query = sa.select(_c.envelope).where(route.rows_of(dead_letters))
    with store.transaction() as connection:
        for envelope in connection.scalars(query.execution_options(yield_per=_PAGE_ROWS)):
            urn, aspect, *_ = json.loads(envelope)
            yield urn, aspect


def pages(store: StateStore, *conditions: sa.ColumnElement[bool]) -> Iterator[list[DeadLetter]]:
    """The letters that are there now, oldest first."""
    with store.transaction() as connection:
        after, last = 0, connection.scalar(sa.select(sa.func.max(_c.seq))) or 0
    while True:
        query = dead_letters.select().where(*conditions, _c.seq > after, _c.seq <= last)
        page, size = [], 0
        with store.transaction() as connection:
            query = query.order_by(_c.seq).limit(_PAGE_ROWS).execution_options(yield_per=20)
            with connection.execute(query) as rows:
                for row in rows:
                    page.append(_letter(row._mapping))
                    after, size = row.seq, size + len(row.value)
                    if size > _PAGE_BYTES:
                        break
        if not page:
            return
        yield page


def by_reason(store: StateStore, *conditions: sa.ColumnElement[bool]) -> Iterator[DeadLetter]:
    query = dead_letters.select().where(*conditions).order_by(_c.reason, _c.seq)
    with store.transaction() as connection:
        yield from map(
            _letter, connection.execute(query.execution_options(yield_per=20)).mappings()
        )


def _letter(row: sa.RowMapping) -> DeadLetter:
    urn, aspect, change_type, headers, origin = json.loads(row["envelope"])
    origin = tuple(origin) if origin else None
    value, system = row["value"], row["system_metadata"]
    record = Proposal(urn, aspect, value, system, change_type, headers, origin)
    return DeadLetter(row["id"], record, *(row[name] for name in DeadLetter._fields[2:]))
