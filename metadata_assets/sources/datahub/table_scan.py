"""One scan of the aspect table: definitions first, then the rows in the order they were written."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain

from msgspec.structs import replace

from metadata_assets.clients.aspect_table.rows import TICK, Row, Span
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.aspects import DEFINITION_TYPES, PREREQUISITES, Json
from metadata_assets.core.model.proposal import Batch, Key, Oversized, Refusal, is_removed
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import history, rules
from metadata_assets.sources.datahub.clock import SKEW, WIDEST_ZONE_GAP, end_before, lookback_at
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.cursor import Cursor, RecentRows, fingerprint, pack, unpack
from metadata_assets.sources.datahub.days import rows_by_day
from metadata_assets.sources.datahub.parse_errors import ParseErrors

INGESTED = "num_database_aspects_ingested"
UNDATED = "num_database_rows_undated"
EPOCH = datetime(1970, 1, 1)
MAX_REMEMBERED_ROWS = 1000
"""The most unparsable rows, and the most undated ones, that a checkpoint names."""

_NAMED_ROWS = 5


class TableScan:
    """Reads the rows between a saved cursor, or a window's start, and the run's start."""

    def __init__(
        self,
        config: DataHubConfig,
        context: SourceContext,
        table: AspectTable,
        newest: datetime | None,
        delivered: RecentRows | None = None,
    ) -> None:
        """Rows that are `delivered` are not sent again."""
        self.delivered = delivered
        self.config, self.context, self.table = config, context, table
        self.clock = config.clock_of(table, context.window.end if context.window else None)
        self.filters = rules.Filters(config, table.current)
        self.errors = ParseErrors("database", config, context, "Every run reads it again")
        saved = Cursor.read(context.position)
        self.saved = self.cursor = saved = saved.on_clock_of(table) if saved else None
        self.seen = unpack(saved.seen if saved else "")
        self.undated = saved.undated if saved else ""
        self.unparsable: set[tuple[Key, datetime]] = set()
        self.keys_with_history_resent_by_scan: set[Key] = set()
        self.keys_with_history_resent_by_follow: set[Key] = set()
        self.span = self._span(newest or EPOCH)
        context.report.source.start(INGESTED)
        context.report.source["skipped"] = self.filters.skipped

    def _span(self, newest: datetime) -> Span:
        start = self.saved.restart(self._lookback(self.saved)) if self.saved else None
        end = self.clock.end_before(self.context.stop_time + TICK)
        if window := self.context.window:
            opens, closes = (
                self.clock.earliest_from(window.start),
                self.clock.end_before(window.end),
            )
            return Span(max(opens, start or opens), min(closes, end))
        # If the zone is wrong, `end` may be hours ahead. A slow scan would then follow new rows,
        # and leave the late ones further behind than it looks back.
        if newest >= end:
            newest = self.table.newest(end) or EPOCH
        newest = max(newest, self.saved.createdon if self.saved else EPOCH)
        return Span(start, min(end, newest + TICK))

    def _lookback(self, cursor: Cursor) -> timedelta:
        return lookback_at(cursor.createdon, self.config.lookback_seconds)

    def batches(self) -> Iterator[Batch]:
        definitions = self._changed_definitions()
        yield from self._definition_batches(definitions)
        yield from self._formerly_unparsable()
        yield from self._undated()
        all_versions = self.config.include_all_versions
        pages = self.table.pages(self.span, history=all_versions)
        if all_versions:
            pages = history.ending_in_current(pages, self.table, self.span)
        latest: deque[list[Row]] = deque(maxlen=2)
        total, done = 0 if self.span.start else self.table.estimated_rows(), 0
        for page in filter(None, pages):
            # Definitions were sent above. One that was committed since must not count as seen.
            latest.append([row for row in page if not row.record.is_definition])
            done += len(page)
            yield from self._restored_entities(page)
            yield from self._batches_of(self._not_sent_by_follow(latest[-1]), advance=True)
            reached = page[-1].createdon
            progress = min(1, done / total) if total else self._share_of_span(reached)
            yield Batch(position=self._advance(reached), sync=all_versions, progress=progress)
            if self._holding and all_versions:  # Each run would add the later versions again.
                return
        yield Batch(position=self._finish([*definitions, *(r for page in latest for r in page)]))

    def every_row(self) -> Iterator[Batch]:
        """Reads the table for a verification, by key and so without the blind spots of `batches`.

        It leaves out only the rows that were written since the run's start.
        """
        assert self.span.end
        began = end_before(self.context.stop_time + TICK, self.clock.zone)
        # If the zone is wrong and no row tells, new rows are those past the newest at the start.
        start = min(began, max(self.span.end, began - WIDEST_ZONE_GAP))
        total, done = self.table.estimated_rows(), 0
        for page in self.table.every_row():
            now = end_before(datetime.now(UTC) + SKEW, self.clock.zone)
            yield from self._batches_of([row for row in page if not start <= row.createdon < now])
            done += len(page)
            yield Batch(progress=min(1, done / max(1, total)))

    def _changed_definitions(self) -> list[Row]:
        # No upper bound: a value in the span needs its definition even if that has changed since.
        due = Span(None if self.context.window else self.span.start, None)
        if self.context.verifying:
            due = self.span
        rows = self.table.of_types(DEFINITION_TYPES, due, history=self.config.include_all_versions)
        rows = sorted((row for row in rows if row.record.is_definition), key=history.oldest_first)
        older = [row for row in rows if row.version and self.span.holds(row.createdon)]
        current = [row for row in rows if not row.version]
        rolled_back = {row.record.key for row in older} - {row.record.key for row in current}
        return older + current + self.table.current_rows(rolled_back)

    def _definition_batches(self, rows: list[Row]) -> Iterator[Batch]:
        sent = 0
        for tier in PREREQUISITES:
            of_tier = self._not_sent_by_follow(
                [row for row in rows if row.record.entity_type in tier]
            )
            for batch in self._batches_of(of_tier, sync=True):
                sent += len(batch.records)
                yield batch
            yield Batch(sync=True, wait_for="acknowledged")
        rules.wait_for_definition_cache(self.config, self.context, sent)

    def _formerly_unparsable(self) -> Iterator[Batch]:
        """Sends each row that could not be parsed if it has been mended, or reports it again."""
        known = set(self.saved.unparsable if self.saved else ())
        keys = {key for key, _ in known}
        for listed in self.table.listed(keys, history=self.config.include_all_versions):
            if (listed.key, listed.createdon) in known and (row := self.table.read(listed)):
                rows = [row]
                if row.version and not row.record.syntax_error():
                    rows += self.table.current_rows([listed.key])
                yield from self._batches_of(rows)

    def _undated(self) -> Iterator[Batch]:
        """Rows whose `createdon` is not a date belong to no window. Each value is sent once."""
        if self.context.window:
            return
        delivered, found, names = unpack(self.undated), list[bytes](), list[str]()
        for page in self.table.undated(self.span):
            self.context.report.source.add(UNDATED, len(page))
            names += (f"{row.record.aspect} of {row.record.urn}" for row in page[:_NAMED_ROWS])
            del names[_NAMED_ROWS:]
            found += map(fingerprint, page[: MAX_REMEMBERED_ROWS - len(found)])
            new = [row for row in page if fingerprint(row) not in delivered]
            new = self.delivered.new(new) if self.delivered else new
            yield from self._batches_of([row for row in new if not row.record.is_definition])
            yield from self._batches_of([row for row in new if row.record.is_definition], sync=True)
        self.undated = pack(found)
        if names:
            self.context.report.warn(
                f"Some rows have a `createdon` that is not a date, such as {', '.join(names)}. "
                "Their current values are copied, but not their history, and no window holds "
                "them. Give them a date at the source."
            )

    def _restored_entities(self, page: list[Row]) -> Iterator[Batch]:
        """An entity that comes back needs the aspects that were skipped while it was removed."""
        if self.config.include_soft_deleted_entities or not self.saved or self.context.window:
            return
        statuses = [row for row in page if row.record.aspect == "status" and not row.version]
        urns = [
            row.record.urn
            for row in self._not_sent_by_last_scan(statuses)
            if not is_removed(row.record)
        ]
        for rows in self.table.entities(urns):
            yield from self._batches_of([r for r in rows if r.createdon <= self.saved.createdon])

    def _not_sent_by_follow(self, rows: list[Row]) -> list[Row]:
        rows = self._not_sent_by_last_scan(rows)
        if not self.delivered:
            return rows
        new = self.delivered.new(rows)
        if not self.config.include_all_versions:
            return new
        # An older version is always followed by the later ones.
        self.keys_with_history_resent_by_follow.update(row.record.key for row in new if row.version)
        fresh = set(map(id, new))
        return [
            row
            for row in rows
            if id(row) in fresh or row.record.key in self.keys_with_history_resent_by_follow
        ]

    def _not_sent_by_last_scan(self, rows: list[Row]) -> list[Row]:
        """Leaves out the rows that the last scan sent, unless an older version precedes them."""
        if not self.seen:
            return rows
        unseen = []
        for row in rows:
            if (
                row.record.key in self.keys_with_history_resent_by_scan
                or fingerprint(row) not in self.seen
            ):
                unseen.append(row)
                if row.version:
                    self.keys_with_history_resent_by_scan.add(row.record.key)
        if (
            rows
            and self.saved
            and rows[0].createdon > self.saved.createdon
            and not rows[0].record.is_definition
        ):
            self.seen, self.keys_with_history_resent_by_scan = set(), set()
        return unseen

    def _batches_of(
        self, rows: list[Row], *, sync: bool = False, advance: bool = False
    ) -> Iterator[Batch]:
        config, size = self.config, self.config.commit_state_interval
        reasons = self.filters.reasons_to_skip([row.record for row in rows])
        admitted = [row for row, skip in zip(rows, reasons, strict=True) if not skip]
        window, zone = self.context.window, self.clock.zone
        parts = (rows_by_day(it, window, zone) for it in chunks(admitted, size))
        for day, chunk in chain.from_iterable(parts):
            records, refused, self.errors.day = [], [], day
            for row in chunk:
                if error := rules.prepare(row.record, config):
                    refused += self._refuse(row, error)
                else:
                    records.append(row.record)
            self.context.report.source.add(INGESTED, len(records))
            position = self._advance(chunk[-1].createdon) if advance else None
            sync = sync or config.include_all_versions
            yield Batch(records, position, refused, sync=sync, day=day)

    def _refuse(self, row: Row, error: str) -> list[Refusal]:
        if isinstance(row.record, Oversized):
            return [row.record.refusal()]
        if self.delivered:
            self.delivered.discard(row)
        if (row.record.key, row.createdon) in self.unparsable:
            return []
        if not (refused := self.errors.add(row.record, error)) and not self._holding:
            self.unparsable.add((row.record.key, row.createdon))
        return refused

    @property
    def _holding(self) -> bool:
        """There are more unparsable rows than a checkpoint can name, so it stays before them."""
        return len(self.unparsable) > MAX_REMEMBERED_ROWS

    def _advance(self, stamp: datetime) -> Json | None:
        if not self.span.holds(stamp) or (self.cursor and stamp <= self.cursor.createdon):
            return None
        self.cursor = Cursor.at(stamp)
        return self._position(self.cursor)

    def _finish(self, latest: list[Row]) -> Json | None:
        cursor = self.cursor
        if not cursor or self.context.window:
            return None
        lookback = self._lookback(cursor)
        if self.context.stop_time >= cursor.moved_at + lookback and self.span.holds(
            cursor.createdon
        ):
            return self._position(replace(cursor, settled=True, seen=""))
        if cursor.settled:
            return self._position(cursor)
        behind = [row for row in latest if row.createdon >= cursor.createdon - lookback]
        return self._position(replace(cursor, seen=pack(map(fingerprint, behind))))

    def _position(self, cursor: Cursor) -> Json | None:
        if self._holding:
            return None
        unparsable = tuple(sorted(self.unparsable))
        return replace(cursor, undated=self.undated, unparsable=unparsable).position()

    def _share_of_span(self, reached: datetime) -> float:
        start, end = self.span
        return min(1, max(0, (reached - start) / (end - start))) if start and end else 0
