"""What a mirror's change log holds that it has not read, and whether any of that is lost.

The source's modules are imported late, since every run asks here and they load Kafka's client.
"""

from typing import Any

from metadata_assets.engine.context import RunContext
from metadata_assets.sources.base import Stream


def log_stream(run: RunContext) -> Stream[Any] | None:
    return next((stream for stream in run.pipeline.streams if stream.is_change_log), None)


def has_lost_changes(run: RunContext) -> bool:
    from metadata_assets.sources.datahub.offsets import Bookmark

    stream = log_stream(run)
    bookmark = stream and Bookmark.read(run.checkpoint(stream).position)
    return bool(bookmark and bookmark.losses)


def unread_messages(run: RunContext) -> int | None:
    """Counts the unread messages on both topics. It gives None until the first copy has ended."""
    from metadata_assets.sources.datahub import changes, offsets, timeseries, topic

    if not run.checkpoint(run.pipeline.stream(changes.NAME)).caught_up_to:
        return None
    unread = 0
    with topic.open_logs(run.pipeline.recipe.source.config) as logs:
        for name, log in ((changes.NAME, logs.versioned), (timeseries.NAME, logs.timeseries)):
            saved = offsets.Bookmark.read(run.checkpoint(run.pipeline.stream(name)).position)
            reached = saved.offsets if saved else {}
            # An end before the checkpoint counts too: the topic was made anew.
            unread += sum(abs(end - reached.get(n, 0)) for n, end in log.ends().items())
    return unread
