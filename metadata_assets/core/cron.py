"""Computes times and intervals from a cron expression. All times are UTC."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise

from croniter import croniter

_RUN_TIME = timedelta(minutes=30)
_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_START = datetime(2024, 1, 1, tzinfo=UTC)


def next_tick(cron: str, after: datetime) -> datetime:
    tick: datetime = croniter(cron, after).get_next(datetime)
    return tick


def age_after_missing(cron: str, runs: int) -> timedelta:
    """Returns the last good run's age once `runs` were missed, with time for one to end."""
    return runs * _longest_gap(cron) + _RUN_TIME


@cache
def _longest_gap(cron: str) -> timedelta:
    """Finds the longest time between two ticks, within a day or from one day to another."""
    minutes, hours, *calendar = _NAMED.get(cron, cron).split()
    *times, _ = _ticks(f"{minutes} {hours} * * *", timedelta(days=1))
    across_days = _longest_gap_of_days(*calendar) - (times[-1] - times[0])
    return max([across_days, *(later - earlier for earlier, later in pairwise(times))])


@cache
def _longest_gap_of_days(day: str, month: str, weekday: str) -> timedelta:
    """Weekdays repeat after a week, dates after 4 years, and the two together after 28."""
    if day == month == "*" and not {"#", "L"} & set(weekday.upper()):
        period = timedelta(weeks=1)
    else:
        period = timedelta(days=365.25) * (4 if weekday == "*" else 28)
    ticks = _ticks(f"0 0 {day} {month} {weekday}", period)
    return max(later - earlier for earlier, later in pairwise(ticks))


def _ticks(cron: str, period: timedelta) -> list[datetime]:
    """Lists the ticks of one period, and the first of the next."""
    clock = croniter(cron, _START - timedelta(seconds=1))
    ticks = [clock.get_next(datetime)]
    while ticks[-1] < ticks[0] + period:
        ticks.append(clock.get_next(datetime))
    return ticks
