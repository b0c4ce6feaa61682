"""An open sink with its lanes. Positions are saved only behind what it has acknowledged."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.compare import DIFFERENT, MISSING
from metadata_assets.core.model.proposal import MAX_RECORD_BYTES, Batch, Proposal, Refusal, content
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.earlier_values import EarlierValues
from metadata_assets.engine.delivery.lanes import Lanes, Mark
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.progress import Meter
from metadata_assets.engine.delivery.sender import Sender
from metadata_assets.sinks.base import BatchRefused, ServerWriter, Writer
from metadata_assets.state import dead_letters, rate
from metadata_assets.state.checkpoints import Route

SAVE_EVERY_SECONDS = 0.5

SavePosition = Callable[[sa.Connection, Json], None]

_DROPPED_URN = (
    "The server answered 200 and did not store it. With STRICT_URN_VALIDATION_ENABLED it drops a "
    "URN that has a raw comma or parenthesis in a name. Percent-encode those."
)
_DROPPED_BY_INDEX = (
    "The server answered 200 and did not index this timeseries value. It may not fit the server's "
    "model: see the log of its consumer of change logs."
)
_DROPPED_BY_CONSUMER = (
    "The target read it from its topic and did not store it. Its reason is on the topic "
    "FailedMetadataChangeProposal_v1, or set `rest_fallback` to be told."
)


class _Position(NamedTuple):
    behind: Mark
    value: Json
    save: SavePosition


class Outbox:
    def __init__(
        self,
        run: Run,
        route: Route,
        writer: Writer,
        ledger: Ledger,
        confirmer: Confirmer | None,
        earlier_values: EarlierValues,
        stopping: threading.Event,
    ) -> None:
        """A `ServerWriter` comes with a confirmer."""
        self._store, self._run_id, self._route = run.store, run.id, route
        self._writer, self._ledger, self._confirmer = writer, ledger, confirmer
        self._server = writer if isinstance(writer, ServerWriter) else None
        self._earlier_values, self._stopping, self._resending = earlier_values, stopping, False
        self._rate = run.pipeline.recipe.sink.config.max_records_per_second
        limits = writer.limits
        if self._rate:  # No more than a second's worth at once.
            limits = replace(limits, batch_records=min(limits.batch_records, int(self._rate) or 1))
        self._sender = Sender(self._write, ledger, limits, stopping)
        self.lanes = Lanes(self._send, limits, stopping)
        self._positions: deque[_Position] = deque()
        self._saving_failed = False
        with run.store.transaction() as connection:
            self._last_certain_letter = dead_letters.last_seq(connection)
        self._meter, self._share_read, self._taken = Meter(route.stream), 0.0, 0
        self.shows_progress = True

    def put(self, batch: Batch, save_position: SavePosition | None = None) -> None:
        """Blocks while the lanes are full."""
        records, refused = batch.records, batch.refused
        if self._server and any(len(record.value) > MAX_RECORD_BYTES for record in records):
            refused = [
                *refused,
                *(_too_large(r) for r in records if len(r.value) > MAX_RECORD_BYTES),
            ]
            records = [record for record in records if len(record.value) <= MAX_RECORD_BYTES]
        if records:
            self.lanes.put(records, sync=batch.sync or self._resending)
        if refused:
            self.drain()  # An older version's delivery must not close this letter.
            self._ledger.unreadable(refused)
        if save_position and batch.position is not None:
            self._positions.append(_Position(self.lanes.mark(), batch.position, save_position))
        self._share_read = batch.progress or self._share_read
        self._save_and_show_progress()

    def drain(self) -> None:
        """A slow sink may take minutes over what is in the lanes."""
        while not self.lanes.drain(SAVE_EVERY_SECONDS):
            self._save_and_show_progress()

    def flush(self) -> None:
        """Returns once every record is acknowledged or saved as a dead letter."""
        self.drain()
        self._sender.resolve_ambiguous_refusals()
        self.save()

    @contextmanager
    def resending(self) -> Iterator[None]:
        """For records that were sent before and not stored. They go past the server's queue, where
        a bad one would cost other records, and other producers' too."""
        if self._resending:
            yield
            return
        self.flush()
        self._resending = True
        try:
            with self._ledger.resending(), self._sender.resending():
                yield
                self.flush()
        finally:
            self._resending = False

    def _save_and_show_progress(self) -> None:
        self.save()
        if self.shows_progress:
            self._meter.update(self._taken, self._share_read * self.lanes.share_sent)

    def _send(self, records: list[Proposal], sync: bool) -> None:
        if self._rate:
            seconds = len(records) / self._rate
            self._stopping.wait(rate.reserve(self._store, self._route.pipeline, seconds))
        self._earlier_values.keep(records)
        self._sender.send(records, sync)
        self._taken += len(records)

    def _write(self, records: Sequence[Proposal], sync: bool) -> None:
        server, confirmer = self._server, self._confirmer
        if server and confirmer:
            refused, queued = self._write_to_server(server, confirmer, records, sync)
        else:
            refused, queued = self._writer.write(records, sync=sync), ()
        if len(refused) < len(records):
            self._sender.note_accepted(records[0])
        # A resend has been read back already.
        kept = queued if confirmer and confirmer.enabled and not self._resending else ()
        self._ledger.settle(records, refused, queued=len(queued), awaiting=kept)
        if confirmer and queued and not kept:
            confirmer.count_unconfirmed(len(queued))

    def _write_to_server(
        self, server: ServerWriter, confirmer: Confirmer, records: Sequence[Proposal], sync: bool
    ) -> tuple[Sequence[Refusal], Sequence[Proposal]]:
        """Returns the refusals, and the records that are not known to be stored."""
        past_queue = self._resending and server.can_write_synchronously
        refused = server.store(records) if past_queue else server.write(records, sync=sync)
        if contents := {content(refusal.record) for refusal in refused}:
            records = [record for record in records if content(record) not in contents]
        if past_queue:
            queued = server.queued([it for it in records if it.is_timeseries], sync=False)
        else:
            queued = server.queued(records, sync=sync)
        if queued and self._resending and confirmer.enabled:
            absent, queued = confirmer.wait_for(queued)
            if absent and not past_queue:  # One bad record takes the others with it.
                raise BatchRefused(_DROPPED_BY_CONSUMER)
            refused = [*refused, *(Refusal(record, _DROPPED_BY_INDEX) for record in absent)]
        if len(queued) == len(records):
            return refused, queued
        if skipped := {content(it) for it in (*queued, *(refusal.record for refusal in refused))}:
            records = [record for record in records if content(record) not in skipped]
        dropped, unknown = _read_back_odd_urns(confirmer, records)
        return [*refused, *dropped], [*queued, *unknown]

    def save(self) -> None:
        """Store the ledger and the last position that is safe, in one transaction."""
        safe = None
        while self._positions and self.lanes.reached(self._positions[0].behind):
            if self._sender.in_doubt:
                break
            safe = self._positions.popleft()
        if self._saving_failed or not (safe or self._ledger.has_unsaved):
            return
        # Stays set if the transaction fails, so that no later checkpoint is saved.
        self._saving_failed = True
        with self._store.transaction() as connection:
            self._ledger.save(connection)
            if safe:
                safe.save(connection, safe.value)
            if safe or not self._sender.in_doubt:
                self._last_certain_letter = dead_letters.last_seq(connection)
        self._saving_failed = False

    def save_after_error(self) -> None:
        """Keep what did arrive, but not the letters that may be the server's fault."""
        self.save()
        if self._sender.in_doubt:
            with self._store.transaction() as connection:
                after = self._last_certain_letter
                dead_letters.drop_opened_after(connection, self._route, self._run_id, after)


