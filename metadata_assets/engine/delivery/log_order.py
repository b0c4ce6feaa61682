"""Saves the log's start before the first copy, and sends leftover writes before the log is read."""

from collections.abc import Iterable
from typing import Any

from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.channel import Channel, open_channel
from metadata_assets.engine.delivery.selection import saves
from metadata_assets.sources.base import Stream
from metadata_assets.state.checkpoints import Checkpoint


def save_start(channel: Channel) -> None:
    """Notes where the log ends before anything is copied, so that no change falls between."""
    run = channel.run
    logs = [run.checkpoints(stream) for stream in run.pipeline.streams if stream.is_change_log]
    for checkpoints in logs if saves(run.pipeline) else ():
        if checkpoints.load() or not (log := channel.source.change_log):
            continue
        start = Checkpoint(log.end())
        if not checkpoints.load():  # Two windows may begin together.
            checkpoints.save(start)
        if run.checkpoints(channel.stream).load():
            channel.report.warn(
                "The change log is followed from now on. To remove what was deleted at the source "
                "before now, run `metadata-assets verify --repair` once."
            )


def finish_pending_writes(run: RunContext, report: Report, streams: Iterable[Stream[Any]]) -> None:
    """Sends the writes that a killed step left. Later, each would overwrite or revive something."""
    for stream in streams:
        route = run.pipeline.route(stream)
        if any(run.state.pending(route, kind).last_seq() for kind in ("queued", "held")):
            with open_channel(run, stream, run.source(report, stream)) as channel:
                channel.send(())
