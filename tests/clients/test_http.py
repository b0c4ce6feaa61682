import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from metadata_assets.clients.http import Endpoint, Http, download
from metadata_assets.core.errors import PermanentError, TransientError
from tests.services.gms import GMS
from tests.services.slow_server import HEAD, slow_server

BODY = b"[" + b" " * 98 + b"]"
SLOW_ANSWERS = {
    "headers": (b"", HEAD + b"X-Padding: " + b"x" * 50 + b"\r\nContent-Length: 2\r\n\r\n{}"),
    "body": (HEAD + b"Content-Length: 100\r\n\r\n", BODY),
    "body that ends with the connection": (HEAD + b"Connection: close\r\n\r\n", BODY),
    "chunks": (HEAD + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n" * 20 + b"0\r\n\r\n"),
}


def get(url, **settings):
    with Http(Endpoint(url, attempts=1, **settings)) as http:
        return http.send("GET", "/config")


def test_leaving_closes_the_connection():
    def answer(listener):
        peer, _ = listener.accept()
        peer.settimeout(10)
        peer.recv(1 << 16)
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        return peer

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        answered = pool.submit(answer, listener)
        with Http(Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}")) as http:
            assert http.json("GET", "/config") == {}
        with answered.result() as peer:
            assert peer.recv(1) == b""


@pytest.mark.parametrize("part", SLOW_ANSWERS)
def test_the_time_out_covers_the_whole_answer(part):
    with slow_server(*SLOW_ANSWERS[part]) as url, pytest.raises(TransientError, match="within"):
        get(url, timeout=0.1)


def test_the_time_out_covers_an_answer_over_tls(certificates):
    with (
        slow_server(*SLOW_ANSWERS["body"], tls=certificates.server_context()) as url,
        pytest.raises(TransientError, match="did not answer within"),
    ):
        get(url, timeout=0.2, verify=str(certificates.ca))


def test_a_slow_answer_within_the_time_out_is_whole():
    with slow_server(HEAD + b"Content-Length: 12\r\n\r\n", b"[1, 2, 3, 4]") as url:
        assert get(url).content == b"[1, 2, 3, 4]"


@pytest.mark.parametrize("part", SLOW_ANSWERS)
def test_a_download_that_is_too_slow_is_given_up(part, tmp_path):
    with slow_server(*SLOW_ANSWERS[part]) as url, pytest.raises(TransientError, match="download"):
        download.download(url, tmp_path / "file", name="it", timeout=0.1)


@pytest.mark.slow
def test_a_large_download_may_take_longer_than_the_time_out(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "CHUNK_BYTES", 2)
    with slow_server(*SLOW_ANSWERS["body"]) as url:
        download.download(url, tmp_path / "file", name="it", timeout=0.7)
    assert (tmp_path / "file").read_bytes() == BODY


@pytest.mark.parametrize("wait", ["3600", " 3600 ", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_long_retry_after_is_not_waited_for(wait):
    answer = f"HTTP/1.1 429 Busy\r\nRetry-After: {wait}\r\nContent-Length: 0\r\n\r\n"
    with slow_server(answer.encode()) as url, pytest.raises(TransientError, match="keeps answer"):
        get(url)


def test_a_redirect_is_not_followed(gms):
    answer = f"HTTP/1.1 302 Found\r\nLocation: {gms.url}/config\r\nContent-Length: 0\r\n\r\n"
    with slow_server(answer.encode()) as url, pytest.raises(PermanentError, match="redirects"):
        get(url)
    assert not gms.requests


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_ca_bundle_in_the_environment_is_trusted(certificates, monkeypatch, variable):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, str(certificates.ca))
    with GMS(tls=certificates.server_context(require_client=True)) as server:
        assert get(server.url, certificate=str(certificates.client)).ok


@pytest.mark.parametrize("setting", ["verify", "certificate"])
def test_a_missing_certificate_file_is_named(gms, setting):
    with pytest.raises(PermanentError, match=r"missing\.pem"):
        get(gms.url.replace("http:", "https:"), **{setting: "missing.pem"})


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
def test_the_proxy_and_the_server_each_get_their_own_login(gms, monkeypatch, variable):
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.delenv("HTTP_PROXY", raising=False)
    monkeypatch.setenv("no_proxy", "elsewhere")
    with GMS() as proxy:
        monkeypatch.setenv(variable, proxy.url.replace("http://", "a:p%40ss@"))
        get(gms.url.replace("//", "//b:word@"))
        [request] = proxy.requests
        assert request.path == f"{gms.url}/config"
        assert request.headers["Proxy-Authorization"] == "Basic YTpwQHNz"
        assert request.headers["Authorization"] == "Basic Yjp3b3Jk"
        monkeypatch.setenv("no_proxy", "127.0.0.0/8")
        assert get(gms.url).ok
        assert len(proxy.requests) == 1


def test_https_goes_through_a_proxys_tunnel(certificates, monkeypatch):
    def tunnel(listener, port):
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as far:
            request = client.recv(1 << 16)
            client.sendall(HEAD + b"\r\n")
            while ready := select.select([client, far], [], [], 10)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    break
                (far if ready[0] is client else client).sendall(data)
        return request

    with (
        GMS(tls=certificates.server_context()) as server,
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(1) as pool,
    ):
        listener.settimeout(10)
        asked = pool.submit(tunnel, listener, server.port)
        monkeypatch.setenv("https_proxy", f"http://a:b@127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere")
        assert get(server.url, verify=str(certificates.ca)).ok
        assert asked.result().startswith(b"CONNECT 127.0.0.1:%d " % server.port)
        assert b"Basic YTpi" in asked.result()
        [request] = server.requests
        assert (request.path, request.headers["Proxy-Authorization"]) == ("/config", None)
