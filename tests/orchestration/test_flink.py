"""The sensor and the graph that a Flink recipe adds to Dagster."""

import json
import threading

import dagster as dg
import pytest

from metadata_assets import build_definitions
from metadata_assets.core.errors import TransientError
from metadata_assets.orchestration.flink import sensors
from metadata_assets.orchestration.flink.states import FAILURES_SECONDS
from tests.services.slow_server import HEAD, slow_server
from tests.sources.flink.made_up import cluster, copy, job, scan_of, table
from tests.support.pipeline import deliver, rest, source, write_recipe
from tests.support.ticker import FAILURE, Ticker

pytestmark = pytest.mark.slow


def folder(name):
    return table(f"hub.db.{name}", {"connector": "filesystem", "path": name})


@pytest.fixture
def served():
    with cluster(copy("j"), tables=[folder("März"), folder("M_rz")]) as flink:
        yield flink


@pytest.fixture
def recipe(tmp_path, served, gms):
    connection = served.connection | {"max_retries": 1}
    flink = source("flink", connection=connection, job_name_pattern={"deny": ["tmp"]})
    return write_recipe(tmp_path, flink, rest(gms), name="p")


@pytest.fixture
def tick(recipe):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Ticker(recipe, instance)


def test_a_job_that_appears_changes_or_goes_asks_for_one_scan(tick, served):
    assert "flink" in tick.sensor.name
    running, failed, other = copy("j"), copy("j", state="FAILED"), copy("k")
    for jobs in ([running], [failed], [running], [running, other], [other], []):
        served.jobs[:] = jobs
        assert (tick(), tick()) == ("run", f"None of the {len(jobs)} Flink jobs has changed.")
    served.jobs.append(copy("tmp_1"))
    assert "has changed" in tick()


def test_a_failed_scan_is_asked_for_again_and_then_less_often(tick):
    assert [tick(FAILURE), tick(FAILURE)] == ["run", "run"]
    assert tick().startswith("The last scan failed. It is asked for again in")


def test_scans_do_not_pile_up(tick, served):
    tick(dg.DagsterRunStatus.STARTED)
    served.jobs.append(copy("k"))
    assert tick() == "A scan is under way."


def test_an_unreachable_cluster_is_not_an_empty_one(tick, served):
    tick()
    served.fault = lambda path: (503, {})
    assert "answered 503" in tick()
    served.fault = lambda path: None
    assert "has changed" in tick()


def test_a_slow_cluster_ends_the_tick_and_asks_for_no_scan(tick, served, monkeypatch):
    assert sensors.LISTING_SECONDS + sensors.RELOAD_SECONDS + FAILURES_SECONDS < 60
    tick()
    answering = threading.Event()
    monkeypatch.setattr(sensors, "LISTING_SECONDS", 0.5)
    served.fault = lambda path: not answering.wait(70)
    assert "did not answer" in tick()
    answering.set()
    monkeypatch.setattr(sensors, "LISTING_SECONDS", 20)
    assert "has changed" in tick()


def reload_answer(**result):
    body = json.dumps({"data": {"reloadRepositoryLocation": result}}).encode()
    return HEAD + b"Content-Length: %d\r\n\r\n" % len(body), body


def test_a_reload_gives_the_reason_of_a_refusal():
    loaded = {"locationOrLoadError": {"__typename": "RepositoryLocation"}}
    with slow_server(b"".join(reload_answer(__typename="WorkspaceLocationEntry", **loaded))) as url:
        assert sensors.reload_code_location(url, "here") is None
    refused = reload_answer(__typename="ReloadNotSupported", message="It cannot.")
    with slow_server(b"".join(refused)) as url:
        assert sensors.reload_code_location(f"{url}/dagster/", "here") == "It cannot."


def test_a_slow_or_failing_ui_does_not_hold_up_the_tick(gms, monkeypatch):
    with pytest.raises(TransientError, match="404"):
        sensors.reload_code_location(f"{gms.url}/dagster", "here")
    assert gms.requests[-1].path == "/dagster/graphql"
    monkeypatch.setattr(sensors, "RELOAD_SECONDS", 0.2)
    answer = reload_answer(__typename="ReloadNotSupported", message="It cannot.")
    with slow_server(*answer) as url, pytest.raises(TransientError, match="did not answer"):
        sensors.reload_code_location(url, "here")


def drawn(recipe):
    """The assets of the jobs and their datasets, after a scan."""
    deliver(recipe)
    definitions = build_definitions(recipe)
    dg.Definitions.validate_loadable(definitions)
    specs = definitions.resolve_all_asset_specs()
    return {"/".join(s.key.path[1:]): s for s in specs if s.group_name == "p_lineage"}


def upstream(specs):
    return {name: [dep.asset_key.path[-1] for dep in spec.deps] for name, spec in specs.items()}


def test_the_graph_has_kinds_links_and_columns(recipe, served):
    specs = drawn(recipe)
    assert upstream(specs) == {"datasets/kafka/a": [], "jobs/j": ["a"], "datasets/kafka/b": ["j"]}
    flink_job, output = specs["jobs/j"], specs["datasets/kafka/b"]
    assert (flink_job.kinds, output.kinds) == ({"flink"}, {"kafka"})
    assert flink_job.metadata["Flink UI"].url.startswith(f"{served.url}/#/job/")
    columns = output.metadata["dagster/column_schema"].columns
    assert [(c.name, c.type) for c in columns] == [("id", "BIGINT"), ("note", "STRING")]
    [origin] = output.metadata["dagster/column_lineage"].deps_by_column["note"]
    assert origin == dg.TableColumnDep(specs["datasets/kafka/a"].key, "note")
    served.requests.clear()
    build_definitions(recipe)
    assert served.requests == []


def test_cycles_are_cut_so_that_backfills_can_order_the_assets(recipe, served):
    served.jobs += [copy("back", "b", "a"), copy("itself", "c", "c")]
    specs = drawn(recipe)
    assert [name for name, deps in upstream(specs).items() if not deps] == [
        "jobs/back",
        "jobs/itself",
    ]
    assert specs["jobs/itself"].metadata["also reads (left out, as it closes a cycle)"] == "c"
    graph = build_definitions(recipe).resolve_asset_graph()
    assert {spec.key for spec in specs.values()} <= set(graph.toposorted_asset_keys)


def test_any_names_give_distinct_assets(recipe, served):
    names = ["a b", "a/b", "a_b", "", "订单", "x" * 500, "urn:li:dataset:(x)"]
    served.jobs[:] = [copy(name, "März", "M_rz") for name in names]
    served.jobs.append(job("unresolved", scan_of("private.db.t"), "Sink: Unnamed"))
    specs = drawn(recipe)
    assert len(specs) == len(served.jobs) + 2
    assert "private.db.t" in specs["jobs/unresolved"].metadata["unresolved"]


def test_a_check_shows_the_share_that_was_resolved(recipe, served):
    served.jobs.append(job("half", scan_of("hub.db.a"), "Sink: Unnamed"))
    result = build_definitions(recipe).resolve_job_def("p_run").execute_in_process()
    [check] = [c for c in result.get_asset_check_evaluations() if "resolved" in c.check_name]
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert check.metadata["lineage_resolved"].value == 0.75
