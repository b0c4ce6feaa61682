import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from metadata_assets import Error
from metadata_assets.core.model.results import Window
from metadata_assets.engine import steps
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from metadata_assets.state.notes import LAST_PROOF, Proof
from tests.support.pipeline import deliver, invoke
from tests.support.status import status
from tests.support.table import dataset

HOURLY = {"orchestration": {"schedule": "0 * * * *"}}
RULES = Path(__file__).parents[2] / "deploy" / "prometheus-alerts.yaml"


def prove(recipe, passed):
    result = "equal" if passed else "different"
    proof = Proof(datetime.now(UTC), result, passed, "1 is missing.", "target", "id")
    with opened(recipe) as run:
        run.state.notes.write(LAST_PROOF, proof)


def test_a_healthy_pipeline_on_one_line(table, copy_recipe):
    table.fill(3)
    deliver(recipe := copy_recipe(top=HOURLY))
    prove(recipe, passed=True)
    result = invoke("status", recipe)
    assert result.returncode == 0
    _, line = result.stdout.splitlines()
    assert re.fullmatch(r"copy +succeeded \d s ago +\d s +0 +equal \d s ago +in \d+ (s|min)", line)


def test_only_a_scheduled_pipeline_must_have_run(copy_recipe):
    assert status(copy_recipe())["attention"] == []
    assert status(copy_recipe(top=HOURLY))["attention"] == ["It has a schedule, and has never run."]


def test_dead_letters_need_attention_until_they_are_delivered(table, gms, copy_recipe):
    table.fill(3)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    deliver(recipe := copy_recipe())
    found = status(recipe)
    assert (found["outcome"], found["attention"]) == ("incomplete", ["Dead letters: 1."])
    gms.faults.clear()
    invoke("dead-letters", "retry", recipe)
    assert status(recipe)["attention"] == []


def test_a_backfill_does_not_hide_a_failed_run(table, gms, copy_recipe):
    table.fill(1)
    gms.faults.fail(401, times=None)
    with pytest.raises(Error):
        deliver(recipe := copy_recipe())
    gms.faults.clear()
    deliver(recipe, Window(datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC)))
    [reason] = status(recipe)["attention"]
    assert reason.startswith("versioned_aspects failed") and "401" in reason


def test_a_late_pipeline_and_a_failed_proof(table, copy_recipe):
    table.fill(1)
    deliver(recipe := copy_recipe(top=HOURLY), stop_time=datetime.now(UTC) - timedelta(hours=2))
    prove(recipe, passed=False)
    found = status(recipe)
    assert found["lag_seconds"] == pytest.approx(7200, abs=60)
    assert ["verification" in found["attention"][0], "behind" in found["attention"][1]] == [1, 1]


def test_an_unfinished_run_is_running_or_was_killed(table, copy_recipe):
    table.fill(1)
    deliver(recipe := copy_recipe())
    seen = []

    def look(*_):
        seen.append(status(recipe))
        run.release()
        seen.append(status(recipe))

    with opened(recipe) as run:
        run.hold_pipeline()
        Run(run, "run", [steps.Step("versioned_aspects", "run", look)]).execute_all()
    running, killed = ((it["running"], it["outcome"], it["attention"]) for it in seen)
    assert running == (True, "succeeded", [])
    assert killed == (False, "unfinished", ["versioned_aspects was killed."])


def test_metrics_cover_the_example_rules_and_a_broken_recipe(tmp_path, table, copy_recipe):
    name = 'a "b"\\'
    table.fill(1)
    deliver(recipe := copy_recipe(top={"pipeline_name": name}))
    prove(recipe, passed=True)
    (tmp_path / "bad.yml").write_text("source: [")
    result = invoke("status", tmp_path, "--prometheus")
    metrics = {
        family.name: {it.labels["pipeline"]: it.value for it in family.samples}
        for family in text_string_to_metric_families(result.stdout)
    }
    assert result.returncode == 1
    assert metrics["metadata_assets_needs_attention"] == {"bad": 1, name: 0}
    assert all(name in metrics[it] for it in re.findall(r"metadata_assets_\w+", RULES.read_text()))
