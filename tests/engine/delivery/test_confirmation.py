"""A record counts as written only once the target has stored it."""

import json
import threading
import time
from types import SimpleNamespace

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.delivery import confirm, queue
from tests.services.topics import last_step, profile
from tests.support.pipeline import deliver, invoke, letters, rest, write_recipe
from tests.support.records import add_tag, statuses, step_of, tags
from tests.support.table import AspectTable, dataset, status

pytestmark = pytest.mark.slow

QUEUED = {"mode": "ASYNC_BATCH"}
INVALID = {"removed": "perhaps"}
ODD_TAG = "urn:li:tag:PII (high)"


def test_one_invalid_record_in_3000_costs_one(tmp_path, table, gms, any_sink):
    table.fill(3000)
    table.write(dataset(1500), "status", INVALID)
    recipe = write_recipe(tmp_path, table.source(), any_sink)
    result = invoke("run", recipe, "--report-to", report := tmp_path / "report.json")
    assert (result.returncode, len(gms.aspects)) == (1, 2999)
    assert [letter["urn"] for letter in letters(recipe)] == [dataset(1500)]
    sink = step_of(json.loads(report.read_text()))["sink"]
    assert (sink["total_records_written"], sink["unconfirmed"]) == (2999, 0)
    failed = len(gms.backlog.failed)
    assert deliver(recipe)["outcome"] == "incomplete"
    assert len(gms.backlog.failed) == failed, "A retry must not cost another poll."


def test_it_holds_for_a_source_that_cannot_be_asked_again(gms, file_recipe, any_sink):
    bad = Proposal.of(dataset("bad"), "status", INVALID)
    deliver(recipe := file_recipe(*statuses(20), bad, sink=any_sink))
    assert (len(gms.aspects), [it["urn"] for it in letters(recipe)]) == (20, [bad.urn])


@pytest.mark.parametrize("strict", [True, False])
def test_a_urn_that_only_a_lenient_server_takes(gms, file_recipe, any_sink, strict):
    gms.strict_urns = strict
    tag = Proposal.of(ODD_TAG, "tagProperties", {"name": "PII"})
    deliver(recipe := file_recipe(tag, *statuses(2), sink=any_sink))
    assert (tag.key in gms.aspects, len(gms.aspects)) == (not strict, 3 - strict)
    assert ["STRICT_URN" in letter["reason"] for letter in letters(recipe)] == [True] * strict


def test_such_a_urn_is_unconfirmed_where_the_token_may_not_read(gms, file_recipe):
    gms.faults.fail(403, times=None, when=lambda request: "batchGet" in request.path)
    step = last_step(file_recipe(Proposal.of(ODD_TAG, "tagProperties", {"name": "PII"})))
    assert (step["sink"]["total_records_written"], step["sink"]["unconfirmed"]) == (0, 1)
    assert "403" in step["failed_checks"]["confirmed"]


@pytest.mark.parametrize("visible", [True, False])
@pytest.mark.usefixtures("no_ingestion_page")
def test_a_backlog_is_waited_for_and_not_sent_twice(table, gms, copy_recipe, visible):
    if not visible:
        gms.privileges.deny("read the backlog")
    table.fill(50)
    gms.backlog.hold()
    threading.Timer(0.7, gms.backlog.release).start()
    patience = {"verification": {"wait_seconds": 0 if visible else 60}}
    assert deliver(copy_recipe(QUEUED, patience))["outcome"] == "succeeded"
    assert gms.aspects == table.current
    assert (len(gms.proposals), all(it.is_async for it in gms.writes)) == (50, True)


@pytest.mark.parametrize("next_mode", [QUEUED, {}])
def test_what_a_stopped_run_left_in_the_queue_is_confirmed_by_the_next(
    table, gms, copy_recipe, monkeypatch, next_mode
):
    monkeypatch.setattr(confirm, "STALLED_SECONDS", 0.1)
    table.fill(30)
    table.write(dataset(7), "status", INVALID)
    gms.backlog.hold()
    with pytest.raises(TransientError, match="30 records wait there"):
        deliver(copy_recipe(QUEUED, lookback_seconds=0))
    gms.backlog.step(30)
    gms.backlog.release()
    assert gms.aspects == {}
    step = step_of(deliver(recipe := copy_recipe(next_mode, lookback_seconds=0)))
    assert step["source"]["num_database_aspects_ingested"] == 0
    assert (len(gms.aspects), len(letters(recipe))) == (29, 1)


