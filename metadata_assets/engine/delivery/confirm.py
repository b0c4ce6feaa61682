"""Finds out whether a server stored what it queued, by reading it back."""

from collections.abc import Callable, Sequence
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
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import log
from metadata_assets.core.waiting import wait_for_zero
from metadata_assets.engine.delivery.arrival import Reading, has_arrived, since_last_whole_value
from metadata_assets.sinks.base import CONFIRMED, ServerWriter, SinkContext
from metadata_assets.sinks.target import HOW_TO_READ, ReaderOnDemand
from metadata_assets.state.pending import PendingRecord, PendingRecords

STALLED_SECONDS = 300
"""How long a backlog that we can see may stand still."""


class NotStored(NamedTuple):
    absent: list[Proposal]
    unknown: list[Proposal]
    """Reading the target does not tell whether these arrived."""


class Confirmer:
    """Waits for a server's queue, and reads back the records that were in it."""

    def __init__(
        self,
        server: ServerWriter,
        reader: ReaderOnDemand,
        api_reader: ReaderOnDemand,
        patience: float,
        context: SinkContext,
    ) -> None:
        """`patience` is how many seconds may pass with no record arriving."""
        self.server, self.patience = server, patience
        self._reader, self._api_reader = reader, api_reader
        self._report, self._stopping = context.report, context.stopping
        self.can_read = reader.target.is_readable
        self.enabled = server.confirm and self.can_read
        self._timeseries_are_absent = False

    def warn_of_unconfirmed(self, cause: str = HOW_TO_READ) -> None:
        if self.server.confirm and CONFIRMED not in self._report.failed_checks:
            self._report.warn(
                "Some records are unconfirmed: the target took them, but may have dropped them "
                f"since, and we cannot read it to find out. {cause}",
                CONFIRMED,
            )

    def read(self, records: Sequence[Proposal]) -> list[Reading | str]:
        """Reads what the target holds for each record, or else says why that cannot be read."""
        return _read_all(self._reader, records)

    def read_from_server(self, records: Sequence[Proposal]) -> list[Reading | str]:
        """Does the same through the server that was written to, even if its database is named."""
        return _read_all(self._api_reader, records)

    def confirm(self, queued: PendingRecords, resend: Callable[[list[Proposal]], None]) -> None:
        """Waits for the queued records, and resends those that do not arrive."""
        if not (last := queued.last_seq()):
            return
        sweep = partial(self._sweep, queued, last)
        try:
            backlog_is_read = self.wait_for_backlog()
        except TransientError:
            if sweep():
                raise
            return  # The offsets that we watched are not those of the target's consumer.
        if backlog_is_read and not sweep():
            return
        # Timeseries values pass a second queue, on their way to the search index.
        is_final = backlog_is_read and not self._timeseries_are_absent
        if is_final or wait_for_zero(sweep, self.patience, self._stopping):
            sweep(resend)

    def wait_for(self, records: Sequence[Proposal]) -> NotStored:
        """Waits for these records, which were just queued."""
        absent, unknown = list(records), list[Proposal]()

        def sweep() -> int:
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
            return len(absent)

        is_final = not any(record.is_timeseries for record in records) and self.wait_for_backlog()
        wait_for_zero(sweep, 0 if is_final else self.patience, self._stopping)
        return NotStored(absent, unknown)

    def wait_for_backlog(self) -> bool:
        """Waits until the server has read all that is in its queue now. False if we cannot tell."""
        ends = {number: lag.end for number, lag in self.server.backlog().items()}

        def unread() -> int | None:
            if not (backlog := ends and self.server.backlog()):
                return None
            return sum(max(0, ends.get(n, 0) - lag.consumed) for n, lag in backlog.items())

        if left := unread():
            log.info(f"Waiting for the target to read {left:,} queued records.")
            left = wait_for_zero(unread, STALLED_SECONDS, self._stopping)
        if left:
            raise TransientError(
                f"The target has read nothing from its queue for {STALLED_SECONDS} s, and "
                f"{left:,} records wait there. Check its consumer of proposals. The next run "
                "confirms what this one sent."
            )
        return left is not None

    def _sweep(
        self,
        queued: PendingRecords,
        last_seq: int,
        resend: Callable[[list[Proposal]], None] | None = None,
    ) -> int:
        """Forgets the records that have arrived, and counts the others. `resend` gets those."""
        absent, counts, self._timeseries_are_absent = 0, self._report.delivery, False
        for page in queued.pages(last_seq):
            stored: list[PendingRecord] = []
            unreadable: list[PendingRecord] = []
            missing: list[PendingRecord] = []
            changes = [since_last_whole_value(group) for group in page]
            readings = self.read([entries[-1].record for entries in changes])
            for group, entries, reading in zip(page, changes, readings, strict=True):
                if isinstance(reading, str):
                    self.warn_of_unconfirmed(reading)
                    unreadable += group
                elif has_arrived(entries, reading):
                    stored += group
                else:
                    missing += entries
                    stored += group[: -len(entries)]
            if resend and missing:
                resend([entry.record for entry in sorted(missing, key=lambda it: it.seq)])
            queued.remove([*stored, *unreadable, *(missing if resend else ())])
            counts.written += len(stored)
            counts.unconfirmed += len(unreadable)
            absent += len(missing)
            self._timeseries_are_absent |= any(entry.record.is_timeseries for entry in missing)
        return absent


def _read_all(reader: ReaderOnDemand, records: Sequence[Proposal]) -> list[Reading | str]:
    try:
        target = reader.get()
    except PermanentError as error:
        return [str(error)] * len(records)
    if len(records) <= target.batch_records:
        return _read(target, records)
    with ThreadPoolExecutor(target.threads) as pool:
        parts = pool.map(partial(_read, target), chunks(records, target.batch_records))
        return [reading for part in parts for reading in part]


def _read(target: AspectReader, records: Sequence[Proposal]) -> list[Reading | str]:
    try:
        stored = list(target.read([it for it in records if it.is_timeseries or not is_event(it)]))
    except PermanentError as error:
        return _read_by_type(target, records, error)
    found = {(it.urn, it.aspect, event_id(it)): it for it in stored}
    readings: list[Reading | str] = []
    for record in records:
        if record.is_timeseries and not target.reads_timeseries:
            readings.append("For timeseries values, name the target's server in `datahub_api`.")
        elif is_event(record) and not record.is_timeseries:
            readings.append("Timeseries values of a custom model cannot be read back.")
        else:
            theirs = found.get((record.urn, record.aspect, event_id(record)))
            readings.append(Reading(theirs, compare(record, theirs, server=True)))
    return readings


def _read_by_type(
    target: AspectReader, records: Sequence[Proposal], error: PermanentError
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
