"""Judges from what a server holds whether the changes that it queued have arrived."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from metadata_assets.core.model import aspects, patch
from metadata_assets.core.model.compare import MATCHED, Verdict, compare
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.state.pending import PendingRecord


class Reading(NamedTuple):
    """What the target holds in a record's place."""

    stored: Proposal | None
    verdict: Verdict


def since_last_whole_value(group: Sequence[PendingRecord]) -> Sequence[PendingRecord]:
    """Of one key's queued changes, those that decide its value."""
    whole = [place for place, entry in enumerate(group) if not entry.record.is_conditional]
    return group[whole[-1] if whole else 0 :]


def has_arrived(entries: Sequence[PendingRecord], reading: Reading) -> bool:
    stored, last = reading.stored, entries[-1]
    if not stored:
        return reading.verdict.kind == MATCHED
    if len(entries) == 1 and reading.verdict.kind == MATCHED:
        return True
    # Someone has written since. Resending would undo that, whether ours was stored or not.
    if _last_observed(stored) > max(1000 * last.added_at, _last_observed(last.record)):
        return True
    return len(entries) > 1 and _is_result_of([entry.record for entry in entries], stored)


def _is_result_of(changes: Sequence[Proposal], stored: Proposal) -> bool:
    with suppress(ValueError):
        value = stored.json()
        for change in changes:
            is_patch = change.change_type == "PATCH"
            value = patch.apply(change.aspect, value, change.json()) if is_patch else change.json()
        expected = Proposal.of(stored.urn, stored.aspect, value)
        return compare(expected, stored, server=True).kind == MATCHED
    return False


def _last_observed(record: Proposal) -> int:
    with suppress(ValueError, TypeError, KeyError):
        return int(aspects.loads(record.system_metadata or b"")["lastObserved"])
    return 0
