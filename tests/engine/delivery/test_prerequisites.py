"""Aspects that a server takes only after others arrive right, in whatever order they are read."""

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Proposal
from tests.support.pipeline import deliver
from tests.support.table import dataset, now

pytestmark = pytest.mark.slow

SET = "urn:li:versionSet:(orders,dataset)"


def member(number):
    value = {"versionSet": SET, "sortId": f"{number:04}", "version": {"versionTag": f"v{number}"}}
    return Proposal.of(dataset(number), "versionProperties", value)


def latest(number):
    value = {"latest": dataset(number), "versioningScheme": "LEXICOGRAPHIC_STRING"}
    return Proposal.of(SET, "versionSetProperties", value)


def flags(gms, count):
    return [gms.aspects[member(n).key].get("isLatest") for n in range(count)]


@pytest.mark.usefixtures("no_ingestion_page")
def test_version_sets(gms, file_recipe, any_sink):
    recipe = file_recipe(latest(3), *map(member, (3, 0, 2, 1)), sink=any_sink)
    for _ in range(2):  # A resend of the latest would lose its flag.
        assert deliver(recipe)["outcome"] == "succeeded"
        assert flags(gms, 4) == [False, False, False, True]
        assert gms.aspects[latest(3).key]["latest"] == dataset(3)
    assert [len(request.proposals) for request in gms.writes] == [1] * 4


def test_members_behind_the_checkpoint_outlast_a_failed_run(table, gms, copy_recipe):
    for number in (2, 1):
        table.write(*member(number).key, member(number).json())
    table.fill(1, start=now())
    recipe = copy_recipe({"retry_max_times": 0}, lookback_seconds=0)
    is_member = lambda request: any(it.aspect != "status" for it in request.proposals)  # noqa: E731
    with gms.faults.fail(503, times=None, when=is_member), pytest.raises(TransientError):
        deliver(recipe)
    table.write(*member(0).key, member(0).json())
    step = deliver(recipe)["steps"]["versioned_aspects"]
    assert step["source"]["num_database_aspects_ingested"] == 1
    assert flags(gms, 3) == [False, False, True]


def test_a_held_member_does_not_revive_its_deleted_entity(gms, file_recipe):
    deliver(
        file_recipe(member(0), member(1), Proposal(dataset(1), "datasetKey", b"", None, "DELETE"))
    )
    assert dataset(1) not in gms.entities
    assert flags(gms, 1) == [True]


def schema(number):
    column = {
        "fieldPath": "id",
        "nativeDataType": "int",
        "type": {"type": {"com.linkedin.schema.NumberType": {}}},
    }
    value = {
        "schemaName": "t",
        "platform": "urn:li:dataPlatform:mysql",
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": [column],
    }
    return Proposal.of(dataset(number), "schemaMetadata", value)


def test_a_columns_logical_parent_before_both_schemas(gms, file_recipe, any_sink):
    child, parent = (f"urn:li:schemaField:({dataset(n)},id)" for n in range(2))
    link = Proposal.of(child, "logicalParent", {"parent": {"destinationUrn": parent}})
    gms.faults.delay(
        lambda request: 0.2 * any(it.aspect != link.aspect for it in request.proposals)
    )
    assert deliver(file_recipe(link, schema(0), schema(1), sink=any_sink))["outcome"] == "succeeded"
    assert gms.aspects[link.key] == link.json()


def test_a_platform_restricted_property_before_the_entitys_platform(gms, file_recipe, any_sink):
    mysql, tier = "urn:li:dataPlatform:mysql", "urn:li:structuredProperty:tier"
    container = "urn:li:container:shop"
    for urn in (mysql, "urn:li:dataType:datahub.string", "urn:li:entityType:datahub.container"):
        gms.put(urn, f"{urn.split(':')[2]}Key", {})
    definition = {
        "qualifiedName": "tier",
        "valueType": "urn:li:dataType:datahub.string",
        "entityTypes": ["urn:li:entityType:datahub.container"],
        "allowedPlatforms": [mysql],
    }
    value = {"properties": [{"propertyUrn": tier, "values": [{"string": "gold"}]}]}
    records = [
        Proposal.of(container, "structuredProperties", value),
        Proposal.of(container, "dataPlatformInstance", {"platform": mysql}),
        Proposal.of(tier, "propertyDefinition", definition),
    ]
    assert deliver(file_recipe(*records, sink=any_sink))["outcome"] == "succeeded"
    assert gms.aspects[records[0].key] == value
