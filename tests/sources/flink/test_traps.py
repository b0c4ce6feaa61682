"""Recorded jobs whose plans invite a wrong answer. Their SQL is in jobs/traps.yml."""

import pytest

from metadata_assets.demo.flink_replay import Replay
from tests.sources.flink import recordings
from tests.sources.flink.harness import Scanned, with_scripts

OLD, NEW = "1.20.3", "2.3.0"
both = pytest.mark.parametrize("version", [OLD, NEW])


def load(version, *cases):
    recording = recordings.load(f"traps/{version}", *cases)
    assert recording["jobs"]
    return recording


def scan(recording, folder=None, **settings):
    """With a folder, the scan also has the jobs' scripts."""
    with Replay(recording) as cluster:
        if folder:
            return with_scripts(recording, cluster.connection, folder, **settings)
        return Scanned(cluster.connection, **settings)


def found(scanned, kind="columns"):
    facts = (fact for job in scanned.found().values() for fact in job[kind])
    return {fact.replace("kafka:", "").replace("blackhole:", "") for fact in facts}


def warnings(scanned):
    return "\n".join(scanned.report.warnings)


@both
@pytest.mark.parametrize("case", ["namesake", "namesake_is_the_source"])
def test_a_named_jobs_sink_is_not_taken_for_a_namesake(version, case, tmp_path):
    alone = scan(load(version, case))
    assert (found(alone, "outputs"), found(alone)) == (set(), set())
    assert warnings(alone).index("sql_files") < warnings(alone).index("sinks_in")
    assert found(scan(load(version, case), tmp_path), "outputs") == {"p.live"}


@both
def test_a_streaming_job_is_not_taken_to_feed_its_own_source(version):
    scanned = scan(load(version, "namesake_is_the_source"), jobs={"*": {"sinks_in": ["hub"]}})
    assert found(scanned, "outputs") == set()


@both
def test_jobs_of_one_name_that_run_side_by_side_are_all_published(version, tmp_path):
    recording = load(version, "one_name")
    settings = {"operator_granularity": "sink"}
    for scanned in (
        scan(recording, jobs={"*": {"sinks_in": ["hub"]}}, **settings),
        scan(recording, tmp_path),
    ):
        assert found(scanned, "edges") == {"p.src > p.out", "p.src > p.out2"}
        assert {"p.src#a > p.out#a", "p.src#b > p.out2#a"} < found(scanned)
        assert [len(run.lineage.outputs) for run in scanned.runs] == [1, 1]


def test_a_job_that_has_ended_is_replaced_unless_the_script_still_starts_it(tmp_path):
    recording = load(NEW, "one_name")
    first, second = (entry["job"] for entry in recording["jobs"])
    first |= {"state": "FINISHED", "end-time": second["start-time"] - 1}
    assert found(scan(recording, jobs={"*": {"sinks_in": ["hub"]}}), "outputs") == {"p.out2"}
    assert found(scan(recording, tmp_path), "outputs") == {"p.out", "p.out2"}


@both
def test_a_variable_is_no_dataset_until_it_is_filled_in(version, tmp_path):
    recording = load(version, "temporary")
    script = recording["jobs"][0]["script"].replace("'p.live'", "'$OUT_TOPIC'")
    (tmp_path / "temporary.sql").write_text(script)
    files = {"sql_files": [f"{tmp_path}/{{name}}.sql"]}
    unfilled = scan(recording, jobs={"*": files})
    assert (found(unfilled, "outputs"), found(unfilled)) == (set(), set())
    assert "sql_variables:\n          OUT_TOPIC: <value>" in warnings(unfilled)
    filled = scan(recording, jobs={"*": files | {"sql_variables": {"OUT_TOPIC": "p.live"}}})
    assert found(filled) == {"p.eu#id > p.live#id", "p.eu#a > p.live#a"}


@pytest.mark.parametrize(
    ("case", "links"),
    [
        ("audit_log", {"id > p.sums#id", "a > p.sums#total"}),
        ("read_optimized", {"id > p.sums#id", "a > p.sums#total"}),
        ("snapshots", set()),
    ],
)
def test_a_system_table_is_its_table(case, links):
    scanned = scan(load(OLD, case))
    assert found(scanned, "inputs") == {"paimon:default.stock"}
    assert found(scanned) == {f"paimon:default.stock#{link}" for link in links}


@both
def test_links_name_only_fields_that_the_dataset_has(version, tmp_path):
    recording = load(version, "prefix_read", "prefix_written")
    for scanned in (scan(recording), scan(recording, tmp_path)):
        links = {"p.eu#id > p.out#id", "p.src#id > p.eu#id", "p.src#a > p.eu#a"}
        assert (found(scanned), warnings(scanned)) == (links, "")
        schemas = [s for run in scanned.runs for n, s in run.lineage.schemas.items() if "p.eu" in n]
        assert [list(schema) for schema in schemas] == [["id", "a"]] * 2


