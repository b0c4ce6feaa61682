"""No password in DDL, catalog options, hints or names is published, reported, logged or stored."""

import logging

import pytest

from metadata_assets.demo.flink_replay import Replay
from tests.sources.flink import recordings
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, copy, job, scan_of, table

SECRET = "hunter2"


@pytest.fixture
def everything(caplog):
    """All the text that a scan leaves, at the granularity that shows the most."""
    caplog.set_level(logging.DEBUG, "metadata_assets")

    def of(flink):
        scanned = Scanned(flink.connection, operator_granularity="vertex")
        assert scanned.aspects("dataFlowInfo")
        published = [(record.urn, record.json()) for record in scanned.records]
        return repr([published, vars(scanned.report), scanned.notes.documents, caplog.text])

    return of


def test_those_of_a_real_cluster(everything):
    recording = recordings.load("basics-1.20.5", "secret_hints", "kafka_named")
    with Replay(recording) as flink:
        text = everything(flink)
    for password in ("example-pw", "hint-pw", "sink-pw"):
        assert password in repr(recording)
        assert password not in text


def test_in_addresses(everything):
    urls = [
        f"jdbc:postgresql://me:{SECRET}@h/d",
        f"jdbc:postgresql://me:x/{SECRET}@h/d",
        f"jdbc:mysql://h/d?user=me&password={SECRET}",
        f"jdbc:sqlserver://h;password={{a;{SECRET}}};databaseName=d",
        f"jdbc:oracle:thin:me/{SECRET}@//h/service",
        f"jdbc:db2://h:1/d:password={SECRET};",
        f"jdbc:unheard://h/d?key={SECRET}",
    ]
    paths = [f"s3://key:{SECRET}@bucket/x", f"abfs://box@account/x?sig={SECRET}"]
    options = [{"connector": "jdbc", "url": url, "table-name": "s.t"} for url in urls]
    options += [{"connector": "filesystem", "path": path} for path in paths]
    tables = [table(f"hub.db.t{n}", each) for n, each in enumerate(options)]
    with cluster(*(copy(t[2], t[2]) for t in tables), tables=tables) as flink:
        assert SECRET not in everything(flink)


def test_in_hints_whatever_they_hold(everything):
    values = [SECRET, f"a]]], {SECRET}", f"a) -> {SECRET}", f"a}}], x=[{SECRET}", f"a\n{SECRET}"]
    hints = [f", hints=[[[OPTIONS options:{{password={value}}}]]]" for value in values]
    jobs = [job(f"j{n}", scan_of("hub.db.a", h), "b[2]: Writer") for n, h in enumerate(hints)]
    with cluster(*jobs) as flink:
        assert SECRET not in everything(flink)


def test_in_the_names_of_jobs_and_operators(everything):
    query = f"SELECT * FROM t /*+ OPTIONS('password' = '{SECRET}') */"
    source = f"Source: jdbc:mysql://me:{SECRET}@h/d"
    with cluster(copy(query), job("j", source, "Sink: Unnamed")) as flink:
        assert SECRET not in everything(flink)


def test_in_the_gateways_errors(everything):
    cause = f"Caused by: java.sql.SQLException: No driver for jdbc:x://h/d?password={SECRET}"
    with cluster(copy("j")) as flink:
        flink.fault = lambda path: "/result/" in path and (500, {"errors": [cause]})
        text = everything(flink)
    assert "No driver" in text
    assert SECRET not in text
