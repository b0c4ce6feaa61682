"""What Dagster shows of a Flink job's state."""

import dagster as dg
import pytest

from metadata_assets import build_definitions
from tests.sources.flink.made_up import START, cluster, copy
from tests.support.pipeline import deliver, rest, source, write_recipe
from tests.support.ticker import Ticker

pytestmark = pytest.mark.slow

TRACE = (
    "org.apache.flink.runtime.JobException: Recovery is suppressed\n\tat a.B.c(B.java:1)\n"
    "Caused by: java.io.IOException: no table with 'password' = 'hunter2'\n\tat d.E.f(E.java:2)"
)
CAUSE = "java.io.IOException: no table with 'password' = '***'"


def failed(name):
    return copy(name, state="FAILED") | {"exceptions": [{"timestamp": START, "stacktrace": TRACE}]}


@pytest.fixture
def served():
    with cluster(copy("j")) as flink:
        yield flink


@pytest.fixture
def recipe(tmp_path, served, gms):
    recipe = write_recipe(tmp_path, source("flink", connection=served.connection), rest(gms), "p")
    deliver(recipe)
    return recipe


@pytest.fixture
def tick(recipe):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Ticker(recipe, instance)


def values(event):
    return {label: entry.value for label, entry in event.metadata.items()}


def test_a_failure_shows_without_a_reload(tick, served):
    tick()
    seen, check, _, _ = tick.events
    assert seen.asset_key == check.asset_key == dg.AssetKey(["p", "jobs", "j"])
    assert (values(seen)["state"], values(seen)["duration"]) == ("RUNNING", "0:00:05")
    assert values(seen)["started"] == START / 1000 and check.passed
    tick()
    assert not tick.events

    served.jobs[:] = [failed("j")]
    tick()
    seen, check, _, _ = tick.events
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert (values(seen)["state"], values(seen)["last_failure"]) == ("FAILED", CAUSE)

    served.jobs[:] = [copy("j", start=START + 9000)]
    tick()
    seen, check, _, _ = tick.events
    assert check.passed and values(seen)["last_failure"] == CAUSE


def failing_checks(tick):
    tick()
    return {it.check_name: it.severity.value for it in tick.events[1:] if not it.passed}


def test_a_cancelled_job_and_a_cluster_that_is_down_each_look_different(tick, served, recipe):
    assert failing_checks(tick) == {}
    served.fault = lambda path: (503, {})
    assert failing_checks(tick)["reachable"] == "ERROR"
    assert values(tick.events[0])["state"] == "UNREACHABLE"
    assert "answered 503" in tick.events[-1].description
    tick()
    assert not tick.events

    served.fault = lambda path: None
    assert failing_checks(tick) == {} and values(tick.events[0])["state"] == "RUNNING"
    served.jobs[:] = [copy("j", state="CANCELED")]
    assert failing_checks(tick) == {"not_stopped": "WARN"}
    deliver(recipe)
    specs = build_definitions(recipe).resolve_all_asset_specs()
    assert [it.kinds for it in specs if it.key.path[-1] == "j"] == [{"flink", "cancelled"}]


def test_a_job_that_fails_beside_a_newer_namesake_shows(tick, served):
    served.jobs[:] = [failed("j"), copy("j", start=START + 1000)]
    assert failing_checks(tick) == {"not_failed": "ERROR"}
    served.jobs[1] = copy("j", start=START + 9000)  # This one replaced it.
    assert failing_checks(tick) == {}


def test_a_running_jobs_duration_is_kept_within_a_tenth(tick, served):
    observed = []
    for minutes in (100, 105, 111, 112):
        served.jobs[0]["job"]["duration"] = minutes * 60_000
        tick()
        observed.append(bool(tick.events))
    assert observed == [True, False, True, False]


def test_a_refused_scan_is_asked_for_again(tmp_path, served, gms):
    flink = source("flink", connection=served.connection)
    recipe = write_recipe(tmp_path, flink, rest(gms), "p")
    definitions = build_definitions(recipe)
    sensor, job = (definitions.resolve_sensor_def("p_flink_jobs_sensor"), "p_run")
    cursor = None

    def scans():
        nonlocal cursor
        result = sensor(dg.build_sensor_context(instance, cursor))
        cursor = result.cursor
        for request in result.run_requests or ():
            run = definitions.resolve_job_def(job).execute_in_process
            yield run(instance=instance, tags=request.tags, raise_on_error=False).success

    with dg.DagsterInstance.ephemeral() as instance:
        gms.faults.refuse(lambda proposal: "dataJob" in proposal.urn)
        assert list(scans()) == [False]
        gms.faults.clear()
        assert (list(scans()), list(scans())) == ([True], [])
    assert any("dataJob" in urn for urn, _ in gms.aspects)


def test_the_scan_lists_the_jobs_and_the_check_can_be_run(recipe, served):
    served.jobs[:] = [copy("k"), failed("j")]
    ours = build_definitions(recipe, translation={"key_prefix": "hub"})
    listing = ours.resolve_job_def("p_run").execute_in_process()
    table = listing.asset_materializations_for_node("p_flink_jobs")[0].metadata["jobs"]
    assert [(it.data["job"], it.data["state"]) for it in table.records] == [
        ("j", "FAILED"),
        ("k", "RUNNING"),
    ]
    selection = dg.AssetSelection.checks_for_assets(["hub", "p", "jobs", "j"])
    both = dg.Definitions.merge(ours, dg.Definitions(jobs=[dg.define_asset_job("c", selection)]))
    checks = both.resolve_job_def("c").execute_in_process().get_asset_check_evaluations()
    [check] = [it for it in checks if not it.passed]
    assert (check.passed, check.description) == (False, f"FAILED: {CAUSE}")
    [output] = [it for it in both.resolve_all_asset_specs() if it.key.path[-1] == "b"]
    [origin] = output.metadata["dagster/column_lineage"].deps_by_column["id"]
    assert origin.asset_key.path == ["hub", "p", "datasets", "kafka", "a"]
