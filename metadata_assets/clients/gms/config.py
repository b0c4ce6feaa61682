"""Configures the connection to a DataHub server, from a recipe or from the environment."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from metadata_assets.clients.gms import session
from metadata_assets.clients.gms.auth import Auth, Bearer, auth_from_environment
from metadata_assets.clients.http import Endpoint, bearer
from metadata_assets.core import redaction
from metadata_assets.core.config.base import Config, Secret, Url
from metadata_assets.core.config.documents import read_document
from metadata_assets.core.errors import UsageError

_CLOUD = re.compile(r"https?://([\w.-]+\.acryl\.io)(?::8080)?(?:/api/gms|/gms)?")


class ServerConfig(Config):
    """A DataHub server."""

    IGNORED: ClassVar[tuple[str, ...]] = (
        "client_mode",
        "datahub_component",
        "default_emit_mode",
        "openapi_ingestion",
        "server_config_refresh_interval",
        "tcp_keepalive",
    )

    server: Url
    """The address of GMS, such as `http://localhost:8080`."""
    token: Secret | None = None
    """A personal access token."""
    auth: Auth | None = None
    """Short-lived tokens. For the server in `DATAHUB_GMS_URL`, `DATAHUB_AUTH_TYPE` can set it."""
    timeout_sec: PositiveFloat = 30
    """The longest wait for one answer, to its last byte."""
    retry_max_times: NonNegativeInt = 4
    """Retries of a request, with backoff. A 429 uses up none."""
    retry_status_codes: tuple[int, ...] = (429, 500, 502, 503, 504)
    """The statuses that are retried."""
    extra_headers: dict[str, Secret] = Field(default_factory=dict)
    """Sent with every request. Their values are treated as secrets."""
    pool_connections: PositiveInt = 100
    """Connection pools to keep."""
    pool_maxsize: PositiveInt = 100
    """Connections to keep in a pool."""
    ca_certificate_path: str | None = None
    """The certificate authority to trust."""
    client_certificate_path: str | None = None
    """Our certificate, for mutual TLS."""
    client_key_path: str | None = None
    """Its key, where that is a separate file."""
    disable_ssl_verification: bool = False
    """Trust any certificate."""
    respect_mcp_sync_marker: bool = False
    """Write a batch synchronously if one of its records has `emitModeMarker=sync`."""

    @model_validator(mode="before")
    @classmethod
    def _with_environment_auth(cls, block: Any) -> Any:
        if not isinstance(block, dict) or block.get("token") or block.get("auth"):
            return block
        # The environment's credentials are for the environment's server and no other.
        named = os.environ.get("DATAHUB_GMS_URL")
        try:
            same = named and _origin(named) == _origin(str(block.get("server")))
        except ValueError:  # A bad `server` is reported under its own key.
            return block
        return block | {"auth": auth_from_environment()} if same else block

    @model_validator(mode="after")
    def _one_credential(self) -> "ServerConfig":
        if self.token and self.auth:
            raise ValueError("give `token` or `auth`, not both")
        return self

    @property
    def identity(self) -> str:
        scheme, host, port = _origin(self.server)
        return f"{scheme}://{host}:{port}{urlsplit(self.server).path}"

    def http_endpoint(self) -> Endpoint:
        verify = False if self.disable_ssl_verification else self.ca_certificate_path or True
        fixed = bearer(self.token.get_secret_value()) if self.token else None
        headers = {"X-RestLi-Protocol-Version": "2.0.0", "User-Agent": "metadata-assets"}
        return Endpoint(
            _with_cloud_path(self.server),
            headers | {name: text.get_secret_value() for name, text in self.extra_headers.items()},
            Bearer(self.auth, verify) if self.auth else lambda renew: fixed,
            timeout=self.timeout_sec,
            attempts=self.retry_max_times + 1,
            retry_statuses=self.retry_status_codes,
            verify=verify,
            certificate=self.client_certificate_path,
            key=self.client_key_path,
            pool_connections=self.pool_connections,
            pool_maxsize=self.pool_maxsize,
        )


def _with_cloud_path(url: str) -> str:
    """DataHub Cloud serves GMS at /gms. Recipes rely on the official client to know that."""
    return f"https://{cloud[1]}/gms" if (cloud := _CLOUD.fullmatch(url)) else url


def _origin(url: str) -> tuple[str, str | None, int]:
    address = urlsplit(url.strip())
    default_port = 443 if address.scheme == "https" else 80
    return address.scheme, address.hostname, address.port or default_port


def default_server() -> dict[str, Any] | None:
    """Returns the server block that the environment describes, or failing that ~/.datahubenv."""
    env = os.environ
    host, port = env.get("DATAHUB_GMS_HOST"), env.get("DATAHUB_GMS_PORT")
    if host and port:
        server: str | None = f"{env.get('DATAHUB_GMS_PROTOCOL', 'http')}://{host}:{port}"
    else:
        server = env.get("DATAHUB_GMS_URL") or host
    if server:
        auth = auth_from_environment()
        token = None if auth else env.get("DATAHUB_GMS_TOKEN") or None
        return {"server": server, "token": token, "auth": auth}
    path = Path.home() / ".datahubenv"
    if env.get("DATAHUB_SKIP_CONFIG", "").lower() in ("true", "1") or not path.exists():
        return None
    document = read_document(path)
    saved = document.get("gms")
    if not isinstance(saved, dict) or not saved.get("server"):
        raise UsageError(f"{path} has no gms.server.")
    redaction.remember_all(document)
    auth = auth_from_environment()
    if not auth and session.is_session(document):
        auth = {"type": "oauth_session", "config": {"config_file": str(path)}}
    if auth:
        saved |= {"token": None, "auth": auth}
    return {key: value for key, value in saved.items() if key in ServerConfig.model_fields}
