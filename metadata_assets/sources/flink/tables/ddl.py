"""Reads definitions out of Flink SQL: one SHOW CREATE TABLE, or a job's whole script.

Only what names and columns need is parsed, so the rest of a statement may be in any dialect.
"""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from metadata_assets.sources.flink.tables import tokens
from metadata_assets.sources.flink.tables.connectors import UNKNOWN_VALUE, naming_options
from metadata_assets.sources.flink.tables.definitions import (
    Insert,
    Like,
    Place,
    Query,
    Table,
    TableColumn,
    TablePath,
)
from metadata_assets.sources.flink.tables.tokens import Cursor, SqlError, Token

MAX_JOBS = 2000
MAX_LIKES = 100

_AFTER_TYPE = ("METADATA", "PRIMARY", "CONSTRAINT", "COMMENT", "DEFAULT")
_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "TABLE", "(")


@dataclass
class Session:
    """The tables, catalogs and INSERTs that a SQL client has after running some scripts."""

    tables: dict[TablePath, Table] = field(default_factory=dict)
    """The tables and the views."""
    catalogs: dict[str, dict[str, str]] = field(default_factory=dict)
    inserts: list[Insert] = field(default_factory=list)
    conflicting: set[TablePath] = field(default_factory=set)
    """The tables that two scripts, or two jobs of one script, define differently."""
    place: Place = field(default_factory=Place)
    job_name: str | None = None
    """The `pipeline.name` that is set."""
    is_shared: bool = False
    """Whether this job is from a file for all jobs, so that only its name tells whose it is."""
    is_refuted: bool = False
    """Whether the job's plan shows that these are not the tables that it uses."""
    jobs: list["Session"] = field(default_factory=list)
    """For each job that the scripts start, the session at that moment, with only its INSERTs."""

    def run(self, text: str) -> None:
        """Applies a script's statements to this session. Raises SqlError."""
        script = _Script(self)
        for line, statement in tokens.statements(text):
            try:
                script.execute(Cursor(statement))
            except SqlError as error:
                raise SqlError(f"line {line}: {error}") from None
        script.end()

    def copy(self) -> "Session":
        return replace(
            self,
            tables=dict(self.tables),
            catalogs=dict(self.catalogs),
            inserts=list(self.inserts),
            conflicting=set(self.conflicting),
            jobs=list(self.jobs),
        )


