import itertools

import pytest

from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, copy

CAUSE = "org.apache.flink.table.gateway.api.utils.SqlGatewayException"
LOST = 500, {"errors": ["Internal server error.", f"{CAUSE}: Session 'x' does not exist."]}


def paths(flink, ending):
    return [path for path, _ in flink.requests if path.endswith(ending)]


@pytest.mark.parametrize("call", ["/statements", "/result/0"])
def test_a_lost_session_is_opened_again(call):
    calls = itertools.count()
    with cluster(copy("j")) as flink:
        flink.fault = lambda path: path.endswith(call) and next(calls) == 2 and LOST
        scanned = Scanned(flink.connection | {"max_retries": 1})
    assert scanned.only_job()["edges"] == {"kafka:a > kafka:b"}
    assert (scanned.report.warnings, scanned.report.failures) == ([], [])
    assert len(paths(flink, "/sessions")) == 2


def test_a_gateway_that_keeps_no_session_fails_the_scan_once():
    with cluster(*(copy(f"j{n}") for n in range(5))) as flink:
        flink.fault = lambda path: "/result/" in path and LOST
        [failure] = Scanned(flink.connection).report.failures
    assert "5 jobs (`j" in failure
    assert "keeps losing its sessions" in failure


def test_every_operation_and_session_is_closed_although_closing_fails():
    def closes(path):
        return path.endswith("/close") or (path.count("/") == 3 and "sessions" in path)

    with cluster(*(copy(f"j{n}", f"hub.db.t{n}") for n in range(40))) as flink:
        flink.fault = lambda path: closes(path) and (500, {"errors": ["No."]})
        Scanned(flink.connection)
    sessions = {path.removesuffix("/statements") for path in paths(flink, "/statements")}
    assert len(sessions) > 1
    assert sessions <= {path for path, _ in flink.requests}
    assert len(paths(flink, "/close")) == len(flink.statements)


def test_no_gateway_gives_one_hint_for_all_jobs():
    with cluster(*(copy(f"j{n}") for n in range(20))) as flink:
        scanned = Scanned({"rest_api_url": flink.url})
    [hint] = scanned.report.warnings
    assert "40 inputs and outputs of 20 jobs" in hint
    assert "sql_gateway_url: http://<gateway>:8083" in hint
    assert scanned.figures["lineage_resolved"] == 0
