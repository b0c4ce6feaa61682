"""Splits what a window reads by UTC day, so that each day of a backfill has its own figures."""

from collections import defaultdict
from datetime import UTC, datetime, tzinfo
from itertools import groupby
from typing import Any

from metadata_assets.clients.aspect_table.rows import Row
from metadata_assets.core.model.results import Window

_DAY_MILLIS = 86_400_000


def rows_by_day(
    rows: list[Row], window: Window | None, zone: tzinfo
) -> list[tuple[str | None, list[Row]]]:
    """The rows keep their order. Those outside the window have no day."""
    if not window:
        return [(None, rows)]

    def day_of(stamp: datetime) -> str | None:
        moment = stamp.replace(tzinfo=zone)
        inside = window.start <= moment < window.end
        return moment.astimezone(UTC).date().isoformat() if inside else None

    stamps = [row.createdon for row in rows]
    if (day := day_of(min(stamps))) and day == day_of(max(stamps)):
        return [(day, rows)]
    return [(day, list(part)) for day, part in groupby(rows, lambda row: day_of(row.createdon))]


def messages_by_day(page: list[Any], window: Window | None) -> list[tuple[str | None, list[Any]]]:
    """Kafka messages, of which each day's keep their order."""
    if not window:
        return [(None, page)]
    found: defaultdict[int, list[Any]] = defaultdict(list)
    opens, closes = (edge.timestamp() * 1000 for edge in window)
    for message in page:
        if opens <= (millis := message.timestamp()[1]) < closes:
            found[millis // _DAY_MILLIS].append(message)
    return [
        (datetime.fromtimestamp(number * _DAY_MILLIS / 1000, UTC).date().isoformat(), messages)
        for number, messages in found.items()
    ]
