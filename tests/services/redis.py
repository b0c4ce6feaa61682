"""Redis."""

import contextlib
from collections.abc import Iterator

from tests.services.process import (
    HOST,
    Process,
    Service,
    free_port,
    port_open,
    require_program,
    scratch,
)


class Redis(Service):
    @property
    def url(self) -> str:
        return f"redis://{self.host_port}/0"


@contextlib.contextmanager
def redis_server() -> Iterator[Redis]:
    program = require_program("redis-server", install="Redis (apt-get install redis-server)")
    with scratch("redis") as directory:
        port = free_port()
        command = [program, "--bind", HOST, "--port", port, "--dir", directory]
        with Process(command, log=directory / "log", ready=lambda: port_open(port)) as process:
            yield Redis(process, port)
