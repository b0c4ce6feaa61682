"""Recipes that change between Dagster's load and a run, and projects that share one run."""

import os
from unittest import mock

import dagster as dg
import pytest
from dagster._core.definitions.reconstruct import ReconstructableRepository

from metadata_assets import build_definitions, definitions
from metadata_assets.core.errors import UsageError
from metadata_assets.engine.run import Run
from metadata_assets.orchestration.launch import open_instance
from tests.support.project import file_recipe, write

VERIFIED = {"verification": {"after_run": True}}


def recipe(folder, **more):
    catalog = {"type": "datahub-lite", "config": {"config": {"file": str(folder / "c.duckdb")}}}
    return file_recipe(write(folder / ".records.json", "[]"), catalog) | more


@pytest.mark.slow
def test_a_job_that_lacks_a_step_of_the_edited_recipe_fails_and_asks_for_a_reload(tmp_path):
    job = build_definitions(write(tmp_path / "a.yml", recipe(tmp_path))).resolve_job_def("a_run")
    write(tmp_path / "a.yml", recipe(tmp_path, **VERIFIED))
    result = job.execute_in_process(raise_on_error=False)
    assert not result.success and result.get_asset_materialization_events()
    [failure] = result.get_step_failure_events()
    assert "now also has `verification`" in failure.event_specific_data.error.message

    reloaded = build_definitions(tmp_path).resolve_job_def("a_run")
    assert reloaded.execute_in_process().success
    assert reloaded.execute_in_process(asset_selection=[dg.AssetKey(["a", "records"])]).success


@pytest.mark.parametrize(
    ("job", "assets"), [("shop_run", None), ("__ASSET_JOB", {dg.AssetKey(["shop", "records"])})]
)
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"pipeline_name": "shop", "sinc": {}}, "Did you mean `sink`"),
        ({"pipeline_name": "store"}, "Reload the code location"),
        ("{", "not valid YAML"),
    ],
)
def test_a_run_of_a_pipeline_that_is_gone_says_why(tmp_path, monkeypatch, job, assets, edit, cause):
    write(tmp_path / "a.yml", edit if isinstance(edit, str) else recipe(tmp_path, **edit))
    monkeypatch.setenv("METADATA_ASSETS_RECIPES", str(tmp_path))
    definitions._built.cache_clear()
    location = ReconstructableRepository.for_module(definitions.__name__, "defs")
    with pytest.raises(UsageError, match=cause):
        location.get_reconstructable_job(job).get_subset(asset_selection=assets).get_definition()


@pytest.mark.slow
def test_each_step_has_the_variables_of_its_own_project(tmp_path, monkeypatch):
    """Connectors and DataHub's sign-in read theirs from the environment, during the step."""
    for name in "ab":
        write(tmp_path / name / f"{name}.yml", recipe(tmp_path / name, **VERIFIED))
        write(tmp_path / name / "metadata-assets.yml", "{}")
        write(tmp_path / name / ".env", f"WHOSE={name}\nONLY_{name}=1")
    seen, execute = [], Run.execute

    def noting(run, step):
        others = [name for name in os.environ if name.startswith("ONLY_")]
        seen.append((step.name, os.environ["WHOSE"], *others))
        return execute(run, step)

    monkeypatch.setattr(Run, "execute", noting)
    both = dg.Definitions.merge(
        *(build_definitions(tmp_path / name) for name in "ab"),
        dg.Definitions(jobs=[dg.define_asset_job("everything")]),
    )
    with mock.patch.dict(os.environ):
        assert both.resolve_job_def("everything").execute_in_process().success
    assert seen == [(step, it, f"ONLY_{it}") for step in ("records", "verification") for it in "ab"]


@pytest.mark.slow
def test_a_reexecution_is_not_green_while_a_step_that_it_skips_is_at_fault(tmp_path, monkeypatch):
    write(tmp_path / "again.yml", recipe(tmp_path, **VERIFIED))
    monkeypatch.setenv("METADATA_ASSETS_RECIPES", str(tmp_path))
    definitions._built.cache_clear()
    location = ReconstructableRepository.for_module(definitions.__name__, "defs")
    job = location.get_reconstructable_job("again_run")
    with open_instance() as instance:
        write(tmp_path / ".records.json", "[{}]")
        failed = dg.execute_job(job, instance)
        write(tmp_path / ".records.json", "[]")
        again = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
        [failure] = dg.execute_job(
            job, instance, reexecution_options=again
        ).get_step_failure_events()
        assert "left out `records`" in failure.event_specific_data.error.message
        assert dg.execute_job(job, instance).success
        assert dg.execute_job(job, instance, reexecution_options=again).success
