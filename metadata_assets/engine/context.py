"""One run of a pipeline: what its steps share, and how each one's report is kept."""

import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import RunReport, StepError, StepReport, Timing, Window
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import Notes, Queries, SourceContext, Stream
from metadata_assets.state import runs
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.locks import Lock
from metadata_assets.state.notes import RouteNotes, StoredNotes
from metadata_assets.state.store import StateStore

# Long enough to outlast a schedule's look at the lock.
_LOCK_SECONDS = 1


def pipeline_lock(store: StateStore, pipeline: str) -> Lock:
    return store.lock(f"pipeline {pipeline}")


@dataclass
class Run:
    pipeline: Pipeline
    store: StateStore
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    stop_time: datetime = field(default_factory=lambda: datetime.now(UTC))
    dry_run: bool = False
    reporter: Callable[[RunReport, Report], None] | None = None
    """Told of the run as each step begins and ends. It may add to that step's report."""
    brake: Callable[["Run", Window | None], None] | None = None
    """Called before each step that copies. It raises to stop a run that would change too much."""
    _locks: dict[str, Lock] = field(default_factory=dict, init=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def as_dry_run(self) -> Self:
        return replace(self, dry_run=True, reporter=None)

    def hold(self, lock: Lock, holder: str) -> Lock:
        """Take a lock until the run ends."""
        if lock.name not in self._locks:
            if not lock.acquire(_LOCK_SECONDS):
                raise PermanentError(f"{holder} of {self.pipeline.name} is under way. Let it end.")
            self._locks[lock.name] = lock
        return self._locks[lock.name]

    @property
    def holds_pipeline(self) -> bool:
        return pipeline_lock(self.store, self.pipeline.name).name in self._locks

    def hold_pipeline(self) -> Lock:
        return self.hold(pipeline_lock(self.store, self.pipeline.name), "Another run")

    def release(self) -> None:
        with ExitStack() as releases:
            while self._locks:
                releases.callback(self._locks.popitem()[1].release)

    def route(self, stream: Stream[Any]) -> Route:
        source, sink = self.pipeline.recipe.source, self.pipeline.recipe.sink
        target = f"{sink.type} {sink.plugin.identity(sink.config)}"
        return Route(self.pipeline.name, stream.name, stream.identity(source.config), target)

    def scan(
        self,
        report: Report,
        stream: Stream[Any] | None = None,
        window: Window | None = None,
        notes: Notes | None = None,
    ) -> SourceContext:
        name, config = self.pipeline.name, self.pipeline.recipe.source.config
        notes = notes or StoredNotes(self.store, name)
        scan = SourceContext(
            name,
            self.id,
            self.stop_time,
            report,
            notes,
            window=window,
            datahub_api=self.pipeline.datahub_api,
            target_api=self.pipeline.target_api,
            reads_api=bool(config.needs_datahub_api),
            state=RouteNotes(self.store, partial(self.route, stream)) if stream else None,
            connector=self.pipeline.connector,
            dry_run=self.dry_run,
        )
        if stream and stream.queries and stream.queries.has_current_values:
            queries = stream.queries(config, scan)
            return replace(scan, current=lambda keys: queries.look_up(keys).records)
        return scan

    def queries(self, stream: Stream[Any], scan: SourceContext) -> Queries[Any]:
        """The stream's own, or else those of a stream that can answer nothing."""
        return (stream.queries or Queries)(self.pipeline.recipe.source.config, scan)

    def step(
        self, name: str, work: Callable[[Report], None], window: Window | None = None
    ) -> StepReport:
        """Do a step's work. Its report is stored when it begins, and again however it ends."""
        report, began, clock = Report(), datetime.now(UTC), time.monotonic()

        def store(error: StepError | None, finished: bool) -> StepReport:
            timing = Timing(self.stop_time, round(time.monotonic() - clock, 3), window)
            step = StepReport.of(report, timing, error, finished=finished)
            with self.store.transaction() as connection:
                runs.record(connection, self.report_of({name: step}), began)
            return step

        def record(error: StepError | None = None, *, finished: bool = True) -> StepReport:
            if self.reporter:
                store(error, finished)
                self.reporter(self.report(), report)
            return store(error, finished)

        for warning in self._warnings_left_for(name):
            report.warn(warning)
        record(finished=False)
        try:
            work(report)
        except BaseException as error:
            with suppress(Error):  # The store may be what failed.
                record(StepError.of(error))
            self.release()  # A retry takes its locks afresh, in case one was lost.
            raise
        return record()

    def _warnings_left_for(self, step: str) -> list[str]:
        """The recipe's warnings that no other step of this run has given."""
        if not self.pipeline.warnings:
            return []
        others = [other for name, other in self.report().steps.items() if name != step]
        given = {warning for other in others for warning in other.warnings}
        return [warning for warning in self.pipeline.warnings if warning not in given]

    def finish(self) -> None:
        """Call it after the last step."""
        sink = self.pipeline.recipe.sink
        sink.plugin.finish(sink.config, self.id)

    def report_of(self, steps: Mapping[str, StepReport]) -> RunReport:
        return RunReport(self.pipeline.name, self.id, self.stop_time, steps, self.pipeline.redacted)

    def report(self) -> RunReport:
        """With every step so far, whichever process ran it."""
        with self.store.transaction() as connection:
            return runs.report(connection, self.pipeline.name, self.id) or self.report_of({})
