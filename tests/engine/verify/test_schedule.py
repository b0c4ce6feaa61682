import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.orchestration.launch import open_instance
from tests.support.pipeline import source, write_recipe
from tests.support.table import dataset
from tests.support.verifying import add_datasets

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("repair", [False, True])
def test_a_tick_verifies_and_repairs_if_asked(table, gms, copy_recipe, repair):
    add_datasets(table, [1])
    settings = {"schedule": "0 3 * * *", "repair": repair, "wait_seconds": 0}
    definitions = build_definitions(copy_recipe(top={"verification": settings}))
    schedule = definitions.resolve_schedule_def("copy_verify_schedule")
    assert schedule.cron_schedule == "0 3 * * *"
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    with open_instance() as instance:
        [request] = schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
        job = definitions.resolve_job_def(schedule.job_name)
        result = job.execute_in_process(request.run_config, instance, raise_on_error=False)
    assert (result.success, (dataset(1), "status") in gms.aspects) == (repair, repair)


@pytest.mark.parametrize(
    ("block", "cron"),
    [(source("file", path="a.json"), "0 0 15W * *"), (source("mysql"), "0 3 * * *")],
)
def test_a_schedule_that_cannot_run_breaks_only_its_recipe(tmp_path, block, cron):
    recipe = write_recipe(tmp_path, block, {"type": "console"}, verification={"schedule": cron})
    [spec] = build_definitions(recipe).resolve_all_asset_specs()
    assert (spec.group_name, "verification.schedule" in spec.description) == (
        "broken_recipes",
        True,
    )
