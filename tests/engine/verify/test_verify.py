import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, timedelta

import pytest

from metadata_assets import Proposal, SinkResource
from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import opened
from tests.support.pipeline import deliver, invoke, letters, lite, write_recipe
from tests.support.table import START, AspectTable, dataset, now, status
from tests.support.verifying import verify

pytestmark = pytest.mark.slow

DAY = timedelta(days=1)


def check(recipe, window=None, repair=False):
    with opened(recipe) as run:
        report = verify(run, window, repair=repair)
    found = {(it["kind"], it["urn"]) for it in report.source["findings"]}
    return report, found


def test_a_record_that_was_discarded_with_a_200_is_named_and_repaired(table, gms, copy_recipe):
    table.fill(50, step=DAY)
    recipe = copy_recipe({"confirm": False})
    with gms.faults.discard(lambda proposal: proposal.urn == dataset(7)):
        assert deliver(recipe)["outcome"] == "succeeded"
    gms.put(dataset(9), "status", status(9) | {"removed": [1, {"deep": True}]})
    gms.put(dataset("extra"), "datasetKey", {})
    report, found = check(recipe)
    assert found == {
        ("missing", dataset(7)),
        ("different", dataset(9)),
        ("only_on_target", dataset("extra")),
    }
    assert report.source["by_aspect"] == {"status": {"matched": 48, "missing": 1, "different": 1}}
    assert report.source["findings"][1]["fields"] == [
        {"path": "removed", "source": False, "target": [1, {"deep": True}]}
    ]
    before = len(gms.writes)
    report, found = check(recipe, repair=True)
    repairs = gms.writes[before:]
    assert {it.urn for request in repairs for it in request.proposals} == {dataset(7), dataset(9)}
    assert not any(request.is_async for request in repairs)
    assert (report.outcome, report.sink["repaired"]) == ("succeeded", 2)
    assert found == {("only_on_target", dataset("extra"))}


def test_a_window_is_verified_alone(table, gms, copy_recipe):
    table.fill(10, step=DAY)
    start = START.replace(tzinfo=UTC)
    deliver(recipe := copy_recipe(), Window(start, start + 3 * DAY))
    assert check(recipe, Window(start, start + 3 * DAY))[1] == set()
    assert check(recipe, Window(start, start + 4 * DAY))[1] == {("missing", dataset(3))}


def test_what_a_server_rewrites_is_no_alarm(table, gms, copy_recipe):
    for aspect, value in {
        "datasetKey": {"name": "discarded"},
        "ownership": {
            "owners": [{"owner": "urn:li:corpGroup:a", "type": "NONE"}],
            "ownerTypes": {},
        },
        "domains": {"domains": ["urn:li:domain:b", "urn:li:domain:a", "urn:li:domain:b"]},
        "versionProperties": {
            "isLatest": True,
            "versionSet": "urn:li:versionSet:(a,dataset)",
            "version": {},
            "sortId": "1",
        },
        "datasetProperties": '{ "name": "a", "created": {"time": 1e2}, "tags": [] }',
        "siblings": {"siblings": [], "primary": True},
    }.items():
        table.write(dataset(1), aspect, value)
    deliver(recipe := copy_recipe())
    gms.put(dataset(1), "datasetProperties", {"created": {"time": 100}, "name": "a"})
    gms.put(dataset(1), "siblings", {"siblings": [dataset(2)], "primary": True})
    report, _ = check(recipe)
    assert (report.outcome, report.source["matched"], report.source["rewritten"]) == (
        "succeeded",
        5,
        1,
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"a": True}, {"a": 1}),
        ({"a": [1, 2]}, {"a": [2, 1]}),
        ({"a": 2**63 + 1}, {"a": float(2**63)}),
        ({"t": {"com.linkedin.A": {}}}, {"t": {"com.linkedin.B": {}}}),
        ({"customProperties": {"k": "v"}}, {"customProperties": {}}),
        ({}, {"description": "left over"}),
    ],
)
def test_small_differences_count(table, gms, copy_recipe, ours, theirs):
    table.write(dataset(1), "datasetProperties", ours)
    gms.put(dataset(1), "datasetProperties", theirs)
    assert check(copy_recipe())[1] == {("different", dataset(1))}


