"""A server's 200 is not taken on trust, and its silence is not taken for a refusal."""

import time
from itertools import count

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.delivery import late_writes
from metadata_assets.transformers.fields import TAGS
from tests.services.gms import GMS
from tests.services.topics import change_log, profile, until
from tests.support.patch_cases import patch_record
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe
from tests.support.records import statuses, step_of, tags
from tests.support.table import START, dataset, definition, status

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]

KEY = (dataset(0), "status")
DELETION = Proposal(dataset(0), "datasetKey", change_type="DELETE")
AT_ONCE = {"verification": {"wait_seconds": 0}}


def after_the_write(gms, action):
    return gms.faults.delay(lambda _: action() or 0, times=1, after_commit=True)


def some_writes(first, last):
    numbers = count()
    return lambda request: request.is_write and first <= next(numbers) <= last


@pytest.mark.parametrize("undo", [{}, {"enabled": False}])
def test_a_read_only_server_fails_the_run_and_the_checkpoint_stays(table, gms, copy_recipe, undo):
    table.fill(3)
    recipe = copy_recipe(top={"undo": undo}, lookback_seconds=0)
    with gms.faults.read_only():
        result = invoke("run", recipe)
    assert (result.returncode, "Stored" in result.stdout, letters(recipe)) == (1, False, [])
    assert "stores nothing" in result.stderr
    assert (deliver(recipe)["outcome"], gms.aspects) == ("succeeded", table.current)


def test_a_read_only_spell_in_the_middle_of_a_run_costs_nothing(table, gms, copy_recipe):
    table.fill(60)
    gms.faults.read_only(when=some_writes(2, 5))
    step = step_of(deliver(copy_recipe({"max_per_batch": 10, "max_threads": 1})))
    assert (step["outcome"], step["sink"]["total_records_written"]) == ("succeeded", 60)
    assert gms.aspects == table.current


@pytest.mark.parametrize("new", [{"name": "b"}, {"name": "a", "description": "added"}])
def test_unchanged_records_do_not_hide_a_dropped_change(gms, file_recipe, new):
    old, sink = (
        Proposal.of(dataset(0), "datasetProperties", {"name": "a"}),
        rest(gms, max_threads=1),
    )
    deliver(file_recipe(old, *statuses(5), sink=sink))
    with gms.faults.read_only(), pytest.raises(TransientError, match="stores nothing"):
        deliver(file_recipe(old.with_value(new), *statuses(5), sink=sink))


@pytest.mark.parametrize("mode", ["SYNC", "ASYNC_BATCH"])
def test_a_stamp_in_the_future_does_not_hide_a_dropped_change(gms, file_recipe, mode):
    gms.put(dataset(0), "status", status("old"), {"lastObserved": int(time.time() + 3600) * 1000})
    recipe = file_recipe(
        Proposal.of(dataset(0), "status", status("new")), sink=rest(gms, mode=mode)
    )
    with gms.faults.read_only():
        assert invoke("run", recipe).returncode == 1


def test_an_equal_stamp_does_not_hide_a_dropped_change(gms, file_recipe):
    """As when someone edits a value in an exported file."""
    old, new = (Proposal.of(dataset(0), "status", status(it)) for it in ("old", "new"))
    old.system_metadata = new.system_metadata = b'{"lastObserved": 5000, "runId": "export"}'
    deliver(file_recipe(old))
    with gms.faults.read_only(), pytest.raises(TransientError, match="stores nothing"):
        deliver(file_recipe(new))


def test_a_deletion_that_a_read_only_server_ignores_fails_the_run(gms, file_recipe):
    deliver(file_recipe(*statuses(1)))
    with gms.faults.read_only(), pytest.raises(TransientError, match="stores nothing"):
        deliver(file_recipe(DELETION))


def test_a_retry_against_a_read_only_server_keeps_its_letter(gms, file_recipe):
    with gms.faults.refuse(lambda proposal: proposal.urn == dataset(0)):
        deliver(recipe := file_recipe(*statuses(2)))
    with gms.faults.read_only():
        assert invoke("dead-letters", "retry", recipe).returncode == 1
    assert [letter["urn"] for letter in letters(recipe)] == [dataset(0)]


def test_timeseries_values_hold_the_checkpoint_until_they_are_indexed(tmp_path, log, gms):
    log.add(*(change_log(n, urn=dataset(0)) for n in range(30)))
    recipe = write_recipe(tmp_path, log.source(), rest(gms, max_per_batch=5), **AT_ONCE)
    with gms.faults.read_only(), pytest.raises(TransientError, match="stores nothing"):
        deliver(recipe)
    assert letters(recipe) == []
    with gms.faults.read_only(when=some_writes(1, 2)):
        step = step_of(deliver(recipe))
    assert (step["outcome"], step["sink"]["total_records_written"]) == ("succeeded", 30)
    assert gms.timeseries(dataset(0), "datasetProfile") == [profile(n) for n in range(30)]


def test_one_record_of_each_request_is_read(gms, file_recipe):
    sink = rest(gms, max_threads=1)
    deliver(file_recipe(*statuses(300), sink=sink, undo={"enabled": False}))
    asked = [len(it.json()) for it in gms.requests if "batchGet" in it.path]
    assert asked == [1] * len(gms.writes)


