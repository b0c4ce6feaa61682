"""A server that answers one request, part of it a byte at a time."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

HEAD = b"HTTP/1.1 200 OK\r\n"
SECONDS_PER_BYTE = 0.01


@contextmanager
def slow_server(at_once, slowly=b"", tls=None):
    """Gives its address."""

    def answer(listener):
        with suppress(OSError):  # The client has given up.
            peer, _ = listener.accept()
            peer.settimeout(10)
            with tls.wrap_socket(peer, server_side=True) if tls else peer as peer:
                peer.recv(1 << 16)
                peer.sendall(at_once)
                for byte in slowly:
                    time.sleep(SECONDS_PER_BYTE)
                    peer.sendall(bytes([byte]))
                peer.shutdown(socket.SHUT_WR)
                while peer.recv(1 << 16):  # Closing with a request unread would reset it.
                    pass

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(10)
        pool.submit(answer, listener)
        yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
