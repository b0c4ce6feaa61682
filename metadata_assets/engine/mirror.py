"""What a mirror does besides copying: it notices unread changes, and makes up for lost ones."""

from typing import Any

from msgspec.structs import replace

from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import StepReport
from metadata_assets.engine.context import Run
from metadata_assets.engine.verify import step as verification
from metadata_assets.sinks.target import is_readable
from metadata_assets.sources.base import Stream
from metadata_assets.sources.datahub import changes, offsets, timeseries, topic
from metadata_assets.state import checkpoints
from metadata_assets.state.checkpoints import Checkpoint
from metadata_assets.state.notes import StoredNotes

_FOLLOWED = "last run of follow"


def checkpoint_of(run: Run, stream: Stream[Any]) -> Checkpoint:
    with run.store.transaction() as connection:
        return checkpoints.load(connection, run.route(stream)) or Checkpoint()


def note_following(run: Run) -> None:
    StoredNotes(run.store, run.pipeline.name).put(_FOLLOWED, run.id)


def was_followed(run: Run, run_id: str) -> bool:
    """Whether this is the last of the runs that `follow` made."""
    return bool(StoredNotes(run.store, run.pipeline.name).get(_FOLLOWED) == run_id)


def _bookmark(run: Run, name: str) -> changes.LogBookmark | None:
    stream = next((stream for stream in run.pipeline.streams if stream.name == name), None)
    return changes.LogBookmark.read(checkpoint_of(run, stream).position) if stream else None


def has_lost_changes(run: Run) -> bool:
    bookmark = _bookmark(run, changes.NAME)
    return bool(bookmark and bookmark.losses)


def reconcile(run: Run) -> StepReport | None:
    """If the log has lost changes, verify and repair. Call it after the run's last stream.

    The loss stays in the checkpoint until that succeeds, so a later run tries again.
    """
    if not has_lost_changes(run):
        return None
    run.hold_pipeline()
    if is_readable(run.pipeline):
        report = verification.verify(run, repair=True)
        if report.outcome != "succeeded":
            return report
    else:
        report = run.step(verification.NAME, _cannot_compare)
    stream = run.pipeline.stream(changes.NAME)
    checkpoint = checkpoint_of(run, stream)
    if bookmark := changes.LogBookmark.read(checkpoint.position):
        checkpoint.position = replace(bookmark, losses=(), lost=0, inferred={}).position()
        with run.store.transaction() as connection:
            checkpoints.save(connection, run.route(stream), checkpoint)
    return report


def _cannot_compare(report: Report) -> None:
    report.fail(
        "The lost changes cannot be found, since the target cannot be read back. Name its "
        "database in `verification.database_connection`, and run `metadata-assets verify --repair`."
    )


def unread_messages(run: Run) -> int | None:
    """On both of the source's topics. None until the first copy has ended."""
    if not checkpoint_of(run, run.pipeline.stream(changes.NAME)).caught_up_to:
        return None
    unread = 0
    with topic.open_logs(run.pipeline.recipe.source.config) as logs:
        for name, log in ((changes.NAME, logs.versioned), (timeseries.NAME, logs.timeseries)):
            saved = offsets.Bookmark.read(checkpoint_of(run, run.pipeline.stream(name)).position)
            reached = saved.offsets if saved else {}
            # An end before the checkpoint counts too: the topic was made anew.
            unread += sum(abs(end - reached.get(n, 0)) for n, end in log.ends().items())
    return unread
