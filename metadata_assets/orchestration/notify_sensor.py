"""The sensor that sends the notifications which no run can: of kills and of missed schedules."""

import os
from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from metadata_assets.engine import notify
from metadata_assets.orchestration.names import UI_VARIABLE, identifier
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.members import Member


def notify_sensors(
    recipes: Sequence[str | Path], members: Sequence[Member]
) -> list[dg.SensorDefinition]:
    """Gives one sensor for all these pipelines, if any has recipients."""
    if not (notifying := [it for it in members if it.written.get("notify")]):
        return []
    paths = [Path(recipe).expanduser().absolute() for recipe in recipes]

    @dg.sensor(
        name=identifier("metadata_assets_notify", notifying[0].name),
        description="Tells the recipes' `notify` recipients of killed runs and overdue pipelines.",
        minimum_interval_seconds=120,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor() -> dg.SkipReason:
        # The recipes are read again, as each run reads them.
        finder, link = Finder(lenient=True), os.environ.get(UI_VARIABLE)
        notify.watch(finder, finder.listing(paths).members, "sensor", link)
        return dg.SkipReason("It only sends notifications, and starts no run.")

    return [sensor]
