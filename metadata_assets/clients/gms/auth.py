"""Short-lived tokens: the official client's `auth` block and its environment variables."""

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, model_validator

from metadata_assets.clients.gms import session
from metadata_assets.clients.http import bearer
from metadata_assets.core import redaction
from metadata_assets.core.config.base import Config, ExactUrl, Secret
from metadata_assets.core.errors import PermanentError, UsageError

K8S_TOKEN_FILE = "/var/run/secrets/eks.amazonaws.com/serviceaccount/token"
FILE_TOKEN_SECONDS = 60

# The keys that each type needs.
_REQUIRED = {
    "azure_entra": ("tenant_id", "client_id", "scope"),
    "oidc_client_credentials": ("token_endpoint", "client_id", "client_secret"),
    "oauth_session": ("config_file",),
}
# For each type, the variable that sets each key, without its prefix DATAHUB_.
_VARIABLES = {
    "pat": {"token_file": "AUTH_TOKEN_FILE", "token": "GMS_TOKEN"},
    "k8s_oidc": {"token_file": "AUTH_TOKEN_FILE", "audience": "AUTH_AUDIENCE"},
    "azure_entra": {
        key: f"AUTH_AZURE_{key.upper()}" for key in (*_REQUIRED["azure_entra"], "client_secret")
    },
    "oidc_client_credentials": {
        key: f"AUTH_{key.upper()}"
        for key in (*_REQUIRED["oidc_client_credentials"], "scope", "audience")
    },
}


class AuthSettings(Config):
    """The settings of an `auth` type."""

    token: Secret | None = None
    """For `pat`."""
    token_file: str | None = None
    """For `pat` and `k8s_oidc`. It is read again every minute and after a 401."""
    token_endpoint: ExactUrl | None = None
    """For `oidc_client_credentials`."""
    tenant_id: str | None = None
    """For `azure_entra`."""
    client_id: str | None = None
    """For `oidc_client_credentials` and `azure_entra`."""
    client_secret: Secret | None = None
    """Left out, `azure_entra` uses the workload identity in `AZURE_FEDERATED_TOKEN_FILE`."""
    scope: str | None = None
    """Sent with the token request."""
    audience: str | None = None
    """Sent with the token request."""
    config_file: str | None = None
    """For `oauth_session`: the file that `datahub init --oauth` wrote."""


class Auth(Config):
    """Where tokens come from, in place of a fixed `token`."""

    type: Literal["pat", "k8s_oidc", "azure_entra", "oidc_client_credentials", "oauth_session"]
    """The kind of token provider."""
    config: Annotated[AuthSettings, Field(default_factory=AuthSettings)]
    """Its settings."""

    @model_validator(mode="after")
    def _complete(self) -> "Auth":
        required = _REQUIRED.get(self.type, ())
        if missing := [key for key in required if not getattr(self.config, key)]:
            raise ValueError(f"{self.type} needs {', '.join(missing)}")
        if self.type == "pat" and not (self.config.token or self.config.token_file):
            raise ValueError("pat needs token or token_file")
        return self

    def warnings(self) -> Iterable[str]:
        if self.type == "k8s_oidc" and self.config.audience:
            yield "config.audience: the server checks the token's audience; we do not."


def auth_from_environment() -> dict[str, Any] | None:
    """Returns the `auth` block that DATAHUB_AUTH_TYPE and the related variables describe."""
    kind = os.environ.get("DATAHUB_AUTH_TYPE")
    if not kind:
        return None
    if kind not in _VARIABLES:
        raise UsageError(f"DATAHUB_AUTH_TYPE must be one of {', '.join(_VARIABLES)}.")
    names = {key: f"DATAHUB_{suffix}" for key, suffix in _VARIABLES[kind].items()}
    config = {key: os.environ.get(name) or None for key, name in names.items()}
    if missing := [names[key] for key in _REQUIRED.get(kind, ()) if not config[key]]:
        raise UsageError(f"DATAHUB_AUTH_TYPE={kind} also needs {', '.join(missing)}.")
    return {"type": kind, "config": config}


class AccessToken(NamedTuple):
    text: str
    seconds: float
    """The number of seconds for which the token is valid."""


class Bearer:
    """An Authorization header that renews itself before its token expires."""

    def __init__(self, auth: Auth, verify: bool | str) -> None:
        self._auth, self._verify = auth, verify
        self._lock = threading.Lock()
        self._header, self._renew_at = "", 0.0

    def __call__(self, renew: bool) -> str:
        with self._lock:
            if renew or time.monotonic() >= self._renew_at:
                refused = self._header.removeprefix("Bearer ") if renew else None
                token = _fetch(self._auth, self._verify, refused)
                self._header = bearer(token.text)
                self._renew_at = time.monotonic() + token.seconds * 0.8
            return self._header


def _fetch(auth: Auth, verify: bool | str, refused: str | None) -> AccessToken:
    settings = auth.config
    if auth.type == "oauth_session":
        text = session.token(Path(str(settings.config_file)).expanduser(), verify, refused)
        return AccessToken(text, session.seconds_left(text))
    if auth.type in _REQUIRED:
        return _client_credentials(settings, verify)
    if settings.token and not settings.token_file:
        return AccessToken(settings.token.get_secret_value(), float("inf"))
    return AccessToken(_read_token(settings.token_file or K8S_TOKEN_FILE), FILE_TOKEN_SECONDS)


def _read_token(path: str) -> str:
    try:
        return Path(path).expanduser().read_text("utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise PermanentError(f"Cannot read the token file {path}: {error}") from None


def _client_credentials(settings: AuthSettings, verify: bool | str) -> AccessToken:
    authority = os.environ.get("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.com")
    azure_url = f"{authority.rstrip('/')}/{settings.tenant_id}/oauth2/v2.0/token"
    url = settings.token_endpoint or azure_url
    form = {"grant_type": "client_credentials"}
    form |= settings.model_dump(include={"client_id", "scope", "audience"}, exclude_none=True)
    if settings.client_secret:
        form["client_secret"] = settings.client_secret.get_secret_value()
    elif identity_file := os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
        form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        form["client_assertion"] = _read_token(identity_file)
        redaction.remember(form["client_assertion"])
    else:
        raise PermanentError("azure_entra needs client_secret or AZURE_FEDERATED_TOKEN_FILE.")
    answer = session.request_token(url, form, verify)
    return AccessToken(answer["access_token"], float(answer.get("expires_in") or 300))
