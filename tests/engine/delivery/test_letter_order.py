"""Dead letters keep their order against newer changes, and cost little while they wait."""

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import MAX_RECORD_BYTES, Proposal
from tests.support.pipeline import deliver, invoke, letters
from tests.support.records import add_tag, remove_tag, statuses, step_of, tags
from tests.support.table import START, dataset, status

pytestmark = pytest.mark.slow

DELETION = Proposal(dataset(0), "datasetKey", change_type="DELETE")


def test_a_later_write_closes_a_refused_deletion(gms, file_recipe):
    deliver(file_recipe(*statuses(1)))
    with gms.privileges.deny("delete"):
        deliver(recipe := file_recipe(DELETION))
    assert len(letters(recipe)) == 1
    assert deliver(file_recipe(tags("a")))["outcome"] == "succeeded"
    assert set(gms.aspects) == {(dataset(0), "status"), (dataset(0), "globalTags")}


def test_a_refused_deletion_is_retried_and_closes_earlier_letters(gms, file_recipe):
    deliver(file_recipe(*statuses(2)))
    with gms.privileges.deny("delete"), gms.faults.refuse(lambda it: it.aspect == "globalTags"):
        deliver(recipe := file_recipe(tags("a"), DELETION))
    assert [letter["aspect"] for letter in letters(recipe)] == ["datasetKey"]
    assert deliver(file_recipe())["outcome"] == "succeeded"
    assert gms.entities == {dataset(1)}


def test_a_value_refused_once_and_its_patch_both_apply(gms, file_recipe):
    gms.faults.refuse(lambda proposal: proposal.change_type == "UPSERT", times=1)
    assert deliver(file_recipe(tags("a"), add_tag("b")))["outcome"] == "succeeded"
    assert gms.aspects[tags().key] == tags("a", "b").json()


def test_patches_wait_in_order_behind_a_letter_of_an_earlier_run(gms, file_recipe):
    with gms.faults.refuse(lambda proposal: proposal.change_type == "UPSERT"):
        for change in (tags("a"), add_tag("b"), remove_tag("b"), add_tag("b")):
            deliver(file_recipe(change))
    assert gms.aspects == {}
    assert deliver(file_recipe())["outcome"] == "succeeded"
    assert gms.aspects[tags().key] == tags("a", "b").json()


def test_a_newer_value_replaces_earlier_patches_even_if_it_is_refused_too(gms, file_recipe):
    with gms.faults.refuse(lambda proposal: True):
        for change in (tags("old"), add_tag("b"), tags("new")):
            deliver(file_recipe(change))
    deliver(file_recipe())
    assert gms.aspects[tags().key] == tags("new").json()


def test_refused_versions_of_a_history_are_reported(table, gms, copy_recipe):
    for version in range(1, 6):
        table.write(dataset(0), "status", status(version), at=START.replace(day=version))
    gms.faults.refuse(lambda it: it.value in (status(2), status(3)), 422, "too odd")
    step = step_of(deliver(copy_recipe(include_all_versions=True)))
    assert (step["outcome"], step["sink"]["versions_refused"]) == ("incomplete", 2)
    assert "too odd" in step["failures"][0]
    assert gms.history(dataset(0), "status") == [status(1), status(4), status(5)]


@pytest.mark.usefixtures("no_ingestion_page")
def test_older_letters_take_turns_and_a_mended_one_gets_its_turn(table, gms, copy_recipe):
    table.fill(13)
    bad = {dataset(n) for n in range(1, 13)}
    gms.faults.refuse(lambda proposal: proposal.urn in bad)
    deliver(recipe := copy_recipe(lookback_seconds=0))
    tried = set()
    for _ in range(3):
        gms.requests.clear()
        deliver(recipe)
        assert len(gms.writes) < 8
        tried |= {it.urn for request in gms.writes for it in request.proposals}
    assert tried == bad


def test_reasons_that_differ_only_in_their_urn_are_one(table, gms, copy_recipe):
    table.fill(68)
    for n in range(67):
        gms.faults.refuse(lambda it, n=n: it.urn == dataset(n), 422, f"Invalid {dataset(n)}: '{n}'")
    result = invoke("run", recipe := copy_recipe(), "--verbose")
    assert "422: Invalid <urn>: <value>: 67" in result.stdout
    assert "more" not in result.stdout and result.stderr.count("422") == 1
    assert invoke("dead-letters", "list", recipe).stdout.count("422") == 1
    assert "67" in invoke("dead-letters", "drop", recipe, "--reason", "Invalid <urn>").stdout


def test_many_reasons_are_counted_rightly(table, gms, copy_recipe):
    table.fill(26)
    for n, letter in enumerate("abcdefghijklmnopqrstuvwxy"):
        gms.faults.refuse(lambda it, n=n: it.urn == dataset(n), 422, f"fault {letter}")
    reasons = step_of(deliver(copy_recipe()))["sink"]["dead_letters_by_reason"]
    assert (len(reasons), reasons["16 other reasons"]) == (10, 16)


def test_an_outage_that_begins_midway_blames_no_record(table, gms, copy_recipe):
    table.fill(600)
    recipe = copy_recipe({"max_threads": 1}, commit_state_interval=50)
    outage = gms.faults.fail(500, times=None, when=lambda it: it.is_write and len(gms.aspects) > 90)
    with outage, pytest.raises(TransientError):
        deliver(recipe)
    assert letters(recipe) == []
    deliver(recipe)
    assert gms.aspects == table.current


def test_a_stretch_of_records_that_each_cause_a_500_is_no_outage(table, gms, copy_recipe):
    table.fill(400)
    bad = {dataset(n) for n in range(250) if n != 30}
    gms.faults.refuse(lambda proposal: proposal.urn in bad, 500, "odd")
    deliver(recipe := copy_recipe({"max_threads": 1}))
    assert {letter["urn"] for letter in letters(recipe)} == bad


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_record_past_the_size_limit_is_refused_unsent(gms, file_recipe):
    huge = Proposal.of(dataset("huge"), "datasetProperties", {"name": "x" * MAX_RECORD_BYTES})
    [failure] = step_of(deliver(file_recipe(huge, *statuses(1))))["failures"]
    assert huge.urn in failure and "16,000,000 at most" in failure
    assert [it.urn for request in gms.writes for it in request.proposals] == [dataset(0)]


def test_a_hard_deleted_entity_is_not_removed_as_stale(gms, file_recipe):
    stateful = {"stateful_ingestion": {"enabled": True}}
    first, *others = statuses(3)
    for records in ([first, *others], [DELETION, *others], others):
        assert deliver(file_recipe(*records, config=stateful))["outcome"] == "succeeded"
    assert gms.entities == {dataset(1), dataset(2)}
