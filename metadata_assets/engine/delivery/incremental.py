"""A stream's incremental checkpoint, and whether a pipeline keeps one."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.engine.delivery.concurrent_changes import finish_abandoned_runs
from metadata_assets.engine.delivery.retry import retry_dead_letters
from metadata_assets.engine.delivery.selection import filters_of
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state import checkpoints
from metadata_assets.state.checkpoints import Checkpoint


class Incremental:
    """For the run that holds the pipeline's lock."""

    def __init__(self, channel: Channel, confirm_lock: Callable[[], None]) -> None:
        self.channel, self._confirm_lock = channel, confirm_lock
        self._pipeline = channel.run.pipeline
        with channel.run.store.transaction() as connection:
            self.checkpoint = checkpoints.load(connection, channel.route) or Checkpoint()
        before, filters = self.checkpoint.filters, filters_of(self._pipeline)
        if self.scan.position and before not in ({}, filters):
            changed = [key for key in filters if filters[key] != before.get(key)]
            channel.scan.report.warn(
                f"{', '.join(changed)} changed since the checkpoint, and what was read before it "
                "is not read again. To start over, run `metadata-assets state reset`."
            )
        self.checkpoint.filters = filters

    @property
    def scan(self) -> SourceContext:
        """The channel's, with the position to go on from."""
        goes_on = resumes(self._pipeline, self.channel.stream)
        return replace(self.channel.scan, position=self.checkpoint.position if goes_on else None)

    def save(self, connection: sa.Connection, position: Json | None) -> None:
        if saves(self._pipeline):
            self._confirm_lock()
            self.checkpoint.position = position
            checkpoints.save(connection, self.channel.route, self.checkpoint)

    def note_caught_up(self, moment: datetime) -> None:
        """Everything before this moment was read, unless the step reports a failure."""
        if not self.channel.scan.report.failures:
            self.checkpoint.caught_up_to = moment
        with self.channel.run.store.transaction() as connection:
            self.save(connection, self.checkpoint.position)

    def finish(self) -> None:
        finish_abandoned_runs(self.channel)
        retry_dead_letters(self.channel)


def _keeps_state(pipeline: Pipeline) -> bool:
    enabled = pipeline.recipe.source.config.stateful_ingestion.enabled
    return pipeline.recipe.sink.plugin.resumable and enabled is not False


def resumes(pipeline: Pipeline, stream: Stream[Any] | None = None) -> bool:
    """A change log keeps its place, since no new copy would find the deletions in it."""
    settings = pipeline.recipe.source.config.stateful_ingestion
    starts_over = settings.ignore_old_state and not (stream and stream.is_change_log)
    return _keeps_state(pipeline) and not starts_over


def saves(pipeline: Pipeline) -> bool:
    settings = pipeline.recipe.source.config.stateful_ingestion
    return _keeps_state(pipeline) and not settings.ignore_new_state
