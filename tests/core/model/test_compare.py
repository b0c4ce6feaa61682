"""Verdicts follow DataHub's model, and are the same for large values as for small ones."""

import json

import pytest

from metadata_assets import Proposal
from metadata_assets.core.model.compare import compare, shown
from scripts import model_facts
from tests.support.table import dataset

A, B = ({"fieldPath": name, "nativeDataType": "int"} for name in "ab")


def schema(fields, padding):
    value = json.dumps({"fields": fields, "hash": "x" * padding}, indent=len(fields) % 2 or None)
    return Proposal(dataset(1), "schemaMetadata", value.encode())


@pytest.mark.parametrize(
    ("fields", "kind", "differences"),
    [
        ([A, B, A], "matched", []),
        ([A, dict(reversed(B.items())) | {"nullable": False}], "matched", []),
        (
            [A, {"fieldPath": "b"}],
            "fields_dropped",
            [{"path": "fields[1].nativeDataType", "source": "int"}],
        ),
        ([A], "different", [{"path": "fields", "source": [A, B], "target": [A]}]),
        (
            [A, B | {"nativeDataType": "\ud800"}],
            "different",
            [{"path": "fields[1].nativeDataType", "source": "int", "target": "\ud800"}],
        ),
    ],
)
@pytest.mark.parametrize("padding", [0, 2 << 20])
def test_size_does_not_change_the_verdict(fields, kind, differences, padding):
    verdict = compare(schema([A, B], padding), schema(fields, padding), server=True)
    assert (verdict.kind, list(map(shown, verdict.differences))) == (kind, differences)


def profile(**column):
    return {"fieldProfiles": [column]}


def associated(*associations):
    return {"domains": ["a", "b"], "domainAssociations": list(associations)}


BY_KIM, BY_BO = ({"domain": d, "attribution": {"actor": a}} for d, a in [("a", "kim"), ("b", "bo")])


@pytest.mark.parametrize(
    ("aspect", "sent", "stored", "kind"),
    [
        (
            "datasetProfile",
            profile(nullProportion=1 / 3),
            profile(nullProportion=0.33333334),
            "matched",
        ),
        (
            "datasetProfile",
            profile(nullProportion=0.3333333),
            profile(nullProportion=0.33333334),
            "different",
        ),
        ("datasetProfile", profile(nullProportion=10**400), profile(nullProportion=1), "different"),
        ("datasetProfile", profile(nullCount=2**24 + 1), profile(nullCount=2**24), "different"),
        (
            "datasetProfile",
            profile(histogram={"heights": [2**24 + 1]}),
            profile(histogram={"heights": [1.6777216e7]}),
            "matched",
        ),
        (
            "datasetProfile",
            profile(nullProportion=3.4028234e38),
            profile(nullProportion=3.4028235e38),
            "matched",
        ),
        ("dataHubPolicyInfo", {}, {"editable": False}, "different"),
        ("dataHubPolicyInfo", {"editable": True}, {}, "matched"),
        ("formInfo", {"actors": {"owners": True, "users": []}}, {}, "matched"),
        ("formInfo", {"actors": {}}, {"actors": {"owners": False}}, "different"),
        ("corpUserInfo", {}, {"active": False}, "different"),
        ("domains", associated(BY_KIM, BY_BO), associated(BY_BO, BY_KIM), "matched"),
        ("domains", {"domains": ["b", "a"]}, associated(BY_BO, BY_KIM), "matched"),
        ("domains", associated({"domain": "a"}), {"domains": ["a", "b"]}, "matched"),
        ("domains", associated(BY_KIM), {"domains": ["a", "b"]}, "fields_dropped"),
        ("domains", associated({"domain": "a"}), associated(BY_KIM), "different"),
    ],
)
def test_floats_defaults_and_associations(aspect, sent, stored, kind):
    records = (Proposal(dataset(1), aspect, json.dumps(it).encode()) for it in (sent, stored))
    assert compare(*records, server=True).kind == kind


def test_only_a_server_narrows_floats():
    values = (profile(nullProportion=it) for it in (1 / 3, 0.33333334))
    records = (Proposal.of(dataset(1), "datasetProfile", value) for value in values)
    assert compare(*records, server=False).kind == "different"


def test_the_table_of_facts_is_that_of_the_official_package():
    assert model_facts.TABLE.read_text() == model_facts.text(), "run `make facts`"
