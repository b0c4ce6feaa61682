"""The official transformers that we lack, and a team's own, on any source's records."""

import json

import pytest

from metadata_assets.connectors import names
from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.connectors.connector import Connector
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.file_format import decode_entry, encode_entry
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.transformers import TRANSFORMERS
from tests.connectors.recipes import (
    STATEFUL,
    TEAM,
    checkpoints,
    same_as_official,
    table,
    tables,
    timeless,
)
from tests.support.pipeline import deliver, invoke, letters, source
from tests.transformers.chain import ORDERS, USERS, ownership, status, step, through

TAGS = {"tags": [{"tag": f"urn:li:tag:{name}"} for name in ("owner:bo", "pii", "tier:1")]}
TEXT = {"type": {"com.linkedin.schema.StringType": {}}}
SCHEMA = {
    "schemaName": "orders",
    "platform": "urn:li:dataPlatform:mysql",
    "version": 0,
    "hash": "",
    "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
    "fields": [{"fieldPath": "email", "type": TEXT, "nativeDataType": "TEXT"}],
}
USAGE = {"timestampMillis": 1, "userCounts": [{"user": "urn:li:corpuser:ana_eu", "count": 1}]}
LINKED = {"name": "orders", "externalUrl": "https://old.example/a"}
RECORDS = [
    Proposal.of(ORDERS, "datasetProperties", LINKED),
    Proposal.of(ORDERS, "globalTags", TAGS),
    Proposal.of(ORDERS, "schemaMetadata", SCHEMA),
    Proposal.of(ORDERS, "datasetUsageStatistics", USAGE),
    ownership(ORDERS, "urn:li:corpuser:ana_eu"),
    status(USERS),
    Proposal.of(USERS, "datasetUsageStatistics", USAGE),  # One of them fails on a table without.
    Proposal.of("urn:li:container:shop", "containerProperties", LINKED),
]
NEW_HOST = {"input_pattern": "old", "replacement": "new"}
CONFIGS = {
    "add_dataset_dataproduct": {"get_data_product_to_add": "team_callbacks.product"},
    "add_dataset_domain": {"get_domains_to_add": "team_callbacks.domains"},
    "add_dataset_ownership": {"get_owners_to_add": "team_callbacks.owners"},
    "add_dataset_properties": {"add_properties_resolver_class": "team_callbacks.Properties"},
    "add_dataset_tags": {"get_tags_to_add": "team_callbacks.tags"},
    "add_dataset_terms": {"get_terms_to_add": "team_callbacks.terms"},
    "add_domain": {"get_domains_to_add": "team_callbacks.domains"},
    "add_ownership": {"get_owners_to_add": "team_callbacks.owners"},
    "extract_dataset_tags": {"extract_tags_regex": r"(\w+)\."},
    "extract_ownership_from_tags": {"tag_pattern": "owner:"},
    "pattern_add_dataset_dataproduct": {
        "dataset_to_data_product_urns_pattern": {"rules": {".*shop.*": "urn:li:dataProduct:a"}}
    },
    "pattern_add_dataset_schema_tags": {"tag_pattern": {"rules": {"email": ["urn:li:tag:pii"]}}},
    "pattern_add_dataset_schema_terms": {
        "term_pattern": {"rules": {"email": ["urn:li:glossaryTerm:mail"]}}
    },
    "pattern_cleanup_dataset_usage_user": {"pattern_for_cleanup": ["_eu"]},
    "pattern_cleanup_ownership": {"pattern_for_cleanup": ["_eu"]},
    "replace_external_url": NEW_HOST,
    "replace_external_url_container": NEW_HOST,
    "set_attribution": {"attribution_source": "urn:li:platformResource:x", "patch_mode": True},
    "set_browse_path": {"path": ["shop", "eu"]},
    "simple_add_dataset_dataproduct": {
        "dataset_to_data_product_urns": {ORDERS: "urn:li:dataProduct:a"}
    },
    "tags_to_structured_properties": {"process_key_value_tags": True},
}
NEED_A_SERVER = {"domain_mapping_based_on_tags", "tags_to_term"}
# Starting a process takes seconds, so those that do not hide each other's work share one.
CHAINS = [
    [
        "add_dataset_dataproduct",
        "add_dataset_domain",
        "add_dataset_ownership",
        "add_dataset_properties",
        "add_dataset_tags",
        "add_dataset_terms",
        "pattern_add_dataset_schema_tags",
        "pattern_cleanup_dataset_usage_user",
        "replace_external_url_container",
    ],
    [
        "add_domain",
        "add_ownership",
        "extract_dataset_tags",
        "pattern_add_dataset_dataproduct",
        "pattern_add_dataset_schema_terms",
        "replace_external_url",
        "set_browse_path",
    ],
    [
        "extract_ownership_from_tags",
        "pattern_cleanup_ownership",
        "simple_add_dataset_dataproduct",
        "tags_to_structured_properties",
        "set_attribution",
    ],
]

