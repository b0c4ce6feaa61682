"""Opens the catalog's file. DuckDB allows one process at a time, so they take turns."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import filelock
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import index, tables
from metadata_assets.core import private
from metadata_assets.core.errors import PermanentError, TransientError, UsageError

LOCK_TIMEOUT_SECONDS = 600.0
_POLL_SECONDS = 0.01

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# A new file can be read by any DuckDB from 1.0 on, such as the official client's.
_PORTABLE = {"storage_compatibility_version": "v1.0.0"}
_OFFICIAL_INDEX = "aspect_idx"

_ids = dict[Path, tuple[tuple[int, int, int], str | None]]()
_read_only_turns = dict[Path, threading.Lock]()


@dataclass(frozen=True)
class CatalogFile:
    """The path of a catalog, with the ways to open it for reading or writing."""

    path: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    """DuckDB settings."""
    stopping: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def at(cls, file: str | os.PathLike[str], **fields: Any) -> "CatalogFile":
        return cls(Path(file).expanduser().resolve(), **fields)

    @property
    def exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def prepare(self) -> None:
        """Makes the file if there is none, and indexes it if it needs that."""
        with self.catalog_errors():
            private.make_folder(self.path.parent)
            with self._locked():
                if not self.exists:
                    self._create()
                self._bring_up_to_date()

    def try_options(self) -> None:
        with self.catalog_errors():
            duckdb.connect(config={**self.options, **_OFFLINE}).close()

    def stored_id(self) -> str | None:
        """Returns the random id that tells this catalog from an earlier one at the same path.

        A run asks often, and opening takes 20 ms, so it is read again only if the file changed.
        """
        if not self.exists:
            return None
        with self.catalog_errors():
            stat = self.path.stat()
            version = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
            seen, found = _ids.get(self.path, (None, None))
            if seen != version or not found:
                with self._locked(), self._connect(read_only=True) as db:
                    found = _settings(db).get("id")
                _ids[self.path] = version, found
        return found

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        if not self.exists:
            raise UsageError(
                f"There is no catalog at {self.path}. Name another file, or fill this one: "
                "run a recipe with the sink `datahub-lite`."
            )
        with self.catalog_errors(), self._locked(), self._open(read_only=True) as db:
            yield db

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """Opens one transaction, which is on disk when the block ends."""
        if not self.exists:
            raise PermanentError(f"The catalog {self.path} was removed while it was in use.")
        commit_id = uuid.uuid4().hex
        with self.catalog_errors(), self._locked():
            try:
                with self._open(read_only=False) as db:
                    db.begin()
                    yield db
                    db.execute(
                        "UPDATE catalog_setting SET value = ? WHERE name = 'commit'", [commit_id]
                    )
                    db.commit()
            except duckdb.FatalException:
                # A commit can be on disk although its checkpoint failed, as for lack of memory.
                if self._last_commit() != commit_id:
                    raise

    def _last_commit(self) -> str | None:
        """Opens the file with no memory limit, which also completes a checkpoint."""
        options = {name: value for name, value in self.options.items() if name != "memory_limit"}
        with CatalogFile(self.path, options, self.stopping)._connect(read_only=False) as db:
            return _settings(db).get("commit")

    def is_awaited(self) -> bool:
        """Tells whether a run or a reader may be waiting for its turn."""
        if not os.access(self.path.parent, os.W_OK):
            return True  # We cannot see the queue, and another user may be able to write.
        try:
            with filelock.FileLock(f"{self.path}.queue", blocking=False):
                return False
        except filelock.Timeout:
            return True

    def _open(self, *, read_only: bool) -> Connection:
        with contextlib.ExitStack() as closing:
            db = closing.enter_context(self._connect(read_only=read_only))
            is_usable = self._is_up_to_date(db)
            if not is_usable and read_only and not self._is_writable() and _settings(db):
                index.rebuild(db, temporary=True)  # An earlier release wrote it.
                is_usable = True
            if is_usable:
                closing.pop_all()
                return db
        self._bring_up_to_date()
        return self._connect(read_only=read_only)

    def _is_writable(self) -> bool:
        return os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)

    def _is_up_to_date(self, db: Connection) -> bool:
        settings = _settings(db)
        if int(settings.get("format", 0)) > tables.FORMAT:
            raise PermanentError(
                f"{self.path} was written by a newer metadata-assets (format {settings['format']}; "
                f"this release knows {tables.FORMAT}). Upgrade metadata-assets."
            )
        # The official client makes its index whenever it opens a file to write, and we drop it.
        # So where it exists, there may be aspects that our tables have not seen.
        official_index = db.execute(f"FROM duckdb_indexes() WHERE index_name = '{_OFFICIAL_INDEX}'")
        return not official_index.fetchall() and settings.get("index") == str(tables.INDEX_FORMAT)

    def _bring_up_to_date(self) -> None:
        with self._connect(read_only=False) as db:
            if self._is_up_to_date(db):
                return
            names = {name for (name,) in db.execute("SHOW TABLES").fetchall()}
            if names and "metadata_aspect_v2" not in names:
                raise UsageError(f"{self.path} is a DuckDB file but no catalog. Name another file.")
            _set_up(db)

    def _create(self) -> None:
        """Builds the file under another name and renames it, so that a kill leaves no part."""
        draft = CatalogFile(self.path.with_name(f".{self.path.name}.draft"), self.options)
        for leftover in (draft.path, f"{draft.path}.wal", f"{self.path}.wal"):
            Path(leftover).unlink(missing_ok=True)
        with draft._connect(read_only=False) as db:
            _set_up(db)
        private.restrict(draft.path)
        draft.path.replace(self.path)

    def _connect(self, *, read_only: bool) -> Connection:
        if self.exists:
            _require_duckdb_file(self.path)
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            try:
                return duckdb.connect(
                    self.path, read_only, {**_PORTABLE, **self.options, **_OFFLINE}
                )
            except duckdb.IOException as error:
                # A program that ignores our lock, such as DuckDB's shell, has the file open.
                if not any(sign in str(error) for sign in ("set lock", "already open")):
                    raise
                self._wait(deadline, str(error))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds the file's lock.

        A second lock is held while waiting for it. A busy writer therefore cannot take the file
        again ahead of a process that is waiting.
        """
        if self.path.is_dir():
            raise UsageError(f"{self.path} is a folder. Name the catalog's file.")
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        with contextlib.ExitStack() as held:
            if os.access(self.path.parent, os.W_OK):
                with self._lock("queue", deadline):
                    held.enter_context(self._lock("lock", deadline))
            else:
                # No lock file can be made. Our threads still take turns, since DuckDB refuses
                # a second connection with other settings.
                turn = _read_only_turns.setdefault(self.path, threading.Lock())
                while not turn.acquire(timeout=_POLL_SECONDS):
                    self._wait(deadline, "Another reader holds it.")
                held.callback(turn.release)
            yield

    def _lock(self, suffix: str, deadline: float) -> contextlib.AbstractContextManager[Any]:
        # The server releases it in another thread than the one that took it.
        lock = filelock.FileLock(f"{self.path}.{suffix}", thread_local=False)
        while True:
            try:
                return lock.acquire(blocking=False)
            except filelock.Timeout:
                self._wait(deadline, "Another run or reader holds it.")

    def _wait(self, deadline: float, cause: str) -> None:
        if self.stopping.wait(_POLL_SECONDS) or time.monotonic() > deadline:
            raise TransientError(f"Gave up waiting for the catalog {self.path}. {cause}")

    @contextlib.contextmanager
    def catalog_errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0]
            raise PermanentError(f"Cannot use the catalog {self.path}: {cause}") from error


