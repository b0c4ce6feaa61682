"""The pooled connections that carry single requests to a server."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, NewConnectionError
from urllib3.exceptions import TimeoutError as TimedOut

from metadata_assets.clients.http.endpoint import Answer, Endpoint
from metadata_assets.common.errors import PermanentError, TransientError


class Connections:
    """requests settles proxies and certificates once, and urllib3 then carries each request.

    A Session would triple the cost of a request, and would follow a redirect by turning a write
    into a GET that answers 200.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._adapter = HTTPAdapter(endpoint.pool_connections, endpoint.pool_maxsize)
        with requests.Session() as session:
            self._settings: Mapping[str, Any] = session.merge_environment_settings(
                endpoint.url, {}, False, endpoint.verify, endpoint.certificate
            )
        try:
            self._base = requests.Request("GET", endpoint.url, endpoint.headers).prepare()
        except requests.RequestException as error:
            cause = type(error).__name__  # Its message quotes the header's value.
            raise PermanentError(f"Cannot call {endpoint.url}: {cause}.") from None
        self._target = self._adapter.request_url(self._base, self._settings["proxies"])

    def close(self) -> None:
        if "_pool" in vars(self):  # The adapter would only forget it, and leave its sockets open.
            self._pool.close()
        self._adapter.close()

    @cached_property
    def _pool(self) -> Any:
        verify, proxies, cert = (self._settings[name] for name in ("verify", "proxies", "cert"))
        pool = self._adapter.get_connection_with_tls_context(self._base, verify, proxies, cert)
        self._adapter.cert_verify(pool, str(self._base.url), verify, cert)  # type: ignore[no-untyped-call]
        return pool

    def send(self, method: str, path: str, body: bytes | None, authorization: str | None) -> Answer:
        url, timeout = self._endpoint.url, self._endpoint.timeout
        headers = self._base.headers.copy()
        if body is not None:
            headers.setdefault("Content-Type", "application/json")
        if authorization:
            headers["Authorization"] = authorization
        target = self._target.rstrip("/") + path if path else self._target
        try:
            response = self._pool.urlopen(
                method,
                target,
                body,
                headers,
                retries=False,
                redirect=False,
                assert_same_host=False,  # The pool may be a proxy's.
                timeout=timeout,
            )
        except HTTPError as error:
            # urllib3 counts a refused connection among its time-outs.
            if isinstance(error, TimedOut) and not isinstance(error, NewConnectionError):
                raise TransientError(f"{url} did not answer within {timeout:g} s.") from None
            cause = _root_cause(error)
            kind = PermanentError if "CERTIFICATE" in cause.upper() else TransientError
            raise kind(f"Cannot reach {url}: {cause}") from None
        except (OSError, ValueError) as error:  # A missing certificate file, a malformed token.
            raise PermanentError(f"Cannot call {url}: {error}") from None
        return Answer(url + path, response.status, response.reason, response.headers, response.data)


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
