import socket
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.engine.context import opened
from metadata_assets.orchestration import executors
from metadata_assets.orchestration.launch import open_instance
from tests.support.definitions import REST, WHOLE_COPY, graph, selected
from tests.support.pipeline import lite, write_recipe

RECIPES = Path(__file__).parents[2] / "recipes"


def test_the_graph_of_a_copy(tmp_path):
    definitions = build_definitions(write_recipe(tmp_path, WHOLE_COPY, REST, name="c"))
    assert graph(definitions) == {
        "c/source/database": [],
        "c/source/topic": [],
        "c/versioned_aspects": ["c/source/database"],
        "c/timeseries_aspects": ["c/source/topic", "c/versioned_aspects"],
        "c/verification": ["c/timeseries_aspects"],
        "c/versioned_aspects_by_day": ["c/source/database"],
        "c/timeseries_aspects_by_day": ["c/source/topic", "c/versioned_aspects_by_day"],
        "c/target": ["c/timeseries_aspects", "c/timeseries_aspects_by_day"],
    }
    assert selected(definitions, "c_run") == {"versioned_aspects", "timeseries_aspects"}
    assert selected(definitions, "c_verify") == {"verification"}
    stopped = definitions.resolve_schedule_def("c_schedule").default_status
    assert stopped == dg.DefaultScheduleStatus.STOPPED


def test_after_run_adds_verification_to_runs_and_windows(tmp_path):
    recipe = write_recipe(tmp_path, WHOLE_COPY, REST, verification={"after_run": True})
    assert "verification" in selected(build_definitions(recipe), "copy_run")
    assert "verification_by_day" in selected(build_definitions(recipe), "copy_backfill")


def test_the_ready_recipes_load_with_no_variable_and_no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a network call"))
    groups = {key.partition("/")[0] for key in graph(build_definitions(RECIPES))}
    assert len(groups) >= len(list(RECIPES.iterdir())) > 0
    assert "broken_recipes" not in groups


def test_a_broken_recipe_shows_as_such_and_leaves_the_others(tmp_path):
    write_recipe(tmp_path, WHOLE_COPY, REST, name="a")
    write_recipe(tmp_path, WHOLE_COPY, REST, name="b", pipeline_name="a")
    write_recipe(tmp_path, WHOLE_COPY, REST, name="c", pipline_name="c")
    (tmp_path / "d.yml").write_text("source: [")
    definitions = build_definitions(tmp_path)
    assert "a/versioned_aspects" in graph(definitions)
    specs = definitions.resolve_all_asset_specs()
    broken = sorted(
        (it.key.path[-1], it.description) for it in specs if it.group_name == "broken_recipes"
    )
    causes = ["same name", "Did you mean `pipeline_name`", "not valid YAML"]
    assert all(cause in text for cause, (_, text) in zip(causes, broken, strict=True))


def test_any_pipeline_name_loads(tmp_path):
    names = [
        "prod-to.staging",
        "2024 copy",
        "urn:li:dataHubIngestionSource:1",
        "生产",
        "测试",
        "def",
    ]
    for number, name in enumerate(names):
        write_recipe(tmp_path, WHOLE_COPY, REST, name=str(number), pipeline_name=name)
    keys = [key for key in graph(build_definitions(tmp_path)) if key.endswith("/verification")]
    assert len(keys) == len(names) and "prod-to.staging/verification" in keys


@pytest.mark.slow
def test_a_tick_is_skipped_while_the_lock_is_held(table, copy_recipe):
    recipe = copy_recipe(top={"orchestration": {"schedule": "0 9 * * 1-5"}})
    definitions = build_definitions(recipe)
    schedule = definitions.resolve_schedule_def("copy_schedule")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    instance = open_instance()
    with opened(recipe) as run:
        run.hold_pipeline()
        assert not schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
    assert schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
    [policy] = filter(None, (it.freshness_policy for it in definitions.resolve_all_asset_specs()))
    assert policy.warn_window.to_timedelta() > timedelta(days=3)


@pytest.mark.parametrize(("local", "words"), [(True, "one machine's disk"), (False, "Postgres")])
def test_celery_needs_a_shared_target_and_state(tmp_path, table, monkeypatch, local, words):
    monkeypatch.setenv(executors.BROKER_VARIABLE, "redis://:broker-password@127.0.0.1:1")
    sink = lite(tmp_path / "c.duckdb") if local else {"type": "console"}
    job = build_definitions(write_recipe(tmp_path, table.source(), sink)).resolve_job_def(
        "copy_run"
    )
    assert job.executor_def.name == "celery"
    assert "broker-password" not in str(job.get_job_snapshot())
    [failure] = job.execute_in_process(raise_on_error=False).get_step_failure_events()
    assert words in failure.step_failure_data.user_failure_data.description
