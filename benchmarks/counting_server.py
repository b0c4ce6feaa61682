"""A stand-in for GMS that only counts proposals, in a process of its own.

It keeps its last writes, to answer the sample that a run reads back.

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
from collections import deque
from dataclasses import dataclass
from itertools import islice

import requests

_CONFIG = {
    "noCode": "true",
    "versions": {"acryldata/datahub": {"version": "v1.6.0"}},
    "datahub": {"serverType": "prod"},
    "statefulIngestionCapable": True,
}
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_KEPT_BODIES, _KEPT_BYTES = 400, 64 << 20
_MOST_SAMPLED = 15
_ENTRY = b'{"entityType":'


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
        self.bodies, self.size = deque(), 0  # The last few writes, unparsed and newest first.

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
            self.bodies, self.size = deque(), 0
            return {
                "proposals": sum(count for count, _, _ in writes),
                "requests": len(writes),
                "busy_seconds": sum(end - start for _, start, end in writes),
                "span_seconds": writes[-1][2] - writes[0][1],
            }
        if b"/batchGet" in path:
            return self.current(body)
        if b"getTimeseriesAspectValues" in path:
            return {"value": {"values": list(self.values(json.loads(body)))}}
        if b"action=ingest" not in path:
            return _CONFIG if path == b"/config" else {}
        start = time.monotonic()
        if self.latency:
            await asyncio.sleep(self.latency)
        # Inside an aspect's text the quotes are escaped, so only an envelope matches.
        self.writes.append((body.count(b'"aspectName":'), start, time.monotonic()))
        self.bodies.appendleft(body)
        self.size += len(body)
        while len(self.bodies) > _KEPT_BODIES or (
            self.size > _KEPT_BYTES and len(self.bodies) > 15
        ):
            self.size -= len(self.bodies.pop())
        return {"value": "success"}

    def current(self, body):
        """Answers a read of a few aspects, as a sample is. To any other read it looks empty."""
        if body.count(b'"urn"') > _MOST_SAMPLED:
            return []
        asked = json.loads(body)
        if any(len(entity) != 2 for entity in asked):
            return []
        return [found for entity in asked if (found := self.stored(entity.pop("urn"), *entity))]

    def stored(self, urn, aspect):
        for entry in self.entries(urn, aspect, _quoted(urn), 4 * _MOST_SAMPLED):
            value = json.loads(entry["aspect"]["value"].encode("latin-1"))
            return {"urn": urn, aspect: {"value": value}}
        return None

    def values(self, asked):
        millis = b"%d" % asked.get("endTimeMillis", -1)
        for entry in self.entries(asked["urn"], asked["aspect"], millis):
            yield {"aspect": entry["aspect"]}

    def entries(self, urn, aspect, text, writes=None):
        """Parses only the proposals that hold `text`, of the newest write that has a match."""
        for body in islice(self.bodies, writes):
            end, found = len(body), False
            while (place := body.rfind(text, 0, end)) >= 0:
                end = max(0, body.rfind(_ENTRY, 0, place))
                after = body.find(_ENTRY, place)
                part = body[end : after if after >= 0 else None]
                entry, _ = json.JSONDecoder().raw_decode(part.decode())
                if (entry.get("entityUrn"), entry.get("aspectName")) == (urn, aspect):
                    found = True
                    yield entry
            if found:
                return


def _quoted(text):
    return json.dumps(text, ensure_ascii=False).encode()


async def _main(latency):
    server = await asyncio.start_server(_Counter(latency).serve, "127.0.0.1", 0, limit=1 << 22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(float(sys.argv[1])))