def test_fields_that_an_older_target_dropped_are_their_own_category(table, gms, copy_recipe):
    for n in range(3):
        table.write(dataset(n), "datasetProperties", {"description": "d", "novel": n})
    deliver(recipe := copy_recipe())
    report, found = check(recipe)
    assert (report.outcome, {kind for kind, _ in found}) == ("succeeded", {"fields_dropped"})
    assert "datasetProperties.novel" in report.warnings[0]
    gms.put(dataset(0), "datasetProperties", {})
    assert ("different", dataset(0)) in check(recipe)[1]


def test_values_of_a_soft_deleted_property_may_be_hidden(table, gms, copy_recipe):
    name = "urn:li:structuredProperty:old"
    table.write(dataset(1), "structuredProperties", {"properties": [{"propertyUrn": name}]})
    gms.put(dataset(1), "structuredProperties", {"properties": []})
    assert check(recipe := copy_recipe())[0].outcome == "incomplete"
    gms.put(name, "status", {"removed": True})
    assert check(recipe)[0].outcome == "succeeded"


def test_rows_that_change_during_the_run_are_no_alarm(table, gms, copy_recipe):
    table.fill(3)
    deliver(recipe := copy_recipe())
    first_read = gms.faults.hold(times=1, when=lambda request: "batchGet" in request.path)
    with ThreadPoolExecutor() as pool, first_read:
        checking = pool.submit(check, recipe)
        first_read.wait()
        for name in (1, "new"):
            table.write(dataset(name), "status", status("newer"))
        table.write(dataset("new"), "datasetKey", {})
        deliver(recipe)
        first_read.release()
    report, found = checking.result()
    assert (report.outcome, found, report.source["changed_meanwhile"]) == ("succeeded", set(), 1)


@pytest.mark.usefixtures("no_ingestion_page")
def test_writes_in_flight_are_waited_for_but_not_for_ever(table, gms, copy_recipe):
    table.fill(5)
    gms.backlog.hold()
    deliver(copy_recipe({"mode": "ASYNC_BATCH", "confirm": False}))
    assert check(copy_recipe(top={"verification": {"wait_seconds": 0.2}}))[0].source["missing"] == 5
    threading.Timer(0.3, gms.backlog.release).start()
    patient = copy_recipe(top={"verification": {"wait_seconds": 60}})
    assert check(patient, repair=True)[0].source["matched"] == 5
    assert all(request.is_async for request in gms.writes)


def test_filters_transformers_and_history_are_allowed_for(table, gms, copy_recipe):
    for version in range(3):
        table.write(dataset(1), "status", status(version), at=START + version * DAY)
    table.write(dataset(2), "testResults", {})
    rewrite = {"type": "rewrite_urns", "config": {"env": {"PROD": "DEV"}}}
    deliver(recipe := copy_recipe(top={"transformers": [rewrite]}, include_all_versions=True))
    assert check(recipe)[0].source["by_aspect"] == {"status": {"matched": 1}}
    gms.remove(dataset(1).replace("PROD", "DEV"), "status")
    assert check(recipe, repair=True)[0].sink["repaired"] == 1


def test_a_row_that_cannot_be_parsed_fails_it(table, copy_recipe):
    table.write(dataset(1), "status", "{cut")
    report, found = check(copy_recipe())
    assert (report.outcome, found) == ("incomplete", {("unreadable", dataset(1))})


def test_the_catalog_as_target(tmp_path, table):
    table.fill(5)
    deliver(recipe := write_recipe(tmp_path, table.source(), lite(tmp_path / "c.duckdb")))
    SinkResource(recipe=str(recipe)).write([Proposal.of(dataset(n), "status", {}) for n in (4, 5)])
    assert check(recipe)[1] == {("different", dataset(4)), ("only_on_target", dataset(5))}
    assert check(recipe, repair=True)[0].outcome == "succeeded"


def test_the_targets_database(tmp_path, table, database):
    table.fill(5)
    target = AspectTable(database)
    target.fill(4)
    target.write(dataset(0), "status", status("other"))
    target.write(dataset("extra"), "status", {})
    block = {"database_connection": database.reader().connection, "wait_seconds": 0}
    recipe = write_recipe(tmp_path, table.source(), {"type": "console"}, verification=block)
    assert check(recipe)[1] == {
        ("missing", dataset(4)),
        ("different", dataset(0)),
        ("only_on_target", dataset("extra")),
    }