OFFICIALLY = """
import json, sys
from datahub.emitter.mcp import MetadataChangeProposalWrapper as Wrapper
from datahub.ingestion.api.common import EndOfStream, PipelineContext, RecordEnvelope
from datahub.ingestion.transformer.transform_registry import transform_registry

def result(chain):
    records = [*map(Wrapper.from_obj, json.loads(sys.argv[3])), EndOfStream()]
    envelopes = [RecordEnvelope(record, {}) for record in records]
    for name in chain:
        config, context = json.loads(sys.argv[2])[name], PipelineContext("run")
        envelopes = transform_registry.get(name).create(config, context).transform(envelopes)
    return [it.record.to_obj() for it in envelopes if not isinstance(it.record, EndOfStream)]

print(json.dumps([
    [result(chain), {name: result([it for it in chain if it != name]) for name in chain}]
    for chain in json.loads(sys.argv[1])
]))
"""
AS_WRITTEN = """
import json, sys
from datahub.emitter.mcp import MetadataChangeProposalWrapper as Wrapper
print(json.dumps([Wrapper.from_obj(entry).to_obj() for entry in json.loads(sys.argv[1])]))
"""


def entries(records):
    return (b"[" + b",".join(map(encode_entry, records)) + b"]").decode()


def records_in(found):
    return [record for entry in found for record in decode_entry(json.dumps(entry).encode())]


def plain(records):
    return [(it.key, it.change_type, timeless(it.json())) for it in records]


@pytest.fixture(scope="module")
def complete_records(official):
    """With the defaults that the official model fills in."""
    return records_in(json.loads(official.run_python(AS_WRITTEN, entries(RECORDS))))


@pytest.fixture(scope="module")
def official_results(official):
    """For each chain: its result, and what it gives without each of its transformers."""
    arguments = json.dumps(CHAINS), json.dumps(CONFIGS), entries(RECORDS)
    return json.loads(official.run_python(OFFICIALLY, *arguments, env={"PYTHONPATH": str(TEAM)}))


@pytest.fixture
def run(official):
    connector = Connector(ConnectorConfig(python=str(official.python)))
    return lambda steps, *batches, **scan: list(
        through(steps, batches, connector=connector, **scan)
    )


def flat(batches):
    return [record for batch in batches for record in batch.records]


def test_these_and_the_native_ones_are_all_39():
    assert NEED_A_SERVER.union(*CHAINS) == names.TRANSFORMERS - set(TRANSFORMERS)
    assert len(names.TRANSFORMERS) == 39


@pytest.mark.parametrize("number", range(len(CHAINS)))
def test_the_result_is_the_official_one(run, number, complete_records, official_results):
    steps = [step(name, **CONFIGS[name]) for name in CHAINS[number]]
    ours = plain(flat(run(steps, Batch(complete_records))))
    theirs, without = official_results[number]
    assert ours == plain(records_in(theirs))
    assert [name for name, rest in without.items() if plain(records_in(rest)) == ours] == []


@pytest.mark.parametrize("name", ["replace_external_url", "set_attribution"])
def test_what_it_does_not_change_keeps_its_bytes(run, name):
    system = b'{"runId": "r", "newField": 1}'
    odd = [
        Proposal(ORDERS, "teamAspect", b'{ "n": 123456789012345678901234567890 }', system),
        Proposal(ORDERS, "status", '{"removed": false, "newField": "é\\ud800"}'.encode(), system),
        Proposal(ORDERS, "subTypes", b'{"typeNames": 5}'),
        Proposal(ORDERS, "datasetProperties", b'{"name": "no link",  "newField": 1.10}', system),
        Proposal(ORDERS, "domains", b"[ ]", change_type="PATCH", headers={"a": "b"}),
        Proposal(USERS, "datasetKey", change_type="DELETE"),
    ]
    assert flat(run([step(name, **CONFIGS[name])], Batch(odd))) == odd


def test_order_holds_between_native_and_official_ones_and_one_failure_costs_one_record(run):
    named = [Proposal.of(table(name), "datasetProperties", {"name": name}) for name in ("a", "bad")]
    steps = [
        step("simple_add_dataset_tags", tag_urns=["urn:li:tag:owner:bo"]),
        step("extract_ownership_from_tags", tag_pattern="owner:"),
        step("team_code.Shout"),
        step("simple_add_dataset_ownership", owner_urns=["urn:li:corpuser:ana"]),
    ]
    batches = run(steps, Batch(named))
    values = {record.key: record.json() for record in flat(batches)}
    assert values[table("a"), "datasetProperties"]["name"] == "A"
    owners = [it["owner"] for it in values[table("a"), "ownership"]["owners"]]
    assert owners == ["urn:li:corpuser:bo", "urn:li:corpuser:ana"]
    [(record, reason)] = [refusal for batch in batches for refusal in batch.refused]
    assert (record, "cannot shout it" in reason) == (named[1], True)


