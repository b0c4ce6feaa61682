"""Temporary tables that many questions need.

One lasts as long as its connection, and nobody can write the file while that is open.
"""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from duckdb import DuckDBPyConnection as Connection

_made: WeakKeyDictionary[Connection, dict[str, tuple[object, ...]]] = WeakKeyDictionary()
"""Each connection's tables, with the parameters that they were made with."""


class Extract(NamedTuple):
    """Rows that are worth a table only on a connection that answers many questions."""

    name: str
    query: Callable[[Connection], str]
    order: str = ""
    """A column to sort the table by. DuckDB then skips most rows when it looks for one value."""

    def make(self, db: Connection) -> None:
        table(db, self.name, self.query(db) + (self.order and f" ORDER BY {self.order}"))

    def is_made(self, db: Connection) -> bool:
        return self.name in _made.get(db, ())

    def source(self, db: Connection) -> str:
        """Returns what to select from: the table where it was made, or else its query."""
        return self.name if self.is_made(db) else f"({self.query(db)})"


def table(db: Connection, name: str, query: str, *parameters: object) -> str:
    """Makes the table unless the connection has it for these parameters, and returns its name."""
    made = _made.setdefault(db, {})
    if made.get(name) != parameters:
        db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}", parameters)
        made[name] = parameters
    return name


def versions(db: Connection, urn: str) -> str:
    """Selects every version of an entity's aspects, in one scan for its values and its history."""
    query = "FROM metadata_aspect_v2 WHERE urn = ? AND version > 0"
    return table(db, "versions", query, urn)


def removed(db: Connection) -> str:
    """Selects the ids of the soft-deleted entities, as a subquery."""
    name = table(db, "removed", "SELECT id FROM catalog_fact WHERE kind = 'removed'")
    return f"(FROM {name})"


def deprecated(db: Connection) -> str:
    """Selects the ids of the deprecated entities, as a subquery."""
    name = table(db, "deprecated", "SELECT id FROM catalog_fact WHERE kind = 'deprecated'")
    return f"(FROM {name})"


def case_sensitive(db: Connection) -> str:
    """Selects the ids of the entities with columns that differ only in letter case."""
    return table(db, "case_sensitive", "SELECT id FROM catalog_fact WHERE kind = 'case-sensitive'")


def listed(db: Connection, columns: bool = False) -> str:
    """Selects the `schemaField` entities, or all others. Each has the platform and env from its
    URN, or else from its aspects."""
    return table(
        db,
        "listed_columns" if columns else "listed",
        f"""SELECT id, urn, type, coalesce(own.platform, from_aspects.platform) AS platform,
            coalesce(own.env, from_aspects.env) AS env, id IN {removed(db)} AS is_removed
        FROM catalog_entity own LEFT JOIN (
            SELECT id, max(value) FILTER (kind = 'platform') AS platform,
                max(value) FILTER (kind = 'env') AS env
            FROM catalog_fact WHERE kind = 'platform' OR kind = 'env' GROUP BY id
        ) from_aspects USING (id)
        WHERE type {"=" if columns else "<>"} 'schemaField'""",
    )


SUMMARY_FACTS = Extract(
    "summary_facts",
    lambda _: (
        "SELECT id, aspect, kind, value FROM catalog_fact WHERE kind IN "
        "('name', 'description', 'subtype', 'platform', 'env', 'removed', 'deprecated')"
    ),
)
LINKS = Extract(
    "links",
    lambda _: "SELECT id, kind, target FROM catalog_fact WHERE target IS NOT NULL",
    order="target",
)
