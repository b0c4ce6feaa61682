"""The server's consumer of the proposal topic, on the real broker."""

import contextlib
import functools
import json
import threading
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.services.gms import urns
from tests.services.gms.backlog import Backlog
from tests.services.gms.messages import Proposal

GROUP = "generic-mce-consumer-job-client"


class ProposalConsumer:
    """Feeds the backlog from `topic`, a `tests.services.topics.Topic`, until it is closed.

    An offset is committed after its proposal was consumed, whether that stored it or not. DataHub
    commits every 10 seconds; `commit_interval` is shorter, to keep tests quick. A message that
    cannot be decoded stops the consumer, as it does DataHub's.
    """

    def __init__(self, topic: Any, backlog: Backlog, on_error: Callable[[Exception], None]) -> None:
        self.topic = topic
        self.commit_interval = 0.0
        self._backlog, self._on_error = backlog, on_error
        self._consumed: dict[int, int] = {}  # The next offset of each partition.
        self._committed: dict[int, int] = {}
        self._ready, self._closing = threading.Event(), threading.Event()
        self._admin = topic.kafka.admin()  # For other threads: `_client` serves one at a time.
        self._client = Consumer(
            {
                "bootstrap.servers": topic.kafka.bootstrap,
                "group.id": GROUP,
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 10,
                "heartbeat.interval.ms": 200,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )
        self._thread = threading.Thread(target=self._run, name="gms-consumer", daemon=True)
        self._thread.start()
        if not self._ready.wait(60):
            self.close()
            raise TimeoutError(f"the consumer was given no partition of {topic.name}")

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def offsets(self) -> dict[int, tuple[int, int]]:
        """Each partition's committed offset, and its end."""
        committed = sorted(self._committed.items())
        places = [TopicPartition(self.topic.name, partition) for partition, _ in committed]
        asked = dict.fromkeys(places, OffsetSpec.latest())
        found = self._admin.list_offsets(asked, request_timeout=10)
        ends = {place.partition: future.result().offset for place, future in found.items()}
        return {partition: (offset, ends[partition]) for partition, offset in committed}

    def wait(self, timeout: float = 60) -> None:
        """Block until all that is on the topic was consumed and committed."""
        give_up = time.monotonic() + timeout
        while any(offset < end for offset, end in self.offsets().values()):
            if time.monotonic() > give_up:
                raise TimeoutError(f"the consumer is still behind: {self.offsets()}")
            time.sleep(0.01)

    def _run(self) -> None:
        self._client.subscribe([self.topic.name], on_assign=self._assigned)
        committed_at = 0.0
        try:
            while not self._closing.is_set():
                polled = self._client.consume(self._backlog.poll_size, 0.02)
                self._accept([message for message in polled if not message.error()])
                if (
                    not self._ready.is_set()
                    or time.monotonic() > committed_at + self.commit_interval
                ):
                    self._commit()
                    committed_at = time.monotonic()
            self._commit()
        except Exception as error:
            self._on_error(error)
            self._closing.wait()
        finally:
            self._client.close()

    def _assigned(self, _client: Consumer, partitions: list[TopicPartition]) -> None:
        """Java's client commits its position in every partition, even an empty one."""
        with contextlib.suppress(KafkaException):  # The broker is away, and will assign again.
            for found in self._client.committed(partitions, 10):
                first, _ = self._client.get_watermark_offsets(found, 10)
                self._consumed.setdefault(found.partition, max(first, found.offset))

    def _accept(self, messages: list[Message]) -> None:
        if messages:
            proposals = [_proposal(self.topic.registry.decode(m.value())) for m in messages]
            advance = self._consumed.__setitem__
            done = [functools.partial(advance, m.partition(), m.offset() + 1) for m in messages]
            self._backlog.accept(proposals, done)

    def _commit(self) -> None:
        if (consumed := self._consumed.copy()) != self._committed:
            offsets = [TopicPartition(self.topic.name, *pair) for pair in consumed.items()]
            with contextlib.suppress(KafkaException):  # The next round tries again.
                self._client.commit(offsets=offsets, asynchronous=False)
                self._committed = consumed
                self._ready.set()


def _proposal(record: dict[str, Any]) -> Proposal:
    aspect = record["aspect"] or {"value": b"", "contentType": ""}
    urn = record["entityUrn"] or urns.urn_of(
        record["entityType"], json.loads(record["entityKeyAspect"]["value"])
    )
    return Proposal(
        urn=urn,
        aspect=record["aspectName"] or "",
        raw=aspect["value"],
        entity_type=record["entityType"],
        change_type=record["changeType"],
        content_type=aspect["contentType"],
        system_metadata=_without_nulls(record["systemMetadata"] or {}),
        headers=record["headers"] or {},
    )


def _without_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in record.items()
        if value is not None
    }