def _too_large(record: Proposal) -> Refusal:
    """Its letter is kept without the value, which the source still has."""
    reason = f"It has {len(record.value):,} bytes, and a server takes {MAX_RECORD_BYTES:,} at most."
    return Refusal(Proposal(record.urn, record.aspect, origin=record.origin), reason)


def _read_back_odd_urns(
    confirmer: Confirmer, records: Sequence[Proposal]
) -> tuple[list[Refusal], list[Proposal]]:
    """A strict server drops some URNs with a 200, and a lenient one stores them.

    Returns those that were dropped, and those that cannot be read.
    """
    odd = [it for it in records if urn.needs_lenient_server(it.urn) and it.change_type != "DELETE"]
    if not odd:
        return [], []
    # A timeseries value shows only once it is indexed, but its write makes the key at once.
    proofs = [
        Proposal(it.urn, aspects.key_aspect(it.entity_type)) if it.is_timeseries else it
        for it in odd
    ]
    refused, unknown = [], []
    for record, reading in zip(odd, confirmer.read(proofs), strict=True):
        if isinstance(reading, str):
            unknown.append(record)
        elif not reading.stored or (
            reading.verdict.kind in (MISSING, DIFFERENT) and not record.is_conditional
        ):
            refused.append(Refusal(record, _DROPPED_URN))
    return refused, unknown
