"""A run: its kind, its steps, and all that comes before the first step and after the last."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import (
    Kind,
    RunReport,
    StepError,
    StepReport,
    Timing,
    Window,
)
from metadata_assets.engine import days, last_start, notify, reporting, tidying
from metadata_assets.engine import steps as make
from metadata_assets.engine.changes import brake, history
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import ownership, selection
from metadata_assets.engine.ingestion_page import Link
from metadata_assets.engine.steps import Step
from metadata_assets.engine.verify.step import refuse_unless_verifiable
from metadata_assets.state.changes import ChangingRun


@dataclass
class Run:
    """Executes steps, and owns what surrounds them: the lock, the brake, finishing the sink,
    the summary of changes, the reporters and the notifications.

    What has been done is read from the stored reports, so each step may run in another process.
    """

    context: RunContext
    kind: Kind
    steps: Sequence[Step]
    window: Window | None = None
    has_brake: bool = True
    """The run is held to `orchestration.max_change_percent`, unless it is forced."""
    link: str | None = None
    """The run's page in its host."""
    is_reported: bool = True
    """A run that copies goes to DataHub's Ingestion page, and to the recipe's reporters."""
    host: str = "Dagster"
    """Names the host to the reporters."""
    is_retried: bool = False
    """Its host tries again after an outage, so nobody is told of one yet."""

    @classmethod
    def copy(cls, context: RunContext, window: Window | None = None) -> Self:
        steps = make.of_copy(context.pipeline.outline, by_day=bool(window))
        return cls(context, "backfill" if window else "run", steps, window)

    @classmethod
    def verify(cls, context: RunContext, window: Window | None = None, **flags: bool) -> Self:
        step = make.verification(**flags)
        return cls(context, step.kind, [step], window)

    @classmethod
    def retry(cls, context: RunContext) -> Self:
        if not (target := context.pipeline.target).sink.resumable:
            raise UsageError(
                f"The sink {target.type} is written whole by each run. Use `metadata-assets run`."
            )
        streams = [stream for stream in context.all_streams if context.dead_letters(stream).count()]
        return cls(context, "retry", list(map(make.retry, streams)))

    @classmethod
    def write(cls, context: RunContext, records: Iterable[Proposal]) -> Self:
        return cls(context, "run", [make.write(records)])

    @classmethod
    def undo(cls, context: RunContext, undone: ChangingRun) -> Self:
        return cls(context, "undo", [make.undo(undone)])

    def execute_all(self) -> RunReport:
        """An error that stops a step is stored in its report, and raised."""
        for step in self.steps:
            self.execute(step)
        return self.report()

    def execute(self, step: Step) -> StepReport:
        with notify.telling_errors(self.context, self.link, is_retried=self.is_retried):
            return self._execute(step)

    def _execute(self, step: Step) -> StepReport:
        # A run that finds another under way leaves no report, since nothing is wrong.
        if step.stream and not step.by_day and self._is_approval_beside_follow():
            step = make.held_removals(step.stream)
        elif step.kind == "undo" or (step.stream and not step.by_day):
            self.context.hold_pipeline()
        pending = [other for other in self.pending() if other.name != step.name]
        is_last_to_deliver = _delivers(step) and not any(map(_delivers, pending))
        with self.recording(step) as report:
            if step.stream:
                self._before_copying(step, report)
            step.work(self.context, self.window, report)
            if is_last_to_deliver:
                self.context.finish_target(report)
            if not pending:
                self.context.fail_on_warnings(report, self.context.stored_steps().values())
        ended = self.context.stored_steps()[step.name]
        days.note_outcome(self.context, step, self.window, ended)
        return ended

    def _is_approval_beside_follow(self) -> bool:
        context = self.context
        if not (context.force and ownership.is_mirror(context.pipeline)) or context.holds_pipeline:
            return False
        return context.state.is_followed

    def pending(self) -> list[Step]:
        """Lists the steps that have not reached their end."""
        ended = {name for name, step in self.context.stored_steps().items() if step.has_ended}
        return [step for step in self.steps if step.name not in ended]

    def report(self) -> RunReport:
        return self.context.report_of(self.kind, self.context.stored_steps())

    @contextmanager
    def recording(self, step: Step) -> Iterator[Report]:
        """Gives the step's report, which is stored when the block begins and however it ends."""
        context, report = self.context, Report()
        self._refuse_shared_state(step)
        began, clock = datetime.now(UTC), time.monotonic()
        window = self.window if step.by_day or not step.stream else None

        def store(error: StepError | None, finished: bool) -> None:
            timing = Timing(context.stop_time, round(time.monotonic() - clock, 3), window)
            ended = StepReport.of(step.kind, report, timing, error, finished=finished)
            context.state.runs.record(context.report_of(self.kind, {step.name: ended}), began)

        def record(error: StepError | None = None, *, finished: bool = True) -> None:
            store(error, finished)
            if self.is_reported and any(other.stream for other in self.steps):
                is_whole = not self.pending()
                link = Link(f"{self.host} run", self.link or context.id)
                reporting.report_run(context.pipeline, self.report(), is_whole, link, report)
                store(error, finished)  # A reporter's own faults are the step's too.

        self._warn_of_the_recipe(step, report)
        record(finished=False)
        if step.kind == "run" and step.stream in context.pipeline.streams:
            last_start.note_begun(context)
        try:
            with history.summing_up(context, step.name, step.kind, report):
                yield report
        except BaseException as error:
            try:
                with suppress(Error):  # The store may be what failed.
                    record(StepError.of(error))
            finally:
                context.release()  # A retry takes its locks afresh, in case one was lost.
            raise
        record()
        if context.pipeline.recipe.notify and not self.pending():
            notify.after_run(context, self.link)
        tidying.tidy_if_due(context.state.store, context.stop_time)

    def _refuse_shared_state(self, step: Step) -> None:
        """It leaves no report, since that would count as one of the other recipe's."""
        cause = None
        with suppress(Error):  # The step meets that again, and reports it.
            cause = step.stream and selection.shared_state(self.context, step.stream)
        if cause:
            raise UsageError(f"{cause} {selection.HOW_TO_PART}")

    def _refuse_if_unsuitable(self, step: Step) -> None:
        assert step.stream
        pipeline = self.context.pipeline
        if pipeline.recipe.verification.after_run:
            refuse_unless_verifiable(pipeline)
        if pipeline.target.is_replaced_by_each_run and step.stream.writes:
            whole = make.of_copy(pipeline.outline, by_day=step.by_day)
            needed = {other.name for other in whole if other.stream and other.stream.writes}
            if lacking := sorted(needed - {other.name for other in self.steps}):
                raise UsageError(
                    f"Each run replaces what the sink {pipeline.target.type} holds, and this one "
                    f"leaves out {', '.join(lacking)}. Run all of the pipeline's assets together."
                )

    def _before_copying(self, step: Step, report: Report) -> None:
        assert step.stream
        self._refuse_if_unsuitable(step)
        source = self.context.pipeline.recipe.source
        if step.stream.name == self.context.pipeline.streams[0].name:
            source.plugin.preflight(source.config, self.context.source(report, step.stream))
        if self.has_brake and not self.context.force:
            brake.check(self.context, self.window if step.by_day else None)

    def _warn_of_the_recipe(self, step: Step, report: Report) -> None:
        """Gives the step the recipe's warnings that no other step of this run has."""
        if warnings := self.context.pipeline.warnings:
            others = [it for name, it in self.context.stored_steps().items() if name != step.name]
            for warning in warnings:
                if not any(warning in other.warnings for other in others):
                    report.warn(warning)


def _delivers(step: Step) -> bool:
    return step.kind in ("run", "backfill")
