"""A domain patch keeps the domains of a row that has no `domainAssociations` yet."""

import pytest
from msgspec.structs import replace

from metadata_assets.core.model.proposal import Proposal
from tests.support.pipeline import rest
from tests.transformers.chain import ANA, ORDERS, status, step, transformed
from tests.transformers.test_patch import copy

OLD, OLDER, NEW, OTHER = (f"urn:li:domain:{name}" for name in ("old", "older", "new", "other"))
ATTRIBUTED = {"domain": NEW, "attribution": {"time": 1, "actor": ANA, "source": ANA}}


@pytest.fixture(params=["SYNC", pytest.param("ASYNC_BATCH", marks=pytest.mark.slow)])
def domains_after(gms, tmp_path, request):
    """Queued records share a transaction, where a patch sees earlier values as they were sent."""
    gms.use_quickstart().version = "v1.7.0"
    gms.put(ORDERS, "domains", {"domains": [OLD, OLDER]})
    assert "domainAssociations" not in gms.aspects[ORDERS, "domains"]

    def run(records, *steps):
        copy(tmp_path, records, rest(gms, mode=request.param, confirm=False), steps)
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


def test_domains_that_an_earlier_patch_added_remain(domains_after):
    operations = [{"op": "add", "path": f"/domains/{OTHER}", "value": OTHER}]
    earlier = replace(Proposal.of(ORDERS, "domains", operations), change_type="PATCH")
    assert domains_after([earlier, association_patch("add", NEW)]) == {OLD, OLDER, OTHER, NEW}


@pytest.mark.parametrize("aspect", ["domains", "datasetKey"])
def test_deleted_domains_do_not_come_back(domains_after, aspect):
    deletion = Proposal(ORDERS, aspect, change_type="DELETE")
    assert domains_after([deletion, association_patch("add", NEW)]) == {NEW}


def test_a_domain_that_an_earlier_record_kept_keeps_its_attribution(domains_after, gms):
    gms.put(ORDERS, "domains", {"domains": [NEW], "domainAssociations": [ATTRIBUTED]})
    domains_after(
        [Proposal.of(ORDERS, "domains", {"domains": [NEW]}), association_patch("add", OLD)]
    )
    assert gms.aspects[ORDERS, "domains"]["domainAssociations"] == [ATTRIBUTED, {"domain": OLD}]


@pytest.mark.parametrize("version", ["v1.6.0", "v1.7.0"])
def test_a_token_that_may_only_write_sends_its_patches(gms, tmp_path, version):
    gms.use_quickstart().version = version
    gms.faults.fail(403, times=None, when=lambda request: "batchGet" in request.path)
    copy(tmp_path, [status(ORDERS), association_patch("add", OTHER)], rest(gms), [adding(NEW)])
    assert {it.change_type for it in gms.proposals if it.aspect == "domains"} == {"PATCH"}
    assert NEW in gms.aspects[ORDERS, "domains"]["domains"]


def test_a_type_that_may_not_be_read_costs_no_other_its_domains(domains_after, gms):
    gms.privileges.deny("read", on="chart")
    chart = replace(association_patch("add", NEW), urn="urn:li:chart:(looker,1)")
    assert domains_after([chart, association_patch("add", NEW)]) == {OLD, OLDER, NEW}
