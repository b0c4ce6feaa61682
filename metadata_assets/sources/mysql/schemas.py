"""The asset `schemas`: everything that the recipe admits, a database at a time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from metadata_assets.clients.gms.domains import domain_urns
from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.mysql.config import MySQLConfig
from metadata_assets.sources.mysql.entities import Entities
from metadata_assets.sources.mysql.filters import Filter
from metadata_assets.sources.mysql.names import Names
from metadata_assets.sources.mysql.server import Procedure, Server, Table, connected

BATCH_RECORDS = 1000
READABLE = "objects_readable"
_DATABASES_AHEAD = 4


class _AdmittedTables(NamedTuple):
    tables: list[Table]
    view_definitions: dict[str, str]


class _Listing(NamedTuple):
    """A database's contents, which are read in the background while earlier ones are sent."""

    database: str
    tables: Future[_AdmittedTables]
    procedures: Future[list[Procedure]] | None


def read(config: MySQLConfig, context: SourceContext) -> Iterator[Batch]:
    report = context.report
    report.source.start("databases", "tables", "views", "procedures")
    domains = domain_urns(config.domain, context.datahub_api)
    with connected(config) as server, ExitStack() as stack:
        pool = ThreadPoolExecutor(1)
        stack.callback(pool.shutdown, cancel_futures=True)
        reader = _SchemaReader(config, server, Entities(config, server, domains), report)
        databases = reader.databases()
        if not databases:
            report.warn(f"{config.identity}: this account sees no database that the recipe admits.")
        for done, listing in enumerate(reader.listings(databases, pool)):
            try:
                for chunk in chunks(reader.database(listing), BATCH_RECORDS):
                    yield Batch(chunk, progress=done / len(databases))
            except PermanentError as error:
                name = listing.database
                report.fail(f"The database {name} was not read to its end. {error}", READABLE)
        reader.warn_of_patterns()


