"""`semantics: PATCH` keeps what people edited in the target."""

import pytest

from metadata_assets.catalog import stored
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.recipe.loader import load
from tests.services.gms import GMS
from tests.support.pipeline import deliver, lite, rest, source, write_recipe
from tests.support.scans import values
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

pytestmark = pytest.mark.slow

SLASHED = "urn:li:tag:a/b~c"
STEWARD = {"owner": ANA, "type": "CUSTOM", "typeUrn": "urn:li:ownershipType:steward"}
EDITED = {
    "ownership": {"owners": [*owners(ANA, BO), STEWARD]},
    "globalTags": {"tags": [{"tag": "urn:li:tag:edited"}]},
    "glossaryTerms": {
        "terms": [{"urn": "urn:li:glossaryTerm:edited"}],
        "auditStamp": {"time": 0, "actor": ANA},
    },
    "domains": {"domains": ["urn:li:domain:edited"]},
    "datasetProperties": {"customProperties": {"edited": "1"}},
    "browsePaths": {"paths": ["/edited"]},
}
STEPS = [
    step("simple_add_dataset_ownership", owner_urns=[ANA], semantics="PATCH"),
    step("simple_add_dataset_tags", tag_urns=[SLASHED], semantics="patch"),
    step("simple_add_dataset_terms", term_urns=["urn:li:glossaryTerm:t"], semantics="PATCH"),
    step("simple_add_dataset_domain", domains=["urn:li:domain:d"], semantics="PATCH"),
    step("simple_add_dataset_properties", properties={"a/b": "2"}, semantics="PATCH"),
    step("set_dataset_browse_path", path_templates=["/ENV"], semantics="PATCH"),
]
FROM_SOURCE = [
    status(USERS),
    Proposal.of(ORDERS, "globalTags", {"tags": [{"tag": TAG}]}),
    Proposal.of(ORDERS, "datasetProperties", {"name": "orders", "customProperties": {"s": "3"}}),
]


def copy(folder, records, sink, steps=()):
    path = folder / "in.json"
    path.write_bytes(b"\n".join(map(encode_entry, records)))
    recipe = write_recipe(folder, source("file", path=str(path)), sink, transformers=list(steps))
    deliver(recipe)
    return recipe


def merged_in(folder, sink):
    copy(folder, [Proposal.of(ORDERS, name, value) for name, value in EDITED.items()], sink)
    copy(folder, FROM_SOURCE, sink, STEPS)
    return copy(folder, FROM_SOURCE, sink, STEPS)  # A second run adds nothing.


def assert_nothing_is_lost(found):
    def listed(aspect, field, key):
        return [item[key] for item in found[ORDERS, aspect][field]]

    assert found[ORDERS, "ownership"]["owners"] == EDITED["ownership"]["owners"]
    assert listed("globalTags", "tags", "tag") == ["urn:li:tag:edited", TAG, SLASHED]
    assert len(listed("glossaryTerms", "terms", "urn")) == 2
    assert found[ORDERS, "domains"]["domains"] == ["urn:li:domain:edited", "urn:li:domain:d"]
    assert found[ORDERS, "browsePaths"] == {"paths": ["/edited", "/prod"]}
    properties = found[ORDERS, "datasetProperties"]
    assert properties["name"] == "orders"
    assert properties["customProperties"] == {"edited": "1", "s": "3", "a/b": "2"}
    assert found[USERS, "ownership"]["owners"] == owners(ANA)


LISTS = {"ownership", "globalTags", "glossaryTerms"}


@pytest.mark.parametrize(
    ("version", "patched"),
    [
        ("v1.7.0", {*LISTS, "domains"}),
        ("v1.6.0", LISTS),
        ("v1.5.0", LISTS - {"glossaryTerms"}),
        ("v0.14.1", set()),
        ("null", set()),
    ],
)
def test_a_server_gets_the_patches_it_can_apply_and_the_rest_merged(
    gms, tmp_path, version, patched
):
    gms.version = version
    merged_in(tmp_path, rest(gms))
    assert_nothing_is_lost(gms.aspects)
    sent = {proposal.aspect for proposal in gms.proposals if proposal.change_type == "PATCH"}
    assert sent == {*patched, "datasetProperties"}


