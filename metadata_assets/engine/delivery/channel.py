"""Delivers one stream's records, until each is stored or is a dead letter."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from metadata_assets.core.errors import Error
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import version_sets
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.earlier_values import EarlierValues
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.loose_records import batches_in_scan_order, valid_batches
from metadata_assets.engine.delivery.outbox import Outbox, SavePosition
from metadata_assets.engine.delivery.selection import claim_state
from metadata_assets.sinks.base import ServerWriter, SinkContext, Writer
from metadata_assets.sinks.target import TargetOnDemand
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state.pending import PendingRecords
from metadata_assets.state.records import record_id
from metadata_assets.transformers import transform

WRITTEN = "total_records_written"
MAX_UNCONFIRMED_BYTES = 128 << 20
"""A long step confirms whenever this much awaits it, which bounds the state store."""
_BYTES_PER_ROW = 400
_MAX_ROUNDS = 10


@contextmanager
def open_channel(run: Run, stream: Stream[Any], scan: SourceContext) -> Iterator["Channel"]:
    sink, step = (
        run.pipeline.recipe.sink,
        SinkContext(run.id, scan.report, target_api=scan.target_api),
    )
    scan.report.sink.start(WRITTEN)
    with (
        sink.plugin.open(sink.config, step) as writer,
        closing(TargetOnDemand(run.pipeline)) as target,
    ):
        claim_state(run, stream)
        channel = Channel(run, stream, scan, writer, target, step)
        try:
            with channel.outbox.lanes:
                channel.confirm()  # What a killed run left, before anything newer is sent.
                yield channel
        except BaseException:
            with suppress(Error):  # The store may be what failed.
                channel.outbox.save_after_error()
            raise
        finally:
            channel.report_outcome()


class Channel:
    def __init__(
        self,
        run: Run,
        stream: Stream[Any],
        scan: SourceContext,
        writer: Writer,
        target: TargetOnDemand,
        step: SinkContext,
    ) -> None:
        self.run, self.stream, self.scan, self.target = run, stream, scan, target
        self.config = run.pipeline.recipe.source.config
        self.route, self.queries = run.route(stream), run.queries(stream, scan)
        self._queued = PendingRecords(run.store, self.route, "queued")
        self._held = PendingRecords(run.store, self.route, "held")
        self._holds_any = bool(self._held.last_seq())
        self._server = writer if isinstance(writer, ServerWriter) else None
        self._confirmer = (
            Confirmer(run.pipeline, target, self._server, step) if self._server else None
        )
        self.ledger = Ledger(self._queued, run.id, history=self.queries.synchronous)
        earlier = EarlierValues(run, self.route, target, scan.report)
        self.outbox = Outbox(
            run, self.route, writer, self.ledger, self._confirmer, earlier, step.stopping
        )
        self._queued_entities, self._queued_bytes, self._confirming = KeySet(), 0, False
        self._sent_keys: KeySet | None = None
        stamp = {
            "lastObserved": int(time.time() * 1000),
            "runId": run.pipeline.recipe.run_id or run.id,
            "pipelineName": run.pipeline.name,
        }
        self._stamp = json.dumps(stamp).encode()

    def track_keys(self) -> KeySet:
        """A set that gains each of the source's keys that is sent from now on.

        It also gains each URN, with an empty aspect name.
        """
        self._sent_keys = KeySet()
        return self._sent_keys

    def transformed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return transform(self.run.pipeline.recipe.transformers, iter(batches), self.scan)

    def send(self, batches: Iterable[Batch], save_position: SavePosition | None = None) -> None:
        """Returns once every record is stored, is a dead letter, or is counted as unconfirmed."""
        for batch in batches:
            self._put(batch, save_position)
            if batch.wait_for == "run finished":
                self._finish()
                self.run.finish()  # A file holds the records only after this.
            elif batch.wait_for == "acknowledged":
                self.outbox.drain()
            elif batch.wait_for == "stored":
                self._finish()
            elif self._queued_bytes > MAX_UNCONFIRMED_BYTES:
                self.confirm()
        self._finish()

    def send_current(self, keys: Iterable[Key], *, sync: bool = False) -> set[str]:
        """Send the source's current values. Returns the ids of the records that they gave.

        A key that changes meanwhile is sent again, since another run may have been quicker.
        """
        sync, made = sync or self.queries.synchronous, set[str]()
        for part in self.queries.split(dict.fromkeys(keys)):
            sent: dict[Key, int] = {}
            for _ in range(_MAX_ROUNDS):
                now = self.queries.look_up(list(sent) or part).records
                if not (records := [it for it in now if hash(it.value) != sent.get(it.key)]):
                    break
                sent = {record.key: hash(record.value) for record in records}
                self.scan.report.sink.add("records_resent", len(records))
                batches = list(self.transformed(batches_in_scan_order(records, sync=sync)))
                self.send(batches)
                made.update(record_id(it) for batch in batches for it in batch.records)
                made.update(record_id(it.record) for batch in batches for it in batch.refused)
        return made

    def confirm(self) -> None:
        """Wait for what the server has queued, and resend what it did not store."""
        if not self._confirmer or self._confirming:
            return
        self.outbox.flush()
        self._confirming = True
        try:
            if self._confirmer.enabled:
                self._confirmer.confirm(self._queued, self.ledger.confirmed, self._resend_absent)
        finally:
            self._confirming = False
        self._queued_entities, self._queued_bytes = KeySet(), 0

    def report_outcome(self) -> None:
        report, ledger = self.scan.report, self.ledger
        report.sink.add(WRITTEN, ledger.written)
        if ledger.lost_versions:
            report.sink.add("versions_refused", ledger.lost_versions)
            report.fail(
                f"Older versions that the target refused: {ledger.lost_versions:,}. They are not "
                "tried again, since they would replace newer ones. The first was "
                f"{ledger.first_lost_version}"
            )
        if self.stream.is_change_log and (urns := ledger.overtaken_deletions):
            report.fail(
                f"The target refused to delete entities that the source has since created again: "
                f"{len(urns):,}, such as {min(urns)}. They may keep their former aspects. Once the "
                "cause is gone, run `metadata-assets verify --repair`."
            )

    def _put(self, batch: Batch, save_position: SavePosition | None) -> None:
        for record in batch.records:
            if record.system_metadata is None:
                record.system_metadata = self._stamp
        if self._sent_keys is not None:
            keys = [record.source_key for record in batch.records]
            self._sent_keys.update([*keys, *{(urn, "") for urn, _ in keys}])
        if self._server:
            batch = self._without_held(batch)
            while (cut := self._first_to_overtake(self._server, batch)) is not None:
                self.outbox.put(Batch(batch.records[:cut], sync=batch.sync))
                self._wait_for_queue()
                batch = replace(batch, records=batch.records[cut:])
        self.outbox.put(batch, save_position)

    def _without_held(self, batch: Batch) -> Batch:
        names, records = version_sets.ASPECTS, batch.records
        if not self._holds_any and not any(record.aspect in names for record in records):
            return batch
        # A confirmation resends only what was not held.
        if self._confirming:
            return batch
        relevant = [it for it in records if version_sets.is_held(it) or it.change_type == "DELETE"]
        if relevant:
            version_sets.hold(self._held, relevant)
            self._holds_any = True
        return replace(batch, records=[it for it in records if not version_sets.is_held(it)])

    def _first_to_overtake(self, server: ServerWriter, batch: Batch) -> int | None:
        """The place of the first record that would get ahead of its entity's queued writes.

        Notes the queued records before it.
        """
        if self._confirming or not (
            self._queued_entities or server.queued(batch.records, sync=batch.sync)
        ):
            return None
        for place, record in enumerate(batch.records):
            entity = (record.urn, "")
            if record.change_type != "DELETE" and not batch.sync:
                self._queued_entities.add(entity)
                self._queued_bytes += len(record.value) + _BYTES_PER_ROW
            elif entity in self._queued_entities:
                return place
        return None

    def _wait_for_queue(self) -> None:
        assert self._confirmer
        self.confirm()
        if not self._confirmer.enabled:
            self._confirmer.wait_for_backlog()

    def _finish(self) -> None:
        self.outbox.flush()
        if self._confirmer and not self._confirming:
            if self._holds_any:
                self.confirm()  # A member's entity may still be in the queue.
                version_sets.send_held(self._held, self.outbox, self.ledger, self._confirmer)
                self._holds_any = False
            self.confirm()

    def _resend_absent(self, records: Sequence[Proposal]) -> None:
        self.scan.report.sink.add("records_lost_in_queue", len(records))
        with self.outbox.resending():
            if self.scan.current:
                self.send_current(it.source_key for it in records if not it.is_aggregate)
                self.send(valid_batches([record for record in records if record.is_aggregate]))
            else:
                self.send(valid_batches(self.queries.without_deleted_entities(records)))
