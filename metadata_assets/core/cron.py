"""Computes times and intervals from a cron expression. All times are UTC."""

from datetime import UTC, datetime, timedelta
from functools import cache

from croniter import croniter

_RUN_TIME = timedelta(minutes=30)


def next_tick(cron: str, after: datetime) -> datetime:
    tick: datetime = croniter(cron, after).get_next(datetime)
    return tick


def age_after_missing(cron: str, runs: int) -> timedelta:
    """Returns the last good run's age once `runs` were missed, with time for one to end."""
    return runs * _longest_gap(cron) + _RUN_TIME


@cache
def _longest_gap(cron: str) -> timedelta:
    """Finds the longest time between two ticks in a whole week, nights and weekends included."""
    gaps, moment = [], datetime(2025, 1, 6, 0, 0, 30, tzinfo=UTC)
    end = moment + timedelta(days=7)
    while moment < end:
        following = next_tick(cron, moment)
        gaps.append(following - croniter(cron, moment).get_prev(datetime))
        moment = max(moment + timedelta(hours=1), following + timedelta(seconds=30))
    longest: timedelta = max(gaps)
    return longest
