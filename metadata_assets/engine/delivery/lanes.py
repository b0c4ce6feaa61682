"""Bounded queues, each with a thread that empties it. One URN always takes the same lane."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from metadata_assets.core.allocator import LARGE_BYTES, release_large_blocks
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.delivery.writes import Mode
from metadata_assets.sinks.base import Limits

PENDING_BYTES = 32 << 20
_JOIN_SECONDS = 45

Mark = tuple[int, ...]
"""How many records each lane had been given at some moment."""


@dataclass
class _Lane:
    wake: threading.Condition
    queue: list[Proposal] = field(default_factory=list)
    bytes: int = 0
    bytes_in_flight: int = 0
    due: float = 0
    """When the oldest queued record has lingered long enough."""
    given: int = 0
    done: int = 0


class Lanes:
    """Calls `send` on each lane's thread. What that raises comes back out of `put` and `drain`."""

    def __init__(
        self,
        send: Callable[[list[Proposal], Mode], None],
        limits: Limits,
        stopping: threading.Event,
    ) -> None:
        self._send, self._limits, self._stopping = send, limits, stopping
        lock = threading.RLock()
        self._progress = threading.Condition(lock)
        self._lanes = [_Lane(threading.Condition(lock)) for _ in range(limits.lanes)]
        self._threads = [
            threading.Thread(target=self._work, args=[lane], name="lane", daemon=True)
            for lane in self._lanes
        ]
        self._mode = Mode()
        self._waited_on = False
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._progress:
            self._stopping.set()
            self._wake_all()
        # A write still in flight could land after the next run's newer one.
        give_up = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, give_up - time.monotonic()))

    def put(self, records: Sequence[Proposal], mode: Mode) -> None:
        """Blocks while the queues are full."""
        if mode != self._mode:
            self.drain()
            self._mode = mode
        shares: list[list[Proposal]] = [[] for _ in self._lanes]
        for record in records:
            shares[hash(record.urn) % len(shares)].append(record)
            if len(record.value) > LARGE_BYTES:
                release_large_blocks()
        with self._progress:
            self._wait_until(self._has_room)
            for lane, share in zip(self._lanes, shares, strict=True):
                if begins := bool(share and not lane.queue):
                    lane.due = time.monotonic() + self._limits.linger_seconds
                lane.queue += share
                lane.bytes += _size(share)
                lane.given += len(share)
                if begins or self._is_due(lane):
                    lane.wake.notify()

    def mark(self) -> Mark:
        return tuple(lane.given for lane in self._lanes)

    def reached(self, mark: Mark) -> bool:
        """Says whether everything put before the mark has been sent."""
        return all(lane.done >= given for lane, given in zip(self._lanes, mark, strict=True))

    @property
    def share_sent(self) -> float:
        return sum(lane.done for lane in self._lanes) / max(1, sum(self.mark()))

    def drain(self, seconds: float | None = None) -> bool:
        """Waits for the queues to empty, and says whether they did in that time."""
        with self._progress:
            return self._wait_until(lambda: self.reached(self.mark()), seconds)

    def _has_room(self) -> bool:
        return (
            sum(len(lane.queue) for lane in self._lanes) < self._limits.pending_records
            and sum(lane.bytes + lane.bytes_in_flight for lane in self._lanes) < PENDING_BYTES
        )

    def _wait_until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """While the source waits, no lane waits to fill its batch."""
        if not condition():
            self._waited_on = True
            self._wake_all()
            self._progress.wait_for(lambda: self._failure or condition(), seconds)
            self._waited_on = False
        if self._failure:
            raise self._failure
        return condition()

    def _wake_all(self) -> None:
        for lane in self._lanes:
            lane.wake.notify()

    def _work(self, lane: _Lane) -> None:
        try:
            while batch := self._take(lane):
                self._send(batch, self._mode)
                with self._progress:
                    lane.done, lane.bytes_in_flight = lane.done + len(batch), 0
                    self._progress.notify()
                del batch
        except BaseException as error:
            with self._progress:
                self._failure = self._failure or error
                self._stopping.set()
                self._progress.notify()

    def _take(self, lane: _Lane) -> list[Proposal]:
        limits = self._limits
        with lane.wake:
            while not self._stopping.is_set() and not self._is_due(lane):
                lane.wake.wait(lane.due - time.monotonic() if lane.queue else None)
            if self._stopping.is_set():
                return []
            batch = lane.queue[: limits.batch_records]
            while (size := _size(batch)) > limits.batch_bytes and len(batch) > 1:
                del batch[max(1, len(batch) * limits.batch_bytes // size) :]
            del lane.queue[: len(batch)]
            lane.bytes, lane.bytes_in_flight = lane.bytes - size, size
            self._progress.notify()
            return batch

    def _is_due(self, lane: _Lane) -> bool:
        return bool(lane.queue) and (
            self._waited_on
            or len(lane.queue) >= self._limits.batch_records
            or lane.bytes >= self._limits.batch_bytes
            or time.monotonic() >= lane.due
        )


def _size(records: Sequence[Proposal]) -> int:
    return sum([len(record.value) for record in records])
