"""What a run does before its first step and after its last, whoever starts it."""

import json
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from metadata_assets import Proposal, SinkResource, UsageError
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import opened
from tests.support.jobs import execute
from tests.support.pipeline import deliver, invoke, letters, source, write_recipe
from tests.support.table import dataset, status

pytestmark = pytest.mark.slow


def report_of(file, *command):
    result = invoke(*command, "--report-to", file)
    return result.returncode, json.loads(file.read_text())


@pytest.fixture
def backup(tmp_path, table, log):
    """A recipe with two assets that write to a file, which has been written once."""
    table.fill(3)
    file = tmp_path / "backup.json"
    both = table.source(**log.source()["config"])
    deliver(recipe := write_recipe(tmp_path, both, source("file", filename=str(file))))
    assert len(json.loads(file.read_text())) == 3
    return recipe, file


@pytest.mark.parametrize("asset", ["versioned_aspects", "timeseries_aspects"])
def test_some_of_a_backups_assets_do_not_replace_its_file(backup, table, asset):
    recipe, file = backup
    table.delete(dataset(0))
    before = file.read_bytes()
    result = execute(recipe, asset_selection=[dg.AssetKey(["copy", asset])])
    [failure] = result.get_step_failure_events()
    assert "Run all of the pipeline's assets together" in failure.step_failure_data.error.message
    assert file.read_bytes() == before
    assert execute(recipe).success and len(json.loads(file.read_text())) == 2


def test_a_users_own_records_do_not_replace_a_backup(backup):
    recipe, file = backup
    with pytest.raises(UsageError, match="would replace"):
        SinkResource(recipe=str(recipe)).write([Proposal.of(dataset(9), "status", status(9))])
    assert len(json.loads(file.read_text())) == 3


def test_a_run_that_finds_the_lock_taken_reports_that(table, copy_recipe, tmp_path):
    table.fill(1)
    file, recipe = tmp_path / "report.json", copy_recipe()
    assert report_of(file, "run", recipe)[1]["outcome"] == "succeeded"
    with opened(recipe) as other:
        other.hold_pipeline()
        code, report = report_of(file, "run", recipe)
    assert (code, report["outcome"], report["pipeline"]) == (1, "failed", "copy")
    assert "Another run of copy is under way" in report["steps"]["start"]["error"]
    assert invoke("status", recipe).returncode == 0


def test_a_wrong_recipe_replaces_the_last_report(table, copy_recipe, tmp_path):
    file, recipe = tmp_path / "report.json", copy_recipe()
    report_of(file, "run", recipe)
    recipe.write_text("source: {type: nothing}")
    code, report = report_of(file, "run", recipe)
    assert (code, report["outcome"], report["steps"]["start"]["wrong_recipe"]) == (
        2,
        "failed",
        True,
    )


def test_a_refusal_before_the_first_step_keeps_its_kind(table, tmp_path):
    recipe = write_recipe(
        tmp_path, table.source(), {"type": "blackhole"}, verification={"after_run": True}
    )
    result = invoke("run", recipe)
    assert (result.returncode, "cannot be read back" in result.stderr) == (2, True)


def test_a_repair_with_nothing_to_repair_is_still_a_repair(table, copy_recipe, tmp_path):
    table.fill(1)
    deliver(recipe := copy_recipe())
    assert report_of(tmp_path / "report.json", "verify", recipe, "--repair")[1]["kind"] == "repair"
    assert (
        json.loads(invoke("state", "show", recipe, "--json").stdout)["runs"][0]["kind"] == "repair"
    )


def test_the_retry_job_writes_each_dead_letter_once(table, gms, copy_recipe):
    table.fill(3, start=datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=10))
    with gms.faults.refuse(lambda proposal: proposal.aspect == "status"):
        deliver(recipe := copy_recipe())
    assert len(letters(recipe)) == 3
    gms.requests.clear()
    assert execute(recipe, "copy_retry_dead_letters").success
    assert (len(gms.proposals), gms.aspects) == (3, table.current)


def test_a_mirrors_first_dry_run_gives_the_runs_figure(mirror, tmp_path):
    for number in range(5):
        mirror.create(dataset(number))
    _, dry = report_of(tmp_path / "dry.json", "run", mirror.recipe, "--dry-run")
    would_send = sum(step["sink"]["records_not_sent"] for step in dry["steps"].values())
    written = sum(step["sink"]["total_records_written"] for step in mirror.run().values())
    assert would_send == written == 10


def test_many_dead_letters_are_counted_on_their_own_day_alone(table, gms, copy_recipe, monkeypatch):
    # With so few slots, the set that prefilters keys claims nearly every one.
    monkeypatch.setattr("metadata_assets.core.model.keyset._SLOTS", 16)
    start = datetime(2024, 1, 1)
    table.fill(200, step=timedelta(days=1) / 20, start=start)
    first_day = {dataset(number) for number in range(20)}
    gms.faults.refuse(lambda proposal: proposal.urn in first_day)
    window = Window(start.replace(tzinfo=UTC), datetime(2024, 1, 11, tzinfo=UTC))
    days = deliver(copy_recipe(), window)["steps"]["versioned_aspects_by_day"]["source"]["by_day"]
    assert {day: it["dead_letters"] for day, it in days.items() if "dead_letters" in it} == {
        "2024-01-01": 20
    }
