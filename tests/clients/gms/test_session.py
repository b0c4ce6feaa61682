"""The session that `datahub init --oauth` leaves in ~/.datahubenv."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest
import yaml

from metadata_assets.clients.gms.config import ServerConfig, default_server
from metadata_assets.clients.readers import open_api
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import PROBE
from metadata_assets.core.redaction import redact
from tests.services.gms.messages import Response


def jwt(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + seconds}).encode())
    return f"header.{claims.decode().rstrip('=')}.signature"


class Session:
    """The file, and a token endpoint whose refresh tokens work once."""

    def __init__(self, gms, path):
        self.gms, self.path, self.refreshes = gms, path, 0
        gms.require_oauth().respond = self._respond

    def _respond(self, request):
        expected = {"grant_type": "refresh_token", "client_id": "cli"}
        if dict(parse_qsl(request.body.decode())) != expected | {
            "refresh_token": self.refresh_token
        }:
            return Response(400, {"error": "invalid_grant"})
        self.refreshes += 1
        self.gms.token = jwt(3600)
        return Response(200, {"access_token": self.gms.token, "refresh_token": self.refresh_token})

    @property
    def refresh_token(self):
        return f"refresh-4711-{self.refreshes}"

    def save(self, token, **oauth):
        given = {"client_id": "cli", "refresh_token": self.refresh_token}
        oauth = given | {"token_endpoint": self.gms.oauth.token_url} | oauth
        server = {"server": self.gms.url, "token": token}
        self.path.write_text(yaml.safe_dump({"gms": server, "oauth": oauth, "lite": {"type": "x"}}))
        self.path.chmod(0o600)


@pytest.fixture
def session(gms, tmp_path, monkeypatch):
    monkeypatch.delenv("DATAHUB_SKIP_CONFIG")
    return Session(gms, tmp_path / ".datahubenv")


def read(_=None):
    with open_api(ServerConfig(**default_server())) as reader:
        return list(reader.current([PROBE]))


def test_an_expired_token_is_refreshed_once_and_saved(session, gms):
    session.save(jwt(-10))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(read, range(4))) == [[]] * 4
    saved = yaml.safe_load(session.path.read_text())
    assert (saved["gms"]["token"], saved["oauth"]["refresh_token"]) == (gms.token, "refresh-4711-1")
    assert (saved["lite"], session.path.stat().st_mode & 0o777) == ({"type": "x"}, 0o600)
    assert "4711" not in redact("refresh-4711-0 refresh-4711-1")


def test_a_valid_token_serves_until_it_is_refused(session, gms):
    gms.token = jwt(3600)
    session.save(gms.token)
    assert (read(), session.refreshes) == ([], 0)
    gms.token = "another"
    assert (read(), session.refreshes) == ([], 1)


def test_a_failed_refresh_matters_only_once_the_token_has_expired(session, gms):
    gms.token = jwt(100)
    session.save(gms.token, refresh_token="revoked")
    assert read() == []
    session.save(jwt(-10), refresh_token="revoked")
    with pytest.raises(PermanentError, match=r"(?s)invalid_grant.*datahub init --oauth"):
        read()


def test_a_refresh_token_goes_only_over_https(session, monkeypatch):
    monkeypatch.setattr("metadata_assets.clients.gms.session._LOOPBACK", ())
    session.save(jwt(-10))
    with pytest.raises(PermanentError, match="only over https"):
        read()
    assert session.refreshes == 0


def test_the_environments_auth_wins(session, gms, monkeypatch):
    gms.token = "from-the-environment"
    session.save(jwt(-10))
    monkeypatch.setenv("DATAHUB_AUTH_TYPE", "pat")
    monkeypatch.setenv("DATAHUB_GMS_TOKEN", gms.token)
    assert (read(), session.refreshes) == ([], 0)
