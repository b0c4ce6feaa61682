"""Delivers one stream's records, until each is stored or is a dead letter."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from metadata_assets.connectors.names import is_path
from metadata_assets.core.errors import Error
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Batch, Key, Proposal, Refusal, prerequisites_first
from metadata_assets.engine.context import OWN_RECORDS, RunContext
from metadata_assets.engine.delivery import left_behind, own_source, ownership, way_back
from metadata_assets.engine.delivery.earlier_values import keeping_of
from metadata_assets.engine.delivery.guard import Guard
from metadata_assets.engine.delivery.healing import Healer
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.lockout import Lockout
from metadata_assets.engine.delivery.open_target import OpenTarget, open_target
from metadata_assets.engine.delivery.outbox import Outbox, SavePosition
from metadata_assets.engine.delivery.queue import ServerQueue
from metadata_assets.engine.delivery.selection import claim_state
from metadata_assets.engine.delivery.version_sets import VersionSets
from metadata_assets.engine.delivery.writes import Resend
from metadata_assets.sinks.base import SinkContext
from metadata_assets.sinks.target import Target
from metadata_assets.sources.base import Lookup, Mirrored, SourceContext, Stream
from metadata_assets.state.records import IdRange, entity_id, record_id
from metadata_assets.transformers import transform

_MAX_ROUNDS = 10


class Channel:
    """One stream's way to the open target. A step sends everything through it."""

    def __init__(
        self,
        run: RunContext,
        stream: Stream[Any],
        source: SourceContext,
        target: OpenTarget,
        sink: SinkContext,
    ) -> None:
        self.run, self.stream, self.source, self.report = run, stream, source, source.report
        route, places = run.pipeline.route(stream), run.pipeline.target.places
        history = bool(source.by_key and source.by_key.keeps_history)
        is_partial = stream in run.pipeline.streams and len(target.places) < len(places)
        self.ledger = Ledger(run, route, self.report, keeps_history=history, is_partial=is_partial)
        self.outbox = Outbox(run, target, self.ledger, sink.stopping)
        self._lockout = Lockout(run, self.report)
        self.guard: Guard | None = None
        if stream in run.pipeline.streams and ownership.keeps_inventory(run.pipeline):
            inventory = run.state.inventory(run.pipeline.target.identity)
            self.guard = Guard(run.pipeline, inventory, self.report)
        self._server = target.first.server
        self.queue = self._server and ServerQueue(
            self.outbox,
            self.ledger,
            self._server.confirmer,
            VersionSets(run.state, route),
            self._resend_lost,
        )
        self.target = target
        self._sent_keys: KeySet | None = None
        stamp = {
            "lastObserved": int(time.time() * 1000),
            "runId": run.pipeline.recipe.run_id or run.id,
            "pipelineName": run.pipeline.name,
        }
        self._stamp = json.dumps(stamp).encode()
        self._watch: own_source.OwnSourceWatch | None = None
        self._mirrored: Mirrored | None = None
        chosen = run.pipeline.recipe.source
        if self.guard and chosen.config.is_mirror and chosen.plugin.mirrored and source.by_key:
            self._mirrored = chosen.plugin.mirrored(chosen.config, source)
            readers = [place.reader for place in target.places]
            self._watch = own_source.OwnSourceWatch(run, self._mirrored, readers, self._stamp)

    def track_keys(self) -> KeySet:
        """Gives a set that gains each source key that is sent from now on, and may be outdated.

        It also gains each URN that is sent, with an empty aspect name.
        """
        self._sent_keys = KeySet()
        return self._sent_keys

    def transformed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return transform(self.run.pipeline.recipe.transformers, iter(batches), self.source)

    def send(
        self,
        batches: Iterable[Batch],
        save: SavePosition | None = None,
        resend: Resend | None = None,
        *,
        is_current: bool = False,
    ) -> None:
        """Returns once every record is stored, is a dead letter, or is counted as unconfirmed."""
        outlet = self.queue or self.outbox
        for given in self._with_lost_deletions(batches):
            batch = self._guarded(given, resend)
            for record in batch.records:
                if record.system_metadata is None:
                    record.system_metadata = self._stamp
            if self._sent_keys is not None:
                keys = [record.source_key for record in batch.records]
                self._sent_keys.update({(urn, "") for urn, _ in keys})
                self._sent_keys.update(() if is_current else keys)
            outlet.put(batch, save, resend)
            if batch.wait_for == "acknowledged":
                self.outbox.drain()
            elif batch.wait_for:
                outlet.flush(resend)
            if batch.wait_for == "run finished":  # A file holds the records only after this.
                self.run.finish_target(self.report)
        outlet.flush(resend)
        if self._watch and not resend:
            self._watch.check()
        if not resend:
            self._resend_over_late_writes()

    def _resend_over_late_writes(self) -> None:
        if not self._server:
            return
        confirmer, late_writes = self._server.confirmer, self._server.late_writes
        if confirmer.enabled and (undone := late_writes.undone(confirmer)):
            self.resend(undone, Resend())
        late_writes.forget_old()

    def _with_lost_deletions(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        if not (self.stream.is_change_log and self.guard and self._mirrored):
            return iter(batches)
        healer = Healer(self.guard, self._mirrored, self.transformed, self.report)
        return healer.with_lost_deletions(batches)

    def _guarded(self, batch: Batch, resend: Resend | None) -> Batch:
        batch, left = self._lockout.screen(batch)
        if left:  # Their dead letters could never be delivered.
            self.ledger.close(IdRange.only(record_id(record)) for record in left)
        if not (self.guard and batch.records):
            return batch
        if resend:  # Its removals have passed the guard before.
            return self.guard.screen(replace(batch, removals="approved"))
        if self._watch:
            batch = self._watch.screen(batch, lambda: (self.queue or self.outbox).flush(None))
        batch = self.guard.screen(batch)
        if batch.removals == "approved" and not self.source.by_key:
            gone = (record.urn for record in batch.records if record.aspect == "status")
            self.ledger.close(IdRange.starting_with(entity_id(urn)) for urn in gone)
        return batch

    def can_reread(self, record: Proposal) -> bool:
        return bool(self.source.by_key) and not (record.is_timeseries or record.is_aggregate)

    def resend(
        self, records: Sequence[Proposal], resend: Resend | None = None, *, sync: bool = False
    ) -> set[str]:
        """Sends earlier records again, and returns the ids of the records that went.

        A record goes at the source's current value if that can be read. Otherwise it goes as it
        is, unless its entity has been deleted since.
        """
        deletions = [it for it in records if it.change_type == "DELETE" and self.can_reread(it)]
        still_deleted = {key for found in self.look_up(deletions) for key in found.deleted}
        as_they_are, keys = [], []
        for record in records:
            deletes = record.change_type == "DELETE" and record.source_key in still_deleted
            if self.can_reread(record) and not deletes:
                keys.append(record.source_key)
            else:
                as_they_are.append(record)
        config = self.run.pipeline.recipe.source.config
        due = as_they_are and self.stream.without_deleted_entities(config, self.source, as_they_are)
        self.send(valid_batches(due, sync=sync), resend=resend)
        return {*map(record_id, due), *self.send_current(keys, resend, sync=sync)}

    def transform_again(self, values: Sequence[Proposal], resend: Resend) -> set[str]:
        """Retries timeseries values that a transformer failed on, and returns the ids that went."""
        config = self.run.pipeline.recipe.source.config
        due = values and self.stream.without_deleted_entities(config, self.source, values)
        if not due:
            return set()
        batches = list(self.transformed([Batch(due)]))
        self.send(batches, resend=resend)
        made = {record_id(record) for batch in batches for record in batch.records}
        return made | {record_id(it.record) for batch in batches for it in batch.refused}

    def look_up(self, records: Sequence[Proposal]) -> Iterator[Lookup]:
        """Reads what the source holds now in the place of these records."""
        if records and (by_key := self.source.by_key):
            yield from map(by_key.look_up, by_key.split(record.source_key for record in records))

    def send_current(
        self, keys: Sequence[Key], resend: Resend | None = None, *, sync: bool = False
    ) -> set[str]:
        """Sends the source's current values, and returns the ids of the records that they gave.

        A key that changes meanwhile is sent again, since another run may have been quicker.
        """
        by_key, made = self.source.by_key, set[str]()
        if not (by_key and keys):
            return made
        for part in by_key.split(dict.fromkeys(keys)):
            sent: dict[Key, int] = {}
            for rounds_left in reversed(range(_MAX_ROUNDS)):
                now = by_key.look_up(list(sent) or part).records
                if not (records := [it for it in now if hash(it.value) != sent.get(it.key)]):
                    break
                sent = {record.key: hash(record.value) for record in records}
                self.report.delivery.records_resent += len(records)
                batches = _batches_in_scan_order(records, sync=sync or by_key.keeps_history)
                batches = list(self.transformed(batches))
                self.send(batches, resend=resend, is_current=bool(rounds_left))
                made.update(record_id(record) for batch in batches for record in batch.records)
                made.update(record_id(it.record) for batch in batches for it in batch.refused)
        return made

    def _resend_lost(self, records: Sequence[Proposal]) -> None:
        self.report.delivery.records_lost_in_queue += len(records)
        self.resend(records, Resend(lost_in_queue=True))


@contextmanager
def open_channel(
    run: RunContext,
    stream: Stream[Any],
    source: SourceContext,
    only: Target | None = None,
    *,
    keeps_all: bool = False,
) -> Iterator[Channel]:
    """Opens the pipeline's target, or `only` one of its places.

    With `keeps_all`, every earlier value is kept for `undo`, whatever the recipe says.
    """
    report, is_unchecked = source.report, _gives_unchecked_values(run, stream)
    sink = SinkContext(run.id, report, has_unchecked_values=is_unchecked)
    report.delivery.opened_sink = True
    keeping = "all" if keeps_all else keeping_of(run.pipeline, stream, source)
    is_own = stream in run.pipeline.streams
    merging = ownership.merging(run.pipeline) if is_own else ownership.Merging()
    with open_target(run, only or run.pipeline.target, sink, keeping, merging) as target:
        if is_own:
            own_source.refuse_if_seen(run)
            left_behind.refuse_to_leave_state(run)
            if ownership.is_mirror(run.pipeline) and not run.state.is_followed:
                way_back.refuse_beside_way_back(run)  # `follow` asks when it starts.
        claim_state(run, stream)
        channel = Channel(run, stream, source, target, sink)
        try:
            with channel.outbox.lanes:
                if channel.queue:  # What a killed run left goes before anything newer.
                    channel.queue.confirm()
                yield channel
            if channel.guard and channel.guard.has_held and not run.holds_pipeline:
                channel.guard.report_held()  # A whole run reports them after its last stream.
        except BaseException:
            with suppress(Error):  # The store may be what failed.
                channel.outbox.save_after_error()
            raise
        finally:
            channel.ledger.report_losses(of_change_log=stream.is_change_log)


def _gives_unchecked_values(run: RunContext, stream: Stream[Any]) -> bool:
    """Says whether a file or a user's code makes the records, and not a server or a known model."""
    recipe = run.pipeline.recipe
    types = [recipe.source.type, *(choice.type for choice in recipe.transformers)]
    return stream == OWN_RECORDS or recipe.source.type == "file" or any(map(is_path, types))


def valid_batches(records: Sequence[Proposal], *, sync: bool = False) -> Iterator[Batch]:
    """Puts definitions first, and refuses the records that are not JSON."""
    checked = [(record, record.syntax_error()) for record in records]
    for batch in prerequisites_first(record for record, error in checked if not error):
        yield replace(batch, sync=batch.sync or sync)
    yield Batch(refused=[Refusal(record, error) for record, error in checked if error])


def _batches_in_scan_order(records: Sequence[Proposal], *, sync: bool) -> Iterable[Batch]:
    """Only definitions are always synchronous. Any other would overtake its own queued value."""
    yield from valid_batches([record for record in records if record.is_definition], sync=sync)
    for batch in valid_batches([record for record in records if not record.is_definition]):
        yield replace(batch, sync=sync, wait_for="stored" if batch.wait_for else None)
