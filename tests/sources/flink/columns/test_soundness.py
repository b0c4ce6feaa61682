"""Plans that prove less than they seem to. What they leave open is lost, with a warning."""

import re

import pytest

from metadata_assets.demo.flink_replay import Replay
from metadata_assets.sources.flink.columns import wiring
from tests.sources.flink import recordings
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, job, scan_of, table

WRITER = "b[9]: Writer"


def scan(*chain, tables=()):
    with cluster(job("insert-into_hub.db.b", *chain), tables=tables) as flink:
        return Scanned(flink.connection)


def links(scanned):
    return {link.replace("kafka:", "") for link in scanned.only_job()["columns"]}


@pytest.mark.parametrize("operator", ["Map", "[2]:Calc", "[2]:Shuffle(by=[id])"])
def test_an_unknown_operator_is_not_taken_for_the_identity(operator):
    scanned = scan(scan_of("hub.db.a"), operator, WRITER)
    assert (scanned.only_job()["edges"], links(scanned)) == ({"kafka:a > kafka:b"}, set())
    assert "incomplete column lineage: hub.db.b" in scanned.report.warnings[0]


def test_a_name_that_no_input_has_is_lost():
    scanned = scan(scan_of("hub.db.a"), "[2]:Calc(select=[id, note_hash])", WRITER)
    assert links(scanned) == {"a#id > b#id"}
    assert "hub.db.b: note (" in scanned.report.warnings[0]


def test_a_row_of_another_width_than_its_sink_is_lost():
    scanned = scan(scan_of("hub.db.a"), "[2]:Calc(select=[id, note, id AS more])", WRITER)
    assert links(scanned) == set()
    assert "no column can be placed" in scanned.report.warnings[0]


def test_metadata_columns_are_not_assumed_to_be_in_the_tables_order():
    columns = "id BIGINT METADATA FROM 'offset', note STRING METADATA FROM 'topic'"
    marks = table("hub.db.m", {"connector": "kafka", "topic": "m"}, columns)
    scanned = scan("Source: KafkaSource-hub.db.m", WRITER, tables=[marks])
    assert links(scanned) == set()
    assert "no column can be placed" in scanned.report.warnings[0]
    assert links(scan("Source: KafkaSource-hub.db.a", WRITER)) == {"a#id > b#id", "a#note > b#note"}


def test_a_search_that_is_cut_short_publishes_no_link_and_says_so(monkeypatch):
    monkeypatch.setattr(wiring, "MAX_STEPS", 30)
    recording = recordings.load("causes-1.20.3", "many_wirings")
    with Replay(recording) as flink:
        scanned = Scanned(flink.connection, operator_granularity="sink")
    found = scanned.only_job()
    assert sorted(found["edges"]) == recording["jobs"][0]["expected"]["edges"]
    assert found["columns"] == set()
    assert "too many ways" in scanned.report.warnings[0]


def test_numbers_that_another_job_took_meanwhile_change_nothing():
    recording = recordings.load("causes-1.20.3", "many_wirings")
    [entry] = recording["jobs"]
    for node in entry["job"]["plan"]["nodes"]:
        node["description"] = re.sub(r"\[(\d+)\]:", r"[\g<1>0]:", node["description"])
    with Replay(recording) as flink:
        scanned = Scanned(flink.connection)
    assert sorted(scanned.only_job()["columns"]) == entry["expected"]["columns"]
    assert scanned.report.warnings == []


def test_a_long_chain_of_joins_is_searched_to_its_end():
    nodes = [{"id": "0", "description": scan_of("hub.db.a")}]
    for step in range(1, 26):
        number, left, right = 10 * step, str(step - 1), f"scan{step}"
        other = f"[{number}]:TableSourceScan(table=[[hub, db, c]], fields=[id])"
        join = "Join(joinType=[InnerJoin], where=[(id = id0)], select=[id, note, id0])"
        chain = f"[{number + 2}]:{join} -> [{number + 3}]:Calc(select=[id, note])"
        nodes.append({"id": right, "description": other})
        nodes.append(
            {"id": str(step), "description": chain, "inputs": [{"id": left}, {"id": right}]}
        )
    nodes[-1]["description"] += " -> b[999]: Writer"
    entry = job("insert-into_hub.db.b")
    entry["job"]["plan"]["nodes"] = nodes
    with cluster(entry) as flink:
        scanned = Scanned(flink.connection)
    assert links(scanned) == {"a#id > b#id", "a#note > b#note"}
    assert scanned.report.warnings == []


