"""What a pipeline's other streams owe to the one that reads the source's change log."""

from collections.abc import Iterable
from typing import Any

from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.channel import Channel, open_channel
from metadata_assets.engine.delivery.incremental import saves
from metadata_assets.sources.base import Stream
from metadata_assets.state import checkpoints
from metadata_assets.state.checkpoints import Checkpoint
from metadata_assets.state.pending import PendingRecords


def note_start(channel: Channel) -> None:
    """Before anything is copied, note where the log ends, so that no change falls between."""
    run = channel.run
    logs = [run.route(stream) for stream in run.pipeline.streams if stream.is_change_log]
    for route in logs if saves(run.pipeline) else ():
        with run.store.transaction() as connection:
            if checkpoints.load(connection, route):
                continue
        start = Checkpoint(channel.queries.log_end())
        with run.store.transaction() as connection:
            if not checkpoints.load(connection, route):  # Two windows may begin together.
                checkpoints.save(connection, route, start)
            copied_before = checkpoints.load(connection, channel.route)
        if copied_before:
            channel.scan.report.warn(
                "The change log is followed from now on. To remove what was deleted at the source "
                "before now, run `metadata-assets verify --repair` once."
            )


def finish_pending_writes(run: Run, report: Report, streams: Iterable[Stream[Any]]) -> None:
    """Those that a killed step left. Each would overwrite a later write, or undo a deletion."""
    for stream in streams:
        route = run.route(stream)
        queued = PendingRecords(run.store, route, "queued")
        held = PendingRecords(run.store, route, "held")
        if queued.last_seq() or held.last_seq():
            with open_channel(run, stream, run.scan(report, stream)) as channel:
                channel.send(())
