"""A built-in role has two spellings: a legacy `type`, and the `typeUrn` that the UI writes."""

import pytest

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.transformers import TransformerChoice, transform
from tests.support.pipeline import rest
from tests.support.scans import new_scan
from tests.transformers.chain import ANA, BO, ORDERS, status, step, transformed
from tests.transformers.test_patch import copy

ROLES = [
    *["TECHNICAL_OWNER", "BUSINESS_OWNER", "DATA_STEWARD", "NONE", "DATAOWNER"],
    *["DEVELOPER", "DELEGATE", "PRODUCER", "CONSUMER", "STAKEHOLDER"],
]


def role_urn(role):
    return f"urn:li:ownershipType:__system__{role.lower()}"


def from_ui(role, legacy_type="NONE"):
    return {
        "owner": ANA,
        "type": legacy_type,
        "typeUrn": role_urn(role),
        "source": {"type": "MANUAL"},
    }


def adding(role, semantics, names=(ANA,)):
    config = {"owner_urns": list(names), "ownership_type": role, "semantics": semantics}
    return [step("simple_add_dataset_ownership", **config)]


@pytest.mark.parametrize("semantics", ["OVERWRITE", "PATCH"])
@pytest.mark.parametrize("role", ROLES)
def test_an_owner_that_the_source_gives_is_not_added_again(role, semantics):
    def owners_after(present, added):
        record = Proposal.of(ORDERS, "ownership", {"owners": [present]})
        [value] = [each.json() for each in transformed(adding(added, semantics), [record])]
        return value.get("owners") or [operation["value"] for operation in value["patch"]]

    for legacy_type in ("NONE", "CUSTOM", role):
        assert owners_after(from_ui(role, legacy_type), role) == [from_ui(role, legacy_type)]
    legacy = {"owner": ANA, "type": role}
    assert owners_after(legacy, role_urn(role)) == [legacy]
    other_role = {"owner": ANA, "type": role, "typeUrn": "urn:li:ownershipType:other"}
    assert owners_after(other_role, role) == [other_role, legacy]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1.7.0", "v0.14.1"])
def test_an_owner_that_the_target_has_is_not_added_again(gms, tmp_path, version):
    gms.version = version
    edited = [from_ui(role) for role in ROLES]
    gms.put(ORDERS, "ownership", {"owners": edited})
    steps = [each for role in ROLES for each in adding(role, "PATCH", [ANA, BO])]
    copy(tmp_path, [status(ORDERS)], rest(gms), steps)
    stored = gms.aspects[ORDERS, "ownership"]["owners"]
    assert [owner for owner in stored if owner["owner"] == ANA] == edited
    assert len(stored) == 2 * len(ROLES)


@pytest.mark.slow
def test_nor_after_a_patch_from_the_source(gms, tmp_path):
    gms.put(ORDERS, "ownership", {"owners": [from_ui("BUSINESS_OWNER")]})
    [patch] = transformed(adding("NONE", "PATCH", [BO]), [status(ORDERS)])[1:]
    copy(tmp_path, [patch], rest(gms), adding("BUSINESS_OWNER", "OVERWRITE"))
    assert [owner["owner"] for owner in gms.aspects[ORDERS, "ownership"]["owners"]] == [ANA, BO]


@pytest.mark.slow
@pytest.mark.parametrize(("refusal", "reads"), [(403, 3), (503, 1)])
def test_a_server_that_cannot_be_read_gets_the_patches_with_a_warning(gms, refusal, reads):
    gms.faults.fail(refusal, times=None, when=lambda request: "batchGet" in request.path)
    [patch] = transformed(adding("NONE", "PATCH", [BO]), [status(ORDERS)])[1:]
    scan = new_scan(target_api=ServerConfig(server=gms.url, retry_max_times=0))
    choices = [TransformerChoice.model_validate(step("mark_dataset_status", removed=False))]
    batches = transform(choices, iter([Batch([patch])] * 3), scan)
    assert [it for batch in batches for it in batch.records if it.aspect == "ownership"] == [
        patch
    ] * 3
    [warning] = scan.report.warnings
    assert "may be listed twice" in warning and str(refusal) in warning
    assert len(gms.requests) == reads


@pytest.mark.slow
def test_a_patch_with_no_owner_to_respell_is_sent_as_it_is(gms):
    gms.put(ORDERS, "ownership", {"owners": [from_ui("BUSINESS_OWNER")]})
    [patch] = transformed(adding("NONE", "PATCH", [BO]), [status(ORDERS)])[1:]
    patch = patch.with_value(patch.json() | {"forceGenericPatch": True})
    steps = [step("mark_dataset_status", removed=False)]
    assert patch in transformed(steps, [patch], target_api=ServerConfig(server=gms.url))
