"""All that the built-in transformers emit is stored whole by a strict server."""

import pytest

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.transformers import TRANSFORMERS
from tests.support.strict import assert_stored_whole
from tests.transformers.chain import ANA, ORDERS, status, step, transformed
from tests.transformers.test_official import CHAINS, CONTAINER, RECORDS, SALES, rules

ENTITIES = [
    "urn:li:dashboard:(looker,d)",
    "urn:li:dataFlow:(flink,f,PROD)",
    "urn:li:dataJob:(urn:li:dataFlow:(flink,f,PROD),j)",
    f"urn:li:schemaField:({ORDERS},id)",
    "urn:li:corpuser:ana",
    "urn:li:tag:old",
]
GIVEN = [
    *RECORDS,
    *map(status, ENTITIES),
    Proposal.of(ORDERS, "browsePathsV2", {"path": [{"id": CONTAINER, "urn": CONTAINER}]}),
]
STEPS = [
    *(item for chain in CHAINS.values() for item in chain),
    step("simple_add_ownership", owner_urns=[ANA]),
    step("pattern_add_ownership", owner_pattern=rules((".*", [ANA])), is_container=True),
    step("pattern_add_domain", domain_pattern=rules((".*", [SALES])), is_container=True),
    step("rewrite_urns", env={"PROD": "DEV"}),
]
WITHOUT_SEMANTICS = {"mark_dataset_status", "rewrite_urns", "simple_remove_dataset_ownership"}
PATCHING = [
    step(item["type"], **item["config"] | {"semantics": "PATCH", "replace_existing": False})
    for item in STEPS
    if item["type"] not in WITHOUT_SEMANTICS
]


def test_every_transformer_is_among_the_steps():
    assert {item["type"] for item in STEPS} == set(TRANSFORMERS)


@pytest.mark.parametrize("item", STEPS + PATCHING, ids=lambda item: item["type"])
def test_its_output_is_stored_whole(item):
    records = transformed([item], GIVEN)
    assert records != GIVEN
    assert_stored_whole(records)
