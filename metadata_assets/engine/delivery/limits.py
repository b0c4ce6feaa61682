"""How much a pipeline may remove in 24 hours before someone has to approve."""

import time
from collections.abc import Sequence

from metadata_assets.recipe.loader import Pipeline
from metadata_assets.state.inventory import Amount, Summary

WINDOW_SECONDS = 86_400
ALWAYS_DELETABLE_ENTITIES = 20
UNCOUNTED_TYPES = ("query", "dataProcessInstance")
"""These come and go in thousands, and count on neither side of a limit."""


def too_many_soft_deletions(
    pipeline: Pipeline, summary: Summary, entities: int, size: Amount
) -> str | None:
    """Says why these soft deletions, with those of the last 24 hours, are past the limit."""
    limit = pipeline.recipe.source.config.stateful_ingestion.fail_safe_threshold
    entities += sum(it.entities for it in recent(summary, summary.soft_deletions))
    if 100 * entities <= limit * size.entities or limit >= 100:
        return None
    return (
        f"{entities:,} of {max(entities, size.entities):,} entities would be soft-deleted in 24 "
        f"hours, which is more than `stateful_ingestion.fail_safe_threshold` ({limit:g}%)."
    )


def too_many_hard_deletions(
    pipeline: Pipeline, summary: Summary, entities: int, aspects: int, size: Amount
) -> str | None:
    """Says why deleting these aspects of so many entities is past the limit."""
    limit = pipeline.recipe.verification.max_delete_percent
    earlier = recent(summary, summary.hard_deletions)
    entities += sum(it.entities for it in earlier)
    aspects += sum(it.aspects for it in earlier)
    if entities <= ALWAYS_DELETABLE_ENTITIES or 100 * aspects <= limit * size.aspects:
        return None
    return (
        None
        if limit >= 100
        else (
            f"{aspects:,} of {size.aspects:,} aspects would be deleted in 24 hours, which is more "
            f"than `verification.max_delete_percent` ({limit:g}%)."
        )
    )


def recent(summary: Summary, amounts: Sequence[Amount]) -> list[Amount]:
    """Picks those of the last 24 hours. The clock stands still while removals are held."""
    since = (summary.held_since or time.time()) - WINDOW_SECONDS
    return [amount for amount in amounts if amount.time > since]


def added(summary: Summary, amounts: Sequence[Amount], entities: int, aspects: int) -> list[Amount]:
    """Gives the recent amounts with one more. Those of one minute are summed."""
    kept, new = recent(summary, amounts), Amount(time.time(), entities, aspects)
    if kept and new.time - kept[-1].time < 60:
        last = kept.pop()
        new = Amount(last.time, last.entities + entities, last.aspects + aspects)
    return [*kept, new] if new.entities or new.aspects else kept


def size_before(summary: Summary) -> Amount | None:
    """Gives the size after the last complete run before those hours, or else the largest since."""
    since = recent(summary, summary.sizes)
    earlier = summary.sizes[: len(summary.sizes) - len(since)]
    return earlier[-1] if earlier else max(since, key=lambda it: it.aspects, default=None)


def with_size(summary: Summary, size: Amount) -> list[Amount]:
    """Gives the sizes that `size_before` may still need, with a new one if it differs."""
    kept = summary.sizes[-len(recent(summary, summary.sizes)) - 1 :]
    is_same = kept and (kept[-1].entities, kept[-1].aspects) == (size.entities, size.aspects)
    return kept if is_same else [*kept, size]
