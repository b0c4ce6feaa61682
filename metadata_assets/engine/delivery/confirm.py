"""Finds out whether a server stored what it queued, by reading it back."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model.compare import (
    DIFFERENT,
    FIELDS_DROPPED,
    MISSING,
    compare,
)
from metadata_assets.core.model.proposal import Proposal, event_id, is_event
from metadata_assets.core.model.report import log
from metadata_assets.engine.delivery.arrival import Reading, has_arrived, since_last_whole_value
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sinks.base import CONFIRMED, ServerWriter, SinkContext
from metadata_assets.sinks.target import HOW_TO_READ, Target, TargetOnDemand, is_readable
from metadata_assets.state.pending import PendingRecord, PendingRecords

UNCONFIRMED = "unconfirmed"
STALLED_SECONDS = 300
"""How long a backlog that we can see may stand still."""
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2


class NotStored(NamedTuple):
    absent: list[Proposal]
    unknown: list[Proposal]
    """Reading the target does not tell whether these arrived."""


class _Sweep(NamedTuple):
    arrived: int
    absent: int
    absent_timeseries: bool = False


class Confirmer:
    def __init__(
        self, pipeline: Pipeline, target: TargetOnDemand, server: ServerWriter, step: SinkContext
    ) -> None:
        self._target, self._server = target, server
        self._report, self._stopping = step.report, step.stopping
        self._patience = pipeline.recipe.verification.wait_seconds
        self.enabled = server.confirm and is_readable(pipeline)
        step.report.sink.start(UNCONFIRMED)

    def count_unconfirmed(self, count: int, cause: str | None = None) -> None:
        """For records that cannot be read back, by default because no way is configured."""
        self._report.sink.add(UNCONFIRMED, count)
        if self._server.confirm and CONFIRMED not in self._report.failed_checks:
            self._report.warn(
                "Some records are unconfirmed: the target took them, but may have dropped them "
                f"since, and we cannot read it to find out. {cause or HOW_TO_READ}",
                CONFIRMED,
            )

    def read(self, records: Sequence[Proposal]) -> list[Reading | str]:
        """For each record, what the target holds, or else why that cannot be read."""
        try:
            target = self._target.get()
        except PermanentError as error:
            return [str(error)] * len(records)
        with ThreadPoolExecutor(target.threads) as pool:
            parts = pool.map(partial(_read, target), chunks(records, target.batch_records))
            return [reading for part in parts for reading in part]

    def confirm(
        self,
        queued: PendingRecords,
        on_stored: Callable[[int], None],
        resend: Callable[[list[Proposal]], None],
    ) -> None:
        """Wait for the queued records, and resend those that do not arrive."""
        if not (last := queued.last_seq()):
            return
        sweep = partial(self._sweep, queued, last, on_stored)
        try:
            visible = self.wait_for_backlog()
        except TransientError:
            if sweep().absent:
                raise
            return  # The offsets that we watched are not those of the target's consumer.
        # Timeseries values pass a second queue, on their way to the search index.
        if (visible and not sweep().absent_timeseries) or self._wait_for_arrivals(sweep):
            sweep(resend)

    def wait_for(self, records: Sequence[Proposal]) -> NotStored:
        """Wait for these records, which were just queued."""
        absent, unknown = list(records), list[Proposal]()

        def sweep() -> _Sweep:
            waiting = absent.copy()
            absent.clear()
            for record, reading in zip(waiting, self.read(waiting), strict=True):
                if isinstance(reading, str):
                    unknown.append(record)
                elif reading.verdict.kind in (MISSING, DIFFERENT):
                    absent.append(record)
                # An older model may have trimmed it, or this may be the value from before it.
                elif reading.verdict.kind == FIELDS_DROPPED and not record.is_timeseries:
                    unknown.append(record)
            return _Sweep(len(waiting) - len(absent), len(absent))

        if not any(record.is_timeseries for record in records) and self.wait_for_backlog():
            sweep()
        else:
            self._wait_for_arrivals(sweep)
        return NotStored(absent, unknown)

    def wait_for_backlog(self) -> bool:
        """Wait until the server has read all that is in its queue now. False if we cannot tell."""
        ends = {number: lag.end for number, lag in self._server.backlog().items()}
        least, moved, pauses = None, time.monotonic(), self._pauses()
        while ends and (backlog := self._server.backlog()):
            left = sum(max(0, ends.get(n, 0) - lag.consumed) for n, lag in backlog.items())
            if not left:
                return True
            if least is None:
                log.info(f"Waiting for the target to read {left:,} queued records.")
            if least is None or left < least:
                least, moved = left, time.monotonic()
            elif time.monotonic() - moved > STALLED_SECONDS:
                raise TransientError(
                    f"The target has read nothing from its queue for {STALLED_SECONDS} s, and "
                    f"{left:,} records wait there. Check its consumer of proposals. The next run "
                    "confirms what this one sent."
                )
            self._sleep(next(pauses))
        return False

    def _wait_for_arrivals(self, sweep: Callable[[], _Sweep]) -> bool:
        """Until `wait_seconds` pass with no record arriving. Returns whether any is absent."""
        give_up, pauses = time.monotonic() + self._patience, self._pauses()
        while True:
            began = time.monotonic()
            arrived, absent, _ = sweep()
            now = time.monotonic()
            if arrived:
                give_up = now + self._patience
            if not absent or now >= give_up:
                return bool(absent)
            # At least as long as the reading took, so that it leaves the server time to write.
            self._sleep(min(max(next(pauses), now - began), give_up - now))

    def _sweep(
        self,
        queued: PendingRecords,
        last_seq: int,
        on_stored: Callable[[int], None],
        resend: Callable[[list[Proposal]], None] | None = None,
    ) -> _Sweep:
        """Forget the records that have arrived, and with `resend` also the others."""
        arrived, absent, absent_timeseries = 0, 0, False
        for page in queued.pages(last_seq):
            stored: list[PendingRecord] = []
            unreadable: list[PendingRecord] = []
            missing: list[PendingRecord] = []
            changes = [since_last_whole_value(group) for group in page]
            readings = self.read([entries[-1].record for entries in changes])
            for group, entries, reading in zip(page, changes, readings, strict=True):
                if isinstance(reading, str):
                    self.count_unconfirmed(len(group), reading)
                    unreadable += group
                elif has_arrived(entries, reading):
                    stored += group
                else:
                    missing += entries
                    stored += group[: -len(entries)]
            if resend and missing:
                resend([entry.record for entry in sorted(missing, key=lambda it: it.seq)])
            queued.remove([*stored, *unreadable, *(missing if resend else ())])
            on_stored(len(stored))
            arrived, absent = arrived + len(stored), absent + len(missing)
            absent_timeseries |= any(entry.record.is_timeseries for entry in missing)
        return _Sweep(arrived, absent, absent_timeseries)

    def _pauses(self) -> Iterator[float]:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            yield pause
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    def _sleep(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise TransientError("The step was stopped.")


def _read(target: Target, records: Sequence[Proposal]) -> list[Reading | str]:
    versioned = [record for record in records if not is_event(record)]
    events = [record for record in records if record.is_timeseries]
    try:
        stored = target.versioned(versioned) if versioned else []
        stored += target.timeseries(events) if events and target.timeseries else []
    except PermanentError as error:
        return _read_by_type(target, records, error)
    found = {(it.urn, it.aspect, event_id(it)): it for it in stored}
    readings: list[Reading | str] = []
    for record in records:
        if record.is_timeseries and not target.timeseries:
            readings.append("For timeseries values, name the target's server in `datahub_api`.")
        elif is_event(record) and not record.is_timeseries:
            readings.append("Timeseries values of a custom model cannot be read back.")
        else:
            theirs = found.get((record.urn, record.aspect, event_id(record)))
            readings.append(Reading(theirs, compare(record, theirs, server=True)))
    return readings


def _read_by_type(
    target: Target, records: Sequence[Proposal], error: PermanentError
) -> list[Reading | str]:
    """The right to read goes by entity type, and one forbidden type fails a whole request."""
    types = {record.entity_type for record in records}
    if len(types) == 1:
        return [f"The token needs the privilege to read them: {error}"] * len(records)
    readings = {
        name: iter(_read(target, [it for it in records if it.entity_type == name]))
        for name in types
    }
    return [next(readings[record.entity_type]) for record in records]
