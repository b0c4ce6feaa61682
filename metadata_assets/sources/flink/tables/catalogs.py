"""Finds the table that a plan names, and the datasets behind it."""

import itertools
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from metadata_assets.sources.flink.cluster.gateway import Gateway, StatementFailed, quoted
from metadata_assets.sources.flink.config import CatalogPlatform, FlinkConfig
from metadata_assets.sources.flink.tables import connectors, ddl
from metadata_assets.sources.flink.tables.connectors import Dataset, UnknownDataset
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.definitions import Table, TableColumn, TablePath
from metadata_assets.sources.flink.tables.tokens import SqlError

MAX_SPLITS = 45
"""The most ways to split a name into catalog, database and table that are tried."""
NOT_VISIBLE = "the gateway cannot see it: it is temporary, or its catalog is private to the job"
NOT_DEFINED = "none of the job's SQL that was found defines it, and no `sql_gateway_url` is set"
NO_CONNECTOR = (
    "no definition that we can see gives its connector: it is LIKE an unknown table, "
    "or it is a materialized table of Flink 1.20"
)
CONFLICTING = "the job's SQL files define it in more than one way"
REFUTED = "the SQL that was found is not the job's, since its plan has other tables or columns"

_MATERIALIZED = re.compile(r"is a materialized table|CatalogMaterializedTable cannot be cast")

T = TypeVar("T")


class CatalogFailure(UnknownDataset):
    """A catalog failed to answer. Unlike a missing table, this may pass."""


class _MaterializedTableError(Exception):
    """SHOW CREATE TABLE failed because the table is a materialized one."""

    @property
    def has_no_statement(self) -> bool:
        """Whether this is Flink 1.20, which can show only such a table's columns."""
        return "cannot be cast" in str(self)


class Catalogs:
    """The gateway's catalogs and tables. Answers are cached and shared between threads."""

    def __init__(self, gateway: Gateway | None) -> None:
        self.gateway = gateway
        self.tables_described = 0
        self._answers: dict[Any, Future[Any]] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        return self._cached("catalogs", lambda: [row[0] for row in self._rows("SHOW CATALOGS")])

    def options(self, catalog: str) -> dict[str, str]:
        """Returns a catalog's options. Flink before 1.20 cannot describe a catalog, so has none."""

        def ask() -> dict[str, str]:
            rows = self._rows(f"DESCRIBE CATALOG EXTENDED {quoted(catalog)}")
            pairs = {row[0].removeprefix("option:"): row[1] or "" for row in rows}
            return connectors.naming_options(pairs)

        return self._cached(("catalog", catalog), ask) if catalog in self.names() else {}

    def table(self, path: TablePath) -> Table | None:
        def ask() -> Table | None:
            with self._lock:
                self.tables_described += 1
            try:
                return self._describe(quoted(*path))
            except SqlError as error:
                raise UnknownDataset(f"its definition cannot be read: {error}") from None

        return self._cached(path, ask) if path.catalog in self.names() else None

    def _describe(self, name: str) -> Table | None:
        try:
            rows = self._rows(f"SHOW CREATE TABLE {name}")
        except _MaterializedTableError as error:
            if error.has_no_statement:
                columns = self._rows(f"DESCRIBE {name}")
                return Table(tuple(TableColumn(row[0], row[1]) for row in columns))
            rows = self._rows(f"SHOW CREATE MATERIALIZED TABLE {name}")
        return ddl.parse_table(rows[0][0]) if rows else None

    def ending_in(self, name: str) -> list[TablePath]:
        """Finds the tables whose path ends in this name. The first call lists every catalog."""
        index = self._cached("index", self._index)
        return [path for path in index.get(name.rpartition(".")[2], ()) if ends_in(path, name)]

    def _index(self) -> dict[str, list[TablePath]]:
        index: dict[str, list[TablePath]] = {}
        for catalog in self.names():
            databases = self._rows(f"SHOW DATABASES IN {quoted(catalog)}") or self._rows(
                f"USE CATALOG {quoted(catalog)}", "SHOW DATABASES"
            )
            for database, *_ in databases:
                for table, *_ in self._rows(f"SHOW TABLES FROM {quoted(catalog, database)}"):
                    path = TablePath(catalog, database, table)
                    index.setdefault(table.rpartition(".")[2], []).append(path)
        return index

    def _rows(self, *statements: str) -> list[list[Any]]:
        try:
            return self.gateway.rows(*statements) if self.gateway else []
        except StatementFailed as failure:
            if statements[0].startswith("SHOW CREATE TABLE") and _MATERIALIZED.search(str(failure)):
                raise _MaterializedTableError(failure) from None
            if failure.absent:
                return []
            raise CatalogFailure(f"{statements[0]} failed: {failure}") from None

    def _cached(self, question: Any, ask: Callable[[], T]) -> T:
        pending: Future[T] = Future()
        answer: Future[T] = self._answers.setdefault(question, pending)
        if answer is pending:
            try:
                pending.set_result(ask())
            except BaseException as error:
                pending.set_exception(error)
        return answer.result()


