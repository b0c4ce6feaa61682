"""Follows columns through a query of a job's SQL, from the tables that it reads to its result."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.columns import sql_values
from metadata_assets.sources.flink.columns.sql_values import (
    Columns,
    Read,
    Scope,
    Source,
    Value,
    merged,
)
from metadata_assets.sources.flink.tables import ddl
from metadata_assets.sources.flink.tables.definitions import Place, Query, Table, TablePath
from metadata_assets.sources.flink.tables.tokens import Cursor, SqlError, Token, grouped, split

MAX_COLUMNS = 5000

_SET_OPERATORS = ("UNION", "EXCEPT", "INTERSECT")
_LAST_CLAUSES = ("ORDER", "LIMIT", "OFFSET", "FETCH")
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY")
_JOIN_WORDS = ("JOIN", "INNER", "LEFT", "RIGHT", "FULL", "OUTER", "CROSS", "NATURAL", "APPLY", ",")
_MATCH_CLAUSES = ("PARTITION", "ORDER", "MEASURES", "ONE", "AFTER", "PATTERN", "SUBSET", "DEFINE")
_WINDOWS = ("TUMBLE", "HOP", "CUMULATE", "SESSION")


class Result(NamedTuple):
    """The lineage of one query."""

    columns: Columns
    reads: frozenset[Read]
    keys: frozenset[tuple[Read, str]]
    """The columns that it filters, joins, groups or sorts on."""


def trace(query: Query, definition: Callable[[TablePath], Table | None]) -> Result:
    """Raises SqlError if the query uses an unknown table or a construct that is not followed."""
    tracer = _Tracer(definition, query.place)
    try:
        columns = tracer.query(grouped(query.tokens), None)
    except RecursionError:
        raise SqlError("it is nested too deeply") from None
    return Result(columns, frozenset(tracer.reads), frozenset(tracer.keys))


def possible_reads(query: Query) -> set[Read]:
    """Lists each table that has a hint in a query that was not followed, with it and without."""
    reads = set()
    for position, token in enumerate(query.tokens):
        if not token.is_("/*+"):
            continue
        start = position - 1
        while start > 1 and query.tokens[start - 1].is_("."):
            start -= 2
        with contextlib.suppress(SqlError):
            sql = Cursor(query.tokens[max(start, 0) :])
            path = query.place.path(sql.name())
            if sql.take("/*+") and (hints := _hints(grouped(sql.until("*/")))):
                reads |= {Read(path), Read(path, tuple(sorted(hints.items())))}
    return reads


class _Tracer:
    def __init__(self, definition: Callable[[TablePath], Table | None], place: Place) -> None:
        self._definition, self._place = definition, place
        self._common: dict[str, Columns] = {}
        """The queries that a WITH has named."""
        self._views: dict[TablePath, Columns] = {}
        self.reads: set[Read] = set()
        self.keys: set[tuple[Read, str]] = set()

    def query(self, tokens: Sequence[Token], outer: Scope | None) -> Columns:
        sql = Cursor(tokens)
        with self._seeing(self._place, dict(self._common)):
            while sql.take("WITH") or sql.take(","):
                name, names = sql.next().value, _names(sql)
                sql.take("AS")
                self._common[name] = _renamed(self.query(sql.next().inner, outer), names)
            columns, scope = self._term(sql.until(*_SET_OPERATORS, *_LAST_CLAUSES), outer)
            while sql.peek().is_(*_SET_OPERATORS):
                operator, keeps_all = sql.next(), sql.take("ALL")
                sql.take("DISTINCT")
                other, _ = self._term(sql.until(*_SET_OPERATORS, *_LAST_CLAUSES), outer)
                columns = self._combined(columns, other, operator, keeps_all)
            if sql.take("ORDER", "BY"):
                order = sql.until("LIMIT", "OFFSET", "FETCH")
                self._add_keys(order, Scope(self.query, scope, columns=columns))
        return columns

    @contextlib.contextmanager
    def _seeing(self, place: Place, common: dict[str, Columns]) -> Iterator[None]:
        before = self._place, self._common
        self._place, self._common = place, common
        yield
        self._place, self._common = before

    def _add_keys(self, tokens: Sequence[Token], scope: Scope) -> Value:
        value = scope.value(tokens)
        self.keys |= value.origins
        return value

    def _combined(self, left: Columns, right: Columns, operator: Token, keeps_all: bool) -> Columns:
        if len(left) != len(right):
            raise SqlError("the queries of a set operation differ in width")
        both = [(name, merged([a, b])) for (name, a), (_, b) in zip(left, right, strict=True)]
        if operator.is_("UNION") and keeps_all:
            return both
        self.keys |= merged(value for _, value in both).origins
        if operator.is_("UNION"):
            return both
        # The second query only filters the first. With ALL, Flink computes both as one union.
        return [(name, value._replace(is_open=True)) for name, value in both] if keeps_all else left

    def _term(self, tokens: Sequence[Token], outer: Scope | None) -> tuple[Columns, Scope | None]:
        sql = Cursor(tokens)
        if sql.take("SELECT"):
            return self._select(sql, outer)
        if sql.take("TABLE"):
            return self._table(sql).columns, outer
        if sql.take("VALUES"):
            row = split(sql.rest())[:1]
            width = len(split(row[0][-1].inner)) if row and row[0][-1].is_("(") else 1
            return [(f"EXPR${i}", Value()) for i in range(width)], outer
        if len(tokens) != 1 or not tokens[0].is_("("):
            raise SqlError("it is not a query")
        return self.query(tokens[0].inner, outer), outer

    def _select(self, sql: Cursor, outer: Scope | None) -> tuple[Columns, Scope]:
        sql.take("/*+")
        is_distinct = sql.take("DISTINCT")
        sql.take("ALL")
        clauses = _clauses(sql.rest(), _CLAUSES)
        windows = {item[0].value: item[-1].inner for item in split(clauses.pop("WINDOW", ()))}
        scope = Scope(self.query, outer, windows=windows)
        if "FROM" in clauses:
            self._from(Cursor(clauses.pop("FROM")), scope)
        columns: Columns = []
        for item in split(clauses.pop("")):
            columns += _selected(item, scope, len(columns))
            if len(columns) > MAX_COLUMNS:
                raise SqlError(f"it has more than {MAX_COLUMNS:,} columns")
        # The later clauses may also use the aliases of the result.
        known = {name for name, _ in scope.columns}
        aliases = [column for column in columns if column[0] not in known]
        later = Scope(self.query, scope, columns=aliases, windows=windows)
        for word, clause in clauses.items():
            self._add_keys(clause, scope if word == "WHERE" else later)
        if is_distinct:
            self.keys |= merged(value for _, value in columns).origins
        return columns, scope

    def _from(self, sql: Cursor, scope: Scope) -> None:
        is_natural = False
        while sql:
            left = list(scope.columns)
            if sql.at("(") and not sql_values.is_query(sql.peek().inner):
                self._from(Cursor(sql.next().inner), scope)
            else:
                scope.sources.append(self._source(sql, scope))
                scope.columns = left + scope.sources[-1].columns
            right = scope.columns[len(left) :]
            if is_natural:
                shared = [name for name, _ in left if name in dict(right)]
                scope.columns = self._joined_on(shared, left, right)
            elif sql.take("USING"):
                scope.columns = self._joined_on(_names(sql), left, right)
            elif sql.take("ON"):
                self._add_keys(_condition(sql), scope)
            is_natural = sql.at("NATURAL")
            if sql and not sql.peek().is_(*_JOIN_WORDS):
                raise SqlError("its FROM clause has a part that is not followed")
            while sql.peek().is_(*_JOIN_WORDS):
                sql.next()

    def _joined_on(self, names: Sequence[str], left: Columns, right: Columns) -> Columns:
        shared = [(n, merged(value for own, value in left + right if own == n)) for n in names]
        self.keys |= merged(value for _, value in shared).origins
        others = [column for column in left + right if column[0] not in names]
        return [(name, value._replace(is_open=True)) for name, value in shared] + others

    def _source(self, sql: Cursor, scope: Scope) -> Source:
        is_lateral = sql.take("LATERAL")
        if sql.at("("):
            source = Source(
                None, self.query(sql.next().inner, scope if is_lateral else scope.outer)
            )
        elif sql.take("TABLE"):
            source = self._function(Cursor(sql.next().inner), scope)
        elif sql.peek(1).is_("("):
            source = self._function(sql, scope)
        else:
            source = self._table(sql)
        if sql.take("FOR", "SYSTEM_TIME", "AS", "OF"):
            self._add_keys(_point_in_time(sql), scope)
        source = _aliased(source, sql)
        if sql.take("MATCH_RECOGNIZE"):
            source = _aliased(self._match(sql.next().inner, source), sql)
        return source

    def _table(self, sql: Cursor) -> Source:
        parts = sql.name()
        hints = _hints(sql.next().inner) if sql.at("/*+") else {}
        if len(parts) == 1 and parts[0] in self._common:
            return Source(parts[0], self._common[parts[0]])
        path = self._place.path(parts)
        table = self._definition(path)
        if table and table.view:
            return Source(path.table, self._view(path, table.view))
        read = Read(path, tuple(sorted(hints.items())))
        self.reads.add(read)
        if not table or not table.declared:
            raise SqlError("the columns of one of its tables are unknown")
        stored = {c.name: Value(frozenset({(read, c.name)})) for c in table.columns}
        scope = Scope(self.query, columns=list(stored.items()))
        columns = [
            (c.name, scope.value(grouped(c.expression)) if c.expression else stored[c.name])
            for c in table.declared
        ]
        return Source(path.table, columns)

    def _view(self, path: TablePath, view: Query) -> Columns:
        if path not in self._views:
            with self._seeing(view.place, {}):
                self._views[path] = _renamed(self.query(grouped(view.tokens), None), view.names)
        return self._views[path]

    def _function(self, sql: Cursor, scope: Scope) -> Source:
        name, arguments = sql.name()[-1].upper(), split(sql.next().inner)
        arguments = [a[3:] if Cursor(a[1:]).at("=", ">") else a for a in arguments]
        tables = [a for a in arguments if a and (a[0].is_("TABLE") or sql_values.is_query(a))]
        if name in _WINDOWS and len(tables) == 1:
            return self._windowed(tables[0], arguments)
        if tables or sql.at("WITH", "ORDINALITY"):
            raise SqlError("it calls a table function that is not followed")
        value = self._add_keys([token for argument in arguments for token in argument], scope)
        return Source(None, [], value._replace(is_open=value.is_open or len(arguments) > 1))

    def _windowed(self, table: Sequence[Token], arguments: list[list[Token]]) -> Source:
        sql = Cursor(table)
        is_named = sql.take("TABLE") and not sql.at("(")
        columns = self._table(sql).columns if is_named else self.query(sql.next().inner, None)
        scope = Scope(self.query, columns=columns)
        self._add_keys(sql.rest(), scope)
        descriptors = [argument for argument in arguments if Cursor(argument).at("DESCRIPTOR")]
        time = self._add_keys(descriptors[0] if descriptors else [], scope)
        bounds = [(f"window_{bound}", time) for bound in ("start", "end", "time")]
        return Source(None, columns + bounds)

    def _match(self, tokens: Sequence[Token], source: Source) -> Source:
        clauses = _clauses(tokens, _MATCH_CLAUSES)
        pattern = [*clauses.get("PATTERN", ()), *clauses.get("SUBSET", ())]
        variables = {source.alias, *_words(pattern)}
        sources = [Source(variable, source.columns) for variable in variables]
        scope = Scope(self.query, None, sources, source.columns)
        if any(token.is_("ALL") for token in clauses.get("MEASURES", ())):
            raise SqlError("ALL ROWS PER MATCH is not followed")
        partition = clauses.get("PARTITION", [])[1:]
        conditions = [token for item in split(clauses.get("DEFINE", ())) for token in item[2:]]
        self._add_keys([*partition, *clauses.get("ORDER", ()), *conditions], scope)
        items = split(partition) + split(clauses.get("MEASURES", ()))
        return Source(None, [column for item in items for column in _selected(item, scope, 0)])


def _clauses(tokens: Sequence[Token], words: Sequence[str]) -> dict[str, list[Token]]:
    """Splits the tokens at these words. Those before the first word are under ""."""
    clauses: dict[str, list[Token]] = {"": []}
    current = clauses[""]
    for token in tokens:
        # As in `IS DISTINCT FROM`, `WITHIN GROUP` and `a.one`.
        continues = bool(current) and current[-1].is_("DISTINCT", "WITHIN", ".")
        if token.is_(*words) and not continues:
            current = clauses.setdefault(token.value.upper(), [])
        else:
            current.append(token)
    return clauses


def _selected(item: list[Token], scope: Scope, position: int) -> Columns:
    """Returns the columns for one entry of a SELECT list."""
    if item[-1].is_("*"):
        alias = item[-3].value if len(item) > 2 else None
        sources = [source for source in scope.sources if alias in (None, source.alias)]
        if not sources or any(source.others is not None for source in sources):
            raise SqlError("the columns of a `*` are unknown")
        return sources[0].columns if alias else scope.columns
    *before, last = item
    if before and before[-1].is_("AS"):
        return [(last.value, scope.value(before[:-1]))]
    is_unit = len(before) > 1 and before[-2].is_("INTERVAL")
    follows_a_value = bool(before) and sql_values.ends_an_operand(before[-1]) and not is_unit
    if follows_a_value and sql_values.can_be_alias(last):
        return [(last.value, scope.value(before))]
    is_column = last.is_identifier and all(token.is_(".") for token in item[1::2])
    return [(last.value if is_column else f"EXPR${position}", scope.value(item))]


def _aliased(source: Source, sql: Cursor) -> Source:
    is_next_clause = sql.peek().is_(*_JOIN_WORDS, "USING", "MATCH_RECOGNIZE")
    if not sql.take("AS") and (is_next_clause or not sql_values.can_be_alias(sql.peek())):
        return source
    alias, names = sql.next().value, _names(sql)
    if source.others is not None and names:
        return Source(alias, [(name, source.others) for name in names])
    return Source(alias, _renamed(source.columns, names), source.others)


def _names(sql: Cursor) -> list[str]:
    return [item[0].value for item in split(sql.next().inner)] if sql.at("(") else []


def _renamed(columns: Columns, names: Sequence[str]) -> Columns:
    if names and len(names) != len(columns):
        raise SqlError("a list of names is not as long as its query is wide")
    return list(zip(names, (value for _, value in columns), strict=True)) if names else columns


def _condition(sql: Cursor) -> list[Token]:
    """Takes the tokens before the next join. LEFT and RIGHT are functions too."""
    tokens = sql.until(*_JOIN_WORDS)
    while sql.at("LEFT", "(") or sql.at("RIGHT", "("):
        tokens += [sql.next(), *sql.until(*_JOIN_WORDS)]
    return tokens


def _point_in_time(sql: Cursor) -> list[Token]:
    """Takes a column, a call or a literal."""
    tokens = [sql.next()]
    while sql.peek().is_(".", "(") or sql.peek().kind == "text" or tokens[-1].is_("."):
        tokens.append(sql.next())
    return tokens


def _hints(tokens: Sequence[Token]) -> dict[str, str]:
    lists = [item[1].inner for item in split(tokens) if Cursor(item).at("OPTIONS", "(")]
    return ddl.named_options(pair for inner in lists for pair in split(inner))


def _words(tokens: Sequence[Token]) -> Iterator[str]:
    for token in tokens:
        yield from _words(token.inner) if token.kind == "group" else [token.value]
