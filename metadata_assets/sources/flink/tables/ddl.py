"""Reads table definitions out of Flink SQL: one SHOW CREATE TABLE, or a job's whole script.

Only what names and columns need is parsed, so the rest of a statement may be in any dialect.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from metadata_assets.sources.flink.tables.connectors import naming_options

MAX_LENGTH = 8 << 20

_GENERIC_TYPES = ("ROW", "MAP", "ARRAY", "MULTISET", "STRUCTURED")
_AFTER_TYPE = ("METADATA", "PRIMARY", "CONSTRAINT", "COMMENT")
_TOKEN = re.compile(
    r"""(?P<skip>\s+|--[^\n]*|//[^\n]*|/\*(?!\+).*?\*/)
      | (?P<text>'(?:[^']|'')*+')
      | (?P<name>`(?:[^`]|``)*+`)
      | (?P<word>\$\{[^{}\s]*+\}|[\w$]+)
      | (?P<open>['`]|/\*(?!\+))
      | (?P<mark>/\*\+|\*/|.)""",
    re.VERBOSE | re.DOTALL,
)


class SqlError(ValueError):
    """The text is not SQL that we can read. The message never quotes it."""


class TablePath(NamedTuple):
    catalog: str
    database: str
    table: str

    def __str__(self) -> str:
        return ".".join(self)


class TableColumn(NamedTuple):
    name: str
    type: str
    metadata: str | None = None
    """The key of a column that holds the connector's metadata."""
    virtual: bool = False


@dataclass(frozen=True)
class Table:
    """The definition of a Flink table: its columns, and the options that locate its data."""

    columns: tuple[TableColumn, ...] = ()
    """The columns, except computed ones, which the planner replaces by their expressions."""
    options: dict[str, str] = field(default_factory=dict)
    from_query: bool = False
    """Whether the columns are named by the query that fills the table."""


class Insert(NamedTuple):
    target: TablePath
    hints: dict[str, str]


class Token(NamedTuple):
    kind: str
    value: str

    def is_(self, *words: str) -> bool:
        return self.kind in ("word", "mark") and self.value.upper() in words


class _Statement:
    """A cursor over one statement."""

    def __init__(self, tokens: list[Token]) -> None:
        self._rest = tokens[::-1]

    def __bool__(self) -> bool:
        return bool(self._rest)

    def next(self) -> Token:
        if not self._rest:
            raise SqlError("the statement ends too early")
        return self._rest.pop()

    def at(self, *words: str) -> bool:
        ahead = self._rest[: -len(words) - 1 : -1]
        return len(ahead) == len(words) and all(map(Token.is_, ahead, words))

    def take(self, *words: str) -> bool:
        if found := self.at(*words):
            del self._rest[-len(words) :]
        return found

    def name(self) -> list[str]:
        parts = [self.next().value]
        while self.take("."):
            parts.append(self.next().value)
        return parts

    def items(self) -> list[list[Token]]:
        """Returns the comma-separated items of the parentheses that come next."""
        if not self.take("("):
            raise SqlError("an opening parenthesis is missing")
        items: list[list[Token]] = [[]]
        depth = angles = 0
        while not (token := self.next()).is_(")") or depth:
            item = items[-1]
            if token.is_(",") and not depth and not angles:
                items.append([])
                continue
            depth += token.is_("(", "[") - token.is_(")", "]")
            if token.is_("<") and item and item[-1].is_(*_GENERIC_TYPES):
                angles += 1
            elif token.is_(">") and angles:
                angles -= 1
            item.append(token)
        return [item for item in items if item]

    def options(self) -> dict[str, str]:
        pairs = (item for item in self.items() if len(item) == 3)
        return naming_options({key.value: value.value for key, _, value in pairs})


