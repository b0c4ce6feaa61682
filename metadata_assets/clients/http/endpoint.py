"""Describes a server's address, its credentials and its answers."""

import base64
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from metadata_assets.core import redaction
from metadata_assets.core.errors import PermanentError, TransientError


class AnswerTooLarge(PermanentError):
    """The answer is larger than its caller allowed, and was not read to its end."""


class Unanswered(TransientError):
    """The request may have reached the server, which may still be working on it."""


@dataclass(frozen=True)
class Endpoint:
    """A server's address and how to talk to it."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    authorization: Callable[[bool], str | None] = lambda renew: None
    """Returns the Authorization header. After a 401 it is called once with True, to renew it."""
    timeout: float = 30
    attempts: int = 3
    retry_statuses: Collection[int] = (500, 502, 503, 504)
    verify: bool | str = True
    certificate: str | None = None
    key: str | None = None
    key_password: str | None = field(default=None, repr=False)
    pool_connections: int = 10
    pool_maxsize: int = 50


def bearer(token: str) -> str:
    return _authorization("Bearer", token.strip())


def basic(login: str) -> str:
    """Makes the Basic authorization header for a `user:password` login."""
    return _authorization("Basic", base64.b64encode(login.encode()).decode())


def _authorization(scheme: str, credential: str) -> str:
    redaction.remember(credential)
    return f"{scheme} {credential}"


class Answer(NamedTuple):
    """An HTTP response that has been read to its end."""

    url: str
    status: int
    phrase: str | None
    headers: Mapping[str, str]
    content: bytes

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")
