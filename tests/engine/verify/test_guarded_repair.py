"""A repair shares a pipeline's limit on deletions, and its inventory."""

import json

import pytest

from metadata_assets.engine.context import opened
from metadata_assets.state.inventory import Mark
from tests.support.pipeline import deliver, invoke, rest, write_recipe
from tests.support.table import START, AspectTable, dataset
from tests.support.verifying import (
    LIVE,
    OWNERS,
    TAGS,
    add_datasets,
    delete_row,
    deletions,
    found,
    plant,
    verified,
)

pytestmark = pytest.mark.slow

REPAIR = {"exact": True, "repair": True}
REMOVED = {"removed": True}


@pytest.fixture(autouse=True)
def no_default_aspects(gms):
    gms.rewrites.default_aspects = False


def plant_many(gms, numbers, **aspects):
    for n in numbers:
        plant(gms, dataset(f"stray{n}"), **aspects)


def attention(recipe):
    return " ".join(json.loads(invoke("status", recipe, "--json").stdout)[0]["attention"])


def live_keys(recipe):
    with opened(recipe) as run:
        pages = run.state.inventory(run.pipeline.target.identity).pages()
        return {it.key for page in pages for it in page if it.mark != Mark.DELETED}


def test_twenty_entities_pass_and_count_against_the_next_repair(gms, copy_recipe):
    plant_many(gms, range(20))
    recipe = copy_recipe()
    assert verified(recipe, **REPAIR).sink["entities_deleted"] == 20
    plant_many(gms, [20])
    report = verified(recipe, **REPAIR)
    assert (report.outcome, len(deletions(gms))) == ("incomplete", 20)
    assert "in 24 hours" in report.failures[0]


def test_status_shows_a_held_repair_until_it_is_forced(gms, copy_recipe):
    plant_many(gms, range(21))
    verified(recipe := copy_recipe(), **REPAIR)
    assert verified(recipe).outcome == "succeeded"
    assert ("holds the deletion of 42 aspects" in attention(recipe), deletions(gms)) == (True, [])
    assert verified(recipe, **REPAIR, force=True).sink["entities_deleted"] == 21
    assert attention(recipe) == ""
    plant_many(gms, [21])
    assert verified(recipe, **REPAIR).sink["entities_deleted"] == 1


def test_a_hold_ends_when_the_source_has_the_entities_again(table, gms, copy_recipe):
    plant_many(gms, range(21))
    verified(recipe := copy_recipe(), **REPAIR)
    assert "A repair holds" in attention(recipe)
    add_datasets(table, [f"stray{n}" for n in range(21)])
    verified(recipe, **REPAIR)
    assert attention(recipe) == ""


def test_queries_and_the_soft_deleted_cost_nothing(gms, copy_recipe):
    plant_many(gms, range(21), status=REMOVED)
    for n in range(21):
        gms.put(f"urn:li:query:q{n}", "queryKey", {"id": f"q{n}"})
    assert verified(copy_recipe(), **REPAIR).sink["entities_deleted"] == 42


def test_queries_and_the_soft_deleted_do_not_raise_the_limit(table, gms, copy_recipe):
    add_datasets(table, range(5))
    add_datasets(table, range(5, 15), status=REMOVED)
    table.insert((f"urn:li:query:q{n}", "status", LIVE, START) for n in range(10))
    deliver(recipe := copy_recipe())
    plant_many(gms, range(21))
    assert "42 of 57 aspects" in verified(recipe, **REPAIR).failures[0]


@pytest.mark.parametrize("is_mirror", [True, False])
def test_what_another_pipeline_wrote_stays_and_fails_no_proof(
    tmp_path, table, gms, copy_recipe, is_mirror
):
    (folder := tmp_path / "other").mkdir()
    add_datasets(table, [1, 2], ownership=OWNERS)
    deliver(recipe := copy_recipe(mirror=is_mirror))
    other = AspectTable.in_sqlite(folder)
    add_datasets(other, [1, 2], globalTags=TAGS)
    other.write("urn:li:tag:gold", "tagKey", {"name": "gold"})
    deliver(write_recipe(folder, other.source(mirror=True), rest(gms), pipeline_name="other"))
    delete_row(table, dataset(1), "ownership")
    table.delete(dataset(2))
    before = set(gms.aspects)
    report = verified(recipe, **REPAIR, force=True)
    # A plain copy has no record of what it gave to an entity that is now the other's.
    ours = {(dataset(n), "ownership") for n in ((1, 2) if is_mirror else (1,))}
    assert (report.outcome, before - set(gms.aspects)) == ("succeeded", ours)
    assert found(report) == {
        ("spared", dataset(1), "globalTags"),
        ("spared", dataset(2), None),
        ("spared", "urn:li:tag:gold", None),
    }


def test_a_repair_leaves_a_mirrors_inventory_right(table, gms, copy_recipe):
    add_datasets(table, [1, 2], ownership=OWNERS)
    deliver(recipe := copy_recipe(mirror=True))
    table.delete(dataset(1))
    delete_row(table, dataset(2), "ownership")
    add_datasets(table, [3])
    assert verified(recipe, **REPAIR).source["verdict"] == "equal"
    assert live_keys(recipe) == set(table.current)
    table.delete(dataset(3))  # Only a comparison with the inventory can find this.
    assert (deliver(recipe)["outcome"], dataset(3) in gms.entities) == ("succeeded", False)


def test_a_repair_does_not_delete_around_held_removals(table, gms, copy_recipe):
    add_datasets(table, range(30))
    deliver(recipe := copy_recipe(mirror=True))
    for n in range(25):
        table.delete(dataset(n))
    assert deliver(recipe)["outcome"] == "incomplete"
    add_datasets(table, range(100, 400))  # With these, a repair's own limit would let them pass.
    verified(recipe, **REPAIR)
    report = verified(recipe, **REPAIR)
    assert ("Removals held" in report.failures[0], deletions(gms)) == (True, [])
    assert verified(recipe, **REPAIR, force=True).sink["entities_deleted"] == 25
    assert (live_keys(recipe), attention(recipe)) == (set(table.current), "")
    assert (deliver(recipe)["outcome"], len(deletions(gms))) == ("succeeded", 25)


def test_a_repair_does_not_send_held_soft_deletions(table, gms, copy_recipe):
    add_datasets(table, range(10))
    deliver(recipe := copy_recipe(mirror=True))
    for n in range(10):
        table.write(dataset(n), "status", REMOVED)
    assert deliver(recipe)["outcome"] == "incomplete"
    before = dict(gms.aspects)
    report = verified(recipe, **REPAIR)
    assert (gms.aspects, "Removals held" in " ".join(report.failures)) == (before, True)
    assert "to no effect" not in " ".join(report.failures)
