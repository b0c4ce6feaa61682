"""Looks for each of the source's records on the target, and again for those that did not match."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, groupby
from typing import NamedTuple

from metadata_assets.core.chunks import by_size
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.compare import (
    DIFFERENT,
    MATCHED,
    MISSING,
    compare,
    paired,
    shown,
    with_latest_version,
)
from metadata_assets.core.model.differences import is_stamp
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Batch, Key, Proposal, Refusal, is_event, is_removed
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Window
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.model.values import pluck
from metadata_assets.core.read_ahead import read_ahead
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.effects import is_unchanged
from metadata_assets.engine.delivery.lockout import Lockout
from metadata_assets.engine.delivery.progress import Meter
from metadata_assets.engine.verify.expected import Expected
from metadata_assets.engine.verify.kinds import CHANGED, EXPIRED, NOT_CHECKED, REFUSED, UNREADABLE
from metadata_assets.engine.verify.mismatches import PAGE_BYTES, Mismatch, Mismatches
from metadata_assets.engine.verify.source_view import SourceView
from metadata_assets.engine.verify.stored_fields import StoredFields

EXPIRING_ASPECTS = frozenset(
    {
        "chartUsageStatistics",
        "dashboardUsageStatistics",
        "datasetUsageStatistics",
        "operation",
        "queryUsageStatistics",
    }
)
"""DataHub's nightly clean-up removes old values of these."""

_BYTES_IN_FLIGHT = 8 << 20
_FIELDS_PER_MISMATCH = 50


class Group(NamedTuple):
    """What records are counted by."""

    kind: str
    entity_type: str
    aspect: str = ""
    day: str | None = None


class Outcome(NamedTuple):
    record: Proposal
    kind: str
    fields: Sequence[Json] = ()
    is_substantial: bool = False
    """The target's value is absent, or differs in more than its stamps."""


class _Found(NamedTuple):
    identical: set[Key]
    others: list[Proposal]
    stored: Iterator[Proposal]
    """What the target holds in the place of the others."""


