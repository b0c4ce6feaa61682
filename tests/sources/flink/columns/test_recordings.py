"""Lineage from the recorded answers of real clusters."""

import string

import pytest

from benchmarks.flink_generator import scripts
from benchmarks.flink_generator.jobs import generate
from metadata_assets.demo.flink_replay import Replay
from tests.sources.flink import fleet, harness, recordings

# The jobs with links that a plan does not give away. They are left out, and never guessed.
UNTRACEABLE = {
    "batch_top_and_lag": "Flink prints two of its columns under one name",
    "two_windows": "Flink prints two OVER windows alike whether or not it has swapped them",
    "two_over_windows": "as two_windows",
    "view_on_both_sides": "nothing tells a shared input from another with the same column names",
    "reused_right_side": "as view_on_both_sides",
    "window_join_with_other_aliases": "Flink drops the aliases of both sides' bounds",
    "window_join": "it has the plan of window_join_with_other_aliases",
    "window_join_with_a_renamed_key": "as window_join_with_other_aliases",
    "equality_filter_on_a_partition": "a text column and a view's equal literal have one plan",
    "equality_filter": "on Flink 2.3, `gate` and `7 AS gate` have one plan",
    "like_named_sides": "without operator numbers, nothing tells a join's left from its right",
    "paimon_append_and_lookup": "the planner turns COUNT(key) into COUNT(*)",
    "plain_copies": "Flink 2.3 does not show a projection that is pushed into a JDBC scan",
    "equality_filter_in_the_source": "as equality_filter_on_a_partition",
    "equality_filter_in_an_expression": "`gate + fare` and `7 + fare` have one plan",
    "first_row_number": "the first row's number and the literal 1 have one plan",
    "operators_without_a_description": "the operators that replace its join list no columns",
}
# The column links that are found, the incomplete columns without a warning, and the complete
# columns with one.
SCORES = {
    "basics-1.19.3": (240, 0, 1),
    "basics-1.20.5": (240, 0, 1),
    "basics-2.3.0": (240, 0, 1),
    "causes-1.20.3": (86, 0, 0),
    "causes-2.3.0": (79, 0, 1),
    "first-1.20.3": (111, 0, 0),
    "first-2.3.0": (104, 0, 1),
    "generated-1.20.3": (98, 0, 1),
    "generated-2.3.0": (64, 0, 0),
    "hard-1.20.3": (21, 0, 6),
    "hard-2.3.0": (42, 0, 6),
    "second-1.20.3": (86, 0, 0),
    "second-2.3.0": (87, 0, 0),
    "third-1.20.3": (55, 0, 0),
    "third-2.3.0": (57, 0, 1),
}
# What the recorded scripts' variables stand for, as far as names go.
VARIABLES = {
    "kafka": "'connector'='kafka'",
    "upsert": "'connector'='upsert-kafka'",
    "jdbc": "'connector'='jdbc', 'url'='jdbc:postgresql://h/depot'",
    "files": "'connector'='filesystem'",
    "blackhole": "'connector'='blackhole'",
    "data": "file:///data",
    "postgres": "jdbc:postgresql://h",
    "login": "'username'='me'",
}


def scan(name, *cases, **settings):
    with Replay(recordings.load(name, *cases)) as cluster:
        return harness.Scanned(cluster.connection, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("name", recordings.names())
def test_all_that_the_answers_identify_is_found_and_nothing_else(name):
    recording = recordings.load(name)
    scanned = scan(name, operator_granularity="sink", jobs=harness.in_its_catalogs(recording))
    counts, faults = harness.score(recording, scanned.found())
    warned, _ = harness.score_warnings(recording, scanned)

    def excused(fault):
        case, _, fact = fault.partition(": ")
        return case in UNTRACEABLE and fact.startswith("missed") and "#" in fact

    assert [fault for fault in faults if not excused(fault)] == []
    score = counts["columns", "right"], warned["warnings", "silent"], warned["warnings", "needless"]
    assert score == SCORES[name]
    assert scanned.report.failures == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in recordings.names() if n[:3] not in ("bas", "gen")])
def test_with_its_script_no_job_misses_a_link_under_any_name(name, tmp_path):
    recording, cases = recordings.load(name), fleet.cases(name.partition("-")[0])
    recording["jobs"] = [job for job in recording["jobs"] if "sql" in cases[job["case"]]]
    for job in recording["jobs"]:
        job["job"]["name"] = job["case"]
        sql = string.Template(cases[job["case"]]["sql"]).substitute(VARIABLES)
        job["script"] = f"USE hub.fleet;\n{sql}"
    with Replay(recording) as cluster:
        scanned = harness.with_scripts(
            recording, cluster.connection, tmp_path, operator_granularity="sink"
        )
    assert harness.score(recording, scanned.found())[1] == []


