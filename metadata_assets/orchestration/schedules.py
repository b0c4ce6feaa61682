"""When a pipeline runs, and when it counts as late."""

import dagster as dg
from croniter import CroniterError

from metadata_assets.core.cron import age_after_missing
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.steps import VERIFICATION
from metadata_assets.orchestration.names import identifier, job_name
from metadata_assets.orchestration.orphans import is_under_way
from metadata_assets.recipe.outline import Outline
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

_HOURLY = "0 * * * *"


def schedules(outline: Outline) -> list[dg.ScheduleDefinition]:
    found = [schedule(outline, "schedule", "run", outline.orchestration.schedule)]
    if cron := outline.verification.schedule:
        ops = {
            identifier(outline.name, VERIFICATION): {
                "config": {"repair": outline.verification.repair}
            }
        }
        found.append(schedule(outline, "verify_schedule", "verify", cron, {"ops": ops}))
    return found


def schedule(
    outline: Outline, name: str, job: str, cron: str | None, run_config: Json | None = None
) -> dg.ScheduleDefinition:
    """Makes `<pipeline>_<name>`, which starts `<pipeline>_<job>`. Without `cron` it is stopped."""

    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with StateStore() as store:
            # The lock also tells of a run that this Dagster instance does not know.
            locked = job == "run" and PipelineState(store, outline.name).is_running
            if locked or is_under_way(context.instance, store, job_name(outline, job)):
                return dg.SkipReason("The last run is still under way.")
        return dg.RunRequest(run_config=run_config)

    status = dg.DefaultScheduleStatus
    return dg.ScheduleDefinition(
        name=identifier(outline.name, name),
        job_name=job_name(outline, job),
        cron_schedule=cron or _HOURLY,
        execution_timezone=outline.orchestration.timezone,
        execution_fn=tick,
        default_status=status.RUNNING if cron else status.STOPPED,
    )


def require_valid_schedules(outline: Outline) -> None:
    """Dagster knows fewer forms of cron than the recipe's own check does."""
    if outline.verification.schedule and not outline.source.verifiable:
        raise UsageError(
            f"{outline.path}: verification.schedule: only the sources `datahub` and `file` can be "
            "verified."
        )
    crons = {
        "orchestration.schedule": outline.orchestration.schedule,
        "verification.schedule": outline.verification.schedule,
    }
    for key, cron in crons.items():
        try:
            schedule(outline, "schedule", "run", cron)
            if cron:
                age_after_missing(cron, 1)
        except (dg.DagsterInvalidDefinitionError, CroniterError):
            raise UsageError(
                f"{outline.path}: {key}: Dagster cannot run `{cron}`. "
                "Use numbers, names, ranges, lists and steps that some date matches."
            ) from None


def freshness_policy(outline: Outline) -> dg.FreshnessPolicy | None:
    """Warns after one missed run, and fails after three."""
    own = outline.orchestration.schedule
    if not (crons := [own] if own else outline.earlier_schedules):
        return None
    warn, fail = (max(age_after_missing(cron, runs) for cron in crons) for runs in (1, 3))
    return dg.FreshnessPolicy.time_window(fail, warn_window=warn)
