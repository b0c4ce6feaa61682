"""A server that tests know only by its address: a real DataHub, or the stand-in."""

import os
import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import requests

from tests.services.gms import releases

URL = os.environ.get("DATAHUB_TEST_GMS_URL", "").rstrip("/")
TOKEN = os.environ.get("DATAHUB_TEST_GMS_TOKEN") or None
_PATIENCE_SECONDS = 60


class Remote:
    """It makes up names that no other entity has, and deletes only those."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self.url, self.made = url, list[str]()
        self._headers = {"X-RestLi-Protocol-Version": "2.0.0"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        versions = self.request("GET", "/config").json()["versions"]
        self.release = releases.parsed(versions["acryldata/datahub"]["version"])

    def urn(self, pattern: str) -> str:
        self.made.append(pattern.format(f"metadata-assets-test-{uuid.uuid4().hex}"))
        return self.made[-1]

    def request(self, method: str, path: str, body: Any = None) -> requests.Response:
        options = {"headers": self._headers, "timeout": _PATIENCE_SECONDS, "allow_redirects": False}
        return requests.request(method, self.url + path, json=body, **options)

    def send(self, *proposals: Any, queued: bool = False) -> requests.Response:
        body = {"async": str(queued).lower(), "proposals": proposals}
        return self.request("POST", "/aspects?action=ingestProposalBatch", body)

    def read(self, urn: str, aspect: str, part: str = "value") -> Any:
        path = f"/openapi/v3/entity/{urn.split(':')[2]}/batchGet?systemMetadata=true"
        answer = self.request("POST", path, [{"urn": urn, aspect: {}}])
        answer.raise_for_status()
        return next((it[aspect][part] for it in answer.json() if aspect in it), None)

    def eventually(self, read: Callable[[], Any]) -> Any:
        """The first answer that is not empty."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := read()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return found

    def remove(self, urns: Iterable[str]) -> None:
        answers = {it: self.request("POST", "/entities?action=delete", {"urn": it}) for it in urns}
        left = {urn: answer.text for urn, answer in answers.items() if not answer.ok}
        assert not left, f"Delete these by hand: {left}"
