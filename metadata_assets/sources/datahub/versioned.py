"""The `versioned_aspects` stream: the aspect table's rows, definitions first."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from metadata_assets.clients.aspect_table.rows import Span
from metadata_assets.core.errors import Error
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import PROBE, Batch, Key
from metadata_assets.core.model.report import Finding
from metadata_assets.core.model.results import Window
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub.by_key import SourceByKey
from metadata_assets.sources.datahub.clock import (
    SKEW,
    WIDEST_ZONE_GAP,
    Clock,
    lookback_at,
    on_clock,
)
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.cursor import Cursor
from metadata_assets.sources.datahub.table_scan import EPOCH, TableScan

NAME = "versioned_aspects"


def read(config: DataHubConfig, context: SourceContext) -> Iterator[Batch]:
    if context.verifying:
        config = config.model_copy(update={"include_all_versions": False})
    with config.table() as table:
        if not table.time_index:
            context.report.warn(_missing_index(config))
        newest = None if context.window else table.newest()
        scan = TableScan(config, context, table, newest)
        if unread := _rows_in_the_future(scan.clock, newest):
            (context.report.fail if context.verifying else context.report.warn)(unread)
        yield from scan.every_row() if context.verifying and not context.window else scan.batches()


def position_at(config: DataHubConfig, moment: datetime) -> Json:
    moment = min(moment, _clock(config))  # Ahead of the table's clock, it would skip new rows.
    with config.table() as table:
        return Cursor.at(config.clock_of(table, moment).earliest_from(moment)).position()


def _clock(config: DataHubConfig) -> datetime:
    """The table's clock has reached the newest row's stamp, even if the zone is wrong."""
    with config.table() as table:
        zone, now = config.clock_of(table).zone, datetime.now(UTC)
        newest = table.newest(on_clock(now, zone)) or EPOCH
    return min(now, max(newest.replace(tzinfo=zone).astimezone(UTC), now - WIDEST_ZONE_GAP))


class TableByKey(SourceByKey):
    """Reads the table by key, and tells by its stamps what has changed."""

    def clock(self) -> datetime:
        return _clock(self.config)

    def changed_since(self, since: datetime, interrupted: Window | None = None) -> Iterator[Key]:
        config = self.config
        with config.table() as table:
            start = config.clock_of(table, since).earliest_from(since)
            # A change may have been stamped before that time and committed after it.
            start -= lookback_at(start, config.lookback_seconds)
            for page in table.pages(Span(start, None), history=False):
                yield from (row.record.key for row in page)
            if interrupted and config.include_all_versions:
                # It may have stopped between an old version and the current one.
                clock = config.clock_of(table, interrupted.end)
                span = Span(
                    clock.earliest_from(interrupted.start), clock.end_before(interrupted.end)
                )
                for page in table.pages(span, history=True):
                    yield from {row.record.key for row in page if row.version}

    @property
    def keeps_history(self) -> bool:
        return self.config.include_all_versions


def check(config: DataHubConfig, context: SourceContext) -> Iterable[Finding]:
    try:
        with config.table() as table:
            newest, clock = table.newest(), config.clock_of(table)
            table.current([PROBE])
    except Error as error:
        yield Finding("source database", "failed", str(error))
        return
    yield Finding("source database", "ok", f"{table.place}, newest row {newest or 'none'}")
    if table.time_index:
        yield Finding("createdon index", "ok", table.time_index)
    else:
        yield Finding("createdon index", "warning", _missing_index(config))
    if clock.zone != clock.stated:
        yield Finding(
            "source time zone",
            "warning",
            f"By their `lastObserved`, the newest rows are stamped in {clock.zone}, and not in "
            f"{clock.stated}. Runs allow for both, so a backfill reads more than its days. Set "
            "`database_timezone` to the zone of the source's GMS.",
        )
    if unread := _rows_in_the_future(clock, newest):
        yield Finding("source clock", "warning", unread)


def _rows_in_the_future(clock: Clock, newest: datetime | None) -> str | None:
    now = datetime.now(UTC)
    if not newest or newest < clock.end_before(now + SKEW):
        return None
    return (
        f"The newest row is stamped {newest}, but it is {on_clock(now, clock.zone):%Y-%m-%d %H:%M} "
        f"there if the zone is {clock.zone}. Such rows wait until then. Check `database_timezone`."
    )


def _missing_index(config: DataHubConfig) -> str:
    return (
        "There is no index on createdon, so every run reads the whole table. Create it with:\n"
        f"CREATE INDEX timeIndex ON {config.database_table_name} (createdon);"
    )
