"""The transformers that the official client has too."""

import pytest
from pydantic import ValidationError

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources.file import SOURCE
from metadata_assets.transformers import TransformerChoice
from tests.support.pipeline import rest, source, write_recipe
from tests.support.scans import read_stream, values
from tests.transformers.chain import (
    ANA,
    BO,
    ORDERS,
    TAG,
    USERS,
    owners,
    ownership,
    status,
    step,
    transformed,
)

CHART, CONTAINER = "urn:li:chart:(looker,c)", "urn:li:container:c"
SALES = "urn:li:domain:sales"
RECORDS = [
    *map(status, (ORDERS, USERS, CHART, CONTAINER)),
    ownership(ORDERS, BO),
    Proposal.of(ORDERS, "globalTags", {"tags": [{"tag": "urn:li:tag:old"}]}),
    Proposal.of(
        ORDERS, "datasetProperties", {"name": "o", "customProperties": {"a": "0", "b": "0"}}
    ),
    Proposal.of(USERS, "domains", {"domains": ["urn:li:domain:old"]}),
]


def rules(*pairs, **more):
    return {"rules": dict(pairs), **more}


CHAINS = {
    "simple": [
        step("simple_add_dataset_ownership", owner_urns=[ANA], ownership_type="technical_owner"),
        step("simple_add_dataset_tags", tag_urns=[TAG]),
        step("simple_add_dataset_terms", term_urns=["urn:li:glossaryTerm:t"]),
        step("simple_add_dataset_domain", domains=[SALES]),
        step("simple_add_dataset_properties", properties={"b": "1", "c": "2"}),
        step("set_dataset_browse_path", path_templates=["/ENV/PLATFORM/DATASET_PARTS", "/all"]),
        step("mark_dataset_status", removed=True),
        step("pattern_add_ownership", owner_pattern=rules((".*(chart|container)", [BO]))),
        step("pattern_add_domain", domain_pattern=rules((".*", ["urn:li:domain:all"]))),
    ],
    "patterns": [
        step("simple_remove_dataset_ownership"),
        step(
            "pattern_add_dataset_ownership",
            owner_pattern=rules((".*shop", [ANA]), ("urn", [BO])),
            ownership_type="urn:li:ownershipType:steward",
        ),
        step(
            "pattern_add_dataset_tags",
            tag_pattern=rules((".*", ["urn:li:tag:b"]), (".*shop", [TAG]), first_match_only=False),
            replace_existing=True,
        ),
        step(
            "pattern_add_dataset_terms",
            term_pattern=rules(
                (".*SHOP", ["urn:li:glossaryTerm:x"]), ("urn", ["urn:li:glossaryTerm:y"])
            ),
        ),
        step("pattern_add_dataset_domain", domain_pattern=rules((".*", [SALES]))),
        step("simple_add_dataset_properties", properties={"c": "2"}, replace_existing=True),
        step("simple_add_ownership", owner_urns=[ANA], entity_types=["container"]),
        step("simple_add_domain", domains=["urn:li:domain:all"]),
    ],
}


def essence(records):
    """Without audit stamps, and the empty defaults that the official client adds."""
    return {
        key: {k: v for k, v in value.items() if v and k not in ("lastModified", "auditStamp")}
        for key, value in values(records).items()
    }


@pytest.mark.parametrize("chain", CHAINS)
def test_the_results_equal_the_official_clients(official, gms, tmp_path, chain):
    given, output = tmp_path / "in.json", tmp_path / "out.json"
    given.write_bytes(b"[%s]" % b",".join(map(encode_entry, RECORDS)))
    recipe = write_recipe(
        tmp_path,
        source("file", path=str(given)),
        source("file", filename=str(output)),
        transformers=CHAINS[chain],
        datahub_api=rest(gms)["config"],
    )
    done = official.run_cli("ingest", "-c", recipe)
    assert done.returncode == 0, done.stdout + done.stderr
    theirs, _ = read_stream(SOURCE, "records", path=str(output))
    assert essence(transformed(CHAINS[chain], RECORDS)) == essence(theirs)


