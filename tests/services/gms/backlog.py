"""Asynchronous writes: accepted, and stored later."""

import threading
import time
from collections import deque
from collections.abc import Sequence

from tests.services.gms.messages import Proposal, Rejected
from tests.services.gms.store import Store


class Backlog:
    """Stands for the proposal topic and its consumer, which keeps up unless told otherwise."""

    def __init__(self, store: Store) -> None:
        self.delay = 0.0  # Seconds between accepting a proposal and storing it.
        self.failed: list[tuple[Proposal, str]] = []  # The failed-proposal topic.
        self._store = store
        self._queue: deque[tuple[float, Proposal]] = deque()
        self._held = False

    def __len__(self) -> int:
        return len(self._queue)

    def hold(self) -> None:
        self._held = True

    def release(self) -> None:
        """Store everything that waits, due or not, and stop holding."""
        with self._store.lock:
            self._held = False
            self.step(len(self._queue))

    def step(self, count: int = 1) -> None:
        """Store the oldest waiting proposals, even while held."""
        with self._store.lock:
            for _ in range(min(count, len(self._queue))):
                _, proposal = self._queue.popleft()
                try:
                    self._store.write([proposal])
                except Rejected as error:
                    self.failed.append((proposal, str(error)))

    def accept(self, proposals: Sequence[Proposal]) -> None:
        due = time.monotonic() + self.delay
        self._queue.extend((due, proposal) for proposal in proposals)
        if self.delay:
            timer = threading.Timer(self.delay, self._consume, [due])
            timer.daemon = True
            timer.start()
        else:
            self._consume(due)

    def _consume(self, now: float) -> None:
        with self._store.lock:
            while self._queue and not self._held and self._queue[0][0] <= now:
                self.step()
