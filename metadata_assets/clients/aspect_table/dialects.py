"""Holds the differences between MySQL, Postgres and SQLite in reading the aspect table."""

import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import BIT

from metadata_assets.clients.aspect_table.rows import Row, parse_stamp
from metadata_assets.core.model.proposal import Key, Proposal, digest

Column = sa.ColumnElement[Any]

# Ends a dead connection that TCP keep-alive has not noticed.
_READ_TIMEOUT_SECONDS = 3600
_FETCH_ROWS = 100
_MAX_JOINED_BYTES = 16 << 20
_SEPARATOR = sa.text("x'FF'")
# MySQL's latin1 is cp1252, and keeps the five codes that this leaves undefined.
_LATIN1 = bytes(range(256)).decode("cp1252", "ignore") + "\x81\x8d\x8f\x90\x9d"
_MYSQL_CHARACTERS = {
    "ascii": r"\0-\x7f",
    "latin1": re.escape(_LATIN1),
    "utf8": r"\0-\uffff",
    "utf8mb3": r"\0-\uffff",
}


class Dialect(ABC):
    """The SQL that depends on the database. A subclass overrides what its database needs."""

    connect_args: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        """Sets up one query: its time limit, and the zone that stamps are read in."""

    @abstractmethod
    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int: ...

    @abstractmethod
    def starts_with(self, text: Column, prefix: str) -> Column:
        """Tests a prefix in any collation. A range fails: Hungarian sorts "ty" after "tz"."""

    @abstractmethod
    def digest(self, text: Column) -> Column:
        """Computes what `proposal.digest` gives for the text in UTF-8."""

    def unstorable(self, connection: sa.Connection, text: Column) -> re.Pattern[str] | None:
        """Matches the characters that the column cannot hold. A query with one would fail."""
        return None

    def stores_instants(self, column_type: Any) -> bool:
        return False

    def from_utc(self, stamp: str, column_type: Any) -> Column:
        """Gives what a stamp that was read in UTC reads as in this dialect's session."""
        return sa.literal(stamp)

    def stamp(self, createdon: Column) -> Column:
        """Selects `createdon` as ISO text, which Python parses faster than the drivers do."""
        return sa.cast(createdon, sa.Text)

    def byte_length(self, text: Column) -> Column:
        return sa.func.octet_length(text)

    def use_index(self, query: sa.Select[Any], table: sa.TableClause, name: str) -> sa.Select[Any]:
        return query

    def is_calendar_date(self, createdon: Column) -> Column:
        """Tests for a real date. Some databases store stamps such as month 0."""
        return sa.true()

    def row_columns(self, table: sa.TableClause, value: Column) -> Sequence[Column]:
        """Lists the columns to select. `value` is the aspect, or NULL where it is left out."""
        c = table.c
        stamp, size = self.stamp(c.createdon).label("stamp"), self.byte_length(c.metadata)
        return [c.urn, c.aspect, c.version, stamp, size, value, c.systemmetadata]

    @abstractmethod
    def unpack(self, results: Iterable[Any]) -> list[Row]:
        """Turns the results of `row_columns` into rows."""

    def page(
        self, connection: sa.Connection, query: sa.Select[Any], max_bytes: int
    ) -> list[Row] | None:
        """Fetches the rows of a query for `row_columns`, unless their sizes pass `max_bytes`."""
        rows, size = list[Row](), 0
        with connection.execution_options(yield_per=_FETCH_ROWS).execute(query) as result:
            for chunk in map(self.unpack, result.partitions()):
                rows += chunk
                if (size := size + sum([row.size for row in chunk])) > max_bytes:
                    return None
        return rows

    def numbers(self, connection: sa.Connection, query: sa.Select[Any]) -> dict[Key, int]:
        """Fetches a query for a URN, an aspect and a number."""
        rows: Iterable[Any] = connection.execute(query)
        return {(urn, name): int(number or 0) for urn, name, number in rows}


