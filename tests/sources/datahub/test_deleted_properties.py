"""Structured properties that the source has deleted, softly or for good."""

from datetime import UTC, timedelta

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.results import Window
from tests.support.pipeline import deliver, letters, rest, source, write_recipe
from tests.support.properties import DEFINITION, PROPERTY
from tests.support.table import START, dataset
from tests.support.verifying import verified

pytestmark = pytest.mark.slow

DAY = timedelta(days=1)
VALUE = {"properties": [{"propertyUrn": PROPERTY, "values": [{"string": "gold"}]}]}
REMOVED = {"removed": True}


def day(number):
    start = START.replace(tzinfo=UTC) + number * DAY
    return Window(start, start + DAY)


@pytest.fixture
def recipe(table, copy_recipe):
    table.write(PROPERTY, "propertyDefinition", DEFINITION, at=START + DAY)
    table.write(dataset(1), "structuredProperties", VALUE, at=START + 2 * DAY)
    table.write(PROPERTY, "status", REMOVED, at=START + 3 * DAY)
    return copy_recipe({"retry_max_times": 0}, top={"verification": {"wait_seconds": 0}})


@pytest.mark.parametrize("order", [(2, 3), (3, 2), (3, 2, 2)])
def test_backfills_are_equal_in_any_order(table, gms, recipe, order):
    assert {deliver(recipe, day(number))["outcome"] for number in order} == {"succeeded"}
    assert (gms.aspects, letters(recipe)) == (table.current, [])


def test_a_repair_delivers_the_value(table, gms, recipe):
    deliver(recipe, day(3))
    assert verified(recipe, repair=True).failures == []
    assert gms.aspects == table.current


def test_the_next_run_deletes_a_property_that_a_stopped_run_left_alive(table, gms, recipe):
    deliver(recipe, day(3))
    deletes = lambda request: any(it.value == REMOVED for it in request.proposals)  # noqa: E731
    with gms.faults.fail(503, times=None, when=deletes), pytest.raises(TransientError):
        deliver(recipe, day(2))
    deliver(recipe, day(1))
    assert (gms.aspects, letters(recipe)) == (table.current, [])


def test_a_property_that_only_the_target_has_deleted_stays_so(table, gms, recipe):
    deliver(recipe, day(3))
    table.delete(PROPERTY, "status")
    assert deliver(recipe, day(2))["outcome"] == "incomplete"
    assert all(it.value == REMOVED for it in gms.proposals if it.aspect == "status")


@pytest.mark.parametrize("aspect", ["structuredPropertyKey", "propertyDefinition"])
def test_a_hard_deletion_is_preceded_by_a_soft_one(tmp_path, gms, aspect):
    gms.put(PROPERTY, "propertyDefinition", DEFINITION)
    file = tmp_path / "records.json"
    file.write_bytes(encode_entry(Proposal(PROPERTY, aspect, change_type="DELETE")))
    report = deliver(write_recipe(tmp_path, source("file", path=str(file)), rest(gms)))
    assert report["outcome"] == "succeeded"
    assert (PROPERTY, "propertyDefinition") not in gms.aspects


def test_a_mirror_deletes_a_property_that_was_never_soft_deleted(table, gms, copy_recipe):
    table.write(PROPERTY, "propertyDefinition", DEFINITION, at=START)
    deliver(recipe := copy_recipe(mirror=True))
    table.delete(PROPERTY)
    assert deliver(recipe)["outcome"] == "succeeded"
    assert PROPERTY not in gms.entities
