"""The files that hold a recipe's inline keys, in a private folder for each process.

A process locks its folder for as long as it lives. So a folder that is not locked was abandoned.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

_PREFIX = "metadata-assets-keys-"
_saved: dict[str, Path] = {}
_saving = threading.Lock()


def save(text: str) -> str:
    """Gives the path of this process's one file with this text."""
    with _saving:
        if text not in _saved or not _saved[text].exists():
            while not _own_folder().exists():  # It was cleared before it was locked, or as old.
                _own_folder.cache_clear()
            descriptor, name = tempfile.mkstemp(dir=_own_folder())
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            _saved[text] = Path(name)
        return str(_saved[text])


def clear_abandoned() -> None:
    """Removes the keys that killed processes of this user have left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid == os.getuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


@cache
def _own_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    with suppress(FileNotFoundError):
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
