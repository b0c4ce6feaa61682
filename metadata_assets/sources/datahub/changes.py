"""The `changes` stream of a mirror: what the source's versioned change log says has changed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from metadata_assets.clients.kafka.cluster import Offsets
from metadata_assets.clients.readers import InstanceReader
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import offsets, replica, topic, unannounced
from metadata_assets.sources.datahub.by_key import open_source
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.offsets import LOST, Bookmark
from metadata_assets.sources.datahub.resolver import ChangeResolver
from metadata_assets.sources.datahub.topic import ChangeLog, Logs

NAME = "changes"
CHECKS = {LOST: "The log still had every change that was due, so nothing had to be compared."}
MESSAGES = "num_change_messages"
TIMESERIES_ENDS = "timeseries ends"
"""A note for the run's timeseries step: where its topic ended before this stream read its own."""

_CLOCK_SKEW = timedelta(minutes=1)
_MAX_ROUNDS = 10
_MAX_AWAITED = 10_000
_REPLICA_BEHIND = "The API of the source is too far behind its change log."
_UNDECODABLE = "Messages cannot be decoded. The first: "


def identity(config: DataHubConfig) -> str:
    return topic.connection(config).identity(config.kafka_versioned_topic_name)


def read(config: DataHubConfig, context: SourceContext) -> Iterator[Batch]:
    if context.verifying:
        return
    with _opened(config, context) as (logs, stored):
        # Deleting an entity that is back removes its new timeseries values too. So no value may
        # be delivered before the deletions that preceded it.
        context.notes.put(TIMESERIES_ENDS, {"run": context.run_id, "ends": logs.timeseries.ends()})
        changes = ChangeScan(config, context, logs.versioned, stored)
        yield Batch(position=changes.bookmark.position())
        yield from changes.batches(logs.versioned.ends())


@contextmanager
def _opened(config: DataHubConfig, context: SourceContext) -> Iterator[tuple[Logs, InstanceReader]]:
    with topic.open_logs(config, context.pipeline) as logs, open_source(config, context) as stored:
        assert stored
        yield logs, stored


def deletion_times(log: ChangeLog, spans: Sequence[tuple[str, int, int]]) -> dict[str, int]:
    """Finds when each entity was last hard-deleted, if the log says so between its two times.

    All times are in milliseconds.
    """
    if not spans:
        return {}
    urns, firsts, lasts = zip(*spans, strict=True)
    first, last = (datetime.fromtimestamp(ms / 1000, UTC) for ms in (min(firsts), max(lasts)))
    extents, keys, found = log.extents(), {urn.encode() for urn in urns}, {}
    starts, ends = log.offsets_at(extents, first), log.offsets_at(extents, last + _CLOCK_SKEW)
    for page, _ in log.pages(starts, ends, topic.MAX_PAGE_MESSAGES):
        for message in (it for it in page if it.key() in keys):
            for record in log.decodable([message]):
                if record.deletes_entity:
                    found[record.urn] = message.timestamp()[1]
    return found


