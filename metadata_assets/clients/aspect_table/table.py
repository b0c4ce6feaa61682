"""Reads `metadata_aspect_v2`: short queries that a read-only account may run."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from functools import cache
from operator import attrgetter, itemgetter
from threading import Lock
from typing import Any, Self, TypeVar

import msgspec
import sqlalchemy as sa
import tenacity

from metadata_assets.clients.aspect_table.dialects import Column, dialect_of
from metadata_assets.clients.aspect_table.rows import (
    EARLIEST,
    LATEST,
    TICK,
    Listed,
    Row,
    Span,
    parse_stamp,
)
from metadata_assets.clients.database import DatabaseConfig, database_errors
from metadata_assets.clients.http import BACKOFF
from metadata_assets.core.chunks import by_size, chunks
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model.proposal import MAX_RECORD_BYTES, Key, Oversized, Proposal
from metadata_assets.core.read_ahead import one_ahead

T = TypeVar("T")

PAGE_BYTES = 16 << 20
"""The most bytes that one page's values hold together, unless the page is a single row."""
QUERY_ATTEMPTS = 8
READ_AHEAD_AFTER_ROWS = 50_000
# Drivers fetch rows by count, so a larger value is left out and read by a query of its own.
_INLINE_BYTES = 128 << 10
_DIGESTS_PER_QUERY = 10_000
_URNS_PER_QUERY = 500
_MILLISECOND = timedelta(milliseconds=1)


