"""The reports of a step and of a run, as they are stored and shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self, get_args

from metadata_assets.core.errors import Error, TransientError, UsageError, describe
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import FailedCheck, Report

Outcome = Literal["succeeded", "incomplete", "unfinished", "failed"]
"""From best to worst. A step is unfinished while it runs, and stays so if it is killed."""
ErrorKind = Literal["usage", "transient", "permanent", "unexpected", "stopped"]

UNDO = "undo"
"""The one step of a run that takes back another."""


class Window(NamedTuple):
    """From `start` up to, but not including, `end`. Both carry a time zone."""

    start: datetime
    end: datetime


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
    """The run's: nothing newer was read."""
    seconds: float
    window: Window | None = None


@dataclass(frozen=True)
class StepReport:
    outcome: Outcome
    source: Mapping[str, Any] = field(default_factory=dict)
    sink: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    failures: Sequence[str] = ()
    failed_checks: Mapping[str, FailedCheck] = field(default_factory=dict)
    error: StepError | None = None
    timing: Timing | None = None
    """A dry run has none."""

    @classmethod
    def of(
        cls,
        report: Report,
        timing: Timing | None = None,
        error: StepError | None = None,
        *,
        finished: bool = True,
    ) -> Self:
        """What a step has collected so far."""
        outcome: Outcome = "incomplete" if report.failures else "succeeded"
        return cls(
            "failed" if error else outcome if finished else "unfinished",
            dict(report.source),
            dict(report.sink),
            list(report.warnings),
            list(report.failures),
            dict(report.failed_checks),
            error,
            timing,
        )

    @property
    def figures(self) -> Json:
        return {**self.source, **self.sink}

    def to_json(self) -> Json:
        """The public form, which programs rely on."""
        document: Json = {"outcome": self.outcome}
        if timing := self.timing:
            document |= {"seconds": timing.seconds, "stop_time": timing.stop_time.isoformat()}
            if timing.window:
                document["window"] = [edge.isoformat() for edge in timing.window]
        if self.error:
            document["error"] = self.error.message
            if self.error.kind == "usage":
                document["wrong_recipe"] = True
        return document | {
            "source": dict(self.source),
            "sink": dict(self.sink),
            "warnings": list(self.warnings),
            "failures": list(self.failures),
        }


@dataclass(frozen=True)
class RunReport:
    pipeline: str
    run_id: str
    stop_time: datetime
    steps: Mapping[str, StepReport]
    recipe: Json
    """As it was written, without its secrets."""

    @property
    def outcome(self) -> Outcome:
        """That of its worst step."""
        outcomes = (step.outcome for step in self.steps.values())
        return max(outcomes, key=get_args(Outcome).index, default="succeeded")

    @property
    def kind(self) -> str:
        """`run`, `backfill`, `retry`, `verify`, `repair` or `undo`, as its steps show."""
        if UNDO in self.steps:
            return "undo"
        if list(self.steps) == ["verification"]:
            return (
                "repair" if "total_records_written" in self.steps["verification"].sink else "verify"
            )
        for ending, kind in (("_by_day", "backfill"), ("_dead_letters", "retry")):
            if any(name.endswith(ending) for name in self.steps):
                return kind
        return "run"

    @property
    def exit_code(self) -> int:
        """2 if a wrong recipe stopped every step, so that nothing was sent."""
        if {step.error and step.error.kind for step in self.steps.values()} == {"usage"}:
            return 2
        return int(self.outcome != "succeeded")

    def to_json(self) -> Json:
        """The public form, as `--report-to` writes it."""
        return {
            "pipeline": self.pipeline,
            "run_id": self.run_id,
            "kind": self.kind,
            "stop_time": self.stop_time.isoformat(),
            "outcome": self.outcome,
            "steps": {name: step.to_json() for name, step in self.steps.items()},
            "recipe": self.recipe,
        }
