"""Sets the process up for the command line: garbage collection, threads, output and signals."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def prepare_process() -> None:
    gc.set_threshold(50_000)  # A page of records would otherwise start many collections.
    atexit.register(gc.freeze)
    sys.setswitchinterval(0.001)  # A thread that reads ahead waits this long after each packet.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    _stop_on_signals()


def _stop_on_signals() -> None:
    """Makes SIGTERM and SIGHUP stop a command as Ctrl+C does, which is by SIGINT."""

    def interrupt(*_: object) -> None:
        signal.raise_signal(signal.SIGINT)

    # A script's background job starts with SIGINT ignored, and our children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        signal.signal(signal.SIGHUP, interrupt)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses garbage collection while lasting objects are made, and has later ones skip them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
