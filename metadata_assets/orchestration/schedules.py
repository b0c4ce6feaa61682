"""When a pipeline runs, and when it counts as late."""

from datetime import UTC, datetime, timedelta

import dagster as dg
from croniter import croniter

from metadata_assets.delivery.run import pipeline_lock
from metadata_assets.orchestration.names import identifier
from metadata_assets.recipe.loader import Outline
from metadata_assets.recipe.schema import Orchestration
from metadata_assets.state.store import StateStore

_HOURLY = "0 * * * *"
_RUN_TIME = timedelta(minutes=30)


def schedule(outline: Outline, job_name: str) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with StateStore() as store:
            if pipeline_lock(store, outline.name).is_taken():
                return dg.SkipReason("The last run is still under way.")
        return dg.RunRequest()

    cron, status = outline.orchestration.schedule, dg.DefaultScheduleStatus
    return dg.ScheduleDefinition(
        name=identifier(outline.name, "schedule"),
        job_name=job_name,
        cron_schedule=cron or _HOURLY,
        execution_timezone="UTC",
        execution_fn=tick,
        default_status=status.RUNNING if cron else status.STOPPED,
    )


def freshness_policy(settings: Orchestration) -> dg.FreshnessPolicy | None:
    """Warns after one missed run, and fails after three."""
    if not settings.schedule:
        return None
    gap = _longest_gap(settings.schedule)
    return dg.FreshnessPolicy.time_window(3 * gap + _RUN_TIME, warn_window=gap + _RUN_TIME)


def _longest_gap(cron: str) -> timedelta:
    """The longest time between two ticks. A whole week is sampled, to find nights and weekends."""
    gaps, moment = [], datetime(2025, 1, 6, 0, 0, 30, tzinfo=UTC)
    end = moment + timedelta(days=7)
    while moment < end:
        following = croniter(cron, moment).get_next(datetime)
        gaps.append(following - croniter(cron, moment).get_prev(datetime))
        moment = max(moment + timedelta(hours=1), following + timedelta(seconds=30))
    longest: timedelta = max(gaps)
    return longest
