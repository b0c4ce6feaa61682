"""Asks a cluster about its topics and groups, and explains what goes wrong with it."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from metadata_assets.clients.kafka.config import Connection
from metadata_assets.core.errors import Error, PermanentError, TransientError, UsageError, describe

T = TypeVar("T")
Offsets = dict[int, int]
"""An offset for each partition."""

POLL_SECONDS = 0.1
# Long enough to try each address of a name, and for a new topic to appear.
_SHORT_WAIT_SECONDS = 2
_NO_TOPIC_ID = "A" * 22
_MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
_LOGIN_FAILED = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL)
_FORBIDDEN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)


class Extent(NamedTuple):
    """A partition's oldest offset, and the one after its last committed message."""

    low: int
    high: int


class Cluster:
    """Makes the clients of one connection. Entering it waits until a broker answers."""

    def __init__(self, connection: Connection, timeout: float | None = None) -> None:
        self._connection = connection
        self.timeout = timeout or connection.client_timeout_seconds
        self.name = f"Kafka at {connection.brokers}"
        self._last_error: KafkaError | None = None
        self._all_down = False

    def __enter__(self) -> Self:
        self._try_oauth_callback()
        self._admin = self.client(AdminClient, {"allow.auto.create.topics": False})
        started = time.monotonic()
        while True:
            self._admin.poll(0)  # Serves `oauth_cb` and `error_cb`.
            with contextlib.suppress(KafkaException):
                self._admin.cluster_id(timeout=POLL_SECONDS)
                self._last_error = None
                return self
            limit = min(_SHORT_WAIT_SECONDS, self.timeout) if self._all_down else self.timeout
            refused = self._last_error is not None and self._last_error.code() in _LOGIN_FAILED
            if refused or time.monotonic() - started > limit:
                del self._admin
                raise self.failure("cannot be reached")

    def __exit__(self, *_: object) -> None:
        del self._admin  # Its callback makes a cycle, so it would keep connecting until a GC.

    def _try_oauth_callback(self) -> None:
        """Tries `oauth_cb` once, since a client would report its exception only as a time-out."""
        settings = self._connection.settings
        try:
            if callback := settings.get("oauth_cb"):
                callback(settings.get("sasl.oauthbearer.config"))
        except Exception as error:
            place = f"{self._connection.SETTINGS_KEY}.oauth_cb"
            raise TransientError(f"{place} gave no token. {describe(error)}") from None

    def client(self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any]) -> T:
        """Makes a client with the recipe's settings, which override `defaults`."""
        quiet = {} if "debug" in self._connection.settings else {"log_level": 0}
        ours = {"client.id": "metadata-assets", "error_cb": self._on_error, **quiet}
        try:
            return kind(ours | dict(defaults) | self._connection.settings)
        except (KafkaException, TypeError, ValueError) as error:
            cause = _cause(error)
            message = cause.str() if cause else describe(error)
            wrong = cause is not None and cause.code() == KafkaError._INVALID_ARG
            kind_of_error = UsageError if wrong else PermanentError
            raise kind_of_error(f"{self._connection.SETTINGS_KEY}: {message}") from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._all_down = True
        else:
            self._last_error = error

    def failure(self, what: str, error: KafkaError | None = None) -> Error:
        """Builds an error that says `what` happened, and quotes librdkafka's latest error in it."""
        causes = [cause for cause in (error, self._last_error) if cause is not None]
        codes = {cause.code() for cause in causes}
        text = " ".join([f"{self.name} {what}.", *(f"{c.str().rstrip('.')}." for c in causes)])
        settings = self._connection.SETTINGS_KEY
        if codes & {*_LOGIN_FAILED, *_FORBIDDEN}:
            return PermanentError(f"{text}\nCheck `{settings}`, and the account's rights.")
        return TransientError(f"{text}\nCheck `bootstrap`, and SASL and SSL in `{settings}`.")

    def partitions(self, topic: str, asking: Any = None) -> list[int]:
        """Returns the topic's partition numbers, or none if it is missing.

        If `asking` is a producer, brokers that create topics automatically will create this one.
        """
        deadline = time.monotonic() + (0 if asking is None else _SHORT_WAIT_SECONDS)
        client = self._admin if asking is None else asking
        while True:
            client.poll(0)
            with self._kafka_errors(f"did not describe {topic}"):
                found = client.list_topics(topic, timeout=self.timeout).topics[topic]
                if found.error is None:
                    return sorted(found.partitions)
                if time.monotonic() >= deadline:
                    if found.error.code() in _MISSING:
                        return []
                    raise KafkaException(found.error)
            time.sleep(POLL_SECONDS)

    def topic_id(self, topic: str) -> str | None:
        """Returns the id, which changes if the topic is remade. Brokers before 2.8 have none."""
        with self._kafka_errors(f"did not describe {topic}"):
            layout = self._admin.list_topics(topic, timeout=self.timeout)
            if layout.controller_id not in layout.brokers:
                return None  # Some Kafka-compatible brokers have none, and librdkafka would wait.
            topics = TopicCollection([topic])
            asked = self._admin.describe_topics(topics, request_timeout=self.timeout)
            found = str(self._result(asked[topic]).topic_id)
        return None if found == _NO_TOPIC_ID else found

    def extents(self, topic: str, partitions: Iterable[int]) -> dict[int, Extent]:
        lows = self._offsets(topic, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
        highs = self.ends(topic, lows)
        return {partition: Extent(low, highs[partition]) for partition, low in lows.items()}

    def ends(self, topic: str, partitions: Iterable[int]) -> Offsets:
        return self._offsets(topic, partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def offsets_at(self, topic: str, extents: dict[int, Extent], moment: datetime) -> Offsets:
        """Finds in each partition an offset before which every message is stamped earlier."""

        def first_since(millis: int) -> Offsets:
            found = self._offsets(topic, extents, OffsetSpec.for_timestamp(millis))
            return {partition: offset for partition, offset in found.items() if offset >= 0}

        found = first_since(max(0, round(moment.timestamp() * 1000)))
        if not found and not first_since(0):  # This broker cannot search by time.
            return {partition: extent.low for partition, extent in extents.items()}
        return {partition: found.get(partition, high) for partition, (_, high) in extents.items()}

    def committed(self, group: str, topic: str, partitions: Iterable[int]) -> Offsets:
        """Returns a consumer group's offsets, in the partitions where it has committed."""
        # The admin client has a call for this, but it crashes the process (librdkafka 2.16) if the
        # group's coordinator has moved. A consumer that never subscribes does not join the group.
        consumer = self.client(Consumer, {"group.id": group, "enable.auto.commit": False})
        with (
            contextlib.closing(consumer),
            self._kafka_errors(f"did not give the offsets of {group}"),
        ):
            consumer.poll(0)
            asked = [TopicPartition(topic, number) for number in partitions]
            offsets = consumer.committed(asked, _SHORT_WAIT_SECONDS)
        return {place.partition: place.offset for place in offsets if place.offset >= 0}

    def _offsets(self, topic: str, partitions: Iterable[int], which: Any) -> Offsets:
        asked = self._admin.list_offsets(
            {TopicPartition(topic, partition): which for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=self.timeout,
        )
        with self._kafka_errors(f"did not give the offsets of {topic}"):
            return {place.partition: self._result(future).offset for place, future in asked.items()}

    def _result(self, future: Future[Any]) -> Any:
        while not future.done():
            self._admin.poll(0)
            wait([future], POLL_SECONDS)
        return future.result()

    @contextlib.contextmanager
    def _kafka_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.failure(what, _cause(error)) from None


def _cause(error: Exception) -> KafkaError | None:
    return error.args[0] if error.args and isinstance(error.args[0], KafkaError) else None
