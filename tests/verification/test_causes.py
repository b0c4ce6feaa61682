"""Differences whose cause is known: refusals, expired values and versions."""

import time

import pytest

from tests.pipeline import deliver, invoke, letters
from tests.services.topics import change_log
from tests.table import dataset
from tests.verification.helpers import add_datasets, found, verified

pytestmark = pytest.mark.slow

SET = "urn:li:versionSet:(orders,dataset)"


def test_dead_letters_are_named_as_refused_and_not_waited_for(table, gms, copy_recipe):
    add_datasets(table, range(3))
    recipe = copy_recipe(top={"verification": {"wait_seconds": 3600}})
    with gms.faults.refuse(lambda it: it.key == (dataset(1), "status"), 422, "not this one"):
        deliver(recipe)
        for flags in ([], ["--repair"]):
            result = invoke("verify", recipe, *flags)
            assert result.returncode == 1
            assert f"refused status {dataset(1)}" in result.stdout
            assert "not this one" in result.stdout and "missing: 0" in result.stdout
            assert "dead-letters retry" in result.stderr and "--repair" not in result.stderr
    assert (verified(recipe, repair=True).sink["repaired"], letters(recipe)) == (1, [])


def test_what_a_repair_has_refused_is_not_waited_for(table, gms, copy_recipe):
    add_datasets(table, [1])
    gms.faults.refuse(lambda it: it.aspect == "status", 422, "not this one")
    report = verified(copy_recipe(), repair=True)
    assert found(report) == {("refused", dataset(1), "status")}


def test_usage_that_the_target_has_expired(table, gms, log, copy_recipe):
    def event(aspect, days_ago):
        value = {"timestampMillis": int((time.time() - days_ago * 86_400) * 1000)}
        return change_log(urn=dataset(1), aspectName=aspect, value=value)

    add_datasets(table, [1])
    deliver(copy_recipe())
    log.add(event("datasetUsageStatistics", 31))
    topic = log.source()["config"]
    report = verified(copy_recipe(**topic))
    assert (report.source["missing"], "timeseries_retention_days" in report.failures[0]) == (
        1,
        True,
    )
    settings = {"verification": {"wait_seconds": 0, "timeseries_retention_days": 30}}
    report = verified(recipe := copy_recipe(top=settings, **topic), exact=True, repair=True)
    assert (report.outcome, report.source["expired"]) == ("succeeded", 1)
    assert gms.timeseries(dataset(1), "datasetUsageStatistics") == []
    log.add(event("datasetUsageStatistics", 29), event("datasetProfile", 31))
    assert verified(recipe).source["missing"] == 2


def member(number, **flag):
    version = {"version": {"versionTag": str(number)}, "sortId": str(number)}
    return {"versionSet": SET, **version, **flag}


def set_properties(latest):
    return {"latest": dataset(latest), "versioningScheme": "LEXICOGRAPHIC_STRING"}


@pytest.fixture
def versions(table, gms):
    """Three versions, the same on both sides."""
    rows = [(dataset(n), "versionProperties", member(n, isLatest=n == 3)) for n in (1, 2, 3)]
    for urn, aspect, value in [*rows, (SET, "versionSetProperties", set_properties(3))]:
        table.write(urn, aspect, value)
        gms.put(urn, aspect, value)


@pytest.mark.usefixtures("versions")
@pytest.mark.parametrize(
    ("number", "flag"), [(1, {}), (1, {"isLatest": True}), (3, {}), (3, {"isLatest": False})]
)
def test_a_wrong_latest_flag_is_seen_and_mended(gms, copy_recipe, number, flag):
    recipe = copy_recipe()
    assert verified(recipe).outcome == "succeeded"
    gms.put(dataset(number), "versionProperties", member(number, **flag))
    report = verified(recipe)
    assert found(report) == {("different", dataset(number), "versionProperties")}
    assert report.source["findings"][0]["fields"][0]["path"] == "isLatest"
    assert verified(recipe, repair=True).outcome == "succeeded"
    flags = [gms.aspects[dataset(n), "versionProperties"]["isLatest"] for n in (1, 2, 3)]
    assert (flags, gms.aspects[SET, "versionSetProperties"]) == (
        [False, False, True],
        set_properties(3),
    )


@pytest.mark.usefixtures("versions")
def test_a_lost_old_version_comes_back_with_its_flag(gms, copy_recipe):
    gms.remove(dataset(1), "versionProperties")
    assert verified(copy_recipe(), repair=True).outcome == "succeeded"
    assert gms.aspects[dataset(1), "versionProperties"] == member(1, isLatest=False)


@pytest.mark.usefixtures("versions")
def test_a_set_with_another_latest_is_different(gms, copy_recipe):
    gms.put(SET, "versionSetProperties", set_properties(2))
    assert found(verified(copy_recipe())) == {("different", SET, "versionSetProperties")}
