"""Waits for work that someone else is doing, for as long as it makes progress."""

import threading
import time
from collections.abc import Callable

from metadata_assets.core.errors import TransientError

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2


def wait_for_zero(
    count: Callable[[], int | None],
    patience: float,
    stopping: threading.Event | None = None,
    already_waited: float = 0,
) -> int | None:
    """Asks for the count until it is zero, is unknown, or has not fallen for `patience` seconds.

    Returns the last count.
    """
    stopping, pause, least = stopping or threading.Event(), _FIRST_PAUSE_SECONDS, None
    give_up = time.monotonic() + patience - already_waited
    while True:
        asked = time.monotonic()
        left, now = count(), time.monotonic()
        if left and least and left < least:
            give_up = now + patience
        elif not least and patience:  # However long the first count took, there is a second.
            give_up += now - asked
        if not left or now >= give_up:
            return left
        least = min(left, least or left)
        # A pause is at least as long as the count took, which leaves the other side time to work.
        if stopping.wait(min(max(pause, now - asked), give_up - now)):
            raise TransientError("The step was stopped.")
        pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
