"""Sends each record by Kafka, or by the REST fallback where the topic cannot carry it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import Error
from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.core.waiting import wait_for_zero
from metadata_assets.sinks.base import (
    BatchRefused,
    Limits,
    PartitionLag,
    SinkContext,
    Writer,
    one_version_each,
    urn_refusal,
)
from metadata_assets.sinks.kafka.config import KafkaConfig
from metadata_assets.sinks.kafka.producer import Rejected, TopicProducer

FALLBACKS = "rest_fallback_records"

# A target drops any other change that it finds on its topic.
_CARRIED = frozenset({"UPSERT", "UPDATE", "CREATE", "CREATE_ENTITY", "PATCH"})


class KafkaWriter:
    """Writes to the proposal topic, with a REST writer at hand for what the topic cannot take."""

    def __init__(
        self,
        config: KafkaConfig,
        context: SinkContext,
        producer: TopicProducer,
        encode: Callable[[Proposal], bytes],
        open_rest: Callable[[], Writer] | None,
    ) -> None:
        """`open_rest` is for `rest_fallback`, or else for `datahub_api`, for resends alone."""
        self._producer, self._encode, self._open_rest = producer, encode, open_rest
        self._has_fallback = config.rest_fallback is not None
        self.confirm, self.can_write_synchronously = config.confirm, open_rest is not None
        self._report, self._stopping = context.report, context.stopping
        self._patience = config.connection.client_timeout_seconds
        self._waits = True
        self._report.sink.start(FALLBACKS)
        # One lane: librdkafka already writes to all partitions at once.
        self.limits = Limits(
            batch_records=5000,
            pending_records=10_000,
            retries=config.rest_fallback.retry_max_times if config.rest_fallback else 0,
        )

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        if sync and self._has_fallback:
            return self._by_rest(records, "")
        if sync:
            self._report.warn(
                "Definitions, history and repairs go by Kafka, which cannot wait until they are "
                "stored. The target may then drop a value whose definition it has not read yet, "
                "or merge versions. Set `rest_fallback`, or run `verify` afterwards."
            )
        refused: list[Refusal] = []
        for obstacle, run in groupby(records, self._obstacle):
            part = list(run)
            try:
                refused += self._by_rest(part, obstacle) if obstacle else self._by_kafka(part)
            except BatchRefused:
                raise
            except Error:
                self._report_skipped_deletions(records, part[-1])
                raise
        return refused

    def queued(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Proposal]:
        if sync and self._has_fallback:
            return ()
        return [record for record in records if record.change_type != "DELETE"]

    def store(self, records: Sequence[Proposal]) -> Sequence[Refusal]:
        assert self._open_rest
        self._let_target_catch_up()
        rest, refused = self._open_rest(), list[Refusal]()
        for request in one_version_each(records):
            for chunk in chunks(request, rest.limits.batch_records):
                refused += rest.write(chunk, sync=True)
        self._report.sink.add(FALLBACKS, len(records) - len(refused))
        return refused

    def backlog(self) -> Mapping[int, PartitionLag]:
        return self._producer.backlog()

    def _obstacle(self, record: Proposal) -> str | None:
        """Says why the topic cannot carry this record, where we can tell beforehand."""
        change = record.change_type
        if change != "UPSERT" and (change not in _CARRIED or record.is_timeseries):
            return f"A target ignores this {change} on its Kafka topic."
        if len(record.value) > self._producer.max_bytes:
            return f"It is larger than a Kafka message may be ({self._producer.max_bytes:,} bytes)."
        return None

    def _by_kafka(self, records: list[Proposal]) -> list[Refusal]:
        messages, refused = [], []
        for record in records:
            if refusal := urn_refusal(record):
                refused.append(refusal)
                continue
            try:
                messages.append((record.urn.encode(), self._encode(record)))
            except ValueError as error:
                refused.append(Refusal(record, str(error)))
        try:
            self._producer.send(messages)
        except Rejected as rejection:
            # A broker rejects a message together with its neighbours. Sending them again in
            # halves, in order, finds the culprit and still ends on each key's newest value.
            if len(records) > 1:
                half = len(records) // 2
                return self._by_kafka(records[:half]) + self._by_kafka(records[half:])
            return list(self._by_rest(records, f"Kafka rejects it: {rejection}."))
        return refused

    def _by_rest(self, records: Sequence[Proposal], obstacle: str) -> Sequence[Refusal]:
        if not self._has_fallback:
            return [Refusal(record, f"{obstacle} Set `rest_fallback`.") for record in records]
        return self.store(records)

    def _let_target_catch_up(self) -> None:
        """A REST write overtakes what waits on the topic, which could then undo it."""
        if self._waits and (cause := self._reason_to_overtake()):
            self._waits = False  # Once is enough: the copy must not crawl behind a backlog.
            self._report.warn(
                f"{cause}, so writes by `rest_fallback` may overtake earlier ones. "
                "Run `verify` once it has caught up."
            )

    def _reason_to_overtake(self) -> str | None:
        written = self._producer.written

        def unread() -> int | None:
            if not (consumed := self._producer.consumed()):
                return None
            return sum(max(0, end - consumed.get(number, 0)) for number, end in written.items())

        left = wait_for_zero(unread, self._patience, self._stopping) if written else 0
        if left is None:
            return "We cannot tell how far the target has read its topic"
        if left:
            return "The target is behind on its topic"
        written.clear()
        return None

    def _report_skipped_deletions(self, records: Sequence[Proposal], failed: Proposal) -> None:
        after = next(index for index, record in enumerate(records) if record is failed) + 1
        for record in records[after:]:
            if record.change_type == "DELETE":
                self._report.warn(
                    f"The DELETE of {record.aspect} of {record.urn} was skipped, since earlier "
                    "writes are undelivered. The next run sends them and then it."
                )
