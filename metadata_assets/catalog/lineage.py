"""Walking the lineage graph, one query for each hop. Each node is visited once, so cycles end."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import Direction, cached, entities, names
from metadata_assets.catalog.entities import NotFound
from metadata_assets.catalog.tables import IDS, id_of, json_list, parsed
from metadata_assets.core.config.base import suggest
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import column_name
from metadata_assets.core.model.lineage import is_shown_on
from metadata_assets.core.model.values import pluck

DIRECTIONS: tuple[Direction, ...] = ("upstream", "downstream")

_Row = tuple[str, str, str | None, str | None]
"""The `upstream`, `downstream`, `via` and `columns` of a row of `catalog_lineage`."""


class Node(NamedTuple):
    """An entity, or one of its columns, in the lineage graph."""

    urn: str
    column: str | None
    """The column is set only where columns are followed."""


@dataclass(frozen=True)
class Edge:
    """One hop of lineage that a walk found."""

    direction: str
    depth: int
    upstream: str
    upstream_column: str | None
    downstream: str
    downstream_column: str | None
    via: str | None
    """The job that links two columns. Between whole entities, a job is a node of its own."""
    operation: str | None

    @property
    def ends(self) -> tuple[Node, Node]:
        upstream = Node(self.upstream, self.upstream_column)
        return upstream, Node(self.downstream, self.downstream_column)

    @property
    def only_reads(self) -> bool:
        """Tells whether the downstream end is a job that uses the column and writes it nowhere."""
        return self.operation is not None and self.downstream_column is None

    @property
    def far_end(self) -> Node:
        """The end that is farther from where the walk began."""
        return self.ends[self.direction == "downstream"]

    @property
    def near_end(self) -> Node:
        return self.ends[self.direction == "upstream"]


def walk(
    db: Connection,
    urn: str,
    direction: Direction = "both",
    depth: int | None = None,
    column: str | None = None,
    include_removed: bool = False,
) -> Iterator[Edge]:
    """Returns every edge within `depth` hops, nearest first."""
    if direction not in (*DIRECTIONS, "both"):
        raise UsageError(f"The direction is upstream, downstream or both, not `{direction}`.")
    if depth is not None and depth < 1:
        raise UsageError("The depth must be 1 or more.")
    column = find_column(db, urn, column) if column else None
    for way in DIRECTIONS if direction == "both" else (direction,):
        frontier, spelling = {Node(urn, column)}, _Spelling(db)
        seen, hops = set(map(spelling.of, frontier)), 0
        while frontier and hops != depth:
            hops += 1
            rows = _links(db, frontier, way, bool(column), include_removed)
            if column:
                edges = set(_column_edges(rows, frontier, way, hops, spelling))
            else:
                edges = {Edge(way, hops, up, None, down, None, None, None) for up, down, *_ in rows}
            yield from sorted(edges, key=_sort_key)
            # A column's path ends at a job that only reads it.
            frontier = {edge.far_end for edge in edges if not edge.only_reads} - seen
            seen |= frontier


def within(edges: Iterable[Edge], depth: int) -> tuple[list[Edge], set[tuple[Node, str]]]:
    """Splits a walk that went further than `depth`. Returns the edges within that depth, and each
    node and direction from which more lies beyond."""
    edges = list(edges)
    near = [edge for edge in edges if edge.depth <= depth]
    shown = {end for edge in near for end in edge.ends}
    onward = (edge for edge in edges if edge.depth == depth + 1 and edge.far_end not in shown)
    return near, {(edge.near_end, edge.direction) for edge in onward}


class _Spelling:
    """Gives a column one spelling in a walk, since connectors differ in letter case."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._first: dict[tuple[str, str], Node] = {}

    @cached_property
    def _case_sensitive(self) -> set[int]:
        return _case_sensitive_ids(self._db)

    def of(self, node: Node) -> Node:
        if node.column is None or id_of(node.urn) in self._case_sensitive:
            return node
        return self._first.setdefault((node.urn, node.column.casefold()), node)


def _sort_key(edge: Edge) -> list[str]:
    return [str(value) for value in vars(edge).values()]