class MySql(Dialect):
    connect_args: ClassVar[dict[str, Any]] = {"read_timeout": _READ_TIMEOUT_SECONDS}

    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        if connection.info.setdefault("ready", False):
            return
        limit = f"max_execution_time = {max(1, round(timeout * 1000)) if timeout else 0}"
        if getattr(connection.dialect, "is_mariadb", False):
            limit = f"max_statement_time = {timeout or 0:f}"
        packet = connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one()
        joined = min(_MAX_JOINED_BYTES, packet - 1024)
        connection.exec_driver_sql(f"SET SESSION {limit}, group_concat_max_len = {joined}")
        connection.info["ready"] = True

    def unstorable(self, connection: sa.Connection, text: Column) -> re.Pattern[str] | None:
        charset = connection.scalar(sa.select(sa.func.charset(sa.func.max(text))).where(sa.false()))
        characters = _MYSQL_CHARACTERS.get(str(charset))
        return re.compile(f"[^{characters}]") if characters else None

    def from_utc(self, stamp: str, column_type: Any) -> Column:
        """A `timestamp` is no true instant: the database took the wall time of GMS to be in its
        own zone. The session keeps that zone, and so gets the wall time back."""
        if not isinstance(column_type, sa.TIMESTAMP):
            return sa.literal(stamp)
        return self.stamp(sa.func.convert_tz(stamp, "+00:00", sa.text("@@session.time_zone")))

    def stamp(self, createdon: Column) -> Column:
        return sa.cast(createdon, sa.String)

    def byte_length(self, text: Column) -> Column:
        return sa.func.length(text)

    def use_index(self, query: sa.Select[Any], table: sa.TableClause, name: str) -> sa.Select[Any]:
        quoted = name.replace("`", "``").replace("%", "%%")
        return query.with_hint(table, f"FORCE INDEX (`{quoted}`)")

    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int:
        query = sa.text(
            "SELECT table_rows FROM information_schema.tables "
            "WHERE table_schema = COALESCE(:schema, DATABASE()) AND table_name = :name"
        )
        return int(connection.scalar(query, {"schema": table.schema, "name": table.name}) or 0)

    def is_calendar_date(self, createdon: Column) -> Column:
        return sa.func.day(createdon).between(1, sa.func.day(sa.func.last_day(createdon)))

    def starts_with(self, text: Column, prefix: str) -> Column:
        return text.like(f"{prefix}%")

    def digest(self, text: Column) -> Column:
        hexadecimal = sa.func.sha2(sa.literal_column(f"CONVERT({text.key} USING utf8mb4)"), 256)
        return sa.func.conv(sa.func.left(hexadecimal, 15), 16, 10)

    def row_columns(self, table: sa.TableClause, value: Column) -> Sequence[Column]:
        """Packs the small columns into one, since PyMySQL is slow for each column.

        A byte that UTF-8 never has separates them. The aspect stays apart, since CONCAT's result
        has a size limit.
        """
        c, size = table.c, self.byte_length(table.c.metadata)
        small = (c.urn, c.aspect, c.version, c.createdon, size, c.systemmetadata)
        packed = sa.func.concat_ws(_SEPARATOR, *map(_utf8_bytes, small)).label("packed")
        return [packed, _utf8_bytes(value).label("value")]

    def unpack(self, results: Iterable[Any]) -> list[Row]:
        return _mysql_rows((*packed.split(b"\xff"), value, b"") for packed, value in results)

    def page(
        self, connection: sa.Connection, query: sa.Select[Any], max_bytes: int
    ) -> list[Row] | None:
        found = _joined(connection, query, list(query.selected_columns), width=7)
        rows = None if found is None else _mysql_rows(found)
        return None if rows and sum([row.size for row in rows]) > max_bytes else rows

    def numbers(self, connection: sa.Connection, query: sa.Select[Any]) -> dict[Key, int]:
        columns = [_utf8_bytes(sa.func.ifnull(it, 0)) for it in query.selected_columns]
        if (found := _joined(connection, query, columns, width=3)) is None:
            return super().numbers(connection, query)
        return {(urn.decode(), name.decode()): int(number) for urn, name, number, _ in found}


def _joined(
    connection: sa.Connection, query: sa.Select[Any], columns: Sequence[Column], width: int
) -> Iterator[tuple[bytes, ...]] | None:
    """Fetches all rows as one value, since PyMySQL is slow for each row.

    A row has `width` fields and then a dot. Gives None if the server cut the value short.
    """
    row = sa.func.concat_ws(_SEPARATOR, *columns, ".")
    joined = sa.func.group_concat(row.op("SEPARATOR", precedence=100)(_SEPARATOR))
    count, text = connection.execute(query.with_only_columns(sa.func.count(), joined)).one()
    fields = text.split(b"\xff") if text else []
    if len(fields) != (width + 1) * count or (count and fields[-1] != b"."):
        return None
    return zip(*[iter(fields)] * (width + 1), strict=True)


def _utf8_bytes(text: Column) -> Column:
    """Never gives NULL. MariaDB's CAST does past `max_allowed_packet`, and its '' may be NULL."""
    for charset in ("utf8mb4", "binary"):
        text = sa.func.convert(text.op("USING")(sa.text(charset)))
    return sa.func.ifnull(text, sa.text("x''"))