def test_an_incremental_scan_overwrites_and_revives_nothing(run):
    unread = Proposal.of(ORDERS, "globalTags", TAGS)
    changes = [
        status(ORDERS),
        status(USERS),
        status(table("deleted")),
        Proposal(table("deleted"), "datasetKey", change_type="DELETE"),
        Proposal.of(table("only-used"), "datasetUsageStatistics", USAGE),
    ]
    batches = run(
        [step("add_dataset_tags", **CONFIGS["add_dataset_tags"])],
        Batch(changes, position={"at": 1}),
        current=lambda keys: [unread] if unread.key in keys else [],
    )
    [made] = [record for record in flat(batches) if record.aspect == "globalTags"]
    assert (made.urn, made.origin) == (USERS, (USERS, "status"))
    assert [batch.position for batch in batches] == [None, None, {"at": 1}]


def test_an_idle_scan_starts_no_process():
    connector = Connector(ConnectorConfig(python="/no/python"))
    idle = [Batch(position={"at": 1})]
    assert list(through([step("set_browse_path", path=["a"])], idle, connector=connector)) == idle


def test_a_class_for_snapshots_gets_one_for_each_entity(run):
    spaced = Proposal(ORDERS, "status", b'{ "removed": false }', b'{"runId": "other"}')
    given = [RECORDS[0], spaced, status(USERS), RECORDS[1]]
    results = flat(run([step("team_code.CountAspects")], Batch(given)))
    assert [record for record in results if record.aspect != "browsePaths"] == given
    paths = [(record.urn, record.json()) for record in results if record.aspect == "browsePaths"]
    assert paths == [(ORDERS, {"paths": ["/2"]}), (USERS, {"paths": ["/1"]})]


def test_after_an_official_source_they_see_its_own_snapshots(official, tmp_path):
    steps = [step("team_code.CountAspects"), step("team_code.Shout")]
    stored = same_as_official(official, tmp_path, tables(tables=["a"]), transformers=steps)
    assert stored[table("a"), "browsePaths"] == {"paths": ["/1"]}


def test_a_refused_record_that_is_made_from_many_stays_a_dead_letter(
    copy_recipe, official, gms, request
):
    request.getfixturevalue("table").write(ORDERS, "status", {"removed": False})
    gms.faults.refuse(lambda it: it.aspect == "dataProductProperties", 422, "no")
    steps = [step("add_dataset_dataproduct", **CONFIGS["add_dataset_dataproduct"])]
    path = copy_recipe(top={"transformers": steps, "connector": {"python": str(official.python)}})
    assert deliver(path)["outcome"] == "incomplete"
    gms.faults.clear()
    assert deliver(path)["outcome"] == "succeeded"
    assert ("urn:li:dataProduct:called", "dataProductProperties") in gms.aspects


def test_those_that_ask_the_server_get_the_sinks(recipe, gms, tmp_path):
    (tmp_path / "in.json").write_text(entries([status(ORDERS)]))
    gms.put(ORDERS, "globalTags", TAGS)
    steps = [
        step("domain_mapping_based_on_tags", domain_mapping={"pii": "urn:li:domain:hr"}),
        step("tags_to_term", tags=["unused"]),
    ]
    path = recipe(source("file", path="in.json"), transformers=steps)
    assert invoke("run", path, "--dry-run").returncode == 2  # `tags_to_term` writes by itself.
    assert deliver(path)["outcome"] == "succeeded"
    assert gms.aspects[ORDERS, "domains"]["domains"] == ["urn:li:domain:hr"]


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_wrong_config_is_found_by_check_and_before_anything_is_sent(recipe, gms, tmp_path):
    (tmp_path / "in.json").write_text(entries([status(ORDERS)]))
    path = recipe(source("file", path="in.json"), transformers=[step("set_browse_path")])
    assert "config.path: Field required" in invoke("check", path).stdout
    with pytest.raises(UsageError, match="set_browse_path"):
        deliver(path)
    assert not gms.writes


def test_a_record_that_one_fails_on_keeps_its_letter_and_the_connectors_state(recipe, gms):
    shout = [step("team_code.Shout")]
    deliver(recipe(tables(tables=["a", "bad"], **STATEFUL), transformers=shout))
    assert checkpoints(gms) == []
    report = deliver(later := recipe(tables(tables=["a"], **STATEFUL), transformers=shout))
    assert (report["outcome"], {it["urn"] for it in letters(later)}) == (
        "incomplete",
        {table("bad")},
    )
    report = deliver(recipe(tables(tables=["a", "bad"], **STATEFUL)))
    assert report["outcome"] == "succeeded"
    assert gms.aspects[table("bad"), "datasetProperties"]["name"] == "bad"
