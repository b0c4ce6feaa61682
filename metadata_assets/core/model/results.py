"""The reports of a step and of a run, as they are stored and shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time, timedelta
from typing import Any, Literal, NamedTuple, Self, get_args

from metadata_assets.core.errors import Error, TransientError, UsageError, describe
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.changes import Changes, total
from metadata_assets.core.model.report import (
    DeliveryCounts,
    Problem,
    Report,
    Verification,
    WithProblems,
)
from metadata_assets.core.redaction import redact

Kind = Literal["run", "backfill", "retry", "verify", "repair", "undo"]
"""What a run or a step is for."""
Outcome = Literal["succeeded", "incomplete", "unfinished", "failed"]
"""Outcomes from best to worst. A step is unfinished while it runs, and after it is killed."""
ErrorKind = Literal["usage", "transient", "permanent", "unexpected", "stopped"]

WRITTEN = "total_records_written"
"""The public name of `DeliveryCounts.written`."""


class Window(NamedTuple):
    """A span of time from `start` up to, but not including, `end`. Both carry a time zone."""

    start: datetime
    end: datetime

    def days(self, *, only_full: bool = False) -> list[str]:
        """Lists the UTC days that it covers, as in `2024-01-31`."""
        first, day = datetime.combine(self.start.astimezone(UTC), time(), UTC), timedelta(1)
        starts = (first + n * day for n in range((self.end - first).days + 1))
        return [
            f"{start.date()}"
            for start in starts
            if (self.start <= start <= self.end - day if only_full else start < self.end)
        ]


@dataclass(frozen=True)
class StepError:
    """What ended a step early."""

    kind: ErrorKind
    message: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if not isinstance(error, Exception):
            return cls("stopped", "It was stopped.")
        if isinstance(error, UsageError):
            return cls("usage", describe(error))
        if isinstance(error, TransientError):
            return cls("transient", describe(error))
        return cls("permanent" if isinstance(error, Error) else "unexpected", describe(error))


@dataclass(frozen=True)
class Timing:
    stop_time: datetime
    """The start of the run. Nothing newer was read."""
    seconds: float
    window: Window | None = None


@dataclass(frozen=True)
class StepReport(WithProblems):
    """What a `Report` had collected when its step began or ended."""

    kind: Kind
    outcome: Outcome
    source_figures: Mapping[str, Any] = field(default_factory=dict)
    sink_figures: Mapping[str, Any] = field(default_factory=dict)
    problems: Sequence[Problem] = ()
    delivery: DeliveryCounts = field(default_factory=DeliveryCounts)
    verification: Verification | None = None
    would_send: Mapping[str, int] | None = None
    by_day: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    error: StepError | None = None
    timing: Timing | None = None
    changes: Changes | None = None

    @classmethod
    def of(
        cls,
        kind: Kind,
        report: Report,
        timing: Timing | None = None,
        error: StepError | None = None,
        *,
        finished: bool = True,
    ) -> Self:
        outcome: Outcome = "incomplete" if report.failures else "succeeded"
        if found := report.verification:
            found = replace(
                found, sources=[*map(redact, found.sources)], target=redact(found.target)
            )
        return cls(
            kind,
            "failed" if error else outcome if finished else "unfinished",
            _masked(report.source),
            _masked(report.sink),
            list(report.problems),
            replace(report.delivery),
            found,
            report.would_send,
            {day: dict(counts) for day, counts in sorted(report.by_day.items())},
            error,
            timing,
            report.changes,
        )

    @property
    def has_ended(self) -> bool:
        """Whether the step reached its end, with or without failures."""
        return self.outcome in ("succeeded", "incomplete")

    @property
    def verifies(self) -> bool:
        return self.kind in ("verify", "repair")

    @property
    def source(self) -> Json:
        """The figures that the public form has under `source`."""
        figures = dict(self.source_figures)
        if self.verification:
            found = {name: it for name, it in vars(self.verification).items() if it is not None}
            figures |= found.pop("counts") | found
        return figures | ({"by_day": self.by_day} if self.timing and self.timing.window else {})

    @property
    def sink(self) -> Json:
        """The figures that the public form has under `sink`."""
        counts, unset = dict(vars(self.delivery)), vars(DeliveryCounts())
        opened, written = counts.pop("opened_sink"), counts.pop("written")
        figures: Json = {WRITTEN: written, "unconfirmed": 0} if opened else {}
        figures |= self.sink_figures
        figures |= {name: count for name, count in counts.items() if count != unset[name]}
        if (aspects := self.would_send) is not None:
            figures |= {"records_not_sent": sum(aspects.values()), "records_by_aspect": aspects}
        return figures

    @property
    def figures(self) -> Json:
        return self.source | self.sink

    def to_json(self) -> Json:
        """Gives the public form, which programs rely on."""
        document: Json = {"outcome": self.outcome}
        if timing := self.timing:
            document |= {"seconds": timing.seconds, "stop_time": timing.stop_time.isoformat()}
            if timing.window:
                document["window"] = [edge.isoformat() for edge in timing.window]
        if self.error:
            document["error"] = self.error.message
            if self.error.kind == "usage":
                document["wrong_recipe"] = True
        if self.changes:
            document["changes"] = self.changes.to_json()
        return document | {
            "source": self.source,
            "sink": self.sink,
            "warnings": self.warnings,
            "failures": self.failures,
        }


def _masked(figures: Mapping[str, Any]) -> Json:
    """A figure may be a path or an address."""
    return {
        name: redact(it, only_secrets=True) if isinstance(it, str) else it
        for name, it in dict(figures).items()
    }


@dataclass(frozen=True)
class RunReport:
    """The one record of a run, which the terminal, Dagster and `--report-to` all show."""

    pipeline: str
    run_id: str
    kind: Kind
    stop_time: datetime
    steps: Mapping[str, StepReport]
    recipe: Json
    """The recipe as it was written, without its secrets."""
    dry_run: bool = False

    @property
    def outcome(self) -> Outcome:
        """The outcome of its worst step."""
        outcomes = (step.outcome for step in self.steps.values())
        return max(outcomes, key=get_args(Outcome).index, default="succeeded")

    @property
    def written(self) -> int:
        return sum(step.delivery.written for step in self.steps.values())

    @property
    def changes(self) -> Changes:
        return total(step.changes for step in self.steps.values() if step.changes)

    @property
    def sent_anything(self) -> bool:
        return bool(self.written) or any(it.delivery.unconfirmed for it in self.steps.values())

    @property
    def exit_code(self) -> int:
        """The code is 2 if a wrong recipe stopped every step, so that nothing was sent."""
        if {step.error and step.error.kind for step in self.steps.values()} == {"usage"}:
            return 2
        return int(self.outcome != "succeeded")

    def to_json(self) -> Json:
        """Gives the public form, as `--report-to` writes it."""
        return {
            "pipeline": self.pipeline,
            "run_id": self.run_id,
            "kind": self.kind,
            "stop_time": self.stop_time.isoformat(),
            "outcome": self.outcome,
            "steps": {name: step.to_json() for name, step in self.steps.items()},
            "recipe": self.recipe,
        }