def _require_duckdb_file(path: Path) -> None:
    """DuckDB would open a CSV file as a table in memory, and lose what is written to it."""
    with path.open("rb") as file:
        head = file.read(16)
    if head.startswith(b"SQLite format 3"):
        raise UsageError(
            f"{path} is a SQLite file, and the catalog is DuckDB. Name another file. To bring the "
            "contents over, run `datahub lite export` and read that with the source `file`."
        )
    if head[8:12] != b"DUCK":
        raise UsageError(f"{path} is not a DuckDB file. Name another file.")


def _settings(db: Connection) -> dict[str, str]:
    try:
        return dict(db.execute("SELECT name, value FROM catalog_setting").fetchall())
    except duckdb.CatalogException:
        return {}


def _set_up(db: Connection) -> None:
    """Turns an empty file, the official client's or an older one of ours into today's catalog."""
    settings = {"id": uuid.uuid4().hex, "commit": "", **_settings(db)}
    settings |= {"format": str(tables.FORMAT), "index": str(tables.INDEX_FORMAT)}
    db.begin()
    for name, columns in tables.STORED.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
    db.execute(f"DROP INDEX IF EXISTS {_OFFICIAL_INDEX}")
    index.rebuild(db)
    db.execute("DELETE FROM catalog_setting")
    tables.insert(db, "catalog_setting", list(settings.items()))
    db.commit()
