"""Hands records to the lanes, and saves a position only behind what the target acknowledged."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.lanes import Lanes, Mark
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.open_target import OpenTarget
from metadata_assets.engine.delivery.progress import Meter
from metadata_assets.engine.delivery.sender import Sender
from metadata_assets.engine.delivery.writes import Mode, Resend

SAVE_EVERY_SECONDS = 0.5

SavePosition = Callable[[Json], None]


class _Position(NamedTuple):
    behind: Mark
    value: Json
    save: SavePosition


class Outbox:
    """Owns the lanes, the rate limit, and the positions that wait for records before them."""

    def __init__(
        self, run: RunContext, target: OpenTarget, ledger: Ledger, stopping: threading.Event
    ) -> None:
        self._run, self._ledger, self._stopping = run, ledger, stopping
        self._rate = run.pipeline.target.config.max_records_per_second
        limits = target.first.writer.limits
        if self._rate:  # No more than a second's worth at once.
            limits = replace(limits, batch_records=min(limits.batch_records, int(self._rate) or 1))
        self._sender = Sender(target.write, ledger, limits, stopping)
        self._sample = target.first.server and target.first.server.sample
        self.lanes = Lanes(self._send, limits, stopping)
        self._positions: deque[_Position] = deque()
        self._passed: deque[tuple[int, _Position]] = deque()
        """The positions that the lanes have passed, each with the sample's count at that time."""
        self._saving_failed = False
        self._last_certain_letter = ledger.letters.last_seq()
        self.meter: Meter | None = Meter(ledger.route.stream)
        self._target, self._share_read, self._taken = target, 0.0, 0

    def put(
        self, batch: Batch, save: SavePosition | None = None, resend: Resend | None = None
    ) -> None:
        """Blocks while the lanes are full."""
        if batch.records:
            self._target.expect(batch.records)
            self.lanes.put(batch.records, Mode(batch.sync or bool(resend), resend))
        if batch.refused:
            self.drain()  # An older version's delivery must not close this letter.
            self._ledger.unreadable(batch.refused, resend)
        if save and batch.position is not None:
            self._positions.append(_Position(self.lanes.mark(), batch.position, save))
        self._share_read = batch.progress or self._share_read
        self._save_and_show_progress()

    def drain(self) -> None:
        """Waits until the lanes are empty, which may take a slow sink minutes."""
        while not self.lanes.drain(SAVE_EVERY_SECONDS):
            self._save_and_show_progress()

    def flush(self, resend: Resend | None = None) -> None:
        """Returns once every record is acknowledged or saved as a dead letter."""
        self.drain()
        self._follow_index(wait=True)
        self._sender.resolve_ambiguous_refusals()
        if self._sample:
            self._sample.resolve_doubt()
        self.save()

    @property
    def _in_doubt(self) -> bool:
        return self._sender.in_doubt or bool(self._sample and self._sample.in_doubt)

    def _follow_index(self, *, wait: bool = False) -> None:
        if self._sample:
            self._ledger.correct(*self._sample.follow_index(wait=wait))

    def _last_safe_position(self) -> _Position | None:
        """Takes the positions whose records are acknowledged and, as far as sampled, indexed."""
        sample, safe = self._sample, None
        while self._positions and self.lanes.reached(self._positions[0].behind):
            self._passed.append((sample.requests_noted if sample else 0, self._positions.popleft()))
        while self._passed and not self._in_doubt:
            if sample and not sample.is_indexed(self._passed[0][0]):
                break
            _, safe = self._passed.popleft()
        return safe

    def _save_and_show_progress(self) -> None:
        self._follow_index()
        self.save()
        if self.meter:
            self.meter.update(self._taken, self._share_read * self.lanes.share_sent)

    def _send(self, records: list[Proposal], mode: Mode) -> None:
        if self._rate:
            self._stopping.wait(self._run.state.reserve_sending_time(len(records) / self._rate))
        self._sender.send(records, mode)
        self._taken += len(records)

    def save(self) -> None:
        """Stores the ledger and the last position that is safe, in one transaction."""
        safe = self._last_safe_position()
        if self._saving_failed or not (safe or self._ledger.has_unsaved):
            return
        # Stays set if the transaction fails, so that no later checkpoint is saved.
        self._saving_failed = True
        with self._run.state.atomically():
            self._ledger.save()
            if safe:
                safe.save(safe.value)
            if safe or not self._in_doubt:
                self._last_certain_letter = self._ledger.letters.last_seq()
        self._saving_failed = False

    def save_after_error(self) -> None:
        """Keeps what did arrive, but not the letters that may be the server's fault."""
        if self._sample:
            self._ledger.correct((), self._sample.count_unindexed())
        self.save()
        if self._in_doubt:
            self._ledger.letters.opened_by(self._run.id, self._last_certain_letter).drop()