@both
@pytest.mark.parametrize(
    ("case", "sure", "settled", "reason"),
    [
        (
            "constant_in_a_lookup",
            {"p.src#id > p.out#id"},
            {"postgres:depot.public.acct#a > p.out#a"},
            "a (a literal may stand for a column",
        ),
        (
            "constant_after_a_lookup",
            {"p.src#id > p.out2#id"},
            {"postgres:depot.public.acct#a > p.out2#a"},
            "a (a literal may stand for a column",
        ),
        (
            "count_of_a_key",
            {"datagen:p.keyed#gate > p.sums#id"},
            {"datagen:p.keyed#id > p.sums#total"},
            "total (Flink plans COUNT",
        ),
        (
            "literal_with_the_columns_name",
            {"datagen:p.keyed#id > p.sums#id"},
            set(),
            "total (a literal may stand for a column",
        ),
    ],
)
def test_the_sql_settles_what_the_plan_warns_of(version, case, sure, settled, reason, tmp_path):
    alone, with_sql = scan(load(version, case)), scan(load(version, case), tmp_path)
    assert found(alone) == sure
    assert reason in warnings(alone)
    assert (found(with_sql), warnings(with_sql)) == (sure | settled, "")


def test_a_materialized_table_is_written_and_read():
    scanned = scan(load(NEW, "materialized"))
    assert found(scanned, "edges") == {"p.src > p.live", "p.live > p.out"}
    assert (len(found(scanned)), warnings(scanned)) == (4, "")


def test_flink_1_hides_a_materialized_tables_options_and_the_script_has_them(tmp_path):
    alone = scan(load(OLD, "materialized"))
    assert (found(alone, "inputs"), found(alone, "outputs")) == ({"p.src"}, {"p.out"})
    assert alone.report.failures == []
    assert "materialized table" in warnings(alone)
    with_sql = scan(load(OLD, "materialized"), tmp_path)
    assert found(with_sql, "edges") == {"p.src > p.live", "p.live > p.out"}
    assert (len(found(with_sql)), warnings(with_sql)) == (4, "")


@both
def test_layers_that_share_a_table_name(version, tmp_path):
    recording = load(version, "layers")
    for scanned in (scan(recording, tmp_path), scan(recording, jobs={"*": {"sinks_in": ["hub"]}})):
        assert found(scanned) == {f"p.raw_sales#{c} > p.sales#{c}" for c in ("id", "a")}


def test_paimon_layers_need_no_setting():
    links = {f"paimon:ods.sales#{c} > paimon:dwd.sales#{c}" for c in ("id", "a")}
    assert found(scan(load(OLD, "lake_layers"))) == links


@both
def test_a_named_jobs_files(version, tmp_path):
    assert "sql_files" in warnings(scan(load(version, "named_files")))
    scanned = scan(load(version, "named_files"), tmp_path)
    assert found(scanned) == {"p.src#id > file:data/archive#id", "p.src#b > file:data/archive#a"}


def test_a_multi_way_join_of_like_tables(tmp_path):
    assert found(scan(load(NEW, "multi_join"), tmp_path)) == {
        "p.out#id > p.m3#id",
        "p.s3#a > p.m3#x",
        "p.out#a > p.m3#y",
        "p.s2#a > p.m3#z",
    }


@both
def test_a_table_like_one_that_the_gateway_sees(version, tmp_path):
    scanned = scan(load(version, "like"), tmp_path)
    assert found(scanned) == {"p.src#id > p.live#id", "p.src#b > p.live#a"}


def test_a_changelog_function():
    scanned = scan(load(NEW, "to_changelog"))
    links = {"p.s2#id > p.m3#id", "p.s2#a > p.m3#y", "p.s2#a > p.m3#z"}
    assert (found(scanned), warnings(scanned)) == (links, "")


def test_a_jdbc_scans_hidden_filter(tmp_path):
    state = "postgres:depot.public.items#state"
    alone, with_sql = scan(load(NEW, "jdbc_scan")), scan(load(NEW, "jdbc_scan"), tmp_path)
    assert (len(found(alone)), alone.runs[0].lineage.untraced) == (3, [])
    assert state not in found(alone, "read")
    assert "does not show a filter in a JDBC scan" in warnings(alone)
    assert (found(with_sql, "read") - found(alone, "read"), warnings(with_sql)) == ({state}, "")


@both
def test_a_hint_that_the_plan_may_omit(version, tmp_path):
    scanned = scan(load(version, "hinted_source"), tmp_path)
    assert found(scanned) == {
        f"postgres:depot.public.old_acct#{c} > p.out#{c}" for c in ("id", "a")
    }