def _mysql_rows(results: Iterable[Sequence[bytes]]) -> list[Row]:
    return [
        Row(
            Proposal(urn.decode(), aspect.decode(), value, system or None),
            int(version),
            parse_stamp(stamp.decode()),
            int(size or 0),
        )
        for urn, aspect, version, stamp, size, system, value, _ in results
    ]


class Postgres(Dialect):
    connect_args: ClassVar[dict[str, Any]] = {"client_encoding": "utf8", "keepalives_idle": 60}

    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        # LOCAL, so that nothing sticks to a connection that a pooler hands to others. On stale
        # statistics the planner would sort all remaining rows for every page.
        connection.exec_driver_sql(
            f"SET LOCAL statement_timeout = {max(1, round(timeout * 1000)) if timeout else 0};"
            "SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO';"
            "SET LOCAL enable_sort = off; SET LOCAL jit = off"
        )

    def unstorable(self, connection: sa.Connection, text: Column) -> re.Pattern[str] | None:
        return re.compile("\0")

    def stores_instants(self, column_type: Any) -> bool:
        return bool(getattr(column_type, "timezone", False))

    def stamp(self, createdon: Column) -> Column:
        return sa.cast(sa.cast(createdon, sa.DateTime), sa.Text)

    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int:
        query = sa.text("SELECT reltuples FROM pg_class WHERE oid = to_regclass(:name)")
        name = connection.dialect.identifier_preparer.format_table(table)
        return max(0, int(connection.scalar(query, {"name": name}) or 0))

    def starts_with(self, text: Column, prefix: str) -> Column:
        return sa.collate(text, "C").like(f"{prefix}%")

    def digest(self, text: Column) -> Column:
        hexadecimal = sa.func.encode(sa.func.sha256(sa.func.convert_to(text, "UTF8")), "hex")
        bits = sa.cast(sa.func.concat(sa.text("'x0'"), hexadecimal), BIT(64))
        return sa.cast(bits, sa.BigInteger)

    def unpack(self, results: Iterable[Any]) -> list[Row]:
        return [
            Row(
                Proposal(urn, aspect, (value or "").encode(), system.encode() if system else None),
                version,
                parse_stamp(stamp),
                size or 0,
            )
            for urn, aspect, version, stamp, size, value, system in results
        ]


class Sqlite(Dialect):
    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        driver: Any = connection.connection.driver_connection
        if not connection.info.get("ready"):
            driver.create_function("digest", 1, lambda value: digest(value or b""))
            connection.info["ready"] = True
        if timeout:
            deadline = time.monotonic() + timeout
            driver.set_progress_handler(lambda: time.monotonic() > deadline, 1000)

    def byte_length(self, text: Column) -> Column:
        if sqlite3.sqlite_version_info >= (3, 43):  # From then on, without reading the text.
            return sa.func.octet_length(text)
        return sa.func.length(sa.cast(text, sa.LargeBinary))

    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int:
        return int(connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0)

    def is_calendar_date(self, createdon: Column) -> Column:
        # A modifier makes `date` turn February 31 into a day in March. It would also round the
        # day's last microseconds up, so it gets whole seconds.
        day = sa.func.date(sa.func.substr(createdon, 1, 19), "+0 days")
        return sa.and_(
            sa.func.date(createdon).is_not(None), day == sa.func.substr(createdon, 1, 10)
        )

    def starts_with(self, text: Column, prefix: str) -> Column:
        return text.op("GLOB", is_comparison=True)(f"{prefix}*")

    def digest(self, text: Column) -> Column:
        return sa.func.digest(sa.cast(text, sa.LargeBinary))

    def row_columns(self, table: sa.TableClause, value: Column) -> Sequence[Column]:
        *columns, value, system = super().row_columns(table, value)
        # The JSON comes as bytes, so that a row that is not UTF-8 fails alone.
        return [*columns, sa.cast(value, sa.LargeBinary), sa.cast(system, sa.LargeBinary)]

    def unpack(self, results: Iterable[Any]) -> list[Row]:
        return [
            Row(
                Proposal(urn, aspect, value or b"", system or None),
                version,
                parse_stamp(stamp),
                size or 0,
            )
            for urn, aspect, version, stamp, size, value, system in results
        ]


def dialect_of(url: sa.URL) -> Dialect:
    dialects: dict[str, Dialect] = {"postgresql": Postgres(), "sqlite": Sqlite()}
    return dialects.get(url.get_backend_name(), MySql())
