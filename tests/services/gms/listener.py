"""HTTP/1.1 with keep-alive, a thread for each connection, and an immediate shutdown."""

import contextlib
import json
import socket
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs

from tests.services.gms.messages import Request, Response

HOST = "127.0.0.1"


class Listener:
    """Serves `respond` until it is closed. If that returns None, the connection is cut."""

    def __init__(
        self,
        respond: Callable[[Request], Response | None],
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.respond = respond
        self._tls = tls
        self._socket = socket.create_server((HOST, port), backlog=256)
        self.port = self._socket.getsockname()[1]
        self._connections: set[socket.socket] = set()
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept, name="gms", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            socket.create_connection((HOST, self.port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # Beneath any TLS.

    def _accept(self) -> None:
        with self._socket:
            while not self._closed:
                with contextlib.suppress(ConnectionError):
                    connection, _ = self._socket.accept()
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    if self._tls:
                        connection = self._tls.wrap_socket(
                            connection, server_side=True, do_handshake_on_connect=False
                        )
                    self._connections.add(connection)
                    threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            _Handler(connection, (HOST, 0), self)
        self._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # One packet for headers and body.

    def do_GET(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        path, _, query = self.path.partition("?")
        request = Request(self.command, path, query, parse_qs(query), self.headers, body)
        response = self.server.respond(request) if len(body) == length else None
        if response is None:
            self.close_connection = True
            return
        payload = b"" if response.body is None else response.body
        if not isinstance(payload, bytes):
            payload = json.dumps(payload).encode()
        self.send_response_only(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(payload)}
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_: object) -> None:
        pass