def ends_in(path: TablePath, name: str) -> bool:
    return name in (path.table, f"{path.database}.{path.table}", str(path))


class Tables:
    """The tables as one job sees them. A table in its SQL files overrides the catalog's."""

    def __init__(self, config: FlinkConfig, catalogs: Catalogs, script: Session) -> None:
        self.script = script
        self._mapped = config.catalog_platform_map
        self._catalogs = catalogs

    def definition(self, path: TablePath) -> Table | None:
        if path in self.script.conflicting:
            raise UnknownDataset(CONFLICTING)
        own = self.script.tables.get(path)
        if own and self.script.is_refuted:
            raise UnknownDataset(REFUTED)
        return own.completed(self._catalogs.table) if own else self._catalogs.table(path)

    def defines(self, text: str) -> bool:
        """Tells whether this dotted name is a table's."""
        paths = itertools.islice(_splits(text, "."), MAX_SPLITS)
        return any(path.catalog == "default_catalog" or self.definition(path) for path in paths)

    def _has_catalog(self, name: str) -> bool:
        known = [*self._mapped, *self.script.catalogs, "default_catalog"]
        return name in known or name in self._catalogs.names()

    def path(self, text: str, separator: str = ".") -> TablePath:
        """Finds the one table that this text can name. Flink prints the parts unquoted."""
        readings = list(itertools.islice(_splits(text, separator), MAX_SPLITS))
        if len(readings) > 1:
            readings = [path for path in readings if self._has_catalog(path.catalog)]
        if len(readings) > 1:
            # Postgres catalogs call their tables `schema.table`.
            mirrored = [
                p for p in readings if self.platform(p.catalog) and separator not in p.database
            ]
            readings = [path for path in readings if self.definition(path)] or mirrored
        if len(readings) != 1:
            anonymous = "*anonymous" in text
            raise UnknownDataset("the job defines it in code" if anonymous else self._not_visible())
        return readings[0]

    def ending_in(self, name: str) -> list[TablePath]:
        """Finds the tables whose path ends in this name, in the SQL files or else the catalogs."""
        own = [p for p, table in self.script.tables.items() if ends_in(p, name) and not table.view]
        return own or [path for path in self._catalogs.ending_in(name) if self.definition(path)]

    def datasets(self, path: TablePath, hints: dict[str, str]) -> list[Dataset]:
        """Names the datasets behind a table. Raises UnknownDataset."""
        platform = self.platform(path.catalog)
        table = self.definition(path)
        options = (table.options if table else {}) | hints
        if platform and not self._prefers_own_options(path, platform, options):
            return [connectors.in_catalog(platform, path.database, path.table)]
        if table is None:
            raise UnknownDataset(self._not_visible())
        if self._catalog_options(path.catalog).get("type") == "hive":
            options.setdefault("connector", "hive")
        if "connector" not in options:
            raise UnknownDataset(NO_CONNECTOR)
        return connectors.datasets(options, path.database, path.table)

    def _prefers_own_options(self, path: TablePath, platform: str, options: dict[str, str]) -> bool:
        """Tells whether the table's options name its dataset, though its catalog has a platform."""
        temporary = path in self.script.tables and "connector" in options
        if not self.mapping(path.catalog).platform:
            return temporary
        try:
            return connectors.datasets(options, path.database, path.table)[0].platform == platform
        except UnknownDataset:
            return False

    def mapping(self, catalog: str) -> CatalogPlatform:
        return self._mapped.get(catalog) or CatalogPlatform()

    def _catalog_options(self, catalog: str) -> dict[str, str]:
        return self.script.catalogs.get(catalog) or self._catalogs.options(catalog)

    def platform(self, catalog: str) -> str | None:
        """Returns the platform of a catalog that holds one kind of table."""
        if platform := self.mapping(catalog).platform:
            return platform
        options = self._catalog_options(catalog)
        kind = options.get("type", "").lower()
        if kind == "jdbc":
            return connectors.dialect_of(options.get("base-url", "")).platform
        return kind if kind in ("iceberg", "paimon", "hudi") else None

    def _not_visible(self) -> str:
        return NOT_VISIBLE if self._catalogs.gateway else NOT_DEFINED


def _splits(text: str, separator: str) -> Iterator[TablePath]:
    pieces = text.split(separator)
    for first, second in itertools.combinations(range(1, len(pieces)), 2):
        parts = pieces[:first], pieces[first:second], pieces[second:]
        yield TablePath(*map(separator.join, parts))
