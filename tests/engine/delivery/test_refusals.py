"""One bad record costs one record, and a bad server costs none."""

import pytest

from metadata_assets.core.errors import Error, PermanentError, TransientError
from tests.support.pipeline import deliver, invoke, letters
from tests.support.table import PLATFORM_INFO, START, dataset, label, status

pytestmark = pytest.mark.slow


def is_bad(proposal):
    return proposal.urn == dataset(42)


@pytest.mark.parametrize("status", [400, 403, 413, 422, 500])
@pytest.mark.parametrize("threads", [1, 4])
def test_one_refused_record_of_a_hundred(table, gms, copy_recipe, status, threads):
    table.fill(100)
    gms.faults.refuse(is_bad, status, "not this one")
    recipe = copy_recipe({"max_threads": threads})
    report = deliver(recipe)
    assert report["outcome"] == "incomplete"
    assert len(gms.aspects) == 99
    [failure] = report["steps"]["versioned_aspects"]["failures"]
    assert dataset(42) in failure and "not this one" in failure
    assert [(it["urn"], it["attempts"]) for it in letters(recipe)] == [(dataset(42), 1)]


@pytest.mark.parametrize("status", [401, 403, 404, 500, 502, 503])
@pytest.mark.parametrize("worked_before", [False, True])
def test_an_outage_stops_the_run_and_blames_no_record(
    table, gms, copy_recipe, status, worked_before
):
    recipe = copy_recipe({"retry_max_times": 0})
    if worked_before:
        table.write(dataset("first"), "status", {}, at=START)
        deliver(recipe)
    table.fill(100)
    with gms.faults.fail(status, times=None), pytest.raises(Error, match=str(status)) as raised:
        deliver(recipe)
    assert raised.type is (PermanentError if status in (401, 404) else TransientError)
    assert letters(recipe) == []
    assert len(gms.writes) < 60
    deliver(recipe)
    assert gms.aspects == table.current


@pytest.mark.parametrize("after_commit", [False, True])
def test_a_passing_500_costs_nothing(table, gms, copy_recipe, after_commit):
    table.fill(100)
    gms.faults.fail(500, times=2, after_commit=after_commit)
    assert deliver(copy_recipe({"retry_max_times": 4}))["outcome"] == "succeeded"
    assert gms.aspects == table.current


def test_a_bad_first_definition_does_not_pass_for_an_outage(table, gms, copy_recipe):
    table.fill(10)
    table.write("urn:li:dataPlatform:bad", "dataPlatformInfo", PLATFORM_INFO)
    gms.faults.refuse(lambda proposal: proposal.entity_type == "dataPlatform", 500, "odd")
    recipe = copy_recipe()
    deliver(recipe)
    assert len(gms.aspects) == 10
    assert [it["urn"] for it in letters(recipe)] == ["urn:li:dataPlatform:bad"]


def test_a_lone_500_is_a_dead_letter(table, gms, copy_recipe):
    table.fill(3)
    deliver(recipe := copy_recipe())
    table.write(dataset(42), "status", {})
    gms.faults.refuse(is_bad, 500, "odd")
    assert deliver(recipe)["outcome"] == "incomplete"
    assert len(letters(recipe)) == 1


def test_every_later_run_retries_from_the_sources_current_row(table, gms, copy_recipe):
    table.fill(100)
    recipe = copy_recipe(lookback_seconds=0)
    with gms.faults.refuse(is_bad, 422, "no"):
        deliver(recipe)
        assert deliver(recipe)["outcome"] == "incomplete"
        assert letters(recipe)[0]["attempts"] == 2
    # Under an old stamp, as after a rollback, so that only the retry can see it.
    table.write(dataset(42), "status", status("mended"), at=START)
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects == table.current
    assert letters(recipe) == []


def test_a_letter_closes_when_its_row_is_gone(table, gms, copy_recipe):
    table.fill(100)
    gms.faults.refuse(is_bad, 422, "no")
    deliver(recipe := copy_recipe())
    table.delete(dataset(42))
    assert deliver(recipe)["outcome"] == "succeeded"


def test_a_refused_record_is_tried_again_once_the_rest_has_arrived(table, gms, copy_recipe):
    table.fill(100)
    gms.faults.refuse(lambda it: is_bad(it) and len(gms.aspects) < 99, 422, "too early")
    assert deliver(copy_recipe({"max_threads": 1}))["outcome"] == "succeeded"


def test_an_aspect_the_server_lacks_costs_few_requests(table, gms, copy_recipe):
    table.fill(1900)
    table.fill(100, aspect="forms", step=19 * (START.resolution * 10**6))
    gms.faults.unknown_aspects = {"forms"}
    sink = deliver(copy_recipe())["steps"]["versioned_aspects"]["sink"]
    assert len(gms.aspects) == 1900
    assert list(sink["dead_letters_by_reason"].values()) == [100]
    assert len(gms.writes) < 35


@pytest.mark.usefixtures("no_ingestion_page")
def test_list_retry_and_drop(table, gms, copy_recipe):
    table.fill(5)
    recipe = copy_recipe()
    fault = gms.faults.refuse(lambda it: int(label(it.value)) < 4, 422, "100% wrong")
    deliver(recipe)
    listed = invoke("dead-letters", "list", recipe).stdout
    assert listed.count("100% wrong") == 1 and dataset(3) in listed
    assert invoke("dead-letters", "retry", recipe).returncode == 1
    assert invoke("dead-letters", "drop", recipe).returncode == 2
    assert invoke("dead-letters", "drop", recipe, "--reason", "1_0%").returncode == 1
    first = next(it["id"] for it in letters(recipe) if it["urn"] == dataset(0))
    assert "Dropped: 2" in invoke("dead-letters", "drop", recipe, first, dataset(1)).stdout
    fault.release()
    assert invoke("dead-letters", "retry", recipe).returncode == 0
    assert {urn for urn, _ in gms.aspects} == {dataset(n) for n in (2, 3, 4)}
