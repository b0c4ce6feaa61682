"""Deployments that are found on a real Kubernetes API server."""

import json
import logging
from pathlib import Path

import pytest

from metadata_assets.clients import http
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.sources.flink import SOURCE
from metadata_assets.sources.flink.cluster import kubernetes_api
from tests.services.flink import application_cluster
from tests.services.process import HOST, free_port
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import START
from tests.sources.flink.operated import (
    DEPLOYMENT,
    SESSION_JOB,
    Operated,
    job,
    mounting,
    replay,
    script,
)
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.scans import new_scan

LATER = START + 60_000


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF", lambda state: 0)


@pytest.fixture
def fleet(kubernetes):
    with Operated(kubernetes) as operated:
        yield operated


def scan(fleet, last=None, connection=(), **settings):
    return Scanned(dict(connection), last and last.notes, discover=fleet.discover(**settings))


def flows(scanned):
    infos = scanned.aspects("dataFlowInfo")
    return {urn.split(",")[1]: it["customProperties"]["job_state"] for urn, it in infos.items()}


def edges(scanned):
    """Each flow's topics, as "input>output"."""
    return {
        urn.split(",")[1]: ">".join(
            n.split(",")[1] for n in it["inputDatasets"] + it["outputDatasets"]
        )
        for urn, it in scanned.aspects("dataJobInputOutput").items()
    }


def removed(gms):
    gone = (urn for (urn, _), value in gms.aspects.items() if value.get("removed"))
    return {urn.split(",")[1] for urn in gone}


def session_job(fleet, name, running, args=()):
    status = {"jobStatus": {"jobId": running["job"]["jid"], "jobName": running["job"]["name"]}}
    spec = {"deploymentName": "shared", "job": {"args": list(args)}}
    fleet.kubernetes.create(SESSION_JOB, f"a/{name}", spec=spec, status=status)


def test_namesakes_stay_apart_and_a_redeployment_keeps_its_urn(fleet):
    for place in ("a/orders", "b/orders"):  # Their jobs even have one id.
        fleet.deploy(place, script(sink=f"out-{place[0]}"))
    for place in ("a/one", "a/two"):
        fleet.deploy(place, script(sink=place[2:]), replay(job("Flink Job")))
    first = scan(fleet)
    assert edges(first) == {
        "a.orders": "in>out-a",
        "b.orders": "in>out-b",
        "a.one.Flink Job": "in>one",
        "a.two.Flink Job": "in>two",
    }
    assert len(first.aspects("dataProcessInstanceProperties")) == 4
    assert (first.report.warnings, first.report.failures) == ([], [])

    fleet.delete("a/orders")
    fleet.deploy("a/orders", served=replay(job("orders", start=LATER)), job={"args": [script()]})
    assert edges(scan(fleet, first)) == edges(first) | {"a.orders": "in>out"}


def test_both_colours_of_a_blue_green_deployment_are_one_flow(fleet):
    owner = {"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkBlueGreenDeployment"}
    owned = {"ownerReferences": [owner | {"name": "pay", "uid": "1"}]}
    fleet.deploy("a/pay-blue", metadata=owned)
    assert flows(scan(fleet)) == {"a.pay": "RUNNING"}
    fleet.delete("a/pay-blue")
    fleet.deploy("a/pay-green", metadata=owned)
    assert flows(scan(fleet)) == {"a.pay": "RUNNING"}


def test_namespaces_and_labels_choose_over_several_pages(fleet, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "PAGE_SIZE", 2)
    for number, namespace in enumerate("aaaabc"):
        fleet.deploy(f"{namespace}/j{number}", metadata={"labels": {"team": "xy"[number == 1]}})
    assert len(flows(scan(fleet))) == 6
    chosen = scan(fleet, namespaces=["a", "c", "a"], label_selector="team=x")
    assert sorted(flows(chosen)) == ["a.j0", "a.j2", "a.j3", "c.j5"]
    assert "No Flink deployment matches" in scan(fleet, namespaces=["d"]).report.warnings[0]