def test_the_command_exits_1_and_reports_every_finding(tmp_path, table, copy_recipe):
    table.fill(120)
    result = invoke("verify", recipe := copy_recipe(), "--report-to", file := tmp_path / "r.json")
    assert result.returncode == 1
    assert f"missing status {dataset(0)}" in result.stdout
    assert len(json.loads(file.read_text())["steps"]["verification"]["source"]["findings"]) == 120
    assert invoke("verify", recipe, "--repair").returncode == 0


def test_a_target_that_cannot_be_read_is_refused(tmp_path, table):
    result = invoke("verify", write_recipe(tmp_path, table.source(), {"type": "console"}))
    assert (result.returncode, "verification.database_connection" in result.stderr) == (2, True)


def test_the_targets_own_entities_are_not_listed_for_deletion(gms, copy_recipe):
    gms.put("urn:li:globalSettings:0", "globalSettingsKey", {})
    for name, editable in (("0", False), ("theirs", True)):
        gms.put(f"urn:li:dataHubPolicy:{name}", "dataHubPolicyKey", {})
        gms.put(f"urn:li:dataHubPolicy:{name}", "dataHubPolicyInfo", {"editable": editable})
    assert check(copy_recipe())[1] == {("spared", "urn:li:dataHubPolicy:theirs")}


def test_nor_are_those_that_the_recipe_leaves_out(gms, copy_recipe):
    for name in ("mine", "gone"):
        gms.put(f"urn:li:tag:{name}", "tagKey", {"name": name})
    recipe = copy_recipe(urn_pattern={"deny": ["urn:li:tag:mine"]})
    assert check(recipe)[1] == {("only_on_target", "urn:li:tag:gone")}


def test_a_token_that_may_not_list_entities_still_verifies(table, gms, copy_recipe):
    table.fill(3)
    deliver(recipe := copy_recipe())
    gms.faults.fail(403, times=None, when=lambda request: request.action == "listUrns")
    report, _ = check(recipe)
    assert (report.outcome, report.source["matched"]) == ("succeeded", 3)
    assert "only_on_target" in report.warnings[0] and "403" in report.warnings[0]


def test_a_repair_is_advised_only_where_it_can_help(table, gms, copy_recipe):
    table.write(dataset(1), "status", "{cut")
    recipe = copy_recipe()
    assert "--repair" not in check(recipe)[0].failures[0]
    table.write(dataset(2), "status", {})
    assert "--repair" in check(recipe)[0].failures[0]
    gms.faults.refuse(lambda proposal: True, 422, "not this one")
    [failure] = check(recipe, repair=True)[0].failures
    assert "--repair" not in failure and "dead-letters list" in failure
    assert "not this one" in invoke("dead-letters", "list", recipe).stdout


def test_rows_that_a_wrong_zone_holds_back_fail_it(table, copy_recipe):
    table.write(dataset(1), "status", {}, at=now() + timedelta(hours=2))
    [warning] = deliver(recipe := copy_recipe())["steps"]["versioned_aspects"]["warnings"]
    assert "database_timezone" in warning
    assert "database_timezone" in check(recipe)[0].failures[0]


def test_a_lost_field_is_a_fault_wherever_the_target_holds_it(table, gms, copy_recipe):
    plain, described = {"name": "x"}, {"name": "x", "description": "y"}
    values = [plain] * 200 + [described] * 301
    table.insert(
        (dataset(n), "datasetProperties", value, START + n * DAY) for n, value in enumerate(values)
    )
    deliver(recipe := copy_recipe())
    gms.put(dataset(500), "datasetProperties", plain)
    assert check(recipe)[1] == {("different", dataset(500))}


@pytest.mark.parametrize("status", [403, 500])
def test_a_repair_blames_no_record_for_an_outage(table, gms, copy_recipe, status):
    table.fill(20)
    recipe = copy_recipe({"retry_max_times": 0, "confirm": False})
    with gms.faults.discard(lambda proposal: True):
        deliver(recipe)
    gms.faults.fail(status, times=None, when=lambda request: request.is_write)
    with pytest.raises(TransientError):
        check(recipe, repair=True)
    assert letters(recipe) == []


def test_check_tries_the_targets_database(tmp_path, table, copy_recipe):
    missing = {"scheme": "sqlite", "database": str(tmp_path / "missing.sqlite")}
    (folder := tmp_path / "target").mkdir()
    for connection, code in ((AspectTable.in_sqlite(folder).database.connection, 0), (missing, 1)):
        recipe = copy_recipe(top={"verification": {"database_connection": connection}})
        result = invoke("check", recipe)
        assert (result.returncode, "target database" in result.stdout) == (code, True)