def test_merging_reads_the_target_and_not_the_server_that_is_copied(gms, tmp_path):
    gms.put(ORDERS, "domains", EDITED["domains"])
    with GMS() as copied:
        copied.put(ORDERS, "status", {"removed": False})
        api = source("datahub", pull_from_datahub_api=True)
        top_level = {"transformers": STEPS, "datahub_api": rest(copied)["config"]}
        deliver(write_recipe(tmp_path, api, rest(gms), **top_level))
    assert gms.aspects[ORDERS, "domains"]["domains"] == ["urn:li:domain:edited", "urn:li:domain:d"]


def test_the_local_catalog_merges(tmp_path):
    recipe = merged_in(tmp_path, lite(tmp_path / "catalog.db"))
    file = load(recipe).recipe.sink.config.catalog_file
    assert_nothing_is_lost(values(stored.proposals(file)))


def test_overwrite_replaces_the_servers_aspect(gms, tmp_path):
    gms.put(ORDERS, "ownership", ownership(ORDERS, ANA, BO).json())
    steps = [step("simple_add_dataset_ownership", owner_urns=[ANA])]
    copy(tmp_path, [status(ORDERS)], rest(gms), steps)
    assert gms.aspects[ORDERS, "ownership"]["owners"] == owners(ANA)


def test_a_container_gets_what_each_of_its_entities_gets(gms, tmp_path):
    container = "urn:li:container:c"
    gms.put(container, "domains", EDITED["domains"])
    path = {"path": [{"id": "folder"}, {"id": container, "urn": container}]}
    names = [ORDERS, ORDERS.replace("orders", "items"), USERS]
    steps = [
        step(
            "pattern_add_dataset_ownership",
            owner_pattern={"rules": {".*shop": [ANA], ".*crm": [BO]}},
            is_container=True,
        ),
        step(
            "pattern_add_dataset_domain",
            domain_pattern={"rules": {".*shop": ["urn:li:domain:a"], ".*crm": ["urn:li:domain:b"]}},
            is_container=True,
        ),
    ]
    copy(tmp_path, [Proposal.of(name, "browsePathsV2", path) for name in names], rest(gms), steps)

    assert gms.aspects[container, "ownership"]["owners"] == owners(ANA, BO)
    domains = gms.aspects[container, "domains"]["domains"]
    assert domains == [f"urn:li:domain:{name}" for name in ("edited", "a", "b")]
    assert [sent.key for sent in gms.proposals].count((container, "ownership")) == 2


@pytest.mark.parametrize("version", ["v1.7.0", "v0.14.1"])
@pytest.mark.parametrize("container_first", [True, False])
@pytest.mark.parametrize(
    ("kind", "replace", "kept"),
    [("pattern_add_dataset_ownership", False, [BO]), ("pattern_add_ownership", True, [])],
)
def test_a_containers_own_aspect_erases_nothing(
    gms, tmp_path, version, container_first, kind, replace, kept
):
    gms.version = version
    container = "urn:li:container:c"
    path = Proposal.of(ORDERS, "browsePathsV2", {"path": [{"id": container, "urn": container}]})
    own = ownership(container, BO)
    rules = {"rules": {".*shop": [ANA]}}
    steps = [step(kind, owner_pattern=rules, is_container=True, replace_existing=replace)]
    copy(tmp_path, [own, path] if container_first else [path, own], rest(gms), steps)
    assert gms.aspects[container, "ownership"]["owners"] == owners(*kept, ANA)


def test_browse_paths_are_patched_where_no_server_can_be_read(gms, tmp_path):
    gms.put(ORDERS, "browsePaths", EDITED["browsePaths"])
    copy(tmp_path, transformed(STEPS[-1:], [status(ORDERS)]) * 2, rest(gms))
    assert gms.aspects[ORDERS, "browsePaths"] == {"paths": ["/edited", "/prod"]}
