"""Reads information_schema on one connection, with a fixed number of queries for each database."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from metadata_assets.clients.database import database_errors
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.sources.mysql.config import MySQLConfig

READ_TIMEOUT_SECONDS = 900
_REMEMBERED_DATABASES = 16


class TableColumn(NamedTuple):
    name: str
    type: str
    """The type as the server spells it, such as `int(5) unsigned`."""
    nullable: bool
    comment: str
    collation: str | None
    is_visible: bool = True
    """`SELECT *`, and an `INSERT` that lists no columns, skip an invisible one."""


class ForeignKey(NamedTuple):
    """A reference to the table `database.table`."""

    database: str
    table: str
    columns: dict[str, str]
    """For each of its own columns, the one that it refers to."""


@dataclass(slots=True)
class Table:
    """A table or a view, as information_schema describes it."""

    database: str
    name: str
    is_view: bool
    comment: str
    """For a view, or a table that cannot be opened, the server may put an error message here."""
    collation: str | None
    columns: list[TableColumn] = field(default_factory=list)
    primary_key: set[str] = field(default_factory=set)
    foreign_keys: dict[str, ForeignKey] = field(default_factory=dict)

    @property
    def full_name(self) -> str:
        return f"{self.database}.{self.name}"

    @property
    def quoted_name(self) -> str:
        return f"{quoted(self.database)}.{quoted(self.name)}"


class Procedure(NamedTuple):
    name: str
    body: str | None
    comment: str
    sql_mode: str
    """The mode that it was created under, which decides how its code is read."""


class TableSize(NamedTuple):
    estimated_rows: int | None = None
    bytes: int | None = None


class Server:
    """A connection to a MySQL or MariaDB server that threads can share."""

    def __init__(self, connection: sa.Connection, config: MySQLConfig) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._config = config
        # Lineage looks into other databases than the one that is being read.
        self.tables = lru_cache(_REMEMBERED_DATABASES)(self._read_tables)

    def query(self, sql: str, *values: object) -> Sequence[Any]:
        with self._lock, database_errors(self._config.identity):
            if self._connection.invalidated:  # The query that lost it may be another thread's.
                raise TransientError(f"{self._config.identity}: connection lost")
            options = {"no_parameters": not values}
            result = self._connection.exec_driver_sql(sql, values or None, options)
            return result.all() if result.returns_rows else []

    def select(self, selection: str, seconds: float) -> Sequence[Any]:
        """Returns the rows of `SELECT <selection>`, which the server stops after this long."""
        millis = max(1, round(seconds * 1000))
        if self.is_mariadb:
            start = f"SET STATEMENT max_statement_time = {millis / 1000} FOR SELECT"
        else:
            start = f"SELECT /*+ MAX_EXECUTION_TIME({millis}) */"
        return self.query(f"{start} {selection}")

    @cached_property
    def version(self) -> str:
        return str(self.query("SELECT version()")[0][0])

    @property
    def is_mariadb(self) -> bool:
        return "mariadb" in self.version.lower()

    @cached_property
    def default_collations(self) -> frozenset[str]:
        rows = self.query("SELECT default_collate_name FROM information_schema.character_sets")
        return frozenset(name for (name,) in rows)

    def databases(self) -> list[str]:
        return list(filter(self._config.database_pattern.admits, self.unfiltered_databases()))

    def unfiltered_databases(self) -> list[str]:
        """Returns the databases that `database_pattern` chooses from."""
        rows = self.query("SELECT schema_name FROM information_schema.schemata")
        names = sorted(name for (name,) in rows)
        if wanted := self._config.database:
            # Some servers take a name in any letter case.
            names = [wanted] if wanted in names else [n for n in names if n == wanted.lower()]
            if not names:
                raise PermanentError(
                    f"{self._config.identity}: the database `{wanted}` does not exist, "
                    "or this account may not see it."
                )
        return [name for name in names if not self._config.skips_system_database(name)]

    def view_definitions(self, database: str) -> dict[str, str]:
        """Returns each view's definition, which is empty without the SHOW VIEW right."""
        return dict(self._rows("views", "table_name, view_definition", database))

    def procedures(self, database: str) -> list[Procedure]:
        rows = self._rows(
            "routines",
            "routine_name, routine_definition, routine_comment, sql_mode",
            database,
            "AND routine_type = 'PROCEDURE' ORDER BY routine_name",
        )
        return [Procedure(*row) for row in rows]

    def parsable_code(self, database: str, procedure: Procedure) -> str:
        """Returns the procedure's code, with its strings escaped as they were written.

        information_schema drops those escapes. A string may then seem to end in the wrong place,
        which hides statements.
        """
        body = procedure.body or ""
        if "'" in body or '"' in body:
            name = f"{quoted(database)}.{quoted(procedure.name)}"
            with suppress(PermanentError):  # It may have been dropped since it was listed.
                _, _, written, *_ = self.query(f"SHOW CREATE PROCEDURE {name}")[0]
                body = (written or "").partition(" PROCEDURE ")[2] or body
        return body

    def sizes(self, database: str) -> dict[str, TableSize]:
        # MySQL 8 would give the figures that it cached, up to a day ago.
        with suppress(PermanentError):  # Other servers have neither the cache nor this setting.
            self.query("SET SESSION information_schema_stats_expiry = 0")
        rows = self._rows("tables", "table_name, table_rows, data_length", database)
        return {name: TableSize(count, size) for name, count, size in rows}

    def find(self, database: str, name: str) -> Table | None:
        """Returns the table that SQL text means by this name."""
        if self._ignores_case or database.lower() == "information_schema":
            database = self._databases_by_lower_name.get(database.lower(), database)
            tables = self.tables(database)
            return tables.get(name) or {n.lower(): t for n, t in tables.items()}.get(name.lower())
        return self.tables(database).get(name)

    @cached_property
    def _ignores_case(self) -> bool:
        return bool(self.query("SELECT @@lower_case_table_names")[0][0])

    @cached_property
    def _databases_by_lower_name(self) -> dict[str, str]:
        return {name.lower(): name for (name,) in self.query("SHOW DATABASES")}

    def _read_tables(self, database: str) -> dict[str, Table]:
        listed = self._rows(
            "tables", "table_name, table_type, table_comment, table_collation", database
        )
        tables = {
            name: Table(database, name, "VIEW" in kind, comment or "", collation)
            for name, kind, comment, collation in sorted(listed, key=itemgetter(0))
            if kind not in ("SEQUENCE", "TEMPORARY")
        }
        self._add_columns(database, tables)
        self._add_keys(database, tables)
        return tables

    def _add_columns(self, database: str, tables: dict[str, Table]) -> None:
        # The driver takes long for each field, so the server joins a row's fields with NULs.
        # Only the comment can hold a NUL itself, so it comes last.
        packed = (
            "CONVERT(CONCAT_WS(CHAR(0), ordinal_position, table_name, column_name, column_type, "
            "is_nullable, IFNULL(collation_name, ''), IFNULL(extra, ''), "
            "IFNULL(column_comment, '')) USING utf8mb4)"
        )
        rows = [row.split("\0", 7) for (row,) in self._rows("columns", packed, database)]
        rows.sort(key=lambda row: int(row[0]))  # ORDER BY would delay the server's first row.
        for _, table, name, kind, nullable, collation, extra, comment in rows:
            if table in tables:  # It may have been made since they were listed.
                is_nullable, is_visible = nullable == "YES", "INVISIBLE" not in extra
                column = TableColumn(
                    name, kind, is_nullable, comment, collation or None, is_visible
                )
                tables[table].columns.append(column)

    def _add_keys(self, database: str, tables: dict[str, Table]) -> None:
        rows = self._rows(
            "key_column_usage",
            "constraint_name, ordinal_position, table_name, column_name, "
            "referenced_table_schema, referenced_table_name, referenced_column_name",
            database,
        )
        rows = sorted(rows, key=lambda row: (row[0].lower(), row[1]))
        for key, _, table, column, other_database, other_table, other_column in rows:
            if table in tables and other_table:
                new_key = ForeignKey(other_database, other_table, {})
                foreign_key = tables[table].foreign_keys.setdefault(key, new_key)
                foreign_key.columns[column] = other_column
            elif table in tables and key == "PRIMARY":
                tables[table].primary_key.add(column)

    def _rows(self, view: str, columns: str, database: str, rest: str = "") -> Sequence[Any]:
        schema = "routine_schema" if view == "routines" else "table_schema"
        # The first test finds the rows quickly, and the second tells `shop` from `Shop`.
        where = f"{schema} = %s AND CAST({schema} AS BINARY) = CAST(%s AS BINARY)"
        sql = f"SELECT {columns} FROM information_schema.{view} WHERE {where} {rest}"
        return self.query(sql, database, database)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@contextmanager
def connected(config: MySQLConfig) -> Iterator[Server]:
    read_timeout = READ_TIMEOUT_SECONDS + config.profiling.query_timeout_seconds
    engine = config.engine(read_timeout=read_timeout)
    try:
        with database_errors(config.identity), engine.connect() as connection:
            # An open transaction would keep each table it has read locked against ALTER.
            server = Server(connection.execution_options(isolation_level="AUTOCOMMIT"), config)
            # A server-wide limit would silently shorten listings, and tables would seem dropped.
            server.query(f"SET SESSION sql_select_limit = {2**64 - 1}")
            yield server
    finally:
        engine.dispose()
