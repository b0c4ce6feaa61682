"""The sensor of a mirror, and what `follow` tells Dagster."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.core.model.report import DeliveryCounts
from metadata_assets.core.model.results import RunReport, StepError, StepReport
from metadata_assets.engine.context import opened
from metadata_assets.orchestration.follow_events import FollowEvents
from metadata_assets.orchestration.launch import open_instance
from metadata_assets.recipe.address import RecipeAddress
from tests.support.table import START, dataset

SUCCESS, FAILURE = dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE


@pytest.fixture
def tick(mirror):
    """Evaluates the sensor. Gives the reason to skip, or "run". A run only gets a status."""
    cursor = None

    def tick(outcome=SUCCESS):
        nonlocal cursor
        sensor = build_definitions(mirror.recipe).resolve_sensor_def("copy_changes_sensor")
        with dg.build_sensor_context(instance, cursor) as context:
            answer, cursor = sensor(context), context.cursor
        if isinstance(answer, dg.SkipReason):
            return answer.skip_message
        instance.add_run(dg.DagsterRun(sensor.job_name, status=outcome, tags=answer.tags))
        return "run"

    with dg.DagsterInstance.ephemeral() as instance:
        yield tick


def test_a_run_is_asked_for_when_either_log_has_moved(tick, mirror, table):
    mirror.create(dataset(1), START)
    assert "first copy" in tick()
    mirror.run()
    for change in (lambda: mirror.profile(dataset(1)), lambda: table.delete(dataset(1))):
        assert "not moved" in tick()
        change()
        with opened(mirror.recipe) as run:
            run.hold_pipeline()
            assert "under way" in tick()
        assert tick() == "run"
        mirror.run()


def test_failed_runs_are_repeated_ever_more_slowly_unless_they_caught_up(tick, mirror):
    mirror.run()
    mirror.create(dataset(1))
    assert [tick(FAILURE), tick(FAILURE)] == ["run", "run"]
    assert "The last run failed" in tick()
    mirror.run()
    mirror.create(dataset(2))
    assert tick() == "run"


def test_a_run_whose_clock_was_ahead_does_not_end_the_pause_after_failures(tick, mirror):
    mirror.run()
    with opened(mirror.recipe) as run:
        checkpoints = run.checkpoints(run.pipeline.stream("changes"))
        checkpoint = checkpoints.load()
        checkpoint.caught_up_to += timedelta(days=1)
        checkpoints.save(checkpoint)
    mirror.create(dataset(1))
    assert [tick(FAILURE), tick(FAILURE)] == ["run", "run"]
    assert "The last run failed" in tick()


def test_a_source_that_is_down_is_a_reason_to_skip(tick, mirror):
    mirror.run()
    mirror.changes.kafka.delete_topic(mirror.changes.name)
    assert "kafka_versioned_topic_name" in tick()


@pytest.mark.parametrize("after_run", [False, True])
def test_the_sensors_job_leaves_verification_out(copy_recipe, after_run):
    top = {"verification": {"after_run": after_run}}
    definitions = build_definitions(copy_recipe(top=top, mirror=True, kafka_connection={}))
    job = definitions.resolve_job_def(
        definitions.resolve_sensor_def("copy_changes_sensor").job_name
    )
    names = {key.path[-1] for key in job.asset_layer.executable_asset_keys}
    assert names == {"versioned_aspects", "changes", "timeseries_aspects"}
    graph = definitions.resolve_asset_graph()
    parents = graph.get(dg.AssetKey(["copy", "timeseries_aspects"])).parent_keys
    assert dg.AssetKey(["copy", "changes"]) in parents


@pytest.mark.slow
def test_follow_reports_only_news(copy_recipe):
    idle, busy = (StepReport("run", "succeeded", delivery=DeliveryCounts(True, n)) for n in (0, 5))
    failed = StepReport("run", "failed", error=StepError("transient", "The target is down."))
    with FollowEvents(RecipeAddress(copy_recipe())) as reporter:
        for step in (idle, idle, busy, idle, idle, failed, failed):
            reporter.add(
                RunReport("copy", "id", "run", datetime.now(UTC), {"versioned_aspects": step}, {})
            )
    key = dg.AssetKey(["copy", "versioned_aspects"])
    with open_instance() as instance:
        assert len(instance.fetch_materializations(key, 10).records) == 2
        check = dg.AssetCheckKey(key, "complete")
        results = instance.event_log_storage.get_asset_check_execution_history(check, 10)
    assert [it.evaluation.description for it in results] == ["The target is down.", None, None]


@pytest.mark.slow
def test_a_dagster_that_cannot_be_opened_costs_only_a_warning(copy_recipe, monkeypatch, caplog):
    monkeypatch.setenv("DAGSTER_HOME", "no such folder")
    steps = {"versioned_aspects": StepReport("run", "succeeded")}
    with FollowEvents(RecipeAddress(copy_recipe())) as reporter:
        reporter.add(RunReport("copy", "id", "run", datetime.now(UTC), steps, {}))
    assert "Dagster was not told of this work: DAGSTER_HOME names" in caplog.text
