"""The child process that runs official code, and the messages that we exchange with it.

A message is one line of JSON, `[kind, body]`, on the child's standard input or output. Its
standard error is its log. `child/__init__.py` lists the messages.
"""

import json
import logging
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.core.model.report import log
from metadata_assets.core.process_group import signal_group
from metadata_assets.core.redaction import redact, remember

_PROGRAM = Path(__file__).with_name("child") / "__main__.py"
_ERRORS = {"usage": UsageError, "permanent": PermanentError, "transient": TransientError}
_LOG_RECORD = b"\x1e"
_READ_BYTES = 1 << 16
_POLL_SECONDS = 0.5
_LAST_LINES = 10


class Message(NamedTuple):
    kind: str
    body: Any


@contextmanager
def started(connector: ConnectorConfig, source: str | None, name: str) -> Iterator["Child"]:
    """Starts a child in this official source's environment. Errors call the child `name`.

    On leaving, it is killed with all that it started, and its temporary files are removed.
    """
    with ExitStack() as stack:
        python = stack.enter_context(connector.interpreter(source))
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="connector-", ignore_cleanup_errors=True)
        )
        try:
            process = subprocess.Popen(
                [python, _PROGRAM, scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=_variables(python, scratch),
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"connector.python: cannot run {python}: {error.strerror}.") from None
        stack.enter_context(process)
        stack.callback(signal_group, process, signal.SIGKILL)
        selector = stack.enter_context(selectors.DefaultSelector())
        yield Child(process, selector, name, connector.timeout_seconds)


def _variables(python: Path, scratch: str) -> dict[str, str]:
    """Copies our environment, for its cloud credentials, without the variables meant for us."""
    hidden = ("METADATA_ASSETS_", "SENTRY_", "PYTHONHOME")
    inherited = {name: text for name, text in os.environ.items() if not name.startswith(hidden)}
    if python.is_absolute():  # As in an activated environment, for the programs that it starts.
        inherited["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    return inherited | {"DATAHUB_TELEMETRY_ENABLED": "false", "TMPDIR": scratch}


class Child:
    """A running child. Its pipes are read only while we wait, so it never runs far ahead."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        selector: selectors.BaseSelector,
        name: str,
        timeout: float,
    ) -> None:
        self._process, self._selector, self._name, self._timeout = process, selector, name, timeout
        self._input = cast(IO[bytes], process.stdin).fileno()
        self._output = cast(IO[bytes], process.stdout).fileno()
        self._log = cast(IO[bytes], process.stderr).fileno()
        self._unfinished = {self._output: bytearray(), self._log: bytearray()}
        self._unsent = bytearray()
        self._messages: deque[bytearray] = deque()
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._waited = 0.0
        os.set_blocking(self._input, False)
        for pipe in self._unfinished:
            selector.register(pipe, selectors.EVENT_READ)

    def send(self, kind: str, body: Any = None) -> None:
        """Queues a message, which is written during the next `receive` or `poll`."""
        if not self._unsent:
            self._selector.register(self._input, selectors.EVENT_WRITE)
        self._unsent += json.dumps([kind, body], default=str).encode() + b"\n"

    def receive(self) -> Message:
        """Waits for the next message. Raises on an error, a crash or too long a silence."""
        while not (message := self.poll()):
            pass
        return message

    def poll(self) -> Message | None:
        """Returns the next message, or None if there is none within half a second."""
        if not self._messages:
            self._exchange()
        if not self._messages:
            return None
        self._waited = 0
        message = Message(*json.loads(self._messages.popleft()))
        if message.kind == "error":
            raise _ERRORS[message.body["class"]](f"{self._name}: {message.body['text']}")
        return message

    def _exchange(self) -> None:
        began, exited = time.monotonic(), self._process.poll() is not None
        if exited:  # Its own children may hold the pipes open.
            signal_group(self._process, signal.SIGKILL)
        ready = self._selector.select(0 if exited else _POLL_SECONDS)
        # The log comes last, since a message may name the secrets in it.
        for key, _ in sorted(ready, key=lambda event: event[0].fd == self._log):
            if key.fd == self._input:
                self._write()
            else:
                self._read(key.fd)
        self._waited += time.monotonic() - began
        if exited and not ready:
            code = self._process.returncode
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            hint = " The machine may be out of memory." if code == -signal.SIGKILL else ""
            raise self._failure(f"{how} before it had finished.{hint}")
        if not self._messages and self._waited > self._timeout:
            raise self._failure(
                f"gave no record for {self._timeout:g} s, and was stopped. If it needs longer, "
                "raise `connector.timeout_seconds`."
            )

    def _failure(self, what: str) -> TransientError:
        output = ["Its last output:", *self._last_lines] if self._last_lines else []
        return TransientError("\n".join([f"{self._name} {what}", *output]))

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._input, self._unsent)]
        except BrokenPipeError:  # The child has exited, which `_exchange` reports.
            self._unsent.clear()
        if not self._unsent:
            self._selector.unregister(self._input)

    def _read(self, pipe: int) -> None:
        data, unfinished = os.read(pipe, _READ_BYTES), self._unfinished[pipe]
        if not data:
            self._selector.unregister(pipe)
            data = b"\n" if pipe == self._log else b""
        unfinished += data
        if b"\n" not in data:
            return
        *lines, self._unfinished[pipe] = unfinished.split(b"\n")
        for line in lines:
            if pipe == self._log:
                self._relay(bytes(line))
            elif line.startswith(b'["secrets"'):
                for secret in json.loads(line)[1]:
                    remember(secret)
            else:
                self._messages.append(line)

    def _relay(self, line: bytes) -> None:
        """Logs a line of the child's output, at its own level if it is a `logging` record."""
        level, text = logging.INFO, line.decode(errors="replace").rstrip()
        if _LOG_RECORD in line:
            with suppress(ValueError, TypeError):  # Other output got in between.
                level, text = json.loads(line.rpartition(_LOG_RECORD)[2])
        if text := redact(text).encode(errors="backslashreplace").decode():
            self._last_lines.append(text[-500:])
            # What it prints is always shown, since that may be a link to sign in.
            log.log(level, "%s", text, extra={"from_connector": _LOG_RECORD in line})
