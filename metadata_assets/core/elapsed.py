"""The age of a stored time."""

import time


def seconds_since(stored: float) -> float:
    """A time in the future is from a clock that was ahead, and must not stay recent until then."""
    return abs(time.time() - stored)
