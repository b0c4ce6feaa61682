"""Soft-deletes the entities that a source listed before and lists no more."""

from collections.abc import Iterable, Iterator

from metadata_assets.delivery.channel import Channel, chunks
from metadata_assets.model.proposal import Batch, Proposal
from metadata_assets.recipe.config import StatefulIngestion
from metadata_assets.state import checkpoints, dead_letters
from metadata_assets.state.checkpoints import LISTED, Checkpoint

REMOVED = "num_stale_entities_removed"
# These record what happened, which stays true.
_NEVER_STALE = ("query", "dataProcessInstance")


def noting(batches: Iterable[Batch], listed: set[str]) -> Iterator[Batch]:
    for batch in batches:
        listed.update(
            record.urn
            for record in batch.records
            if record.aspect == "status" and record.entity_type not in _NEVER_STALE
        )
        yield batch


def remove_stale(channel: Channel, listed: set[str]) -> None:
    settings: StatefulIngestion = channel.config.stateful_ingestion
    with channel.run.store.transaction() as connection:
        last = checkpoints.load(connection, channel.route, LISTED)
    before = set(last.position["urns"] if last and last.position else ())
    gone = set() if settings.ignore_old_state else before - listed
    channel.scan.report.source.start(REMOVED)
    if gone and _may_remove(channel, settings, len(gone), len(before), bool(listed)):
        channel.ledger.close(map(dead_letters.entity_prefix, gone))
        removals = (Proposal.of(urn, "status", {"removed": True}) for urn in sorted(gone))
        channel.send(map(Batch, chunks(removals)))
        channel.scan.report.source.add(REMOVED, len(gone))
        gone = set()
    if not settings.ignore_new_state:
        with channel.run.store.transaction() as connection:
            kept = Checkpoint({"urns": sorted(listed | gone)})
            checkpoints.save(connection, channel.route, kept, LISTED)


def _may_remove(
    channel: Channel, settings: StatefulIngestion, gone: int, before: int, any_listed: bool
) -> bool:
    report = channel.scan.report
    if not settings.remove_stale_metadata:
        return False
    if report.failures:
        report.warn(f"{gone:,} entities were not listed. They stay, since the scan had failures.")
    elif not any_listed:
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
