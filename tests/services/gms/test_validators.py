"""What the stand-in refuses or changes because of other rows."""

import pytest

from tests.services.gms.calls import DATASET, LIVE, OTHER, proposal, queue, send

PROPERTY = "urn:li:structuredProperty:tier"
DEFINITION = {
    "qualifiedName": "tier",
    "valueType": "urn:li:dataType:datahub.string",
    "entityTypes": ["urn:li:entityType:datahub.dataset"],
}
VERSIONS = "urn:li:versionSet:(v,dataset)"
A, B = "urn:li:domain:a", "urn:li:domain:b"


def definition(**fields):
    return proposal(PROPERTY, "propertyDefinition", DEFINITION | fields)


def assignment(*values, names=(PROPERTY,)):
    given = [{"propertyUrn": name, "values": values or [{"string": "gold"}]} for name in names]
    return proposal(DATASET, "structuredProperties", {"properties": given})


def test_property_values_need_a_committed_definition(gms):
    values = assignment(names=[PROPERTY, "urn:li:structuredProperty:unknown"])
    assert send(gms, definition(), values).status_code == 422
    assert send(gms, definition()).ok and send(gms, values).ok
    [kept] = gms.aspects[DATASET, "structuredProperties"]["properties"]
    assert kept["propertyUrn"] == PROPERTY


@pytest.mark.parametrize(
    "values",
    [[{"double": 1}], [{"string": "tin"}], [{"string": "gold"}, {"string": "gold"}]],
)
def test_property_values_must_fit_their_definition(gms, values):
    send(gms, definition(allowedValues=[{"value": {"string": "gold"}}]))
    assert send(gms, assignment(*values)).status_code == 422
    assert send(gms, assignment()).ok


def test_a_definition_names_entities_that_exist(gms):
    platform = "urn:li:dataPlatform:acme"
    assert "does not exist" in send(gms, definition(allowedPlatforms=[platform])).text
    gms.put(platform, "dataPlatformKey", {"platformName": "acme"})
    assert send(gms, definition(allowedPlatforms=[platform])).ok


def test_a_restricted_property_needs_the_committed_platform(gms):
    send(gms, definition(allowedPlatforms=["urn:li:dataPlatform:mysql"]))
    assert "does not have a data platform" in send(gms, proposal(DATASET), assignment()).text
    send(gms, proposal(DATASET))
    assert send(gms, assignment()).ok


def test_an_immutable_property_fails_alone_in_the_consumer(gms):
    send(gms, definition(immutable=True))
    send(gms, assignment())
    assert send(gms, assignment({"string": "tin"})).status_code == 422
    queue(gms, assignment({"string": "tin"}), proposal(OTHER))
    assert [failed.urn for failed, _ in gms.backlog.failed] == [DATASET]
    assert gms.aspects[OTHER, "status"] == LIVE


def test_the_logical_parent_of_a_column_needs_both_schemas(gms):
    child, parent = (f"urn:li:schemaField:({urn},id)" for urn in (DATASET, OTHER))
    link = proposal(child, "logicalParent", {"parent": {"destinationUrn": parent}})
    for role, urn in ("child", DATASET), ("parent", OTHER):
        assert f"not found on {role} dataset" in send(gms, link).text
        gms.put(urn, "schemaMetadata", {"fields": [{"fieldPath": "id"}]})
    assert send(gms, link).ok


@pytest.mark.parametrize(
    ("link", "status"),
    [("https://example.com/a.png", 200), ("http://example.com/a", 422), ("https://wiki/a", 422)],
)
def test_pictures(gms, link, status):
    profile = proposal("urn:li:corpuser:a", "corpUserEditableInfo", {"pictureLink": link})
    assert send(gms, profile).status_code == status


def test_a_stage_that_may_not_follow_is_undone(gms):
    stage = "urn:li:lifecycleStageType:archived"
    policy = {"transitionPolicy": {"allowedPreviousStages": ["urn:li:lifecycleStageType:live"]}}
    gms.put(stage, "lifecycleStageTypeInfo", policy)
    assert send(gms, proposal(DATASET, value=LIVE | {"lifecycleStage": stage})).ok
    assert gms.aspects[DATASET, "status"] == LIVE


def member(number):
    value = {"versionSet": VERSIONS, "sortId": str(number), "version": {"versionTag": str(number)}}
    return proposal(DATASET.replace("orders", f"v{number}"), "versionProperties", value)


def latest(number):
    value = {"latest": member(number)["entityUrn"], "versioningScheme": "LEXICOGRAPHIC_STRING"}
    return proposal(VERSIONS, "versionSetProperties", value)


@pytest.mark.parametrize(
    ("batches", "flags"),
    [
        ([[member(1)], [member(2)]], [False, True]),
        ([[member(2)], [member(1)]], [None, True]),
        ([[member(1), member(2)]], [True, True]),
        ([[member(1)], [member(2)], [member(2)]], [False, None]),
        ([[member(1)], [member(2)], [latest(1)]], [True, False]),
        ([[member(2)], [member(1)], [latest(1)]], [None, False]),
    ],
)
def test_is_latest_is_set_only_on_becoming_the_latest(gms, batches, flags):
    assert all(send(gms, *batch).ok for batch in batches)
    stored = [gms.aspects[member(n)["entityUrn"], "versionProperties"] for n in (1, 2)]
    assert [value.get("isLatest") for value in stored] == flags


def test_a_version_set_needs_its_latest_member_committed(gms):
    assert send(gms, member(1), latest(1)).status_code == 500
    assert send(gms, member(1)).ok and send(gms, latest(1)).ok
    twin = member(1) | {"entityUrn": OTHER}
    assert "must be unique" in send(gms, twin).text


def associating(domain):
    step = {"op": "add", "path": f"/domainAssociations/{domain}", "value": {"domain": domain}}
    patch = {"arrayPrimaryKeys": {"domainAssociations": ["domain"]}, "patch": [step]}
    return proposal(DATASET, "domains", patch, changeType="PATCH")


def test_a_value_in_the_same_batch_has_no_associations_yet(gms):
    send(gms, proposal(DATASET, "domains", {"domains": [A]}), associating(B))
    assert gms.aspects[DATASET, "domains"]["domains"] == [B]


@pytest.mark.parametrize(
    ("planted", "domains"),
    [({"domains": [A]}, [B]), ({"domains": [A], "domainAssociations": [{"domain": A}]}, [A, B])],
)
def test_a_patch_of_the_associations_removes_domains_that_have_none(gms, planted, domains):
    gms.put(DATASET, "domains", planted)
    assert send(gms, associating(B)).ok
    assert gms.aspects[DATASET, "domains"]["domains"] == domains


def test_domains_and_associations_may_not_both_change_and_disagree(gms):
    value = {"domains": [A], "domainAssociations": [{"domain": B}]}
    assert send(gms, proposal(DATASET, "domains", value)).status_code == 422
