import json

import pytest

from metadata_assets.engine import maintenance
from metadata_assets.engine.context import opened
from tests.support.changing import (
    Setup,
    add_tag,
    dataset,
    deletion,
    owners,
    profile,
    properties,
    schema,
    tags,
)
from tests.support.pipeline import deliver, invoke, source, write_recipe
from tests.support.table import status

pytestmark = pytest.mark.slow

A, B, C = map(dataset, "abc")
LIVE = {"removed": False}


def differences(plan):
    return {(it["urn"], it["aspect"]): it["differences"] for it in plan["changes"]}


def dangers(plan):
    return {(d["kind"], d["name"], it["urn"]) for it in plan["changes"] for d in it["dangers"]}


def test_it_counts_each_effect_and_writes_nothing(either):
    either.run(
        (A, "globalTags", tags("Old")),
        (A, "status", LIVE),
        (B, "globalTags", tags("x")),
        (B, "status", LIVE),
    )
    before, saved = either.contents(), invoke("state", "show", either.recipe, "--json").stdout
    plan = either.plan(
        (A, "globalTags", tags("Gold")),
        (A, "status", LIVE),
        (A, "status", LIVE),
        deletion(B, "globalTags"),
        (C, "globalTags", tags("Gold")),
        (C, "datasetProfile", profile(1)),
    )
    of_dataset = {
        "entity_type": "dataset",
        "created": 0,
        "changed": 0,
        "unchanged": 0,
        "removed": 0,
    }
    assert plan["aspects"] == [
        of_dataset | {"aspect": "globalTags", "created": 1, "changed": 1, "removed": 1},
        of_dataset | {"aspect": "status", "unchanged": 1},
    ]
    assert plan["entities"] == [{"entity_type": "dataset", "created": 1, "removed": 0}]
    assert plan["timeseries_values"] == 1
    assert either.contents() == before
    runs = json.loads(invoke("state", "show", either.recipe, "--json").stdout)["runs"]
    assert runs == json.loads(saved)["runs"]


def test_a_catalog_that_is_not_there_yet_is_not_made(tmp_path):
    setup = Setup(tmp_path)
    assert setup.plan((A, "status", LIVE))["totals"]["created"] == 1
    assert not setup.catalog.path.exists()


def test_differences_read_as_a_person_would_say_them(server):
    old = schema(id="int", amount="decimal(10,2)", note="text")
    server.run(
        (A, "globalTags", tags("Old")),
        (A, "ownership", owners("kim", "lee")),
        (A, "schemaMetadata", old),
    )
    plan = server.plan(
        add_tag(A, "Gold"),
        (A, "ownership", owners("lee", at=5)),
        (A, "schemaMetadata", schema(id="int", amount="decimal(18,4)", total="int")),
    )
    assert differences(plan) == {
        (A, "globalTags"): ["+ tag Gold"],
        (A, "ownership"): ["- owner kim"],
        (A, "schemaMetadata"): [
            "amount: decimal(10,2) -> decimal(18,4)",
            "+ column total: int",
            "- column note: text",
        ],
    }
    [patched] = (it for it in plan["changes"] if it["aspect"] == "globalTags")
    assert patched["after"] == tags("Old", "Gold")


def test_new_stamps_are_no_change(either):
    either.run((A, "ownership", owners("kim", at=1)))
    assert not either.plan((A, "ownership", owners("kim", at=2)))["has_changes"]


def test_a_property_that_is_named_like_a_stamp_is_a_change(server):
    server.run((A, "datasetProperties", {"customProperties": {"created": "1", "hash": "a"}}))
    plan = server.plan(
        (A, "datasetProperties", {"customProperties": {"created": "2", "hash": "a"}})
    )
    assert differences(plan) == {(A, "datasetProperties"): ["customProperties.created: 1 -> 2"]}


def test_each_kind_of_danger_is_named(server):
    stamp = {"time": 0, "actor": "urn:li:corpuser:kim"}
    column = {"fieldPath": "email", "description": "Verified.", "globalTags": tags("PII")}
    server.run(
        (A, "globalTags", tags("Mine", "Kept")),
        (A, "ownership", owners("kim")),
        (
            A,
            "glossaryTerms",
            {"terms": [{"urn": "urn:li:glossaryTerm:Order"}], "auditStamp": stamp},
        ),
        (A, "domains", {"domains": ["urn:li:domain:Sales"]}),
        (A, "datasetProperties", properties("Every order.")),
        (A, "editableSchemaMetadata", {"editableSchemaFieldInfo": [column]}),
        (A, "schemaMetadata", schema(id="int", note="text")),
        (B, "status", LIVE),
    )
    plan = server.plan(
        (A, "globalTags", tags("Kept", "Gold")),
        deletion(A, "ownership"),
        (A, "glossaryTerms", {"terms": [], "auditStamp": stamp}),
        (A, "domains", {"domains": []}),
        (A, "datasetProperties", {}),
        (A, "editableSchemaMetadata", {"editableSchemaFieldInfo": []}),
        (A, "schemaMetadata", schema(id="bigint")),
        deletion(B),
    )
    assert dangers(plan) == {
        ("tags lost", "Mine", A),
        ("tags lost", "PII on email", A),
        ("owners lost", "kim", A),
        ("terms lost", "Order", A),
        ("domains lost", "Sales", A),
        ("descriptions lost", '"Every order."', A),
        ("descriptions lost", '"Verified." on email', A),
        ("columns dropped", "note", A),
        ("columns retyped", "id: int -> bigint", A),
        ("entities deleted", "", B),
    }


