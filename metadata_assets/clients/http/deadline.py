"""Makes a connection's time-out cover a whole answer, headers included.

A socket's time-out starts again with each byte that arrives, so a server that answers slowly
enough would never exceed it. Here each read may wait only for the time that is left.
"""

import http.client
import io
import socket
import time
from typing import Any

# Setting a socket's time-out is a system call. A quick answer is read without one.
_TOLERANCE_SECONDS = 0.1


def limit_answer_time(pool: Any, *, per_bytes: int | None = None) -> None:
    """Limits the answer time on the connections that this urllib3 pool makes from now on.

    With `per_bytes`, the time starts again whenever that many have arrived.
    """

    class Response(http.client.HTTPResponse):
        def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
            super().__init__(sock, *args, **options)
            self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach(), per_bytes))

    base = type(pool).ConnectionCls
    pool.ConnectionCls = type(base.__name__, (base,), {"response_class": Response})


class _DeadlineReader(io.RawIOBase):
    """Reads one answer, within the time-out that the socket has when the answer is awaited."""

    def __init__(self, sock: socket.socket, stream: Any, per_bytes: int | None) -> None:
        self._socket, self._stream, self._per_bytes = sock, stream, per_bytes
        self._seconds = sock.gettimeout() or 0.0
        self._restart()

    def _restart(self) -> None:
        self._deadline = time.monotonic() + self._seconds
        self._received = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        if abs((self._socket.gettimeout() or 0) - left) > _TOLERANCE_SECONDS:
            self._socket.settimeout(left)
        count: int = self._stream.readinto(buffer)
        self._received += count
        if self._per_bytes and self._received >= self._per_bytes:
            self._restart()
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
