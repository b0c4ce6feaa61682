"""The stand-in holds aspects and URNs against DataHub's model."""

import pytest

from tests.services.gms import conformance, model
from tests.services.gms.calls import DATASET, INVALID, LIVE, TAG, proposal, send

STAMP = {"time": 0, "actor": "urn:li:corpuser:a"}
CHART = "urn:li:chart:(looker,a)"
MODEL = "urn:li:mlModel:(urn:li:dataPlatform:mlflow,a,PROD)"
SCHEMA = {
    "schemaName": "",
    "platform": "urn:li:dataPlatform:a",
    "version": 0,
    "hash": "",
    "fields": [],
}
OTHER_SCHEMA = {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}}


def owners(owner="urn:li:corpuser:a", type="NONE"):
    return {"owners": [{"owner": owner, "type": type}]}


@pytest.mark.parametrize(
    ("urn", "aspect", "value", "reason"),
    [
        (TAG, "datasetProperties", {}, "Unknown aspect datasetProperties for entity tag"),
        (TAG, "tagProperties", {}, "/name :: field is required"),
        (TAG, "tagProperties", {"name": 1}, "/name :: 1 cannot be coerced to String"),
        (TAG, "tagProperties", {"name": "a", "description": None}, "/description :: null"),
        (TAG, "status", INVALID, "cannot be coerced to Boolean"),
        (TAG, "ownership", {"owners": {}}, "/owners :: the value is not backed by a DataList"),
        (TAG, "ownership", owners(type="BOSS"), "/owners/0/type :: 'BOSS' is not an enum symbol"),
        (TAG, "ownership", owners("ann"), "fits the key of no entity type"),
        (TAG, "ownership", owners(TAG), "not a valid destination for field path: /owners/*/owner"),
        (DATASET, "globalTags", {"tags": [{"tag": CHART}]}, "urn type: TagUrn"),
        (DATASET, "datasetProperties", {"customProperties": {"a": 1}}, "/customProperties/a"),
        (DATASET, "datasetProperties", {"created": {"time": 2**63}}, "cannot be coerced to long"),
        (DATASET, "schemaMetadata", SCHEMA | {"platformSchema": {}}, "exactly one entry"),
        (
            DATASET,
            "schemaMetadata",
            SCHEMA | {"platformSchema": {"com.linkedin.pegasus2avro.schema.OtherSchema": {}}},
            "is not a member type of union",
        ),
    ],
)
def test_a_value_that_does_not_fit_rejects_its_batch(gms, urn, aspect, value, reason):
    answer = send(gms, proposal(CHART), proposal(urn, aspect, value))
    assert answer.status_code == 422
    assert reason in answer.json()["message"]
    assert gms.stored == {}


@pytest.mark.parametrize(
    ("urn", "aspect", "value"),
    [
        (DATASET, "schemaMetadata", SCHEMA | {"platformSchema": OTHER_SCHEMA}),
        (MODEL, "cost", {"costType": "ORG_COST_TYPE", "cost": {"costId": 1}}),
        (TAG, "status", {}),
    ],
)
def test_unions_and_defaults_fit(gms, urn, aspect, value):
    assert send(gms, proposal(urn, aspect, value)).ok
    assert gms.aspects == {(urn, aspect): value}


def test_every_aspect_of_the_model_can_be_checked():
    for name, schema in model.schemas().items():
        for field in schema["fields"]:
            value = {other["name"]: None for other in [field, *schema["fields"]]}
            with pytest.raises(conformance.Invalid, match=f"/{field['name']} "):
                conformance.inspect(name, value)


def test_unknown_fields_are_trimmed_at_any_depth(gms):
    sent = {"novel": 1, "created": STAMP | {"novel": 2}, "customProperties": {"novel": "kept"}}
    send(gms, proposal(DATASET, "datasetProperties", sent))
    assert list(gms.aspects.values()) == [{"created": STAMP, "customProperties": {"novel": "kept"}}]
    assert gms.proposals[0].value == sent


def test_the_result_of_a_patch_must_fit(gms):
    patch = [{"op": "add", "path": "/customProperties/a", "value": 1}]
    assert (
        send(gms, proposal(DATASET, "datasetProperties", patch, changeType="PATCH")).status_code
        == 422
    )


def test_a_custom_model_and_a_lenient_server_take_more(gms):
    gms.custom_aspects = {"quality"}
    assert send(gms, proposal(aspect="quality", value={"n": 1})).ok
    assert send(gms.use_lenient(), proposal(value={"n": 1})).ok
    assert gms.aspects == {(TAG, "quality"): {"n": 1}, (TAG, "status"): {"n": 1}}


@pytest.mark.parametrize(
    "urn",
    [
        "urn:li:tag:PII (high)",
        "urn:li:tag:a,b",
        DATASET.replace("orders", "Sales (EU)"),
        f"urn:li:schemaField:({DATASET},sum(x))",
    ],
)
def test_only_a_strict_server_skips_these_urns(gms, urn):
    assert send(gms, proposal(urn)).ok
    assert (gms.stored, len(gms.skipped)) == ({}, 1)
    gms.strict_urns = False
    send(gms, proposal(urn))
    assert gms.aspects == {(urn, "status"): LIVE}


@pytest.mark.parametrize(
    "urn", ["urn:li:tag:a%28b%29(c)", f"urn:li:schemaField:({DATASET.replace('orders', 'a(b)')},c)"]
)
def test_a_strict_server_does_not_look_into_every_part(gms, urn):
    send(gms, proposal(urn))
    assert gms.aspects == {(urn, "status"): LIVE}


def test_a_urn_with_an_unknown_environment_is_skipped(gms):
    assert send(gms, proposal(DATASET.replace("PROD", "LIVE"))).ok
    assert gms.stored == {}
