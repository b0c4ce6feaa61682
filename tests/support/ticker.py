"""Ticks a Flink recipe's sensor."""

import dagster as dg

from metadata_assets.orchestration.flink import sensors
from metadata_assets.recipe.outline import outline

SUCCESS, FAILURE = dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE


class Ticker:
    """Does what Dagster's daemon does with a sensor, except that runs only get a status."""

    def __init__(self, recipe, instance):
        self.sensor = sensors.definitions(outline(recipe)).sensors[0]
        self.instance, self.cursor, self.keys = instance, None, []

    def __call__(self, outcome=SUCCESS):
        """The reason to skip, or "run"."""
        with dg.build_sensor_context(self.instance, self.cursor) as context:
            result = self.sensor(context)
        self.cursor, self.events = result.cursor, result.asset_events
        if result.skip_reason:
            return result.skip_reason.skip_message
        [answer] = result.run_requests
        assert answer.run_key not in self.keys, "Dagster would drop this request"
        self.keys.append(answer.run_key)
        self.instance.add_run(dg.DagsterRun("p_run", status=outcome, tags=answer.tags))
        return "run"
