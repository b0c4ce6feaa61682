"""`follow`: makes the first copy, and then delivers changes as they happen.

Its work is cut into runs of a few minutes. Each has a report, retries the dead letters and
connects anew, as a scheduled run does.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from metadata_assets.core.errors import Error, TransientError, UsageError
from metadata_assets.core.model.proposal import Batch
from metadata_assets.core.model.report import Report, log
from metadata_assets.core.model.results import RunReport
from metadata_assets.engine import mirror
from metadata_assets.engine.context import Run, pipeline_lock
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.engine.delivery.channel import open_channel
from metadata_assets.engine.delivery.incremental import Incremental, resumes, saves
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.following import STREAMS, Delivered, open_follower

RUN_SECONDS = 300.0
SHORT_RUN_SECONDS = 30.0
"""A run with new dead letters ends this soon, since what they needed may have arrived. While
some remain, each run takes twice as long as the last."""
IDLE_SECONDS = 0.1
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 30.0

_CAUGHT_UP_SECONDS = 1.0
_RECONCILE_SECONDS = 3600.0


def refuse_unless_followable(pipeline: Pipeline) -> None:
    config, place = pipeline.recipe.source.config, pipeline.path
    if not isinstance(config, DataHubConfig):
        raise UsageError(f"{place}: only the source `datahub` can be followed. Use a schedule.")
    needs_log = config.pull_from_datahub_api and not config.follows_log
    if needs_log or not any(stream.name in STREAMS for stream in pipeline.streams):
        raise UsageError(
            f"{place}: the source's API cannot tell what changed. Give `kafka_connection` with "
            "`mirror: true`, or read `database_connection` in its place."
        )
    if not (resumes(pipeline) and saves(pipeline)):
        raise UsageError(
            f"{place}: `follow` needs a checkpoint, and this recipe keeps none. Check "
            "`stateful_ingestion`, and that the sink is a server or the local catalog."
        )


def follow(run: Run, stop: threading.Event, on_run: Callable[[RunReport], None]) -> RunReport:
    """Until `stop` is set, or an error that waiting cannot mend. Returns the last run's report."""
    refuse_unless_followable(run.pipeline)
    run.hold_pipeline()
    config = run.pipeline.recipe.source.config
    if not config.mirror:
        log.warning("Deletions and rollbacks are not carried over, since `mirror` is not set.")
    following, pause = _Following(run, stop), FIRST_PAUSE_SECONDS
    while True:
        run.id, run.stop_time = str(uuid.uuid4()), datetime.now(UTC)
        try:
            following.one_run()
            pause = FIRST_PAUSE_SECONDS
        except TransientError as error:
            if following.was_connected:
                pause = FIRST_PAUSE_SECONDS
            log.warning(f"{error}\nTrying again in {pause:g} s.")
            following.delivered = Delivered()
            stop.wait(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        finally:
            with suppress(Error):  # The store may be what failed.
                on_run(run.report())
        if stop.is_set():
            return run.report()
        run.pipeline = replace(run.pipeline, warnings=[])  # Once is enough.


class _Following:
    def __init__(self, run: Run, stop: threading.Event) -> None:
        self._run, self._stop = run, stop
        self._streams = [stream for stream in run.pipeline.streams if stream.name in STREAMS]
        self._to_copy: list[Stream[Any]] | None = None
        self._announced = False
        self._reconcile_at, self._run_seconds = 0.0, RUN_SECONDS
        self.delivered = Delivered()
        self.was_connected = False
        """Whether the last run delivered for a while before it ended."""

    def one_run(self) -> None:
        run, self.was_connected = self._run, False
        # An error gives the lock up, and a scheduled run may have taken it since.
        if not run.holds_pipeline and pipeline_lock(run.store, run.pipeline.name).is_taken():
            raise TransientError(f"Another run of {run.pipeline.name} is under way.")
        mirror.note_following(run)
        if not self._copy():
            self._in_steps(self._streams, [])
        if self._reconciling_is_due() and not self._stop.is_set():
            report = mirror.reconcile(run)
            if report and report.outcome != "succeeded":
                self._reconcile_at = time.monotonic() + _RECONCILE_SECONDS

    def _reconciling_is_due(self) -> bool:
        return time.monotonic() >= self._reconcile_at and mirror.has_lost_changes(self._run)

    def _copy(self) -> bool:
        """Make the first copy if it is due, and say so. Or else copy what cannot be followed."""
        run = self._run
        first = self._to_copy is None and not all(
            mirror.checkpoint_of(run, stream).caught_up_to for stream in run.pipeline.streams
        )
        if self._to_copy is None:
            due = [it for it in run.pipeline.streams if first or it.name not in STREAMS]
        else:
            due = self._to_copy
        reports = [steps.copy(run, stream) for stream in due]
        # With a topic, the API is read only once, and its later steps just note that it was.
        has_topic = run.pipeline.recipe.source.config.kafka_connection
        self._to_copy = [
            stream
            for stream, report in zip(due, reports, strict=True)
            if has_topic and stream.name not in STREAMS and report.outcome == "succeeded"
        ]
        return first

    def _in_steps(self, streams: Sequence[Stream[Any]], reports: list[Report]) -> None:
        """Follow with a step under way for each stream."""
        if streams:
            name = streams[0].name
            self._run.step(name, lambda report: self._in_steps(streams[1:], [*reports, report]))
        else:
            self._follow(reports)

    def _follow(self, reports: list[Report]) -> None:
        run, lock = self._run, self._run.hold_pipeline()
        with ExitStack() as opened:
            outlets = {}
            for stream, report in zip(self._streams, reports, strict=True):
                channel = opened.enter_context(open_channel(run, stream, run.scan(report, stream)))
                channel.outbox.shows_progress = False  # Following has no end to approach.
                channel.send(())  # What a killed run held back, before any deletion.
                outlets[stream.name] = _Outlet(Incremental(channel, lock.confirm))
            config = run.pipeline.recipe.source.config
            with open_follower(config, outlets, self.delivered) as follower:
                began, last = time.monotonic(), self._reconciling_is_due()
                if not self._announced:
                    log.info(f"Following {run.pipeline.name}. Stop it with Ctrl+C or SIGTERM.")
                    self._announced = True
                while True:
                    busy = follower.turn()
                    refused = any(it.incremental.channel.ledger.refused for it in outlets.values())
                    seconds = time.monotonic() - began
                    self.was_connected = seconds > LONGEST_PAUSE_SECONDS
                    if last or seconds >= (SHORT_RUN_SECONDS if refused else self._run_seconds):
                        break
                    if self._stop.wait(0 if busy else IDLE_SECONDS):
                        break
            for outlet in outlets.values():
                outlet.incremental.finish()
        has_letters = any(report.sink[DEAD_LETTERS] for report in reports)
        longer = max(2 * seconds, SHORT_RUN_SECONDS)
        self._run_seconds = min(longer, RUN_SECONDS) if has_letters else RUN_SECONDS


class _Outlet:
    def __init__(self, incremental: Incremental) -> None:
        self.incremental = incremental
        self._noted_at = 0.0

    @property
    def context(self) -> SourceContext:
        return self.incremental.scan

    def send(self, batches: Iterable[Batch]) -> None:
        channel = self.incremental.channel
        channel.send(channel.transformed(batches), self.incremental.save)

    def note_caught_up(self, moment: datetime) -> None:
        if time.monotonic() >= self._noted_at + _CAUGHT_UP_SECONDS:
            self.incremental.note_caught_up(moment)
            self._noted_at = time.monotonic()
