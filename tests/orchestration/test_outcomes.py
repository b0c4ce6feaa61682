"""How a run ends in Dagster, and what its assets show."""

import json
import shutil
import time
from unittest import mock

import dagster as dg
import pytest

from metadata_assets import Proposal, SinkResource, StateResource, UsageError, build_definitions
from metadata_assets.orchestration import execution, orphans
from metadata_assets.orchestration.launch import open_instance
from metadata_assets.state.store import StateStore
from tests.support.jobs import checks, execute, retries
from tests.support.pages import ROOT, blocks
from tests.support.pipeline import write_recipe
from tests.support.table import dataset

pytestmark = pytest.mark.slow

VERIFIED = {"verification": {"after_run": True, "wait_seconds": 0}}
GOLD = Proposal.of("urn:li:tag:gold", "tagProperties", {"name": "gold"})


def error_of(result):
    [failure] = result.get_step_failure_events()
    return failure.step_failure_data.error


def shown(result, name="versioned_aspects"):
    events = [it.materialization for it in result.get_asset_materialization_events()]
    [event] = [it for it in events if it.asset_key.path[-1] == name]
    return {label: entry.value for label, entry in event.metadata.items()}


@pytest.fixture
def refused(table, gms):
    table.fill(5)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))


def test_a_refusal_fails_the_run_once_and_alerts(refused, copy_recipe, tmp_path, monkeypatch):
    """With the sensor that the docs give."""
    (tmp_path / "recipes").mkdir()
    shutil.copy(copy_recipe(), tmp_path / "recipes")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALERT_URL", "http://127.0.0.1/hook")
    monkeypatch.setattr("requests.post", post := mock.Mock())
    exec(blocks(ROOT / "docs/guides/monitoring.md", "python")[0], example := {})
    alert = example["alert"]
    with dg.DagsterInstance.ephemeral() as instance:
        result = execute(copy_recipe(), instance=instance)
        assert (result.success, retries(result)) == (False, 0)
        run = instance.get_run_by_id(result.run_id)
        assert run.tags["dagster/retry_on_asset_or_op_failure"] == "false"
        event = result.get_run_failure_event()
        alert(dg.build_run_status_sensor_context("alert", event, instance, run).for_run_failure())
    text = post.call_args.kwargs["json"]["text"]
    assert dataset(1) in text and "copy_retry_dead_letters" in text


def test_records_that_are_refused_for_one_reason_are_all_named(table, gms, copy_recipe):
    table.fill(5)
    urns = {dataset(number) for number in range(3)}
    gms.faults.refuse(lambda proposal: proposal.urn in urns)
    result = execute(copy_recipe())
    [check] = (it for it in result.get_asset_check_evaluations() if it.check_name == "dead_letters")
    rows = [it.data for it in check.metadata["dead_letter_records"].records]
    assert {row["urn"] for row in rows} == urns
    assert all("Failed to validate" in row["reason"] for row in rows)
    assert all(urn in error_of(result).message for urn in urns)


def test_the_later_steps_still_run(refused, copy_recipe):
    result = execute(copy_recipe(top=VERIFIED))
    assert not result.success and "verified" in checks(result)
    assert [it.step_key for it in result.get_step_failure_events()] == ["copy_verification"]
    assert "versioned_aspects: 1 record" in error_of(result).message


def test_one_selected_asset_fails_the_run_itself(refused, copy_recipe):
    only = [dg.AssetKey(["copy", "versioned_aspects"])]
    assert not execute(copy_recipe(top=VERIFIED), asset_selection=only).success


def test_an_outage_that_outlasts_the_retries_leads_with_its_cause(
    table, gms, copy_recipe, monkeypatch
):
    monkeypatch.setattr(execution, "RETRY_DELAY_SECONDS", 0.01)
    table.fill(1)
    gms.faults.fail(503, times=None)
    result = execute(copy_recipe({"retry_max_times": 0}, {"orchestration": {"retries": 2}}))
    error = error_of(result)
    assert retries(result) == 2
    assert "503" in error.message.splitlines()[0] and not error.cause


