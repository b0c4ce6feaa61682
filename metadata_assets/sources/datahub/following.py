"""Reads all of a source's streams in turns, over connections that stay open.

One page is read and delivered before the next is read, whichever stream it belongs to. So no
stream can write an old value over another's newer one, or after its deletion.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from typing import Protocol

from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.readers import InstanceReader, TableReader
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import changes, timeseries, topic, versioned
from metadata_assets.sources.datahub.by_key import open_source
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.cursor import RecentRows
from metadata_assets.sources.datahub.table_scan import TableScan

STREAMS = (versioned.NAME, changes.NAME, timeseries.NAME)
"""The streams that can be followed."""
SCAN_SECONDS = 60.0
"""The time between scans of the table, which find rows that were late or whose message was lost."""
POLL_SECONDS = 0.5
"""The time between looks at the table's newest rows, where there is no log to follow."""

_POLL_LOOKBACK_SECONDS = 2
# The log waits while a page of another stream is delivered.
_PAGE_RECORDS = 250


class Outlet(Protocol):
    """Where one stream's batches go."""

    @property
    def context(self) -> SourceContext:
        """The stream's context, with its saved position."""

    def send(self, batches: Iterable[Batch]) -> None:
        """Returns when they are delivered, and their last position is saved."""

    def note_caught_up(self, moment: datetime) -> None: ...


@dataclass
class Delivered:
    """What need not be sent again. Start a new one after an error, since it may not have been."""

    rows: RecentRows = field(default_factory=RecentRows)
    definitions: dict[Key, int] = field(default_factory=dict)


@dataclass
class _Pass:
    """One stream's batches up to some moment."""

    outlet: Outlet
    batches: Iterator[Batch]
    up_to: datetime
    done: bool = False

    def send_page(self) -> bool:
        """Sends a page, and says whether there was one. A batch with progress ends a page."""
        first = next(self.batches, None)
        if first:
            self.outlet.send(self._page(chain([first], self.batches)))
        else:
            self.done = True
        if self.done:
            self.outlet.note_caught_up(self.up_to)
        return bool(first)

    def _page(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            if batch.progress is not None:
                return
        self.done = True


@contextmanager
def open_follower(
    config: DataHubConfig, outlets: Mapping[str, Outlet], delivered: Delivered
) -> Iterator["Follower"]:
    """`outlets` has one for each of the recipe's streams that is in `STREAMS`."""
    context = next(iter(outlets.values())).context
    with ExitStack() as opened:
        paged = config.model_copy(update={"database_query_batch_size": _PAGE_RECORDS})
        stored: InstanceReader | None
        if config.database_connection:
            table = opened.enter_context(paged.table())
            stored = TableReader(
                table, None, lambda: config.clock_of(table).zone, delivered.rows.update
            )
        else:
            table, stored = None, opened.enter_context(open_source(config, context))
        logs = None
        if config.kafka_connection:
            logs = opened.enter_context(topic.open_logs(config, context.pipeline))
        yield Follower(
            _Logs(config, outlets, logs, stored, delivered) if logs else None,
            _Table(config, outlets[versioned.NAME], table, delivered.rows) if table else None,
        )


@dataclass(frozen=True)
class Follower:
    """Reads the logs and the table in turns."""

    logs: "_Logs | None"
    table: "_Table | None"

    def turn(self) -> bool:
        """Delivers all that is new on the change log, and a page of each other stream.

        Returns whether there was anything to read.
        """
        return any([part.turn() for part in (self.logs, self.table) if part])  # noqa: C419


class _Logs:
    def __init__(
        self,
        config: DataHubConfig,
        outlets: Mapping[str, Outlet],
        logs: topic.Logs,
        stored: InstanceReader | None,
        delivered: Delivered,
    ) -> None:
        self._logs, self._outlets = logs, outlets
        self._changes = None
        if config.follows_log and stored:
            outlet = outlets[changes.NAME]
            self._changes = changes.ChangeScan(
                config, outlet.context, logs.versioned, stored, delivered.definitions
            )
            outlet.send([Batch(position=self._changes.bookmark.position())])
        paged = config.model_copy(update={"commit_state_interval": _PAGE_RECORDS})
        context = outlets[timeseries.NAME].context
        self._timeseries = timeseries.TopicScan(paged, context, logs, stored)
        self._values: _Pass | None = None

    def turn(self) -> bool:
        now, busy = datetime.now(UTC), False
        # The timeseries' end is noted first, for the reason given in `changes.read`.
        if not self._values or self._values.done:
            batches = self._timeseries.batches(self._logs.timeseries.ends())
            self._values = _Pass(self._outlets[timeseries.NAME], batches, now)
        if self._changes:
            batches = self._changes.batches(self._logs.versioned.ends())
            log = _Pass(self._outlets[changes.NAME], batches, now)
            while not log.done:
                busy |= log.send_page()
        return self._values.send_page() or busy


class _Table:
    def __init__(
        self, config: DataHubConfig, outlet: Outlet, table: AspectTable, delivered: RecentRows
    ) -> None:
        if config.follows_log:  # Older versions would replace the newer ones that the log brought.
            config = config.model_copy(update={"include_all_versions": False})
        self._config, self._outlet, self._table = config, outlet, table
        self._delivered = delivered
        self._pass: _Pass | None = None
        self._scan_at = self._poll_at = 0.0
        self._polled: Json | None = None
        # A poll may see a version before the scan has sent those that precede it.
        self._polls = not (config.follows_log or config.include_all_versions)
        self._scan_seconds = SCAN_SECONDS if config.follows_log or self._polls else POLL_SECONDS

    def turn(self) -> bool:
        if self._polls and time.monotonic() >= self._poll_at:
            self._poll()
            self._poll_at = time.monotonic() + POLL_SECONDS
        if not self._pass:
            if time.monotonic() < self._scan_at:
                return False
            context = replace(self._outlet.context, stop_time=datetime.now(UTC))
            self._pass = _Pass(
                self._outlet, self._batches(self._config, context), context.stop_time
            )
        self._pass.send_page()
        if self._pass.done:
            self._pass, self._scan_at = None, time.monotonic() + self._scan_seconds
        return True

    def _poll(self) -> None:
        """Scans with only a short look back, so its position is not saved."""
        config = self._config.model_copy(update={"lookback_seconds": _POLL_LOOKBACK_SECONDS})
        context, now = self._outlet.context, datetime.now(UTC)
        context = replace(context, stop_time=now, position=self._polled or context.position)
        self._outlet.send(map(self._without_position, self._batches(config, context)))
        self._outlet.note_caught_up(now)

    def _without_position(self, batch: Batch) -> Batch:
        self._polled = batch.position or self._polled
        return replace(batch, position=None)

    def _batches(self, config: DataHubConfig, context: SourceContext) -> Iterator[Batch]:
        newest = self._table.newest()
        return TableScan(config, context, self._table, newest, self._delivered).batches()
