"""Differences whose cause is known: refusals, expired values and versions."""

import time
from itertools import count

import pytest

from metadata_assets import Proposal
from metadata_assets.engine.verify.source_view import SourceView
from tests.services.gms import GMS
from tests.services.topics import change_log
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe
from tests.support.table import dataset
from tests.support.verifying import KIM, add_datasets, found, verified

pytestmark = pytest.mark.slow

SET = "urn:li:versionSet:(orders,dataset)"
CLOCK = count(1)


def test_dead_letters_are_named_as_refused_and_not_waited_for(table, gms, copy_recipe):
    add_datasets(table, range(3))
    recipe = copy_recipe(top={"verification": {"wait_seconds": 3600}})
    with gms.faults.refuse(lambda it: it.key == (dataset(1), "status"), 422, "not this one"):
        deliver(recipe)
        for flags in ([], ["--repair"]):
            result = invoke("verify", recipe, *flags)
            assert result.returncode == 1
            assert f"refused status {dataset(1)}" in result.stdout
            assert "not this one" in result.stdout and "as the source: 1 refused." in result.stdout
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


class StampedTerms:
    """As the official transformers that add terms, it stamps them with the time of the call."""

    def __init__(self, config):
        pass

    def transform(self, record):
        yield record
        if record.aspect == "status":
            stamp = {"time": next(CLOCK), "actor": KIM}
            value = {"terms": [{"urn": "urn:li:glossaryTerm:gold"}], "auditStamp": stamp}
            yield Proposal.of(record.urn, "glossaryTerms", value)


@pytest.mark.parametrize("from_many", [False, True])
def test_what_a_transformer_cannot_make_again_is_not_taken_for_a_change_at_the_source(
    table, gms, copy_recipe, monkeypatch, from_many
):
    add_datasets(table, range(3))
    if from_many:  # As the official transformers mark a data product.

        def marked(self, batches=SourceView.batches):
            for batch in batches(self):
                for record in batch.records:
                    record.origin, record.is_aggregate = None, bool(record.origin)
                yield batch

        monkeypatch.setattr(SourceView, "batches", marked)
    deliver(recipe := copy_recipe(top={"transformers": [{"type": f"{__name__}.StampedTerms"}]}))
    assert verified(recipe, exact=True).outcome == "succeeded"
    gms.remove(dataset(0), "glossaryTerms")
    gms.put(dataset(1), "glossaryTerms", gms.aspects[dataset(1), "glossaryTerms"] | {"terms": []})
    assert found(verified(recipe)) == {
        ("missing", dataset(0), "glossaryTerms"),
        ("different", dataset(1), "glossaryTerms"),
    }
    assert verified(recipe, exact=True, repair=True).outcome == "succeeded"
    assert all(gms.aspects[dataset(n), "glossaryTerms"]["terms"] for n in range(3))


def test_a_proof_from_the_api_says_that_it_leaves_out_custom_entity_types(tmp_path, gms):
    with GMS() as origin:
        block, api = source("datahub", pull_from_datahub_api=True), {"server": origin.url}
        report = verified(write_recipe(tmp_path, block, rest(gms), datahub_api=api))
    assert "entity types of a custom model" in " ".join(report.source["not_compared"])
