"""Runs SHOW and DESCRIBE statements through the SQL Gateway's REST API."""

import contextlib
import queue
import re
import time
from collections.abc import Iterator
from typing import Any, Self

from msgspec import Struct, field

from metadata_assets.common.errors import Error, TransientError
from metadata_assets.model import aspects
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.config import Connection

_ABSENT = re.compile(
    r"does(?: not|n't) exist|not found|is a view|only supported for tables"
    r"|Cannot obtain metadata information|SQL parse failed",
    re.IGNORECASE,
)


class StatementFailed(Exception):
    """The gateway works, and this statement failed."""

    def __init__(self, trace: str) -> None:
        causes = re.findall(r"^(?:Caused by: )?[\w.$]+(?:Exception|Error): (.*)", trace, re.M)
        super().__init__(rest.without_secrets(causes[-1] if causes else "no reason given")[:300])
        self.absent = any(map(_ABSENT.search, causes)) and "ClassNotFoundException" not in trace
        """The table or catalog does not exist, or this Flink has no such statement."""


class _Session(Struct, rename="camel"):
    session_handle: str


class _Operation(Struct, rename="camel"):
    operation_handle: str


class _Row(Struct):
    fields: list[Any]


class _Rows(Struct):
    data: list[_Row] = field(default_factory=list)


class _Page(Struct, rename="camel"):
    result_type: str
    results: _Rows | None = None
    next_result_uri: str | None = None


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


class Gateway:
    """Safe to share between threads, each of which borrows a session."""

    def __init__(self, connection: Connection, url: str) -> None:
        self._http = rest.connect(connection, url)
        self._timeout = connection.sql_gateway_operation_timeout_seconds
        self._idle: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._outage: Error | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A session that cannot be closed expires by itself.
        with self._http, contextlib.suppress(Error):
            while not self._idle.empty():
                self._http.send("DELETE", self._idle.get(), attempts=1)

    def rows(self, *statements: str) -> list[list[Any]]:
        """JobRun statements in one session and give the last one's rows. Raises StatementFailed."""
        if self._outage:  # Hundreds of tables must not each wait for a gateway that is down.
            raise self._outage
        try:
            with self._session() as session:
                return [self._execute(session, statement) for statement in statements][-1]
        except Error as error:
            self._outage = error
            raise

    @contextlib.contextmanager
    def _session(self) -> Iterator[str]:
        try:
            session = self._idle.get_nowait()
        except queue.Empty:
            answer = self._http.json("POST", "/v1/sessions", {"sessionName": "metadata-assets"})
            handle = rest.typed(self._http, "/v1/sessions", answer, _Session).session_handle
            session = f"/v1/sessions/{handle}"
        try:
            yield session
        finally:
            self._idle.put(session)

    def _execute(self, session: str, statement: str) -> list[list[Any]]:
        deadline, pause = time.monotonic() + self._timeout, 0.005
        answer = self._http.json("POST", f"{session}/statements", {"statement": statement})
        handle = rest.typed(self._http, session, answer, _Operation).operation_handle
        rows: list[list[Any]] = []
        token = 0
        while True:
            page = self._page(f"{session}/operations/{handle}/result/{token}")
            rows += [row.fields for row in page.results.data] if page.results else []
            if page.result_type == "EOS" or not page.next_result_uri:
                return rows
            if time.monotonic() > deadline:
                raise TransientError(
                    f"The SQL Gateway took more than {self._timeout:g} s for {statement}. "
                    "Raise `sql_gateway_operation_timeout_seconds` if its catalog is slow."
                )
            if page.result_type == "NOT_READY":
                time.sleep(pause)
                pause = min(pause * 2, 0.5)
            else:
                token += 1

    def _page(self, path: str) -> _Page:
        # A failed statement shows as a 500 on its result, and asking again would not change it.
        response = self._http.send("GET", path, expect=[500])
        if response.status == 500:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                raise StatementFailed("\n".join(aspects.loads(response.content)["errors"]))
            response = self._http.send("GET", path)
        return rest.typed(self._http, path, self._http.parse(response), _Page)
