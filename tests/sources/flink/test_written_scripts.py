"""Recorded jobs in the style of a company's scripts, read with their own SQL and with stale SQL."""

import re

import pytest

from metadata_assets.demo.flink_replay import Replay
from tests.sources.flink import harness, recordings

VERSIONS = ["1.20.3", "2.3.0"]
VARIABLES = {"env": "prod", "day": "2024-05-01", "min": 3}


def scan(recording, folder):
    for entry in recording["jobs"]:
        (folder / f"{entry['job']['name']}.sql").write_bytes(entry["script"].encode())
    every_job = {"sql_files": [f"{folder}/{{name}}.sql"], "sql_variables": VARIABLES}
    with Replay(recording) as cluster:
        connection = {"rest_api_url": cluster.url}
        return harness.Scanned(connection, jobs={"*": every_job}, operator_granularity="sink")


def edited(version, case, old, new):
    recording = recordings.load(f"written/{version}", case)
    [entry] = recording["jobs"]
    entry["script"], count = re.subn(old, new, entry["script"])
    assert count
    return recording


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_every_link_is_found(version, tmp_path):
    recording = recordings.load(f"written/{version}")
    scanned = scan(recording, tmp_path)
    assert (harness.score(recording, scanned.found())[1], scanned.report.warnings) == ([], [])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("orders-clean", r"\bstatus\b", "state"),
        ("orders-clean", r"(?s)`day` string(.*)'yyyy-MM-dd'\)", r"d string, q int\1'x'), qty"),
        ("two-hints", r"INSERT INTO d .*'d2'.*", ""),
    ],
    ids=["a column is renamed", "a column is added", "an INSERT is removed"],
)
def test_a_script_of_another_shape_gives_nothing(version, case, old, new, tmp_path):
    scanned = scan(edited(version, case, old, new), tmp_path)
    assert not any(scanned.only_job().values())
    assert "is not the job's" in scanned.report.failed_checks["lineage_resolved"].text


def test_a_renamed_column_that_only_the_scan_names(tmp_path):
    recording = edited("1.20.3", "star-copy", r"\(x INT, y STRING", "(x INT, w STRING")
    assert scan(recording, tmp_path).only_job()["columns"] == set()


def test_a_hint_in_a_query_that_is_not_followed_leaves_its_table_unresolved(tmp_path):
    recording = edited("1.20.3", "hint-unfollowed", r"qty > \S+;", "${FILTER};")
    assert scan(recording, tmp_path).only_job()["inputs"] == {"kafka:shop.orders"}


def test_an_input_that_reaches_only_an_unresolved_sink_is_published(tmp_path):
    found = scan(edited("1.20.3", "two-files", "/f2'", "/${F}'"), tmp_path).only_job()
    assert found["inputs"] == {"kafka:shop.orders", "kafka:web.clicks"}
    assert found["edges"] == {"kafka:shop.orders > file:data/f1"}


def test_a_misread_query_leaves_the_columns_to_the_plan(tmp_path):
    recording = edited("1.20.3", "star-copy", "TABLE a$", "SELECT x FROM a")
    assert harness.score(recording, scan(recording, tmp_path).found())[1] == []


def test_a_conflict_clause_is_no_part_of_the_query(tmp_path):
    recording = edited("2.3.0", "router", "'USD';", "'USD' ON CONFLICT DO DEDUPLICATE;")
    scanned = scan(recording, tmp_path)
    assert (harness.score(recording, scanned.found())[1], scanned.report.warnings) == ([], [])
