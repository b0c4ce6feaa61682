"""What a fleet's catalog keeps while a part of it cannot be read, and who is told."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.clients import http
from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.engine.context import opened
from tests.services.slow_server import slow_server
from tests.services.yarn import ResourceManager
from tests.sources.flink.cluster.test_kubernetes import LATER, edges, removed, scan, session_job
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, copy
from tests.sources.flink.operated import DEPLOYMENT, SESSION_JOB, Operated, job, replay, script
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.status import status

pytestmark = pytest.mark.slow

BLUE_GREEN = {"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkBlueGreenDeployment"}
OWNED = {"ownerReferences": [BLUE_GREEN | {"name": "pay", "uid": "1"}]}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF", lambda state: 0)


@pytest.fixture
def fleet(kubernetes):
    with Operated(kubernetes) as operated:
        yield operated


@pytest.fixture
def recipe(tmp_path, gms):
    def write(notify=(), **config):
        flink = source("flink", stateful_ingestion={"enabled": True}, **config)
        return write_recipe(tmp_path, flink, rest(gms), notify=list(notify))

    return write


def down(path):
    return 503, {}


def lineage(gms):
    return {key: it for key, it in gms.aspects.items() if key[1] == "dataJobInputOutput"}


def test_a_flow_stays_while_its_other_colour_is_down(fleet, gms, recipe):
    fleet.deploy("a/pay-blue", script(), metadata=OWNED)
    for name in ("payroll", "kept", "also"):
        fleet.deploy(f"a/{name}")
    deliver(path := recipe(discover=fleet.discover()))
    fleet.delete("a/pay-blue"), fleet.delete("a/payroll")
    fleet.deploy("a/pay-green", metadata=OWNED).fault = down
    deliver(path), deliver(path)
    assert removed(gms) == {"a.payroll"}
    fleet.delete("a/pay-green")
    deliver(path)
    assert removed(gms) == {"a.payroll", "a.pay"}


def test_a_flow_stays_while_its_next_application_waits(gms, recipe):
    with ResourceManager() as yarn:
        first = yarn.submit("app (eu)", replay(copy("j")))
        yarn.submit("kept", replay(copy("kept")))
        discover = {"yarn": {"resource_manager_url": yarn.url}}
        deliver(path := recipe(discover=discover, platform_instance="dc", include_lineage=False))
        del yarn.applications[first]  # A ResourceManager forgets when it restarts.
        yarn.submit("app (eu)", None, state="ACCEPTED")
        deliver(path)
    assert removed(gms) == set()


@pytest.mark.parametrize("trouble", ["down", "unreadable", "restarting"])
def test_flows_stay_when_their_cluster_joins_a_fleet_in_trouble(gms, recipe, trouble):
    with cluster(copy("j")) as eu, cluster(copy("k")) as us:
        deliver(recipe(connection={"rest_api_url": eu.url}, platform_instance="eu"))
        if trouble == "restarting":
            eu.jobs[:] = [copy("j", state="RESTARTING")]
        else:
            eu.fault = lambda it: (trouble == "down" or it != "/jobs/overview") and down(it)
        report = deliver(recipe(connection={"rest_api_url": {"eu": eu.url, "us": us.url}}))
    assert (report["outcome"], removed(gms)) == ("succeeded", set())


def test_a_session_cluster_that_is_starting_has_not_lost_its_jobs(fleet):
    shared = fleet.deploy("a/shared", served=replay(job("j")), job=None)
    first = scan(fleet)
    shared.jobs.clear()
    starting = {"jobManagerDeploymentStatus": "DEPLOYED_NOT_READY"}
    fleet.kubernetes.patch(DEPLOYMENT, "a/shared", status=starting)
    assert list(edges(scan(fleet, first))) == ["a.shared.j"]


def test_a_lost_permission_does_not_delete_a_suspended_session_job(fleet):
    shared = fleet.deploy("a/shared", served=replay(running := job("j")), job=None)
    session_job(fleet, "j", running, [script()])
    first = scan(fleet)
    suspended = {"spec": {"job": {"state": "suspended"}}, "status": {"jobStatus": {"jobId": None}}}
    fleet.kubernetes.patch(SESSION_JOB, "a/j", **suspended)
    shared.jobs.clear()
    assert edges(scan(fleet, first)) == {"a.j": "in>out"}
    with pytest.raises(PermanentError, match="to list flinksessionjobs"):
        scan(fleet, first, user="lister")


@pytest.mark.parametrize("granularity", ["job", "sink"])
def test_sql_that_cannot_be_read_takes_no_lineage_away(fleet, gms, recipe, granularity):
    fleet.deploy("a/pay-blue", script(), metadata=OWNED)
    deliver(path := recipe(discover=fleet.discover(), operator_granularity=granularity))
    before = lineage(gms)
    fleet.kubernetes.delete("ConfigMap", "a/pay-blue")
    with opened(path) as run:  # As in a new state store.
        for name in ("flink_jobs", "flink_lineage"):
            run.state.notes.put(f"metadata_assets/{name}", None)
    assert "The SQL of `a/pay-blue`" in deliver(path)["steps"]["flink_jobs"]["warnings"][0]
    assert (lineage(gms), removed(gms)) == (before, set())


@pytest.mark.parametrize(("granularity", "fault"), [("sink", "plan"), ("job", "gateway")])
def test_lineage_that_cannot_be_read_costs_only_its_job(gms, recipe, granularity, fault):
    with (
        cluster(copy("j"), copy("kept")) as eu,
        cluster(copy("gone")) as us,
        cluster() as gateway,
    ):
        connection = {"rest_api_url": {"eu": eu.url, "us": us.url}, "sql_gateway_url": gateway.url}
        deliver(path := recipe(connection=connection, operator_granularity=granularity))
        before = lineage(gms)
        eu.jobs[0] = copy("j", start=LATER)
        us.jobs.clear()
        if fault == "plan":
            eu.jobs[0]["job"]["plan"]["nodes"][0]["inputs"] = [{"id": "v1"}]
        else:
            gateway.fault = down
        assert deliver(path)["outcome"] == "incomplete"
    assert (removed(gms), lineage(gms)) == ({"us.gone"}, before)
    assert "eu.j" in json.dumps(status(path))


def test_each_cluster_that_stays_down_is_told_once(recipe, webhook):
    def hours_ago(hours):
        deliver(path, stop_time=datetime.now(UTC) - timedelta(hours=hours))

    with cluster(copy("j")) as eu, cluster(copy("j")) as us, cluster(copy("j")) as asia:
        addresses = {"eu": eu.url, "us": us.url, "asia": asia.url}
        connection = {"rest_api_url": addresses}
        path = recipe([{"to": webhook.url}], connection=connection, include_lineage=False)
        hours_ago(72)
        eu.fault = down
        hours_ago(48), hours_ago(47)
        [(title, body)] = webhook.take()
        assert title.endswith("failed") and "Not read since" in body and "`eu`" in body
        assert "`eu`" in invoke("status", path).stdout and status(path)["attention"]
        us.fault = down
        hours_ago(24), hours_ago(23)
        [(_, body)] = webhook.take()
        assert "`us`" in body
        eu.fault = us.fault = lambda path: None
        asia.fault = down  # A short outage is no news.
        hours_ago(0.1)
        assert [title.split()[-1] for title in webhook.titles()] == ["recovered"]
        assert not status(path)["attention"]


def test_two_deployments_with_one_address_cost_only_themselves(fleet):
    for place in ("a/j-k", "a-j/k", "a/m"):
        fleet.deploy(place, script())
    fleet.clusters["x/a-m"] = fleet.clusters["a/m"]
    scanned = scan(fleet, url_template=fleet.url + "/x/{namespace}-{name}")
    assert edges(scanned) == {"a.m": "in>out"}
    assert ["`a-j/k` and `a/j-k` the same" in it for it in scanned.report.warnings] == [True] * 2


@pytest.mark.parametrize(
    ("status_line", "body", "words"),
    [
        ("307 Temporary Redirect", "", "307, Temporary Redirect"),
        ("502 Bad Gateway", "<html>", "502, Bad Gateway"),
        ("200 OK", '{"metadata": {}}', "did not answer as an API server does"),
    ],
)
def test_a_proxy_in_front_of_the_api_server_gives_a_clear_error(tmp_path, status_line, body, words):
    with cluster() as elsewhere:
        head = f"HTTP/1.1 {status_line}\r\nLocation: {elsewhere.url}\r\n"
        with slow_server(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()) as url:
            login = {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c"}}],
                "clusters": [{"name": "c", "cluster": {"server": url}}],
            }
            (file := tmp_path / "kubeconfig").write_text(json.dumps(login))
            discover = {"kubernetes": {"kubeconfig": str(file), "url_template": url + "/{name}"}}
            with pytest.raises(Error, match=words):
                Scanned({"max_retries": 1}, discover=discover)
    assert elsewhere.requests == []


def test_text_around_a_script_is_not_stored(fleet):
    shell = f"export PGPASSWORD=hunter2; cat > job.sql <<END;\n{script()}END_OF_SQL\nlogin hunter2"
    fleet.deploy("a/j", job={"args": [shell]})
    scanned = scan(fleet)
    assert edges(scanned) == {"a.j": "in>out"}
    assert "hunter2" not in repr(scanned.notes.documents)


def test_a_config_map_may_start_with_a_byte_order_mark(fleet):
    fleet.deploy("a/j", "\ufeff" + script().replace("\n", "\r\n"))
    assert edges(scan(fleet)) == {"a.j": "in>out"}
