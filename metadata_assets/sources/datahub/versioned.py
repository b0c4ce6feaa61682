"""The `versioned_aspects` stream: the aspect table's rows, definitions first."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from metadata_assets.clients.aspect_table.table import TICK, AspectTable, Row, Span
from metadata_assets.common.chunks import chunks
from metadata_assets.common.errors import Error
from metadata_assets.model.aspects import PREREQUISITES, Json
from metadata_assets.model.proposal import PROBE, Batch, Key, is_removed
from metadata_assets.model.report import Finding
from metadata_assets.sources.base import Lookup, Scan
from metadata_assets.sources.datahub import history, rules
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.cursor import Cursor, fingerprint, lookback_at, on_clock, pack
from metadata_assets.sources.datahub.parse_errors import ParseErrors

INGESTED = "num_database_aspects_ingested"
_CLOCK_SKEW = timedelta(minutes=1)
# No two zones are further apart.
_WIDEST_ZONE_GAP = timedelta(hours=26)
_EPOCH = datetime(1970, 1, 1)


def read(config: DataHubConfig, scan: Scan) -> Iterator[Batch]:
    if scan.verifying:
        config = config.model_copy(update={"include_all_versions": False})
    with config.table() as table:
        if not table.time_index:
            scan.report.warn(_missing_index(config))
        newest = None if scan.window else table.newest()
        if unread := _rows_in_the_future(config, table, newest):
            (scan.report.fail if scan.verifying else scan.report.warn)(unread)
        yield from _TableScan(config, scan, table, newest).batches()


class _TableScan:
    """One scan of the table."""

    def __init__(
        self, config: DataHubConfig, scan: Scan, table: AspectTable, newest: datetime | None
    ) -> None:
        self.config, self.scan, self.table = config, scan, table
        self.zone = _zone(config, table)
        self.filters = rules.Filters(config, table.current)
        self.errors = ParseErrors("database", config, scan)
        self.saved = self.cursor = Cursor.read(scan.position)
        self.seen = self.saved.fingerprints() if self.saved else set()
        self.replayed: set[Key] = set()
        self.span = self._span(newest or _EPOCH)
        scan.report.source.start(INGESTED)
        scan.report.source["skipped"] = self.filters.skipped

    def _span(self, newest: datetime) -> Span:
        start = self.saved.restart(self._lookback(self.saved)) if self.saved else None
        end = on_clock(self.scan.stop_time, self.zone) + TICK
        if window := self.scan.window:
            opens, closes = (on_clock(edge, self.zone) for edge in window)
            return Span(max(opens, start or opens), min(closes, end))
        # If the zone is wrong, `end` may be hours ahead. A slow scan would then follow new rows,
        # and leave the late ones further behind than it looks back.
        if newest >= end:
            newest = self.table.newest(end) or _EPOCH
        newest = max(newest, self.saved.createdon if self.saved else _EPOCH)
        return Span(start, min(end, newest + TICK))

    def _lookback(self, cursor: Cursor) -> timedelta:
        return lookback_at(cursor.createdon, self.config.lookback_seconds, self.zone)

    def batches(self) -> Iterator[Batch]:
        definitions = yield from self._definitions()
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
            rows = self._unseen(latest[-1])
            yield from self._batches_of(rows, sync=all_versions, advance=True)
            reached = page[-1].createdon
            progress = min(1, done / total) if total else self._share_of_span(reached)
            yield Batch(position=self._advance(reached), sync=all_versions, progress=progress)
        yield Batch(position=self._finish([*definitions, *(r for page in latest for r in page)]))

    def _definitions(self) -> Generator[Batch, None, list[Row]]:
        """Send the prerequisites, tier by tier, and return their rows."""
        found: list[Row] = []
        for tier in PREREQUISITES:
            rows = [row for entity_type in tier for row in self._changed_definitions(entity_type)]
            found += rows
            yield from self._batches_of(self._unseen(rows), sync=True, advance=False)
            yield Batch(sync=True, barrier=True)
        rules.wait_for_definition_cache(self.config, self.scan, self.scan.report.source[INGESTED])
        return found

    def _changed_definitions(self, entity_type: str) -> list[Row]:
        rows = self.table.of_type(entity_type, history=self.config.include_all_versions)
        rows = sorted((row for row in rows if row.record.is_definition), key=history.oldest_first)
        older = [row for row in rows if row.version and self.span.holds(row.createdon)]
        replayed = {row.record.key for row in older}
        # No upper bound: a value in the span needs its definition even if that has changed since.
        due = Span(None if self.scan.window else self.span.start, None)
        if self.scan.verifying:
            due = self.span
        return older + [
            row
            for row in rows
            if not row.version and (due.holds(row.createdon) or row.record.key in replayed)
        ]

    def _restored_entities(self, page: list[Row]) -> Iterator[Batch]:
        """An entity that comes back needs the aspects that were skipped while it was removed."""
        if self.config.include_soft_deleted_entities or not self.saved or self.scan.window:
            return
        statuses = [row for row in page if row.record.aspect == "status" and not row.version]
        urns = [row.record.urn for row in self._unseen(statuses) if not is_removed(row.record)]
        for rows in self.table.entities(urns):
            earlier = [row for row in rows if row.createdon <= self.saved.createdon]
            yield from self._batches_of(
                earlier, sync=self.config.include_all_versions, advance=False
            )

    def _unseen(self, rows: list[Row]) -> list[Row]:
        """Without the rows that the last scan delivered, unless an older version precedes them."""
        if not self.seen:
            return rows
        unseen = []
        for row in rows:
            if row.record.key in self.replayed or fingerprint(row) not in self.seen:
                unseen.append(row)
                if row.version:
                    self.replayed.add(row.record.key)
        if (
            rows
            and self.saved
            and rows[0].createdon > self.saved.createdon
            and not rows[0].record.is_definition
        ):
            self.seen, self.replayed = set(), set()
        return unseen

    def _batches_of(self, rows: list[Row], *, sync: bool, advance: bool) -> Iterator[Batch]:
        config, size = self.config, self.config.commit_state_interval
        reasons = self.filters.reasons_to_skip([row.record for row in rows])
        admitted = [row for row, skip in zip(rows, reasons, strict=True) if not skip]
        for chunk in chunks(admitted, size):
            records, refused = [], []
            for row in chunk:
                if error := rules.prepare(row.record, config):
                    refused += self.errors.add(row.record, error)
                else:
                    records.append(row.record)
            self.scan.report.source.add(INGESTED, len(records))
            position = self._advance(chunk[-1].createdon) if advance else None
            yield Batch(records, position, refused, sync=sync)

    def _advance(self, stamp: datetime) -> Json | None:
        moves = self.span.holds(stamp) and (not self.cursor or stamp > self.cursor.createdon)
        if self.errors.holding or not moves:
            return None
        self.cursor = Cursor.at(stamp)
        return self.cursor.position()

    def _finish(self, latest: list[Row]) -> Json | None:
        cursor = self.cursor
        if self.errors.holding or not cursor or self.scan.window:
            return None
        lookback = self._lookback(cursor)
        if self.scan.stop_time >= cursor.moved_at + lookback and self.span.holds(cursor.createdon):
            return replace(cursor, settled=True, seen="").position()
        if cursor.settled:
            return None
        behind = [row for row in latest if row.createdon >= cursor.createdon - lookback]
        return replace(cursor, seen=pack(behind)).position()

    def _share_of_span(self, reached: datetime) -> float | None:
        start, end = self.span
        return min(1, max(0, (reached - start) / (end - start))) if start and end else None


def _zone(config: DataHubConfig, table: AspectTable) -> tzinfo:
    return UTC if table.stores_instants else ZoneInfo(config.database_timezone)


class TableQueries(rules.FilteredQueries):
    has_current_values = True

    def look_up(self, keys: Sequence[Key]) -> Lookup:
        with self.config.table() as table:
            return rules.look_up(self.config, keys, table.current)

    def position_at(self, moment: datetime) -> Json:
        moment = min(moment, self.clock())  # Ahead of the table's clock, it would skip new rows.
        with self.config.table() as table:
            return Cursor.at(on_clock(moment, _zone(self.config, table))).position()

    def clock(self) -> datetime:
        """The newest row's stamp: the table's clock has reached it, even if the zone is wrong."""
        with self.config.table() as table:
            zone, now = _zone(self.config, table), datetime.now(UTC)
            newest = table.newest(on_clock(now, zone)) or _EPOCH
        return min(now, max(newest.replace(tzinfo=zone).astimezone(UTC), now - _WIDEST_ZONE_GAP))

    def changed_since(self, since: datetime, *, completed: bool) -> Iterator[Key]:
        config, window = self.config, self.scan.window
        with config.table() as table:
            zone = _zone(config, table)
            start = on_clock(since, zone)
            # A change may have been stamped before that time and committed after it.
            start -= lookback_at(start, config.lookback_seconds, zone)
            for page in table.pages(Span(start, None), history=False):
                yield from (row.record.key for row in page)
            if window and config.include_all_versions and not completed:
                # It may have stopped between an old version and the current one.
                span = Span(*(on_clock(edge, zone) for edge in window))
                for page in table.pages(span, history=True):
                    yield from {row.record.key for row in page if row.version}

    @property
    def synchronous(self) -> bool:
        return self.config.include_all_versions


def check(config: DataHubConfig, scan: Scan) -> Iterable[Finding]:
    try:
        with config.table() as table:
            newest = table.newest()
            table.current([PROBE])
    except Error as error:
        yield Finding("source database", "failed", str(error))
        return
    yield Finding("source database", "ok", f"{table.place}, newest row {newest or 'none'}")
    if table.time_index:
        yield Finding("createdon index", "ok", table.time_index)
    else:
        yield Finding("createdon index", "warning", _missing_index(config))
    if unread := _rows_in_the_future(config, table, newest):
        yield Finding("source clock", "warning", unread)


def _rows_in_the_future(
    config: DataHubConfig, table: AspectTable, newest: datetime | None
) -> str | None:
    now = on_clock(datetime.now(UTC), _zone(config, table))
    if not newest or newest <= now + _CLOCK_SKEW:
        return None
    return (
        f"The newest row is stamped {newest}, but it is {now:%Y-%m-%d %H:%M} there if the zone "
        f"is {config.database_timezone}. Such rows wait until then. Check `database_timezone`."
    )


def _missing_index(config: DataHubConfig) -> str:
    return (
        "There is no index on createdon, so every run reads the whole table. Create it with:\n"
        f"CREATE INDEX timeIndex ON {config.database_table_name} (createdon);"
    )
