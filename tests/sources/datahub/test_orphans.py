"""Timeseries values of entities that the source does not have."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.clients.readers import ApiReader
from metadata_assets.engine.context import opened
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.sources.datahub import timeseries
from tests.services.gms import GMS
from tests.support.mirror import dataset_key
from tests.support.pipeline import invoke
from tests.support.table import START, dataset, now
from tests.support.verifying import verify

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


@pytest.mark.parametrize("age", [60, 2 * HOUR])
def test_a_proof_does_not_miss_the_values_that_went_with_a_deleted_entity(mirror, table, gms, age):
    mirror.create(dataset(1), now() - timedelta(hours=3))
    mirror.profile(dataset(1), age_seconds=age)
    mirror.run()
    table.delete(dataset(1))
    mirror.create(dataset(1))
    mirror.run()
    assert gms.timeseries(dataset(1), PROFILE) == []
    assert invoke("verify", mirror.recipe).returncode == 0


def test_an_entity_that_is_created_again_gets_only_its_new_values(mirror, table, gms):
    mirror.create(dataset(1), START)
    mirror.run()
    mirror.profile(dataset(1), 1, age_seconds=1)
    table.delete(dataset(1))
    mirror.profile(dataset(1), 2, age_seconds=-0.01)  # Ahead of the write that creates it.
    mirror.create(dataset(1), now() + timedelta(seconds=0.1))
    mirror.run()
    assert [value["rowCount"] for value in gms.timeseries(dataset(1), PROFILE)] == [2]


def test_the_api_tells_when_an_entity_was_created():
    with GMS() as origin, Http(ServerConfig(server=origin.url).http_endpoint()) as http:
        for number in range(2):
            origin.put(dataset(number), "datasetKey", dataset_key(dataset(number)))
        origin.system_metadata(dataset(1), "datasetKey")["aspectCreated"] = {"time": 5000}
        created = ApiReader("source", http).created([dataset(0), dataset(1)])
    assert created == {dataset(1): datetime.fromtimestamp(5, UTC)}


@pytest.mark.parametrize("created_again", [False, True])
@pytest.mark.parametrize("after", ["compare_all", "recheck"])
def test_a_repair_sends_no_value_of_an_entity_that_was_deleted_meanwhile(
    mirror, table, gms, monkeypatch, after, created_again
):
    mirror.create(dataset(1), START)
    mirror.run()
    mirror.profile(dataset(1), age_seconds=1)
    original = getattr(Audit, after)

    def then_delete(audit):
        original(audit)
        monkeypatch.setattr(Audit, after, original)
        table.delete(dataset(1))
        if created_again:
            mirror.create(dataset(1))
        mirror.run()

    monkeypatch.setattr(Audit, after, then_delete)
    with opened(mirror.recipe) as run:
        proof = verify(run, repair=True)
    assert (proof.outcome, gms.timeseries(dataset(1), PROFILE)) == ("succeeded", [])
    mirror.assert_equal()