def _links(
    db: Connection, frontier: set[Node], way: str, by_column: bool, include_removed: bool
) -> list[_Row]:
    near = "downstream" if way == "upstream" else "upstream"
    # `id` is the entity that states the edge: one of its ends, or the job between them.
    removed = cached.removed(db)
    live = f"{way}_id NOT IN {removed} AND (via IS NULL OR id NOT IN {removed})"
    return db.execute(
        f"SELECT upstream, downstream, via, columns FROM catalog_lineage WHERE {near}_id IN {IDS} "
        f"AND {by_column or 'columns IS NULL'} AND {include_removed or live} ORDER BY ALL",
        [json_list({id_of(urn) for urn, _ in frontier})],
    ).fetchall()


def _column_edges(
    rows: Iterable[_Row], frontier: set[Node], way: str, depth: int, spelling: _Spelling
) -> Iterator[Edge]:
    """Follows the frontier's columns. Downstream, a path goes on from a chart to its dashboards."""
    for up, down, via, columns in rows:
        if not columns and way == "downstream" and is_shown_on(up, down):
            shown = (node for node in frontier if node.urn == up)
            yield from (Edge(way, depth, *node, down, None, None, None) for node in shown)
        for source, target, operation in msgspec.json.decode(columns or "[]"):
            near = Node(down, target) if way == "upstream" else Node(up, source)
            if near.column is not None and spelling.of(near) in frontier:
                ends = spelling.of(Node(up, source)), spelling.of(Node(down, target))
                yield Edge(way, depth, *ends[0], *ends[1], via, operation)


def linked_columns(db: Connection, urns: Collection[str]) -> dict[str, list[str]]:
    """Lists each entity's columns that have lineage in either direction, as its schema has them."""
    rows = db.execute(
        f"SELECT upstream, columns, 0 FROM catalog_lineage WHERE upstream_id IN {IDS} UNION ALL "
        f"SELECT downstream, columns, 1 FROM catalog_lineage WHERE downstream_id IN {IDS}",
        [json_list(map(id_of, urns))] * 2,
    ).fetchall()
    found: dict[str, set[str]] = defaultdict(set)
    for urn, pairs, end in rows:
        found[urn].update(filter(None, (pair[end] for pair in msgspec.json.decode(pairs or "[]"))))
    schemas = entities.columns(db, [urn for urn in found if found[urn]])
    return {urn: _respelt(columns, schemas.get(urn, [])) for urn, columns in found.items()}


def _respelt(columns: set[str], schema: list[str]) -> list[str]:
    exact = set(schema)
    spellings = {name.casefold(): name for name in (*sorted(columns), *schema)}
    respelt = {name if name in exact else spellings[name.casefold()] for name in columns}
    return sorted(respelt, key=lambda name: (name.casefold(), name))


def find_column(db: Connection, urn: str, column: str) -> str:
    """Returns a column that the entity has or had, preferring a match in the same letter case."""
    current = entities.columns(db, [urn]).get(urn, [])
    wanted = column_name(names.clean_input(column))
    if found := _match(column, wanted, current):
        return found
    linked = linked_columns(db, [urn]).get(urn, [])
    if found := _match(column, wanted, linked) or _match(column, wanted, _past_columns(db, urn)):
        return found
    hint = (
        suggest(wanted, current + linked) if current + linked else "None of its columns is known."
    )
    raise NotFound(f"{urn} has no column `{wanted}`. {hint}")


def _match(typed: str, cleaned: str, known: list[str]) -> str | None:
    exact = (name for name in (typed, cleaned) if name in known)
    alike = (name for name in known if name.casefold() == cleaned.casefold())
    return next(chain(exact, alike), None)


def _past_columns(db: Connection, urn: str) -> list[str]:
    rows = db.execute(
        f"SELECT metadata FROM {cached.versions(db, urn)} WHERE aspect_name = 'schemaMetadata'"
    ).fetchall()
    return [column_name(it) for (text,) in rows for it in pluck(parsed(text), "fields.fieldPath")]


def case_sensitive(db: Connection, urns: Iterable[str]) -> set[str]:
    """Returns the entities among these that have columns which differ only in letter case."""
    ids = _case_sensitive_ids(db)
    return {urn for urn in urns if id_of(urn) in ids} if ids else set()


def _case_sensitive_ids(db: Connection) -> set[int]:
    return {entity for (entity,) in db.execute(f"FROM {cached.case_sensitive(db)}").fetchall()}
