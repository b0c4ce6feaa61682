"""Saves the file at an address. Unlike a call to an API, it follows redirects."""

from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from metadata_assets.clients.http.deadline import limit_answer_time
from metadata_assets.core.errors import PermanentError, TransientError

CHUNK_BYTES = 1 << 20


class _DeadlineAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool = super().get_connection_with_tls_context(*args, **options)
        limit_answer_time(pool, per_bytes=CHUNK_BYTES)
        return pool


def download(url: str, path: Path, *, name: str, timeout: float) -> None:
    """Saves `url` at `path`. `timeout` is for each megabyte, and errors call the file `name`."""
    try:
        with requests.Session() as session:
            for prefix in ("http://", "https://"):
                session.mount(prefix, _DeadlineAdapter())
            with session.get(url, stream=True, timeout=timeout) as response:
                if not response.ok:
                    transient = response.status_code >= 500 or response.status_code == 429
                    kind = TransientError if transient else PermanentError
                    raise kind(f"{name} answered {response.status_code} {response.reason}.")
                with path.open("wb") as file:
                    file.writelines(response.iter_content(CHUNK_BYTES))
    except requests.RequestException as error:  # Its message quotes the whole address.
        raise TransientError(f"Cannot download {name}: {type(error).__name__}.") from None
