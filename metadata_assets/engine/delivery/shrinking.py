"""Notices a scan that lists far fewer entities than the last, as after the loss of a privilege."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import Any

from metadata_assets.core.model.proposal import Batch, Proposal, is_removed
from metadata_assets.core.model.report import SHRANK, Problem, Report
from metadata_assets.core.scratch import scratch_database
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import ownership
from metadata_assets.engine.delivery.limits import UNCOUNTED_TYPES
from metadata_assets.sources.base import Stream
from metadata_assets.state.notes import LISTED, Listed, Shrinking

ADVICE = (
    "See whether the login has lost a privilege, or a filter has changed. "
    "`metadata-assets changes` lists what was removed."
)
_ATTENTION = timedelta(days=1)
_NO_LISTINGS = ("datahub", "datahub-gc", "csv-enricher")
"""These sources give what has changed, or what they are told to change."""


def may_be_watched(source_type: str, stream: Stream[Any], streams: Sequence[Stream[Any]]) -> bool:
    """Says whether this is the stream in which the source lists its entities."""
    listings = [it for it in streams if it.is_full_listing] or streams
    return source_type not in _NO_LISTINGS and stream == listings[-1]


def watched(
    run: RunContext, stream: Stream[Any], batches: Iterable[Batch], report: Report
) -> Iterable[Batch]:
    """Gives the batches, and after the last compares their number of entities with the last run's.

    Files are a listing only with stale removal, since otherwise each may hold just what is new.
    """
    pipeline = run.pipeline
    is_listing = ownership.is_scan(pipeline) or ownership.removes_stale(pipeline)
    is_listing &= may_be_watched(pipeline.recipe.source.type, stream, pipeline.streams)
    return (
        _counted(run, batches, report) if is_listing and not pipeline.options.preview else batches
    )


def _counted(run: RunContext, batches: Iterable[Batch], report: Report) -> Iterator[Batch]:
    with closing(scratch_database("CREATE TABLE entities (hash INTEGER PRIMARY KEY)")) as db:
        for batch in batches:
            records = [*batch.records, *(refusal.record for refusal in batch.refused)]
            hashes = [(hash(it.urn),) for it in records if it.aspect == "status" and _lists(it)]
            db.executemany("INSERT OR IGNORE INTO entities VALUES (?)", hashes)
            yield batch
        [(count,)] = db.execute("SELECT count(*) FROM entities")
    if not report.is_partial:  # A partial listing fails by itself.
        _compare(run, count, report)


def _lists(status: Proposal) -> bool:
    is_live = status.change_type != "DELETE" and not (
        b"true" in status.value and is_removed(status)
    )
    return is_live and status.entity_type not in UNCOUNTED_TYPES


def _compare(run: RunContext, count: int, report: Report) -> None:
    last = run.state.notes.read(LISTED) or Listed(0)
    fall = last.shrinking
    if last.entities and _is_far_fewer(count, last.entities):
        fall = Shrinking(run.stop_time, last.entities, count)
    elif fall and not _is_far_fewer(count, fall.before):
        fall = None
    if fall and fall.time == run.stop_time:  # A step that is tried again warns again.
        report.note(Problem("warning", f"The run {words(fall)}.", SHRANK, ADVICE, is_news=True))
    if (now := Listed(count, fall)) != last:
        run.state.notes.write(LISTED, now)


def _is_far_fewer(count: int, before: int) -> bool:
    return 4 * count <= 3 * before


def recent(run: RunContext, now: datetime) -> Shrinking | None:
    """Gives the fall of the last day, unless a later run has made it up."""
    listed = run.state.notes.read(LISTED)
    fall = listed.shrinking if listed else None
    return fall if fall and now - fall.time < _ATTENTION else None


def words(fall: Shrinking) -> str:
    return f"listed {fall.after:,} entities, where the one before it listed {fall.before:,}"
