"""A target that is open for writing, with each of its places."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace

from metadata_assets.core.errors import ServerFault
from metadata_assets.core.model.proposal import Key, Proposal, Refusal
from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.earlier_values import EarlierValues, Keeping
from metadata_assets.engine.delivery.late_writes import LateWrites
from metadata_assets.engine.delivery.merge import Merged, Merger
from metadata_assets.engine.delivery.ownership import Merging, is_scan
from metadata_assets.engine.delivery.sample import Sample
from metadata_assets.engine.delivery.server_write import OpenServer, write_to_server
from metadata_assets.engine.delivery.up_to_date import UpToDate, shows_latest_values
from metadata_assets.engine.delivery.writes import Mode, Written, without
from metadata_assets.sinks.base import (
    BatchRefused,
    ServerWriter,
    SinkContext,
    Writer,
    one_version_each,
)
from metadata_assets.sinks.target import ReaderOnDemand, Target

_MAX_MERGES = 8


@dataclass(frozen=True)
class OpenPlace:
    """One place of a target. Each write is merged with it, and what it replaces is kept first."""

    writer: Writer
    reader: ReaderOnDemand
    report: Report
    earlier_values: EarlierValues | None
    merger: Merger | None
    server: OpenServer | None
    """Set for a server that is written first."""
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def write(self, records: Sequence[Proposal], mode: Mode) -> Written:
        """A refusal names the record as it was given, so that a retry merges it again."""
        try:
            return self._write(records, mode)
        except ServerFault as fault:  # As with a write, the other records show who is at fault.
            raise BatchRefused(str(fault), "unclear") from None

    def _write(self, records: Sequence[Proposal], mode: Mode) -> Written:
        if not (self.merger and any(map(self.merger.concerns, records))):
            return self._kept_and_written(records, mode)
        parts = [(records, mode)]
        if _can_bypass_queue(self.writer):
            assert isinstance(self.writer, ServerWriter)
            if self.writer.queued(records, sync=mode.sync):
                parts = _merged_ones_past_the_queue(records, self.merger, mode)
        results = [
            self._merged_and_written(self.merger, request, how)
            for part, how in parts
            for request in one_version_each(part)
            if request
        ]
        return Written(
            [refusal for it in results for refusal in it.refused],
            [record for it in results for record in it.queued],
            any(it.will_confirm for it in results),
        )

    def _merged_and_written(
        self, merger: Merger, records: Sequence[Proposal], mode: Mode, merges: int = 1
    ) -> Written:
        merged = merger.merged(records)
        try:
            written = self._kept_and_written(merged.records, mode, merged)
        except BatchRefused:
            merger.settle(merged, merged.after)
            if merges < _MAX_MERGES and _changed_meanwhile(merger, merged, merged.records):
                return self._merged_and_written(merger, records, mode, merges + 1)
            raise
        failed = [refusal.record for refusal in written.refused]
        merger.settle(merged, (record.key for record in failed))
        with self._counting:
            self.report.delivery.edits_kept += len(merged.edits_kept - {it.key for it in failed})
        given = {record.key: record for record in records if merger.concerns(record)}
        outdated = _changed_meanwhile(merger, merged, failed) if merges < _MAX_MERGES else []
        refused = [Refusal(given.get(it.key, it), why) for it, why in written.refused]
        refused = [*merged.refused, *(it for it in refused if it.record.key not in outdated)]
        if outdated:
            again = [given[key] for key in outdated]
            refused += self._merged_and_written(merger, again, mode, merges + 1).refused
        return written._replace(refused=refused)

    def _kept_and_written(
        self, records: Sequence[Proposal], mode: Mode, merged: Merged | None = None
    ) -> Written:
        if not records:
            return Written()
        outlook, skips = None, bool(self.server and self.server.up_to_date and not mode.resend)
        if self.earlier_values:
            just_read = merged.values if merged else {}
            outlook = self.earlier_values.keep(records, just_read, finds_held=skips)
        if self.server:
            written = write_to_server(self.server, records, mode, outlook)
            if outlook and outlook.held:
                self.report.sink.add("aspects_unchanged", len(outlook.held))
            return written
        if mode.past_queue:
            assert isinstance(self.writer, ServerWriter)
            return Written(self.writer.store(records))
        return Written(self.writer.write(records, sync=mode.sync))


def _can_bypass_queue(writer: Writer) -> bool:
    return isinstance(writer, ServerWriter) and writer.can_write_synchronously


def _merged_ones_past_the_queue(
    records: Sequence[Proposal], merger: Merger, mode: Mode
) -> list[tuple[Sequence[Proposal], Mode]]:
    """A condition is of no use in a queue. Records that follow a deletion must not overtake it."""
    deleted = {record.urn for record in records if record.change_type == "DELETE"}
    at_once = [it for it in records if merger.merges_list(it) or it.urn in deleted]
    queued = [it for it in records if not (merger.merges_list(it) or it.urn in deleted)]
    return [(at_once, mode._replace(past_queue=True)), (queued, mode)]


def _changed_meanwhile(merger: Merger, merged: Merged, refused: Sequence[Proposal]) -> list[Key]:
    """Picks the keys that someone has written since we read them, so that our condition failed."""
    now = merger.read([it.key for it in refused if it.headers and it.key in merged.stored])
    return [key for key, stored in now.items() if stored != merged.stored[key]]


@dataclass(frozen=True)
class OpenTarget:
    """The places in the order of writing. Each is sent only what the one before it accepted."""

    places: Sequence[OpenPlace]

    @property
    def first(self) -> OpenPlace:
        return self.places[0]

    def expect(self, records: Sequence[Proposal]) -> None:
        if earlier_values := self.first.earlier_values:
            earlier_values.expect(records)

    def write(self, records: Sequence[Proposal], mode: Mode) -> Written:
        written = self.first.write(records, mode)
        for place in self.places[1:]:
            refused = place.write(without(records, written.refused), mode).refused
            queued = without(written.queued, refused)
            written = Written([*written.refused, *refused], queued, written.will_confirm)
        return written


@contextmanager
def open_target(
    run: RunContext, target: Target, context: SinkContext, keeping: Keeping, merging: Merging
) -> Iterator[OpenTarget]:
    places, patience = list[OpenPlace](), run.pipeline.recipe.verification.wait_seconds
    with ExitStack() as opened:
        for place in target.places[::-1]:  # A sink that is forwarded to gets each record first.
            late_writes = LateWrites(run, context.stopping)
            its_context = replace(context, on_unanswered=late_writes.note_unanswered)
            writer = opened.enter_context(place.open_writer(its_context))
            reader = opened.enter_context(closing(ReaderOnDemand(place)))
            earlier = merger = server = None
            if place.sink.resumable:  # A file or the console holds nothing earlier.
                earlier = EarlierValues(run, reader, context.report, keeping)
                opened.callback(earlier.close)
            if place.sink.resumable and merging.aspects:
                merger = Merger(
                    run.state.inventory(place.identity),
                    reader.get if place.is_readable else None,
                    merging,
                    writes_at_once=_can_bypass_queue(writer)
                    or not isinstance(writer, ServerWriter),
                )
            if isinstance(writer, ServerWriter) and not places:
                by_api = reader
                if place.table and place.api:
                    by_api = opened.enter_context(
                        closing(ReaderOnDemand(replace(place, table=None)))
                    )
                confirmer = Confirmer(writer, reader, by_api, patience, context)
                skips = is_scan(run.pipeline) and shows_latest_values(place, confirmer)
                sample = Sample(confirmer, context.stopping)
                server = OpenServer(confirmer, sample, late_writes, UpToDate() if skips else None)
                late_writes.load()
            places.append(OpenPlace(writer, reader, context.report, earlier, merger, server))
        yield OpenTarget(places)
