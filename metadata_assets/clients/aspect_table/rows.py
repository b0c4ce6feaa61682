"""A row of the aspect table, and a span of time in it."""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from metadata_assets.core.model.proposal import Key, Proposal

TICK = timedelta(microseconds=1)
EARLIEST, LATEST = datetime(1000, 1, 1), datetime(9999, 1, 1)
"""No server wrote a `createdon` outside these bounds."""
UNDATED = datetime.min
"""This value stands for a `createdon` that is NULL, zero or otherwise not a date."""


class Listed(NamedTuple):
    """A row without its value."""

    key: Key
    version: int
    createdon: datetime
    size: int


class Row(msgspec.Struct, gc=False):
    """One version of one aspect, as the table stores it."""

    record: Proposal
    version: int
    createdon: datetime
    size: int
    """The size in bytes of the value in the database."""

    @property
    def listed(self) -> Listed:
        return Listed(self.record.key, self.version, self.createdon, self.size)


class Span(NamedTuple):
    """A time range on the table's own clock. It excludes `end`, and None leaves a side open."""

    start: datetime | None
    end: datetime | None

    def holds(self, moment: datetime) -> bool:
        return (not self.start or moment >= self.start) and (not self.end or moment < self.end)


def parse_stamp(text: str | None) -> datetime:
    try:
        stamp = datetime.fromisoformat(text or "")
    except ValueError:
        return UNDATED
    return stamp.replace(tzinfo=None) if stamp.tzinfo else stamp  # SQLite sorts it as written.
