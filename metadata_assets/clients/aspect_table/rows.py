"""A row of the aspect table, and a span of time in it."""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from metadata_assets.core.model.proposal import Key, Proposal

TICK = timedelta(microseconds=1)
EARLIEST, LATEST = datetime(1000, 1, 1), datetime(9999, 1, 1)
"""A `createdon` outside these is no date that a server wrote."""
UNDATED = datetime.min
"""Stands for a `createdon` that is NULL, zero or otherwise not a date."""


class Listed(NamedTuple):
    """A row without its value."""

    key: Key
    version: int
    createdon: datetime
    size: int


class Row(msgspec.Struct, gc=False):
    record: Proposal
    version: int
    createdon: datetime
    size: int
    """The bytes of its value in the database."""

    @property
    def listed(self) -> Listed:
        return Listed(self.record.key, self.version, self.createdon, self.size)


class Span(NamedTuple):
    """From `start` up to, but not including, `end`, on the table's own clock. None is open."""

    start: datetime | None
    end: datetime | None

    def holds(self, moment: datetime) -> bool:
        return (not self.start or moment >= self.start) and (not self.end or moment < self.end)


def parse_stamp(text: str | None) -> datetime:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return UNDATED