class _Script:
    """Applies the statements of one script to a session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._first_insert = len(session.inserts)
        self._first_job = len(session.jobs)
        self._own: set[TablePath] = set()
        """The tables that this script defined, whatever others say of them."""
        self._unused: set[TablePath] = set()
        """Those of them that no job can have used yet."""
        self._dropped: set[TablePath] = set()
        self._hidden: dict[TablePath, Table] = {}
        """The permanent tables that a temporary one of the same name hides."""
        self._statement_set: list[Insert] | None = None

    def execute(self, sql: Cursor) -> None:
        session = self._session
        if sql.take("COMPILE", "AND", "EXECUTE", "PLAN") or sql.take("COMPILE", "PLAN"):
            sql.until("FOR")
            sql.take("FOR")
        while any(map(sql.take, ("EXECUTE", "STATEMENT", "BEGIN"))) and sql:
            sql.take("SET")
            if sql.at("BEGIN") or not sql:
                self._statement_set = []
        if sql.take("END"):
            self._end_statement_set()
        elif sql.take("SET") or sql.at("RESET"):
            key, _, value = "".join(token.value for token in sql.rest()).partition("=")
            if key == "pipeline.name" or key.upper() in ("RESET", "RESETPIPELINE.NAME"):
                session.job_name = value or None
        elif sql.take("USE", "CATALOG"):
            catalog = sql.next().value
            session.place = Place(catalog, self._default_database(catalog))
        elif sql.take("USE") and not sql.at("MODULES"):
            session.place = Place(*[session.place.catalog, *sql.name()][-2:])
        elif sql.take("INSERT", "INTO") or sql.take("INSERT", "OVERWRITE"):
            self._insert(sql)
        elif sql.take("ALTER", "TABLE"):
            self._alter(sql)
        elif sql.take("DROP"):
            is_temporary = sql.take("TEMPORARY")
            if sql.take("TABLE") or sql.take("VIEW"):
                sql.take("IF", "EXISTS")
                self._drop(self._path(sql), is_temporary)
        elif sql.take("CREATE") or sql.take("REPLACE"):
            self._create(sql)

    def end(self) -> None:
        self._end_statement_set()
        session = self._session
        started = session.jobs[self._first_job :]
        if len(started) > 1:  # Many runners put all of a script's INSERTs into one statement set.
            together = replace(started[-1], inserts=session.inserts[self._first_insert :])
            session.jobs.append(together)
        if started:
            session.job_name = None

    def _default_database(self, catalog: str) -> str:
        usual = "default_database" if catalog == "default_catalog" else "default"
        return self._session.catalogs.get(catalog, {}).get("default-database", usual)

    def _path(self, sql: Cursor) -> TablePath:
        return self._session.place.path(sql.name())

    def _insert(self, sql: Cursor) -> None:
        sql.take("TABLE")
        target = self._path(sql)
        hints = options(sql) if sql.take("/*+", "OPTIONS") else {}
        sql.take("*/")
        partition = sql.items() if sql.take("PARTITION") else []
        static = tuple(item[0].value for item in partition if len(item) > 1)
        self._add(Insert(target, hints, self._query(sql, _listed_columns(sql)), static))

    def _query(self, sql: Cursor, names: tuple[str, ...] = ()) -> Query:
        query = []
        while sql and not sql.at("ON", "CONFLICT", "DO"):
            query.append(sql.next())
        return Query(tuple(query), self._session.place, names)

    def _add(self, insert: Insert) -> None:
        self._session.inserts.append(insert)
        if self._statement_set is None:
            self._start_job([insert])
        else:
            self._statement_set.append(insert)

    def _end_statement_set(self) -> None:
        if self._statement_set:
            self._start_job(self._statement_set)
        self._statement_set = None

    def _start_job(self, inserts: list[Insert]) -> None:
        session = self._session
        if len(session.jobs) >= MAX_JOBS:
            raise SqlError(f"the scripts start more than {MAX_JOBS:,} jobs")
        conflicting = session.conflicting - self._own
        job = replace(session, inserts=inserts, conflicting=conflicting, jobs=[]).copy()
        for path in self._dropped:
            job.tables.pop(path, None)
        session.jobs.append(job)
        self._unused.clear()

    def _drop(self, path: TablePath, is_temporary: bool) -> None:
        table = self._session.tables.get(path)
        if table and is_temporary and not table.is_temporary:
            return
        self._dropped.add(path)
        if path in self._hidden:
            self._define(path, self._hidden.pop(path))

    def _define(self, path: TablePath, table: Table, if_absent: bool = False) -> None:
        tables = self._session.tables
        exists = path in tables and path not in self._dropped
        if exists and path in self._own and tables[path].is_temporary != table.is_temporary:
            if not table.is_temporary:
                self._hidden.setdefault(path, table)
                return
            self._hidden[path], exists = tables[path], False
        if tables.get(path, table) != table and path not in self._unused:
            self._session.conflicting.add(path)
        if not (if_absent and exists):
            tables[path] = table
            self._own.add(path)
            self._unused.add(path)
            self._dropped.discard(path)

    def _create(self, sql: Cursor) -> None:
        sql.take("OR", "REPLACE")
        sql.take("OR", "ALTER")
        is_temporary = sql.take("TEMPORARY")
        sql.take("MATERIALIZED")
        if not sql.peek().is_("TABLE", "VIEW", "CATALOG"):
            return
        kind, if_absent = sql.next(), sql.take("IF", "NOT", "EXISTS")
        if kind.is_("TABLE"):
            self._create_table(sql, if_absent, is_temporary)
        elif kind.is_("VIEW"):
            path, names = self._path(sql), _listed_columns(sql)
            sql.until("AS")
            sql.take("AS")
            view = Table(view=self._query(sql, names), is_temporary=is_temporary)
            self._define(path, view, if_absent)
        else:
            name = sql.next().value
            sql.until("WITH")
            self._session.catalogs[name] = options(sql) if sql.take("WITH") else {}

    def _create_table(self, sql: Cursor, if_absent: bool, is_temporary: bool) -> None:
        path = self._path(sql)
        items = sql.items() if sql.at("(") else []
        key = tuple(name for item in items for name in _key(item))
        table = Table(tuple(filter(None, map(_column, items))), key=key)
        settings: list[list[Token]] = []
        while sql and not sql.at("AS"):
            if sql.take("WITH"):
                settings = sql.items()
                table = replace(table, options=named_options(settings))
            elif sql.take("LIKE"):
                # A placeholder for whole options may override any that the table would inherit.
                table = self._like(table, sql, not any(map(_is_placeholder, settings)))
            else:
                sql.next()
        if any(map(_is_placeholder, items)):
            table = Table((), table.options)
        if not sql.take("AS"):
            self._define(path, replace(table, is_temporary=is_temporary), if_absent)
            return
        # Columns listed beside a query are merged with its own in clauses we do not follow.
        named_by_query = all(_key(item) and not _column(item) for item in items)
        table = Table((), table.options, key, from_query=named_by_query, is_temporary=is_temporary)
        self._define(path, table, if_absent)
        self._add(Insert(path, {}, self._query(sql)))

    def _like(self, table: Table, sql: Cursor, may_inherit_options: bool) -> Table:
        path = self._path(sql)
        words = [t.value.upper() for item in sql.items() for t in item] if sql.at("(") else []
        base = self._session.tables.get(path)
        clauses = dict(zip(words[1::2], words[::2], strict=False))
        if not may_inherit_options:
            clauses["OPTIONS"] = "EXCLUDING"
        table = replace(table, like=Like(base or path, clauses))
        if base and not base.like:
            return table.completed(lambda _: None)
        for _ in range(MAX_LIKES):
            if not (base and base.like and isinstance(base.like.base, Table)):
                return table
            base = base.like.base
        raise SqlError(f"more than {MAX_LIKES} tables are each LIKE the one before")

    def _alter(self, sql: Cursor) -> None:
        sql.take("IF", "EXISTS")
        path = self._path(sql)
        if table := self._session.tables.get(path):
            if sql.take("SET"):
                self._define(path, replace(table, options=table.options | options(sql)))
            elif sql.take("RENAME", "TO"):
                self._define(path._replace(table=sql.name()[-1]), self._session.tables.pop(path))
            elif sql.take("RESET"):
                gone = {item[0].value for item in sql.items()}
                kept = {key: value for key, value in table.options.items() if key not in gone}
                self._define(path, replace(table, options=kept))
            elif sql.at("ADD") and table.declared and not table.like:
                self._define(path, _with_added(table, sql))
            else:  # Its columns may have moved, and stale positions would give wrong links.
                self._define(path, replace(table, declared=(), like=None, from_query=False))


def _with_added(table: Table, sql: Cursor) -> Table:
    """Applies the ADD clause of an ALTER TABLE."""
    sql.take("ADD")
    if sql.peek().is_("IF", "PARTITION", "DISTRIBUTION"):
        return table
    columns, key = list(table.declared), table.key
    for item in sql.items() if sql.at("(") else [list(sql.rest())]:
        names, position, end = [column.name for column in columns], len(columns), len(item)
        if end > 2 and item[-1].is_("FIRST"):
            position, end = 0, end - 1
        elif end > 3 and item[-2].is_("AFTER") and item[-1].value in names:
            position, end = names.index(item[-1].value) + 1, end - 2
        if item and (column := _column(item[:end])):
            columns.insert(position, column)
        key = key or tuple(_key(item))
    return replace(table, declared=tuple(columns), key=key)


def parse_table(ddl: str) -> Table:
    """Returns the table that a SHOW CREATE TABLE answer defines. Raises SqlError."""
    session = Session()
    # The answer for a materialized table lists all its columns, and then repeats its query.
    materialized = ddl.startswith("CREATE MATERIALIZED")
    session.run(ddl.partition("\nAS ")[0] if materialized else ddl)
    if len(session.tables) != 1:
        raise SqlError("it does not define one table")
    return session.tables.popitem()[1]


def options(sql: Cursor) -> dict[str, str]:
    """Reads the parentheses that come next, and keeps the options that say where the data is."""
    return named_options(sql.items())


def named_options(items: Iterable[list[Token]]) -> dict[str, str]:
    pairs = (item for item in items if len(item) > 2 and item[1].is_("="))
    return naming_options(
        {key.value: UNKNOWN_VALUE if more else value.value for key, _, value, *more in pairs}
    )


def _is_placeholder(item: list[Token]) -> bool:
    """Tells whether a template fills in this entry of a list of columns or of options."""
    return item[0].kind == "mark" or item[0].is_placeholder


def _listed_columns(sql: Cursor) -> tuple[str, ...]:
    if not sql.at("(") or sql.peek(1).is_(*_QUERY_STARTS):
        return ()
    # A nested field, as in `address.city`, is kept whole, and so is no column of the table.
    return tuple("".join(token.value for token in item) for item in sql.items())


def _key(item: list[Token]) -> list[str]:
    """Returns the columns of the primary key that this entry of a table's schema declares."""
    sql = Cursor(item)
    sql.until("PRIMARY")
    if not sql.take("PRIMARY", "KEY"):
        return []
    return [name[0].value for name in sql.items()] if sql.at("(") else [item[0].value]


def _column(item: list[Token]) -> TableColumn | None:
    name, *rest = item
    constraint = name.is_("CONSTRAINT", "PRIMARY", "UNIQUE")
    if constraint or not rest or rest[0].is_("FOR"):
        return None
    if rest[0].is_("AS"):
        commented = len(rest) > 3 and rest[-2].is_("COMMENT")
        return TableColumn(name.value, "", expression=tuple(rest[1:-2] if commented else rest[1:]))
    depths = itertools.accumulate(token.is_("<", "(") - token.is_(">", ")") for token in rest)
    outside = (i for i, depth in enumerate(depths) if depth <= 0)
    end = next((i for i in outside if rest[i].is_(*_AFTER_TYPE)), len(rest))
    words = " ".join(token.value for token in rest[:end])
    kind = re.sub(r" ?([(<]) | (?=[)>,])", r"\1", words).replace("VARCHAR(2147483647)", "STRING")
    tail = Cursor(rest[end:])
    if not tail.take("METADATA"):
        return TableColumn(name.value, kind)
    key = tail.next().value if tail.take("FROM") else name.value
    return TableColumn(name.value, kind, key, tail.take("VIRTUAL"))
