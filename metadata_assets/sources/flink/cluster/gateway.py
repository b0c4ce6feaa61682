"""Runs SHOW and DESCRIBE statements through the SQL Gateway's REST API."""

import contextlib
import queue
import re
import time
from collections.abc import Iterator
from typing import Any, Self, TypeVar

from msgspec import Struct, field

from metadata_assets.core.errors import Error, TransientError
from metadata_assets.core.model import aspects
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.config import Connection

_ABSENT = re.compile(
    r"does(?: not|n't) exist|not found|is a view|only supported for tables"
    r"|Cannot obtain metadata information|SQL parse failed",
    re.IGNORECASE,
)
_SESSION_LOST = re.compile(r"Session '[^']*' does not exist|Can not find the submitted operation")
MAX_LOST_SESSIONS = 3
"""The most new sessions in a row that one statement may lose."""

T = TypeVar("T")


class _SessionLostError(Exception):
    """The session expired, or the gateway was restarted."""


class StatementFailed(Exception):
    """The gateway works, and this statement failed."""

    def __init__(self, trace: str) -> None:
        causes = re.findall(r"^(?:Caused by: )?[\w.$]+(?:Exception|Error): (.*)", trace, re.M)
        super().__init__(rest.without_secrets(causes[-1] if causes else "no reason given")[:300])
        self.absent = any(map(_ABSENT.search, causes)) and "ClassNotFoundException" not in trace
        """Whether the table or catalog does not exist, or this Flink has no such statement."""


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
    """A SQL Gateway client that threads can share. Each thread borrows a session."""

    def __init__(self, connection: Connection, url: str) -> None:
        self._http = rest.connect(connection, url)
        self._timeout = connection.sql_gateway_operation_timeout_seconds
        self._idle: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._outage: Error | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._http:
            while not self._idle.empty() and self._close(self._idle.get()):
                pass

    def rows(self, *statements: str) -> list[list[Any]]:
        """Runs statements in one session and gives the last one's rows. Raises StatementFailed."""
        if self._outage:  # Hundreds of tables must not each wait for a gateway that is down.
            raise self._outage
        try:
            for attempt in range(1 + MAX_LOST_SESSIONS):
                with (
                    contextlib.suppress(_SessionLostError),
                    self._session(new=attempt > 0) as session,
                ):
                    return [self._execute(session, statement) for statement in statements][-1]
            raise TransientError(
                f"The SQL Gateway at {self._http.endpoint.url} keeps losing its sessions. "
                "If it has several instances, send each client to one of them."
            )
        except Error as error:
            self._outage = error
            raise

    @contextlib.contextmanager
    def _session(self, new: bool) -> Iterator[str]:
        session = None
        with contextlib.suppress(queue.Empty):
            session = None if new else self._idle.get_nowait()
        if session is None:
            answer = self._http.json("POST", "/v1/sessions", {"sessionName": "metadata-assets"})
            handle = rest.typed(self._http, "/v1/sessions", answer, _Session).session_handle
            session = f"/v1/sessions/{handle}"
        try:
            yield session
        except _SessionLostError:
            self._close(session)  # In case only its operation was lost.
            session = None
            raise
        finally:
            if session:
                self._idle.put(session)

    def _execute(self, session: str, statement: str) -> list[list[Any]]:
        body = aspects.dumps({"statement": statement})
        started = self._call("POST", f"{session}/statements", _Operation, body)
        operation = f"{session}/operations/{started.operation_handle}"
        try:
            return self._result(operation, statement)
        finally:
            self._close(f"{operation}/close")

    def _result(self, operation: str, statement: str) -> list[list[Any]]:
        deadline, pause = time.monotonic() + self._timeout, 0.005
        rows: list[list[Any]] = []
        token = 0
        while True:
            page = self._call("GET", f"{operation}/result/{token}", _Page)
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

    def _call(self, method: str, path: str, shape: type[T], body: bytes | None = None) -> T:
        # A lost session and a failed statement show as a 500, which asking again would not change.
        response = self._http.send(method, path, body, expect=[500])
        if not response.ok and _SESSION_LOST.search(response.text):
            raise _SessionLostError
        if response.status == 500:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if shape is _Page:
                    raise StatementFailed("\n".join(aspects.loads(response.content)["errors"]))
            response = self._http.send(method, path, body)
        return rest.typed(self._http, path, self._http.parse(response), shape)

    def _close(self, path: str) -> bool:
        """Closes a session or an operation, and says if the gateway answered. Both also expire."""
        try:
            self._http.send("DELETE", path, attempts=1, expect=range(500, 600))
        except Error:
            return False
        return True