class ChangeScan:
    """Reads the log on from `context.position`, as often as it is asked to."""

    def __init__(
        self,
        config: DataHubConfig,
        context: SourceContext,
        log: ChangeLog,
        stored: InstanceReader,
        definitions: dict[Key, int] | None = None,
    ) -> None:
        self._config, self._report, self._log = config, context.report, log
        self._notes, self._stored, extents = context.notes, stored, log.extents()
        # With no checkpoint, this run has copied everything before its start.
        saved = Bookmark.read(context.position) or Bookmark(
            log.offsets_at(extents, context.stop_time - _CLOCK_SKEW)
        )
        self.bookmark = saved.resumed(log.topic_id(), extents)
        self._resolver = ChangeResolver(config, context, stored, definitions)
        self._report.source.start(MESSAGES)
        self._report.source["skipped"] = self._resolver.filters.skipped
        self._report.source[LOST] = self.bookmark.lost
        self._warn_of_losses()

    def batches(self, ends: Offsets) -> Iterator[Batch]:
        starts = self.bookmark.offsets
        due = offsets.between(starts, ends)
        if self.bookmark.unseen and (arrived := self._visible([])):
            yield from self._resolver.batches(arrived)
            yield Batch(position=self.bookmark.position())
        for page, reached in self._log.pages(starts, ends, self._config.commit_state_interval):
            self._report.source.add(MESSAGES, len(page))
            yield from self._resolver.batches(self._visible(page))
            self.bookmark = replace(self.bookmark, offsets=reached)
            progress = 1 - offsets.between(reached, ends) / due
            yield Batch(position=self.bookmark.position(), progress=progress)

    def _visible(self, page: list[Any]) -> list[Proposal]:
        """Gives the changes that can be looked up now, and keeps the others in the bookmark."""
        messages = list(self._decoded(page))
        unannounced.forget_announced(self._notes, messages)
        if self._config.database_connection:  # A scan of the table brings what a replica lacked.
            return messages
        published = max((message.timestamp()[1] for message in page), default=0) / 1000
        until, earlier = published + self._config.lookback_seconds, self.bookmark.unseen
        messages, awaited = replica.sort_out(self._stored, earlier, messages, until, time.time())
        self.bookmark = replace(self.bookmark, unseen=tuple(awaited[:_MAX_AWAITED]))
        if len(awaited) > _MAX_AWAITED and _REPLICA_BEHIND not in self.bookmark.losses:
            self.bookmark = replace(self.bookmark, losses=(*self.bookmark.losses, _REPLICA_BEHIND))
            self._warn_of_losses()
        return messages

    def _decoded(self, page: list[Any]) -> Iterator[Proposal]:
        """A message that cannot be decoded counts as lost."""
        for message in page:
            try:
                if (value := message.value()) is not None:
                    yield self._log.decoder.decode(value)
            except ValueError as error:
                losses = self.bookmark.losses
                if not any(loss.startswith(_UNDECODABLE) for loss in losses):
                    losses += (f"{_UNDECODABLE}{topic.place_of(message)}. {error}",)
                self.bookmark = replace(self.bookmark, losses=losses, lost=self.bookmark.lost + 1)
                self._report.source.add(LOST)
                self._warn_of_losses()

    def _warn_of_losses(self) -> None:
        if losses := self.bookmark.losses:
            lines = [f"{self._log.name} has lost changes that we had not read.", *losses]
            lines.append("To find them, the source is compared with what was written.")
            self._report.warn("\n".join(lines), LOST)


@dataclass(frozen=True)
class MirrorLog:
    """The versioned change log, as backfills, retries and repairs need it."""

    config: DataHubConfig
    context: SourceContext

    def end(self) -> Json:
        with topic.open_logs(self.config, self.context.pipeline) as logs:
            return Bookmark(logs.versioned.ends(), logs.versioned.topic_id()).position()

    def replay(self, since: Json, concerns: Callable[[str], bool]) -> Iterator[Batch]:
        saved = Bookmark.read(since)
        assert saved
        with _opened(self.config, self.context) as (logs, stored):
            log, resolver = logs.versioned, ChangeResolver(self.config, self.context, stored)
            start = saved.resumed(log.topic_id(), log.extents())
            if start.losses:
                self.context.report.warn(
                    f"{log.name} no longer has all changes since a backfill, retry or repair "
                    "began, which may have undone one. Run `metadata-assets verify --repair`."
                )
            reached = start.offsets
            # What is sent here may in turn land after a newer change, which then has a message.
            for _ in range(_MAX_ROUNDS):
                sent, ends = False, log.ends()
                for page, _ in log.pages(reached, ends, self.config.commit_state_interval):
                    if messages := [it for it in log.decodable(page) if concerns(it.urn)]:
                        sent = True
                        yield from resolver.batches(messages)
                        self._warn_of_removed_values(messages, stored)
                if not sent:
                    return
                reached = ends
                yield Batch(wait_for="stored")

    def _warn_of_removed_values(self, messages: Sequence[Proposal], stored: InstanceReader) -> None:
        """Repeating an entity's deletion also removes the values that it has had since."""
        deleted = {it.urn for it in messages if it.deletes_entity}
        if stored.existing(deleted):
            self.context.report.warn(
                "Entities were deleted and created again at the source during a backfill, retry or "
                "repair. They were written anew, and may lack their latest timeseries values. Run "
                "`metadata-assets verify --repair`."
            )
