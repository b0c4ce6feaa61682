"""Backfill runs that wait for their pool, under Dagster's real daemon."""

import time
from pathlib import Path

import pytest
import yaml

from metadata_assets import orchestration
from tests.services.dagster_ui import UNFINISHED, dagster_ui, wait_until

LAUNCH = """mutation($day: String!) { launchRun(executionParams: {
    selector: {repositoryLocationName: "metadata_assets.definitions",
               repositoryName: "__repository__", jobName: "copy_backfill"},
    executionMetadata: {tags: [{key: "dagster/partition", value: $day}]}
}) { ... on LaunchRunSuccess { run { id } } } }"""


@pytest.mark.slow
def test_a_cancelled_run_gives_up_its_place_in_the_pool(tmp_path, table, gms, copy_recipe):
    settings = yaml.safe_load(Path(orchestration.__file__).with_name("dagster.yaml").read_text())
    settings["concurrency"]["pools"]["default_limit"] = 1
    (home := tmp_path / "dagster").mkdir()
    (home / "dagster.yaml").write_text(yaml.safe_dump(settings))
    table.fill(1)

    def statuses():
        return [run["status"] for run in ui.runs()]

    recipe = copy_recipe({"timeout_sec": 2, "retry_max_times": 50})
    with dagster_ui(recipe, {"DAGSTER_HOME": str(home)}) as ui:
        with gms.faults.hold() as held:
            first = ui.ask(LAUNCH, day="2024-01-01")["run"]["id"]
            wait_until(lambda: held.hits)  # Dagster applies a pool from its second look on.
            for day in range(2, 5):
                ui.ask(LAUNCH, day=f"2024-01-0{day}")
            time.sleep(3)
            assert statuses() == ["STARTED", "QUEUED", "QUEUED", "QUEUED"]
            ui.terminate(first)
            wait_until(lambda: ui.status(first) not in UNFINISHED)
        wait_until(lambda: not set(statuses()) & set(UNFINISHED))
        assert statuses() == ["CANCELED", "SUCCESS", "SUCCESS", "SUCCESS"]
