"""Where MySQL, Postgres and SQLite differ in how the aspect table is read."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol

import sqlalchemy as sa

Column = sa.ColumnElement[Any]
Fields = tuple[str, str, int, str, bytes, bytes]
"""URN, aspect, version, createdon, metadata and system metadata."""

# Ends a dead connection that TCP keep-alive has not noticed.
_READ_TIMEOUT_SECONDS = 3600


class Dialect(Protocol):
    connect_args: ClassVar[dict[str, Any]]

    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        """Set up one query: its time limit, and UTC for stamps that have a zone."""

    def stores_instants(self, column_type: Any) -> bool: ...

    def stamp(self, createdon: Column) -> Column:
        """`createdon` as ISO text, which Python parses faster than the drivers do."""

    def byte_length(self, text: Column) -> Column: ...

    def use_index(
        self, query: sa.Select[Any], table: sa.TableClause, name: str
    ) -> sa.Select[Any]: ...

    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int: ...

    def row_columns(self, table: sa.TableClause) -> Sequence[Column]: ...

    def unpack(self, rows: Iterable[Any]) -> Iterable[Fields]:
        """Undo `row_columns`."""


class MySql:
    connect_args: ClassVar[dict[str, Any]] = {"read_timeout": _READ_TIMEOUT_SECONDS}

    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        if connection.info.setdefault("ready", False):
            return
        limit = f"max_execution_time = {max(1, round(timeout * 1000)) if timeout else 0}"
        if getattr(connection.dialect, "is_mariadb", False):
            limit = f"max_statement_time = {timeout or 0:f}"
        connection.exec_driver_sql(f"SET SESSION time_zone = '+00:00', {limit}")
        connection.info["ready"] = True

    def stores_instants(self, column_type: Any) -> bool:
        return isinstance(column_type, sa.TIMESTAMP)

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

    def row_columns(self, table: sa.TableClause) -> Sequence[Column]:
        """PyMySQL parses each column in Python, so the small ones come as one, split at a byte
        that UTF-8 never has. The aspect stays apart: a function's result has a size limit."""
        texts = ("urn", "aspect", "version", "createdon", "IFNULL(systemmetadata, '')")
        parts = ", ".join(f"CAST(CONVERT({text} USING utf8mb4) AS BINARY)" for text in texts)
        return [sa.literal_column(f"CONCAT_WS(x'FF', {parts})").label("packed"), table.c.metadata]

    def unpack(self, rows: Iterable[Any]) -> Iterable[Fields]:
        return [
            (urn.decode(), aspect.decode(), int(version), stamp.decode(), value.encode(), system)
            for packed, value in rows
            for urn, aspect, version, stamp, system in [packed.split(b"\xff")]
        ]


class Postgres:
    connect_args: ClassVar[dict[str, Any]] = {"client_encoding": "utf8", "keepalives_idle": 60}

    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        # LOCAL, so that nothing sticks to a connection that a pooler hands to others. On stale
        # statistics the planner would sort all remaining rows for every page.
        connection.exec_driver_sql(
            f"SET LOCAL statement_timeout = {max(1, round(timeout * 1000)) if timeout else 0};"
            "SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO';"
            "SET LOCAL enable_sort = off; SET LOCAL jit = off"
        )

    def stores_instants(self, column_type: Any) -> bool:
        return bool(getattr(column_type, "timezone", False))

    def stamp(self, createdon: Column) -> Column:
        return sa.cast(sa.cast(createdon, sa.DateTime), sa.Text)

    def byte_length(self, text: Column) -> Column:
        return sa.func.octet_length(text)

    def use_index(self, query: sa.Select[Any], table: sa.TableClause, name: str) -> sa.Select[Any]:
        return query

    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int:
        query = sa.text("SELECT reltuples FROM pg_class WHERE oid = to_regclass(:name)")
        name = connection.dialect.identifier_preparer.format_table(table)
        return max(0, int(connection.scalar(query, {"name": name}) or 0))

    def row_columns(self, table: sa.TableClause) -> Sequence[Column]:
        c = table.c
        return [
            c.urn,
            c.aspect,
            c.version,
            self.stamp(c.createdon).label("stamp"),
            c.metadata,
            c.systemmetadata,
        ]

    def unpack(self, rows: Iterable[Any]) -> Iterable[Fields]:
        return [
            (urn, aspect, version, stamp, value.encode(), system.encode() if system else b"")
            for urn, aspect, version, stamp, value, system in rows
        ]


class Sqlite:
    connect_args: ClassVar[dict[str, Any]] = {}

    def begin(self, connection: sa.Connection, timeout: float | None) -> None:
        if timeout:
            deadline = time.monotonic() + timeout
            driver: Any = connection.connection.driver_connection
            driver.set_progress_handler(lambda: time.monotonic() > deadline, 1000)

    def stores_instants(self, column_type: Any) -> bool:
        return False

    def stamp(self, createdon: Column) -> Column:
        return sa.cast(createdon, sa.Text)

    def byte_length(self, text: Column) -> Column:
        return sa.func.length(text)

    def use_index(self, query: sa.Select[Any], table: sa.TableClause, name: str) -> sa.Select[Any]:
        return query

    def estimated_rows(self, connection: sa.Connection, table: sa.TableClause) -> int:
        return int(connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0)

    def row_columns(self, table: sa.TableClause) -> Sequence[Column]:
        c = table.c
        # As bytes, so that a row that is not UTF-8 is one unparsable row.
        value, system = (sa.cast(text, sa.LargeBinary) for text in (c.metadata, c.systemmetadata))
        return [c.urn, c.aspect, c.version, self.stamp(c.createdon).label("stamp"), value, system]

    def unpack(self, rows: Iterable[Any]) -> Iterable[Fields]:
        return rows


def dialect_of(url: sa.URL) -> Dialect:
    dialects: dict[str, Dialect] = {"postgresql": Postgres(), "sqlite": Sqlite()}
    return dialects.get(url.get_backend_name(), MySql())
