"""The pooled connections that carry single requests to a server."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import certifi
import requests
import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError
from urllib3.exceptions import TimeoutError as TimedOut

from metadata_assets.clients.http.deadline import limit_answer_time
from metadata_assets.clients.http.endpoint import Answer, AnswerTooLarge, Endpoint, Unanswered
from metadata_assets.core.errors import PermanentError, TransientError


class Connections:
    """A urllib3 pool for one server. It follows no redirect.

    requests only reads the settings, once, so that the proxy and CA-bundle variables mean what
    they mean to the official client. Sending through it would triple the cost of a request.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        try:
            # This encodes the address, and turns a login in it into a header.
            prepared = requests.Request("GET", endpoint.url, endpoint.headers).prepare()
        except requests.RequestException as error:
            cause = type(error).__name__  # Its message quotes the header's value.
            raise PermanentError(f"Cannot call {endpoint.url}: {cause}.") from None
        url = requests.utils.urldefragauth(str(prepared.url))
        scheme = url.partition(":")[0]
        with requests.Session() as session:
            settings = session.merge_environment_settings(url, {}, False, endpoint.verify, None)
        proxy = settings["proxies"].get(scheme) or settings["proxies"].get("all")
        try:
            tls = _tls_options(settings["verify"], endpoint) if scheme == "https" else {}
            manager = _pool_manager(
                proxy, num_pools=endpoint.pool_connections, maxsize=endpoint.pool_maxsize, **tls
            )
            self._pool = manager.connection_from_url(url)
        except (OSError, ValueError, ImportError) as error:
            raise PermanentError(f"Cannot call {endpoint.url}: {error}") from None
        limit_answer_time(self._pool)
        self._headers = urllib3.HTTPHeaderDict(dict(prepared.headers))
        # A proxy that forwards plain HTTP needs the whole address in the request line.
        forwarded = isinstance(manager, urllib3.ProxyManager) and scheme == "http"
        self._target = url if forwarded else prepared.path_url

    def close(self) -> None:
        self._pool.close()

    def send(
        self,
        method: str,
        path: str,
        body: bytes | None,
        authorization: str | None,
        max_bytes: int | None,
    ) -> Answer:
        url, timeout = self._endpoint.url, self._endpoint.timeout
        headers = self._headers.copy()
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
                preload_content=not max_bytes,
            )
            content = _at_most(response, max_bytes, url) if max_bytes else response.data
        except HTTPError as error:
            # urllib3 counts a refused connection among its time-outs.
            if isinstance(error, TimedOut) and not isinstance(error, NewConnectionError):
                raise Unanswered(f"{url} did not answer within {timeout:g} s.") from None
            cause = _root_cause(error)
            kind = PermanentError if "CERTIFICATE" in cause.upper() else TransientError
            if isinstance(error, ProtocolError):  # The connection was cut.
                kind = Unanswered
            raise kind(f"Cannot reach {url}: {cause}") from None
        except (OSError, ValueError) as error:  # Such as a token with a line end in it.
            raise PermanentError(f"Cannot call {url}: {error}") from None
        return Answer(url + path, response.status, response.reason, response.headers, content)


def _at_most(response: urllib3.BaseHTTPResponse, max_bytes: int, url: str) -> bytes:
    try:
        if (response.length_remaining or 0) <= max_bytes:
            content = response.read(max_bytes + 1)
            if len(content) <= max_bytes:
                return content + response.read()  # The second read notices an answer cut short.
        response.close()
        raise AnswerTooLarge(f"{url} answered with more than {max_bytes:,} bytes.")
    finally:
        response.release_conn()


def _tls_options(verify: bool | str | None, endpoint: Endpoint) -> dict[str, str]:
    """Builds urllib3's TLS options. Raises OSError for a file that is missing."""
    files = {}
    if verify:
        trusted = certifi.where() if verify is True else verify
        files["ca_cert_dir" if Path(trusted).is_dir() else "ca_certs"] = trusted
    if endpoint.certificate:
        files["cert_file"] = endpoint.certificate
        if endpoint.key:
            files["key_file"] = endpoint.key
    for path in files.values():
        Path(path).stat()
    password = {"key_password": endpoint.key_password} if endpoint.key_password else {}
    return files | password | {"cert_reqs": "CERT_REQUIRED" if verify else "CERT_NONE"}


def _pool_manager(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    user, _, password = map(unquote, (address.auth or "").partition(":"))
    if str(address.scheme).startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager  # It needs PySocks.

        return SOCKSProxyManager(address.url, user or None, password or None, **options)
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if user else None)
    return urllib3.ProxyManager(address.url, proxy_headers=headers, **options)


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
