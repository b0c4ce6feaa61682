"""Stops official code that writes to a DataHub server by itself, where it must not."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import requests

_WRITING_ACTION = re.compile(
    r"/(aspects|entities|usageStats|operations|runs)\?action="
    r"(ingest|batchIngest|delete|truncate|restore|rollback)"
)
_OPENAPI_ENTITY = re.compile(r"/openapi/(v\d/entity|entities/v\d)(?!.*/(batchGet|scroll))")
_MUTATION = re.compile(r"^\s*mutation\b", re.MULTILINE)

_lifted = False


def refuse_writes(refuse: Callable[[], None]) -> None:
    """Calls `refuse` before each later write. Every DataHub client uses a `requests` session."""
    send = requests.Session.send

    def guarded(session: requests.Session, request: requests.PreparedRequest, **more: Any) -> Any:
        if not _lifted and _writes(request):
            refuse()
        return send(session, request, **more)

    requests.Session.send = guarded  # type: ignore[method-assign, assignment]


@contextmanager
def lifted() -> Iterator[None]:
    """Allows writes meanwhile. A connector's state goes to the recipe's server with any sink."""
    global _lifted
    _lifted = True
    try:
        yield
    finally:
        _lifted = False


def _writes(request: requests.PreparedRequest) -> bool:
    path = request.path_url
    if request.method in ("GET", "HEAD"):
        return False
    if path.endswith("/api/graphql") and isinstance(request.body, str | bytes):
        return bool(_MUTATION.search(json.loads(request.body).get("query", "")))
    return bool(_WRITING_ACTION.search(path) or _OPENAPI_ENTITY.search(path))
