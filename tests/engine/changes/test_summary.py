"""What a run says that it changed, and what a breaking change reaches."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from metadata_assets import TransientError
from metadata_assets.engine import tidying
from metadata_assets.engine.changes import history, reach
from metadata_assets.state.store import StateStore
from tests.support import scan as scanning
from tests.support.changing import dataset, deletion, properties, schema
from tests.support.jobs import checks, execute
from tests.support.lineage import DASHBOARD, dashboard_on, derived
from tests.support.pipeline import deliver, invoke
from tests.support.status import status

pytestmark = pytest.mark.slow

ORDERS, VIEW, OLD, NEW = map(dataset, ("orders", "view", "old", "new"))
WIDE = (ORDERS, "schemaMetadata", schema(id="int", discount="int", total="DECIMAL(9, 2)"))
NARROW = (ORDERS, "schemaMetadata", schema(id="int", total="decimal(9,2)"))
REMOVED = {"removed": True}


def changes(setup, *records, **options):
    setup.offer(*records)
    return deliver(setup.recipe, **options)["steps"]["records"].get("changes")


def listed(recipe, *options):
    return json.loads(invoke("changes", recipe, "--json", *options).stdout)


def reached(summary):
    [change] = summary["breaking"]
    assert change["reach"]["cut_short"] is None
    return [(it["name"], it["owners"], it["may_depend"]) for it in change["reach"]["dependents"]]


def of_the_index(request):
    return "relationships" in request.path


@pytest.fixture
def scan(server, monkeypatch):
    scanning.register(monkeypatch)
    return scanning.Scan(server)


def test_one_summary_serves_the_plan_the_terminal_the_report_and_changes(either, tmp_path):
    either.run(WIDE, (OLD, "status", scanning.LIVE), *dashboard_on(ORDERS, "discount"))
    retyped = (ORDERS, "schemaMetadata", schema(id="text", total="decimal(9,2)", note="text"))
    added = [(urn, "datasetProperties", properties("New")) for urn in (NEW, VIEW)]
    planned = either.plan(retyped, (OLD, "status", REMOVED), *added)["summary"]
    words = (
        "2 tables added, 1 changed, 1 gone; 1 column added; `orders.discount` dropped; "
        "`orders.id` retyped"
    )
    assert planned["summary"] == words
    shown = [invoke("plan", either.recipe).stdout]
    ran = invoke("run", either.recipe, "--report-to", tmp_path / "report.json")
    shown += [ran.stdout + ran.stderr, invoke("changes", either.recipe).stdout]
    for text in shown:
        assert words in text
        assert "reaches the dashboard `Revenue`, owned by Finance Desk" in text
    assert ran.returncode == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["steps"]["records"]["changes"] == planned
    last, first = listed(either.recipe)
    assert last.items() >= planned.items() and last["run_id"] == report["run_id"]
    assert first["summary"] == "2 tables added; 1 chart added; 1 dashboard added; 1 user added"
    assert "Changes" not in invoke("run", either.recipe).stdout


def test_the_reach_is_that_of_the_lineage_before_the_run(either):
    either.run(WIDE, derived(VIEW, ORDERS, "id", "discount"), *dashboard_on(VIEW, "discount"))
    view_elsewhere, newcomer = derived(VIEW, OLD, "id"), derived(NEW, ORDERS)
    found = changes(
        either, view_elsewhere, newcomer, (DASHBOARD, "ownership", {"owners": []}), NARROW
    )
    assert reached(found) == [
        ("shop.view", [], False),
        ("Discounts", [], False),
        ("Revenue", ["Finance Desk"], False),
    ]


def test_what_uses_other_columns_or_is_removed_is_not_reached(either):
    removed = [derived(OLD, ORDERS), (OLD, "status", REMOVED)]
    either.run(WIDE, *dashboard_on(ORDERS, "id"), derived(VIEW, ORDERS), *removed)
    assert reached(changes(either, NARROW)) == [("shop.view", [], True)]


def test_lineage_that_names_only_columns_is_followed(either):
    _, aspect, value = derived(VIEW, ORDERS, "discount")
    either.run(WIDE, (VIEW, aspect, value | {"upstreams": []}))
    assert reached(changes(either, NARROW)) == [("shop.view", [], False)]


def test_a_job_is_followed_to_its_outputs(either):
    job = "urn:li:dataJob:(urn:li:dataFlow:(airflow,nightly,PROD),load)"
    flow = {"inputDatasets": [ORDERS], "outputDatasets": [VIEW]}
    flow["fineGrainedLineages"] = derived(VIEW, ORDERS, "discount")[2]["fineGrainedLineages"]
    either.run(WIDE, (job, "dataJobInputOutput", flow))
    assert reached(changes(either, NARROW)) == [("load", [], False), ("shop.view", [], False)]


@pytest.mark.parametrize("removal", [deletion(ORDERS), (ORDERS, "status", REMOVED)])
def test_a_server_is_asked_before_a_removal_takes_the_edges_away(server, removal):
    server.gms.graph_status = True
    server.run(WIDE, *dashboard_on(ORDERS))
    assert ("Revenue", ["Finance Desk"], False) in reached(changes(server, removal))


def test_a_removal_that_the_server_was_not_asked_about_says_so(server):
    server.run(WIDE, *dashboard_on(ORDERS))
    server.gms.faults.fail(503, times=1, when=of_the_index)
    [change] = changes(server, deletion(ORDERS))["breaking"]
    assert change["reach"]["cut_short"] == "by the removal itself"


def test_a_state_store_in_postgres_keeps_summaries_and_messages(
    server, postgres, webhook, monkeypatch
):
    monkeypatch.setenv("METADATA_ASSETS_STATE_URL", postgres.create_database().url)
    server.configure(notify=[{"to": webhook.url}])
    server.run(WIDE, derived(VIEW, ORDERS, "discount"))
    server.run(NARROW, derived(VIEW, OLD))
    assert reached(listed(server.recipe)[0]) == [("shop.view", [], False)]
    assert webhook.titles() == ["copy made breaking changes"]


def test_deleting_what_was_removed_and_removing_a_query_break_nothing(server):
    query = "urn:li:query:q"
    server.run(WIDE, (ORDERS, "status", REMOVED), (query, "status", scanning.LIVE))
    found = changes(server, deletion(ORDERS), (query, "status", REMOVED))
    assert (found["summary"], found["breaking"]) == ("1 query gone", [])


@pytest.mark.parametrize("bound", ["count", "time", "refusal", "throttling"])
def test_a_look_up_is_bounded_says_so_and_fails_no_run(server, monkeypatch, bound):
    server.run(WIDE, *dashboard_on(ORDERS))
    if bound == "count":
        monkeypatch.setattr(reach, "DEPENDENTS_OF_ONE", 1)
    elif bound == "refusal":
        server.gms.faults.fail(403, times=None, when=of_the_index)
    elif bound == "time":
        monkeypatch.setattr(reach, "time", SimpleNamespace(monotonic=lambda: -reach.SECONDS))
    else:
        monkeypatch.setattr(reach, "SECONDS", 0.5)
        server.gms.faults.fail(429, times=None, retry_after=800, when=of_the_index)
    server.offer(NARROW)
    report = deliver(server.recipe)
    words = {"count": "at 1 dependents", "time": "after 15 seconds", "refusal": "by an error"}
    assert report["outcome"] == "succeeded"
    assert f"cut short {words.get(bound, '')}" in report["steps"]["records"]["warnings"][0]


def test_many_breaking_changes_are_all_counted_and_hide_no_column(server, monkeypatch):
    monkeypatch.setattr("metadata_assets.engine.changes.summary.NAMED", 2)
    tables = [dataset(f"t{n}") for n in range(7)]
    server.run(WIDE, *((urn, "status", scanning.LIVE) for urn in tables))
    found = changes(server, NARROW, *((urn, "status", REMOVED) for urn in tables))
    assert found["breaking_counts"] == {"gone": 7, "dropped": 1}
    assert [it["name"] for it in found["breaking"]] == ["shop.orders", "shop.t0", "shop.t1"]
    assert "and 5 more" in invoke("changes", server.recipe).stdout


def test_a_refused_change_counts_once_it_is_stored(server):
    server.run(WIDE)
    with server.gms.faults.refuse(lambda it: it.urn in (ORDERS, OLD)):
        added = [(urn, "status", scanning.LIVE) for urn in (OLD, NEW)]
        assert changes(server, NARROW, *added)["summary"] == "1 table added"
    assert changes(server)["summary"] == "1 table added, 1 changed; `orders.discount` dropped"


@pytest.mark.parametrize("was_stored", [True, False])
def test_the_change_of_a_failed_run_is_told_once(server, monkeypatch, was_stored):
    monkeypatch.setattr("metadata_assets.engine.delivery.sender.FIRST_PAUSE_SECONDS", 0.001)
    server.sink["config"]["retry_max_times"] = 0
    server.configure()
    server.run(WIDE)
    with (
        server.gms.faults.cut(times=None, after_commit=was_stored),
        pytest.raises(TransientError),
    ):
        server.run(NARROW)
    warnings = [deliver(server.recipe)["steps"]["records"]["warnings"] for _ in range(2)]
    assert ["`shop.orders.discount` dropped" in "".join(it) for it in warnings] == [True, False]
    assert [len(run["breaking"]) for run in listed(server.recipe)] == [1, 0]


def test_a_load_is_summed_up_without_reading_it_again(server, monkeypatch):
    server.run(WIDE)
    monkeypatch.setattr(history, "net_effects", read := Mock(wraps=history.net_effects))
    found = changes(server, NARROW, *((dataset(n), "status", scanning.LIVE) for n in range(9)))
    assert found["summary"] == "9 tables added, 1 changed; `orders.discount` dropped"
    assert read.call_count == 1


def test_what_a_run_creates_and_deletes_or_changes_back_is_no_change(server):
    server.run(WIDE)
    assert changes(server, NARROW, (NEW, "status", scanning.LIVE), deletion(NEW), WIDE) is None


def test_a_copy_tells_what_it_overwrites(table, gms, copy_recipe):
    table.write(*WIDE)
    deliver(recipe := copy_recipe())
    table.write(*NARROW)
    deliver(recipe)
    assert [run["summary"] for run in listed(recipe)] == [
        "1 table changed; `orders.discount` dropped"
    ]


def test_changes_covers_a_week_of_a_folder_with_no_variable_report_or_earlier_value(
    server, monkeypatch
):
    monkeypatch.setattr("metadata_assets.state.runs.KEPT_STEPS", 1)
    server.configure(undo={"keep_days": 1})
    now = datetime.now(UTC)
    for days, record in ((100, WIDE), (8, (OLD, "status", scanning.LIVE)), (6, NARROW), (2, WIDE)):
        changes(server, record, stop_time=now - timedelta(days=days))
    with StateStore() as store:
        tidying.tidy_if_due(store, now), tidying.tidy_if_due(store, now + timedelta(days=1))
    server.recipe.write_text(server.recipe.read_text().replace(server.gms.url, "${UNSET}"))
    assert [run["summary"] for run in listed(server.folder)] == [
        "1 table changed; `orders.discount` dropped",
        "1 table changed; 1 column added",
    ]
    assert len(listed(server.recipe, "--since", "0001-01-01")) == 3
    assert "No change" in invoke("changes", server.recipe, "--since", now.isoformat()).stdout


def test_an_undo_is_listed_and_warns_of_nothing(server):
    result = server.undo(server.run(WIDE))
    assert "Breaking changes" not in result.stderr
    assert [(it["kind"], it["summary"]) for it in listed(server.recipe)] == [
        ("undo", "1 table gone"),
        ("run", "1 table added"),
    ]


@pytest.mark.parametrize("removes", [True, False])
def test_a_quarter_fewer_entities_ask_for_attention_for_a_day(scan, removes, time_machine):
    scan.configure(stateful={"enabled": removes})

    def warns(count):
        scan.offer(*(dataset(n) for n in range(count)), dataset(0), f"urn:li:query:{count}")
        return "entities, where" in "".join(deliver(scan.recipe)["steps"]["records"]["warnings"])

    assert [warns(count) for count in (10, 8, 6, 6)] == [False, False, True, False]
    [concern] = status(scan.recipe)["concerns"]
    assert concern["kind"] == "shrank" and "listed 6 entities" in concern["cause"]
    assert not warns(7) and not status(scan.recipe)["concerns"]
    assert warns(5) and status(scan.recipe)["concerns"]
    time_machine.move_to(datetime.now(UTC) + timedelta(days=1))
    assert not status(scan.recipe)["concerns"]


def test_dagster_shows_the_summary_and_both_checks(scan):
    scan.offer(ORDERS, OLD, WIDE)
    assert checks(execute(scan.recipe, "scan_run")).items() >= {
        ("breaking_changes", True),
        ("shrank", True),
    }
    scan.offer(ORDERS, NARROW)
    result = execute(scan.recipe, "scan_run")
    failed = {it.check_name: it for it in result.get_asset_check_evaluations() if not it.passed}
    assert result.success and failed.keys() == {"breaking_changes", "shrank"}
    assert {it.severity.value for it in failed.values()} == {"WARN"}
    [event] = result.get_asset_materialization_events()
    words = event.materialization.metadata["changes"].value
    assert words == "1 table changed, 1 gone; `orders.discount` dropped"
