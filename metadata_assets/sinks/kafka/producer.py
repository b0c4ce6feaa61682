"""Produces to the proposal topic, and waits until the broker has acknowledged every message."""

import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from metadata_assets.clients.kafka.cluster import POLL_SECONDS, Cluster, Offsets
from metadata_assets.core.errors import Error, PermanentError, TransientError
from metadata_assets.sinks.base import PartitionLag, SinkContext
from metadata_assets.sinks.kafka.config import KafkaConfig, tuning

ENGAGEMENTS = "kafka_backpressure_engagements"
BLOCKED_SECONDS = "kafka_backpressure_blocked_seconds"
UNDELIVERED = "kafka_undelivered"
PRODUCED = "kafka_messages_produced"

# The faults that lie with a message, and not with the cluster.
_REJECTIONS = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
)


class Rejected(Error):
    """Kafka will never take one of these messages. Others among them may have been written."""


def settings(config: KafkaConfig) -> dict[str, Any]:
    ours = {
        "enable.idempotence": True,
        "acks": "all",
        # Java's, so that an entity's proposals share a partition with those that GMS writes.
        "partitioner": "murmur2_random",
        "compression.codec": "snappy",
        "reconnect.backoff.max.ms": 2000,
    }
    if str(config.connection.settings.get("enable.idempotence")).lower() in ("false", "f", "0"):
        ours["max.in.flight"] = 1  # Or a retry could overtake a later message.
    return ours | tuning()


def consumer_group() -> str:
    """The group in which the target reads its proposals."""
    name = os.environ.get("METADATA_CHANGE_PROPOSAL_KAFKA_CONSUMER_GROUP_ID")
    return name or "generic-mce-consumer-job-client"


class TopicProducer:
    """For one thread at a time."""

    def __init__(self, config: KafkaConfig, cluster: Cluster, context: SinkContext) -> None:
        self._cluster = cluster
        self._stopping = context.stopping
        self._figures = context.report.sink
        self._topic = config.topic_routes.proposals
        self._block_seconds = config.max_queue_full_block_seconds
        self._producer = cluster.client(Producer, settings(config))
        self.max_bytes = int((tuning() | config.connection.settings)["message.max.bytes"])
        self.written: Offsets = {}
        """The offset after our last message, in each partition."""
        self._errors: list[KafkaError] = []
        self._acknowledged = 0
        self._partitions = cluster.partitions(self._topic, asking=self._producer)
        if not self._partitions:
            raise missing_topic(cluster, self._topic)
        self._figures.start(PRODUCED, ENGAGEMENTS, BLOCKED_SECONDS, UNDELIVERED)

    def close(self) -> None:
        del self._producer  # Nothing is left to flush, and this ends its threads.

    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        """Keys and values. Raises Rejected, or another error unless all were acknowledged."""
        self._errors, self._acknowledged = [], 0
        try:
            self._produce(messages)
            while self._producer.flush(POLL_SECONDS):
                self._check()
            self._check()
        except Error as error:
            # A message left in the queue could land after a newer value from the next attempt.
            self._producer.purge()
            self._producer.flush(POLL_SECONDS)
            if not isinstance(error, Rejected):
                self._figures.add(UNDELIVERED, len(messages) - self._acknowledged)
            raise
        if self._errors:
            raise Rejected(self._errors[0].str())
        self._figures.add(PRODUCED, len(messages))

    def _produce(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        produce = partial(self._producer.produce, self._topic, on_delivery=self._settled)
        try:
            for key, value in messages:
                try:
                    produce(value, key)
                except BufferError:
                    self._produce_when_there_is_room(partial(produce, value, key))
        except KafkaException as error:
            self._errors.append(error.args[0])

    def _produce_when_there_is_room(self, produce: partial[None]) -> None:
        self._figures.add(ENGAGEMENTS)
        started = time.monotonic()
        try:
            while True:
                self._producer.flush(min(POLL_SECONDS, self._block_seconds))
                self._check()
                empty = not len(self._producer)
                try:
                    return produce()
                except BufferError:
                    if empty:
                        raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)) from None
                    if time.monotonic() - started >= self._block_seconds:
                        raise self._cluster.failure(
                            f"left our queue full for {self._block_seconds:g} s "
                            "(`max_queue_full_block_seconds`)"
                        ) from None
        finally:
            self._figures.add(BLOCKED_SECONDS, time.monotonic() - started)

    def _settled(self, error: KafkaError | None, message: Any) -> None:
        if error is not None:
            self._errors.append(error)
            return
        self._acknowledged += 1
        if (offset := message.offset()) is not None:
            self.written[message.partition()] = offset + 1

    def _check(self) -> None:
        if self._stopping.is_set():
            raise TransientError(f"Stopped while waiting for {self._cluster.name}.")
        for error in self._errors:
            if error.code() not in _REJECTIONS:
                raise self._cluster.failure(f"did not take our writes to {self._topic}", error)

    def consumed(self) -> Offsets:
        """How far the target has read. Empty where we may not ask, or it has read nothing."""
        try:
            return self._cluster.committed(consumer_group(), self._topic, self._partitions)
        except Error:
            return {}

    def backlog(self) -> dict[int, PartitionLag]:
        """Of our proposals and others'. Empty where `consumed` is."""
        if not (consumed := self.consumed()):
            return {}
        extents = self._cluster.extents(self._topic, self._partitions)
        return {
            number: PartitionLag(max(low, consumed.get(number, low)), high)
            for number, (low, high) in extents.items()
        }


def missing_topic(cluster: Cluster, topic: str) -> Error:
    return PermanentError(f"{cluster.name} has no topic {topic}. Check `topic_routes`.")
