"""The routes that delete, each with its own reach."""

import pytest

from tests.services.gms.calls import DATASET, LIVE, OTHER, action, delete, proposal, send


@pytest.mark.parametrize(
    ("rest", "status", "left"),
    [
        ("/status", 200, {"datasetKey", "domains"}),
        ("/unheardOf", 200, {"datasetKey", "domains", "status"}),
        ("/datasetKey", 200, set()),
        ("?aspects=status,domains", 200, {"datasetKey"}),
        ("?aspects=status,unheardOf,domains", 500, {"datasetKey", "domains"}),
        ("?aspects=", 200, set()),
        ("?clear=true", 200, {"datasetKey"}),
    ],
)
def test_what_is_left(gms, rest, status, left):
    for aspect in "datasetKey", "domains", "status":
        gms.put(DATASET, aspect, {})
    assert delete(gms, DATASET, rest).status_code == status
    assert {aspect for _, aspect in gms.stored} == left


def test_timeseries_go_with_one_route_and_too_widely_with_another(gms):
    for urn in DATASET, OTHER:
        gms.put(urn, "operation", {"timestampMillis": 1})
        gms.put(urn, "datasetProfile", {"timestampMillis": 1})
    delete(gms, DATASET, "/operation")
    delete(gms, DATASET)
    assert list(gms.all_timeseries) == [(DATASET, "datasetProfile"), (OTHER, "datasetProfile")]
    assert action(gms, "delete", urn=OTHER, aspectName="status").status_code == 500
    assert action(gms, "delete", urn=OTHER).json()["value"]["timeseriesRows"] == 1
    assert (gms.stored, list(gms.all_timeseries)) == ({}, [(DATASET, "datasetProfile")])


def test_a_delete_proposal_deletes_nothing(gms):
    send(gms, proposal(DATASET))
    assert send(gms, proposal(DATASET, changeType="DELETE")).status_code == 500
    gms.alternate_validation = False
    assert send(gms, proposal(DATASET, changeType="DELETE")).ok
    assert gms.aspects == {(DATASET, "status"): LIVE}


def test_a_system_policy_stays(gms):
    gms.put("urn:li:dataHubPolicy:0", "dataHubPolicyInfo", {})
    assert delete(gms, "urn:li:dataHubPolicy:0").status_code == 400
    assert gms.entities == {"urn:li:dataHubPolicy:0"}


def test_the_values_of_a_deleted_property_go_later(gms):
    values = [{"propertyUrn": f"urn:li:structuredProperty:{name}", "values": []} for name in "ab"]
    for value in values:
        gms.put(value["propertyUrn"], "propertyDefinition", {})
        gms.put(value["propertyUrn"], "status", {"removed": True})
    gms.put(DATASET, "structuredProperties", {"properties": values})
    gms.backlog.hold()
    delete(gms, values[0]["propertyUrn"])
    assert gms.aspects[DATASET, "structuredProperties"] == {"properties": values}
    gms.backlog.release()
    assert gms.aspects[DATASET, "structuredProperties"] == {"properties": values[1:]}
