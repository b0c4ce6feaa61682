"""What decides a table's dataset: the recipe, the catalog, its DDL, hints, metrics, SQL files."""

import re

import pytest
import yaml

from metadata_assets.core.errors import UsageError
from metadata_assets.sources.flink.cluster.gateway import StatementFailed
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import START, cluster, copy, job, scan_of, table, topic

TEMPORARY = "default_catalog.default_database"
SCRIPT = """\
-- A note; with a semicolon and an apostrophe'
SET 'pipeline.name' = 'j';
create temporary table clicks (id BIGINT, `note` STRING, shout AS UPPER(note))
with ('connector' = 'kafka', 'topic' = 'web.clicks');
CREATE TEMPORARY TABLE archive WITH ('connector' = 'filesystem', 'path' = 's3://b/März')
LIKE clicks (EXCLUDING OPTIONS);
INSERT INTO archive SELECT id, note FROM clicks
"""


def scan(*jobs, tables=(), catalogs=(), **settings):
    with cluster(*jobs, tables=tables, catalogs=catalogs) as flink:
        return Scanned(flink.connection, **settings)


def inputs(scanned):
    [lineage] = scanned.aspects("dataJobInputOutput").values()
    return lineage["inputDatasets"]


def advice(scanned, **filled):
    """The recipe lines of the only warning, with their <placeholders> filled in."""
    [warning] = scanned.report.warnings
    lines = warning.partition("source.config:\n")[2].split("# or")[0]
    return yaml.safe_load(re.sub(r"<(\w+).*", lambda found: filled[found[1]], lines))


def test_a_mapped_catalog_needs_no_gateway():
    with cluster(copy("j", "pg_catalog.mydb.public.users")) as flink:
        mapped = {"pg_catalog": {"platform": "postgres"}}
        scanned = Scanned({"rest_api_url": flink.url}, catalog_platform_map=mapped)
    users = "urn:li:dataset:(urn:li:dataPlatform:postgres,mydb.public.users,PROD)"
    assert inputs(scanned) == [users]


@pytest.mark.parametrize(
    ("catalog", "options", "dataset"),
    [
        ({"type": "jdbc", "option:base-url": "jdbc:postgresql://h"}, {}, "postgres:d.public.t"),
        ({"type": "jdbc", "option:base-url": "jdbc:mysql://h"}, {}, "mysql:d.t"),
        ({"type": "iceberg"}, {}, "iceberg:d.t"),
        ({"type": "paimon"}, {"path": "s3://lake/d/t"}, "paimon:d.t"),
        ({"type": "hive"}, {}, "hive:d.t"),
        ({"type": "hive"}, {"connector": "kafka", "topic": "x"}, "kafka:x"),
        ({}, {"connector": "kafka", "topic": "x"}, "kafka:x"),  # Before 1.20.
    ],
)
def test_the_catalog_or_else_the_connector_decides(catalog, options, dataset):
    described = {"tables": [table("c.d.t", options)], "catalogs": {"c": [*catalog.items()]}}
    assert scan(copy("j", "c.d.t"), **described).only_job()["inputs"] == {dataset}


@pytest.mark.parametrize(
    ("mapped", "name"), [({}, "eu.a"), ({"hub": {"platform_instance": "us"}}, "us.a")]
)
def test_the_catalogs_instance_wins_over_the_platforms(mapped, name):
    settings = {"catalog_platform_map": mapped, "platform_instance_map": {"kafka": "eu"}}
    scanned = scan(copy("j"), env="DEV", **settings)
    assert inputs(scanned) == [f"urn:li:dataset:(urn:li:dataPlatform:kafka,{name},DEV)"]


@pytest.mark.parametrize(
    "sink", ["Sink: KafkaSink-out.v1", "KafkaSink-out.v1: Writer", "Sink: KafkaSink-out.v1: Writer"]
)
def test_the_forms_of_a_datastream_job(sink):
    found = scan(job("j", "Source: KafkaSource-web.clicks.v1", "Map", sink)).only_job()
    assert found["edges"] == {"kafka:web.clicks.v1 > kafka:out.v1"}


def test_a_short_name_counts_only_where_the_recipe_says_that_sinks_are():
    writer, in_hub = job("j", scan_of("hub.db.a"), "b[2]: Writer"), {"j": {"sinks_in": ["hub"]}}
    assert scan(writer).only_job()["outputs"] == set()
    assert scan(writer, jobs=in_hub).only_job()["outputs"] == {"kafka:b"}
    scanned = scan(writer, tables=[table("hub.other.b", {"connector": "print"})], jobs=in_hub)
    assert scanned.only_job()["outputs"] == set()
    assert "fits hub.db.b, hub.other.b" in scanned.report.failed_checks["lineage_resolved"].message
    assert scanned.figures["lineage_resolved"] == 0.5


def test_a_topic_in_metrics_is_taken_once_its_spelling_is_known():
    reader = job("j", "Source: feed", "Sink: KafkaSink-out", topics=["web_clicks"])
    doubtful = scan(reader)
    assert inputs(doubtful) == []
    told = scan(reader, **advice(doubtful, web_clicks="web.clicks"))
    assert told.only_job()["inputs"] == {"kafka:web.clicks"}
    assert inputs(scan(reader, kafka_topics=["web.clicks", "web_clicks"])) == []
    writer = job("w", "Source: KafkaSource-x", "Sink: KafkaSink-web.clicks")
    assert scan(reader, writer).found()[reader["job"]["jid"]]["inputs"] == {"kafka:web.clicks"}


