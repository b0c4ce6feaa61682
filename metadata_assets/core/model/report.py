"""What a step collects for the operator while it runs, and what `check` finds."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from metadata_assets.core.errors import Error
from metadata_assets.core.redaction import redact

log = logging.getLogger("metadata_assets")

MAX_MESSAGES = 200
BY_DAY = "by_day"


class Figures(dict[str, Any]):
    """Counts and other JSON values by name. Threads may add to it."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()

    def add(self, name: str, amount: float = 1) -> None:
        with self._lock:
            self[name] = self.get(name, 0) + amount

    def start(self, *names: str) -> None:
        """Show these counts even if they stay zero."""
        for name in names:
            self.add(name, 0)


Severity = Literal["warning", "failure"]


@dataclass(frozen=True)
class FailedCheck:
    severity: Severity
    message: str


class Report:
    """Collects one step's figures and messages. Messages are redacted here, figures are not."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self.source = Figures()
        self.sink = Figures()
        self.warnings: list[str] = []
        self.failures: list[str] = []
        self.failed_checks: dict[str, FailedCheck] = {}

    def count_day(self, day: str | None, name: str, amount: int = 1) -> None:
        """Add to a figure of one day in a window. `day` is as in `Batch.day`."""
        if day and amount:
            figures = self.source.setdefault(BY_DAY, {}).setdefault(day, {})
            figures[name] = figures.get(name, 0) + amount

    def warn(self, message: str, check: str | None = None) -> None:
        """Something to know about. The run still exits 0; `check` turns into a warning."""
        self._note("warning", message, check)

    def fail(self, message: str, check: str | None = None) -> None:
        """Something was not read or not delivered. The step goes on and the run exits 1."""
        self._note("failure", message, check)

    def _note(self, severity: Severity, message: str, check: str | None) -> None:
        messages = self.warnings if severity == "warning" else self.failures
        level = logging.WARNING if severity == "warning" else logging.ERROR
        # A bad record may hold half of a surrogate pair, which no log or database takes.
        message = redact(message).encode(errors="backslashreplace").decode()
        if check:
            self.failed_checks.setdefault(check, FailedCheck(severity, message))
        if len(messages) > MAX_MESSAGES or message in messages:
            return
        if len(messages) == MAX_MESSAGES:
            message = f"More than {MAX_MESSAGES} messages; the rest are left out."
        messages.append(message)
        log.log(logging.DEBUG if self._quiet else level, "%s", message, extra={"check": check})


@dataclass(frozen=True)
class Finding:
    """One line of `check`."""

    subject: str
    status: Literal["ok", "warning", "failed"]
    message: str


def probe(subject: str, attempt: Callable[[], str]) -> Finding:
    """Try one connection. `attempt` says what it found, or raises one of our errors."""
    try:
        return Finding(subject, "ok", attempt())
    except Error as error:
        return Finding(subject, "failed", str(error))
