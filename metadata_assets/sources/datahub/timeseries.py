"""The `timeseries_aspects` stream: the change log on the source's Kafka topic."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from metadata_assets.clients.kafka.cluster import Offsets
from metadata_assets.clients.readers import InstanceReader
from metadata_assets.core.errors import Error
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import (
    MAX_RECORD_BYTES,
    Batch,
    Oversized,
    Proposal,
    Refusal,
)
from metadata_assets.core.model.results import Window
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import (
    changes,
    offsets,
    parse_errors,
    rules,
    topic,
    unannounced,
)
from metadata_assets.sources.datahub.by_key import open_source
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.days import messages_by_day
from metadata_assets.sources.datahub.offsets import LOST
from metadata_assets.sources.datahub.topic import Logs

NAME = "timeseries_aspects"
CHECKS = parse_errors.CHECKS | {LOST: "The topic still had every message that was due."}

INGESTED = "num_kafka_aspects_ingested"
DELETIONS = "num_timeseries_deletions_dropped"
TOMBSTONES = "num_kafka_messages_with_none_value"
ORPHANED = "num_timeseries_orphans_skipped"

MAX_AWAITED = 5000
# A server publishes a value at once, while the write that creates its entity may wait in a queue.
_AWAIT_MILLIS = 3_600_000
_ASK_SECONDS = 0.5
_HELD = "The checkpoint stays before it, so every run reads on from there"
_SKIPPED = {
    rules.EXCLUDED: "num_kafka_excluded_aspects",
    rules.SOFT_DELETED: "num_timeseries_soft_deleted_aspects_dropped",
}


class Place(NamedTuple):
    partition: int
    offset: int
    millis: int
    """When the message was published."""


class TopicBookmark(offsets.Bookmark, frozen=True, omit_defaults=True):
    awaited: dict[str, Place] = {}  # noqa: RUF012 (msgspec copies it)
    """The entities that may yet appear at the source, each with its first skipped value."""


class _Value(NamedTuple):
    record: Proposal
    place: Place


def identity(config: DataHubConfig) -> str:
    return topic.connection(config).identity(config.kafka_topic_name)


def read(config: DataHubConfig, context: SourceContext) -> Iterator[Batch]:
    """Reads up to where the topic ended when the scan began, or in a mirror when `changes` did."""
    with topic.open_logs(config, context.pipeline) as logs, open_source(config, context) as stored:
        log, reader = logs.timeseries, TopicScan(config, context, logs, stored)
        ends = reader.first_ends
        note = config.follows_log and context.notes.get(changes.TIMESERIES_ENDS)
        if note and note["run"] == context.run_id and not (context.window or context.verifying):
            ends = {n: min(end, note["ends"].get(str(n), 0)) for n, end in ends.items()}
        context.report.source["kafka_lag_at_start"] = _lag(reader.reached, reader.first_ends)
        # Saved at once, so that the next run can count what retention removes from now on.
        yield Batch(position=reader.bookmark.position())
        yield from reader.batches(ends)
        with suppress(Error):  # Only a figure: it must not fail a scan that is complete.
            ends = log.ends()
        context.report.source["kafka_lag"] = _lag(reader.reached, ends)


class TopicScan:
    """Reads the topic on from `context.position`, as often as it is asked to."""

    def __init__(
        self,
        config: DataHubConfig,
        context: SourceContext,
        logs: Logs,
        stored: InstanceReader | None,
    ) -> None:
        self.config, self.context, self.stored = config, context, stored
        self.log, self.versioned_log = logs
        self.filters = rules.Filters(config, stored.current if stored else lambda keys: ())
        self.figures = context.report.source
        self.errors = parse_errors.ParseErrors("kafka", config, context, _HELD)
        self.figures.start(INGESTED, DELETIONS, TOMBSTONES, ORPHANED, LOST, *_SKIPPED.values())
        self.figures["skipped"] = self.filters.skipped
        self.extents = self.log.extents()
        self.first_ends = {partition: extent.high for partition, extent in self.extents.items()}
        self.bookmark = self._start()
        self.reached, self.awaited = self.bookmark.offsets, dict(self.bookmark.awaited)
        self.ask_at = 0.0

    def batches(self, ends: Offsets) -> Iterator[Batch]:
        yield from self._of_entities_that_appeared()
        due, size = offsets.between(self.reached, ends), self.config.commit_state_interval
        for page, reached in self.log.pages(self.reached, ends, size):
            self.reached = reached
            for day, messages in messages_by_day(page, self.context.window):
                self.errors.day = day
                records, refused = self._records(messages)
                yield Batch(records, refused=refused, day=day)
            self.figures["kafka_lag"] = _lag(self.reached, ends)
            progress = 1 - offsets.between(self.reached, ends) / due
            yield Batch(position=self._position(), progress=progress)
        if self.bookmark.losses or self.awaited != self.bookmark.awaited:
            self.bookmark = replace(self.bookmark, losses=(), lost=0)
            yield Batch(position=self._position())

    def _position(self) -> Json:
        reached = self.bookmark.offsets if self.errors.failed else self.reached
        self.bookmark = replace(self.bookmark, offsets=reached, awaited=dict(self.awaited))
        return self.bookmark.position()

    def _start(self) -> TopicBookmark:
        saved = TopicBookmark.read(self.context.position) or TopicBookmark(
            offsets.oldest(self.extents)
        )
        start = saved.resumed(self.log.topic_id(), self.extents)
        if start.losses:
            self.figures.add(LOST, start.lost)
            lines = [f"{self.log.name} has lost messages that we had not read.", *start.losses]
            lines.append("Their values are missing from the copy, and only the source has them.")
            self.context.report.fail("\n".join(lines), LOST)
        if window := self.context.window:
            return replace(start, offsets=self._window_starts(window, start.offsets))
        return start

    def _window_starts(self, window: Window, saved: Offsets) -> Offsets:
        """Finds the window's first offsets. It has no last ones, since a message stamped after
        the window may come before others that belong to it."""
        first = self.log.offsets_at(self.extents, window.start)
        if truncated := [n for n, offset in first.items() if 0 < offset == self.extents[n].low]:
            self.context.report.warn(
                f"{self.log.name} no longer reaches back before {window.start:%Y-%m-%d %H:%M} in "
                f"partition {', '.join(map(str, sorted(truncated)))}, so retention may have "
                "removed part of this window.",
                LOST,
            )
        return {partition: max(saved[partition], offset) for partition, offset in first.items()}

    def _of_entities_that_appeared(self) -> Iterator[Batch]:
        """Reads the values again that were skipped before their entity appeared at the source."""
        if not (self.stored and self.awaited) or time.monotonic() < self.ask_at:
            return
        self.ask_at = time.monotonic() + _ASK_SECONDS
        appeared, starts = self.stored.existing(self.awaited), dict(self.reached)
        for partition, offset, _ in map(self.awaited.pop, appeared):
            if partition in starts:
                starts[partition] = min(starts[partition], max(offset, self.extents[partition].low))
        too_old = time.time() * 1000 - _AWAIT_MILLIS
        self.awaited = {urn: it for urn, it in self.awaited.items() if it.millis > too_old}
        keys = {urn.encode() for urn in appeared}
        for page, _ in self.log.pages(starts, self.reached, self.config.commit_state_interval):
            records, refused = self._records([it for it in page if it.key() in keys])
            yield Batch(records, refused=refused, progress=0)

    def _records(self, page: list[Any]) -> tuple[list[Proposal], list[Refusal]]:
        if self.context.verifying:  # Later messages are the next run's to copy.
            latest = _millis(self.context.stop_time)
            page = [message for message in page if message.timestamp()[1] <= latest]
        values, refused = self._decoded(page)
        reasons = self.filters.reasons_to_skip([value.record for value in values])
        admitted = [value for value, skip in zip(values, reasons, strict=True) if not skip]
        records = []
        for record in self._of_existing_entities(admitted):
            if len(record.value) > MAX_RECORD_BYTES:
                refused.append(Oversized(record.urn, record.aspect).refusal())
            elif problem := rules.prepare(record, self.config):
                refused += self.errors.add(record, problem)
            else:
                records.append(record)
        self.figures.add(INGESTED, len(records))
        self.figures.update({name: self.filters.skipped[why] for why, name in _SKIPPED.items()})
        return records, refused

    def _decoded(self, page: list[Any]) -> tuple[list[_Value], list[Refusal]]:
        values, refused = [], []
        for message in page:
            if (raw := message.value()) is None:
                self.figures.add(TOMBSTONES)
                continue
            try:
                record = self.log.decoder.decode(raw)
            except ValueError as error:
                refused += self.errors.add(_unreadable(message), str(error))
                continue
            if record.change_type == "DELETE":
                self.figures.add(DELETIONS)
            else:
                record.change_type = "UPSERT"
                place = Place(message.partition(), message.offset(), message.timestamp()[1])
                values.append(_Value(record, place))
        return values, refused

    def _of_existing_entities(self, values: list[_Value]) -> list[Proposal]:
        """A value of a deleted entity would create it on the target."""
        if not self.stored:
            return [record for record, _ in values]
        existing = self.stored.existing({record.urn for record, _ in values})
        deleted = self._deleted_since(values, self.stored, existing) if self.config.mirror else {}
        kept = []
        for record, place in values:
            if record.urn not in existing:
                self._await(record.urn, place)
            elif place.millis > deleted.get(record.urn, -math.inf):
                kept.append(record)
        self.figures.add(ORPHANED, len(values) - len(kept))
        return kept

    def _deleted_since(
        self, values: list[_Value], stored: InstanceReader, existing: set[str]
    ) -> dict[str, int]:
        """Finds, for entities that were created again, the time up to which values were deleted.

        A value that is a little older than its entity may instead have overtaken the queued write
        that created it. Only the versioned log tells the two apart.
        """
        creations = stored.created(existing)
        created = {urn: _millis(moment) for urn, moment in creations.items()}
        spans = [
            (record.urn, place.millis, created[record.urn])
            for record, place in values
            if 0 < created.get(record.urn, 0) - place.millis <= _AWAIT_MILLIS
        ]
        announced = changes.deletion_times(self.versioned_log, spans)
        deleted = {urn: min(millis, created[urn]) for urn, millis in announced.items()}
        if not self.context.verifying:  # A run sends every value that the source may still have.
            return deleted
        if recent := {urn: creations[urn] for urn, _, _ in spans}:
            for urn, moment in unannounced.deletion_times(self.context.notes, recent).items():
                deleted[urn] = max(_millis(moment), deleted.get(urn, 0))
        return {urn: max(at - _AWAIT_MILLIS, deleted.get(urn, 0)) for urn, at in created.items()}

    def _await(self, urn: str, place: Place) -> None:
        recent = place.millis > time.time() * 1000 - _AWAIT_MILLIS
        if not recent or urn in self.awaited or self.context.window or self.context.verifying:
            return
        if len(self.awaited) < MAX_AWAITED:
            self.awaited[urn] = place
        else:
            self.context.report.warn(
                f"More than {MAX_AWAITED:,} entities have new timeseries values but no row at the "
                "source. If its queue of writes is that far behind, run `metadata-assets verify "
                "--repair` when it has caught up."
            )


def _unreadable(message: Any) -> Proposal:
    """Makes a record of a message that cannot be decoded. Its offset stands in for the aspect's
    name, so that each such message is a separate dead letter."""
    urn = (message.key() or b"no key").decode(errors="replace")
    return Proposal(urn, topic.place_of(message), message.value())


def _lag(reached: Offsets, ends: Offsets) -> dict[str, int]:
    return {str(partition): max(0, end - reached[partition]) for partition, end in ends.items()}


def _millis(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def without_deleted_entities(
    config: DataHubConfig, context: SourceContext, records: Sequence[Proposal]
) -> Sequence[Proposal]:
    with open_source(config, context) as stored:
        if not stored:
            return records
        existing = stored.existing({record.source_key[0] for record in records})
        if context.verifying:  # Nor do those count that were deleted and created again.
            created = stored.created(existing)
            existing -= {urn for urn, at in created.items() if at > context.stop_time}
    return [record for record in records if record.source_key[0] in existing]


def position_at(config: DataHubConfig, moment: datetime) -> Json:
    with topic.open_logs(config) as (log, _):
        return TopicBookmark(log.offsets_at(log.extents(), moment), log.topic_id()).position()
