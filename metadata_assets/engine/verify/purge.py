"""Holds a repair's deletions to the limit that all of a pipeline's hard deletions share."""

import time
from collections.abc import Sequence

import msgspec

from metadata_assets.core.model.proposal import Proposal, is_removed
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.urn import entity_type
from metadata_assets.engine.delivery import limits
from metadata_assets.engine.delivery.guard import held_removals
from metadata_assets.engine.verify import repair
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.engine.verify.kinds import UNREADABLE
from metadata_assets.engine.verify.leftovers import Leftovers
from metadata_assets.engine.verify.scope import EXPECTED, Leftover
from metadata_assets.state.inventory import Amount
from metadata_assets.state.notes import HELD_REPAIR, HeldRepair


def purge(audit: Audit, leftovers: Leftovers, report: Report) -> str | None:
    """Deletes all of the leftovers, or none of them and says why."""
    if audit.source_failures or audit.mismatches.count(UNREADABLE):
        return "Nothing was deleted, since not all of the source could be read."
    run = audit.run
    inventory = run.state.inventory(run.pipeline.target.identity)
    summary, held = inventory.summary(), run.state.notes.read(HELD_REPAIR)
    if held:  # As in a run, waiting does not bring held deletions within the limit.
        summary = msgspec.structs.replace(summary, held_since=held.since)
    cost, size = _cost_and_size(audit, leftovers)
    reason = held_removals(inventory)
    if reason and not run.force:
        return f"Nothing was deleted. {reason} `--force` deletes the leftovers all the same."
    if cost.entities and not reason:
        reason = limits.too_many_hard_deletions(
            run.pipeline, summary, cost.entities, cost.aspects, size
        )
    if reason and not run.force:
        count = report.delivery.removals_held = leftovers.count(deletable=True)
        since = held.since if held else time.time()
        run.state.notes.write(HELD_REPAIR, HeldRepair(since, count, reason))
        return (
            f"Nothing was deleted. {reason} Check that the recipe names the right source and "
            "target. If it does, add `--force`."
        )
    if not reason:  # They are counted first, so that a kill does not forget them.
        with inventory.changing_summary() as it:
            it.hard_deletions = limits.added(it, it.hard_deletions, cost.entities, cost.aspects)
    repair.delete_leftovers(audit, leftovers, report)
    if reason:  # What was approved is no part of the next 24 hours.
        with inventory.changing_summary() as it:
            it.hard_deletions = []
    forget_held(audit)
    return None


def forget_held(audit: Audit) -> None:
    if audit.run.state.notes.read(HELD_REPAIR):
        audit.run.state.notes.remove(HELD_REPAIR)


def _cost_and_size(audit: Audit, leftovers: Leftovers) -> tuple[Amount, Amount]:
    """Counts what the deletions would cost, and the target's aspects in scope."""
    cost, size = Amount(0, 0, 0), Amount(0, 0, leftovers.others[EXPECTED])
    for page in leftovers.pages(audit.target.batch_records):
        for leftover in _counted(audit, page):
            size.aspects += len(leftover.aspects)
            if not leftover.kept:
                cost.entities += 1
                cost.aspects += len(leftover.aspects)
    return cost, size


def _counted(audit: Audit, page: Sequence[Leftover]) -> list[Leftover]:
    lasting = [it for it in page if entity_type(it.urn) not in limits.UNCOUNTED_TYPES]
    statuses = audit.target.read([Proposal(it.urn, "status") for it in lasting])
    soft_deleted = {status.urn for status in statuses if is_removed(status)}
    return [it for it in lasting if it.urn not in soft_deleted]