class _SchemaReader:
    """Turns each admitted database into records, and reports what it could not read."""

    def __init__(
        self, config: MySQLConfig, server: Server, entities: Entities, report: Report
    ) -> None:
        self._config = config
        self._server = server
        self._entities = entities
        self._report = report
        self._names = Names(config)
        self._names_by_lower_name: dict[str, str] = {}
        tables = Filter("table_pattern", config.table_pattern, "`database.table`")
        view_pattern = config.view_pattern
        views = Filter("view_pattern", view_pattern, "`database.view`") if view_pattern else tables
        procedures = Filter("procedure_pattern", config.procedure_pattern, "`database.procedure`")
        self._filters = {"tables": tables, "views": views, "procedures": procedures}
        self._domain_filters = [
            Filter(f"domain.{name}", pattern, "`database` and `database.table`")
            for name, pattern in config.domain.items()
        ]

    def databases(self) -> list[str]:
        names = self._server.unfiltered_databases()
        admitted = list(filter(self._config.database_pattern.admits, names))
        if len(admitted) < len(names):
            self._report.source.add("databases_filtered", len(names) - len(admitted))
        return admitted

    def warn_of_patterns(self) -> None:
        for each in (*self._filters.values(), *self._domain_filters):
            each.warn(self._report)

    def _admits(self, kind: str, database: str, name: str) -> bool:
        is_admitted = self._filters[kind].admits(database, name)
        if not is_admitted:
            self._report.source.add(f"{kind}_filtered")
        return is_admitted

    def _admits_table(self, table: Table) -> bool:
        if table.is_view:
            return self._config.include_views and self._admits("views", table.database, table.name)
        return self._config.include_tables and self._admits("tables", table.database, table.name)

    def listings(self, databases: list[str], pool: Executor) -> Iterator[_Listing]:
        ahead: deque[_Listing] = deque()
        for name in databases:
            tables, procedures = pool.submit(self._tables, name), None
            if self._config.include_stored_procedures:
                procedures = pool.submit(self._server.procedures, name)
            ahead.append(_Listing(name, tables, procedures))
            if len(ahead) > _DATABASES_AHEAD:
                yield ahead.popleft()
        yield from ahead

    def _tables(self, database: str) -> _AdmittedTables:
        tables = self._server.tables(database).values()
        admitted = list(filter(self._admits_table, tables))
        has_views = any(table.is_view for table in admitted)
        definitions = self._server.view_definitions(database) if has_views else {}
        return _AdmittedTables(admitted, definitions)

    def database(self, listing: _Listing) -> Iterator[Proposal]:
        self._report.source.add("databases")
        yield from self._entities.database(listing.database)
        admitted, definitions = listing.tables.result()
        for domain in self._domain_filters:
            domain.note(listing.database)
            for table in admitted:
                domain.note(table.database, table.name)
        for table in admitted:
            self._report.source.add("views" if table.is_view else "tables")
            if self._config.convert_urns_to_lowercase:
                self._warn_if_urn_is_shared(table.full_name)
            if table.is_view:
                yield from self._view(table, definitions.get(table.name) or "")
            else:
                yield from self._entities.table(table)
            # An unreadable table was sent all the same, or it would be removed as stale.
            if not table.columns or (table.is_view and table.comment not in ("", "VIEW")):
                cause = table.comment or "the account has no SELECT right on it"
                self._warn(f"{table.full_name} cannot be read in full: {cause}.")
                self._note_partly_read(table)
        if listing.procedures:
            yield from self._procedures(listing.database, listing.procedures.result())

    def _warn_if_urn_is_shared(self, name: str) -> None:
        if (other := self._names_by_lower_name.setdefault(name.lower(), name)) != name:
            self._warn(
                f"With `convert_urns_to_lowercase`, {other} and {name} have one URN, and the "
                "second overwrites the first."
            )

    def _view(self, view: Table, definition: str) -> Iterator[Proposal]:
        yield from self._entities.table(view, definition)
        if not definition:
            self._note_partly_read(view)
            if view.database != "information_schema":
                self._warn(
                    f"Views in {view.database} have no definition or lineage. "
                    "Grant the account SHOW VIEW."
                )
        elif self._config.include_view_lineage:
            from metadata_assets.sources.mysql.lineage import of_view

            with_columns = self._config.include_view_column_lineage
            lineage = of_view(view, definition, self._server.find, with_columns)
            if lineage.problem:
                self._warn(f"The view {view.full_name} has no column lineage: {lineage.problem}")
                self._note_partly_read(view)
            yield from self._entities.view_lineage(view, definition, lineage)

    def _procedures(self, database: str, procedures: list[Procedure]) -> Iterator[Proposal]:
        by_lower_name = {(database, found.name.lower()): found.name for found in procedures}
        admitted = [
            found for found in procedures if self._admits("procedures", database, found.name)
        ]
        if not admitted:
            return
        from metadata_assets.sources.mysql.procedures import of_procedure

        yield from self._entities.flow(database)
        for procedure in admitted:
            self._report.source.add("procedures")
            code = self._server.parsable_code(database, procedure)
            lineage, calls = of_procedure(code, database, self._server.find, procedure.sql_mode)
            if procedure.body is None:
                self._warn(
                    f"Procedures in {database} have no code or lineage. Grant the account "
                    "SHOW_ROUTINE (MySQL) or SELECT on mysql.proc (MariaDB)."
                )
            elif lineage.problem:
                name = f"{database}.{procedure.name}"
                self._warn(f"The lineage of the procedure {name} is incomplete: {lineage.problem}")
            if not procedure.body or lineage.problem or lineage.names_unseen_tables:
                self._report.partly_read.add(self._names.job(database, procedure.name))
            calls = [
                (schema, by_lower_name.get((schema, name.lower()), name)) for schema, name in calls
            ]
            yield from self._entities.procedure(database, procedure, lineage, calls)

    def _note_partly_read(self, table: Table) -> None:
        self._report.partly_read.add(self._names.dataset(table.database, table.name))

    def _warn(self, message: str) -> None:
        self._report.warn(message, READABLE)
