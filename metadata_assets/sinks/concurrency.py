"""Keeps fewer requests in flight while a server's answers slow down."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SLOW_SECONDS = 1.0
"""A quicker answer never counts as slow."""
_SLOW_FACTOR = 3
_FIRST_LIMIT = 4


class ConcurrencyLimit:
    """Halves on a slow answer, and grows again by one for each round of quick ones.

    It starts low and doubles, so that the usual latency is learnt from a server at rest.
    """

    def __init__(
        self, most: int, timeout: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.limit: float = min(most, _FIRST_LIMIT)
        self.slowdowns = 0
        self._most, self._too_slow, self._clock = most, timeout / 2, clock
        self._usual = float("inf")
        """The least that a full batch has taken, or would have."""
        self._in_flight, self._lowered_at = 0, float("-inf")
        self._freed = threading.Condition()

    @contextmanager
    def request(self, share_of_batch: float) -> Iterator[Callable[[], None]]:
        """Waits for a turn. Call what it gives if the server did the work, and did not refuse."""
        with self._freed:
            self._freed.wait_for(lambda: self._in_flight < int(self.limit))
            self._in_flight += 1
        began = self._clock()
        try:
            yield lambda: self._learn(began, share_of_batch)
        finally:
            with self._freed:
                self._in_flight -= 1
                self._freed.notify(int(self.limit) - self._in_flight)

    def _learn(self, began: float, share_of_batch: float) -> None:
        with self._freed:
            now = self._clock()
            seconds = now - began
            self._usual = min(self._usual, seconds / share_of_batch)
            if seconds <= max(SLOW_SECONDS, min(_SLOW_FACTOR * self._usual, self._too_slow)):
                self.limit = min(self._most, self.limit + (1 / self.limit if self.slowdowns else 1))
            elif began < self._lowered_at:
                pass  # It was sent under the higher limit.
            elif self.limit < 2:  # It was alone, so this is the server's usual speed now.
                self._usual = seconds / share_of_batch
            else:
                self.limit, self._lowered_at = self.limit / 2, now
                self.slowdowns += 1
