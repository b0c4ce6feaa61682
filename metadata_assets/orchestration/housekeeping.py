"""The sensor that looks after the runs of all pipelines."""

from datetime import UTC, datetime

import dagster as dg

from metadata_assets.engine.tidying import tidy_if_due
from metadata_assets.orchestration.executors import on_celery, queue_is_empty
from metadata_assets.orchestration.orphans import fail_lost_steps, fail_orphans
from metadata_assets.orchestration.pruning import prune
from metadata_assets.state.store import StateStore

SENSOR_NAME = "metadata_assets_orphans"


def housekeeping_sensor(name: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description="Marks a run failed once its process is killed, and prunes old runs.",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        # A project may have several of these sensors, which the lock makes take turns.
        with StateStore() as store, store.lock("housekeeping").held(30):
            failed, quiet = fail_orphans(context.instance, store), ""
            if on_celery() and queue_is_empty():
                quiet = fail_lost_steps(context.instance, store, context.cursor or "")
            context.update_cursor(quiet)
            pruned = prune(context.instance)
            tidy_if_due(store, datetime.now(UTC))
        return dg.SkipReason(f"Killed runs marked failed: {failed}. Old runs pruned: {pruned}.")

    return sensor


SHARED_SENSOR = housekeeping_sensor(SENSOR_NAME)
"""Dagster takes the same object twice, so `build_definitions` can be called more than once."""
