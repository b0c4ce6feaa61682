"""Soft-deletes the entities that a source listed before and lists no more."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from metadata_assets.core.chunks import chunks
from metadata_assets.core.config.base import StatefulIngestion
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.state import checkpoints
from metadata_assets.state.checkpoints import LISTED, Checkpoint, Route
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
    settings: StatefulIngestion = channel.config.stateful_ingestion
    report, listed = channel.scan.report, listing.urns
    before = _listed_before(channel.run, channel.route) - listing.hard_deleted
    gone = before - listed
    report.source.start(REMOVED)
    if gone and _may_remove(report, settings, before, listed, refusals):
        channel.ledger.close(IdRange.starting_with(entity_id(urn)) for urn in gone)
        channel.send(map(Batch, removals(sorted(gone))))
        report.source.add(REMOVED, len(gone))
        gone = set()
    if not settings.ignore_new_state:
        with channel.run.store.transaction() as connection:
            kept = Checkpoint({"urns": sorted(listed | gone)})
            checkpoints.save(connection, channel.route, kept, LISTED)


def preview(run: Run, route: Route, report: Report, listing: Listing) -> list[str]:
    """The entities that a run would remove."""
    settings = run.pipeline.recipe.source.config.stateful_ingestion
    before = _listed_before(run, route) - listing.hard_deleted
    gone = before - listing.urns
    report.source.start(TO_REMOVE)
    if gone and _may_remove(report, settings, before, listing.urns, refusals=False):
        report.source.add(TO_REMOVE, len(gone))
        return sorted(gone)
    return []


def forget(run: Run, urns: set[str]) -> None:
    """For entities that are hard-deleted outside a scan. A soft deletion would create them."""
    for route in (
        run.route(stream) for stream in run.pipeline.streams if stream.is_full_listing and urns
    ):
        with run.store.transaction() as connection:
            last = checkpoints.load(connection, route, LISTED)
            if last and last.position:
                kept = [urn for urn in last.position["urns"] if urn not in urns]
                checkpoints.save(connection, route, Checkpoint({"urns": kept}), LISTED)


def removals(urns: Iterable[str]) -> Iterator[list[Proposal]]:
    return chunks(Proposal.of(urn, "status", {"removed": True}) for urn in urns)


def _listed_before(run: Run, route: Route) -> set[str]:
    if run.pipeline.recipe.source.config.stateful_ingestion.ignore_old_state:
        return set()
    with run.store.transaction() as connection:
        last = checkpoints.load(connection, route, LISTED)
    return set(last.position["urns"] if last and last.position else ())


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
