"""Finds the tables and columns that a view or a statement reads and writes."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.mysql import MySQL
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.resolver import Resolver
from sqlglot.optimizer.scope import Scope, traverse_scope, walk_in_scope
from sqlglot.schema import MappingSchema

from metadata_assets.core.errors import TransientError
from metadata_assets.sources.mysql.server import Table

Name = tuple[str, str]
"""A database and a table."""
ColumnName = tuple[str, str, str]
"""A database, a table and a column."""
Find = Callable[[str, str], Table | None]
"""Looks a table up by its database and name."""

_QUOTED = r"`((?:[^`]|``)+)`"

# sqlglot logs the SQL that it does not understand; we report that ourselves.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class Derivation(NamedTuple):
    """The source columns of one column, and the SQL that combines them."""

    column: ColumnName
    sources: list[ColumnName]
    operation: str


@dataclass
class Lineage:
    """The tables and columns that a view or a procedure reads and writes."""

    reads: set[Name] = field(default_factory=set)
    writes: set[Name] = field(default_factory=set)
    columns: list[Derivation] = field(default_factory=list)
    problem: str | None = None
    """The reason that the lineage is incomplete, if it is."""
    names_unseen_tables: bool = False
    """A procedure names a table that is temporary, dropped or hidden from the account."""

    @contextmanager
    def recording_problem(self) -> Iterator[None]:
        try:
            yield
        except TransientError:
            raise
        except Exception as error:  # sqlglot raises all sorts on SQL that it does not expect.
            # Its later lines quote the SQL.
            self.problem = (str(error) or type(error).__name__).splitlines()[0][:200]


def of_view(view: Table, definition: str, find: Find, with_columns: bool) -> Lineage:
    lineage = Lineage()
    with lineage.recording_problem():
        query = parse(definition)
        lineage.reads = set(tables_read(query, view.database, find))
        if with_columns:
            columns = [column.name for column in view.columns]
            lineage.columns = derivations(query, view, columns, view.database, find)
    if lineage.problem is not None:
        # The server quotes and qualifies every table's name, so these show without a parser.
        for pair in re.findall(rf"(?<!\.){_QUOTED}\.{_QUOTED}(?!\.)", definition):
            if table := find(*(name.replace("``", "`") for name in pair)):
                lineage.reads.add((table.database, table.name))
    return lineage


def parse(sql: str, sql_mode: str = "") -> exp.Expr:
    joins_text = "PIPES_AS_CONCAT" in sql_mode
    tree = _with_pipes_as_concat(sql) if joins_text else sqlglot.parse_one(sql, dialect=MySQL)
    if not tree or isinstance(tree, exp.Command):
        raise ValueError("the statement is not supported")
    return tree


def _with_pipes_as_concat(sql: str) -> exp.Expr | None:
    """Reads `||` as CONCAT, and not as OR.

    sqlglot's compiled parser, which DataHub's and dbt's packages install, allows no subclass. So
    `||` is parsed as `<->`, which binds as tightly as `*` and which MySQL does not have.
    """
    dialect = MySQL()
    tokens = dialect.tokenize(sql)
    for token in tokens:
        if token.token_type == TokenType.DPIPE:
            token.token_type = TokenType.LR_ARROW
    tree = dialect.parser().parse(tokens, sql)[0]
    for node in list(tree.find_all(exp.Distance)) if tree else ():
        node.replace(exp.DPipe(this=node.this, expression=node.expression))
    return tree


def tables_read(tree: exp.Expr, database: str, find: Find) -> list[Name]:
    """Returns every table that a statement names, except its own common table expressions."""
    own = {cte.alias for cte in tree.find_all(exp.CTE)}
    names = []
    for node in tree.find_all(exp.Table):
        if isinstance(node.this, exp.Identifier) and (node.db or node.name not in own):
            name = node.db or database, node.name
            table = find(*name)
            names.append((table.database, table.name) if table else name)
    return names


def derivations(
    query: exp.Expr, target: Table, columns: list[str], database: str, find: Find
) -> list[Derivation]:
    """Traces the `columns` of `target`, which `query` fills in order. Changes `query`."""
    query = query.unnest()
    if not isinstance(query, exp.Query):
        return []
    written = [selected.sql("mysql") for selected in query.selects]
    if _lower_column_names(query):  # Most views need no more, since the server has qualified them.
        _qualify(query, database, find)
    if len(query.selects) != len(columns):  # A `*` over a table that we cannot see.
        return []
    tracer, found = _Tracer(query, database, find), []
    for index, column in enumerate(columns):
        sources, is_copy = tracer.output(query, index)
        if sources:
            text = written[index] if len(written) == len(columns) else column
            operation = f"{'COPY' if is_copy else 'SQL'}: {text}"
            made = (target.database, target.name, column)
            found.append(Derivation(made, sorted(sources), operation))
    return found


def _lower_column_names(query: exp.Query) -> bool:
    """Lowers the case of column names. Returns whether any column's table is still unknown.

    MySQL ignores the case of columns but not of tables, and sqlglot treats both alike.
    """
    unqualified = False
    for node in query.walk():
        if isinstance(node, exp.Identifier):
            of_column = isinstance(node.parent, exp.Column) and node.arg_key == "this"
            listed = node.arg_key in ("columns", "using")
            if of_column or listed or isinstance(node.parent, exp.Alias):
                node.set("this", node.name.lower())
            unqualified |= listed
        lacks_table = isinstance(node, exp.Column) and not node.table
        unqualified |= lacks_table or isinstance(node, exp.Star)
    return unqualified


def _qualify(query: exp.Query, database: str, find: Find) -> None:
    """Expands each `*`, and gives each column its table."""
    schema: dict[str, Any] = {}
    visible: dict[str, Any] = {}
    for node in query.find_all(exp.Table):
        if node.name and (table := find(node.db or database, node.name)) and table.columns:
            names = {column.name.lower(): "unknown" for column in table.columns}
            schema.setdefault(node.db or database, {})[node.name] = names
            shown = {column.name.lower() for column in table.columns if column.is_visible}
            visible.setdefault(node.db or database, {})[node.name] = shown
    known = MappingSchema(schema, visible, dialect="mysql", normalize=False)
    qualified = partial(
        qualify,
        dialect="mysql",
        db=exp.to_identifier(database, quoted=True).sql("mysql"),
        schema=known,
        validate_qualify_columns=False,
        allow_partial_qualification=True,
        quote_identifiers=False,
    )
    for place, scope in enumerate(traverse_scope(query)):
        joins = scope.expression.args.get("joins") or ()
        if any(join.method == "NATURAL" for join in joins):
            # In a qualified copy, the columns of subqueries are known too.
            twin = traverse_scope(qualified(query.copy()))[place]
            _spell_out_natural_joins(joins, Resolver(twin, known))
    qualified(query)


def _spell_out_natural_joins(joins: Sequence[exp.Join], resolver: Resolver) -> None:
    """Turns NATURAL into USING, since sqlglot 30.12 would not merge the common columns."""
    left, *others = (
        list(resolver.get_source_columns(name, only_visible=True))
        for name in resolver.scope.selected_sources
    )
    if len(others) != len(joins):  # Joins in parentheses.
        return
    for join, right in zip(joins, others, strict=True):
        if join.method == "NATURAL" and (common := [name for name in left if name in right]):
            join.set("method", None)
            join.set("using", [exp.to_identifier(name) for name in common])
        left += [name for name in right if name not in left]


class _Trace(NamedTuple):
    """The columns that a value comes from, and whether it is one of them unchanged."""

    sources: frozenset[ColumnName] = frozenset()
    is_copy: bool = False


def _combined(traces: list[_Trace], is_copy: bool = False) -> _Trace:
    sources = frozenset(source for trace in traces for source in trace.sources)
    return _Trace(sources, is_copy and all(trace.is_copy for trace in traces))


class _Tracer:
    """Follows a qualified query's columns back to those of tables, each of them once."""

    def __init__(self, query: exp.Query, database: str, find: Find) -> None:
        self._database = database
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(query)}
        self._find = find
        self._traces: dict[tuple[int, int], _Trace] = {}

    def output(self, query: exp.Expr, index: int) -> _Trace:
        query = query.unnest()
        key = id(query), index
        if key not in self._traces:
            self._traces[key] = _Trace()  # Ends the recursion of a query that reads itself.
            if isinstance(query, exp.SetOperation):
                sides = [self.output(side, index) for side in (query.left, query.right)]
                self._traces[key] = _combined(sides)
            elif isinstance(query, exp.Select) and index < len(query.selects):
                value = query.selects[index].unalias()
                self._traces[key] = self._value(value, self._scopes[id(query)])
        return self._traces[key]

    def _value(self, value: exp.Expr, scope: Scope) -> _Trace:
        traces = []
        for node in walk_in_scope(value):
            if isinstance(node, exp.Column):
                traces.append(self._column(node, scope))
            elif isinstance(node, exp.Select | exp.SetOperation):
                traces += [self.output(node, index) for index in range(len(node.selects))]
        return _combined(traces, isinstance(value, exp.Column))

    def _column(self, column: exp.Column, scope: Scope) -> _Trace:
        while column.table not in scope.sources:
            if scope.parent is None:  # A procedure's variable.
                return _Trace()
            scope = scope.parent
        source = scope.sources[column.table]
        if column.db:  # Two databases' tables of one name can be joined without aliases.
            source = exp.table_(column.table, column.db, quoted=True)
        if isinstance(source, Scope):
            query = source.expression
            query = query.this.unnest() if isinstance(query, exp.Lateral) else query
            names = query.named_selects if isinstance(query, exp.Query) else []
            if column.name not in names:
                return _Trace()
            return self.output(query, names.index(column.name))
        if not isinstance(source.this, exp.Identifier):  # JSON_TABLE, of another column.
            return self._value(source.this.this, scope)._replace(is_copy=False)
        if table := self._find(source.db or self._database, source.name):
            for known in table.columns:
                if known.name.lower() == column.name:
                    return _Trace(frozenset({(table.database, table.name, known.name)}), True)
        return _Trace()