def test_topics_outlive_the_metrics_that_showed_them():
    chain = "Source: feed", "Sink: KafkaSink-out"
    with cluster(job("j", *chain, topics=["clicks"])) as flink:
        notes = Scanned(flink.connection).notes
        flink.jobs[0] = job("j", *chain, state="CANCELED")
        assert Scanned(flink.connection, notes).only_job()["inputs"] == {"kafka:clicks"}


def test_the_advice_to_declare_a_sink_resolves_it():
    unnamed = job("it's: #1", "Source: KafkaSource-a", "Sink: Unnamed")
    scanned = scan(unnamed, **advice(scan(unnamed), platform="s3", dataset="b/out"))
    assert scanned.only_job()["edges"] == {"kafka:a > s3:b/out"}
    assert scanned.report.warnings == []


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_the_advice_to_name_the_script_resolves_private_tables(tmp_path, encoding, newline):
    (file := tmp_path / "job.sql").write_text(SCRIPT, encoding, newline=newline)
    private = job("j", scan_of(f"{TEMPORARY}.clicks"), "StreamingFileWriter", "end: Writer")
    fix = advice(scan(copy("j", f"{TEMPORARY}.clicks")), the=str(file))
    assert scan(private, **fix).only_job()["columns"] == {
        f"kafka:web.clicks#{column} > s3:b/März#{column}" for column in ("id", "note")
    }


@pytest.mark.parametrize(
    ("text", "words"), [(None, "no file matches"), ("SET x;\nSELECT 'oops", "line 2: ' is never")]
)
def test_a_wrong_script_is_named(tmp_path, text, words):
    if text:
        (tmp_path / "job.sql").write_text(text)
    with pytest.raises(UsageError, match=words):
        scan(jobs={"*": {"sql_files": [str(tmp_path / "*.sql")]}})


@pytest.mark.parametrize(
    "answer",
    [(503, {}), (500, {"errors": ["Caused by: java.net.ConnectException: Connection refused"]})],
    ids=["gateway", "catalog"],
)
def test_an_outage_makes_the_scan_partial_and_erases_no_lineage(answer):
    with cluster(copy("j")) as flink:
        connection = flink.connection | {"max_retries": 1}
        first = Scanned(connection)
        flink.fault = lambda path: "/result/" in path and answer
        again = Scanned(connection, first.notes)
        flink.jobs[0] = copy("j", start=START + 1)
        restarted = Scanned(connection, first.notes)
    assert again.records == first.records
    assert restarted.aspects("dataJobInputOutput") == {}
    assert again.report.failures
    assert restarted.report.failures


def test_a_dropped_table_does_not_erase_what_was_known_of_a_run():
    with cluster(copy("j", sink="d"), tables=[topic("d")]) as flink:
        first = Scanned(flink.connection, operator_granularity="sink")
    with cluster(copy("j", sink="d")) as flink:
        second = Scanned(flink.connection, first.notes, operator_granularity="sink")
    assert second.only_job()["edges"] == {"kafka:a > kafka:d"}


def test_a_missing_class_is_no_missing_table():
    trace = "Caused by: java.lang.ClassNotFoundException: Class org.example.FileSystem not found"
    assert not StatementFailed(trace).absent


def test_a_stream_source_is_not_taken_for_a_table_of_its_name():
    scanned = scan(job("j", "Source: PulsarSource-a", "Sink: KafkaSink-out"))
    assert inputs(scanned) == []


@pytest.mark.parametrize(
    ("name", "outputs"), [("ice.dw.towns", {"glue:eu.dw.towns"}), ("hdfs://nn.corp/wh/t", set())]
)
def test_an_iceberg_operator_follows_its_catalogs_mapping(name, outputs):
    mapped = {"ice": {"platform": "glue", "platform_instance": "eu"}}
    writer = job("j", scan_of("hub.db.a"), f"IcebergSink {name}: Writer")
    assert scan(writer, catalog_platform_map=mapped).only_job()["outputs"] == outputs


def test_a_reused_job_id_does_not_keep_its_old_topics():
    old, new = (job("j", "Source: events", topics=[name]) for name in ("old", "new"))
    new["job"]["start-time"] += 1
    with cluster(old) as flink:
        first = Scanned(flink.connection)
        flink.jobs[0] = new
        assert Scanned(flink.connection, first.notes).only_job()["inputs"] == {"kafka:new"}


def test_the_hints_of_other_jobs_inserts_are_not_guessed_among(tmp_path):
    insert = "INSERT INTO hub.db.b /*+ OPTIONS('topic' = '{}') */ SELECT * FROM hub.db.a;"
    (file := tmp_path / "all.sql").write_text(insert.format("x") + insert.format("y"))
    writer = job("nightly y", scan_of("hub.db.a"), "b[2]: Writer")
    scanned = scan(writer, jobs={"nightly *": {"sql_files": [str(file)]}})
    assert scanned.only_job()["outputs"] == set()
    assert "different hints" in scanned.report.warnings[0]
