"""A stream's incremental checkpoint."""

from dataclasses import replace
from datetime import UTC, datetime

from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.delivery import letters
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.engine.delivery.concurrent_changes import finish_abandoned_runs
from metadata_assets.engine.delivery.selection import filters_of, resumes, saves
from metadata_assets.sources.base import SourceContext
from metadata_assets.state.checkpoints import Checkpoint


class Incremental:
    """Moves a stream's checkpoint. Only the run that holds the pipeline's lock may do that."""

    def __init__(self, channel: Channel) -> None:
        run = channel.run
        self.channel, self._pipeline, self._lock = channel, run.pipeline, run.hold_pipeline()
        self._checkpoints = run.checkpoints(channel.stream)
        self.checkpoint = self._checkpoints.load() or Checkpoint()
        before, filters = self.checkpoint.filters, filters_of(self._pipeline)
        if self.source.position and before not in ({}, filters):
            changed = [key for key in filters if filters[key] != before.get(key)]
            channel.report.warn(
                f"{', '.join(changed)} changed since the checkpoint, and what was read before it "
                "is not read again. To start over, run `metadata-assets state reset`."
            )
        self.checkpoint.filters = filters

    @property
    def source(self) -> SourceContext:
        """The source's context, with the position to go on from."""
        goes_on = resumes(self._pipeline, self.channel.stream)
        return replace(self.channel.source, position=self.checkpoint.position if goes_on else None)

    def save(self, position: Json | None) -> None:
        if saves(self._pipeline):
            self._lock.confirm()
            self.checkpoint.position = position
            self.checkpoint.moved_at = None if self.checkpoint.caught_up_to else datetime.now(UTC)
            self._checkpoints.save(self.checkpoint)

    def note_caught_up(self, moment: datetime) -> None:
        """Notes that everything before this moment was read, unless the step reports a failure."""
        if not self.channel.report.failures:
            self.checkpoint.caught_up_to = moment
        self.save(self.checkpoint.position)

    def finish(self) -> None:
        finish_abandoned_runs(self.channel)
        letters.retry_due(self.channel)
        letters.report_left(self.channel.ledger.letters, self.channel.report)
