"""Asynchronous writes: accepted, and stored later."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tests.services.gms.messages import Proposal, Rejected

_MAX_BATCH_BYTES = 15_744_000
_BYTES_FOR_EACH = 1_000

Failures = list[tuple[Proposal, str]]


class _Waiting(NamedTuple):
    due: float
    proposal: Proposal
    done: Callable[[], None] | None


class Backlog:
    """Stands for the proposal topic and its consumer, which keeps up unless told otherwise.

    A poll takes all that waits, up to `poll_size`. One exception sends the whole poll to `failed`,
    with no retry. The chunks before the bad one are stored all the same.
    """

    def __init__(
        self, lock: threading.RLock, store: Callable[[Sequence[Proposal]], Failures]
    ) -> None:
        self.delay = 0.0  # Seconds between accepting a proposal and storing it.
        self.poll_size = 500  # 1 is the consumer that does not batch.
        self.chunk_size = 375  # Proposals in one transaction.
        self.failed: Failures = []  # The failed-proposal topic.
        self.accepted_by_rest = self.consumed_from_rest = 0
        self._lock, self._store = lock, store
        self._queue: deque[_Waiting] = deque()
        self._held = False

    def __len__(self) -> int:
        return len(self._queue)

    def hold(self) -> None:
        self._held = True

    def release(self) -> None:
        """Store everything that waits, due or not, and stop holding."""
        with self._lock:
            self._held = False
            self.step(len(self._queue))

    def step(self, count: int = 1) -> None:
        """Consume the oldest waiting proposals, even while held."""
        with self._lock:
            count = min(count, len(self._queue))
            while count:
                poll = [self._queue.popleft() for _ in range(min(count, self.poll_size))]
                count -= len(poll)
                for batch in _batches([waiting.proposal for waiting in poll]):
                    self._store_batch(batch)
                for waiting in poll:
                    if waiting.done:
                        waiting.done()
                    else:
                        self.consumed_from_rest += 1

    def accept(
        self, proposals: Sequence[Proposal], done: Sequence[Callable[[], None]] | None = None
    ) -> None:
        """Those from the broker each have a function in `done`, called once it is consumed."""
        with self._lock:
            due = time.monotonic() + self.delay
            if done is None:
                self.accepted_by_rest += len(proposals)
            callbacks = done or [None] * len(proposals)
            self._queue.extend(
                _Waiting(due, *pair) for pair in zip(proposals, callbacks, strict=True)
            )
            if self.delay:
                timer = threading.Timer(self.delay, self._consume, [due])
                timer.daemon = True
                timer.start()
            else:
                self._consume(due)

    def _consume(self, now: float) -> None:
        with self._lock:
            if not self._held:
                later = (n for n, waiting in enumerate(self._queue) if waiting.due > now)
                self.step(next(later, len(self._queue)))

    def _store_batch(self, batch: list[Proposal]) -> None:
        try:
            for start in range(0, len(batch), self.chunk_size):
                self.failed += self._store(batch[start : start + self.chunk_size])
        except Rejected as error:
            self.failed += [(proposal, str(error)) for proposal in batch]


def _batches(poll: list[Proposal]) -> Iterator[list[Proposal]]:
    batch, size = [], 0
    for proposal in poll:
        its_size = len(proposal.raw) + _BYTES_FOR_EACH
        if batch and size + its_size > _MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(proposal)
        size += its_size
    yield batch