class AspectTable:
    """Reads a DataHub's aspect table, whose `name` is `table` or `schema.table`."""

    def __init__(
        self,
        database: DatabaseConfig,
        name: str,
        *,
        page_rows: int = 10_000,
        query_timeout: float | None = None,
        connects_once: bool = False,
    ) -> None:
        """With `connects_once`, threads take turns on one connection."""
        self._name, self._page_rows, self._query_timeout = name, page_rows, query_timeout
        self.place = database.identity
        self._dialect = dialect_of(database.url)
        self._engine = database.engine(**self._dialect.connect_args)
        schema, _, name = name.rpartition(".")
        columns = ("urn", "aspect", "version", "metadata", "systemmetadata", "createdon")
        self._table = sa.table(name, *map(sa.column, columns), schema=schema or None)
        self._c = self._table.c
        self._size = self._dialect.byte_length(self._c.metadata)
        self._separator = " "
        self._rows = cache(self._select_rows)
        self._turn: AbstractContextManager[Any] = Lock() if connects_once else nullcontext()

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
        self._stamp_type = types.get("createdon")
        self._unstorable = self._dialect.unstorable(connection, self._c.urn)
        self.stores_instants = self._dialect.stores_instants(self._stamp_type)
        """Whether `createdon` has a time zone. It is then read in UTC."""
        self.time_index = next(
            (
                index["name"]
                for index in inspector.get_indexes(name, schema)
                if str(index["column_names"][0]).lower() == "createdon"
            ),
            None,
        )
        stamp = self._dialect.stamp(self._c.createdon)
        sample = sa.select(stamp).where(self._dialect.is_calendar_date(self._c.createdon)).limit(1)
        self._separator = "T" if "T" in (connection.scalar(sample) or "") else " "

    def newest(self, before: datetime | None = None) -> datetime | None:
        createdon = self._c.createdon
        query = sa.select(self._dialect.stamp(createdon).label("stamp"))
        query = query.where(*self._within(Span(None, before))).order_by(createdon.desc()).limit(1)
        stamp = self._scalar(query)
        return parse_stamp(stamp) if stamp else None

    def newest_system_metadata(self, before: datetime, count: int) -> list[tuple[datetime, bytes]]:
        """Gives the stamp and the system metadata of the newest rows."""
        c = self._c
        columns = self._dialect.row_columns(self._table, sa.null())
        query = sa.select(*columns).where(*self._within(Span(None, before)))
        if self.time_index:
            query = self._dialect.use_index(query, self._table, self.time_index)
        rows = self._fetch(query.order_by(c.createdon.desc()).limit(count))
        return [(row.createdon, row.record.system_metadata or b"") for row in rows]

    def from_utc(self, stamp: datetime) -> datetime:
        """Converts a stamp that was read by a session in UTC."""
        query = sa.select(self._dialect.from_utc(str(stamp), self._stamp_type))
        return parse_stamp(self._all(query)[0][0] or str(stamp))

    def estimated_rows(self) -> int:
        return self._run(lambda connection: self._dialect.estimated_rows(connection, self._table))

    def pages(self, span: Span, *, history: bool) -> Iterator[list[Row]]:
        """Pages the span's rows by `createdon`. A key's rows with one stamp share a page."""
        return self._whole(self._pages(span, history))

    def every_row(self) -> Iterator[list[Row]]:
        """Pages all current rows by primary key, so that no stamp can hide one."""
        return self._whole(self._pages_by_urn())

    def _whole(self, pages: Iterator[list[Row]]) -> Iterator[list[Row]]:
        """Adds the large values. In a long scan, each page is read while the last one is used."""
        done = 0
        for page in pages:
            yield from filter(None, [self._with_large_values(page)])
            if (done := done + len(page)) >= READ_AHEAD_AFTER_ROWS:
                yield from filter(None, map(self._with_large_values, one_ahead(pages)))

    def _pages_by_urn(self) -> Iterator[list[Row]]:
        urn, limit, after = self._c.urn, self._page_rows, None
        while True:
            rest = sa.true() if after is None else urn > after
            nth = sa.select(urn).where(rest).order_by(urn).offset(limit - 1).limit(1)
            last = self._scalar(nth)
            query = self._rows(False).where(rest, sa.true() if last is None else urn <= last)
            rows = self._page(query)
            if rows is not None:
                yield rows
            elif limit == 1 and last is not None:  # One entity fills the page.
                yield from self.entities([last])
            if rows is not None or limit == 1:
                if last is None:
                    return
                after = last
            limit = self._next_limit(limit, rows)

    def _pages(self, span: Span, history: bool) -> Iterator[list[Row]]:
        """Yields pages without their large values.

        Each page ends before a stamp that the index gives, so that paging needs only that index
        and does not depend on how the database sorts URNs.
        """
        if not (index := self.time_index):
            yield from self._pages_by_key(self._within(span), history)
            return
        createdon, limit = self._c.createdon, self._page_rows
        stamps = sa.select(self._dialect.stamp(createdon).label("stamp")).order_by(createdon)
        stamps = self._dialect.use_index(stamps.select_from(self._table), self._table, index)
        query = self._dialect.use_index(self._rows(history), self._table, index)
        while True:
            nth = self._scalar(stamps.where(*self._within(span)).offset(limit - 1).limit(1))
            last = parse_stamp(nth) if nth else None
            rows = self._page(query.where(*self._within(Span(span.start, last or span.end))))
            if rows is not None:
                yield sorted(rows, key=attrgetter("createdon"))
                if not last:
                    return
                if not rows:  # One stamp may fill the page.
                    yield from self._pages_by_key(self._within(Span(last, last + TICK)), history)
                span = Span(last if rows else last + TICK, span.end)
            limit = self._next_limit(limit, rows)

    def _next_limit(self, limit: int, page: list[Row] | None) -> int:
        if page is None:
            return max(1, limit // 4)
        is_small = limit < self._page_rows and sum(row.size for row in page) < PAGE_BYTES // 3
        return min(2 * limit, self._page_rows) if is_small else limit

    def undated(self, span: Span) -> Iterator[list[Row]]:
        """Pages the current rows whose `createdon` is not a date, which `pages` leaves out.

        A stamp that sorts among the dates, such as month 0, is left out if it is before the span.
        """
        createdon, start = self._c.createdon, span.start or EARLIEST
        is_date = sa.func.coalesce(self._dialect.is_calendar_date(createdon), sa.false())
        undated = sa.or_(
            createdon.is_(None),
            createdon < self._bound(EARLIEST),
            createdon >= self._bound(LATEST),
            sa.and_(createdon >= self._bound(start), sa.not_(is_date)),
        )
        # To sort these rows, Postgres would read its whole index.
        pages = self._pages_by_key([undated], history=False, sort=False)
        return filter(None, map(self._with_large_values, pages))

    def _pages_by_key(
        self, conditions: Sequence[Column], history: bool, *, sort: bool = True
    ) -> Iterator[list[Row]]:
        """Lists the keys into a file in one pass, then fetches their rows by primary key."""
        c = self._c
        listing = sa.select(self._dialect.stamp(c.createdon).label("stamp"), c.urn, c.aspect)
        if history:
            listing = listing.add_columns(sa.func.sum(self._size))
            listing = listing.group_by(c.createdon, c.urn, c.aspect)
        else:
            listing = listing.add_columns(self._size).where(c.version == 0)
        listing = listing.where(*conditions).order_by(c.createdon if sort else None)

        with tempfile.TemporaryFile() as spool:

            def save(connection: sa.Connection) -> None:
                spool.seek(0)
                spool.truncate()
                for stamp, urn, aspect, length in _stream(connection, listing):
                    spool.write(msgspec.json.encode((stamp, urn, aspect, int(length or 0))) + b"\n")

            self._run(save)
            spool.seek(0)
            lines = map(msgspec.json.decode, spool)
            for page in by_size(lines, itemgetter(3), PAGE_BYTES, self._page_rows):
                wanted = {((urn, aspect), parse_stamp(stamp)) for stamp, urn, aspect, _ in page}
                rows = []
                for match in self._matching({key for key, _ in wanted}):
                    query = self._rows(history).where(match, *(conditions if history else ()))
                    found = self._fetch(query)
                    rows += [row for row in found if (row.record.key, row.createdon) in wanted]
                yield sorted(rows, key=attrgetter("createdon"))

    def current(self, keys: Iterable[Key]) -> list[Proposal]:
        return [row.record for row in self.current_rows(keys)]

    def current_pages(self, keys: Iterable[Key]) -> Iterator[list[Row]]:
        """Reads these keys' current rows. Their sizes are asked for only if they fill a page."""
        for chunk in chunks(keys, _URNS_PER_QUERY):
            if (rows := self._page(self._rows(False).where(self._is_among(chunk)))) is None:
                yield from map(self.current_rows, self.split(chunk))
            else:
                yield self._with_large_values(rows)

    def current_rows(self, keys: Iterable[Key]) -> list[Row]:
        """Reads these keys' current rows all at once. Use `split` to bound their size."""
        queries = (self._rows(False).where(match) for match in self._matching(keys))
        return self._with_large_values([row for query in queries for row in self._fetch(query)])

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        """Splits the keys, in order, into parts whose current values fit in a page."""
        for chunk in chunks(keys):
            sizes = {row.key: row.size for row in self.listed(chunk, history=False)}
            sized = ((key, sizes.get(key, 0)) for key in chunk)
            for part in by_size(sized, itemgetter(1), PAGE_BYTES):
                yield [key for key, _ in part]

    def listed(self, keys: Iterable[Key], *, history: bool) -> list[Listed]:
        """Returns the rows of these keys, without their values."""
        return [row for match in self._matching(keys) for row in self._list(match, history)]

    def read(self, row: Listed) -> Row | None:
        """Reads a listed row. It keeps the listed stamp, which is its place in the scan."""
        c, (urn, aspect) = self._c, row.key
        query = self._rows(True, MAX_RECORD_BYTES)
        query = query.where(c.urn == urn, c.aspect == aspect, c.version == row.version)
        for found in self._dialect.unpack(self._all(query)):
            record = Oversized(urn, aspect) if found.size > MAX_RECORD_BYTES else found.record
            return Row(record, row.version, row.createdon, found.size)
        return None

    def sizes(self, urns: Iterable[str]) -> Iterator[tuple[Key, int]]:
        """Yields each current aspect of these entities, with the bytes of its value."""
        for chunk in chunks(urns, _URNS_PER_QUERY):
            yield from self._numbers(self._size, self._is_in(self._c.urn, chunk)).items()

    def digests_of(self, keys: Collection[Key]) -> dict[Key, int]:
        """Has the database digest these keys' current values. Other keys may come too."""
        by_entity = defaultdict[str, set[str]](set)
        for urn, aspect in keys:
            by_entity[urn].add(aspect)
        found, c = dict[Key, int](), self._c
        for urns in chunks(by_entity, _URNS_PER_QUERY):
            names = set[str]().union(*(by_entity[urn] for urn in urns))
            wanted = self._is_in(c.urn, urns) & self._is_in(c.aspect, names)
            found |= self._numbers(self._dialect.digest(c.metadata), wanted)
        return found

    def _numbers(self, number: Column, condition: Column) -> dict[Key, int]:
        c = self._c
        query = sa.select(c.urn, c.aspect, number).where(condition, c.version == 0)
        return self._run(lambda connection: self._dialect.numbers(connection, query))

    def existing(self, urns: Iterable[str]) -> set[str]:
        """Returns the given URNs that have a row."""
        query = sa.select(self._c.urn).distinct()
        matches = (self._is_in(self._c.urn, part) for part in chunks(urns, _URNS_PER_QUERY))
        return {urn for match in matches for (urn,) in self._all(query.where(match))}

    def entities(self, urns: Iterable[str]) -> Iterator[list[Row]]:
        """Yields the current rows of these entities, a page at a time."""
        for part in by_size(self.sizes(urns), itemgetter(1), PAGE_BYTES):
            yield self.current_rows(key for key, _ in part)

    def urns(self) -> Iterator[str]:
        urn, size = self._c.urn, self._page_rows
        query = sa.select(urn).group_by(urn).order_by(urn).limit(size)
        page = self._all(query)
        while page:
            yield from (name for (name,) in page)
            page = self._all(query.where(urn > page[-1][0]))

    def digests(self) -> Iterator[list[tuple[Key, int]]]:
        """Lists each current key with its value's `digest`, which the database computes."""
        c = self._c
        query = sa.select(c.urn, c.aspect, self._dialect.digest(c.metadata)).where(c.version == 0)
        page = query = query.order_by(c.urn).limit(_DIGESTS_PER_QUERY)
        while rows := self._all(page):
            is_last, last = len(rows) < _DIGESTS_PER_QUERY, rows[-1][0]
            # The page may end within its last entity, so the next one starts with that.
            whole = rows if is_last else (row for row in rows if row[0] != last)
            yield [((urn, aspect), int(digest or 0)) for urn, aspect, digest in whole]
            if is_last:
                return
            page = query.where(c.urn >= last)

    def of_types(self, entity_types: Iterable[str], span: Span, *, history: bool) -> list[Row]:
        """Reads the span's rows of these entity types all at once, so the types must be small."""
        prefixes = (f"urn:li:{name}:" for name in entity_types)
        of_type = sa.or_(*(self._dialect.starts_with(self._c.urn, start) for start in prefixes))
        query = self._rows(history).where(of_type, *self._within(span))
        return self._with_large_values(self._fetch(query))

    def _select_rows(self, history: bool, max_bytes: int = _INLINE_BYTES) -> sa.Select[Any]:
        """Builds the query for rows. A value larger than `max_bytes` comes back empty."""
        value = sa.case((self._size <= max_bytes, self._c.metadata)).label("value")
        query = sa.select(*self._dialect.row_columns(self._table, value))
        return query if history else query.where(self._c.version == 0)

    def _list(self, condition: Column, history: bool) -> list[Listed]:
        c = self._c
        query = sa.select(c.urn, c.aspect, c.version, self._dialect.stamp(c.createdon), self._size)
        query = query.where(condition, sa.true() if history else c.version == 0)
        return [
            Listed((urn, aspect), version, parse_stamp(stamp), size or 0)
            for urn, aspect, version, stamp, size in self._all(query)
        ]

    def _with_large_values(self, rows: list[Row]) -> list[Row]:
        """Reads the values that were left out. A row that is gone by now is dropped."""
        read = (row if row.size <= _INLINE_BYTES else self.read(row.listed) for row in rows)
        return [row for row in read if row is not None]

    def _matching(self, keys: Iterable[Key]) -> Iterator[Column]:
        return map(self._is_among, chunks(dict.fromkeys(keys), _URNS_PER_QUERY))

    def _is_among(self, keys: Iterable[Key]) -> Column:
        """Lists the URNs by aspect, since not every planner uses an index for a list of pairs.

        It is written as text, because SQLAlchemy is slow to build an expression of many terms.
        """
        by_aspect = defaultdict[str, list[str]](list)
        for urn, aspect in keys:
            if self._can_hold(urn + aspect):
                by_aspect[aspect].append(urn)
        terms, values = list[str](), list[sa.BindParameter[Any]]()
        for n, (aspect, urns) in enumerate(by_aspect.items()):
            terms.append(f"urn IN :urns{n} AND aspect = :aspect{n}")
            values.append(sa.bindparam(f"urns{n}", urns, expanding=True))
            values.append(sa.bindparam(f"aspect{n}", aspect))
        return sa.and_(sa.true(), sa.text(f"({' OR '.join(terms) or '0 = 1'})").bindparams(*values))

    def _is_in(self, column: Column, names: Iterable[str]) -> Column:
        storable = [*filter(self._can_hold, names)]
        return column.in_(storable) if storable else sa.false()

    def _can_hold(self, text: str) -> bool:
        return not (self._unstorable and self._unstorable.search(text))

    def _within(self, span: Span) -> list[Column]:
        createdon = self._c.createdon
        return [
            createdon >= self._bound(max(span.start or EARLIEST, EARLIEST)),
            createdon < self._bound(min(span.end or LATEST, LATEST)),
            self._dialect.is_calendar_date(createdon),
        ]

    def _bound(self, moment: datetime) -> sa.BindParameter[Any]:
        # SQLite compares stamps as text, and without trailing zeros this sorts first of its equals.
        text = moment.isoformat(self._separator, "microseconds").rstrip("0").rstrip(".")
        return sa.bindparam(None, text, sa.types.NullType())

    def _fetch(self, query: sa.Select[Any]) -> list[Row]:
        return _with_creation_times(self._dialect.unpack(self._all(query)))

    def _page(self, query: sa.Select[Any]) -> list[Row] | None:
        """Fetches rows in any order, or gives None if their values pass `PAGE_BYTES`."""
        rows = self._run(lambda connection: self._dialect.page(connection, query, PAGE_BYTES))
        return rows and _with_creation_times(rows)

    def _scalar(self, query: sa.Select[Any]) -> Any:
        return self._run(lambda connection: connection.scalar(query))

    def _all(self, query: sa.Select[Any]) -> Sequence[Any]:
        return self._run(lambda connection: connection.execute(query).all())

    def _run(self, work: Callable[[sa.Connection], T]) -> T:
        """Does one query's work, on a new connection if the old one drops."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(QUERY_ATTEMPTS),
            wait=BACKOFF,
            reraise=True,
        )(lambda: self._once(work))

    def _once(self, work: Callable[[sa.Connection], T]) -> T:
        timeout, started = self._query_timeout, time.monotonic()
        try:
            with self._turn, database_errors(self.place), self._engine.connect() as connection:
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


def _with_creation_times(rows: list[Row]) -> list[Row]:
    for row in rows:
        if row.record.aspect.endswith("Key"):
            row.record.created = (row.createdon - EARLIEST) // _MILLISECOND
    return rows


def _stream(connection: sa.Connection, query: sa.Select[Any]) -> Iterator[Any]:
    with connection.execution_options(yield_per=5000).execute(query) as result:
        yield from result
