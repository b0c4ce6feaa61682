"""Reads a topic between offsets. It joins no group and commits nothing."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from metadata_assets.clients.kafka.cluster import POLL_SECONDS, Cluster, Offsets
from metadata_assets.common.errors import TransientError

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
_MAX_PAGE_MESSAGES = 10_000
# The consumer takes a count and no size, so a page is filled a few messages at a time.
_MESSAGES_PER_CALL = 100
_PAGE_BYTES = 4 << 20


def pages(
    cluster: Cluster, group: str, topic: str, starts: Offsets, ends: Offsets, size: int
) -> Iterator[tuple[list[Any], Offsets]]:
    """The messages from `starts` up to `ends`, each page with the offsets to read after it."""
    reached = dict(starts)
    unread = {partition for partition, end in ends.items() if starts[partition] < end}
    if not unread:
        return
    with closing(cluster.client(Consumer, _SETTINGS | {"group.id": group})) as consumer:
        consumer.assign([TopicPartition(topic, number, starts[number]) for number in unread])

        def finish(partition: int, offset: int) -> None:
            reached[partition] = min(offset, ends[partition])
            unread.discard(partition)
            consumer.pause([TopicPartition(topic, partition)])

        while unread:
            page = []
            for message in _next_page(consumer, cluster, topic, min(size, _MAX_PAGE_MESSAGES)):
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


def _next_page(consumer: Consumer, cluster: Cluster, topic: str, size: int) -> list[Any]:
    """Messages, and an end-of-partition event for each partition that has no more."""
    page: list[Any] = []
    page_bytes, give_up = 0, time.monotonic() + cluster.timeout
    while len(page) < size and page_bytes < _PAGE_BYTES:
        # Only the first call waits, and for one message. The others take what has been fetched.
        count = min(_MESSAGES_PER_CALL, size - len(page)) if page else 1
        messages = consumer.consume(count, 0 if page else POLL_SECONDS)
        for message in messages:
            if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                if error.code() == KafkaError._AUTO_OFFSET_RESET:
                    raise TransientError(
                        f"{topic} lost messages while we read it. The next run says how many, "
                        "and goes on."
                    )
                raise cluster.failure(f"stopped serving {topic}", error)
        if page and not messages:
            break
        page += messages
        page_bytes += sum(map(len, messages))
        if not page and time.monotonic() > give_up:
            raise cluster.failure(f"sent nothing of {topic} for {cluster.timeout:g} s")
    return page
