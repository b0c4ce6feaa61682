"""The table's clock. `createdon` is the wall time of the source's GMS, and names no zone."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from metadata_assets.clients.aspect_table.rows import TICK
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.core.model import aspects

SKEW = timedelta(minutes=1)
"""How far two machines' clocks may differ."""
WIDEST_ZONE_GAP = timedelta(hours=26)

_SAMPLE_ROWS = 50
# A record is mostly stored within this time of being observed.
_WRITE_DELAY = timedelta(minutes=5)
# Offsets, and the moments at which they change, are multiples of this.
_QUARTER = timedelta(minutes=15)
# No zone moves its clocks by more than two hours.
_QUARTERS_OF_A_SHIFT = range(9)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Clock:
    """Turns moments into stamps.

    Rows are only evidence of the zone, and may say otherwise tomorrow. So a bound covers both
    zones, and two windows that meet never leave a gap.
    """

    stated: tzinfo
    zone: tzinfo
    """The stated zone, unless the rows show another."""

    @classmethod
    def of(cls, table: AspectTable, name: str, near: datetime | None = None) -> "Clock":
        """Judges the zone `name` by the newest rows, or by those up to the moment `near`."""
        if table.stores_instants:
            return cls(UTC, UTC)
        stated = ZoneInfo(name)
        before = min(near, datetime.now(UTC)) if near else datetime.now(UTC)
        edge = on_clock(before, UTC) + WIDEST_ZONE_GAP
        sample = list(_observations(table.newest_system_metadata(edge, _SAMPLE_ROWS)))
        votes = Counter(
            offset
            for stamp, observed in sample
            if (offset := _offset(stamp, observed)) is not None
            and offset != observed.astimezone(stated).utcoffset()
        )
        for offset, count in votes.most_common(1):
            if 2 * count > len(sample) and _is_in_use(offset, sample[0][1]):
                return cls(stated, timezone(offset))
        return cls(stated, stated)

    def earliest_from(self, moment: datetime) -> datetime:
        """Gives the lowest stamp that a row written at or after this moment can have."""
        later = (_floor(moment) + (n + 1) * _QUARTER for n in _QUARTERS_OF_A_SHIFT)
        moments = [moment, *later]
        return min(on_clock(it, zone) for zone in (self.stated, self.zone) for it in moments)

    def end_before(self, moment: datetime) -> datetime:
        """Gives the stamp below which lie all rows that were written before this moment."""
        return max(end_before(moment, zone) for zone in (self.stated, self.zone))


def on_clock(moment: datetime, zone: tzinfo) -> datetime:
    """Gives what a clock in this zone showed at this moment."""
    return moment.astimezone(zone).replace(tzinfo=None)


def end_before(moment: datetime, zone: tzinfo) -> datetime:
    """In the second pass of a repeated hour, this is the end of that hour."""
    moments = [moment, *(_floor(moment) - n * _QUARTER for n in _QUARTERS_OF_A_SHIFT)]
    return max(on_clock(it - TICK, zone) for it in moments) + TICK


def lookback_at(stamp: datetime, seconds: float) -> timedelta:
    """Gives the lookback behind a stamp, widened if any zone changes its clocks at that time.

    That costs one more hour of rows on a few nights a year, and needs no knowledge of the zone.
    """
    lookback = timedelta(seconds=seconds)
    before, after = stamp - lookback, stamp.replace(fold=1)
    none = timedelta()
    shifts = (
        abs((it.utcoffset(after) or none) - (it.utcoffset(before) or none)) for it in _zones()
    )
    return lookback + max(shifts, default=none)


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]


def _floor(moment: datetime) -> datetime:
    return moment.astimezone(UTC) - (moment - _EPOCH) % _QUARTER


def _observations(rows: list[tuple[datetime, bytes]]) -> Iterator[tuple[datetime, datetime]]:
    """Pairs stamps with their `lastObserved`, unless a write that changed nothing has moved it."""
    for stamp, system_metadata in rows:
        with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError):
            system = aspects.loads(system_metadata)
            observed = _EPOCH + timedelta(milliseconds=system["lastObserved"])
            if observed > _EPOCH and (system.get("properties") or {}).get("isNoOp") != "true":
                yield stamp, observed


def _offset(stamp: datetime, observed: datetime) -> timedelta | None:
    quarters, rest = divmod(stamp - on_clock(observed, UTC) + SKEW, _QUARTER)
    offset = quarters * _QUARTER
    return offset if rest <= SKEW + _WRITE_DELAY and abs(offset) < timedelta(days=1) else None


def _is_in_use(offset: timedelta, moment: datetime) -> bool:
    return any(moment.astimezone(zone).utcoffset() == offset for zone in _zones())
