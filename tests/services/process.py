"""Start a server as a child process and make sure that it ends."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

HOST = "127.0.0.1"


class Unavailable(Exception):
    """This machine cannot provide a service. The message says what to install."""


def find_program(*names: str, extra_dirs: Sequence[Path | str] = ()) -> Path | None:
    """The first of `names` on the PATH, or where packages put servers that users lack on it."""
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, extra_dirs)])
    found = (shutil.which(name, path=path) for name in names)
    return next((Path(program) for program in found if program), None)


def require_program(*names: str, install: str) -> Path:
    if program := find_program(*names):
        return program
    raise Unavailable(f"{names[0]} is not on the PATH: install {install}")


def run(command: Sequence[Any], **options: Any) -> str:
    """Run a set-up command and return its output, which a failure also carries."""
    done = subprocess.run(
        [str(part) for part in command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        **options,
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-3000:]}")
    return done.stdout


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def scratch(name: str) -> Iterator[Path]:
    """A temporary directory with a path short enough for a Unix socket."""
    with tempfile.TemporaryDirectory(prefix=f"{name}-", ignore_cleanup_errors=True) as directory:
        yield Path(directory)


class Process:
    """A server that runs inside a `with` block and can be stopped, killed and started again.

    `ready` is polled until it returns true; an exception from it means "not yet".
    `options` (env, cwd, user, ...) go to `subprocess.Popen`.
    """

    def __init__(
        self,
        command: Sequence[Any],
        *,
        log: Path,
        ready: Callable[[], object],
        timeout: float = 180,
        stop_signal: int = signal.SIGTERM,
        **options: Any,
    ) -> None:
        self.command = [str(part) for part in command]
        self.log = log
        self._ready = ready
        self._timeout = timeout
        self._stop_signal = stop_signal
        self._options = options
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()  # The data is about to be deleted, so a clean shutdown buys nothing.

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        assert self._child, "the server is not running"
        return self._child.pid

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it is ready."""
        if self.running:
            return
        self.kill()
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        # The pipe closes however this process dies, and the watchdog then ends the server.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s KILL -- -{self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, or by force after 30 seconds."""
        if self._child:
            self._child.send_signal(self._stop_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(30)
        self.kill()

    def kill(self) -> None:
        """End the server and its children at once, as a crash would."""
        if self._child is None:
            return
        family = []
        if self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = psutil.Process(self.pid).children(recursive=True)
        self._child.kill()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self._watchdog.kill()
        self._watchdog.communicate()
        self._child.wait()
        self._child = None
        while any(map(_alive, family)):
            time.sleep(0.01)

    def restart(self) -> None:
        """Stop, then start on the same port and data."""
        self.stop()
        self.start()

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._timeout
        last_error = None
        while self.running and time.monotonic() < deadline:
            try:
                if self._ready():
                    return
            except Exception as error:
                last_error = error
            time.sleep(0.1)
        problem = f"was not ready after {self._timeout:g} s" if self.running else "exited"
        raise RuntimeError(f"{self.command[0]} {problem}:\n{self.log_tail()}") from last_error


def _alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Service:
    """What every server here offers: an address, and control over its process."""

    host = HOST

    def __init__(self, process: Process, port: int) -> None:
        self.process = process
        self.port = port
        self.host_port = f"{HOST}:{port}"
        self.start = process.start
        self.stop = process.stop
        self.kill = process.kill
        self.restart = process.restart
