"""Jobs that leave the cluster leave DataHub, and nothing else does."""

import json

import pytest

from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, copy
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

pytestmark = pytest.mark.slow

FLOW = "urn:li:dataFlow:(flink,old,PROD)"
ITS_OWN = {FLOW, f"urn:li:dataJob:({FLOW},old)"}


@pytest.fixture
def flink_jobs():
    with cluster(copy("kept"), copy("old", "b", "c")) as flink:
        yield flink


@pytest.fixture
def recipe(tmp_path, flink_jobs, gms):
    """It has run once, and then the job `old` has gone."""
    connection = flink_jobs.connection | {"max_retries": 1}
    flink = source("flink", connection=connection, stateful_ingestion={"enabled": True})
    path = write_recipe(tmp_path, flink, rest(gms))
    assert deliver(path)["outcome"] == "succeeded"
    flink_jobs.jobs.pop()
    return path


def removed(gms):
    return {name for (name, _), value in gms.aspects.items() if value.get("removed")}


def test_a_job_is_removed_without_its_datasets_and_runs_and_may_return(recipe, flink_jobs, gms):
    deliver(recipe)
    assert removed(gms) == ITS_OWN
    flink_jobs.jobs.append(copy("old"))
    deliver(recipe)
    assert removed(gms) == set()


@pytest.mark.parametrize("failing", ["job", "gateway", "write"])
def test_nothing_is_removed_after_a_failure(recipe, flink_jobs, gms, failing):
    place = {"job": flink_jobs.jobs[0]["job"]["jid"], "gateway": "/sessions"}.get(failing, "none")
    flink_jobs.fault = lambda path: place in path and (503, {})
    gms.faults.refuse(lambda proposal: failing == "write" and proposal.entity_type == "dataJob")
    assert deliver(recipe)["outcome"] == "incomplete"
    assert removed(gms) == set()


def test_lineage_is_retracted_once_the_recipe_leaves_it_out(recipe, flink_jobs, gms, tmp_path):
    key = "urn:li:dataJob:(urn:li:dataFlow:(flink,kept,PROD),kept)", "dataJobInputOutput"
    assert gms.aspects[key]["inputDatasets"]
    settings = {"include_lineage": False, "stateful_ingestion": {"enabled": True}}
    flink = source("flink", connection=flink_jobs.connection, **settings)
    assert deliver(write_recipe(tmp_path, flink, rest(gms)))["outcome"] == "succeeded"
    assert not any(gms.aspects[key].values())


def test_a_new_deployment_that_cannot_be_traced_keeps_the_lineage(recipe, flink_jobs, gms):
    before = {key: it for key, it in gms.aspects.items() if key[1] == "dataJobInputOutput"}
    flink_jobs.jobs[0] = copy("kept", start=1_800_000_000_000)
    flink_jobs.fault = lambda path: "/sessions" in path and (503, {})
    assert deliver(recipe)["outcome"] == "incomplete"
    assert before and before.items() <= gms.aspects.items()


def test_a_job_with_an_unresolved_table_is_partly_read():
    with cluster(copy("whole"), copy("old", "a", "unknown")) as flink:
        assert Scanned(flink.connection).report.partly_read == ITS_OWN
        assert not Scanned(flink.connection, include_lineage=False).report.partly_read


def test_a_dry_run_previews_the_removal(recipe, gms, tmp_path):
    result = invoke("run", recipe, "--dry-run", "--report-to", tmp_path / "report.json")
    assert (result.returncode, removed(gms)) == (0, set())
    step = json.loads((tmp_path / "report.json").read_text())["steps"]["flink_metadata"]
    assert step["source"]["num_stale_entities_to_remove"] == 2
    assert {warning.split()[-1] for warning in step["warnings"]} == ITS_OWN
    deliver(recipe)
    assert removed(gms) == ITS_OWN


def test_a_plan_shows_the_removal_and_a_new_job_and_no_more(recipe, flink_jobs, gms):
    flink_jobs.jobs.append(copy("new"))
    before = dict(gms.aspects)
    plan = json.loads(invoke("plan", recipe, "--json").stdout)
    assert gms.aspects == before
    assert {it["urn"] for it in plan["changes"] if it["effect"] == "removed"} == ITS_OWN
    assert (plan["totals"]["changed"], plan["failures"]) == (0, [])
    deliver(recipe)
    assert {(it["urn"], it["aspect"]) for it in plan["changes"]} <= gms.stored.keys()
    assert not json.loads(invoke("plan", recipe, "--json").stdout)["has_changes"]


@pytest.mark.parametrize("command", [("plan",), ("run", "--dry-run")])
def test_a_preview_keeps_a_restarting_job_as_a_run_does(recipe, flink_jobs, command):
    flink_jobs.jobs.append(copy("old", "b", "c", state="RESTARTING"))
    result = invoke(*command, recipe)
    assert result.returncode == 0
    assert FLOW not in result.stdout + result.stderr