def test_the_next_run_does_not_overtake_what_was_left_in_the_queue(gms, file_recipe, monkeypatch):
    gms.backlog.hold()
    with monkeypatch.context() as patched, pytest.raises(TransientError):
        patched.setattr(confirm, "STALLED_SECONDS", 0.1)
        deliver(file_recipe(tags("old"), sink=rest(gms, **QUEUED)))
    threading.Timer(1, gms.backlog.release).start()
    deliver(file_recipe(tags("new")))
    assert (len(gms.backlog), gms.aspects[tags().key]) == (0, tags("new").json())


def test_a_lost_value_is_not_resent_over_the_letter_of_a_newer_one(gms, file_recipe):
    def has_new(request):
        return any(proposal.value == tags("new").json() for proposal in request.proposals)

    gms.faults.discard(lambda proposal: True, times=1)
    gms.faults.fail(422, times=None, when=has_new)
    deliver(recipe := file_recipe(tags("old"), tags("new"), sink=rest(gms, **QUEUED)))
    assert [json.loads(letter["value"]) for letter in letters(recipe)] == [tags("new").json()]


def test_an_edit_made_on_the_target_since_is_not_undone(table, gms, copy_recipe, monkeypatch):
    monkeypatch.setattr(confirm, "STALLED_SECONDS", 0.1)
    table.fill(2)
    gms.backlog.hold()
    with pytest.raises(TransientError):
        deliver(recipe := copy_recipe(QUEUED, lookback_seconds=0))
    gms.backlog.step(2)
    gms.backlog.release()
    gms.put(dataset(0), "status", status("edited"), {"lastObserved": int(time.time() * 1000) + 1})
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects[dataset(0), "status"] == status("edited")


@pytest.mark.parametrize("dropped", [None, "UPSERT", "PATCH"])
@pytest.mark.usefixtures("no_ingestion_page")
def test_a_value_and_its_patches_are_confirmed_together(gms, file_recipe, dropped):
    gms.backlog.poll_size = 1
    gms.faults.discard(lambda proposal: proposal.change_type == dropped, times=1)
    changes = [tags("a"), add_tag("b"), add_tag("c")]
    step = step_of(deliver(file_recipe(*changes, sink=rest(gms, **QUEUED))))
    assert gms.aspects[changes[0].key] == tags("a", "b", "c").json()
    assert step["sink"].get("records_lost_in_queue", 0) == (3 if dropped else 0)
    assert step["sink"]["total_records_written"] == 3


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_value_that_a_newer_one_replaced_is_not_resent(gms, file_recipe):
    deliver(file_recipe(tags("old"), tags("new"), sink=rest(gms, **QUEUED)))
    assert (gms.aspects[tags().key], len(gms.proposals)) == (tags("new").json(), 2)


def test_a_deletion_waits_for_its_entitys_queued_writes(gms, file_recipe):
    gms.backlog.delay = 0.3
    deletion = Proposal(dataset(0), "datasetKey", change_type="DELETE")
    deliver(file_recipe(*statuses(2), deletion, sink=rest(gms, **QUEUED)))
    assert (len(gms.backlog), gms.entities) == (0, {dataset(1)})


def test_a_long_step_confirms_as_it_goes(table, gms, copy_recipe, monkeypatch):
    monkeypatch.setattr(queue, "MAX_UNCONFIRMED_BYTES", 10_000)
    table.fill(100)
    deliver(copy_recipe(QUEUED, commit_state_interval=30))
    first_read = next(it.time for it in gms.requests if "batchGet" in it.path)
    assert first_read < gms.writes[-1].time
    assert gms.aspects == table.current


