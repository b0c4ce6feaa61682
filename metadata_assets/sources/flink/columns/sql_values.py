"""Finds the table columns that an expression of a job's SQL depends on.

It looks for the references to columns among the tokens, and so needs no grammar of operators.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from metadata_assets.sources.flink.tables.definitions import TablePath
from metadata_assets.sources.flink.tables.tokens import Cursor, SqlError, Token

# Words that name a column only in backticks.
_RESERVED = frozenset(
    """ALL AND ANY ARRAY AS ASYMMETRIC BETWEEN BOTH BY CASE CURRENT CURRENT_DATE CURRENT_TIME
    CURRENT_TIMESTAMP DAY DEFAULT DISTINCT ELSE EMPTY END ESCAPE EXISTS FALSE FOR FROM GROUP
    GROUPING HOUR IN INTERVAL IS LEADING LIKE LOCALTIME LOCALTIMESTAMP MINUTE MONTH NOT NULL ON OR
    ORDER OVER PARTITION RANGE ROW ROWS SECOND SIMILAR SOME SYMMETRIC THEN TO TRAILING TRUE UNKNOWN
    VALUE WHEN WHERE WITH WITHIN WITHOUT YEAR""".split()  # noqa: SIM905
)
# Words that are keywords unless a column has that name.
_KEYWORDS = frozenset(
    """ABSENT ASC CONDITIONAL DAYS DESC ERROR FINAL FOLLOWING HOURS IGNORE JSON KEY MINUTES MONTHS
    NULLS OBJECT PI PLACING PRECEDING RESPECT RUNNING SCALAR SECONDS UNBOUNDED UNCONDITIONAL
    WRAPPER YEARS""".split()  # noqa: SIM905
)
_COMPARISONS = ("=", "<", ">")
_UNITS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")
_BEFORE_A_KEYWORD = ("NULLS", "ON", "IS")
_WITH_A_UNIT_FIRST = ("EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF")
# The planner drops the arguments of these where it can prove that they make no difference.
_FOLDABLE = ("COUNT", "COALESCE", "IFNULL", "NULLIF", "IF", "CASE", "IS", "GROUPING", "OVER")


class Read(NamedTuple):
    """A table as a query reads it."""

    path: TablePath
    hints: tuple[tuple[str, str], ...] = ()


class Value(NamedTuple):
    """What the SQL says of a column or an expression."""

    origins: frozenset[tuple[Read, str]] = frozenset()
    may_fold: bool = False
    """Whether the plan may lack some of its origins, as it does for COUNT of a primary key."""
    is_open: bool = False
    """Whether it is up to the planner which of its origins count."""


def merged(values: Iterable[Value]) -> Value:
    origins, may_fold, is_open = list(zip(Value(), *values, strict=True))
    return Value(frozenset().union(*origins), any(may_fold), any(is_open))


Columns = list[tuple[str, Value]]


class Source(NamedTuple):
    """An entry of a FROM clause."""

    alias: str | None
    columns: Columns
    others: Value | None = None
    """The value of any column of a table function whose columns the query does not list."""


@dataclass
class Scope:
    """The columns and windows that the expressions of one SELECT can name."""

    subquery: Callable[[Sequence[Token], "Scope"], Columns]
    outer: "Scope | None" = None
    sources: list[Source] = field(default_factory=list)
    columns: Columns = field(default_factory=list)
    """The columns in the order of `*`, with those of USING once."""
    windows: Mapping[str, Sequence[Token]] = field(default_factory=dict)

    def value(self, tokens: Sequence[Token]) -> Value:
        """Raises SqlError if a name cannot be placed."""
        sql, found = Cursor(tokens), []
        while sql and not sql.at("AS"):  # A type follows.
            if sql.peek().is_(*_FOLDABLE):
                found.append(Value(may_fold=True))
            found.append(self._next(sql))
        return merged(found)

    def _next(self, sql: Cursor) -> Value:
        token = sql.next()
        if token.kind == "group":
            return Value() if token.is_("/*+") else self._group(token.inner)
        if token.is_("OVER"):
            window = sql.next()
            return self._window(window.inner if window.kind == "group" else [window])
        if token.is_("IN", "EXISTS", "ANY", "SOME", "ALL") and is_query(sql.peek().inner):
            return self._group(sql.next().inner)._replace(is_open=True)
        if token.is_(*_WITH_A_UNIT_FIRST) and sql.at("("):
            return self.value(sql.next().inner[1:])
        if token.is_(*_COMPARISONS) and sql.peek().is_placeholder:
            sql.next()
            return Value(is_open=True)
        if token.is_("INTERVAL"):
            sql.take("-")
            amount, _unit = self._next(sql), sql.next()
            return amount
        is_keyword_next = token.is_(*_BEFORE_A_KEYWORD) and not sql.at("NOT")
        is_unit_next = token.is_("TO") and not sql.peek(1).is_("(", ".") and not sql.at("(")
        if token.is_(".", "RETURNING") or is_keyword_next or is_unit_next:
            sql.next()  # A nested field, a type or a keyword.
        elif token.is_("SIMILAR"):
            sql.take("TO")
        elif can_be_alias(token):
            return self._named(token, sql)
        return Value()

    def _group(self, tokens: Sequence[Token]) -> Value:
        if is_query(tokens):
            return merged(value for _, value in self.subquery(tokens, self))
        return self.value(tokens)

    def _window(self, tokens: Sequence[Token]) -> Value:
        if tokens and tokens[0].value in self.windows:
            return merged([self._window(self.windows[tokens[0].value]), self.value(tokens[1:])])
        return self.value(tokens)

    def _named(self, first: Token, sql: Cursor) -> Value:
        parts = [first.value]
        while sql.take("."):
            parts.append(sql.next().value)
        is_call = sql.at("(") or (first.is_("MAP") and sql.at("["))
        is_prefix = sql.peek().kind == "text"  # Such as the DATE of `DATE '2024-05-01'`.
        if is_call or is_prefix or sql.at("=", ">") or parts[-1] == "*":
            return Value()
        is_keyword = len(parts) == 1 and first.kind == "word" and first.value.upper() in _KEYWORDS
        scopes = [self]
        while scopes[-1].outer:
            scopes.append(scopes[-1].outer)
        for scope in scopes:
            if (value := scope._column(parts)) is not None:
                return value
        if is_keyword:
            return Value()
        unlisted = [s.others for scope in scopes for s in scope.sources if s.others is not None]
        if len(unlisted) != 1:
            raise SqlError("a name is not that of one column")
        return unlisted[0]

    def _column(self, parts: list[str]) -> Value | None:
        """Finds `column`, `alias.column` or `database.table.column`, with any nested fields."""
        for alias, name in itertools.pairwise(parts[:4]):
            for source in (source for source in self.sources if source.alias == alias):
                value = _only(source.columns, name)
                if value is not None or source.others is not None:
                    return source.others if value is None else value
            if _only(self.columns, parts[0]) is not None:
                break
        return _only(self.columns, parts[0])


def _only(columns: Columns, name: str) -> Value | None:
    values = {value for own, value in columns if own == name}
    if len(values) > 1:
        raise SqlError("a name is that of several columns")
    return values.pop() if values else None


def is_query(tokens: Sequence[Token]) -> bool:
    if not tokens or not tokens[0].is_("("):
        return bool(tokens) and tokens[0].is_("SELECT", "WITH", "VALUES", "TABLE")
    continues = len(tokens) == 1 or tokens[1].is_("UNION", "EXCEPT", "INTERSECT", "ORDER", "LIMIT")
    return continues and is_query(tokens[0].inner)


def can_be_alias(token: Token) -> bool:
    return token.is_identifier and not (token.kind == "word" and token.value.upper() in _RESERVED)


def ends_an_operand(token: Token) -> bool:
    """Tells whether an identifier after this token is an alias."""
    if token.kind == "word" and token.value.upper() in _RESERVED:
        is_clock = token.value.upper().startswith(("CURR", "LOCALTIME"))
        return is_clock or token.is_("END", "NULL", "TRUE", "FALSE", "UNKNOWN", *_UNITS)
    return token.kind != "mark"
