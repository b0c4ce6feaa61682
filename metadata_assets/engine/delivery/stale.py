"""Soft-deletes the entities that a source listed before and lists no more."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from metadata_assets.core.chunks import chunks
from metadata_assets.core.config.base import StatefulIngestion
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.sources.base import Stream
from metadata_assets.state.records import IdRange, entity_id

REMOVED = "num_stale_entities_removed"
TO_REMOVE = "num_stale_entities_to_remove"
# These record what happened, which stays true.
_NEVER_STALE = ("query", "dataProcessInstance")


@dataclass
class Listing:
    """The entities that one scan gave."""

    urns: set[str] = field(default_factory=set)
    hard_deleted: set[str] = field(default_factory=set)
    """A soft deletion would create these again."""


def collect_entities(batches: Iterable[Batch], listing: Listing) -> Iterator[Batch]:
    for batch in batches:
        for record in batch.records:
            if record.deletes_entity:
                listing.urns.discard(record.urn)
                listing.hard_deleted.add(record.urn)
            elif record.aspect == "status" and record.entity_type not in _NEVER_STALE:
                listing.urns.add(record.urn)
        yield batch


def remove_stale(channel: Channel, listing: Listing, *, refusals: bool) -> None:
    run, report = channel.run, channel.report
    gone, may_remove = find(run, channel.stream, listing, report, refusals=refusals)
    report.source.start(REMOVED)
    if may_remove:
        channel.ledger.close(IdRange.starting_with(entity_id(urn)) for urn in gone)
        channel.send(map(Batch, removals(sorted(gone))))
        report.source.add(REMOVED, len(gone))
        gone = set()
    if not run.pipeline.recipe.source.config.stateful_ingestion.ignore_new_state:
        run.checkpoints(channel.stream).save_listed_entities(listing.urns | gone)


def find(
    run: RunContext,
    stream: Stream[Any],
    listing: Listing,
    report: Report,
    *,
    refusals: bool = False,
) -> tuple[set[str], bool]:
    """Finds the entities that are no longer listed, and says whether they may be removed."""
    settings = run.pipeline.recipe.source.config.stateful_ingestion
    before = set() if settings.ignore_old_state else run.checkpoints(stream).listed_entities()
    before -= listing.hard_deleted
    gone = before - listing.urns
    return gone, bool(gone) and _may_remove(report, settings, before, listing.urns, refusals)


def forget(run: RunContext, urns: set[str]) -> None:
    """Drops hard-deleted entities from the listings, since a soft deletion would create them."""
    for stream in run.pipeline.streams if urns else ():
        if stream.is_full_listing and (listed := run.checkpoints(stream).listed_entities()):
            run.checkpoints(stream).save_listed_entities(listed - urns)


def removals(urns: Iterable[str]) -> Iterator[list[Proposal]]:
    return chunks(Proposal.of(urn, "status", {"removed": True}) for urn in urns)


def _may_remove(
    report: Report, settings: StatefulIngestion, known: set[str], listed: set[str], refusals: bool
) -> bool:
    gone, before = len(known - listed), len(known)
    if not settings.remove_stale_metadata:
        return False
    if report.failures or refusals:
        report.warn(f"{gone:,} entities were not listed. They stay, since the run had failures.")
    elif not listed:
        report.fail(f"The scan found nothing, so none of the {gone:,} known entities is removed.")
    elif 100 * gone / before > settings.fail_safe_threshold:
        report.fail(
            f"{gone:,} of {before:,} entities are gone, which is more than "
            f"{settings.fail_safe_threshold:g}%, so none is removed. If they really are gone, "
            "raise `stateful_ingestion.fail_safe_threshold` for one run."
        )
    else:
        return True
    return False
