"""Runs a generator in a child process, so that it works on another core than its consumer.

`multiprocessing` would run the user's script again, and a Celery worker may not use it.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

import msgspec

from metadata_assets.core.errors import Error, PermanentError, TransientError, describe

T = TypeVar("T")

_END = b""
"""This message follows the last item. After it comes the generator's error, or None."""


def read_ahead(generate: Callable[[], Iterable[T]], item_type: type[T]) -> Generator[T, None, None]:
    """Yields the items of `generate()`, each made while the one before it is used.

    `generate` is pickled, and sent through a pipe, since it may hold a password. The child ends
    with this iterator, or at its next item if we are killed.
    """
    ours, theirs = Pipe()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=theirs.fileno(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is ours to handle.
        )
    try:
        ours.send(generate)
        yield from map(msgspec.msgpack.Decoder(item_type).decode, iter(ours.recv_bytes, _END))
        error = ours.recv()
    except (EOFError, OSError):
        error = TransientError(
            f"The process that reads the source ended early, with code {child.wait()}."
        )
    finally:
        ours.close()
        child.kill()
        child.wait()
    if error:
        raise error


def _serve(parent: Connection) -> None:
    generate, error = parent.recv(), None
    try:
        for message in map(msgspec.msgpack.encode, generate()):
            parent.send_bytes(message)
    except Exception as failure:
        error = failure if isinstance(failure, Error) else PermanentError(describe(failure))
    parent.send_bytes(_END)
    parent.send(error)


if __name__ == "__main__":
    with suppress(EOFError, OSError):  # The parent is gone.
        _serve(Connection(sys.stdin.fileno()))
