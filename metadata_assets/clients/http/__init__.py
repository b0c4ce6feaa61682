"""The HTTP client: it pools connections, retries with backoff, and slows down after a 429."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Any, Self

import tenacity

from metadata_assets.clients.http.endpoint import (
    Answer,
    AnswerTooLarge,
    Endpoint,
    Unanswered,
    basic,
    bearer,
)
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model import aspects

__all__ = ["BACKOFF", "Answer", "AnswerTooLarge", "Endpoint", "Http", "basic", "bearer", "reason"]

BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.2)
MAX_THROTTLED_SECONDS = 900
MAX_REASON_LENGTH = 1000


class Http:
    """A client for one server, safe to share between threads. Setting `stopping` ends its waits."""

    def __init__(self, endpoint: Endpoint, stopping: threading.Event | None = None) -> None:
        # requests and urllib3 are slow to import, and many runs call no server.
        from metadata_assets.clients.http.connections import Connections

        self.endpoint = endpoint
        self.throttled = 0
        self._stopping = stopping or threading.Event()
        self._paused_until = 0.0
        self._connections = Connections(endpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connections.close()

    def json(self, method: str, path: str, body: Any = None) -> Any:
        """Returns the parsed answer. Raises an error for any status but success."""
        return self.parse(self.send(method, path, None if body is None else aspects.dumps(body)))

    def parse(self, response: Answer) -> Any:
        if not response.ok:
            raise PermanentError(f"{response.url} answered {reason(response)}")
        try:
            return aspects.loads(response.content)
        except ValueError:
            raise PermanentError(
                f"{response.url} did not answer with JSON. Is it a login page or another service?"
            ) from None

    def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        attempts: int | None = None,
        expect: Collection[int] = (),
        max_bytes: int | None = None,
        on_unanswered: Callable[[], None] = lambda: None,
    ) -> Answer:
        """Sends a request until its answer is not worth retrying, or has a status in `expect`.

        Raises TransientError when the attempts are used up, PermanentError on 401, and
        AnswerTooLarge past `max_bytes`. `on_unanswered` is called for each attempt that the server
        may still be working on.
        """

        def attempt() -> Answer:
            try:
                response = self._send_when_allowed(method, path, body, max_bytes)
            except Unanswered:
                on_unanswered()
                raise
            if (status := response.status) in (502, 504):  # A proxy has given up on the server.
                on_unanswered()
            if status in self.endpoint.retry_statuses and status not in expect:
                raise TransientError(f"{self.endpoint.url} answered {reason(response)}")
            return response

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(attempts or self.endpoint.attempts)
            | tenacity.stop_when_event_set(self._stopping),
            wait=BACKOFF,
            sleep=self._sleep,
            reraise=True,
        )(attempt)

    def _send_when_allowed(
        self, method: str, path: str, body: bytes | None, max_bytes: int | None
    ) -> Answer:
        deadline, pause = time.monotonic() + MAX_THROTTLED_SECONDS, 0.1
        while True:
            self._sleep(self._paused_until - time.monotonic())
            response = self._send_authorized(method, path, body, max_bytes)
            if response.status != 429:
                return response
            self.throttled += 1
            resume = time.monotonic() + max(_retry_after(response), pause)
            if resume > deadline:
                raise TransientError(f"{self.endpoint.url} keeps answering {reason(response)}")
            # Every thread waits: the server asked the client to slow down, not one request.
            self._paused_until = max(self._paused_until, resume)
            pause = min(pause * 2, 30)

    def _send_authorized(
        self, method: str, path: str, body: bytes | None, max_bytes: int | None
    ) -> Answer:
        authorization = self.endpoint.authorization(False)
        response = self._connections.send(method, path, body, authorization, max_bytes)
        if response.status == 401:
            if (renewed := self.endpoint.authorization(True)) != authorization:
                response = self._connections.send(method, path, body, renewed, max_bytes)
            if response.status == 401:
                raise PermanentError(
                    f"{self.endpoint.url} answered 401: "
                    "the token or password is missing, wrong or expired."
                )
        if 300 <= response.status < 400 and "location" in response.headers:
            raise PermanentError(
                f"{self.endpoint.url} redirects to {response.headers['location'].split('?')[0]}. "
                "Give the server's own address."
            )
        return response

    def _sleep(self, seconds: float) -> None:
        if seconds > 0 and self._stopping.wait(seconds):
            raise TransientError(f"Stopped while waiting for {self.endpoint.url}.")


def reason(response: Answer) -> str:
    """Describes a failed answer in one line: its status and the server's message."""
    message = response.text
    try:
        answer = aspects.loads(response.content)
        message = str(answer.get("message") or answer.get("error") or answer["errors"][0])
    except (ValueError, AttributeError, LookupError, TypeError):
        pass
    message = " ".join(message.split("\n\tat ")[0].split())
    return f"{response.status}: {message[:MAX_REASON_LENGTH] or response.phrase}"


def _retry_after(response: Answer) -> float:
    from urllib3 import Retry, exceptions

    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except (exceptions.InvalidHeader, ValueError):
        return 0
