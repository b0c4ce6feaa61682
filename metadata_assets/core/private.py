"""Makes files and folders that only their owner can read, whatever the umask."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def make_folder(path: Path) -> None:
    """Makes the folder and its missing parents. One that exists stays as it is."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def opener(path: str, flags: int) -> int:
    """The `opener` for `open`. A file that exists keeps its mode."""
    return os.open(path, flags, 0o600)


def restrict(path: Path) -> None:
    """Takes the access of others away, if the path is this user's and no link."""
    with suppress(OSError):  # It is gone, or its file system has no modes.
        found = path.lstat()
        if found.st_uid == os.getuid() and found.st_mode & 0o077 and not path.is_symlink():
            path.chmod(stat.S_IMODE(found.st_mode) & ~0o077)
