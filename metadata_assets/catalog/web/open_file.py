"""Keeps the catalog open between requests, until another process asks for it.

Opening the file, and reading it with nothing cached, takes longer than most pages do.
"""

import contextlib
import threading
import time
from collections.abc import Iterator

import duckdb
from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, ranking, search
from metadata_assets.catalog.file import CatalogFile

IDLE_SECONDS = 300.0
"""The file is closed after this long without a request, for programs that do not queue."""
_POLL_SECONDS = 0.02
_QUIET_SECONDS = 0.5
"""After this long without a request or a writer, the time is used to make the extracts."""
_EXTRACTS = (cached.SUMMARY_FACTS, cached.LINKS, ranking.TEXTS, search.LABELS)


class OpenFile:
    """A catalog connection that requests share, and that is closed when a writer waits."""

    def __init__(self, file: CatalogFile) -> None:
        self._file = file
        self._in_use = threading.Lock()
        self._held = contextlib.ExitStack()
        self._db: Connection | None = None
        self._stamp: object = None
        self._last_used = 0.0

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Watches between requests whether the file must be closed, and closes it at the end."""
        stopping = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[stopping], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stopping.set()
            watcher.join()
            with self._in_use:
                self._close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """Lends the connection to one request at a time."""
        with self._in_use, self._file.catalog_errors():
            self._close_if_due()
            if self._db is None:
                self._db = self._held.enter_context(self._file.reading())
                self._stamp = self._file_stamp()
            try:
                yield self._db
            except duckdb.Error:
                self._close()  # Some errors leave a connection unusable.
                raise
            finally:
                self._last_used = time.monotonic()

    def _watch(self, stopping: threading.Event) -> None:
        while not stopping.wait(_POLL_SECONDS):
            with self._in_use:
                self._close_if_due()
                if self._db and time.monotonic() - self._last_used > _QUIET_SECONDS:
                    self._make_an_extract(self._db)

    def _make_an_extract(self, db: Connection) -> None:
        """Makes only one missing extract, so that requests and writers have turns in between."""
        if missing := [extract for extract in _EXTRACTS if not extract.is_made(db)]:
            try:
                missing[0].make(db)
            except duckdb.Error:  # Pages work without the extract, and report their own errors.
                self._close()

    def _close_if_due(self) -> None:
        if self._db is None:
            return
        try:
            is_due = self._file_stamp() != self._stamp or self._file.is_awaited()
        except OSError:  # The file or its folder is gone.
            is_due = True
        if is_due or time.monotonic() - self._last_used > IDLE_SECONDS:
            self._close()

    def _file_stamp(self) -> object:
        """Returns a value that changes when the file is replaced or copied over."""
        status = self._file.path.stat()
        return status.st_ino, status.st_mtime_ns

    def _close(self) -> None:
        self._db = None
        self._held.close()