def test_emptied_lineage_properties_and_links_are_three_dangers(server):
    tier, stamp = "urn:li:structuredProperty:tier", {"time": 0, "actor": "urn:li:corpuser:kim"}
    link = {"url": "https://wiki.example/a", "description": "Wiki", "createStamp": stamp}
    lists = {
        "upstreamLineage": ("upstreams", {"dataset": B, "type": "COPY"}),
        "structuredProperties": ("properties", {"propertyUrn": tier, "values": [{"string": "a"}]}),
        "institutionalMemory": ("elements", link),
    }
    for aspect, (field, item) in lists.items():
        server.edit(A, aspect, {field: [item]})
    plan = server.plan(*((A, aspect, {field: []}) for aspect, (field, _) in lists.items()))
    assert dangers(plan) == {
        ("lineage edges lost", "shop.b", A),
        ("structured properties lost", "tier", A),
        ("links lost", '"https://wiki.example/a"', A),
    }


def test_a_recipe_with_no_transformer_gets_advice_that_applies(server):
    server.run((A, "globalTags", tags("ByHand")))
    server.offer((A, "globalTags", tags("Gold")))
    shown = invoke("plan", server.recipe).stdout
    assert "The source `file` replaces each aspect whole." in shown
    assert "transformer" not in shown and "keep_edits" not in shown


@pytest.mark.parametrize(("semantics", "lost"), [("OVERWRITE", True), ("PATCH", False)])
def test_it_leads_with_the_tags_that_a_transformer_would_overwrite(server, semantics, lost):
    server.run((A, "status", LIVE))
    server.edit(A, "globalTags", tags("ByHand"))
    config = {"tag_urns": ["urn:li:tag:Gold"], "semantics": semantics}
    server.configure(transformers=[{"type": "simple_add_dataset_tags", "config": config}])
    shown = invoke("plan", server.recipe).stdout
    assert shown.startswith(f"Tags lost: 1\n  ByHand of {A}\nTo keep what") == lost
    assert ("semantics: PATCH" in shown) == lost
    assert "    + tag Gold\n" in shown


def test_a_stale_removal_is_named_and_still_happens(server):
    server.configure({"stateful_ingestion": {"enabled": True}}, pipeline_name="p")
    server.run(*((urn, "status", LIVE) for urn in (A, B, C)))
    plan = server.plan((A, "status", LIVE), (B, "status", LIVE))
    assert dangers(plan) == {("entities removed as stale", "", C)}
    assert plan["totals"] == {"created": 0, "changed": 0, "unchanged": 2, "removed": 1}
    deliver(server.recipe)
    assert server.contents()[C, "status"] == {"removed": True}


def test_a_copy_is_planned_from_its_checkpoint_which_stays(copy_recipe, table, gms):
    recipe = copy_recipe()
    table.write(A, "status", status(1))
    deliver(recipe)
    table.write(B, "status", status(1))
    with opened(recipe) as run:
        position = maintenance.describe(run)["checkpoints"][0]["position"]
        plan = json.loads(invoke("plan", recipe, "--json").stdout)
        assert maintenance.describe(run)["checkpoints"][0]["position"] == position
    assert plan["totals"] == {"created": 1, "changed": 0, "unchanged": 0, "removed": 0}


def test_the_detailed_exit_code(server):
    def code(*flags):
        return invoke("plan", server.recipe, *flags).returncode

    server.run((A, "status", LIVE))
    assert (code(), code("--detailed-exitcode")) == (0, 0)
    server.offer((B, "status", LIVE))
    assert (code(), code("--detailed-exitcode")) == (0, 2)
    server.configure(unknown_key=1)
    assert (code(), code("--detailed-exitcode")) == (2, 1)


@pytest.mark.parametrize(
    ("sink", "advice"),
    [
        (
            {"type": "datahub-kafka", "config": {"connection": {"bootstrap": "127.0.0.1:1"}}},
            "datahub_api",
        ),
        ({"type": "console"}, "--dry-run"),
    ],
)
def test_a_target_that_cannot_be_read_says_what_to_do(tmp_path, sink, advice):
    result = invoke("plan", write_recipe(tmp_path, source("file", path="x.json"), sink))
    assert result.returncode == 2
    assert advice in result.stderr


def test_large_stored_values_are_read_a_few_at_a_time(server, monkeypatch):
    monkeypatch.setattr("metadata_assets.engine.delivery.effects._MAX_STORED_BYTES", 10)
    urns = [dataset(n) for n in range(30)]
    server.run(*((urn, "globalTags", tags("Old")) for urn in urns))
    plan = server.plan(*(add_tag(urn, name) for urn in urns for name in "xy"))
    assert differences(plan) == {(urn, "globalTags"): ["+ tag x", "+ tag y"] for urn in urns}


def test_its_last_line_repeats_the_dangers(server):
    server.run((A, "globalTags", tags("Old", "Older")))
    server.offer((A, "globalTags", tags("Gold")))
    assert invoke("plan", server.recipe).stdout.endswith(" Tags lost: 2.\n")


def test_a_source_that_is_not_read_whole_is_not_said_to_have_no_changes(server):
    server.file.write_text('[{"entityUrn": 1}]')
    result = invoke("plan", server.recipe)
    assert result.returncode == 1
    assert "No changes" not in result.stdout
    assert "The plan is incomplete" in result.stdout
