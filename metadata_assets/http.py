"""One way to call a server: pooled, retried with backoff, and slowed down by 429."""

import base64
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import urlencode

import requests
import tenacity
from requests.adapters import HTTPAdapter

from metadata_assets import redaction
from metadata_assets.errors import PermanentError, TransientError
from metadata_assets.model import aspects

BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.2)
MAX_THROTTLED_SECONDS = 900
MAX_REASON_LENGTH = 1000


@dataclass(frozen=True)
class Endpoint:
    """A server's address and how to talk to it."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    authorization: Callable[[bool], str | None] = lambda renew: None
    """Gives the Authorization header. After a 401 it is asked once to renew it."""
    timeout: float = 30
    attempts: int = 3
    retry_statuses: Collection[int] = (500, 502, 503, 504)
    verify: bool | str = True
    certificate: str | tuple[str, str] | None = None
    pool_connections: int = 10
    pool_maxsize: int = 50


class Http:
    """Safe to share between threads. Waits end early once `stopping` is set."""

    def __init__(self, endpoint: Endpoint, stopping: threading.Event | None = None) -> None:
        self.endpoint = endpoint
        self.throttled = 0
        self._stopping = stopping or threading.Event()
        self._quiet_until = 0.0
        # Straight to the adapter: a Session would add half again to the cost of each request,
        # and would follow a redirect by turning a write into a GET that answers 200.
        self._adapter = HTTPAdapter(endpoint.pool_connections, endpoint.pool_maxsize)
        with requests.Session() as session:
            self._settings: Mapping[str, Any] = session.merge_environment_settings(
                endpoint.url, {}, False, endpoint.verify, endpoint.certificate
            )
        try:
            self._prepared = requests.Request("GET", endpoint.url, endpoint.headers).prepare()
        except requests.RequestException as error:
            cause = type(error).__name__  # Its message quotes the header's value.
            raise PermanentError(f"Cannot call {endpoint.url}: {cause}.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._adapter.close()

    def json(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """The answer to a request that has to succeed."""
        path = f"{path}?{urlencode(query, doseq=True)}" if query else path
        return self.parse(self.send(method, path, None if body is None else aspects.dumps(body)))

    def parse(self, response: requests.Response) -> Any:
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
    ) -> requests.Response:
        """The first answer that is not worth retrying, or whose status is in `expect`.

        Raises TransientError when the attempts are used up, and PermanentError on 401.
        """

        def attempt() -> requests.Response:
            response = self._send_when_allowed(method, path, body)
            status = response.status_code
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

    def _send_when_allowed(self, method: str, path: str, body: bytes | None) -> requests.Response:
        give_up, pause = time.monotonic() + MAX_THROTTLED_SECONDS, 0.1
        while True:
            self._sleep(self._quiet_until - time.monotonic())
            response = self._send_authorized(method, path, body)
            if response.status_code != 429:
                return response
            self.throttled += 1
            resume = time.monotonic() + max(_retry_after(response), pause)
            if resume > give_up:
                raise TransientError(f"{self.endpoint.url} keeps answering {reason(response)}")
            # Every thread waits: the server asked the client to slow down, not one request.
            self._quiet_until = max(self._quiet_until, resume)
            pause = min(pause * 2, 30)

    def _send_authorized(self, method: str, path: str, body: bytes | None) -> requests.Response:
        authorization = self.endpoint.authorization(False)
        response = self._send_once(method, path, body, authorization)
        if response.status_code == 401:
            if (renewed := self.endpoint.authorization(True)) != authorization:
                response = self._send_once(method, path, body, renewed)
            if response.status_code == 401:
                raise PermanentError(
                    f"{self.endpoint.url} answered 401: "
                    "the token or password is missing, wrong or expired."
                )
        if response.is_redirect:
            raise PermanentError(
                f"{self.endpoint.url} redirects to {response.headers['location'].split('?')[0]}. "
                "Give the server's own address."
            )
        return response

    def _send_once(
        self, method: str, path: str, body: bytes | None, authorization: str | None
    ) -> requests.Response:
        request = self._prepared.copy()
        request.method, request.body = method, body
        if path:
            request.url = f"{str(request.url).rstrip('/')}{path}"
        request.prepare_content_length(body)
        if body is not None:
            request.headers.setdefault("Content-Type", "application/json")
        if authorization:
            request.headers["Authorization"] = authorization
        url, timeout = self.endpoint.url, self.endpoint.timeout
        try:
            response = self._adapter.send(request, timeout=timeout, **self._settings)
            _ = response.content  # Read it here, where a cut connection is retried.
        except requests.Timeout:
            raise TransientError(f"{url} did not answer within {timeout:g} s.") from None
        except requests.RequestException as error:
            cause = _root_cause(error)
            kind = PermanentError if "CERTIFICATE" in cause.upper() else TransientError
            raise kind(f"Cannot reach {url}: {cause}") from None
        except (OSError, ValueError) as error:  # A missing certificate file, a malformed token.
            raise PermanentError(f"Cannot call {url}: {error}") from None
        return response

    def _sleep(self, seconds: float) -> None:
        if seconds > 0 and self._stopping.wait(seconds):
            raise TransientError(f"Stopped while waiting for {self.endpoint.url}.")


def bearer(token: str) -> str:
    return _authorization("Bearer", token.strip())


def basic(login: str) -> str:
    """`login` is `user:password`."""
    return _authorization("Basic", base64.b64encode(login.encode()).decode())


def _authorization(scheme: str, credential: str) -> str:
    redaction.remember(credential)
    return f"{scheme} {credential}"


def reason(response: requests.Response) -> str:
    """A failed answer in one line: its status and the server's own words."""
    words = response.text
    try:
        answer = aspects.loads(response.content)
        words = str(answer.get("message") or answer.get("error") or answer["errors"][0])
    except (ValueError, AttributeError, LookupError, TypeError):
        pass
    words = " ".join(words.split("\n\tat ")[0].split())
    return f"{response.status_code}: {words[:MAX_REASON_LENGTH] or response.reason}"


def _retry_after(response: requests.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    try:
        if value.isdigit():
            return float(value)
        return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
