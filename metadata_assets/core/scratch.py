"""Temporary databases and folders, for working sets that must not grow in memory."""

import fcntl
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "metadata-assets-scratch-"
_SECONDS_TO_LOCK = 60


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Gives a private folder that is deleted afterwards, or after a kill by the next call."""
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(old):
            found = old.lstat()
            if found.st_uid == os.getuid() and found.st_mtime < time.time() - _SECONDS_TO_LOCK:
                shutil.rmtree(old)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        _locked(Path(folder), wait=True),
    ):
        yield Path(folder)


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def scratch_database(schema: str) -> sqlite3.Connection:
    """Opens a database that moves to disk as it grows, and is deleted when it is closed."""
    # A generator may be finished by another thread than the one that started it.
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return db