def test_an_idle_run_shows_the_last_real_figures(table, copy_recipe):
    table.fill(5)
    first = execute(copy_recipe())
    assert [*shown(first).items()][:3] == [
        ("summary", "Records written: 5."),
        ("total_records_written", 5),
        ("dagster/row_count", 5),
    ]
    idle = shown(execute(copy_recipe()))
    assert [*idle.items()][:2] == [("summary", "Nothing new to write."), ("written_by_all_runs", 5)]
    assert 0 not in idle.values()
    assert (idle["last_write_records"], idle["last_write_run"]) == (5, first.run_id)


def test_a_tick_is_skipped_while_a_run_waits(copy_recipe, monkeypatch):
    """A run lets go of the pipeline's lock while it waits to retry."""
    definitions = build_definitions(copy_recipe(top={"orchestration": {"schedule": "* * * * *"}}))
    schedule, job = definitions.schedules[0], definitions.resolve_job_def("copy_run")

    def starts_a_run():
        return bool(schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests)

    with open_instance() as instance, StateStore() as store:
        run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
        assert not starts_a_run()
        monkeypatch.setattr(orphans, "LONGEST_SILENCE_SECONDS", 0)
        with orphans.marked_alive(instance, run.run_id, store):
            assert not starts_a_run()
        assert starts_a_run(), "a run that died unnoticed must not stop the schedule"


def test_a_dead_run_under_a_clock_that_was_ahead_stops_no_schedule(copy_recipe, monkeypatch):
    job, real = build_definitions(copy_recipe()).resolve_job_def("copy_run"), time.time
    with open_instance() as instance, StateStore() as store:
        run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda: real() + 86_400)
            instance.report_engine_event("Its last event.", run)
            assert orphans.is_under_way(instance, store, "copy_run")
        assert not orphans.is_under_way(instance, store, "copy_run")


def test_a_sink_alone_keeps_its_secret_out_of_dagster(gms, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_KEY", "s3cr$t-${value}")
    monkeypatch.setenv("THREADS", "2")
    monkeypatch.setenv("STORE", f"sqlite:///{tmp_path}/own.sqlite")

    @dg.asset
    def labels(sink: SinkResource, state: StateResource) -> None:
        sink.write([GOLD])
        state.put("own_records", "seen", len(state.runs("own_records")))

    config = {
        "server": gms.url,
        "token": dg.EnvVar("HUB_KEY"),
        "max_threads": dg.EnvVar.int("THREADS"),
    }
    resources = {
        "sink": SinkResource(
            sink={"type": "datahub-rest", "config": config}, state_url=dg.EnvVar("STORE")
        ),
        "state": StateResource(url=dg.EnvVar("STORE")),
    }
    with open_instance() as instance:
        assert dg.materialize([labels], resources=resources, instance=instance).success
        [run] = instance.get_runs()
        assert "s3cr" not in str([run, instance.get_job_snapshot(run.job_snapshot_id)])
    assert GOLD.key in gms.aspects
    assert gms.requests[-1].headers["Authorization"] == "Bearer s3cr$t-${value}"
    assert resources["state"].get("own_records", "seen") == 1
    assert "s3cr" not in json.dumps(resources["state"].runs("own_records"))
    assert StateResource().runs("own_records") == []


@pytest.mark.parametrize("fields", [{}, {"recipe": "a.yml", "sink": {"type": "console"}}])
def test_a_sink_resource_takes_one_of_recipe_and_sink(fields):
    with pytest.raises(UsageError, match="either"):
        SinkResource(**fields)


def test_a_backfill_of_several_runs_into_a_file_is_refused(tmp_path, table):
    table.fill(3)
    sink = {"type": "file", "config": {"filename": str(tmp_path / "out.json")}}
    recipe = write_recipe(tmp_path, table.source(), sink)
    job = build_definitions(recipe).resolve_job_def("copy_backfill")
    assert job.backfill_policy == dg.BackfillPolicy.single_run()

    def run(day):
        options = {"partition_key": day, "tags": {"dagster/backfill": "b"}, "instance": instance}
        return execute(recipe, "copy_backfill", **options)

    with dg.DagsterInstance.ephemeral() as instance:
        assert run("2024-01-01").success
        assert "without gaps" in error_of(run("2024-01-03")).message
    assert len(json.loads((tmp_path / "out.json").read_text())) == 3
