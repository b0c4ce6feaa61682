"""A stand-in for GMS that only counts proposals, in a process of its own.

with counting_server(latency=0.05) as server:
    ...  # write to server.url
    server.take()  # {"proposals", "requests", "busy_seconds", "span_seconds"}, and starts afresh
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass

import requests

_CONFIG = {
    "noCode": "true",
    "versions": {"acryldata/datahub": {"version": "v1.6.0"}},
    "datahub": {"serverType": "prod"},
    "statefulIngestionCapable": True,
}
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class CountingServer:
    url: str

    def take(self):
        return requests.get(f"{self.url}/count", timeout=10).json()


@contextlib.contextmanager
def counting_server(latency=0.0):
    command = [sys.executable, "-m", __name__, str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield CountingServer(f"http://127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.kill()


class _Counter:
    def __init__(self, latency):
        self.latency, self.writes = latency, []

    async def serve(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = _LENGTH.search(head)
                body = await reader.readexactly(int(length[1])) if length else b""
                answer = json.dumps(await self.answer(head.split()[1], body)).encode()
                head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d"
                writer.write(head % len(answer) + b"\r\n\r\n" + answer)
        writer.close()

    async def answer(self, path, body):
        if path == b"/count":
            writes, self.writes = self.writes or [(0, 0, 0)], []
            return {
                "proposals": sum(count for count, _, _ in writes),
                "requests": len(writes),
                "busy_seconds": sum(end - start for _, start, end in writes),
                "span_seconds": writes[-1][2] - writes[0][1],
            }
        if b"/batchGet" in path:
            return []  # It stores nothing.
        if b"action=ingest" not in path:
            return _CONFIG if path == b"/config" else {}
        start = time.monotonic()
        if self.latency:
            await asyncio.sleep(self.latency)
        # Inside an aspect's text the quotes are escaped, so only an envelope matches.
        self.writes.append((body.count(b'"aspectName":'), start, time.monotonic()))
        return {"value": "success"}


async def _main(latency):
    server = await asyncio.start_server(_Counter(latency).serve, "127.0.0.1", 0, limit=1 << 22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(float(sys.argv[1])))
