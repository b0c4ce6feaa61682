"""What the steps of one run share."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Kind, RunReport, StepReport, Window
from metadata_assets.recipe.finder import Given
from metadata_assets.recipe.loader import Pipeline, load
from metadata_assets.sinks.base import SinkContext
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state.checkpoints import Checkpoint, Checkpoints
from metadata_assets.state.dead_letters import DeadLetters
from metadata_assets.state.locks import Lock
from metadata_assets.state.notes import InMemoryNotes, RouteNotes
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

# Long enough to outlast a schedule's look at the lock.
_LOCK_SECONDS = 1

OWN_RECORDS = Stream[Any](
    "own_records",
    "What a user's assets write.",
    read=lambda config, context: iter(()),
    identity=lambda config: "a user's assets",
)


@dataclass
class RunContext:
    """A pipeline with its state, the run's id and start, and the locks that the run holds."""

    pipeline: Pipeline
    state: PipelineState
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    stop_time: datetime = field(default_factory=lambda: datetime.now(UTC))
    force: bool = False
    """Someone has approved the run's removals and changes, however many they are."""
    look_up_seconds: float | None = None
    """The time for finding what a step's breaking changes reach, if not the usual."""
    _dry_run_notes: InMemoryNotes | None = None
    _locks: dict[str, Lock] = field(default_factory=dict)

    def as_dry_run(self) -> Self:
        """Gives a context in which sources save nothing."""
        return replace(self, _dry_run_notes=InMemoryNotes(self.state.notes))

    def for_next_run(self) -> Self:
        """Gives the context of a run that follows at once, and takes over the locks."""
        return replace(self, id=str(uuid.uuid4()), stop_time=datetime.now(UTC))

    def hold(self, lock: Lock, holder: str) -> Lock:
        """Takes a lock until the run ends."""
        if lock.name not in self._locks:
            if not lock.acquire(_LOCK_SECONDS):
                raise PermanentError(f"{holder} of {self.pipeline.name} is under way. Let it end.")
            self._locks[lock.name] = lock
        return self._locks[lock.name]

    def hold_pipeline(self) -> Lock:
        return self.hold(self.state.run_lock(), "Another run")

    @property
    def holds_pipeline(self) -> bool:
        return self.state.run_lock().name in self._locks

    def release(self) -> None:
        with ExitStack() as releases:
            while self._locks:
                releases.callback(self._locks.popitem()[1].release)

    @property
    def all_streams(self) -> list[Stream[Any]]:
        return [*self.pipeline.streams, OWN_RECORDS]

    def checkpoints(self, stream: Stream[Any]) -> Checkpoints:
        return self.state.checkpoints(self.pipeline.route(stream))

    def checkpoint(self, stream: Stream[Any]) -> Checkpoint:
        """Loads the stream's incremental checkpoint, or an empty one."""
        return self.checkpoints(stream).load() or Checkpoint()

    def dead_letters(self, *streams: Stream[Any]) -> DeadLetters:
        """Gives the letters of these streams, or else of all."""
        return self.state.dead_letters(*map(self.pipeline.route, streams or self.all_streams))

    def source(
        self, report: Report, stream: Stream[Any], window: Window | None = None
    ) -> SourceContext:
        pipeline, config = self.pipeline, self.pipeline.recipe.source.config
        place = next((p for p in reversed(pipeline.target.places) if p.is_readable), None)
        context = SourceContext(
            pipeline.name,
            self.id,
            self.stop_time,
            report,
            self._dry_run_notes or self.state.notes,
            window=window,
            datahub_api=pipeline.datahub_api,
            target_api=pipeline.target.api,
            open_target=partial(place.open_reader, may_be_absent=True) if place else None,
            reads_api=bool(config.needs_datahub_api),
            state=RouteNotes(lambda: self.checkpoints(stream)),
            connector=pipeline.connector,
            dry_run=bool(self._dry_run_notes),
        )
        by_key = stream.by_key(config, context) if stream.by_key else None
        log = pipeline.recipe.source.plugin.change_log(config, context)
        return replace(
            context, by_key=by_key, change_log=log if stream in pipeline.streams else None
        )

    def finish_target(self, report: Report) -> None:
        """Ends the run's output. `report` is that of the last step that delivers."""
        reports = [report, *self.stored_steps().values()]
        has_failed = any(it.failures_besides_dead_letters for it in reports)
        is_whole = not (has_failed or self.pipeline.options.preview)
        self.pipeline.target.finish(SinkContext(self.id, report), is_whole=is_whole)

    def fail_on_warnings(self, last: Report, others: Iterable[StepReport]) -> None:
        """Applies `--strict-warnings` at the run's end, so that it changes only the outcome.

        As with the official client, a dropped table or column fails no run.
        """
        problems = (problem for step in [last, *others] for problem in step.problems)
        if self.pipeline.options.strict_warnings and any(
            it.severity == "warning" and not it.is_news for it in problems
        ):
            last.fail("The run has warnings, and --strict-warnings is set.")

    def report_of(self, kind: Kind, steps: dict[str, StepReport]) -> RunReport:
        name, recipe = self.pipeline.name, self.pipeline.redacted
        return RunReport(name, self.id, kind, self.stop_time, steps, recipe)

    def stored_steps(self) -> dict[str, StepReport]:
        """Reads the reports of the run's steps so far, whichever process ran them."""
        report = self.state.runs.report(self.id)
        return dict(report.steps) if report else {}


@contextmanager
def opened(recipe: Given | Pipeline, state_url: str | None = None) -> Iterator[RunContext]:
    """Opens a pipeline's state. The locks that are taken in the block end with it."""
    pipeline = recipe if isinstance(recipe, Pipeline) else load(recipe)
    with StateStore(state_url) as store:
        context = RunContext(pipeline, PipelineState(store, pipeline.name, pipeline.scope))
        if pipeline.options.preview:  # It says nothing of the whole source, so health ignores it.
            context.state.runs = replace(context.state.runs, scope="preview")
        try:
            yield context
        finally:
            context.release()
