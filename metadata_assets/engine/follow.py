"""`follow`: makes the first copy, and then delivers changes as they happen.

Its work is cut into runs of a few minutes. Each has a report, retries the dead letters and
connects anew, as a scheduled run does.
"""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from metadata_assets.core.errors import Error, TransientError, UsageError
from metadata_assets.core.model.proposal import Batch
from metadata_assets.core.model.report import Report, log
from metadata_assets.core.model.results import RunReport
from metadata_assets.engine import mirror, notify, steps
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.channel import open_channel
from metadata_assets.engine.delivery.copy import with_removals
from metadata_assets.engine.delivery.incremental import Incremental
from metadata_assets.engine.delivery.removal import Removals
from metadata_assets.engine.delivery.selection import resumes, saves
from metadata_assets.engine.delivery.way_back import refuse_beside_way_back
from metadata_assets.engine.run import Run
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.following import STREAMS, Delivered, open_follower
from metadata_assets.state.notes import LAST_RUN_OF_FOLLOW

RUN_SECONDS = 300.0
SHORT_RUN_SECONDS = 30.0
"""A run with new dead letters ends this soon, since what they needed may have arrived. While
some remain, each run takes twice as long as the last."""
LOOK_UP_SECONDS = 3.0
"""Delivery waits for the look-up at the end of each run, and so does a stop."""
IDLE_SECONDS = 0.1
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 30.0

_CAUGHT_UP_SECONDS = 1.0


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


def follow(
    run: RunContext, stop: threading.Event, on_run: Callable[[RunReport], None]
) -> RunReport:
    """Runs until `stop` is set, or an error that waiting cannot mend. Returns the last report."""
    refuse_unless_followable(run.pipeline)
    run = replace(run, look_up_seconds=LOOK_UP_SECONDS)
    run.hold_pipeline()
    refuse_beside_way_back(run)
    if not run.pipeline.recipe.source.config.is_mirror:
        log.warning("Deletions and rollbacks are not carried over, since `mirror` is not set.")
    following, pause = _Following(run.pipeline, stop), FIRST_PAUSE_SECONDS
    while True:
        run, is_retried = run.for_next_run(), pause < LONGEST_PAUSE_SECONDS
        try:
            with notify.telling_errors(run, None, is_retried=is_retried):
                following.one_run(run, is_retried=is_retried)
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
                on_run(run.report_of("run", run.stored_steps()))
        if stop.is_set():
            return run.report_of("run", run.stored_steps())
        run.pipeline = replace(run.pipeline, warnings=[])  # Once is enough.


class _Following:
    """What `follow` remembers from one of its runs to the next."""

    def __init__(self, pipeline: Pipeline, stop: threading.Event) -> None:
        self._stop = stop
        self._streams = [stream for stream in pipeline.streams if stream.name in STREAMS]
        self._to_copy: list[Stream[Any]] | None = None
        self._announced = False
        self._run_seconds = RUN_SECONDS
        self.delivered = Delivered()
        self.was_connected = False
        """Whether the last run delivered for a while before it ended."""

    def one_run(self, context: RunContext, *, is_retried: bool) -> None:
        """Makes the first copy if it is due, or else copies what has no log and then follows."""
        self.was_connected, pipeline = False, context.pipeline
        # An error gives the lock up, and a scheduled run may have taken it since.
        if not context.holds_pipeline and context.state.is_running:
            raise TransientError(f"Another run of {pipeline.name} is under way.")
        context.state.notes.write(LAST_RUN_OF_FOLLOW, context.id)
        copied, followed = self._to_copy, self._streams
        if copied is None:
            is_first = not all(context.checkpoint(it).caught_up_to for it in pipeline.streams)
            followed = [] if is_first else followed
            copied = [stream for stream in pipeline.streams if stream not in followed]
        planned = list(map(steps.copy, [*copied, *followed]))
        run = Run(
            context, "run", planned, has_brake=False, is_reported=False, is_retried=is_retried
        )
        reports = [run.execute(step) for step in planned[: len(copied)]]
        # With a topic, the API is read only once, and its later steps just note that it was.
        has_topic = pipeline.recipe.source.config.kafka_connection
        self._to_copy = [
            stream
            for stream, report in zip(copied, reports, strict=True)
            if has_topic and stream.name not in STREAMS and report.outcome == "succeeded"
        ]
        if not followed:
            return
        with ExitStack() as under_way:
            recordings = map(run.recording, planned[len(copied) :])
            self._follow(context, list(map(under_way.enter_context, recordings)))

    def _follow(self, run: RunContext, reports: list[Report]) -> None:
        run.hold_pipeline()
        run.hold(run.state.follow_lock(), "Another `follow`")
        with ExitStack() as opened:
            outlets = {}
            for stream, report in zip(self._streams, reports, strict=True):
                channel = opened.enter_context(
                    open_channel(run, stream, run.source(report, stream))
                )
                channel.outbox.meter = None  # Following has no end to approach.
                channel.send(())  # What a killed run held back, before any deletion.
                outlets[stream.name] = _Outlet(Incremental(channel))
                if channel.guard:
                    Removals(run, stream, channel.source, channel.guard).prepare()
            config = run.pipeline.recipe.source.config
            with open_follower(config, outlets, self.delivered) as follower:
                began, last = time.monotonic(), mirror.has_lost_changes(run)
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
                incremental = outlet.incremental
                incremental.channel.send(with_removals(incremental, ()), incremental.save)
                incremental.finish()
        has_letters = any(report.delivery.dead_letters for report in reports)
        longer = max(2 * seconds, SHORT_RUN_SECONDS)
        self._run_seconds = min(longer, RUN_SECONDS) if has_letters else RUN_SECONDS


class _Outlet:
    def __init__(self, incremental: Incremental) -> None:
        self.incremental = incremental
        self._noted_at = 0.0

    @property
    def context(self) -> SourceContext:
        return self.incremental.source

    def send(self, batches: Iterable[Batch]) -> None:
        channel = self.incremental.channel
        channel.send(channel.transformed(batches), self.incremental.save)

    def note_caught_up(self, moment: datetime) -> None:
        if time.monotonic() >= self._noted_at + _CAUGHT_UP_SECONDS:
            self.incremental.note_caught_up(moment)
            self._noted_at = time.monotonic()
