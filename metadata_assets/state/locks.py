"""Locks that the operating system or the database frees when their process dies."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

import filelock
import sqlalchemy as sa

from metadata_assets.clients.database import database_errors
from metadata_assets.core import private
from metadata_assets.core.errors import PermanentError, TransientError

_POLL_SECONDS = 0.05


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

    def is_taken(self) -> bool:
        if free := self.acquire():
            self.release()
        return not free

    @abstractmethod
    def _attempt(self) -> bool: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def confirm(self) -> None:
        """Raises if the lock was lost since it was taken."""


class FileLock(Lock):
    """A lock on a file beside a SQLite store."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(name)
        self._path = folder / self._digest.hex()
        self._lock = filelock.FileLock(self._path, thread_local=False)

    def _attempt(self) -> bool:
        try:
            private.make_folder(self._path.parent)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise PermanentError(f"Cannot lock {self._path}: {error.strerror}.") from None
        return True

    def release(self) -> None:
        self._lock.release()

    def confirm(self) -> None:
        pass


class AdvisoryLock(Lock):
    """A lock that lives as long as one Postgres connection."""

    def __init__(self, engine: sa.Engine, name: str, place: str) -> None:
        super().__init__(name)
        self._engine, self._place = engine, place
        self._key = int.from_bytes(self._digest, signed=True)
        self._connection: sa.Connection | None = None

    def _attempt(self) -> bool:
        with database_errors(self._place):
            connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            if not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(self._key))):
                connection.close()
                return False
            # So that the server notices a machine that vanished within a minute, not two hours.
            connection.exec_driver_sql(
                "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10;"
                "SET tcp_keepalives_count = 3"
            )
        self._connection = connection
        return True

    def release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sa.exc.SQLAlchemyError):  # A dead connection holds nothing.
                connection.scalar(sa.select(sa.func.pg_advisory_unlock(self._key)))
            connection.invalidate()
            connection.close()

    def confirm(self) -> None:
        assert self._connection
        try:
            self._connection.scalar(sa.select(1))
        except sa.exc.SQLAlchemyError:
            raise TransientError(f"{self._place} dropped the lock `{self.name}`.") from None
