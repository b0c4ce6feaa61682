"""What a cron expression says about time. All times are UTC."""

from datetime import UTC, datetime, timedelta
from functools import cache

from croniter import croniter

_RUN_TIME = timedelta(minutes=30)


def next_tick(cron: str, after: datetime) -> datetime:
    tick: datetime = croniter(cron, after).get_next(datetime)
    return tick


def age_after_missing(cron: str, runs: int) -> timedelta:
    """The age of the last good run once this many have been missed, with time for one to end."""
    return runs * _longest_gap(cron) + _RUN_TIME


@cache
def _longest_gap(cron: str) -> timedelta:
    """The longest time between two ticks. A whole week is sampled, to find nights and weekends."""
    gaps, moment = [], datetime(2025, 1, 6, 0, 0, 30, tzinfo=UTC)
    end = moment + timedelta(days=7)
    while moment < end:
        following = next_tick(cron, moment)
        gaps.append(following - croniter(cron, moment).get_prev(datetime))
        moment = max(moment + timedelta(hours=1), following + timedelta(seconds=30))
    longest: timedelta = max(gaps)
    return longest
