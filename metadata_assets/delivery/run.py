"""One run of a pipeline: what its steps share, and how each one's report is kept."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

from metadata_assets.common.errors import Error, PermanentError, UsageError, describe
from metadata_assets.model.aspects import Json
from metadata_assets.model.report import Report
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import Notes, Scan, Stream, Window
from metadata_assets.state import runs
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.locks import Lock
from metadata_assets.state.notes import StoredNotes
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
    _locks: dict[str, Lock] = field(default_factory=dict, init=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self, lock: Lock, holder: str) -> Lock:
        """Take a lock until the run ends."""
        if lock.name not in self._locks:
            if not lock.acquire(_LOCK_SECONDS):
                raise PermanentError(f"{holder} of {self.pipeline.name} is under way. Let it end.")
            self._locks[lock.name] = lock
        return self._locks[lock.name]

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
    ) -> Scan:
        name, config = self.pipeline.name, self.pipeline.recipe.source.config
        notes = notes or StoredNotes(self.store, name)
        scan = Scan(
            name,
            self.id,
            self.stop_time,
            report,
            notes,
            window=window,
            datahub_api=self.pipeline.datahub_api,
            target_api=self.pipeline.target_api,
            reads_api=bool(config.needs_datahub_api),
        )
        if stream and (current := stream.current):
            return replace(scan, current=lambda keys: current(config, scan, keys))
        return scan

    @contextmanager
    def step(self, name: str, window: Window | None = None) -> Iterator[Report]:
        """A report that is stored when the step begins, and again however it ends."""
        report, began, clock = Report(), datetime.now(UTC), time.monotonic()
        facts: Json = {"stop_time": self.stop_time.isoformat()}
        if window:
            facts["window"] = [edge.isoformat() for edge in window]

        def record(outcome: str) -> None:
            seconds = round(time.monotonic() - clock, 3)
            document = {"outcome": outcome, "seconds": seconds} | facts | report.to_json()
            step = runs.Step(self.pipeline.name, self.id, name, self.stop_time, began)
            with self.store.transaction() as connection:
                runs.record(connection, step, self.pipeline.redacted, document)

        record("unfinished")
        for warning in self.pipeline.warnings:
            report.warn(warning)
        try:
            yield report
        except BaseException as error:
            facts["error"] = describe(error) if isinstance(error, Exception) else "It was stopped."
            if isinstance(error, UsageError):
                facts["wrong_recipe"] = True
            with suppress(Error):  # The store may be what failed.
                record("failed")
            self.release()  # A retry takes its locks afresh, in case one was lost.
            raise
        record(report.outcome)

    def finish(self) -> None:
        """Call it after the last step."""
        sink = self.pipeline.recipe.sink
        sink.plugin.finish(sink.config, self.id)

    def report(self) -> Json | None:
        with self.store.transaction() as connection:
            return runs.report(connection, self.pipeline.name, self.id)
