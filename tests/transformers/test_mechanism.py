"""When a missing aspect is made, and what happens to batches and bad records."""

import json
import tracemalloc

import pytest

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.model.proposal import Batch, Proposal, Refusal
from metadata_assets.recipe.loader import load
from metadata_assets.transformers import edit
from tests.services.gms import GMS
from tests.support.pipeline import rest, source, write_recipe
from tests.transformers.chain import (
    ANA,
    BO,
    ORDERS,
    USERS,
    dataset,
    owners,
    ownership,
    status,
    step,
    through,
    transformed,
)

ADD_ANA = [step("simple_add_dataset_ownership", owner_urns=[ANA])]


def owned(batches):
    records = [record for batch in batches for record in batch.records]
    return [(r.urn, r.json()["owners"]) for r in records if r.aspect == "ownership" and r.value]


def test_the_sources_aspect_is_found_however_far_from_the_entitys_others():
    records = [status(ORDERS), ownership(USERS, BO), ownership(ORDERS, BO), status(USERS)]
    batches = through(ADD_ANA, [Batch([record]) for record in records])
    assert owned(batches) == [(USERS, owners(BO, ANA)), (ORDERS, owners(BO, ANA))]


def test_a_missing_aspect_is_made_once_and_names_its_origin():
    first, second = status(ORDERS), Proposal.of(ORDERS, "subTypes", {})
    [*_, made] = records = transformed(ADD_ANA, [first, second])
    assert len(records) == 3
    assert (made.json()["owners"], made.origin) == (owners(ANA), first.key)


def test_untouched_records_are_the_very_same_objects():
    tag = Proposal("urn:li:tag:a", "ownership", b'{ "owners": [] }')
    records = [status(ORDERS), ownership(ORDERS, ANA), tag]
    assert list(map(id, transformed(ADD_ANA, records))) == list(map(id, records))


def test_a_position_never_passes_an_entity_whose_aspect_is_still_to_be_made(monkeypatch):
    monkeypatch.setattr(edit, "ENTITIES_PER_BATCH", 2)
    refused = [Refusal(status(USERS), "unparsable")]
    earlier = [Batch([status(dataset(f"t{number}"))]) for number in range(9)]
    last = Batch([status(ORDERS)], {"at": 1}, refused, sync=True, wait_for="stored", progress=0.5)

    *before, final = batches = list(through(ADD_ANA, [*earlier, last]))

    assert len(owned(batches)) == 10
    assert (final.position, final.sync, final.progress) == ({"at": 1}, True, 0.5)
    assert final.wait_for == "stored"
    assert all(batch.position is None and len(batch.records) <= 6 for batch in before)
    assert [refusal for batch in batches for refusal in batch.refused] == refused


def test_an_incremental_run_does_not_overwrite_an_aspect_that_it_did_not_read():
    stored = {(ORDERS, "ownership"): ownership(ORDERS, BO)}

    def current(keys):
        return [stored[key] for key in keys if key in stored]

    steps = [step("rewrite_urns", env={"PROD": "DEV"}), *ADD_ANA]
    batch = Batch([status(ORDERS), status(USERS)], {"at": 1})
    [result] = through(steps, [batch], current=current)
    assert owned([result]) == [(dataset("crm.users", "DEV"), owners(ANA))]
    assert result.records[-1].origin == (USERS, "status")


def test_a_timeseries_value_makes_no_aspect():
    values = [
        Proposal.of(ORDERS, "datasetProfile", {}),
        Proposal.of(ORDERS, "ourOwnMetric", {"timestampMillis": 1}),
    ]
    schema = Proposal.of(USERS, "schemaMetadata", {"fields": [{"fieldPath": "timestampMillis"}]})
    assert owned(through(ADD_ANA, [Batch([*values, schema])])) == [(USERS, owners(ANA))]


def test_a_deleted_entity_is_not_brought_back():
    deletion = Proposal(ORDERS, "datasetKey", change_type="DELETE")
    for batches in (
        [Batch([status(ORDERS), deletion])],
        [Batch([status(ORDERS)]), Batch([deletion])],
    ):
        assert owned(through(ADD_ANA, batches)) == []


