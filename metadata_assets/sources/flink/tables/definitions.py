"""The records for what Flink SQL defines: tables, views and INSERTs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from metadata_assets.sources.flink.tables.tokens import SqlError, Token


class TablePath(NamedTuple):
    catalog: str
    database: str
    table: str

    def __str__(self) -> str:
        return ".".join(self)


class Place(NamedTuple):
    """The current catalog and database, which complete a table's name."""

    catalog: str = "default_catalog"
    database: str = "default_database"

    def path(self, parts: list[str]) -> TablePath:
        if len(parts) > 3:
            raise SqlError("a table's name has more than three parts")
        return TablePath(*self[: 3 - len(parts)], *parts)


class Query(NamedTuple):
    tokens: tuple[Token, ...]
    place: Place
    names: tuple[str, ...] = ()
    """The columns that a view or an INSERT lists before its query."""


class TableColumn(NamedTuple):
    name: str
    type: str
    metadata: str | None = None
    """The key of a column that holds the connector's metadata."""
    virtual: bool = False
    expression: tuple[Token, ...] = ()
    """What a computed column stands for."""


class Like(NamedTuple):
    """A LIKE clause."""

    base: "Table | TablePath"
    """The table that it copies, or its path if the script does not define it."""
    clauses: dict[str, str]
    """Whether each feature is INCLUDING, EXCLUDING or OVERWRITING."""

    def inherits(self, feature: str) -> bool:
        return self.clauses.get(feature, self.clauses.get("ALL")) != "EXCLUDING"


@dataclass(frozen=True)
class Table:
    """The definition of a Flink table: its columns, and the options that locate its data."""

    declared: tuple[TableColumn, ...] = ()
    options: dict[str, str] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    """The columns of its primary key."""
    from_query: bool = False
    """Whether the columns are named by the query that fills the table."""
    view: Query | None = None
    like: Like | None = None
    """Set until `completed` has applied it."""
    is_temporary: bool = field(default=False, compare=False)

    @cached_property
    def columns(self) -> tuple[TableColumn, ...]:
        """The columns, except computed ones, which the planner replaces by their expressions."""
        return tuple(column for column in self.declared if not column.expression)

    @property
    def has_required_column(self) -> bool:
        return bool(self.key) or any(c.type.upper().endswith("NOT NULL") for c in self.columns)

    def stored_name(self, column: str) -> str | None:
        """Returns a column's name in the dataset, or None if it is the connector's metadata."""
        if any(c.name == column and c.metadata is not None for c in self.columns):
            return None
        listed = self.options.get("key.fields")
        in_key = column in ([name.strip() for name in listed.split(";")] if listed else self.key)
        return column.removeprefix(self.options.get("key.fields-prefix", "")) if in_key else column

    def completed(self, look_up: Callable[[TablePath], "Table | None"]) -> "Table":
        """Applies the LIKE clause. The columns stay unknown if those of its table are."""
        if not (like := self.like):
            return self
        base = like.base.completed(look_up) if isinstance(like.base, Table) else look_up(like.base)
        options = (base.options if base and like.inherits("OPTIONS") else {}) | self.options
        if not base or not base.declared:
            return Table((), options)
        kept = [
            column
            for column in base.declared
            if (column.metadata is None or like.inherits("METADATA"))
            and (not column.expression or like.inherits("GENERATED"))
        ]
        columns = {column.name: column for column in (*kept, *self.declared)}
        key = self.key or (base.key if like.inherits("CONSTRAINTS") else ())
        return Table(tuple(columns.values()), options, key)


class Insert(NamedTuple):
    target: TablePath
    hints: dict[str, str]
    query: Query | None = None
    """None if only the job's name tells of it."""
    static: tuple[str, ...] = ()
    """The columns to which its PARTITION clause gives a value."""
