"""A mirror finds what no message announced, deletes only what it wrote, and holds mass removal."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.engine import follow
from metadata_assets.engine.context import opened
from tests.services.gms.changelog import Version
from tests.services.topics import until
from tests.support.mirror import PROPERTIES, dataset_key, let_an_hour_pass, named, tags
from tests.support.pipeline import cli, deliver, invoke, rest, write_recipe
from tests.support.table import START, AspectTable, dataset, status

pytestmark = pytest.mark.usefixtures("no_ingestion_page")

COUNT = 100


@pytest.fixture
def copied(mirror):
    for number in range(COUNT):
        mirror.create(dataset(number), START, datasetProperties=named(0))
    # A recent row keeps the table scan's look-back from reaching the others.
    mirror.table.write(dataset(COUNT - 1), PROPERTIES, named("recent"))
    mirror.run()
    mirror.gms.requests.clear()
    return mirror


def exits(mirror, *command):
    return invoke(*command, mirror.recipe).returncode


def row_counts(mirror, urn):
    return [it["rowCount"] for it in mirror.gms.timeseries(urn, "datasetProfile")]


def backup_of(table, *where):
    return [row._asdict() for row in table.execute(table.table.select().where(*where))]


def announce_creation(mirror, urn):
    mirror.table.log.written(urn, "datasetKey", Version(json.dumps(dataset_key(urn)).encode()))


def run_with_failing_deletions(mirror, *, after_commit=False):
    deletes = lambda request: request.action == "delete"  # noqa: E731
    failing = mirror.gms.faults.fail(503, times=None, when=deletes, after_commit=after_commit)
    with failing, pytest.raises(TransientError):
        mirror.run()


def test_lost_deletions_and_rollbacks_are_carried_over_within_the_hour(copied, table, gms):
    table.write(dataset(1), PROPERTIES, named("undone"))
    copied.run()
    with table.log.losing():
        table.roll_back(dataset(1), PROPERTIES)
        table.delete(dataset(2))
        table.delete(dataset(3), PROPERTIES)
        table.delete(dataset(4))
        copied.create(dataset(4))
    copied.run()
    assert not copied.is_equal()
    let_an_hour_pass(copied.recipe)
    assert exits(copied, "run") == 0
    copied.assert_equal()
    let_an_hour_pass(copied.recipe)
    gms.requests.clear()
    assert copied.run()["changes"]["source"]["num_keys_compared"] == len(table.current)
    assert not [it for it in gms.requests if not it.path.startswith(("/config", "/schema-reg"))]


def test_a_comparison_under_a_clock_that_was_ahead_delays_no_other(copied, table):
    let_an_hour_pass(copied.recipe, hours=-24)
    with table.log.losing():
        table.delete(dataset(2))
    copied.run()
    copied.assert_equal()


def test_an_entity_that_is_back_after_a_lost_deletion_has_only_its_new_profiles(copied, table):
    copied.profile(dataset(1), 1)
    copied.profile(dataset(2), 1)
    copied.run()
    with table.log.losing():
        table.delete(dataset(1))
    copied.create(dataset(1))
    copied.create(dataset("new"))
    copied.profile(dataset(1), 2)
    figures = copied.run()["changes"]["source"]
    assert figures["num_deleted_entities"] == 1
    copied.assert_equal()
    assert exits(copied, "verify") == 0
    assert [row_counts(copied, dataset(number)) for number in (1, 2)] == [[2], [1]]


@pytest.mark.parametrize("found_by", ["comparison", "another message", "its creation"])
@pytest.mark.parametrize("was_deleted_before", [False, True])
def test_verify_expects_no_profile_that_went_with_a_lost_deletion(
    copied, table, found_by, was_deleted_before
):
    urn = dataset(1)
    copied.profile(urn, 0)
    copied.run()
    if was_deleted_before:
        table.delete(urn)
        copied.create(urn)
        copied.run()
    copied.profile(urn, 1)
    copied.run()
    if found_by == "another message":
        table.write(urn, PROPERTIES, named("last"))
    with table.log.losing():
        table.delete(urn)
    if found_by == "comparison":
        let_an_hour_pass(copied.recipe)
    copied.run()
    copied.create(urn)
    copied.profile(urn, 2)
    copied.run()
    assert exits(copied, "verify") == 0
    assert row_counts(copied, urn) == [2]


@pytest.mark.parametrize("found_by", ["comparison", "another message", "its creation"])
def test_a_profile_that_overtakes_a_creation_is_sent_after_a_lost_deletion(copied, table, found_by):
    urn = dataset(1)
    if found_by == "another message":
        table.write(urn, PROPERTIES, named("last"))
    with table.log.losing():
        table.delete(urn)
    copied.profile(urn, 1)
    if found_by == "comparison":
        let_an_hour_pass(copied.recipe)
    if found_by != "its creation":
        copied.run()
    copied.create(urn)
    copied.run()
    assert row_counts(copied, urn) == [1]


def test_a_profile_that_overtakes_a_creation_is_sent_after_a_held_deletion(copied, table, gms):
    for number in range(COUNT // 2):
        table.delete(dataset(number))
    assert exits(copied, "run") == 1
    urn = next(urn for urn in map(dataset, range(COUNT)) if urn in gms.entities)
    copied.profile(urn, 1)
    assert exits(copied, "run", "--force") == 0
    copied.create(urn)
    copied.run()
    assert row_counts(copied, urn) == [1]


def assert_verify_finds_a_dropped_profile(mirror, urn):
    with mirror.gms.faults.discard(lambda it: it.aspect == "datasetProfile"):
        mirror.configure({"confirm": False})
        mirror.run()
    assert exits(mirror, "verify") == 1
    assert exits(mirror, "verify", "--repair") == 0
    assert row_counts(mirror, urn) == [1]


def test_verify_finds_a_profile_that_went_because_its_creation_was_announced_late(copied, table):
    urn = dataset(1)
    with table.log.losing():
        table.delete(urn)
        copied.create(urn)
    time.sleep(0.01)  # A value with the creation's own millisecond counts as deleted.
    copied.profile(urn, 1)
    copied.run()
    announce_creation(copied, urn)
    copied.run()
    assert [exits(copied, "verify"), exits(copied, "verify", "--repair")] == [1, 0]
    assert row_counts(copied, urn) == [1]


def test_a_profile_that_overtakes_a_creation_is_expected_after_an_edit_and_a_deletion(
    copied, table
):
    copied.configure(commit_state_interval=1)  # The edit is read without the deletion.
    table.write(dataset(1), PROPERTIES, named("last"))
    table.delete(dataset(1))
    time.sleep(0.01)  # A value with the deletion's own millisecond counts as deleted.
    copied.profile(dataset(1), 1)
    copied.run()
    copied.create(dataset(1))
    assert_verify_finds_a_dropped_profile(copied, dataset(1))


def test_a_profile_that_overtakes_a_creation_is_expected_though_a_replica_lags(copied, table):
    copied.profile(dataset("new"), 1)
    copied.create(dataset("new"))
    of_new = table.table.c.urn == dataset("new")
    rows = backup_of(table, of_new)
    table.execute(table.table.delete().where(of_new))
    copied.run()
    table.execute(table.table.insert(), rows)
    assert_verify_finds_a_dropped_profile(copied, dataset("new"))


def test_every_database_computes_our_digest(database, gms, tmp_path):
    table = AspectTable(database)
    table.insert((dataset(n), PROPERTIES, named(f"bücher 😀 {n}"), START) for n in range(3))
    recipe = write_recipe(tmp_path, table.source(mirror=True), rest(gms))
    deliver(recipe)
    table.delete(dataset(0))
    figures = deliver(recipe)["steps"]["versioned_aspects"]["source"]
    assert (figures["num_keys_compared"], figures["num_unannounced_changes"]) == (2, 1)
    assert gms.entities == {dataset(1), dataset(2)}


def test_a_kill_while_healing_loses_nothing(copied, table, gms):
    table.write(dataset(1), PROPERTIES, named("undone"))
    copied.run()
    with table.log.losing():
        table.roll_back(dataset(1), PROPERTIES)
    let_an_hour_pass(copied.recipe)
    with gms.faults.fail(503, times=None), pytest.raises(TransientError):
        copied.run()
    copied.run()
    copied.assert_equal()


@pytest.mark.parametrize("found_by", ["another message", "its creation"])
def test_a_kill_before_a_lost_deletion_is_stored_leaves_nothing_of_it(copied, table, gms, found_by):
    urn = dataset(1)
    copied.profile(urn, 1)
    copied.run()
    table.write(urn, "globalTags", tags("Last"))
    if found_by == "its creation":
        copied.run()
    with table.log.losing():
        table.delete(urn)
    if found_by == "its creation":
        copied.create(urn)
    run_with_failing_deletions(copied)
    if found_by == "another message":
        copied.create(urn)
    copied.profile(urn, 2)
    copied.run()
    copied.assert_equal()
    assert row_counts(copied, urn) == [2]


def test_the_targets_own_entities_and_edits_stay_after_a_loss(copied, table, gms):
    gms.put(dataset("own"), "status", status("own"))
    gms.put(dataset(1), "globalTags", tags("ByHand"))
    gms.put(dataset(2), PROPERTIES, named("edited"))
    copied.create(dataset("own"))
    table.delete(dataset("own"))
    table.delete(dataset(3))
    table.write(dataset(4), PROPERTIES, named("unread"))
    copied.changes.add(b"junk")
    before, plan = dict(gms.aspects), json.loads(invoke("plan", copied.recipe, "--json").stdout)
    assert exits(copied, "run") == 0
    changed = {key[0] for key in before if gms.aspects.get(key) != before[key]}
    assert changed == {it["urn"] for it in plan["changes"]} == {dataset(3), dataset(4)}


@pytest.mark.parametrize("messages", ["deletions", "edits", "none"])
def test_an_emptied_source_is_held_at_the_limit(copied, table, gms, messages):
    if messages == "edits":
        table.restore_indexes()
    for number in range(COUNT) if messages == "deletions" else ():
        table.delete(dataset(number), PROPERTIES)
    table.execute(table.table.delete())
    if messages == "none":
        let_an_hour_pass(copied.recipe)
    assert [exits(copied, it) for it in ("run", "run", "status")] == [1, 1, 1]
    left = COUNT if messages == "none" else COUNT - 20
    assert len(gms.entities) == left
    assert len(json.loads(invoke("plan", copied.recipe, "--json").stdout)["held"]) == left
    assert [exits(copied, "run", "--force"), exits(copied, "status")] == [0, 0]
    assert not gms.entities


def test_held_deletions_are_dropped_when_the_source_is_back(copied, table, gms):
    rows = backup_of(table)
    table.execute(table.table.delete())
    let_an_hour_pass(copied.recipe)
    assert exits(copied, "run") == 1
    table.execute(table.table.insert(), rows)
    assert [exits(copied, "run", "--force"), exits(copied, "status")] == [0, 0]
    assert len(gms.entities) == COUNT


@pytest.mark.parametrize("is_back", ["in the same run", "in a later run"])
def test_an_entity_that_is_back_while_its_deletion_is_held_leaves_no_aspect_unnoticed(
    copied, table, is_back
):
    urn = dataset(50)
    for number in range(20):
        table.delete(dataset(number))
    copied.profile(urn, 1)
    assert exits(copied, "run") == 0
    table.delete(urn)
    if is_back == "in a later run":
        assert exits(copied, "run") == 1
    copied.create(urn)
    result = invoke("run", copied.recipe)
    assert (result.returncode, exits(copied, "status")) == (1, 1)
    assert "Removals held: 1." in result.stderr and "timeseries values" in result.stderr
    assert exits(copied, "run", "--force") == 0
    copied.assert_equal()
    assert_a_repeated_creation_message_deletes_nothing(copied, urn)
    assert row_counts(copied, urn) == [1]


def assert_a_repeated_creation_message_deletes_nothing(mirror, urn):
    mirror.gms.put(urn, "globalTags", tags("ByHand"))
    announce_creation(mirror, urn)
    assert exits(mirror, "run") == 0
    assert (urn, "globalTags") in mirror.gms.aspects


def test_failed_deletions_that_are_then_held_leave_no_aspect_unnoticed(copied, table):
    for number in range(15):
        table.delete(dataset(number))
    run_with_failing_deletions(copied)
    for number in range(15):
        copied.create(dataset(number))
    assert [exits(copied, "run"), exits(copied, "run", "--force")] == [1, 0]
    copied.assert_equal()


@pytest.mark.parametrize("was_stored", [False, True])
def test_an_entity_that_is_restored_after_a_failed_deletion_is_whole_and_stays(
    copied, table, was_stored
):
    urn = dataset(1)
    table.write(urn, PROPERTIES, named("last"))
    rows = backup_of(table, table.table.c.urn == urn)
    with table.log.losing():
        table.delete(urn)
    run_with_failing_deletions(copied, after_commit=was_stored)
    table.execute(table.table.insert(), rows)
    copied.run()
    copied.assert_equal()
    assert_a_repeated_creation_message_deletes_nothing(copied, urn)


def test_a_failed_deletion_is_not_repeated_once_its_own_message_has_been_read(copied, table, gms):
    urn = dataset(1)
    copied.configure(commit_state_interval=1)  # The edit is read without the deletion.
    table.write(urn, PROPERTIES, named("last"))
    table.delete(urn)
    run_with_failing_deletions(copied)
    copied.configure()
    copied.run()
    gms.put(urn, "globalTags", tags("ByHand"))
    copied.create(urn)
    copied.run()
    assert (urn, "globalTags") in gms.aspects


@pytest.mark.parametrize("has_log", [True, False])
@pytest.mark.parametrize("aspect", [None, PROPERTIES], ids=["entity", "aspect"])
def test_what_is_restored_after_its_deletion_is_copied_again(copied, table, has_log, aspect):
    if not has_log:
        copied.configure(kafka_connection=None)
    rows = backup_of(table)
    table.delete(dataset(1), aspect)
    copied.run()
    table.execute(table.table.delete())
    table.execute(table.table.insert(), rows)
    let_an_hour_pass(copied.recipe)
    copied.run()
    copied.assert_equal()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_entities_that_are_restored_as_soft_deleted_do_not_show(
    request, monkeypatch, mirror, store
):
    table = mirror.table
    if store == "postgres":
        url = request.getfixturevalue(store).create_database().url
        monkeypatch.setenv("METADATA_ASSETS_STATE_URL", url)
    mirror.create(dataset("live"))
    for number in range(30):
        mirror.create(dataset(number), START, status={"removed": True})
    mirror.run()
    rows = backup_of(table, table.table.c.urn != dataset("live"))
    for number in range(30):
        table.delete(dataset(number))
    mirror.run()
    table.execute(table.table.insert(), rows)
    let_an_hour_pass(mirror.recipe)
    assert exits(mirror, "run") == 0
    mirror.assert_equal()


def test_a_comparison_copies_nothing_from_before_the_time_of_a_reset(mirror, gms):
    mirror.create(dataset("old"), START)
    mirror.create(dataset("recent"))
    assert exits(mirror, "state", "reset", "--to", "2025-01-01T00:00:00Z") == 0
    for _ in range(2):
        mirror.run()
        let_an_hour_pass(mirror.recipe)
    assert gms.entities == {dataset("recent")}


def test_what_the_target_gets_after_a_deletion_is_its_own(copied, table, gms):
    table.delete(dataset(1))
    copied.run()
    gms.put(dataset(1), "status", status("own"))
    copied.create(dataset(1), START)
    table.delete(dataset(1))
    copied.run()
    assert dataset(1) in gms.entities


def test_a_comparison_does_not_report_an_unparsable_row_again(mirror, table):
    mirror.configure(commit_with_parse_errors=True)
    table.insert([(dataset(1), PROPERTIES, "{", START)])
    mirror.create(dataset(2))
    assert exits(mirror, "run") == 1
    assert invoke("dead-letters", "drop", mirror.recipe, "--all").returncode == 0
    let_an_hour_pass(mirror.recipe)
    assert exits(mirror, "run") == 0


def test_a_source_that_is_restored_after_an_interrupted_approval_is_copied_again(
    copied, table, gms
):
    rows = backup_of(table)
    table.execute(table.table.delete())
    let_an_hour_pass(copied.recipe)
    assert exits(copied, "run") == 1
    late = lambda request: request.action == "delete" and len(gms.entities) < 90  # noqa: E731
    with gms.faults.fail(503, times=None, when=late):
        assert exits(copied, "run", "--force") == 1
    table.execute(table.table.insert(), rows)
    assert exits(copied, "run") == 0
    copied.assert_equal()


def test_restored_indexes_delete_no_entity_that_was_created_again(copied, table, gms):
    urn = dataset(1)
    with table.log.losing():
        table.delete(urn)
        copied.create(urn)
    let_an_hour_pass(copied.recipe)
    copied.run()
    gms.put(urn, "globalTags", tags("ByHand"))
    table.restore_indexes()
    copied.run()
    assert (urn, "globalTags") in gms.aspects


def test_restored_indexes_hide_no_later_deletion_of_an_entity_that_was_held(copied, table):
    urn, rows = dataset(1), backup_of(table)
    copied.profile(urn, 1)
    copied.run()
    table.execute(table.table.delete())
    let_an_hour_pass(copied.recipe)
    assert exits(copied, "run") == 1
    table.execute(table.table.insert(), rows)
    table.restore_indexes()
    copied.run()
    with table.log.losing():
        table.delete(urn)
    copied.create(urn)
    copied.run()
    assert row_counts(copied, urn) == []


def test_the_clean_up_of_soft_deleted_entities_has_no_limit(copied, table):
    for number in range(COUNT // 2):
        table.write(dataset(number), "status", {"removed": True})
    assert exits(copied, "run") == 0
    for number in range(COUNT // 2):
        table.delete(dataset(number))
    assert exits(copied, "run") == 0
    copied.assert_equal()


def test_soft_deletions_past_the_limit_are_held(copied, table, gms):
    for number in range(COUNT):
        table.write(dataset(number), "status", {"removed": True})
    assert exits(copied, "run") == 1
    assert sum(it.get("removed") is True for it in gms.aspects.values()) == 75
    assert exits(copied, "run", "--force") == 0
    copied.assert_equal()


def test_a_mirror_without_an_inventory_adopts_what_both_sides_hold(copied, table, gms):
    gms.put(dataset("own"), "status", status("own"))
    with opened(copied.recipe) as run:
        inventory = run.state.inventory(run.pipeline.target.identity)
        inventory.forget_entities(map(dataset, range(COUNT)))
        with inventory.changing_summary() as summary:
            summary.covers_first_copy, summary.sizes = False, []
    table.delete(dataset(1))
    assert copied.run()["changes"]["sink"]["total_records_written"] == 1
    with table.log.losing():
        table.delete(dataset(2))
    let_an_hour_pass(copied.recipe)
    copied.run()
    assert gms.entities == {*map(dataset, ["own", 0, *range(3, COUNT)])}


def test_follow_holds_deletions_while_edits_flow_and_force_applies_them(copied, table, gms):
    stop = threading.Event()
    with opened(copied.recipe) as run, ThreadPoolExecutor() as pool:
        following = pool.submit(follow.follow, run, stop, lambda report: None)
        try:
            for number in range(COUNT // 2):
                table.delete(dataset(number))
            table.write(dataset(99), PROPERTIES, named("flows"))
            until(lambda: gms.aspects[dataset(99), PROPERTIES] == named("flows"))
            until(lambda: "Removals held: 30" in cli("status", copied.recipe).stdout)
            assert len(gms.entities) == COUNT - 20
            assert cli("run", copied.recipe, "--force").returncode == 0
            copied.assert_equal()
        finally:
            stop.set()
        assert following.result().outcome == "succeeded"
