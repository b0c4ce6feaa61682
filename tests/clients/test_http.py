import socket
from concurrent.futures import ThreadPoolExecutor

from metadata_assets.clients.http import Endpoint, Http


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
