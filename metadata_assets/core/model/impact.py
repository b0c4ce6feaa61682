"""Finds all that depends on an entity or on its columns, wherever the lineage is kept."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

from metadata_assets.core.model.lineage import Link, is_shown_on
from metadata_assets.core.model.urn import entity_type

LIMIT = 1000
SECONDS = 10.0


@dataclass(frozen=True)
class Dependent:
    """An entity that a change reaches."""

    urn: str
    type: str
    name: str
    owners: tuple[str, ...]
    """The owners' names."""
    distance: int
    """The fewest hops that reach it. A job between two tables is a hop of its own."""
    may_depend: bool
    """Whether it is reached only through lineage that does not name columns."""
    columns: tuple[str, ...]
    """Its columns that are known to come from the changed ones."""


@dataclass(frozen=True)
class Impact:
    """The dependents that a walk found: the certain ones first, and then the nearest first."""

    dependents: tuple[Dependent, ...]
    cut_short: str | None = None
    """Where there may be more, the bound that ended the walk, such as `after 10 seconds`."""


class Description(NamedTuple):
    """An entity's name, and the names of its owners and its siblings' owners."""

    name: str
    owners: tuple[str, ...] = ()


class Graph(Protocol):
    """The lineage that a catalog or a server holds."""

    def links_from(self, urns: Collection[str]) -> Iterable[Link]:
        """Gives each link whose `upstream` or `via` is one of these, unless it leads to or through
        a soft-deleted entity. The walk's time is checked after each, so a slow graph yields them.
        """

    def case_sensitive(self, urns: Collection[str]) -> Collection[str]:
        """Returns those whose schema has columns that differ only in letter case."""

    def describe(self, urns: Collection[str]) -> Mapping[str, Description]:
        """Describes each entity. One that is left out goes by its URN."""


class _Place(NamedTuple):
    """An entity or a column that the walk has reached."""

    urn: str
    column: str | None = None
    """The column is None where the whole entity is reached."""
    may_depend: bool = False
    read_from: str | None = None
    """For a job with column lineage, the input that `column` belongs to."""
    is_unused: bool = False
    """Whether that job's column lineage leaves `column` out."""


def walk(
    graph: Graph,
    urn: str,
    columns: Collection[str] = (),
    *,
    limit: int = LIMIT,
    seconds: float = SECONDS,
) -> Impact:
    """Lists what depends on these columns of the entity, or with no columns on the whole of it.

    The walk ends at `limit` dependents or after `seconds`, with the nearest ones.
    """
    deadline, cut_short = time.monotonic() + seconds, None
    frontier = {_Place(urn, column) for column in columns} or {_Place(urn)}
    distances, distance = dict.fromkeys(frontier, 0), 0
    links: dict[str, list[Link]] = {}
    case_sensitive: set[str] = set()
    reached = {urn: None}  # The keys keep the order in which they were found.
    while frontier and not cut_short:
        distance += 1
        if not _read_links(graph, {place.urn for place in frontier}, links, deadline):
            cut_short = f"after {seconds:g} seconds"
        elif asked := {place.urn for place in frontier if place.column and links[place.urn]}:
            case_sensitive.update(graph.case_sensitive(asked))
        frontier = {
            far
            for place in frontier
            for far in _next_places(place, links[place.urn], case_sensitive)
            if far not in distances
        }
        for place in sorted(frontier, key=lambda place: (place.may_depend, place.urn)):
            distances[place] = distance
            if not place.is_unused:
                reached[place.urn] = None
        if len(reached) > limit + 1:
            cut_short = f"at {limit:,} dependents"
    return Impact(_dependents(graph, list(reached)[1 : limit + 1], distances), cut_short)


def _read_links(
    graph: Graph, urns: set[str], links: dict[str, list[Link]], deadline: float
) -> bool:
    """Adds to `links` those of the entities that it lacks. Returns False if the time ran out."""
    if not (unread := urns - links.keys()):
        return True
    links.update({urn: [] for urn in unread})
    if time.monotonic() >= deadline:
        return False
    for link in graph.links_from(unread):
        for near in {link.upstream, link.via or link.upstream} & unread:
            links[near].append(link)
        if time.monotonic() >= deadline:
            return False
    return True


def _next_places(place: _Place, links: list[Link], case_sensitive: set[str]) -> Iterator[_Place]:
    """Takes one hop along the links that leave the place's entity."""
    ends = [link.downstream if link.via in (None, place.urn) else link.via or "" for link in links]
    if place.column is None:
        yield from (_Place(far, None, place.may_depend) for far in ends)
        return
    table = place.read_from or place.urn
    match_case = table in case_sensitive
    with_columns = {far for far, link in zip(ends, links, strict=True) if link.columns}
    for far, link in zip(ends, links, strict=True):
        if is_shown_on(place.urn, far):
            yield _Place(far)
        elif far not in with_columns and not (place.is_unused and entity_type(far) == "dataJob"):
            yield _Place(far, may_depend=True)
        if link.columns and link.upstream == table:
            targets = [
                target
                for source, target, _ in link.columns
                if _overlap(source, place.column, match_case)
            ]
            if far == link.downstream:  # A job that only reads the column is reached whole.
                yield from (_Place(far, target) for target in targets)
            else:
                yield _Place(far, place.column, read_from=table, is_unused=not targets)


@lru_cache(maxsize=4096)
def _overlap(one: str, other: str, match_case: bool) -> bool:
    """Tells whether two columns are the same, or one is nested in the other."""
    if not match_case:
        one, other = one.casefold(), other.casefold()
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")


def _dependents(
    graph: Graph, urns: list[str], distances: dict[_Place, int]
) -> tuple[Dependent, ...]:
    places = defaultdict(list)
    for place in distances:
        if not place.is_unused:
            places[place.urn].append(place)
    descriptions = graph.describe(urns) if urns else {}
    found = []
    for urn in urns:
        name, owners = descriptions.get(urn) or Description(urn)
        may_depend, distance = min((place.may_depend, distances[place]) for place in places[urn])
        columns = sorted({at.column for at in places[urn] if at.column and not at.read_from})
        found.append(
            Dependent(urn, entity_type(urn), name, owners, distance, may_depend, tuple(columns))
        )
    return tuple(sorted(found, key=lambda it: (it.may_depend, it.distance, it.name, it.urn)))