def test_a_position_that_a_filter_also_has_gives_no_warning():
    calc = "[2]:Calc(select=[id, SUBSTR(note, 1, 30) AS note], where=[(id = 1)])"
    scanned = scan(scan_of("hub.db.a"), calc, WRITER)
    assert (links(scanned), scanned.report.warnings) == ({"a#id > b#id", "a#note > b#note"}, [])


def test_a_window_in_processing_time_has_no_input_and_no_warning():
    window = (
        "[3]:GroupWindowAggregate(window=[TumblingGroupWindow('w$, $f2, 60000)], "
        "properties=[w$proctime], select=[MAX(id) AS most, proctime('w$) AS w$proctime])"
    )
    scanned = scan(scan_of("hub.db.a"), window, WRITER)
    assert (links(scanned), scanned.report.warnings) == ({"a#id > b#id"}, [])


def test_two_scans_of_one_table_with_the_same_filter_agree_on_its_column():
    def side(number):
        chain = scan_of("hub.db.a").replace("[1]", f"[{number}]")
        return f"{chain} -> [{number + 1}]:Calc(select=[note], where=[(id = 5)])"

    join = "[7]:Join(joinType=[InnerJoin], where=[(note = note0)], select=[note, note0])"
    calc = "[8]:Calc(select=[CAST(5 AS BIGINT) AS five, note])"
    entry = job("insert-into_hub.db.b", join, calc, WRITER)
    nodes = entry["job"]["plan"]["nodes"]
    nodes[0]["inputs"] = [{"id": "left"}, {"id": "right"}]
    nodes += [{"id": "left", "description": side(1)}, {"id": "right", "description": side(4)}]
    with cluster(entry) as flink:
        scanned = Scanned(flink.connection)
    assert (links(scanned), scanned.report.warnings) == ({"a#id > b#id", "a#note > b#note"}, [])


def window_join(select):
    """Flink 1.20's plan for a join of two window aggregates that have both lost their aliases."""

    def side(number, path):
        aggregate = (
            f"[{number + 1}]:WindowAggregate(groupBy=[id], window=[TUMBLE(time_col=[note], "
            "size=[1 min])], select=[id, start('w$) AS window_start, end('w$) AS window_end])"
        )
        chain = scan_of(path).replace("[1]", f"[{number}]")
        return {"id": f"{number:032x}", "description": f"{chain} -> {aggregate}"}

    window = "TUMBLE(win_start=[window_start], win_end=[window_end], size=[1 min])"
    join = (
        f"[7]:WindowJoin(leftWindow=[{window}], rightWindow=[{window}], joinType=[InnerJoin], "
        "where=[(id = id0)], "
        "select=[id, window_start, window_end, id0, window_start0, window_end0])"
    )
    entry = job("insert-into_hub.db.b", join, f"[8]:Calc(select=[{select}])", WRITER)
    nodes = entry["job"]["plan"]["nodes"]
    sides = [side(1, "hub.db.a"), side(4, "hub.db.c")]
    nodes[0]["inputs"] = [{"id": it["id"]} for it in sides]
    nodes += sides
    with cluster(entry) as flink:
        return Scanned(flink.connection)


@pytest.mark.parametrize("name", ["id", "window_end"])
def test_a_name_of_both_sides_may_mean_the_right_one_if_the_left_had_an_alias(name):
    scanned = window_join(f"window_start0 AS id, {name} AS note")
    assert links(scanned) == {"c#note > b#id"}
    assert "hub.db.b: note (Flink dropped the aliases" in scanned.report.warnings[0]


@pytest.mark.parametrize(("name", "column"), [("id", "id"), ("window_end", "note")])
def test_a_numbered_name_tells_the_sides_apart(name, column):
    scanned = window_join(f"{name} AS id, {name}0 AS note")
    assert links(scanned) == {f"a#{column} > b#id", f"c#{column} > b#note"}
    assert scanned.report.warnings == []
