"""The session that `datahub init --oauth` keeps in ~/.datahubenv, and the refresh of its token."""

import base64
import fcntl
import json
import math
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import yaml

from metadata_assets.clients.http import Endpoint, Http
from metadata_assets.core import redaction
from metadata_assets.core.config.documents import read_document
from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.values import first

_MARGIN_SECONDS = 300
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def is_session(saved: dict[str, Any]) -> bool:
    return all(first(saved, it) for it in ("gms.server", "oauth.client_id", "oauth.refresh_token"))


def token(path: Path, verify: bool | str, refused: str | None) -> str:
    """Gives the session's token, and refreshes it first if it expires soon or was `refused`."""
    current: str = first(read_document(path), "gms.token") or ""
    left = seconds_left(current)
    if current and current != refused and left > _MARGIN_SECONDS:
        return current
    try:
        # A refresh token may work only once. The official client takes the same lock.
        with Path(f"{path}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            saved = read_document(path)
            if (newer := first(saved, "gms.token") or "") != current or not is_session(saved):
                return newer
            return _refresh_file(path.resolve(), saved, verify)
    except (Error, OSError) as error:
        if current and current != refused and left > 0:
            return current
        if isinstance(error, PermanentError | OSError):
            raise PermanentError(
                f"The session in {path} cannot be refreshed: {error}\n"
                "Run `datahub init --oauth` again."
            ) from None
        raise


def seconds_left(text: str) -> float:
    """Reads when a JWT expires. Any other token counts as valid until a server refuses it."""
    try:
        return (
            float(json.loads(base64.urlsafe_b64decode(text.split(".")[1] + "=="))["exp"])
            - time.time()
        )
    except (LookupError, ValueError, TypeError):
        return math.inf


def _refresh_file(path: Path, saved: dict[str, Any], verify: bool | str) -> str:
    """The draft is made first, so that no refresh token is spent whose successor cannot be kept."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{path.name}.") as folder:
        answer = _exchange(saved, verify)
        saved["gms"]["token"] = answer["access_token"]
        if successor := answer.get("refresh_token"):
            saved["oauth"]["refresh_token"] = successor
        redaction.remember_all(saved)
        draft = Path(folder, path.name)
        draft.write_text(yaml.safe_dump(saved))
        shutil.copymode(path, draft)
        draft.replace(path)
    return str(answer["access_token"])


def _exchange(saved: dict[str, Any], verify: bool | str) -> dict[str, Any]:
    redaction.remember_all(saved)
    oauth, site = saved["oauth"], saved["gms"]["server"].rstrip("/").removesuffix("/gms")
    url = oauth.get("token_endpoint") or f"{site}/auth/oauth2/token"
    if (address := urlsplit(url)).scheme != "https" and address.hostname not in _LOOPBACK:
        raise PermanentError(f"a refresh token is sent only over https, and not to {url}.")
    form = {key: oauth[key] for key in ("client_id", "refresh_token")}
    return request_token(url, form | {"grant_type": "refresh_token"}, verify)


def request_token(url: str, form: dict[str, str], verify: bool | str) -> dict[str, Any]:
    """Asks an OAuth token endpoint. The answer has an `access_token`."""
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    with Http(Endpoint(url, headers, verify=verify)) as http:
        answer = http.parse(http.send("POST", "", urlencode(form).encode()))
    if not isinstance(answer, dict) or not answer.get("access_token"):
        raise PermanentError(f"{url} answered without an access_token.")
    return answer
