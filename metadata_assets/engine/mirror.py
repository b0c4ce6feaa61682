"""What a mirror does besides copying: it notices unread changes, and makes up for lost ones.

The source's modules are imported late, since every run asks here and they load Kafka's client.
"""

from typing import Any

from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.verify.step import verify
from metadata_assets.sources.base import Stream


def log_stream(run: RunContext) -> Stream[Any] | None:
    return next((stream for stream in run.pipeline.streams if stream.is_change_log), None)


def has_lost_changes(run: RunContext) -> bool:
    if not (stream := log_stream(run)):
        return False
    from metadata_assets.sources.datahub.changes import LogBookmark

    bookmark = LogBookmark.read(run.checkpoint(stream).position)
    return bool(bookmark and bookmark.losses)


def reconcile(run: RunContext, report: Report) -> None:
    """Verifies and repairs. The loss stays in the checkpoint until that succeeds."""
    from metadata_assets.sources.datahub.changes import LogBookmark

    run.hold_pipeline()
    if run.pipeline.target.verified_place.is_readable:
        verify(run, None, report, repair=True)
        if report.failures:
            return
    else:
        report.fail(
            "The lost changes cannot be found, since the target cannot be read back. Name its "
            "database in `verification.database_connection`, and run `metadata-assets verify "
            "--repair`."
        )
    stream = log_stream(run)
    assert stream
    checkpoint = run.checkpoint(stream)
    if bookmark := LogBookmark.read(checkpoint.position):
        checkpoint.position = LogBookmark(bookmark.offsets, bookmark.topic_id).position()
        run.checkpoints(stream).save(checkpoint)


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
