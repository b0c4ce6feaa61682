"""Judges from what a server holds whether the changes that it queued have arrived."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from metadata_assets.core.model import aspects, patch
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.compare import MATCHED, Verdict, compare
from metadata_assets.core.model.final_state import JoinedPatches
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.state.pending import PendingRecord

_CLOCK_SKEW_SECONDS = 60


class Reading(NamedTuple):
    """What the target holds in a record's place."""

    stored: Proposal | None
    verdict: Verdict


def since_last_whole_value(group: Sequence[PendingRecord]) -> Sequence[PendingRecord]:
    """Returns those of one key's queued changes that decide its value and its `lastObserved`."""
    whole = [place for place, entry in enumerate(group) if not entry.record.is_conditional]
    start = whole[-1] if whole else 0
    restamping = (place for place in range(start) if _is_restamped(group[place].record))
    return group[next(restamping, start) :]


def has_arrived(entries: Sequence[PendingRecord], reading: Reading) -> bool:
    """Tells whether one key's queued changes need not be sent again."""
    stored, last, changes = reading.stored, entries[-1], [entry.record for entry in entries]
    if reading.verdict.kind == MATCHED and (not stored or len(entries) == 1):
        return True
    if not stored:
        return False
    # If someone has written since, resending would undo that, whether ours was stored or not.
    is_newer = is_written_after(stored, max(1000 * last.added_at, last_observed(last.record)))
    if is_newer and not any(map(_is_restamped, changes)):
        return True
    return len(entries) > 1 and _is_result_of(changes, stored)


def _is_restamped(record: Proposal) -> bool:
    """A server stamps a generic patch as it consumes it, so it looks like a later write."""
    is_patch = record.change_type == "PATCH" and not record.syntax_error()
    return is_patch and patch.is_generic(record.json())


def _is_result_of(changes: Sequence[Proposal], stored: Proposal) -> bool:
    first = next((n for n, change in enumerate(changes) if change.change_type != "PATCH"), None)
    expected: Proposal = JoinedPatches(*stored.key, change_type="PATCH", parts=changes)
    if first is not None:
        value = None
        try:
            for change in changes[first:]:
                value = apply(change, value)
        except ValueError:
            return False  # Sending them again gives the server's reason.
        expected = Proposal(*stored.key, value or b"")
    return compare(expected, stored, server=True).kind == MATCHED


def is_written_after(stored: Proposal, millis: float) -> bool:
    """A stamp in the future comes from a wrong clock, and says nothing of when it was written."""
    return millis < last_observed(stored) <= 1000 * (time.time() + _CLOCK_SKEW_SECONDS)


def last_observed(record: Proposal) -> int:
    with suppress(ValueError, TypeError, KeyError):
        return int(aspects.loads(record.system_metadata or b"")["lastObserved"])
    return 0
