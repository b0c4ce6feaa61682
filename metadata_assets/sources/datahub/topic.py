"""Reads the source's change logs between offsets. It joins no group and commits nothing."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, TopicPartition

from metadata_assets.clients.http import Http
from metadata_assets.clients.kafka import registry
from metadata_assets.clients.kafka.cluster import POLL_SECONDS, Cluster, Extent, Offsets
from metadata_assets.clients.kafka.config import ConsumerConnection
from metadata_assets.clients.kafka.messages import LogDecoder
from metadata_assets.core.errors import Error, PermanentError, TransientError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Finding, probe
from metadata_assets.sources.datahub.config import DataHubConfig

_SETTINGS = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    # Any other policy would skip lost messages silently.
    "auto.offset.reset": "error",
    "queued.max.messages.kbytes": 8 << 10,
    # By default, fetching pauses for a whole second each time the queue is full.
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "reconnect.backoff.max.ms": 2000,
}
MAX_PAGE_MESSAGES = 10_000
# The consumer takes a count and no size, so a page is filled a few messages at a time.
_MESSAGES_PER_CALL = 100
_PAGE_BYTES = 4 << 20


class ChangeLog:
    """One topic. `setting` is the recipe key that names it."""

    def __init__(
        self, cluster: Cluster, decoder: LogDecoder, group: str, name: str, setting: str
    ) -> None:
        self.name, self.decoder = name, decoder
        self._cluster, self._group, self._setting = cluster, group, setting
        self._consumer: Consumer | None = None

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    @cached_property
    def _partitions(self) -> list[int]:
        if not (partitions := self._cluster.partitions(self.name)):
            raise PermanentError(
                f"{self._cluster.name} has no topic {self.name}. Check `{self._setting}`."
            )
        return partitions

    def topic_id(self) -> str | None:
        return self._cluster.topic_id(self.name)

    def extents(self) -> dict[int, Extent]:
        return self._cluster.extents(self.name, self._partitions)

    def ends(self) -> Offsets:
        return self._cluster.ends(self.name, self._partitions)

    def offsets_at(self, extents: dict[int, Extent], moment: datetime) -> Offsets:
        return self._cluster.offsets_at(self.name, extents, moment)

    def decodable(self, page: Iterable[Any]) -> Iterator[Proposal]:
        for message in page:
            with suppress(ValueError):
                yield self.decoder.decode(message.value() or b"")

    def pages(
        self, starts: Offsets, ends: Offsets, size: int
    ) -> Iterator[tuple[list[Any], Offsets]]:
        """Reads from `starts` up to `ends`, and gives each page with the offsets that follow it.

        Read one call's pages to their end before the next call's.
        """
        reached = dict(starts)
        unread = {partition for partition, start in starts.items() if start < ends[partition]}
        if not unread:
            return
        if self._consumer is None:
            self._consumer = self._cluster.client(Consumer, _SETTINGS | {"group.id": self._group})
        consumer = self._consumer
        consumer.assign([TopicPartition(self.name, number, starts[number]) for number in unread])

        def finish(partition: int, offset: int) -> None:
            reached[partition] = min(offset, ends[partition])
            unread.discard(partition)
            consumer.incremental_unassign([TopicPartition(self.name, partition)])

        while unread:
            page = []
            for message in self._next_page(consumer, min(size, MAX_PAGE_MESSAGES)):
                partition, offset = message.partition(), message.offset()
                if partition not in unread:
                    continue
                # The last offsets may hold no message: compacted, aborted or a commit marker.
                if message.error() or offset >= ends[partition]:
                    finish(partition, offset)
                    continue
                page.append(message)
                reached[partition] = offset + 1
                if offset + 1 == ends[partition]:
                    finish(partition, offset + 1)
            yield page, dict(reached)

    def _next_page(self, consumer: Consumer, size: int) -> list[Any]:
        """Messages, and an end-of-partition event for each partition that has no more."""
        cluster, page = self._cluster, list[Any]()
        page_bytes, give_up = 0, time.monotonic() + cluster.timeout
        while len(page) < size and page_bytes < _PAGE_BYTES:
            # Only the first call waits, and for one message. The others take what has been fetched.
            count = min(_MESSAGES_PER_CALL, size - len(page)) if page else 1
            messages = consumer.consume(count, 0 if page else POLL_SECONDS)
            for message in messages:
                if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                    if error.code() == KafkaError._AUTO_OFFSET_RESET:
                        raise TransientError(
                            f"{self.name} lost messages while we read it. The next run says how "
                            "many, and goes on."
                        )
                    raise cluster.failure(f"stopped serving {self.name}", error)
            if page and not messages:
                break
            page += messages
            page_bytes += sum(map(len, messages))
            if not page and time.monotonic() > give_up:
                raise cluster.failure(f"sent nothing of {self.name} for {cluster.timeout:g} s")
        return page


class Logs(NamedTuple):
    timeseries: ChangeLog
    versioned: ChangeLog


def connection(config: DataHubConfig) -> ConsumerConnection:
    assert config.kafka_connection
    return config.kafka_connection


@contextmanager
def open_logs(config: DataHubConfig, pipeline: str = "") -> Iterator[Logs]:
    """A topic is first asked for when it is used. Reading messages needs the pipeline's name."""
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(connection(config)))
        http = stack.enter_context(Http(connection(config).registry_endpoint()))
        decoder = LogDecoder(partial(registry.schema_by_id, http))

        def log(setting: str) -> ChangeLog:
            group, name = f"datahub_source-{pipeline}", getattr(config, setting)
            opened = ChangeLog(cluster, decoder, group, name, setting)
            stack.callback(opened.close)
            return opened

        yield Logs(log("kafka_topic_name"), log("kafka_versioned_topic_name"))


def place_of(message: Any) -> str:
    return f"message {message.offset()} in partition {message.partition()}"


def preflight(config: DataHubConfig) -> None:
    _try_registry(config)
    with open_logs(config) as logs:
        logs.timeseries.ends()
        if config.follows_log:
            logs.versioned.ends()


def check(config: DataHubConfig) -> Iterator[Finding]:
    try:
        with open_logs(config) as logs:
            yield Finding("source broker", "ok", connection(config).brokers)
            yield probe("source topic", lambda: _try_topic(logs.timeseries))
            if config.follows_log:
                yield probe("source change log", lambda: _try_topic(logs.versioned))
    except Error as error:
        yield Finding("source broker", "failed", str(error))
    yield probe("source registry", lambda: _try_registry(config))


def _try_topic(log: ChangeLog) -> str:
    extents = log.extents().values()
    messages = sum(high - low for low, high in extents)
    return f"{log.name}, partitions: {len(extents)}, messages: {messages:,}"


def _try_registry(config: DataHubConfig) -> str:
    """Messages name their schema by id, so the topic need not have a subject."""
    with Http(connection(config).registry_endpoint()) as http:
        if not (served := registry.latest(http, config.kafka_topic_name)):
            registry.subjects(http)  # Raises unless it is a registry.
        return registry.describe(http, served, config.kafka_topic_name)
