"""Walking the lineage graph, one query for each hop. Each node is visited once, so cycles end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import Direction, cached, entities, names
from metadata_assets.catalog.entities import NotFound
from metadata_assets.catalog.tables import IDS, id_of, json_list
from metadata_assets.core.config.base import suggest
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import column_name
from metadata_assets.core.model.values import pluck

DIRECTIONS: tuple[Direction, ...] = ("upstream", "downstream")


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
        return self.upstream_column is not None and self.downstream_column is None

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
        frontier = {Node(urn, column)}
        seen, hops = set(frontier), 0
        while frontier and hops != depth:
            hops += 1
            edges = sorted(set(_hop(db, frontier, way, hops, include_removed)), key=_sort_key)
            yield from edges
            # A column's path ends at a job that only reads it.
            frontier = {e.far_end for e in edges if e.far_end.column or not column} - seen
            seen |= frontier


def _sort_key(edge: Edge) -> list[str]:
    return [str(value) for value in vars(edge).values()]


def _hop(
    db: Connection, frontier: set[Node], way: str, depth: int, include_removed: bool
) -> Iterator[Edge]:
    near = "downstream" if way == "upstream" else "upstream"
    by_column = any(column is not None for _, column in frontier)
    # `id` is the entity that states the edge: one of its ends, or the job between them.
    removed = cached.removed(db)
    live = f"{way}_id NOT IN {removed} AND (via IS NULL OR id NOT IN {removed})"
    rows = db.execute(
        f"SELECT upstream, downstream, via, columns FROM catalog_lineage WHERE {near}_id IN {IDS} "
        f"AND (columns IS NOT NULL) = {by_column} AND {include_removed or live}",
        [json_list({id_of(urn) for urn, _ in frontier})],
    ).fetchall()
    for up, down, via, columns in rows:
        for source, target, operation in msgspec.json.decode(columns or "[[null,null,null]]"):
            if ((down, target) if way == "upstream" else (up, source)) in frontier:
                yield Edge(way, depth, up, source, down, target, via, operation)


def linked_columns(db: Connection, urns: Iterable[str]) -> dict[str, list[str]]:
    """Lists each entity's columns that have lineage in either direction."""
    rows = db.execute(
        f"SELECT upstream, columns, 0 FROM catalog_lineage WHERE upstream_id IN {IDS} UNION ALL "
        f"SELECT downstream, columns, 1 FROM catalog_lineage WHERE downstream_id IN {IDS}",
        [json_list(map(id_of, urns))] * 2,
    ).fetchall()
    found: dict[str, set[str]] = defaultdict(set)
    for urn, pairs, end in rows:
        found[urn].update(filter(None, (pair[end] for pair in msgspec.json.decode(pairs or "[]"))))
    return {urn: sorted(columns, key=str.casefold) for urn, columns in found.items()}


def find_column(db: Connection, urn: str, column: str) -> str:
    """Returns the column as the catalog spells it, preferring a match in the same letter case."""
    known = linked_columns(db, [urn]).get(urn, [])
    wanted = column if column in known else column_name(names.clean_input(column))
    if wanted not in known:
        schema = entities.values(db, urn).get("schemaMetadata")
        known += map(column_name, pluck(schema, "fields.fieldPath"))
    for spelling in (str, str.casefold):
        if found := [name for name in known if spelling(name) == spelling(wanted)]:
            return found[0]
    hint = suggest(wanted, known) if known else "None of its columns is known."
    raise NotFound(f"{urn} has no column `{wanted}`. {hint}")


def case_sensitive(db: Connection, urns: Iterable[str]) -> set[str]:
    """Returns the entities among these that have columns which differ only in letter case."""
    ids = {entity for (entity,) in db.execute(f"FROM {cached.case_sensitive(db)}").fetchall()}
    return {urn for urn in urns if id_of(urn) in ids}
