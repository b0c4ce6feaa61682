"""Requests, responses and proposals, as the server and its tests see them."""

import json
import time
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from typing import Any

Key = tuple[str, str]  # A URN and an aspect name.


class Rejected(Exception):
    """The server answers the whole request with an error."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"Non-standard token '{name}'")


parse_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


@dataclass
class Proposal:
    urn: str
    aspect: str
    raw: bytes
    entity_type: str
    change_type: str = "UPSERT"
    content_type: str = "application/json"
    system_metadata: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    by_server: bool = False  # The key aspect that the server proposes for a timeseries value.

    @property
    def key(self) -> Key:
        return self.urn, self.aspect

    @cached_property
    def value(self) -> Any:
        # Like Java, replace bytes that are not UTF-8 and carry on.
        return parse_json(self.raw.decode(errors="replace"))


@dataclass
class Request:
    method: str
    path: str  # Still percent-encoded, as is the query string.
    query_string: str = field(repr=False)
    query: dict[str, list[str]]
    headers: Message = field(repr=False)
    body: bytes = field(repr=False)
    time: float = field(default_factory=time.monotonic, repr=False)
    proposals: list[Proposal] = field(default_factory=list, repr=False)
    is_async: bool = False
    status: int | None = None  # None until it is answered, and if the connection is cut.

    def parameter(self, name: str, default: str | None = None) -> str | None:
        return self.query.get(name, [default])[0]

    def flag(self, name: str, default: bool = False) -> bool:
        return self.parameter(name, str(default)).lower() == "true"

    def names(self, parameter: str) -> list[str]:
        """A list, whether its parameter is repeated or separated by commas."""
        return [name for text in self.query.get(parameter, []) for name in text.split(",") if name]

    @property
    def action(self) -> str | None:
        return self.parameter("action")

    @property
    def is_ingest(self) -> bool:
        return self.path == "/aspects" and self.action in {"ingestProposal", "ingestProposalBatch"}

    @property
    def is_write(self) -> bool:
        return self.is_ingest or self.action == "delete" or self.method == "DELETE"

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError as error:
            raise Rejected(400, f"Cannot parse request entity: {error}") from error


@dataclass
class Response:
    status: int
    body: Any = None  # Bytes are sent as they are, anything else as JSON.
    headers: dict[str, str] = field(default_factory=dict)


def no_such_action(request: Request) -> Rejected:
    resource = "AspectResource" if request.path == "/aspects" else "EntityResource"
    return Rejected(
        400,
        f"POST operation named {request.action} not supported on resource "
        f"'com.linkedin.metadata.resources.entity.{resource}' "
        f"URI: '{request.path}?action={request.action}'",
    )


def error_response(request: Request, error: Rejected) -> Response:
    """Each of the server's APIs has its own shape of error."""
    if request.path.startswith("/schema-registry/"):
        body = {"error_code": error.status, "message": str(error)}
    elif error.status in {401, 413, 502, 503, 504}:  # From a filter or a proxy in front.
        page = f"<html><body><h2>HTTP ERROR {error.status} {error}</h2></body></html>"
        return Response(error.status, page.encode(), {"Content-Type": "text/html", **error.headers})
    elif request.path.startswith("/openapi/"):
        body = {"error": str(error)}
    else:
        body = {
            "exceptionClass": "com.linkedin.restli.server.RestLiServiceException",
            "message": str(error),
            "status": error.status,
        }
    return Response(error.status, body, error.headers)
