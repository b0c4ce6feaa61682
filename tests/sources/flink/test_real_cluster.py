"""Real Flink with its SQL Gateway, running jobs against the test broker and Postgres."""

import contextlib

import pytest
import requests

from metadata_assets.clients.http import Http
from metadata_assets.sources.flink import SOURCE
from metadata_assets.sources.flink.cluster.gateway import Gateway
from tests.services.dagster_ui import dagster_ui, wait_until
from tests.services.flink import flink_cluster
from tests.sources.flink import fleet, harness
from tests.support.pipeline import rest, source, write_recipe
from tests.support.scans import new_scan

CASES = fleet.cases("first") | fleet.cases("second")
EVERYWHERE = ["two_lookups", "jdbc_catalog", "hinted_topics", "datastream_by_metrics"]
JOBS = {
    "1.20": [*EVERYWHERE, "datastream_by_convention", "into_paimon", "paimon_to_iceberg"],
    "2.3": EVERYWHERE,
}


@contextlib.contextmanager
def running(cluster, names):
    """Gives the jobs' ids by name."""
    job_ids = {}
    try:
        for name in names:
            job_ids[name] = cluster.start(name, CASES[name])
        yield job_ids
    finally:
        for job_id in job_ids.values():
            cluster.flink.cancel(job_id)


@pytest.fixture(scope="module", params=JOBS)
def flink(request, kafka, postgres):
    with flink_cluster(request.param) as started:
        yield fleet.Fleet(started, kafka, postgres)


def test_the_lineage_of_sql_and_datastream_jobs(flink, postgres):
    connection = flink.flink.connection
    with running(flink, JOBS[flink.flink.version]) as job_ids:
        scanned = harness.Scanned(
            connection, operator_granularity="sink", kafka_topics=["car_pings", "fleet.tips"]
        )
    for name, job_id in job_ids.items():
        found, expected = scanned.found()[job_id], fleet.expected(CASES[name])
        for kind in ("inputs", "outputs", "edges", "columns"):
            assert sorted(found[kind]) == expected[kind], name
    hidden_filters = ["a filter in a JDBC scan" in warning for warning in scanned.report.warnings]
    assert (hidden_filters, scanned.report.failures) == (
        [True] * (flink.flink.version == "2.3"),
        [],
    )
    everything = repr([scanned.notes.documents, [record.json() for record in scanned.records]])
    assert postgres.password not in everything
    assert "hint-pw" not in everything


def test_check(flink):
    findings = SOURCE.check(SOURCE.config(connection=flink.flink.connection), new_scan())
    assert [finding.status for finding in findings] == ["ok"] * 3


def test_the_gateway_closes_what_it_opens_and_replaces_a_lost_session(flink, monkeypatch):
    deleted, send = [], Http.send

    def watch(self, method, path, *arguments, **options):
        response = send(self, method, path, *arguments, **options)
        if method == "DELETE":
            deleted.append((path, response.status))
        return response

    monkeypatch.setattr(Http, "send", watch)
    url = flink.flink.gateway_url
    with Gateway(SOURCE.config(connection=flink.flink.connection).connection, url) as gateway:
        catalogs = gateway.rows("SHOW CATALOGS")
        [(operation, status)] = deleted
        assert status == 200
        first = operation.partition("/operations/")[0]
        requests.delete(url + first, timeout=60).raise_for_status()
        assert gateway.rows("SHOW CATALOGS") == catalogs
    session, status = deleted[-1]
    assert ("/operations/" in session, session == first, status) == (False, False, 200)


def test_a_temporary_table_is_unresolved_and_no_failure(flink):
    job_id = flink.flink.submit(
        "CREATE TEMPORARY TABLE hub.mart.private (id BIGINT) WITH ('connector' = 'print')",
        "SET 'pipeline.name' = 'private'",
        "INSERT INTO hub.mart.private SELECT id FROM hub.fleet.drivers",
    )
    flink.flink.wait_for(job_id, "FINISHED")
    scanned = harness.Scanned(flink.flink.connection, job_name_pattern={"allow": ["private"]})
    assert (
        "`hub.mart.private` is unresolved: the gateway cannot see it" in scanned.report.warnings[0]
    )
    assert scanned.report.failures == []


def test_a_named_job_on_temporary_tables_needs_only_its_script(flink, tmp_path):
    statements = [
        "SET 'pipeline.name' = 'scripted'",
        "CREATE TEMPORARY TABLE t (id BIGINT NOT NULL, gate INT) "
        "WITH ('connector' = 'datagen', 'number-of-rows' = '1')",
        "CREATE TEMPORARY TABLE n (gate INT, n BIGINT) WITH ('connector' = 'blackhole')",
        "INSERT INTO n SELECT gate, COUNT(id) FROM t GROUP BY gate",
    ]
    flink.flink.wait_for(flink.flink.submit(*statements), "FINISHED")
    (tmp_path / "scripted.sql").write_text(";\n".join(statements))
    scanned = harness.Scanned(
        {"rest_api_url": flink.flink.url},
        job_name_pattern={"allow": ["scripted"]},
        jobs={"*": {"sql_files": [f"{tmp_path}/{{name}}.sql"]}},
    )
    source, sink = "datagen:default_database.t", "blackhole:default_database.n"
    links = {f"{source}#gate > {sink}#gate", f"{source}#id > {sink}#n"}
    assert (scanned.only_job()["columns"], scanned.report.warnings) == (links, [])


@pytest.mark.parametrize("flink", ["1.20"], indirect=True)
def test_a_submitted_job_is_scanned_and_shows_in_dagster(flink, gms, page, tmp_path):
    settings = {"connection": flink.flink.connection, "job_name_pattern": {"allow": [".*tipped"]}}
    every_second = {"sensor_interval_seconds": 1}
    recipe = write_recipe(
        tmp_path, source("flink", **settings), rest(gms), "fleet", orchestration=every_second
    )
    name = "insert-into_hub.mart.tipped"
    with dagster_ui(recipe) as ui:
        wait_until(ui.runs)  # The first tick asks for a scan whatever it sees.
        assert not gms.aspects
        with running(flink, ["interval_join"]):
            key = {"assetKey": {"path": ["fleet", "jobs", name]}}
            wait_until(lambda: key in ui.ask("{ assetNodes { assetKey { path } } }"))
        assert (f"urn:li:dataFlow:(flink,{name},PROD)", "dataFlowInfo") in gms.aspects
        page.goto(f"{ui.url}/assets/fleet/jobs/{name}?view=lineage&lineageScope=neighbors")
        for dataset in ("fleet.trips", "fleet.tips", "tipped"):
            page.get_by_text(dataset, exact=True).first.wait_for(timeout=120_000)
