"""Dead letters of sources that cannot be asked for a current value, so the stored one is sent."""

import json

import pytest

from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from tests.support.pipeline import deliver, letters, rest, source, write_recipe
from tests.support.table import dataset


@pytest.fixture
def recipe_for(tmp_path, gms):
    def write(*records):
        (file := tmp_path / "records.json").write_bytes(b"\n".join(map(encode_entry, records)))
        return write_recipe(tmp_path, source("file", path=str(file)), rest(gms))

    return write


def test_each_value_of_a_custom_timeseries_has_a_letter(gms, recipe_for):
    recipe = recipe_for(
        *(Proposal.of(dataset(1), "myMetric", {"timestampMillis": n}) for n in range(3))
    )
    gms.faults.refuse(lambda proposal: True, 422, "Unknown aspect")
    deliver(recipe)
    assert len(letters(recipe)) == 3


def test_a_refused_patch_does_not_land_on_a_newer_one(gms, recipe_for):
    def patch(text):
        value = json.dumps([{"op": "add", "path": "/description", "value": text}]).encode()
        return Proposal(dataset(1), "datasetProperties", value, change_type="PATCH")

    with gms.faults.refuse(lambda proposal: True, 422, "Not now"):
        deliver(recipe_for(patch("old")))
    deliver(recipe := recipe_for(patch("new")))
    assert gms.aspects[dataset(1), "datasetProperties"]["description"] == "new"
    assert letters(recipe) == []
