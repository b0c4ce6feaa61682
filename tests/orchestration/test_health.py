"""Dagster's checks follow the state, whoever changed it."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.launch import open_instance
from metadata_assets.state.checkpoints import Checkpoint
from tests.support.jobs import execute
from tests.support.pipeline import invoke
from tests.support.table import dataset

pytestmark = pytest.mark.slow

COPY, PROOF = (dg.AssetKey(["copy", name]) for name in ("versioned_aspects", "verification"))


def check(instance, asset, name):
    return internals.last_evaluation(instance, dg.AssetCheckKey(asset, name))


@pytest.mark.parametrize("way", ["retry job", "undo job", "undo command", "drop command"])
def test_checks_follow_the_dead_letters(table, gms, copy_recipe, monkeypatch, way):
    if way == "drop command":  # An environment has a Dagster instance of its own.
        monkeypatch.setenv("METADATA_ASSETS_ENV", "dev")
    table.fill(2)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    top = {"verification": {"after_run": True, "wait_seconds": 0}, "undo": {"enabled": True}}
    recipe = copy_recipe(top=top)
    with open_instance() as instance:
        run_id = execute(recipe, instance=instance).run_id
        gms.faults.clear()
        undo = {"ops": {"copy_undo_step": {"config": {"run_id": run_id, "apply": True}}}}
        {
            "retry job": lambda: execute(recipe, "copy_retry_dead_letters", instance=instance),
            "undo job": lambda: execute(recipe, "copy_undo", instance=instance, run_config=undo),
            "undo command": lambda: invoke("undo", recipe, run_id, "--yes"),
            "drop command": lambda: invoke("dead-letters", "drop", recipe, "--all"),
        }[way]()
        assert all(check(instance, COPY, name).passed for name in ("complete", "dead_letters"))
        [seen] = instance.fetch_observations(COPY, limit=9).records
        assert seen.asset_observation.metadata["dead_letters"].value == 0
        proof = check(instance, PROOF, "verified")
        assert not proof.passed and "run `metadata-assets verify` again" in proof.description


def test_a_mirrors_sensor_shows_that_follow_is_frozen(gms, copy_recipe):
    unused = {"bootstrap": gms.url.removeprefix("http://"), "schema_registry_url": gms.url}
    recipe = copy_recipe(mirror=True, kafka_connection=unused)
    sensor = build_definitions(recipe).resolve_sensor_def("copy_changes_sensor")
    with open_instance() as instance, opened(recipe) as run:
        run.hold_pipeline(), run.hold(run.state.follow_lock(), "Another")
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(COPY, "complete", True))
        with (copy := Run(run, "run", Run.copy(run).steps, is_reported=False)).recording(
            copy.steps[0]
        ):
            pass
        for minutes, passes in [(60, False), (0, True)]:
            caught_up = Checkpoint(caught_up_to=datetime.now(UTC) - timedelta(minutes=minutes))
            for stream in run.pipeline.streams:
                run.checkpoints(stream).save(caught_up)
            sensor(dg.build_sensor_context(instance))
            assert check(instance, COPY, "complete").passed == passes


def test_a_recipe_that_resolves_to_another_name_is_refused(table, gms, copy_recipe, monkeypatch):
    table.fill(1)
    recipe = copy_recipe(top={"pipeline_name": "pg_${DB}"})
    monkeypatch.setenv("DB", "shop")
    job = build_definitions(recipe).resolve_job_def("pg_shop_run")
    monkeypatch.setenv("DB", "crm")
    [failure] = job.execute_in_process(raise_on_error=False).get_step_failure_events()
    assert "in this run it is pg_crm" in failure.step_failure_data.error.message
    assert not gms.proposals