def test_only_a_deployment_that_leaves_the_list_goes_stale(fleet, gms, tmp_path):
    for name in ("kept", "down", "paused", "starting", "unreadable", "deleted"):
        fleet.deploy(f"a/{name}", script(sink=name))
    flink = source("flink", discover=fleet.discover(), stateful_ingestion={"enabled": True})
    recipe = write_recipe(tmp_path, flink, rest(gms))
    deliver(recipe)
    lineage = {key: it for key, it in gms.aspects.items() if key[1] == "dataJobInputOutput"}
    assert len(lineage) == 6 and all(it["fineGrainedLineages"] for it in lineage.values())

    del fleet.clusters["a/down"]
    fleet.suspend("a/paused")
    fleet.clusters["a/starting"].jobs.clear()
    fleet.clusters["a/unreadable"] = broken = replay(job("unreadable", start=LATER))
    broken.fault = lambda path: path != "/jobs/overview" and (500, {})
    fleet.delete("a/deleted")
    assert invoke("state", "reset", recipe).returncode == 0
    for _ in range(2):
        report = deliver(recipe)
        assert (report["outcome"], removed(gms)) == ("succeeded", {"a.deleted"})
        assert lineage.items() <= gms.aspects.items()
        down, unreadable = report["steps"]["flink_jobs"]["warnings"]
        assert "`a/down` was not read" in down and "503" in down
        assert "`a.unreadable`" in unreadable
    paused = gms.aspects["urn:li:dataFlow:(flink,a.paused,PROD)", "dataFlowInfo"]
    assert paused["customProperties"]["job_state"] == "STOPPED"


def test_a_run_in_which_no_job_manager_answers_fails(fleet):
    fleet.deploy("a/j", script())
    first = scan(fleet)
    fleet.clusters.clear()
    second = scan(fleet, first)
    assert "No JobManager answered" in second.report.failures[0]
    assert edges(second) == {"a.j": "in>out"}


def test_the_operator_tells_how_a_job_without_a_job_manager_ended(fleet):
    for name in ("done", "broken", "paused"):
        fleet.deploy(f"a/{name}", script())
    first = scan(fleet)
    fleet.suspend("a/paused")
    for name, state in (("done", "FINISHED"), ("broken", "FAILED")):
        del fleet.clusters[f"a/{name}"]
        status = {"jobManagerDeploymentStatus": "MISSING", "jobStatus": {"state": state}}
        fleet.kubernetes.patch(DEPLOYMENT, f"a/{name}", status=status)
    second = scan(fleet, first)
    assert flows(second) == {"a.done": "FINISHED", "a.broken": "FAILED", "a.paused": "STOPPED"}
    assert ["a/broken" in it for it in second.report.warnings] == [True]
    assert second.report.failures == []


def test_a_rescan_reads_only_what_changed(fleet):
    for name in ("same", "failed", "older"):
        fleet.deploy(f"a/{name}", script())
    first = scan(fleet)
    fleet.clusters["a/failed"].jobs[:] = [job("failed", state="FAILED")]
    fleet.clusters["a/older"].jobs[0]["job"]["duration"] *= 3  # Its metrics may show more by now.
    fleet.requests.clear()
    fleet.kubernetes.requests()
    second = scan(fleet, first)
    read = {path.split("/")[2] for path, _ in fleet.requests if not path.endswith("/overview")}
    assert read == {"failed", "older"}
    assert {verb for verb, _ in fleet.kubernetes.requests()} == {"list"}
    assert edges(second) == edges(first) and flows(second)["a.failed"] == "FAILED"


def test_session_jobs_are_deployments_of_their_own(fleet):
    one, two, by_hand = job("copy"), job("copy", start=LATER), job("by hand")
    shared = fleet.deploy("a/shared", served=replay(one, two, by_hand), job=None)
    session_job(fleet, "one", one, [script(sink="one")])
    session_job(fleet, "two", two, [script(sink="two")])
    first = scan(fleet)
    assert edges(first) == {"a.one.copy": "in>one", "a.two.copy": "in>two", "a.shared.by hand": ""}

    # One is deleted, and the cluster still lists it. The other was suspended long ago.
    fleet.kubernetes.delete(SESSION_JOB, "a/one")
    fleet.kubernetes.patch(SESSION_JOB, "a/two", spec={"job": {"state": "suspended"}})
    shared.jobs[:] = [job("copy", state="CANCELED")]
    for _ in range(2):
        later = scan(fleet, first)
        assert (flows(later), edges(later)) == ({"a.two.copy": "STOPPED"}, {"a.two.copy": "in>two"})
    shared.jobs.clear()
    scan(fleet, first)
    with pytest.raises(
        PermanentError, match="does not allow this account to list flinksessionjobs"
    ):
        scan(fleet, first, user="lister")


