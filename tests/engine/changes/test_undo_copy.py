"""What a copy keeps by default: what it overwrites or deletes, and not what it creates."""

import json
from datetime import timedelta

import pytest

from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery import channel
from tests.support.changing import dataset, deletion, owners, properties, tags
from tests.support.pipeline import deliver, invoke
from tests.support.table import START

pytestmark = pytest.mark.slow

A, B = map(dataset, "ab")
TEXT = "datasetProperties"


def observed(millis):
    return {"lastObserved": millis, "runId": "any"}


def test_a_newer_value_is_overwritten_named_and_kept(copy_recipe, table, gms):
    recipe = copy_recipe()
    for urn, millis in ((A, 3000), (B, 1000)):
        table.write(urn, TEXT, properties("source"), system=observed(2000))
        gms.put(urn, "datasetKey", {})
        gms.put(urn, TEXT, properties("target"), observed(millis))
    table.write(A, "globalTags", tags("New"))
    report = deliver(recipe)
    [warning] = [it for step in report["steps"].values() for it in step["warnings"]]
    assert f"Conflict: {TEXT} of {A} was newer on the target" in warning
    assert gms.aspects[A, TEXT] == properties("source")
    result = invoke("undo", recipe, report["run_id"], "--yes")
    assert (result.returncode, "What a copy created stays" in result.stdout) == (0, True)
    assert [gms.aspects[urn, TEXT] for urn in (A, B)] == [properties("target")] * 2
    assert gms.aspects[A, "globalTags"] == tags("New")


@pytest.mark.parametrize("age", [timedelta(0), timedelta(days=1)])
def test_an_undone_copy_does_not_repeat_as_it_says(copy_recipe, table, gms, age):
    recipe = copy_recipe()
    table.write(A, TEXT, properties("old"), at=START - timedelta(days=2))
    deliver(recipe)
    table.write(A, TEXT, properties("new"))
    result = invoke("undo", recipe, deliver(recipe)["run_id"], "--yes")
    assert "The next run does not repeat the change" in result.stdout
    deliver(recipe)
    assert gms.aspects[A, TEXT] == properties("old")


def test_a_first_copy_keeps_nothing_and_reads_only_keys(copy_recipe, table, gms):
    recipe = copy_recipe({"confirm": False})  # The sample is another read.
    for number in range(20):
        table.write(dataset(number), TEXT, properties("new"))
        table.write(dataset(number), "globalTags", tags("New"))
    deliver(recipe)
    with opened(recipe) as run:
        assert run.state.changes.counts() == {}
    asked = [
        it
        for request in gms.requests
        if "dataset/batchGet" in request.path
        for it in request.json()
    ]
    assert {name for entity in asked for name in entity} == {"urn", "datasetKey"}
    assert "has no run that can be undone" in invoke("undo", recipe).stdout


def test_a_repairs_overwrites_can_be_undone(copy_recipe, table, gms):
    recipe = copy_recipe()
    table.write(A, TEXT, properties("source"), at=START)
    deliver(recipe)
    gms.put(A, TEXT, properties("target"))
    invoke("verify", recipe, "--repair")
    assert gms.aspects[A, TEXT] == properties("source")
    repair = json.loads(invoke("state", "show", recipe, "--json").stdout)["runs"][0]
    assert invoke("undo", recipe, repair["run_id"], "--yes").returncode == 0
    assert gms.aspects[A, TEXT] == properties("target")


@pytest.fixture
def keeps_overwrites(monkeypatch):
    """Any source keeps what a copy does."""
    return lambda: monkeypatch.setattr(channel, "keeping_of", lambda *_: "overwrites")


def test_an_entity_that_was_deleted_and_created_again_gets_its_values_back(
    either, keeps_overwrites
):
    either.run((A, TEXT, properties("old")), (A, "globalTags", tags("Old")))
    before = either.contents()
    keeps_overwrites()
    run = either.run(deletion(A), (A, TEXT, properties("new")), (A, "ownership", owners("kim")))
    assert either.undo(run).returncode == 0
    assert either.contents() == before


def test_a_creation_stays_beside_the_deletion_of_another_aspect(either, keeps_overwrites):
    either.run((A, TEXT, properties("old")), (A, "globalTags", tags("Old")))
    expected = either.contents() | {(A, "ownership"): owners("kim")}
    keeps_overwrites()
    run = either.run(deletion(A, TEXT), (A, "ownership", owners("kim")))
    assert either.undo(run).returncode == 0
    assert either.contents() == expected


def test_a_first_copy_asks_about_a_whole_batch_of_entities_at_once(copy_recipe, table, gms):
    urns = [it for n in range(1500) for it in (dataset(f"t{n}"), f"urn:li:tag:{n}")]
    table.insert((urn, "status", {"removed": False}, START) for urn in urns)
    gms.put(urns[-2], "datasetKey", {})
    gms.put(urns[-2], "status", {"removed": True})
    recipe = copy_recipe()
    run = deliver(recipe)["run_id"]
    reads = [it for it in gms.requests if it.path.endswith("/batchGet")]
    samples = sum(it.path == "/aspects" for it in gms.requests)  # One for each write.
    assert len(reads) - samples < 50
    assert invoke("undo", recipe, run, "--yes").returncode == 0
    assert gms.aspects[urns[-2], "status"] == {"removed": True}
