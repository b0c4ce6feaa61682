"""The `timeseries_aspects` stream: the change log on the source's Kafka topic."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from metadata_assets.clients.http import Http
from metadata_assets.clients.kafka import registry
from metadata_assets.clients.kafka.cluster import Cluster, Extent, Offsets
from metadata_assets.clients.kafka.config import ConsumerConnection
from metadata_assets.clients.kafka.messages import LogDecoder
from metadata_assets.common.errors import Error, PermanentError
from metadata_assets.model.aspects import Json
from metadata_assets.model.proposal import MAX_RECORD_BYTES, Batch, Oversized, Proposal, Refusal
from metadata_assets.model.report import Finding, probe
from metadata_assets.sources.base import Scan, Window
from metadata_assets.sources.datahub import offsets, parse_errors, rules, topic
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.days import messages_by_day

LOST = "lost_messages"
CHECKS = parse_errors.CHECKS | {LOST: "The topic still had every message that was due."}

INGESTED = "num_kafka_aspects_ingested"
DELETIONS = "num_timeseries_deletions_dropped"
TOMBSTONES = "num_kafka_messages_with_none_value"
_HELD = "The checkpoint stays before it, so every run reads on from there"
_SKIPPED = {
    rules.EXCLUDED: "num_kafka_excluded_aspects",
    rules.SOFT_DELETED: "num_timeseries_soft_deleted_aspects_dropped",
}


def connection(config: DataHubConfig) -> ConsumerConnection:
    assert config.kafka_connection
    return config.kafka_connection


def identity(config: DataHubConfig) -> str:
    return connection(config).identity(config.kafka_topic_name)


def read(config: DataHubConfig, scan: Scan) -> Iterator[Batch]:
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(connection(config)))
        http = stack.enter_context(Http(connection(config).registry_endpoint()))
        table = stack.enter_context(config.table()) if config.database_connection else None
        filters = rules.Filters(config, table.current if table else lambda keys: ())
        decoder = LogDecoder(partial(registry.schema_by_id, http))
        yield from _TopicScan(config, scan, cluster, decoder, filters).batches()


class _TopicScan:
    """One scan of the topic, up to where it ended when the scan began."""

    def __init__(
        self,
        config: DataHubConfig,
        scan: Scan,
        cluster: Cluster,
        decoder: LogDecoder,
        filters: rules.Filters,
    ) -> None:
        self.config, self.scan, self.cluster = config, scan, cluster
        self.decoder, self.filters = decoder, filters
        self.topic, self.figures = config.kafka_topic_name, scan.report.source
        self.errors = parse_errors.ParseErrors("kafka", config, scan, _HELD)
        self.figures.start(INGESTED, DELETIONS, TOMBSTONES, LOST, *_SKIPPED.values())
        self.figures["skipped"] = filters.skipped

    def batches(self) -> Iterator[Batch]:
        extents = extents_of(self.config, self.cluster)
        bookmark = self._start(extents)
        reached = starts = bookmark.offsets
        ends = {partition: extent.high for partition, extent in extents.items()}
        self.figures["kafka_lag_at_start"] = due = _lag(extents, starts)
        # Saved at once, so that the next run can count what retention removes from now on.
        yield Batch(position=bookmark.position())
        group, size = f"datahub_source-{self.scan.pipeline}", self.config.commit_state_interval
        for page, reached in topic.pages(self.cluster, group, self.topic, starts, ends, size):
            for day, messages in messages_by_day(page, self.scan.window):
                self.errors.day = day
                records, refused = self._records(messages)
                yield Batch(records, refused=refused, day=day)
            if not self.errors.failed:
                bookmark = replace(bookmark, offsets=reached)
            self.figures["kafka_lag"] = left = _lag(extents, reached)
            progress = 1 - sum(left.values()) / sum(due.values())
            yield Batch(position=bookmark.position(), progress=progress)
        yield Batch(position=replace(bookmark, losses=(), lost=0).position())
        with suppress(Error):  # Only a figure: it must not fail a scan that is complete.
            extents = self.cluster.extents(self.topic, extents)
        self.figures["kafka_lag"] = _lag(extents, reached)

    def _start(self, extents: dict[int, Extent]) -> offsets.Bookmark:
        saved = offsets.Bookmark.read(self.scan.position)
        start = offsets.resume(saved, self.cluster.topic_id(self.topic), extents)
        if start.losses:
            self.figures.add(LOST, start.lost)
            lines = [f"{self.topic} has lost messages that we had not read.", *start.losses]
            lines.append("Their values are missing from the copy, and only the source has them.")
            self.scan.report.fail("\n".join(lines), LOST)
        if window := self.scan.window:
            return replace(start, offsets=self._window_starts(window, extents, start.offsets))
        return start

    def _window_starts(self, window: Window, extents: dict[int, Extent], saved: Offsets) -> Offsets:
        """The window's first offsets. It has no last ones, since a message stamped after the
        window may come before others that belong to it."""
        first = self.cluster.offsets_at(self.topic, extents, window.start)
        if truncated := [n for n, offset in first.items() if 0 < offset == extents[n].low]:
            self.scan.report.warn(
                f"{self.topic} no longer reaches back before {window.start:%Y-%m-%d %H:%M} in "
                f"partition {', '.join(map(str, sorted(truncated)))}, so retention may have "
                "removed part of this window.",
                LOST,
            )
        return {partition: max(saved[partition], offset) for partition, offset in first.items()}

    def _records(self, page: list[Any]) -> tuple[list[Proposal], list[Refusal]]:
        if self.scan.verifying:  # Later messages are the next run's to copy.
            latest = _millis(self.scan.stop_time)
            page = [message for message in page if message.timestamp()[1] <= latest]
        decoded, records, refused = [], [], []
        for message in page:
            if (value := message.value()) is None:
                self.figures.add(TOMBSTONES)
                continue
            try:
                record = self.decoder.decode(value)
            except ValueError as error:
                refused += self.errors.add(_unreadable(message), str(error))
                continue
            if record.change_type == "DELETE":
                self.figures.add(DELETIONS)
            else:
                decoded.append(record)
        for record in self.filters.admit(decoded):
            if len(record.value) > MAX_RECORD_BYTES:
                refused.append(Oversized(record.urn, record.aspect).refusal())
            elif problem := rules.prepare(record, self.config):
                refused += self.errors.add(record, problem)
            else:
                records.append(record)
        self.figures.add(INGESTED, len(records))
        self.figures.update({name: self.filters.skipped[why] for why, name in _SKIPPED.items()})
        return records, refused


def _unreadable(message: Any) -> Proposal:
    """A record for a message that cannot be decoded. Its offset stands in for the aspect's name,
    so that each such message is a separate dead letter."""
    urn = (message.key() or b"no key").decode(errors="replace")
    place = f"message {message.offset()} in partition {message.partition()}"
    return Proposal(urn, place, message.value())


def _lag(extents: dict[int, Extent], reached: Offsets) -> dict[str, int]:
    return {str(n): max(0, extent.high - reached[n]) for n, extent in extents.items()}


def _millis(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def extents_of(config: DataHubConfig, cluster: Cluster) -> dict[int, Extent]:
    name = config.kafka_topic_name
    if not (partitions := cluster.partitions(name)):
        raise PermanentError(f"{cluster.name} has no topic {name}. Check `kafka_topic_name`.")
    return cluster.extents(name, partitions)


class TopicQueries(rules.FilteredQueries):
    def position_at(self, moment: datetime) -> Json:
        name = self.config.kafka_topic_name
        with Cluster(connection(self.config)) as cluster:
            starts = cluster.offsets_at(name, extents_of(self.config, cluster), moment)
            return offsets.Bookmark(starts, cluster.topic_id(name)).position()


def preflight(config: DataHubConfig) -> None:
    _try_registry(config)
    with Cluster(connection(config)) as cluster:
        extents_of(config, cluster)


def check(config: DataHubConfig) -> Iterator[Finding]:
    try:
        with Cluster(connection(config)) as cluster:
            yield Finding("source broker", "ok", connection(config).brokers)
            yield probe("source topic", lambda: _try_topic(config, cluster))
    except Error as error:
        yield Finding("source broker", "failed", str(error))
    yield probe("source registry", lambda: _try_registry(config))


def _try_topic(config: DataHubConfig, cluster: Cluster) -> str:
    extents = extents_of(config, cluster).values()
    messages = sum(high - low for low, high in extents)
    return f"{config.kafka_topic_name}, partitions: {len(extents)}, messages: {messages:,}"


def _try_registry(config: DataHubConfig) -> str:
    """Messages name their schema by id, so the topic need not have a subject."""
    with Http(connection(config).registry_endpoint()) as http:
        if not (served := registry.latest(http, config.kafka_topic_name)):
            registry.subjects(http)  # Raises unless it is a registry.
        return registry.describe(http, served, config.kafka_topic_name)