def test_a_session_job_is_found_without_its_cluster_being_chosen(fleet):
    mine, other = job("mine"), job("other")
    fleet.deploy("a/shared", served=replay(mine, other), job=None)
    session_job(fleet, "mine", mine)
    fleet.kubernetes.patch(SESSION_JOB, "a/mine", metadata={"labels": {"team": "x"}})
    assert list(flows(scan(fleet, label_selector="team=x"))) == ["a.mine"]


def test_the_token_goes_only_where_the_template_points(fleet):
    fleet.deploy("a/j", script())
    for number, name in enumerate(["../b/j", "j.example", "j?", ""]):
        fleet.kubernetes.create(SESSION_JOB, f"a/s{number}", spec={"deploymentName": name})
    scanned = scan(fleet, connection={"token": "flink-token"})
    assert {(path[:5], token) for path, token in fleet.requests} == {
        ("/a/j/", "Bearer flink-token")
    }
    assert ["not a name that the operator" in it for it in scanned.report.warnings] == [True] * 4


def test_a_template_must_tell_namesakes_apart(fleet):
    fleet.deploy("a/j")
    fleet.deploy("b/j")
    with pytest.raises(UsageError, match="`a/j` and `b/j` the same address"):
        scan(fleet, url_template=fleet.url + "/a/{name}")


def test_a_run_keeps_the_sql_that_it_was_started_with(fleet):
    served = fleet.deploy("a/j", script())
    first = scan(fleet)
    fleet.kubernetes.patch("ConfigMap", "a/j", data={"job.sql": script(sink="next")})
    served.jobs[0]["job"]["duration"] *= 3
    assert edges(scan(fleet, first)) == {"a.j": "in>out"}
    served.jobs[:] = [job("j", start=LATER)]
    assert edges(scan(fleet, first)) == {"a.j": "in>next"}


def test_a_new_run_whose_sql_cannot_be_read_keeps_the_lineage(fleet):
    served = fleet.deploy("a/j", script())
    first = scan(fleet)
    served.jobs[:] = [job("j", start=LATER)]
    second = scan(fleet, first, user="lister")
    assert edges(second) == {"a.j": "in>out"}
    assert "get configmaps in `a`" in second.report.warnings[1]


def test_a_spec_that_the_operator_has_not_deployed_is_not_used(fleet):
    deployed = json.dumps({"spec": {"podTemplate": None, "job": {"args": [script()]}}})
    fleet.deploy("a/j", job={"args": [script(sink="refused")]})
    history = {"state": "DEPLOYED", "lastReconciledSpec": deployed}
    fleet.kubernetes.patch(DEPLOYMENT, "a/j", status={"reconciliationStatus": history})
    assert edges(scan(fleet)) == {"a.j": "in>out"}


def test_no_secret_is_read_and_none_leaves_a_script(fleet, caplog):
    caplog.set_level(logging.DEBUG, "metadata_assets")
    pod = mounting("j")
    pod["spec"]["volumes"].append({"name": "login", "secret": {"secretName": "login"}})
    pod["spec"]["containers"][0]["volumeMounts"].append({"name": "login", "mountPath": "/login"})
    fleet.kubernetes.create("Secret", "a/login", stringData={"more.sql": script()})
    sql = "-- hunter2\n" + script().replace("'kafka',", "'kafka', 'odd.option' = 'hunter2',")
    fleet.deploy("a/j", sql, podTemplate=pod, job={"args": ["/login/more.sql", "/opt/sql/job.sql"]})
    scanned = scan(fleet)
    assert edges(scanned) == {"a.j": "in>out"}
    everything = repr([scanned.records, vars(scanned.report), scanned.notes.documents, caplog.text])
    assert "hunter2" not in everything and fleet.kubernetes.tokens["reader"] not in everything
    assert set(fleet.kubernetes.requests()) == {
        ("list", "flinkdeployments"),
        ("list", "flinksessionjobs"),
        ("get", "configmaps"),
    }