def test_a_sample_that_someone_has_changed_since_is_left(gms, file_recipe):
    after_the_write(gms, lambda: gms.put(*KEY, status("edited")))
    assert deliver(file_recipe(*statuses(1)))["outcome"] == "succeeded"
    assert (gms.aspects[KEY], len(gms.writes)) == (status("edited"), 1)


def test_a_sample_that_someone_has_deleted_since_is_no_failure(gms, file_recipe):
    after_the_write(gms, lambda: gms.remove(dataset(0)))
    assert deliver(file_recipe(*statuses(1)))["outcome"] == "succeeded"


def test_a_sample_that_the_server_trimmed_counts_as_stored(gms, file_recipe):
    record = Proposal.of(*KEY, {"removed": False, "ofANewerModel": 1})
    for _ in range(2):
        assert step_of(deliver(file_recipe(record)))["sink"]["total_records_written"] == 1
    assert (gms.aspects[KEY], len(gms.writes)) == ({"removed": False}, 2)


def test_with_a_token_that_may_not_read_the_records_are_only_sent(gms, file_recipe):
    gms.faults.fail(403, times=None, when=lambda request: "batchGet" in request.path)
    result = invoke("run", file_recipe(*statuses(3)))
    assert (result.returncode, len(gms.aspects)) == (0, 3)
    assert ("Sent 3 records" in result.stdout, "Stored" in result.stdout) == (True, False)


def test_a_lost_queued_patch_is_not_confirmed_by_the_stamp_of_the_one_before(gms, file_recipe):
    patches = [patch_record(*tags().key, TAGS.patch(tags(name).json())) for name in "ab"]
    gms.backlog.poll_size, gms.backlog.delay = 1, 0.3
    gms.faults.discard(lambda proposal: b"tag:b" in proposal.raw, times=1)
    deliver(file_recipe(*patches, sink=rest(gms, mode="ASYNC_BATCH")))
    assert gms.aspects[tags().key] == tags("a", "b").json()
    assert gms.system_metadata(*tags().key)["runId"] == "no-run-id-provided"


def test_a_soft_deleted_property_does_not_spoil_later_runs_of_an_api_copy(
    tmp_path, gms, monkeypatch
):
    monkeypatch.setattr("metadata_assets.sources.datahub.api._OTHER_TYPES", [])
    urn = "urn:li:structuredProperty:tier"
    with GMS() as origin:
        origin.put(urn, "propertyDefinition", definition("tier"))
        origin.put(urn, "status", {"removed": True})
        quick = {"structured_properties_template_cache_invalidation_interval": 0}
        block = source("datahub", pull_from_datahub_api=True, **quick)
        recipe = write_recipe(tmp_path, block, rest(gms), datahub_api={"server": origin.url})
        assert [deliver(recipe)["outcome"] for _ in range(2)] == ["succeeded"] * 2
        assert gms.aspects == origin.aspects


def land(gms, held):
    """Lets the write go on that the client has given up on."""
    held.release()
    until(lambda: all(request.status for request in gms.writes))


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ([tags("old")], [tags("new")]),
        ([tags("old")], [DELETION]),
        ([tags("old")], [DELETION, *statuses(1)]),
        ([DELETION], [tags("new"), *statuses(1)]),
    ],
    ids=["a value", "a deletion", "a new entity", "a late deletion"],
)
def test_the_next_run_puts_right_what_a_late_write_did(gms, file_recipe, older, newer):
    sink = rest(gms, timeout_sec=0.5)
    held = gms.faults.hold(times=1)
    deliver(file_recipe(*older, sink=sink))
    deliver(file_recipe(*newer, sink=sink))
    right = gms.aspects
    land(gms, held)
    assert gms.aspects != right
    assert (deliver(file_recipe(sink=sink))["outcome"], gms.aspects) == ("succeeded", right)
    gms.requests.clear()
    deliver(file_recipe(sink=sink))
    assert gms.writes == []


def test_a_run_that_overtook_an_unanswered_write_waits_for_it(table, gms, copy_recipe):
    table.write(*KEY, status("old"), at=START)
    held = gms.faults.hold(times=1)
    deliver(copy_recipe({"timeout_sec": 0.5}))
    table.write(*KEY, status("new"))
    after_the_write(gms, lambda: held.release() or time.sleep(0.1))
    deliver(copy_recipe(top={"verification": {"wait_seconds": 2}}))
    assert gms.history(*KEY) == [status(it) for it in ("old", "new", "old", "new")]


def test_an_edit_back_to_the_unanswered_value_stays_and_the_watch_ends(
    gms, file_recipe, monkeypatch
):
    gms.faults.cut()
    deliver(file_recipe(tags("old")))
    deliver(file_recipe(tags("new")))
    gms.put(*tags().key, tags("old").json())
    monkeypatch.setattr(late_writes, "WATCH_SECONDS", 0)
    deliver(file_recipe())
    assert gms.aspects[tags().key] == tags("old").json()
    gms.requests.clear()
    deliver(file_recipe())
    assert not [request for request in gms.requests if "batchGet" in request.path]