def test_an_entity_that_no_rule_matches_is_left_alone():
    steps = [step("pattern_add_dataset_tags", tag_pattern=rules((".*shop", [TAG])))]
    found = values(transformed(steps, [status(ORDERS), status(USERS)]))
    assert found[ORDERS, "globalTags"] == {"tags": [{"tag": TAG}]}
    assert found[TAG, "tagKey"] == {"name": "a"}
    assert (USERS, "globalTags") not in found


def test_an_entity_that_the_source_only_patches_gets_no_aspect():
    lineage = Proposal.of(USERS, "upstreamLineage", [])
    lineage.change_type = "PATCH"
    steps = [step("simple_add_dataset_properties", properties={"a": "b"})]
    assert transformed(steps, [lineage]) == [lineage]
    assert transformed(steps, [lineage, status(USERS)])[-1].key == (USERS, "datasetProperties")


def test_fields_that_a_transformer_does_not_know_are_kept():
    value = {"owners": [{"owner": BO, "type": "NONE", "new": 10**30}], "newer": True}
    steps = [step("simple_add_dataset_ownership", owner_urns=[ANA])]
    [record] = transformed(steps, [Proposal.of(ORDERS, "ownership", value)])
    assert record.json() == value | {"owners": value["owners"] + owners(ANA)}


def test_both_lists_of_domains_stay_in_step():
    value = {"domains": ["urn:li:domain:a"], "domainAssociations": [{"domain": "urn:li:domain:a"}]}
    steps = [step("simple_add_dataset_domain", domains=[SALES])]
    [record] = transformed(steps, [Proposal.of(ORDERS, "domains", value)])
    assert [item["domain"] for item in record.json()["domainAssociations"]] == [
        "urn:li:domain:a",
        SALES,
    ]


def test_a_browse_path_is_filled_in_once():
    name = "urn:li:dataset:(urn:li:dataPlatform:mysql,ENVOY.PLATFORM,PROD)"
    steps = [step("set_dataset_browse_path", path_templates=["/ENV/DATASET_PARTS"])]
    assert transformed(steps, [status(name)])[1].json() == {"paths": ["/prod/ENVOY/PLATFORM"]}


def test_a_domain_is_found_by_id_or_by_name(gms):
    gms.put(SALES, "domainProperties", {"name": "Sales"})
    gms.put("urn:li:domain:x1", "domainProperties", {"name": "Human Resources"})
    server = ServerConfig(server=gms.url)

    def domains(*names, **scan):
        steps = [step("simple_add_dataset_domain", domains=names)]
        return transformed(steps, [status(ORDERS)], **scan)[1].json()["domains"]

    assert domains("sales", "Human Resources", datahub_api=server) == [SALES, "urn:li:domain:x1"]
    with pytest.raises(UsageError, match="no domain called `Legal`"):
        domains("Legal", datahub_api=server)
    with pytest.raises(UsageError, match="takes a server"):
        domains("Sales")


def test_do_nothing_leaves_a_domain_that_the_server_has(gms):
    gms.put(ORDERS, "domains", {"domains": ["urn:li:domain:chosen"]})
    steps = [step("simple_add_dataset_domain", domains=[SALES], on_conflict="do_nothing")]
    records = transformed(steps, RECORDS[:2], datahub_api=ServerConfig(server=gms.url))
    assert [record.urn for record in records if record.aspect == "domains"] == [USERS]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (step("simple_add_dataset_tag"), "Did you mean `simple_add_dataset_tags`"),
        (step("simple_add_dataset_tags", tag_urns=["pii"]), "must start with urn:li:tag:"),
        (
            step("simple_add_dataset_tags", tag_urns=[], semantic="PATCH"),
            "Did you mean `semantics`",
        ),
        (
            step("pattern_add_dataset_tags", tag_pattern=rules(("*a", [TAG]))),
            "Did you mean `.\\*a`",
        ),
        (step("simple_add_ownership", owner_urns=[ANA], ownership_type="steward"), "DATA_STEWARD"),
        (step("rewrite_urns"), "give `env` or `platform_instance`"),
        (step("rewrite_urns", env={"PROD": "STAGING"}), "not an environment"),
    ],
)
def test_a_mistake_is_refused_at_load(given, cause):
    with pytest.raises(ValidationError, match=cause):
        TransformerChoice.model_validate(given)
