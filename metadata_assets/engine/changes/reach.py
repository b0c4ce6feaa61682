"""Finds what each breaking change reaches and who owns that, in bounded time and number."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from metadata_assets.clients.readers import open_api_briefly
from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import Error, describe
from metadata_assets.core.model import impact, lineage
from metadata_assets.core.model.changes import BreakingChange, Changes
from metadata_assets.core.model.impact import Impact
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.redaction import redact
from metadata_assets.engine.changes.graph import TargetGraph
from metadata_assets.engine.delivery.neighbours import MAX_NEIGHBOURS
from metadata_assets.sinks.target import Target
from metadata_assets.state.changes import KeptChanges

SECONDS = 15.0
DEPENDENTS_OF_ONE, DEPENDENTS_OF_ALL = 200, 1000
_CHANGES_READ_AHEAD = 20


def looked_up(
    changes: Changes,
    place: Target,
    kept: KeptChanges | None = None,
    former_neighbours: Mapping[str, Collection[str]] | None = None,
    seconds: float | None = None,
) -> Changes:
    """Gives the changes with the reach of each breaking one. A fault only cuts the look-up short.

    `kept` is given once they are made, with what a server said before each removal.
    """
    if not changes.breaking:
        return changes
    found, cut_short = list[BreakingChange](), "for lack of the server's address in `datahub_api`"
    if place.api or place.sink.reader:
        seconds, former = seconds or SECONDS, former_neighbours or {}
        deadline = time.monotonic() + seconds
        try:
            with _reader(place, seconds) as reader:
                graph = TargetGraph(reader, kept, former, deadline)
                graph.is_partial |= any(len(it) >= MAX_NEIGHBOURS for it in former.values())
                for change in _walked(graph, changes.breaking, deadline, seconds):
                    is_too_late = kept and reader.is_server and change.urn not in former
                    found.append(_after_removal(change) if is_too_late else change)
            cut_short = _bound(graph, seconds) or f"at {DEPENDENTS_OF_ALL:,} dependents"
        except Error as error:
            cut_short = f"by an error: {redact(describe(error)).rstrip('.')}"
    rest = [replace(it, reach=Impact((), cut_short)) for it in changes.breaking[len(found) :]]
    return replace(changes, breaking=[*found, *rest])


def _reader(place: Target, seconds: float) -> AbstractContextManager[AspectReader]:
    return open_api_briefly(place.api, seconds) if place.api else place.open_reader()


def _walked(
    graph: TargetGraph, changes: Sequence[BreakingChange], deadline: float, seconds: float
) -> Iterator[BreakingChange]:
    """Yields the changes in order, until the time or the number of dependents is used up."""
    room = DEPENDENTS_OF_ALL
    for part in chunks(changes, _CHANGES_READ_AHEAD):
        titles = graph.titles({it.urn for it in part})
        graph.expect([(it.urn, it.column) for it in part if _has_lineage(it)])
        for change in part:
            if graph.is_late or not room:
                return
            reach = None
            if _has_lineage(change):
                columns = [change.column] if change.column else []
                limit, left = min(room, DEPENDENTS_OF_ONE), deadline - time.monotonic()
                reach = impact.walk(graph, change.urn, columns, limit=limit, seconds=left)
                reach = replace(reach, cut_short=_bound(graph, seconds) or reach.cut_short)
                room -= len(reach.dependents)
            yield replace(change, name=titles[change.urn], reach=reach)


def _has_lineage(change: BreakingChange) -> bool:
    return entity_type(change.urn) in lineage.ASPECTS_OF


def _bound(graph: TargetGraph, seconds: float) -> str | None:
    if graph.is_late:
        return f"after {seconds:g} seconds"
    return f"at {MAX_NEIGHBOURS:,} links of one entity" if graph.is_partial else None


def _after_removal(change: BreakingChange) -> BreakingChange:
    """A server that was not asked before a removal may have dropped the entity's edges."""
    if change.kind != "gone" or not change.reach or change.reach.cut_short:
        return change
    return replace(change, reach=replace(change.reach, cut_short="by the removal itself"))
