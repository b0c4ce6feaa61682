"""Dagster's checks follow the state, whoever changed it."""

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.launch import open_instance
from tests.support.jobs import execute
from tests.support.pipeline import invoke
from tests.support.table import dataset

pytestmark = pytest.mark.slow

COPY, PROOF = (dg.AssetKey(["copy", name]) for name in ("versioned_aspects", "verification"))


def check(instance, asset, name):
    return internals.last_evaluation(instance, dg.AssetCheckKey(asset, name))


@pytest.mark.parametrize("way", ["retry job", "undo job", "undo command", "drop command"])
def test_checks_follow_the_dead_letters(table, gms, copy_recipe, way):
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


def test_a_recipe_that_resolves_to_another_name_is_refused(table, gms, copy_recipe, monkeypatch):
    table.fill(1)
    recipe = copy_recipe(top={"pipeline_name": "pg_${DB}"})
    monkeypatch.setenv("DB", "shop")
    job = build_definitions(recipe).resolve_job_def("pg_shop_run")
    monkeypatch.setenv("DB", "crm")
    [failure] = job.execute_in_process(raise_on_error=False).get_step_failure_events()
    assert "in this run it is pg_crm" in failure.step_failure_data.error.message
    assert not gms.proposals
