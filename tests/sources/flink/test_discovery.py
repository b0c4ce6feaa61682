import pytest
from pydantic import ValidationError

from metadata_assets.clients import http
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.sources.flink import SOURCE
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import START, cluster, copy, topic
from tests.support.scans import new_scan

DOWN = 503, {"errors": ["Service unavailable."]}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF", lambda state: 0)


def names(scanned):
    return sorted(info["name"] for info in scanned.aspects("dataFlowInfo").values())


@pytest.mark.parametrize(
    ("connection", "settings", "words"),
    [
        ({"token": "t0ken", "username": "u", "password": "pw0rd"}, {}, "not both"),
        ({"username": "u"}, {}, "go together"),
        ({"timeout_seconds": 0}, {}, "timeout_seconds"),
        ({"sql_gateway_operation_timeout_seconds": 4}, {}, "sql_gateway_operation"),
        ({}, {"include_job_states": []}, "include_job_states"),
        ({}, {"include_job_states": ["CANCELLED"]}, "not a job state.*CANCELED"),
        ({}, {"max_workers": 51}, "max_workers"),
    ],
)
def test_wrong_settings_are_refused(connection, settings, words):
    with pytest.raises(ValidationError, match=words):
        SOURCE.config(connection={"rest_api_url": "http://127.0.0.1:1", **connection}, **settings)


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"token": "flink-token"}, "Bearer flink-token"),
        ({"token": "flink-token\n"}, "Bearer flink-token"),
        ({"username": "me", "password": "flink-pw"}, "Basic bWU6ZmxpbmstcHc="),
    ],
)
def test_both_apis_get_the_credentials(login, header):
    with cluster(copy("j")) as flink:
        slashed = {key: f"{url}/" for key, url in flink.connection.items()}
        assert Scanned(slashed | login).only_job()["edges"] == {"kafka:a > kafka:b"}
    assert {authorization for _, authorization in flink.requests} == {header}


def test_jobs_are_chosen_by_name_and_state():
    jobs = copy("keep"), copy("tmp_1"), copy("done", state="FINISHED")
    with cluster(*jobs) as flink:
        scanned = Scanned(
            flink.connection, job_name_pattern={"deny": ["tmp_"]}, include_job_states=["running"]
        )
    assert names(scanned) == ["keep"]
    assert scanned.figures == {
        "flink_version": "1.20.3",
        "jobs_discovered": 3,
        "jobs_filtered_by_name": 1,
        "jobs_filtered_by_state": 1,
        "jobs_processed": 1,
        "jobs_failed": 0,
        "lineage_extracted": 1,
        "lineage_failed": 0,
        "lineage_sources_found": 1,
        "lineage_sinks_found": 1,
        "lineage_unclassified_nodes": 0,
        "lineage_resolved": 1,
        "column_links_found": 2,
        "tables_described": 2,
        "flows_emitted": 1,
        "dpis_emitted": 1,
    }


def test_the_newest_of_a_name_defines_the_flow():
    with cluster(copy("j", sink="c", start=START + 9000), copy("j", state="FAILED")) as flink:
        assert Scanned(flink.connection).only_job()["outputs"] == {"kafka:c"}


@pytest.mark.parametrize(("answer", "partial"), [((404, {"errors": ["x"]}), False), (DOWN, True)])
def test_a_job_that_vanishes_or_fails_costs_that_job(answer, partial):
    bad = copy("bad")
    with cluster(bad, copy("good")) as flink:
        flink.fault = lambda path: bad["job"]["jid"] in path and answer
        scanned = Scanned(flink.connection)
    assert (names(scanned), scanned.figures["jobs_failed"]) == (["good"], 1)
    assert bool(scanned.report.failures) == partial


@pytest.mark.parametrize("start", [START, START + 1], ids=["same id", "new id"])
def test_a_restarting_job_stays_as_it_was_last_seen(start):
    with cluster(copy("j")) as flink:
        first = Scanned(flink.connection)
        flink.jobs[0] = copy("j", state="RESTARTING", start=start)
        assert Scanned(flink.connection, first.notes).records == first.records


def test_5xx_is_tried_three_times_in_all():
    with cluster(copy("j")) as flink:
        faults = [DOWN] * 2
        flink.fault = lambda path: faults and faults.pop()
        assert names(Scanned(flink.connection)) == ["j"]
        faults += [DOWN] * 3
        with pytest.raises(TransientError, match="503"):
            Scanned(flink.connection)


def test_another_service_is_named_as_such():
    with cluster() as flink:
        flink.fault = lambda path: (200, {"status": "ok"})
        with pytest.raises(PermanentError, match="did not answer as Flink does"):
            Scanned(flink.connection)


def test_a_history_server_has_no_v1_and_no_metrics():
    with cluster(copy("j", state="FINISHED")) as history, cluster() as gateway:
        history.fault = lambda path: ("/v1" in path or "metrics" in path) and DOWN
        scanned = Scanned({"rest_api_url": history.url, "sql_gateway_url": gateway.url})
    assert scanned.only_job()["edges"] == {"kafka:a > kafka:b"}
    assert scanned.report.warnings == []


def test_check_tries_each_service_apart():
    with cluster(copy("j")) as flink:
        flink.fault = lambda path: path == "/jobs/overview" and DOWN
        findings = SOURCE.check(SOURCE.config(connection=flink.connection), new_scan())
        assert [(finding.subject, finding.status) for finding in findings] == [
            ("Flink JobManager", "ok"),
            ("Flink jobs", "failed"),
            ("Flink SQL Gateway", "ok"),
        ]


@pytest.mark.slow
def test_500_jobs_are_scanned_with_each_table_described_once():
    jobs = [copy(f"j{n}", f"t{n // 10}", f"t{50 + n % 50}") for n in range(500)]
    with cluster(*jobs, tables=[topic(f"t{n}") for n in range(100)]) as flink:
        found = Scanned(flink.connection, max_workers=50).found()
    assert [found[job["job"]["jid"]]["edges"] for job in jobs] == [
        {f"kafka:t{n // 10} > kafka:t{50 + n % 50}"} for n in range(500)
    ]
    assert len(flink.statements) == len(set(flink.statements))
    assert sum(text.startswith("SHOW CREATE TABLE") for text in flink.statements) == 100
