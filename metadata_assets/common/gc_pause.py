"""Keeps the garbage collector out of the command line's start-up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For imports, whose many objects stay until the end: no collection need ever look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
