"""Timeseries values of entities that the source does not have."""

import time
from datetime import timedelta

import pytest

from metadata_assets.sources.datahub import timeseries
from tests.pipeline import invoke
from tests.table import START, dataset, now

PROFILE, HOUR = "datasetProfile", 3600


@pytest.mark.parametrize("is_mirror", [True, False])
@pytest.mark.parametrize("age", [0, 2 * HOUR])
def test_a_deleted_entity_does_not_come_back_with_its_profile(mirror, table, gms, is_mirror, age):
    mirror.configure(mirror=is_mirror)
    for number in range(2):
        mirror.create(dataset(number), START)
        mirror.profile(dataset(number), age_seconds=age)
    table.delete(dataset(1))
    step = mirror.run()["timeseries_aspects"]
    assert (step["outcome"], step["source"]["num_timeseries_orphans_skipped"]) == ("succeeded", 1)
    assert set(gms.entities) == {dataset(0)}
    assert len(gms.timeseries(dataset(0), PROFILE)) == 1
    gms.requests.clear()
    mirror.run()
    assert not gms.writes


def test_a_value_that_was_published_before_its_entity_was_stored_arrives(mirror, gms):
    for number in range(3):
        mirror.profile(dataset(1), number)
    mirror.run()
    assert not gms.entities
    mirror.create(dataset(1))
    mirror.run()
    assert len(gms.timeseries(dataset(1), PROFILE)) == 3
    gms.requests.clear()
    mirror.run()
    assert not gms.writes


def test_an_entity_is_awaited_for_a_limited_time_and_in_limited_number(mirror, monkeypatch):
    monkeypatch.setattr(timeseries, "MAX_AWAITED", 2)
    for number in range(3):
        mirror.profile(dataset(number), age_seconds=HOUR - 60)
    assert "More than 2 entities" in mirror.run()["timeseries_aspects"]["warnings"][0]
    assert "awaited: 2 entities" in invoke("state", "show", mirror.recipe).stdout
    later = time.time() + 120
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        mirror.run()
    assert "awaited:" not in invoke("state", "show", mirror.recipe).stdout


def test_a_proof_does_not_miss_the_values_that_went_with_a_deleted_entity(mirror, table, gms):
    mirror.create(dataset(1), now() - timedelta(hours=3))
    mirror.profile(dataset(1), age_seconds=2 * HOUR)
    mirror.run()
    table.delete(dataset(1))
    mirror.create(dataset(1))
    mirror.run()
    assert gms.timeseries(dataset(1), PROFILE) == []
    assert invoke("verify", mirror.recipe).returncode == 0
