"""A domain patch keeps the domains of a row that has no `domainAssociations` yet."""

import pytest
from msgspec.structs import replace

from metadata_assets.model.proposal import Proposal
from tests.pipeline import rest
from tests.transformers.chain import ANA, ORDERS, status, step, transformed
from tests.transformers.test_patch import copy

OLD, OLDER, NEW = (f"urn:li:domain:{name}" for name in ("old", "older", "new"))
ATTRIBUTED = {"domain": NEW, "attribution": {"time": 1, "actor": ANA, "source": ANA}}


@pytest.fixture
def domains_after(gms, tmp_path):
    gms.use_quickstart().version = "v1.7.0"
    gms.put(ORDERS, "domains", {"domains": [OLD, OLDER]})
    assert "domainAssociations" not in gms.aspects[ORDERS, "domains"]

    def run(records, *steps):
        # One write at a time: a patch sees no associations on a value from its own transaction.
        copy(tmp_path, records, rest(gms, mode="SYNC"), steps)
        return set(gms.aspects[ORDERS, "domains"]["domains"])

    return run


def adding(*domains):
    return step("simple_add_dataset_domain", domains=list(domains), semantics="PATCH")


def association_patch(op, domain):
    operation = {"op": op, "path": f"/domainAssociations//{domain}", "value": {"domain": domain}}
    keys = {"domainAssociations": ["attribution␟source", "domain"]}
    value = {"arrayPrimaryKeys": keys, "patch": [operation]}
    return replace(Proposal.of(ORDERS, "domains", value), change_type="PATCH")


def test_a_transformers_patch(domains_after):
    assert domains_after([status(ORDERS)], adding(NEW)) == {OLD, OLDER, NEW}


def test_a_transformers_patch_is_safe_where_the_target_cannot_be_read():
    [_, patch] = transformed([adding(NEW)], [status(ORDERS)])
    assert patch.json() == [{"op": "add", "path": f"/domains/{NEW}", "value": NEW}]


def test_a_patch_that_carries_the_sources_attribution(domains_after, gms):
    given = Proposal.of(ORDERS, "domains", {"domains": [NEW], "domainAssociations": [ATTRIBUTED]})
    assert domains_after([given], adding(NEW)) == {OLD, OLDER, NEW}
    assert ATTRIBUTED in gms.aspects[ORDERS, "domains"]["domainAssociations"]


def test_the_sources_own_patches(domains_after):
    patches = [association_patch("remove", OLD), association_patch("add", NEW)]
    assert domains_after(patches) == {OLDER, NEW}


def test_domains_that_an_earlier_record_replaced_do_not_come_back(domains_after):
    replacing = Proposal.of(ORDERS, "domains", {"domains": [OLD]})
    assert domains_after([replacing, association_patch("add", NEW)]) == {OLD, NEW}