def test_a_deleted_aspect_is_made_again():
    deletion = Proposal(ORDERS, "ownership", change_type="DELETE")
    batches = through(ADD_ANA, [Batch([ownership(ORDERS, BO)]), Batch([deletion])])
    assert owned(batches) == [(ORDERS, owners(BO, ANA)), (ORDERS, owners(ANA))]


def test_a_sources_patch_is_followed_by_a_patch_and_never_by_a_whole_value():
    patch = Proposal(ORDERS, "ownership", b"[]", change_type="PATCH")
    records = transformed(ADD_ANA, [status(ORDERS), patch])
    assert [record.change_type for record in records] == ["UPSERT", "PATCH", "PATCH"]
    assert records[2].json()["patch"][0]["value"] == owners(ANA)[0]


def test_replace_existing_discards_the_sources_patched_values_too():
    def patch(aspect, value):
        return Proposal(ORDERS, aspect, json.dumps(value).encode(), change_type="PATCH")

    def adding(*paths):
        return [{"op": "add", "path": path, "value": "v"} for path in paths]

    steps = [step("simple_add_dataset_properties", properties={"b": "v"}, replace_existing=True)]
    given = patch("datasetProperties", adding("/customProperties/a", "/name"))
    records = transformed(steps, [given])
    assert [r.json() for r in records] == [adding("/name"), adding("/customProperties/b")]

    steps = [step("pattern_add_dataset_domain", replace_existing=True)]
    given = patch("domains", {"patch": adding("/domains/a", "/domainAssociations/a")})
    assert transformed(steps, [given]) == []


@pytest.mark.parametrize(
    ("given", "meant"), [("DATASET", "dataset"), ("datasets", "dataset"), ("datajob", "dataJob")]
)
def test_an_unknown_entity_type_gives_a_warning(tmp_path, given, meant):
    steps = [step("simple_add_ownership", owner_urns=[ANA], entity_types=["mlModel", given])]
    recipe = write_recipe(tmp_path, source("file", path="a"), source("console"), transformers=steps)
    [warning] = load(recipe).warnings
    assert f"entity_types: `{given}`" in warning
    assert f"Did you mean `{meant}`?" in warning


@pytest.mark.parametrize(("reads_api", "expected"), [(False, "api"), (True, "target")])
def test_a_domains_name_is_looked_up_at_datahub_api_unless_that_is_the_source(
    gms, reads_api, expected
):
    with GMS() as api:
        servers = {}
        for name, key, server in (("api", "datahub_api", api), ("target", "target_api", gms)):
            server.put(f"urn:li:domain:{name}", "domainProperties", {"name": "Sales"})
            servers[key] = ServerConfig.model_validate(rest(server)["config"])
        steps = [step("simple_add_dataset_domain", domains=["Sales"])]
        *_, made = transformed(steps, [status(ORDERS)], reads_api=reads_api, **servers)
    assert made.json()["domains"] == [f"urn:li:domain:{expected}"]


def test_each_transformer_sees_what_the_one_before_made():
    steps = [*ADD_ANA, step("simple_add_dataset_ownership", owner_urns=[BO])]
    assert owned(through(steps, [Batch([status(ORDERS)])])) == [(ORDERS, owners(ANA, BO))]


def test_an_aspect_of_the_wrong_shape_costs_one_record():
    bad = Proposal.of(ORDERS, "ownership", {"owners": 5})
    [batch] = through(ADD_ANA, [Batch([bad, ownership(USERS, BO)])])
    assert [refusal.record for refusal in batch.refused] == [bad]
    assert owned([batch]) == [(USERS, owners(BO, ANA))]


def test_waiting_entities_are_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(edit, "ENTITIES_PER_BATCH", 100)

    def peak(batch_count):
        batches = (
            Batch([status(dataset(f"t{i}.{j}")) for j in range(100)]) for i in range(batch_count)
        )
        tracemalloc.start()
        sent = sum(len(batch.records) for batch in through(ADD_ANA, batches))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sent == 200 * batch_count
        return size

    peak(1)  # Imports and caches.
    assert peak(50) < 2 * peak(5)