def test_with_confirm_off_nothing_is_read_and_nothing_counts_as_written(table, gms, copy_recipe):
    table.fill(5)
    step = last_step(copy_recipe(QUEUED | {"confirm": False}, top={"undo": {"enabled": False}}))
    assert (step["sink"]["total_records_written"], step["sink"]["unconfirmed"]) == (0, 5)
    assert (step["warnings"], [it for it in gms.requests if "batchGet" in it.path]) == ([], [])


def test_a_target_that_cannot_be_read_gives_a_warning(inbox, file_recipe):
    recipe = file_recipe(*statuses(5), sink=inbox.sink(), undo={"enabled": False})
    step = last_step(recipe)
    assert (step["sink"]["total_records_written"], step["sink"]["unconfirmed"]) == (0, 5)
    assert (step["outcome"], len(step["warnings"])) == ("succeeded", 1)
    assert "`datahub_api`" in step["failed_checks"]["confirmed"]
    assert "will count as unconfirmed" in invoke("check", recipe).stdout


def test_only_the_types_that_cannot_be_read_are_unconfirmed(gms, file_recipe):
    gms.faults.fail(403, times=None, when=lambda request: "/tag/batchGet" in request.path)
    tag = Proposal.of("urn:li:tag:a", "tagProperties", {"name": "a"})
    sink = last_step(file_recipe(tag, *statuses(3), sink=rest(gms, **QUEUED)))["sink"]
    assert (sink["total_records_written"], sink["unconfirmed"]) == (3, 1)


@pytest.mark.usefixtures("no_ingestion_page")
def test_the_kafka_sink_resends_through_datahub_api(gms, inbox, file_recipe):
    gms.consume(inbox)
    bad = Proposal.of(dataset("bad"), "status", INVALID)
    recipe = file_recipe(*statuses(9), bad, sink=inbox.sink(), datahub_api={"server": gms.url})
    deliver(recipe)
    assert (len(gms.aspects), len(letters(recipe)), len(inbox.messages())) == (9, 1, 10)


@pytest.fixture
def by_database(tmp_path, gms, inbox):
    """A recipe's keys for a target that is written by Kafka, and read only through its database."""
    gms.consume(inbox)
    (folder := tmp_path / "target").mkdir()
    database = AspectTable.in_sqlite(folder)
    settings = {"database_connection": database.database.connection, "wait_seconds": 0}
    gms.store.log = SimpleNamespace(  # Keeps that database equal to the server's store.
        written=lambda urn, aspect, *_: database.write(urn, aspect, gms.store.value(urn, aspect)),
        unchanged=lambda *_: None,
    )
    return {"sink": inbox.sink(), "verification": settings}


def test_with_only_the_targets_database_the_culprit_is_found_on_the_topic(
    gms, file_recipe, by_database
):
    bad = Proposal.of(dataset("bad"), "status", INVALID)
    deliver(recipe := file_recipe(*statuses(3), bad, **by_database))
    [letter] = letters(recipe)
    assert (len(gms.aspects), letter["urn"]) == (3, bad.urn)
    assert "FailedMetadataChangeProposal_v1" in letter["reason"]


def test_a_dropped_value_that_only_adds_a_field_is_not_taken_for_stored(
    gms, file_recipe, by_database
):
    old = Proposal.of(dataset(0), "datasetProperties", {"name": "a"})
    deliver(file_recipe(old, **by_database))
    step = last_step(file_recipe(old.with_value({"name": "a", "description": 7}), **by_database))
    assert gms.aspects[old.key] == old.json()
    assert (step["sink"]["total_records_written"], step["sink"]["unconfirmed"]) == (0, 1)
    assert "confirmed" in step["failed_checks"]


@pytest.mark.parametrize("settings", [QUEUED, {}])
def test_a_timeseries_value_that_is_never_indexed_is_a_dead_letter(gms, file_recipe, settings):
    values = [profile(1), profile(2) | {"rowCount": "many"}]
    records = [Proposal.of(dataset(0), "datasetProfile", value) for value in values]
    step = step_of(deliver(recipe := file_recipe(*records, sink=rest(gms, **settings))))
    assert gms.timeseries(dataset(0), "datasetProfile") == values[:1]
    assert [json.loads(letter["value"]) for letter in letters(recipe)] == values[1:]
    assert step["sink"]["total_records_written"] == 1
