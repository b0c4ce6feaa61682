"""Locks that the operating system or the database frees when their process dies."""

import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from metadata_assets.clients.database import database_errors
from metadata_assets.core import private
from metadata_assets.core.errors import PermanentError, TransientError

_POLL_SECONDS = 0.05

# The server must not end the idle transaction, and should notice a machine that vanished within a
# minute, not two hours. Not every version has each setting.
_SETTINGS = sa.text(
    "SELECT set_config(name, wanted, true) FROM pg_settings JOIN (VALUES "
    "('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'), "
    "('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), "
    "('tcp_keepalives_count', '3')) AS ours (name, wanted) USING (name)"
)
_HOLDERS = sa.text(
    "SELECT pid = pg_backend_pid() FROM pg_locks WHERE locktype = 'advisory' AND granted "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
    "AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = :key"
)


class Lock(ABC):
    """A lock that one process at a time can hold."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._digest = blake2b(name.encode(errors="replace"), digest_size=8).digest()

    def acquire(self, timeout: float = 0) -> bool:
        give_up = time.monotonic() + timeout
        while not self._attempt():
            if time.monotonic() >= give_up:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    @contextmanager
    def held(self, timeout: float) -> Iterator[None]:
        if not self.acquire(timeout):
            raise TransientError(f"Another process holds the lock `{self.name}`.")
        try:
            yield
        finally:
            self.release()

    @abstractmethod
    def is_taken(self) -> bool: ...

    @abstractmethod
    def _attempt(self) -> bool: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def confirm(self) -> None:
        """Raises if the lock was lost since it was taken."""


class FileLock(Lock):
    """A lock on a file beside a SQLite store. The file goes with it, unless a kill ends it."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(name)
        self._path = folder / self._digest.hex()
        self._file: IO[bytes] | None = None

    def is_taken(self) -> bool:
        with self._errors():
            try:
                with self._path.open("rb") as file:  # Two who only look do not see each other.
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except FileNotFoundError:
                pass
        return False

    def _attempt(self) -> bool:
        with self._errors():
            private.make_folder(self._path.parent)
            self._file = _locked(self._path)
        return bool(self._file)

    def release(self) -> None:
        file, self._file = self._file, None
        if file:
            with file, suppress(OSError):
                self._path.unlink()

    def confirm(self) -> None:
        pass

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PermanentError(f"Cannot lock {self._path}: {error.strerror}.") from None


def remove_free_files(folder: Path) -> None:
    """Removes the files of the locks that died with their processes."""
    for path in folder.glob("*"):
        if file := _locked(path):
            with file:
                path.unlink()


def _locked(path: Path) -> IO[bytes] | None:
    while True:
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed it since we opened it.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
        except BlockingIOError:
            file.close()
            return None
        file.close()


class AdvisoryLock(Lock):
    """A lock that lives as long as one open Postgres transaction.

    A pooler may pass a session on to another client, but never a transaction. This one writes
    nothing and keeps no snapshot, so it does not hold back a vacuum.
    """

    def __init__(self, engine: sa.Engine, name: str, place: str) -> None:
        super().__init__(name)
        self._engine, self._place = engine, place
        self._key = int.from_bytes(self._digest, signed=True)
        self._connection: sa.Connection | None = None

    def is_taken(self) -> bool:
        with database_errors(self._place), self._engine.connect() as connection:
            return connection.scalar(_HOLDERS, {"key": self._key}) is not None

    def _attempt(self) -> bool:
        with database_errors(self._place), ExitStack() as unless_held:
            connection = unless_held.enter_context(self._engine.connect())
            connection.execution_options(isolation_level="READ COMMITTED")
            if not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(self._key))):
                return False
            connection.execute(_SETTINGS)
            unless_held.pop_all()
        self._connection = connection
        return True

    def release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sa.exc.SQLAlchemyError):  # A dead connection holds nothing.
                connection.rollback()
            connection.invalidate()
            connection.close()

    def confirm(self) -> None:
        assert self._connection
        with suppress(sa.exc.SQLAlchemyError):
            if self._connection.scalar(_HOLDERS, {"key": self._key}):
                return
        raise TransientError(f"{self._place} dropped the lock `{self.name}`.")
