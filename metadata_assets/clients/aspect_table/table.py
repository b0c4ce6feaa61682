"""Reads `metadata_aspect_v2`: short queries that a read-only account may run."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
import sqlalchemy as sa
import tenacity

from metadata_assets.clients.aspect_table.dialects import dialect_of
from metadata_assets.clients.database import DatabaseConfig, database_errors
from metadata_assets.clients.http import BACKOFF
from metadata_assets.common.chunks import chunks
from metadata_assets.common.errors import PermanentError, TransientError
from metadata_assets.model.proposal import Key, Proposal

T = TypeVar("T")

TICK = timedelta(microseconds=1)
PAGE_BYTES = 24 << 20
QUERY_ATTEMPTS = 8
_FETCH_ROWS = 100
_URNS_PER_QUERY = 500


class Row(msgspec.Struct, gc=False):
    record: Proposal
    version: int
    createdon: datetime


class Span(NamedTuple):
    """From `start` up to, but not including, `end`, on the table's own clock. None is open."""

    start: datetime | None
    end: datetime | None

    def holds(self, moment: datetime) -> bool:
        return (not self.start or moment >= self.start) and (not self.end or moment < self.end)


class AspectTable:
    def __init__(
        self,
        database: DatabaseConfig,
        name: str,
        *,
        page_rows: int = 10_000,
        query_timeout: float | None = None,
    ) -> None:
        """`name` is `table` or `schema.table`."""
        self._name, self._page_rows, self._query_timeout = name, page_rows, query_timeout
        self.place = database.identity
        self._dialect = dialect_of(database.url)
        self._engine = database.engine(**self._dialect.connect_args)
        schema, _, name = name.rpartition(".")
        columns = ("urn", "aspect", "version", "metadata", "systemmetadata", "createdon")
        self._table = sa.table(name, *map(sa.column, columns), schema=schema or None)
        self._c = self._table.c

    def __enter__(self) -> Self:
        try:
            self._once(self._inspect)
        except BaseException:
            self._engine.dispose()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    def _inspect(self, connection: sa.Connection) -> None:
        inspector, name, schema = sa.inspect(connection), self._table.name, self._table.schema
        if not inspector.has_table(name, schema):
            raise PermanentError(
                f"{self.place} has no table {self._name} that this account "
                "can read. Check `database` and `database_table_name`."
            )
        types = {c["name"].lower(): c["type"] for c in inspector.get_columns(name, schema)}
        self.stores_instants = self._dialect.stores_instants(types.get("createdon"))
        """`createdon` has a zone, and we read it in UTC."""
        self.time_index = next(
            (
                index["name"]
                for index in inspector.get_indexes(name, schema)
                if str(index["column_names"][0]).lower() == "createdon"
            ),
            None,
        )
        sample = sa.select(self._dialect.stamp(self._c.createdon)).limit(1)
        self._separator = "T" if "T" in (connection.scalar(sample) or "") else " "

    def newest(self, before: datetime | None = None) -> datetime | None:
        query = sa.select(self._dialect.stamp(sa.func.max(self._c.createdon)))
        query = query.where(*self._within(Span(None, before)))
        stamp = self._run(lambda connection: connection.scalar(query))
        return datetime.fromisoformat(stamp) if stamp else None

    def estimated_rows(self) -> int:
        return self._run(lambda connection: self._dialect.estimated_rows(connection, self._table))

    def pages(self, span: Span, *, history: bool) -> Iterator[list[Row]]:
        """The span's rows in `createdon` order. A key's rows with one stamp share a page.

        Each page starts at the stamp where the last one was cut, so that paging needs only the
        `createdon` index and does not depend on how the database sorts URNs.
        """
        if not self.time_index:
            yield from self._pages_by_key(span, history)
            return
        limit = self._page_rows
        while True:
            query = self._dialect.use_index(self._rows(history), self._table, self.time_index)
            query = query.where(*self._within(span)).order_by(self._c.createdon).limit(limit)
            rows, cut_short = self._fetch(query, PAGE_BYTES)
            if len(rows) < limit and not cut_short:
                yield from filter(None, [rows])
                return
            limit = min(len(rows) * (1 if cut_short else 2), self._page_rows)
            last = rows[-1].createdon
            while rows and rows[-1].createdon == last:
                rows.pop()
            if rows:
                yield rows
            else:  # One stamp fills the page.
                yield from self._pages_by_key(Span(last, last + TICK), history)
            span = Span(last if rows else last + TICK, span.end)

    def _pages_by_key(self, span: Span, history: bool) -> Iterator[list[Row]]:
        """List the span's keys into a file in one pass, then fetch their rows by primary key."""
        c, size = self._c, self._dialect.byte_length(self._c.metadata)
        listing = sa.select(self._dialect.stamp(c.createdon), c.urn, c.aspect)
        if history:
            listing = listing.add_columns(sa.func.sum(size)).group_by(c.createdon, c.urn, c.aspect)
        else:
            listing = listing.add_columns(size).where(c.version == 0)
        listing = listing.where(*self._within(span)).order_by(c.createdon)

        with tempfile.TemporaryFile() as spool:

            def save(connection: sa.Connection) -> None:
                spool.seek(0)
                spool.truncate()
                for stamp, urn, aspect, length in _stream(connection, listing):
                    spool.write(msgspec.json.encode((stamp, urn, aspect, int(length or 0))) + b"\n")

            self._run(save)
            spool.seek(0)
            for listed in self._page_sized(map(msgspec.json.decode, spool)):
                found = self.rows_of({(urn, aspect) for _, urn, aspect in listed}, history=history)
                rows = [r for r in found if (r.createdon, r.record.urn, r.record.aspect) in listed]
                yield from filter(None, [sorted(rows, key=lambda row: row.createdon)])

    def _page_sized(self, listing: Iterable[Any]) -> Iterator[set[tuple[datetime, str, str]]]:
        page, size = set(), 0
        for stamp, urn, aspect, length in listing:
            page.add((datetime.fromisoformat(stamp), urn, aspect))
            size += length
            if size >= PAGE_BYTES or len(page) >= self._page_rows:
                yield page
                page, size = set(), 0
        yield page

    def current(self, keys: Iterable[Key]) -> list[Proposal]:
        return [row.record for row in self.rows_of(keys, history=False)]

    def rows_of(self, keys: Iterable[Key], *, history: bool) -> list[Row]:
        queries = (self._rows(history).where(match) for match in self._matching(keys))
        return [row for query in queries for row in self._fetch(query)[0]]

    def stamps_of(self, keys: Iterable[Key]) -> Iterator[tuple[Key, int, datetime]]:
        """The version and `createdon` of every row of these keys."""
        c = self._c
        query = sa.select(c.urn, c.aspect, c.version, self._dialect.stamp(c.createdon))
        for match in self._matching(keys):
            for urn, aspect, version, stamp in self._all(query.where(match)):
                yield (urn, aspect), version, datetime.fromisoformat(stamp)

    def entities(self, urns: Sequence[str]) -> Iterator[list[Row]]:
        """The current rows of these entities."""
        for chunk in chunks(urns, _URNS_PER_QUERY):
            yield self._fetch(self._rows(False).where(self._c.urn.in_(chunk)))[0]

    def urns(self) -> Iterator[str]:
        urn, size = self._c.urn, self._page_rows
        query = sa.select(urn).group_by(urn).order_by(urn).limit(size)
        page = self._all(query)
        while page:
            yield from (name for (name,) in page)
            page = self._all(query.where(urn > page[-1][0]))

    def of_type(self, entity_type: str, *, history: bool) -> list[Row]:
        """All rows of a type that has few. The range is on letters, which every collation sorts
        alike, so that it can use the primary key."""
        prefix = f"urn:li:{entity_type}"
        beyond = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        urn = self._c.urn
        query = self._rows(history).where(urn >= prefix, urn < beyond, urn.like(f"{prefix}:%"))
        return self._fetch(query)[0]

    def _rows(self, history: bool) -> sa.Select[Any]:
        query = sa.select(*self._dialect.row_columns(self._table))
        return query if history else query.where(self._c.version == 0)

    def _matching(self, keys: Iterable[Key]) -> Iterator[sa.ColumnElement[bool]]:
        # One aspect at a time: not every planner uses an index for a list of pairs.
        urns_by_aspect = defaultdict(list)
        for urn, aspect in keys:
            urns_by_aspect[aspect].append(urn)
        for aspect, urns in urns_by_aspect.items():
            for chunk in chunks(urns, _URNS_PER_QUERY):
                yield sa.and_(self._c.urn.in_(chunk), self._c.aspect == aspect)

    def _within(self, span: Span) -> Iterator[sa.ColumnElement[bool]]:
        if span.start:
            yield self._c.createdon >= self._bound(span.start)
        if span.end:
            yield self._c.createdon < self._bound(span.end)

    def _bound(self, moment: datetime) -> sa.BindParameter[Any]:
        # SQLite compares stamps as text, and without trailing zeros this sorts first of its equals.
        text = moment.isoformat(self._separator, "microseconds").rstrip("0").rstrip(".")
        return sa.bindparam(None, text, sa.types.NullType())

    def _fetch(
        self, query: sa.Select[Any], max_bytes: float = float("inf")
    ) -> tuple[list[Row], bool]:
        """The query's rows, and whether their size cut them short."""

        def fetch(connection: sa.Connection) -> tuple[list[Row], bool]:
            rows, size, unpack, stamp_of = [], 0, self._dialect.unpack, datetime.fromisoformat
            with connection.execution_options(yield_per=_FETCH_ROWS).execute(query) as result:
                for chunk in result.partitions():
                    for urn, aspect, version, stamp, value, system in unpack(chunk):
                        size += len(value)
                        record = Proposal(urn, aspect, value, system or None)
                        rows.append(Row(record, version, stamp_of(stamp)))
                    if size > max_bytes:
                        return rows, True
            return rows, False

        return self._run(fetch)

    def _all(self, query: sa.Select[Any]) -> Sequence[Any]:
        return self._run(lambda connection: connection.execute(query).all())

    def _run(self, work: Callable[[sa.Connection], T]) -> T:
        """Do one query's work, on a new connection if the old one drops."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(QUERY_ATTEMPTS),
            wait=BACKOFF,
            reraise=True,
        )(lambda: self._once(work))

    def _once(self, work: Callable[[sa.Connection], T]) -> T:
        timeout, started = self._query_timeout, time.monotonic()
        try:
            with database_errors(self.place), self._engine.connect() as connection:
                self._dialect.begin(connection, timeout)
                return work(connection)
        except PermanentError as error:
            if timeout and time.monotonic() - started >= timeout:
                raise PermanentError(
                    f"{error}\nA query took longer than `query_timeout` ({timeout:g} s). "
                    "Raise it, or lower `database_query_batch_size`."
                ) from None
            raise
        except (ValueError, TypeError) as error:
            raise PermanentError(f"{self.place} holds a row that we cannot read: {error}") from None


def _stream(connection: sa.Connection, query: sa.Select[Any]) -> Iterator[Any]:
    with connection.execution_options(yield_per=5000).execute(query) as result:
        yield from result
