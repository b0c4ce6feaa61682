"""The child's end of the pipes."""

import json
import logging
import os
import queue
import shutil
import signal
import sys
import threading
from typing import Any


class Parent:
    """Takes over standard input and output, so that a connector's `print` goes to the log."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._sending = threading.Lock()
        self._secrets_sent: set[str] = set()
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        logging.basicConfig(handlers=[_Log(self)], format="%(message)s", level=logging.WARNING)
        logging.getLogger("datahub").setLevel(logging.INFO)
        logging.getLogger("datahub.ingestion.api.source").setLevel(logging.WARNING)  # Only chatter.
        logging.captureWarnings(True)

    def send(self, kind: str, body: Any = None) -> None:
        self.send_secrets()
        self._send(kind, body)

    def send_secrets(self) -> None:
        """Passes on what the official client would mask, such as a connector's secret fields."""
        if module := sys.modules.get("datahub.masking.secret_registry"):
            known = module.SecretRegistry.get_instance().get_all_secrets()
            if new := known.keys() - self._secrets_sent:
                self._send("secrets", list(new))
                self._secrets_sent |= new

    def _send(self, kind: str, body: Any) -> None:
        line = json.dumps([kind, body], default=str).encode() + b"\n"
        try:
            with self._sending:
                self._output.write(line)
                self._output.flush()
        except BrokenPipeError:
            self._end()

    def receive(self) -> tuple[str, Any]:
        kind, body = json.loads(self._received.get())
        return kind, body

    def fail(self, error_class: str, text: str) -> None:
        """Reports an error and never returns, since a connector may catch any exception."""
        self.send("error", {"class": error_class, "text": text})
        self.wait_to_be_ended()

    def wait_to_be_ended(self) -> None:
        threading.Event().wait()

    def _listen(self) -> None:
        for line in self._input:
            self._received.put(line)
        self._end()

    def _end(self) -> None:
        """Kills this process and its children, since the parent is gone and cannot."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


class _Log(logging.StreamHandler):  # type: ignore[type-arg]  # Not generic in Python 3.10.
    """Writes each record on one line, so that the parent can redact a secret of several lines."""

    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self._parent = parent

    def format(self, record: logging.LogRecord) -> str:
        self._parent.send_secrets()
        return "\x1e" + json.dumps([record.levelno, super().format(record)])