class Audit:
    """Compares the source's records with the target's, and keeps those that differ."""

    def __init__(self, run: RunContext, window: Window | None, target: AspectReader) -> None:
        self.run, self.window, self.target = run, window, target
        streams = [stream for stream in run.pipeline.streams if stream.windowed or not window]
        self.sources = [SourceView(run, stream, window) for stream in streams]
        self.mismatches = Mismatches()
        self.expected = Expected(run.pipeline.recipe.transformers)
        self.lockout = Lockout(run, Report(quiet=True))
        self.skips_own_access = False
        """The source has records that are never sent, since they would lock the token out."""
        self.counts = Counter[Group]()
        """The records that are not among the mismatches."""
        self._fields, self._mismatched_keys = StoredFields(), KeySet()
        self._share_read: float | None = None

    def close(self) -> None:
        self.mismatches.close()
        self.expected.close()

    @property
    def source_failures(self) -> list[str]:
        return [message for source in self.sources for message in source.context.report.failures]

    def compare_all(self) -> None:
        meter = Meter("verification")
        self.load_refusals()
        for source in self.sources:
            with closing(source.batches()) as batches:
                filled = (batch for batch in batches if self._has_records(batch))
                for day, of_day in groupby(filled, lambda batch: batch.day):
                    comparable = (it for batch in of_day for it in self._comparable(source, batch))
                    for same, records, stored in self._with_stored(self._in_requests(comparable)):
                        self._note_identical(day, same)
                        self._note(source, day, self._compared(records, stored))
                        meter.update(self.counts.total(), self._share_read)
        for source in self.sources:
            if self._fields.has_open_questions:
                self._search_target_for_fields(source)

    def load_refusals(self) -> None:
        """A record that waits as a dead letter is not on its way, so it is not waited for."""
        letters = self.run.dead_letters(*(source.stream for source in self.sources))
        self.mismatches.set_refusals(Refusal(it.record, it.reason) for it in letters if it.readable)

    def _search_target_for_fields(self, source: SourceView) -> None:
        """Makes a second pass, since the first may have read past a field before it was missed."""
        names_field = self._fields.mentions_possibly_dropped_field
        with closing(source.batches()) as batches:
            holders = (it for batch in batches for it in batch.records if names_field(it))
            for records in self._in_requests(holders):
                for stored in self.target.read(records):
                    self._fields.learn(stored)
                if not self._fields.has_open_questions:
                    return

    def _has_records(self, batch: Batch) -> bool:
        self._share_read = batch.progress or self._share_read
        return bool(batch.records or batch.refused)

    def _comparable(self, source: SourceView, batch: Batch) -> Iterator[Proposal]:
        """Yields the records that the target can be asked for, and notes the others."""
        for record, reason in batch.refused:
            fields = [{"path": "", "source": reason}]
            mismatch = Mismatch(Proposal(*record.key), UNREADABLE, fields, batch.day)
            self.mismatches.put(source.stream.name, mismatch)
        if source.has_versioned_aspects and not self.window:
            self.expected.add(batch.records)
        records = self.lockout.harmless(batch.records)
        self.skips_own_access |= len(records) < len(batch.records)
        if source.by_key:
            yield from records
            return
        for record in records:
            # A custom model's timeseries would be asked for as a versioned aspect.
            if record.is_timeseries or (source.stream.is_full_listing and not is_event(record)):
                yield record
            else:
                self._count(record, NOT_CHECKED, batch.day)

    def _in_requests(self, records: Iterable[Proposal]) -> Iterator[list[Proposal]]:
        return by_size(records, lambda it: len(it.value), PAGE_BYTES, self.target.batch_records)

    def _with_stored(self, batches: Iterable[list[Proposal]]) -> Iterator[_Found]:
        """Looks for each batch on the target, which is read while the source is."""
        target = self.target

        def read(batch: tuple[list[Proposal], int]) -> _Found:
            records, size = batch
            # Which version is the latest is not in the bytes that are sent.
            same = target.identical([it for it in records if it.aspect != "versionProperties"])
            others = [it for it in records if (it.urn, it.aspect) not in same]
            return _Found(same, others, _started(target.read(others), 2 * size + (1 << 20)))

        def is_full(waiting: list[tuple[list[Proposal], int]]) -> bool:
            return len(waiting) > target.threads or sum(n for _, n in waiting) > _BYTES_IN_FLIGHT

        sized = ((records, sum([len(it.value) for it in records])) for records in batches)
        with ThreadPoolExecutor(target.threads) as pool:
            for _, found in read_ahead(pool, read, sized, is_full):
                yield found.result()

    def _note_identical(self, day: str | None, keys: Collection[Key]) -> None:
        types = {urn: entity_type(urn) for urn in {urn for urn, _ in keys}}
        for group, count in Counter([(types[urn], aspect) for urn, aspect in keys]).items():
            self.counts[Group(MATCHED, *group, day)] += count
        for key in keys if self._mismatched_keys else ():
            if key in self._mismatched_keys:
                self.mismatches.remove(Proposal(*key))

    def _compared(
        self, records: Sequence[Proposal], stored: Iterable[Proposal], hidden: Collection[str] = ()
    ) -> Iterator[Outcome]:
        for record, held in paired(records, stored):
            if record.is_timeseries and not self.target.reads_timeseries:
                yield Outcome(record, NOT_CHECKED)
                continue
            verdict = compare(record, held, server=self.target.is_server, hidden=hidden)
            if held and self.target.is_server:
                self._fields.learn(held)
                verdict = with_latest_version(verdict, record, held)
            if verdict.kind == MATCHED:
                yield Outcome(record, MATCHED)
                continue
            kind = self._explained(record, self._fields.reclassify(record.aspect, verdict).kind)
            fields = list(map(shown, verdict.differences[:_FIELDS_PER_MISMATCH]))
            is_substantial = not held or not all(is_stamp(*it) for it in verdict.differences)
            del verdict  # It may hold two large parsed values.
            yield Outcome(record, kind, fields, is_substantial)

    def _note(self, source: SourceView, day: str | None, outcomes: Iterable[Outcome]) -> None:
        for record, kind, fields, _ in outcomes:
            if kind in (MATCHED, NOT_CHECKED, CHANGED):
                self._count(record, kind, day)
                if record.key in self._mismatched_keys:  # Also where a later event replaced it.
                    self.mismatches.remove(record)
            else:
                self._mismatched_keys.update([record.key])
                self.mismatches.put(source.stream.name, Mismatch(record, kind, fields, day))

    def _count(self, record: Proposal, kind: str, day: str | None) -> None:
        self.counts[Group(kind, record.entity_type, record.aspect, day)] += 1

    def _explained(self, record: Proposal, kind: str) -> str:
        """Gives a more exact kind, where the cause of a fault is known."""
        if kind in (MISSING, DIFFERENT) and self.mismatches.refusal(record) is not None:
            return REFUSED
        days = self.run.pipeline.recipe.verification.timeseries_retention_days
        if kind == MISSING and days and is_older_than(record, days):
            return EXPIRED
        return kind

    def recheck(self) -> None:
        """Compares the mismatches again, with what both sides hold now."""
        for source in self.sources:
            for page in self.mismatches.pages(source.stream.name):
                unsettled = (it for it in page if it.kind not in (UNREADABLE, EXPIRED))
                for day, of_day in groupby(unsettled, lambda it: it.day):
                    for records in self._in_requests(it.record for it in of_day):
                        self._note(source, day, self._rechecked(source, records))

    def _rechecked(self, source: SourceView, records: list[Proposal]) -> list[Outcome]:
        hidden = self._soft_deleted_properties(records)
        outcomes = list(self._compared(records, self.target.read(records), hidden))
        if not source.by_key:
            due = set(map(id, source.without_deleted_entities(records)))
            return [it if id(it.record) in due else Outcome(it.record, CHANGED) for it in outcomes]
        # The source is read second: the target can hold a newer value only if it does by now.
        origins = {record.source_key for record in records}
        faults = {it.record.key: it.record for it in outcomes if it.is_substantial}
        now = {_fingerprint(it) for it in faults.values() if it.is_aggregate}
        for record in chain.from_iterable(source.current(origins)):
            now.add(_fingerprint(record))
            if (fault := faults.get(record.key)) and _same_but_for_stamps(fault, record):
                now.add(_fingerprint(fault))
        return [
            it if _fingerprint(it.record) in now else Outcome(it.record, CHANGED) for it in outcomes
        ]

    def _soft_deleted_properties(self, records: Sequence[Proposal]) -> frozenset[str]:
        named = {
            name
            for record in records
            if record.aspect == "structuredProperties" and record.value and self.target.is_server
            for name in pluck(record.json(), "properties.propertyUrn")
        }
        statuses = self.target.read([Proposal(name, "status") for name in named])
        return frozenset(status.urn for status in statuses if is_removed(status))


def _started(stored: Iterator[Proposal], max_bytes: int) -> Iterator[Proposal]:
    """Reads the first records now, and leaves the rest, since a target's may be far larger."""
    first, size = [], 0
    for record in stored:
        first.append(record)
        if (size := size + len(record.value)) > max_bytes:
            break
    return chain(first, stored)


def _fingerprint(record: Proposal) -> int:
    return hash((record.key, record.value, record.was_latest))


def _same_but_for_stamps(earlier: Proposal, now: Proposal) -> bool:
    """Some transformers stamp each result with the time, which is no change at the source."""
    return earlier.was_latest == now.was_latest and is_unchanged(
        now.key, earlier.value, now.value, server=False
    )


def is_older_than(record: Proposal, days: int) -> bool:
    """Says whether a nightly clean-up that keeps this many days would have removed this value."""
    if record.aspect in EXPIRING_ASPECTS:
        oldest_kept = datetime.now(UTC) - timedelta(days=days)
        with suppress(KeyError, TypeError, ValueError):
            return bool(record.json()["timestampMillis"] <= oldest_kept.timestamp() * 1000)
    return False