@dataclass
class Session:
    """The tables, catalogs and INSERTs that a SQL client has after running some scripts."""

    tables: dict[TablePath, Table] = field(default_factory=dict)
    catalogs: dict[str, dict[str, str]] = field(default_factory=dict)
    inserts: list[Insert] = field(default_factory=list)
    conflicting: set[TablePath] = field(default_factory=set)
    """The tables that two scripts define differently."""
    catalog: str = "default_catalog"
    database: str = "default_database"

    def run(self, script: str) -> None:
        """Applies a script's statements to this session. Raises SqlError."""
        for line, tokens in _statements(script):
            try:
                self._statement(_Statement(tokens))
            except SqlError as error:
                raise SqlError(f"line {line}: {error}") from None

    def _statement(self, sql: _Statement) -> None:
        while any(map(sql.take, ("EXECUTE", "STATEMENT", "BEGIN"))) and sql:
            sql.take("SET")
        if sql.take("USE", "CATALOG"):
            self.catalog = sql.next().value
            self.database = self._default_database(self.catalog)
        elif sql.take("USE") and not sql.at("MODULES"):
            self.catalog, self.database = [self.catalog, *sql.name()][-2:]
        elif sql.take("INSERT", "INTO") or sql.take("INSERT", "OVERWRITE"):
            sql.take("TABLE")
            target = self._path(sql)
            self.inserts.append(Insert(target, sql.options() if sql.take("/*+", "OPTIONS") else {}))
        elif sql.take("ALTER", "TABLE"):
            self._alter(sql)
        elif sql.take("CREATE") or sql.take("REPLACE"):
            sql.take("OR", "REPLACE")
            sql.take("TEMPORARY")
            if sql.take("TABLE"):
                self._create_table(sql)
            elif sql.take("CATALOG"):
                self._create_catalog(sql)

    def _default_database(self, catalog: str) -> str:
        usual = "default_database" if catalog == "default_catalog" else "default"
        return self.catalogs.get(catalog, {}).get("default-database", usual)

    def _path(self, sql: _Statement) -> TablePath:
        parts = sql.name()
        if len(parts) > 3:
            raise SqlError("a table's name has more than three parts")
        return TablePath(*[self.catalog, self.database][: 3 - len(parts)], *parts)

    def _create_catalog(self, sql: _Statement) -> None:
        sql.take("IF", "NOT", "EXISTS")
        name = sql.next().value
        while sql and not sql.take("WITH"):
            sql.next()
        self.catalogs[name] = sql.options() if sql else {}

    def _create_table(self, sql: _Statement) -> None:
        if_not_exists = sql.take("IF", "NOT", "EXISTS")
        path = self._path(sql)
        columns = tuple(filter(None, map(_column, sql.items()))) if sql.at("(") else ()
        table = Table(columns)
        while sql:
            if sql.take("WITH"):
                table = replace(table, options=sql.options())
            elif sql.take("LIKE"):
                table = self._like(table, sql)
            elif sql.take("AS"):
                # Columns listed beside a query are merged with its own in clauses we do not follow.
                table = Table((), table.options, from_query=not columns)
                self.inserts.append(Insert(path, {}))
                break
            else:
                sql.next()
        if not (if_not_exists and path in self.tables):
            self.tables[path] = table

    def _like(self, table: Table, sql: _Statement) -> Table:
        base = self.tables.get(self._path(sql))
        words = [t.value.upper() for item in sql.items() for t in item] if sql.at("(") else []
        clauses = dict(zip(words[1::2], words[::2], strict=False))
        if base is None:
            return Table((), table.options)

        def inherits(feature: str) -> bool:
            return clauses.get(feature, clauses.get("ALL")) != "EXCLUDING"

        kept = [c for c in base.columns if c.metadata is None or inherits("METADATA")]
        columns = {column.name: column for column in (*kept, *table.columns)}
        options = base.options if inherits("OPTIONS") else {}
        return Table(tuple(columns.values()), options | table.options)

    def _alter(self, sql: _Statement) -> None:
        sql.take("IF", "EXISTS")
        path = self._path(sql)
        if table := self.tables.get(path):
            if sql.take("SET"):
                self.tables[path] = replace(table, options=table.options | sql.options())
            elif sql.take("RENAME", "TO"):
                self.tables[path._replace(table=sql.name()[-1])] = self.tables.pop(path)
            else:  # Its columns may have moved, and stale positions would give wrong links.
                self.tables[path] = Table((), table.options)


def parse_table(ddl: str) -> Table:
    """Returns the table that a SHOW CREATE TABLE answer defines. Raises SqlError."""
    session = Session()
    session.run(ddl)
    if len(session.tables) != 1:
        raise SqlError("it does not define one table")
    return session.tables.popitem()[1]


def _column(tokens: list[Token]) -> TableColumn | None:
    name, *rest = tokens
    constraint = name.is_("CONSTRAINT", "PRIMARY", "UNIQUE")
    if constraint or not rest or rest[0].is_("AS", "FOR"):
        return None
    depths = itertools.accumulate(token.is_("<", "(") - token.is_(">", ")") for token in rest)
    outside = (i for i, depth in enumerate(depths) if depth <= 0)
    end = next((i for i in outside if rest[i].is_(*_AFTER_TYPE)), len(rest))
    words = " ".join(token.value for token in rest[:end])
    kind = re.sub(r" ?([(<]) | (?=[)>,])", r"\1", words).replace("VARCHAR(2147483647)", "STRING")
    tail = _Statement(rest[end:])
    if not tail.take("METADATA"):
        return TableColumn(name.value, kind)
    key = tail.next().value if tail.take("FROM") else name.value
    return TableColumn(name.value, kind, key, tail.take("VIRTUAL"))


def _statements(script: str) -> Iterator[tuple[int, list[Token]]]:
    """Yields each statement's tokens, with the line it starts on."""
    if len(script) > MAX_LENGTH:
        raise SqlError(f"it is longer than {MAX_LENGTH >> 20} MB")
    tokens: list[Token] = []
    line = first_line = 1
    for match in _TOKEN.finditer(script + "\n;"):
        kind, value = str(match.lastgroup), match[0]
        if kind == "open":
            raise SqlError(f"line {line}: {value} is never closed")
        if not tokens:
            first_line = line
        line += value.count("\n")
        if kind in ("text", "name"):
            tokens.append(Token(kind, value[1:-1].replace(value[0] * 2, value[0])))
        elif value == ";":
            yield first_line, tokens
            tokens = []
        elif kind != "skip":
            tokens.append(Token(kind, value))
