"""Compares all of the source with the target, then looks again at what did not match."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from metadata_assets.common.chunks import chunks
from metadata_assets.common.errors import PermanentError
from metadata_assets.delivery import steps
from metadata_assets.delivery.keyset import KeySet
from metadata_assets.delivery.progress import Meter
from metadata_assets.delivery.run import Run
from metadata_assets.model.proposal import Batch, Key, Proposal, is_removed
from metadata_assets.model.report import Report, log
from metadata_assets.readback.compare import (
    DIFFERENT,
    MATCHED,
    MISSING,
    Difference,
    Verdict,
    compare,
    event_id,
)
from metadata_assets.readback.targets import Target
from metadata_assets.sources.base import Scan, Stream, Window
from metadata_assets.transformers import transform
from metadata_assets.verification.mismatches import Mismatch, Mismatches
from metadata_assets.verification.stored_fields import StoredFields

UNREADABLE = "unreadable"
"""The source's own record cannot be parsed."""
CHANGED = "changed_meanwhile"
NOT_CHECKED = "not_checked"
FAULTS = (MISSING, DIFFERENT, UNREADABLE)

_BATCH_BYTES = 12 << 20
_LONGEST_PAUSE_SECONDS = 5


class Audit:
    def __init__(
        self,
        run: Run,
        report: Report,
        window: Window | None,
        target: Target,
        mismatches: Mismatches,
    ) -> None:
        self.run, self.window, self.target, self.mismatches = run, window, target, mismatches
        self.streams = [it for it in run.pipeline.streams if it.windowed or not window]
        self.counts = Counter[tuple[str, str]]()
        """How many records need no second look, by aspect and kind."""
        self._report, self._fields, self._mismatched_keys = report, StoredFields(), KeySet()
        self._share: float | None = None
        self._queries = [run.queries(stream, self.scan(stream)) for stream in self.streams]
        self._began = min([run.stop_time, *(queries.clock() for queries in self._queries)])

    def scan(self, stream: Stream[Any]) -> Scan:
        # What the source says of its reading belongs to the copy's report, not to this one.
        return replace(self.run.scan(Report(quiet=True), stream, self.window), verifying=True)

    def compare_all(self) -> None:
        meter = Meter("verification")
        for stream in self.streams:
            scan = self.scan(stream)
            with steps.reading(self.run.pipeline, stream, scan) as batches:
                for records, stored in self._with_stored(self._readable(stream, batches)):
                    self._compare(stream, records, stored)
                    meter.update(self.counts.total(), self._share)
            for message in scan.report.failures:
                self._report.fail(message)
        for stream in self.streams:
            if self._fields.has_open_questions:
                self._search_target_for_fields(stream)

    def _search_target_for_fields(self, stream: Stream[Any]) -> None:
        """A second pass, since the first may have read past a field before it was missed."""
        with steps.reading(self.run.pipeline, stream, self.scan(stream)) as batches:
            holders = (
                it
                for batch in batches
                for it in batch.records
                if self._fields.names_field_in_question(it)
            )
            for records in chunks(holders, self.target.batch_records):
                self._fields.learn(self._stored(records))
                if not self._fields.has_open_questions:
                    return

    def _readable(self, stream: Stream[Any], batches: Iterable[Batch]) -> Iterator[list[Proposal]]:
        """The records that can be compared, in batches of the size that suits the target."""
        records, size = list[Proposal](), 0
        versioned = stream.queries and stream.queries.has_current_values
        for batch in batches:
            self._share = batch.progress or self._share
            for record, reason in batch.refused:
                verdict = Verdict(UNREADABLE, (Difference((), reason, ...),))
                self.mismatches.add(
                    stream.name, Mismatch(Proposal(record.urn, record.aspect), verdict)
                )
            if not self.window:
                self.mismatches.note_entities(record.urn for record in batch.records)
            records += batch.records if versioned else self._known_events(batch.records)
            size += sum([len(record.value) for record in batch.records])
            if len(records) >= self.target.batch_records or size >= _BATCH_BYTES:
                yield from chunks(records, self.target.batch_records)
                records, size = [], 0
        yield from filter(None, [records])

    def _known_events(self, events: Sequence[Proposal]) -> list[Proposal]:
        """A target would be asked for a custom model's timeseries as for a versioned aspect."""
        self.counts.update((it.aspect, NOT_CHECKED) for it in events if not it.is_timeseries)
        return [it for it in events if it.is_timeseries]

    def _with_stored(
        self, batches: Iterable[list[Proposal]]
    ) -> Iterator[tuple[list[Proposal], list[Proposal]]]:
        """The target is read while the source is."""
        asked: deque[tuple[list[Proposal], Future[list[Proposal]]]] = deque()
        with ThreadPoolExecutor(self.target.threads) as pool:
            for records in batches:
                asked.append((records, pool.submit(self._stored, records)))
                if len(asked) > self.target.threads:
                    oldest, answer = asked.popleft()
                    yield oldest, answer.result()
            yield from ((records, answer.result()) for records, answer in asked)

    def _stored(self, records: Sequence[Proposal]) -> list[Proposal]:
        versioned = [record for record in records if not record.is_timeseries]
        stored = self.target.versioned(versioned) if versioned else []
        if self.target.timeseries and len(versioned) < len(records):
            stored += self.target.timeseries([r for r in records if r.is_timeseries])
        return stored

    def _compare(
        self,
        stream: Stream[Any],
        records: Sequence[Proposal],
        stored: Sequence[Proposal],
        hidden: frozenset[str] = frozenset(),
    ) -> None:
        server, counts = self.target.server, self.counts
        if server:
            self._fields.learn(stored)
        found = {(it.urn, it.aspect, event_id(it)): it for it in stored}
        for record in records:
            aspect, event = record.aspect, event_id(record)
            if event and not self.target.timeseries:
                counts[aspect, NOT_CHECKED] += 1
                continue
            theirs = found.get((record.urn, aspect, event))
            verdict = compare(record, theirs, server=server, hidden=hidden)
            if verdict.kind == MATCHED:
                counts[aspect, MATCHED] += 1
                if record.key in self._mismatched_keys:  # Also where a later event has replaced it.
                    self.mismatches.remove(record)
            else:
                self._mismatched_keys.update([record.key])
                self.mismatches.add(
                    stream.name, Mismatch(record, self._fields.reclassify(aspect, verdict))
                )

    def wait_for_queued_writes(self, since: float) -> None:
        """Look again until `wait_seconds` have passed with no write arriving."""
        wait_seconds = (
            self.run.pipeline.recipe.verification.wait_seconds if self.target.server else 0
        )
        open_faults, pause = self.mismatches.count(MISSING, DIFFERENT), 0.0
        if open_faults and wait_seconds:
            log.info(f"Not there yet: {open_faults:,}. Waiting for asynchronous writes.")
        while True:
            for stream in self.streams:
                for page in self.mismatches.pages(stream.name):
                    self._recheck(
                        stream, [it.record for it in page if it.verdict.kind != UNREADABLE]
                    )
            before, open_faults = open_faults, self.mismatches.count(MISSING, DIFFERENT)
            if open_faults < before:
                since = time.monotonic()
            left = since + wait_seconds - time.monotonic()
            # However long the first pass took, a backlog gets one pause in which to show itself.
            if not open_faults or not wait_seconds or (left <= 0 and pause):
                return
            pause = min(2 * pause or 0.25, _LONGEST_PAUSE_SECONDS)
            time.sleep(min(pause, left) if left > 0 else min(wait_seconds, _LONGEST_PAUSE_SECONDS))

    def _recheck(self, stream: Stream[Any], records: list[Proposal]) -> None:
        stored, scan = self._stored(records), self.scan(stream)
        # After the target was read: it can only hold a newer value if the source does by now.
        if scan.current and records:
            rows = scan.current(list({record.origin or record.key for record in records}))
            batches = iter([Batch([row for row in rows if not row.syntax_error()])])
            batches = transform(self.run.pipeline.recipe.transformers, batches, scan)
            now = {(record.key, record.value) for batch in batches for record in batch.records}
            for record in (record for record in records if (record.key, record.value) not in now):
                self.counts[record.aspect, CHANGED] += self.mismatches.remove(record)
            records = [record for record in records if (record.key, record.value) in now]
        self._compare(stream, records, stored, self._soft_deleted_properties(records))

    def _soft_deleted_properties(self, records: Sequence[Proposal]) -> frozenset[str]:
        named = {
            name
            for record in records
            if record.aspect == "structuredProperties" and self.target.server
            for name in _properties_of(record.json())
        }
        statuses = self._stored([Proposal(name, "status") for name in named])
        return frozenset(status.urn for status in statuses if is_removed(status))

    def only_on_target(self) -> Iterator[str]:
        """Without those that the recipe would not copy, such as the target's own settings."""
        # An entity whose rows are all newer than this run was not read.
        for queries in self._queries:
            for keys in chunks(queries.changed_since(self._began, completed=True)):
                self.mismatches.note_entities(urn for urn, _ in keys)

        def read_target(keys: Sequence[Key]) -> list[Proposal]:
            return self._stored([Proposal(*key) for key in keys])

        try:
            for urns in chunks(self.target.urns(), 10_000):
                entities = [Proposal(urn, "") for urn in self.mismatches.unseen_entities(urns)]
                yield from (entity.urn for entity in self._queries[0].select(entities, read_target))
        except PermanentError as error:  # Listing takes a right of its own, and decides nothing.
            self._report.warn(f"The list of `only_on_target` entities is incomplete: {error}")


def _properties_of(value: Any) -> list[str]:
    try:
        return [str(item["propertyUrn"]) for item in value["properties"]]
    except (KeyError, TypeError):
        return []