@pytest.mark.parametrize("file", sorted(recordings.FOLDER.glob("scripts/*")), ids=lambda f: f.stem)
def test_generated_jobs_need_only_their_scripts(file, tmp_path):
    recording = recordings.load(f"scripts/{file.stem}")
    with Replay(recording) as cluster:
        scanned = harness.with_scripts(
            recording, {"rest_api_url": cluster.url}, tmp_path, operator_granularity="sink"
        )
    assert (harness.score(recording, scanned.found())[1], scanned.report.warnings) == ([], [])
    for job in recording["jobs"]:
        number = int(job["case"].removeprefix("job"))
        assert scripts.generate(recording["seed"], number).expected == job["expected"]


@pytest.mark.parametrize(("name", "seed"), [("generated-1.20.3", 7001), ("generated-2.3.0", 48151)])
def test_the_generator_gives_the_recorded_jobs_again(name, seed):
    jobs = recordings.load(name)["jobs"]
    again = [generate(seed, int(job["case"].removeprefix("job"))).expected for job in jobs]
    assert again == [job["expected"] for job in jobs]


def test_the_plan_alone_misreads_no_alias_of_a_view(tmp_path):
    recording = recordings.load("scripts/aliases-1.20.3")
    for job in recording["jobs"]:  # A function that nobody follows leaves it all to the plan.
        job["script"] = job["script"].replace(" FROM ", " FROM unknown(TABLE t), ")
    with Replay(recording) as cluster:
        scanned = harness.with_scripts(
            recording, {"rest_api_url": cluster.url}, tmp_path, operator_granularity="sink"
        )
    assert harness.score(recording, scanned.found())[0]["columns", "wrong"] == 0
    assert "ts0 (the plan does not show where it comes from)" in str(scanned.report.warnings)


def test_the_columns_that_a_job_only_joins_on_are_published():
    [task] = scan("causes-1.20.3", "shared_port").aspects("dataJobInputOutput").values()
    assert list(map(harness.short, task["inputDatasetFields"])) == [
        "file:data/bus#b_day",
        "file:data/cal#day_no",
        "file:data/tram#t_day",
    ]


def test_a_windows_bound_is_a_time_whatever_it_was_computed_from():
    recording = recordings.load("causes-1.20.3", "window_ranks")
    [taps] = (table for table in recording["tables"] if table[2] == "taps")
    assert "`ts` TIMESTAMP(3)" in taps[3]
    taps[3] = taps[3].replace("`ts` TIMESTAMP(3)", "`ts` BIGINT")
    with Replay(recording) as cluster:
        found = harness.Scanned(cluster.connection).only_job()
    assert sorted(found["columns"]) == recording["jobs"][0]["expected"]["columns"]


def test_a_statement_set_has_no_column_links_across_its_inserts():
    found = scan("basics-1.20.5", "statement_set").only_job()
    assert found["outputs"] == {"blackhole:mart.set_refunds", "print:mart.set_orders"}
    assert {tuple(e.split("#")[0] for e in link.split(" > ")) for link in found["columns"]} == {
        ("datagen:shop.orders", "print:mart.set_orders"),
        ("datagen:shop.refunds", "blackhole:mart.set_refunds"),
    }


def test_columns_are_traced_through_a_table_function():
    found = scan("second-1.20.3", "table_function").only_job()
    assert "kafka:fleet.trips#km > blackhole:mart.words#w" in found["columns"]


def test_a_column_that_cannot_be_traced_is_reported():
    [warning] = scan("second-1.20.3", "batch_top_and_lag").report.warnings
    assert "incomplete column lineage: hub.mart.longest: " in warning


@pytest.mark.parametrize("name", ["basics-1.19.3", "basics-1.20.5", "basics-2.3.0"])
def test_datastream_jobs_need_no_gateway(name):
    with Replay(recordings.load(name, "ds_conventional_names")) as cluster:
        found = harness.Scanned({"rest_api_url": cluster.url}).only_job()
    assert found["edges"] == {"kafka:orders > kafka:audit", "kafka:orders > kafka:enriched"}


def test_a_select_has_inputs_and_no_sink_to_resolve():
    scanned = scan("basics-1.20.5", "select_collect")
    assert scanned.only_job()["inputs"] == {"datagen:shop.refunds"}
    assert scanned.report.warnings == []


def test_a_running_batch_job_shows_the_sink_that_is_not_yet_scheduled():
    mapped = {"default_catalog": {"platform": "hive"}}
    found = scan("basics-2.3.0", "batch_running", catalog_platform_map=mapped).only_job()
    assert found["edges"] == {"hive:default_database.slow > hive:default_database.counts"}
