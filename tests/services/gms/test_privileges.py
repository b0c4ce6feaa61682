"""What each route asks of the token."""

import pytest
import requests

from tests.services.gms.calls import (
    DATASET,
    LIVE,
    OTHER,
    TAG,
    action,
    delete,
    proposal,
    queue,
    send,
)
from tests.services.gms.privileges import ACTOR


def listing(gms, entity_type):
    return action(gms, "listUrns", entity=entity_type, start=0, count=10).status_code


def test_one_forbidden_proposal_fails_its_batch_and_is_named(gms):
    with gms.privileges.deny("write", on="tag"):
        answer = queue(gms, proposal(DATASET), proposal(TAG))
        assert (answer.status_code, gms.stored) == (403, {})
        assert TAG in answer.text and DATASET not in answer.text
        assert send(gms, proposal(DATASET)).ok
    assert send(gms, proposal(TAG)).ok


@pytest.mark.parametrize(
    ("urn", "privilege"),
    [
        ("urn:li:corpuser:a", "MANAGE_USERS_AND_GROUPS"),
        ("urn:li:corpGroup:a", "UPDATE_GROUPS"),
        ("urn:li:dataHubPolicy:a", "MANAGE_POLICIES"),
        ("urn:li:dataHubSecret:a", "MANAGE_SECRETS"),
    ],
)
def test_editing_entities_does_not_cover_these(gms, urn, privilege):
    key = proposal(urn, urn.split(":")[2].replace("corpuser", "corpUser") + "Key", {})
    gms.privileges.only("EDIT_ENTITY", "DELETE_ENTITY")
    assert (send(gms, key).status_code, delete(gms, urn).status_code) == (403, 403)
    gms.privileges.grant(privilege)
    assert send(gms, key).ok and delete(gms, urn).ok


def test_listing_and_reading(gms):
    gms.put(DATASET, "status", LIVE)
    gms.privileges.only("GET_ENTITY_PRIVILEGE")
    types = ("dataset", "dataHubSecret", "structuredProperty")
    assert [listing(gms, name) for name in types] == [200, 403, 403]
    gms.privileges.deny("read", on=DATASET)
    assert listing(gms, "dataset") == 403
    url = f"{gms.url}/openapi/v3/entity/dataset/batchGet"
    assert requests.post(url, json=[{"urn": OTHER}]).ok
    assert requests.post(url, json=[{"urn": OTHER}, {"urn": DATASET}]).status_code == 403


def test_every_deletion_takes_the_right_to_delete_entities(gms):
    gms.put(DATASET, "status", LIVE)
    gms.privileges.only("EDIT_ENTITY")
    answers = (
        delete(gms, DATASET),
        delete(gms, DATASET, "/status"),
        action(gms, "delete", urn=DATASET),
    )
    assert [answer.status_code for answer in answers] == [403] * 3
    assert gms.aspects == {(DATASET, "status"): LIVE}


def test_a_token_can_ask_for_its_own_privileges(gms):
    def ask(query, **variables):
        body = {"query": query, "variables": variables}
        return requests.post(f"{gms.url}/api/graphql", json=body).json()

    def granted(actor=ACTOR, **spec):
        query = """query($i: GetGrantedPrivilegesInput!) {
            getGrantedPrivileges(input: $i) { privileges }
        }"""
        answer = ask(query, i={"actorUrn": actor, "resourceSpec": spec or None})
        return (
            "error" if "errors" in answer else answer["data"]["getGrantedPrivileges"]["privileges"]
        )

    gms.privileges.only()
    gms.privileges.grant("EDIT_ENTITY", on="dataFlow")
    assert ask("{ me { corpUser { urn } } }") == {"data": {"me": {"corpUser": {"urn": ACTOR}}}}
    assert granted() == granted(resourceType="TAG", resourceUrn="") == []
    assert granted(resourceType="DATA_FLOW", resourceUrn="") == ["EDIT_ENTITY"]
    assert (
        granted("urn:li:corpuser:other")
        == granted(resourceType="SECRET", resourceUrn="")
        == "error"
    )
