"""Starts a pipeline when those that it comes `after` have succeeded."""

from collections.abc import Sequence

import dagster as dg

from metadata_assets.orchestration.names import FOLDER_LOCK_TAG, identifier, job_name
from metadata_assets.orchestration.orphans import is_under_way
from metadata_assets.recipe.outline import Outline
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

_SECONDS = 30


def after_sensor(outline: Outline, earlier: Sequence[str]) -> dg.SensorDefinition:
    """Asks for a run once each earlier pipeline has succeeded since this one's last run began."""
    job = job_name(outline)

    @dg.sensor(
        name=identifier(outline.name, "after"),
        job_name=job,
        minimum_interval_seconds=min(_SECONDS, outline.orchestration.sensor_interval_seconds),
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Starts it when these have succeeded: {', '.join(earlier)}.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with StateStore() as store:
            runs = {name: _last_run(context.instance, identifier(name, "run")) for name in earlier}
            # This comes before the look at its own runs, which that command may add to.
            if any(_is_followed_up(store, it.dagster_run) for it in runs.values() if it):
                return dg.SkipReason("`metadata-assets run` is still going through the folder.")
            own = _last_run(context.instance, job)
            since, newest = own.create_timestamp.timestamp() if own else 0, (0.0, "")
            for name, last in runs.items():
                if not (last and last.dagster_run.is_success):
                    return dg.SkipReason(f"The last run of {name} has not succeeded.")
                if (ended := last.end_time or 0) <= since:
                    return dg.SkipReason(
                        f"{name} has not run since the last run of {outline.name}."
                    )
                newest = max(newest, (ended, last.dagster_run.run_id))
            locked = PipelineState(store, outline.name).is_running
            if locked or is_under_way(context.instance, store, job):
                return dg.SkipReason("The last run is still under way.")
        return dg.RunRequest(run_key=newest[1])

    return sensor


def _last_run(instance: dg.DagsterInstance, job: str) -> dg.RunRecord | None:
    return next(iter(instance.get_run_records(dg.RunsFilter(job_name=job), limit=1)), None)


def _is_followed_up(store: StateStore, run: dg.DagsterRun) -> bool:
    """Tells whether the command that made the run may yet start the later pipelines itself."""
    return FOLDER_LOCK_TAG in run.tags and store.lock(run.tags[FOLDER_LOCK_TAG]).is_taken()
