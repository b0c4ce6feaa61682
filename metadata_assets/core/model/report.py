"""What a step collects for the operator while it runs, and what `check` finds."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from metadata_assets.core.errors import Error
from metadata_assets.core.model.changes import Changes, Touched
from metadata_assets.core.redaction import redact

log = logging.getLogger("metadata_assets")

MAX_MESSAGES = 200

# The checks that the engine itself reports.
COMPLETE = "complete"
DEAD_LETTERS = "dead_letters"
PARSE_ERRORS = "parse_errors"
REMOVALS = "removals"
BREAKING_CHANGES = "breaking_changes"
SHRANK = "shrank"
VERIFIED = "verified"

UNREAD_SINCE = "unread_since"
"""A figure: for each part of the source that did not answer, when that began, as Unix time."""

Severity = Literal["warning", "failure"]
ProofResult = Literal["equal", "complete", "different"]
"""With `complete`, the target has all of the source, but holds more or was not wholly checked."""


class Figures(dict[str, Any]):
    """A source's or a sink's own counts and other JSON values, by name. Threads may add to it."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()

    def add(self, name: str, amount: float = 1) -> None:
        with self._lock:
            self[name] = self.get(name, 0) + amount

    def start(self, *names: str) -> None:
        """Shows these counts even if they stay zero."""
        for name in names:
            self.add(name, 0)


@dataclass(frozen=True)
class Problem:
    """A warning, or a failure that makes the run exit 1."""

    severity: Severity
    text: str
    check: str | None = None
    """The asset check that does not pass because of it."""
    advice: str = ""
    examples: tuple[str, ...] = ()
    is_confined: bool = False
    """It concerns only what `Report.spared` covers, so the rest of the listing is whole."""
    is_news: bool = False
    """It tells of a change at the source, and of no fault in the run."""

    @property
    def message(self) -> str:
        return "\n".join(filter(None, [self.text, self.advice, *self.examples]))


@dataclass
class DeliveryCounts:
    """What became of a step's records. None stands for a count that was not made."""

    opened_sink: bool = False
    written: int = 0
    unconfirmed: int = 0
    """Records that the target took, and is not known to have stored."""
    dead_letters: int | None = None
    dead_letters_by_reason: dict[str, int] | None = None
    records_resent: int = 0
    records_lost_in_queue: int = 0
    versions_refused: int = 0
    changes_kept_for_undo: int = 0
    deletions_kept_for_undo: int = 0
    """Counted in place of `changes_kept_for_undo`, where the run keeps nothing else."""
    edits_kept: int = 0
    """Writes that kept elements which the source did not give."""
    conflicts: int = 0
    """Values on the target that were newer than the source's, and were overwritten."""
    removals_held: int = 0
    repaired: int | None = None
    entities_deleted: int | None = None
    aspects_deleted: int | None = None


@dataclass
class Verification:
    """What a comparison of the target with the source found."""

    sources: list[str]
    target: str
    counts: dict[str, int]
    """The number of aspects of each kind, such as `matched` and `missing`."""
    by_aspect: dict[str, dict[str, int]]
    by_entity_type: dict[str, dict[str, int]]
    findings: list[dict[str, Any]]
    """The first few of each kind. All of them are in `findings_file`."""
    findings_file: str | None
    exact: bool = False
    verdict: ProofResult = "different"
    summary: str = ""
    gaps: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)


class WithProblems:
    """The views of a list of problems that a running and a finished step both offer."""

    problems: Sequence[Problem]

    @property
    def warnings(self) -> list[str]:
        return self._messages("warning")

    @property
    def failures(self) -> list[str]:
        return self._messages("failure")

    @property
    def failures_besides_dead_letters(self) -> list[Problem]:
        """The failures that delivering or dropping the dead letters would not put right."""
        return [it for it in self.problems if it.severity == "failure" and it.check != DEAD_LETTERS]

    @property
    def failed_checks(self) -> dict[str, Problem]:
        """The first problem of each check."""
        return {problem.check: problem for problem in reversed(self.problems) if problem.check}

    def _messages(self, severity: Severity) -> list[str]:
        return list(dict.fromkeys(it.message for it in self.problems if it.severity == severity))


class Report(WithProblems):
    """Collects one step's counts and problems. Problems are redacted here, and figures are not."""

    def __init__(self, *, quiet: bool = False) -> None:
        """With `quiet`, problems are kept out of the log."""
        self._quiet, self._noted = quiet, Counter[Severity]()
        self.source, self.sink = Figures(), Figures()
        self.problems: list[Problem] = []
        self.delivery = DeliveryCounts()
        self.verification: Verification | None = None
        self.changes: Changes | None = None
        """What the step changed on its target, if that is known and is anything."""
        self.touched = Touched()
        self.former_neighbours: dict[str, set[str]] = {}
        """For entities that the step removed, those that a server's lineage had beside them."""
        self.would_send: dict[str, int] | None = None
        """In a dry run, the number of records of each aspect."""
        self.by_day = defaultdict[str, Counter[str]](Counter)
        """In a window, the counts of each day that has any."""
        self.partly_read: set[str] = set()
        """The entities that were read with a warning. None of their aspects is retracted."""
        self.spared: set[str] = set()
        """Parts of the URNs of what could not be listed. An entity that has one is not stale."""
        self.has_untransformed = False
        """A transformer has failed on a record of this step."""

    @property
    def is_partial(self) -> bool:
        """Whether a failure leaves it open what the source no longer has."""
        return any(not it.is_confined for it in self.failures_besides_dead_letters)

    def count_day(self, day: str | None, name: str, amount: int = 1) -> None:
        if day and amount:
            self.by_day[day][name] += amount

    def warn(self, message: str, check: str | None = None) -> None:
        """Notes something to know about. The run still exits 0."""
        self.note(Problem("warning", message, check))

    def fail(self, message: str, check: str | None = None) -> None:
        """Notes that something was not read or delivered. The step goes on, and the run exits 1."""
        self.note(Problem("failure", message, check))

    def note(self, given: Problem) -> None:
        text, advice, *examples = map(_safe, (given.text, given.advice, *given.examples))
        problem = replace(given, text=text, advice=advice, examples=tuple(examples))
        if problem in self.problems:
            return
        self._noted[problem.severity] += 1
        excess = self._noted[problem.severity] - MAX_MESSAGES
        if excess == 1:
            self._add(
                Problem(
                    given.severity, f"More than {MAX_MESSAGES} messages; the rest are left out."
                )
            )
        if excess <= 0 or (problem.check and problem.check not in self.failed_checks):
            self._add(problem)

    def _add(self, problem: Problem) -> None:
        self.problems.append(problem)
        level = logging.WARNING if problem.severity == "warning" else logging.ERROR
        log.log(
            logging.DEBUG if self._quiet else level,
            "%s",
            problem.message,
            extra={"problem": problem},
        )


def _safe(text: str) -> str:
    """A bad record may hold half of a surrogate pair, which no log or database takes."""
    return redact(text).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Finding:
    """One line of `check`."""

    subject: str
    status: Literal["ok", "warning", "failed"]
    message: str


def probe(subject: str, attempt: Callable[[], str]) -> Finding:
    """Tries one connection. `attempt` says what it found, or raises one of our errors."""
    try:
        return Finding(subject, "ok", attempt())
    except Error as error:
        return Finding(subject, "failed", str(error))