@pytest.mark.parametrize("broken", ["CREATE TABLE t (id INT) WITH ('a' = 'b", "CREATE TABLE t (id"])
def test_a_script_that_cannot_be_parsed_costs_only_its_job(fleet, broken):
    fleet.deploy("a/good", script())
    fleet.deploy("a/bad", broken)
    scanned = scan(fleet)
    assert edges(scanned)["a.good"] == "in>out" and "a.bad" in flows(scanned)
    assert scanned.report.failures == []
    assert any("bad" in it for it in scanned.report.warnings)


def test_an_account_that_may_only_list_deployments_is_told_what_it_misses(fleet):
    fleet.deploy("a/j", script())
    fleet.deploy("a/k", script())
    warnings = scan(fleet, user="lister").report.warnings
    assert "list flinksessionjobs in all namespaces" in warnings[0]
    assert sum("get configmaps in `a`" in it for it in warnings) == 1
    assert not any(
        "configmaps" in it for it in scan(fleet, user="lister", find_sql=False).report.warnings
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"user": "nobody", "namespaces": ["a"]}, "to list flinkdeployments in `a`"),
        ({"user": "stranger"}, "answered 401"),
        ({"label_selector": "a in ("}, "400, unable to parse"),
        ({"context": "other"}, "Cannot log in.*other"),
        ({"kubeconfig": "absent.yml"}, "Cannot log in to Kubernetes with absent.yml"),
    ],
)
def test_a_list_that_is_refused_stops_the_run(fleet, settings, words):
    with pytest.raises(PermanentError, match=words):
        scan(fleet, **settings)


def test_an_api_server_that_is_down_is_not_an_empty_one(fleet, tmp_path):
    text = Path(fleet.kubernetes.kubeconfig()).read_text()
    (file := tmp_path / "down").write_text(
        text.replace(fleet.kubernetes.host_port, f"{HOST}:{free_port()}")
    )
    with pytest.raises(TransientError, match=r"Cannot reach Kubernetes.*refused"):
        scan(fleet, connection={"max_retries": 1}, kubeconfig=str(file))
    file.write_text(text.replace("token: ", "token: [ "))
    with pytest.raises(UsageError, match=r"It is not a valid kubeconfig\.$"):
        scan(fleet, kubeconfig=str(file))


def test_the_usual_places_of_a_login(fleet, tmp_path, monkeypatch):
    """The home folder, the variables and the service account's files are the test's own."""
    from kubernetes.config import incluster_config

    server = fleet.kubernetes
    fleet.deploy("a/j")
    (token := tmp_path / "token").write_text(server.tokens["reader"])
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(server.ca))
    with pytest.raises(UsageError, match="a service account, and there is no kubeconfig"):
        scan(fleet, kubeconfig=None)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    assert list(flows(scan(fleet, kubeconfig=None))) == ["a.j"]

    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(Path(server.kubeconfig("nobody")).read_text())
    with pytest.raises(PermanentError, match="does not allow"):
        scan(fleet, kubeconfig=None)
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig())
    assert list(flows(scan(fleet, kubeconfig=None))) == ["a.j"]


def test_check_names_each_deployment_that_does_not_answer(fleet):
    fleet.deploy("a/up")
    fleet.deploy("a/down")
    del fleet.clusters["a/down"]
    config = SOURCE.config(discover=fleet.discover())
    assert [(it.subject, it.status) for it in SOURCE.check(config, new_scan())] == [
        ("Flink deployments", "ok"),
        ("Flink deployment a/down", "warning"),
        ("Flink jobs", "ok"),
    ]


def test_a_real_application_cluster_is_traced_from_its_config_map(fleet):
    sql = """
        CREATE TEMPORARY TABLE taps (id BIGINT, gate STRING, fare INT)
        WITH ('connector' = 'datagen', 'rows-per-second' = '1');
        CREATE TEMPORARY TABLE fares (tap BIGINT, label STRING) WITH ('connector' = 'blackhole');
        INSERT INTO fares SELECT id, gate || CAST(fare AS STRING) FROM taps;
    """
    with application_cluster("fares", sql) as flink:
        fleet.deploy("a/fares", sql, flink.url)
        scanned = scan(fleet)
    taps, fares = "datagen:default_database.taps", "blackhole:default_database.fares"
    assert flows(scanned) == {"a.fares": "RUNNING"}
    assert scanned.only_job()["columns"] == {
        f"{taps}#id > {fares}#tap",
        f"{taps}#gate > {fares}#label",
        f"{taps}#fare > {fares}#label",
    }
    assert scanned.report.warnings == []
