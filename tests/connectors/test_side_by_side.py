"""Official sources that describe the same tables, beside a person who edits them."""

import json

import pytest

from tests.connectors.recipes import STATEFUL, removed
from tests.connectors.test_sources import dbt_model, login
from tests.support.pipeline import deliver, invoke, source

STAMP = {"time": 1, "actor": "urn:li:corpuser:eva"}
EXPORTS = "urn:li:dataset:(urn:li:dataPlatform:s3,exports,PROD)"
EDGE = {"dataset": EXPORTS, "type": "TRANSFORMED", "properties": {"source": "UI"}}
EDITS = {
    "globalTags": ("tags", "tag", {"tag": "urn:li:tag:eva"}),
    "glossaryTerms": ("terms", "urn", {"urn": "urn:li:glossaryTerm:eva"}),
    "ownership": ("owners", "owner", {"owner": "urn:li:corpuser:eva", "type": "DATA_STEWARD"}),
    "upstreamLineage": ("upstreams", "dataset", EDGE | {"auditStamp": STAMP}),
}


@pytest.fixture
def shop(postgres):
    database = postgres.create_database()
    database.execute(
        *(f"CREATE TABLE {name} (id INT)" for name in ("orders", "old")),
        "CREATE VIEW big AS SELECT id FROM orders",
    )
    return database


def table(shop, name, platform="postgres"):
    return f"urn:li:dataset:(urn:li:dataPlatform:{platform},{shop.name}.public.{name},PROD)"


def edit(gms, name):
    for aspect, (field, _, item) in EDITS.items():
        required = {"auditStamp": STAMP} if aspect == "glossaryTerms" else {}
        value = gms.aspects.get((name, aspect), {field: [], **required})
        gms.put(name, aspect, value | {field: [*value[field], item]})


def elements(gms, names):
    return {
        (name, item[key])
        for name in names
        for aspect, (field, key, _) in EDITS.items()
        for item in gms.aspects.get((name, aspect), {}).get(field, ())
    }


def dbt(shop, folder):
    metadata = {
        "dbt_schema_version": "v12",
        "dbt_version": "1.9.0",
        "adapter_type": "postgres",
        "generated_at": "2025-01-01T00:00:00Z",
    }
    models = [dbt_model("orders"), dbt_model("big", "orders"), dbt_model("old", "orders")]
    nodes = {f"model.shop.{it['name']}": it | {"database": shop.name} for it in models}
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps({"metadata": metadata, "nodes": nodes, "sources": {}}))
    return source("dbt", manifest_path=str(manifest), target_platform="postgres", **STATEFUL)


def enricher(shop, folder):
    rows = ["resource,subresource,glossary_terms,tags,owners,ownership_type,description,domain"]
    given = "[urn:li:glossaryTerm:csv],[urn:li:tag:csv],[urn:li:corpuser:csv]"
    rows += [f'"{table(shop, name)}",,{given},,,' for name in ("big", "old")]
    (folder / "tags.csv").write_text("\n".join(rows))
    return source("csv-enricher", filename="tags.csv", write_semantics="PATCH")


def test_nothing_is_lost_and_a_dropped_table_still_goes(shop, recipe, gms, tmp_path):
    tagging = [source("simple_add_dataset_tags", tag_urns=["urn:li:tag:scanned"])]
    scan = source("postgres", **login(shop), **STATEFUL)
    recipes = [
        recipe(scan, name="postgres", pipeline_name="postgres", transformers=tagging),
        recipe(dbt(shop, tmp_path), name="dbt", pipeline_name="dbt"),
        recipe(enricher(shop, tmp_path), name="csv", pipeline_name="csv"),
    ]
    big, model = table(shop, "big"), table(shop, "big", "dbt")
    for path in recipes:
        assert deliver(path)["outcome"] == "succeeded"
    for name in (big, model):
        edit(gms, name)
    expected = elements(gms, (big, model))
    assert expected >= {
        *((big, f"urn:li:{kind}:csv") for kind in ("tag", "glossaryTerm", "corpuser")),
        *((big, it) for it in ("urn:li:tag:scanned", table(shop, "orders"), model, EXPORTS)),
        (model, "urn:li:tag:dbt:daily"),
    }

    for gone in (set(), {table(shop, "old")}):
        if gone:
            shop.execute("DROP TABLE old")
        for path in recipes:
            assert deliver(path)["outcome"] == "succeeded"
            assert elements(gms, (big, model)) == expected, path.name
            assert removed(gms) == gone, path.name


def test_a_changed_env_is_held_until_it_is_approved(shop, recipe, gms):
    def scan(env):
        return recipe(source("postgres", **login(shop), **STATEFUL, env=env), pipeline_name="shop")

    assert deliver(scan("PROD"))["outcome"] == "succeeded"
    for _ in range(3):
        result = invoke("run", scan("DEV"))
        assert (result.returncode, removed(gms)) == (1, set())
    assert "Removals held" in result.stdout + result.stderr
    assert invoke("run", scan("DEV"), "--force").returncode == 0
    assert {table(shop, name) for name in ("orders", "old", "big")} <= removed(gms)
    assert not [name for name in removed(gms) if "DEV" in name]
