"""Real official sources give through us what they give through `datahub ingest`."""

import json

import pytest
import yaml

from metadata_assets.connectors import environments
from tests.connectors.recipes import STATEFUL, ingest, removed, same_as_official, timeless
from tests.services.cache import CACHE
from tests.services.gms import GMS
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

ORDERS = "urn:li:dataset:(urn:li:dataPlatform:postgres,shop.public.orders,PROD)"
TAGS_CSV = (
    "resource,subresource,glossary_terms,tags,owners,ownership_type,description,domain\n"
    f'"{ORDERS}",,[urn:li:glossaryTerm:t],[urn:li:tag:new],[urn:li:corpuser:ana],,Bestellübersicht,\n'
)


def aspects_in(stored):
    return {aspect for _, aspect in stored}


def login(database):
    return {key: it for key, it in database.connection.items() if key != "scheme"}


@pytest.fixture
def shop(postgres):
    database = postgres.create_database()
    database.execute(
        "CREATE TABLE customers (id INT PRIMARY KEY, name TEXT, born DATE)",
        "CREATE TABLE orders (id INT, customer INT REFERENCES customers, total NUMERIC(9, 2))",
        "CREATE TABLE old (id INT)",
        "COMMENT ON TABLE orders IS 'Bestellübersicht 😀'",
        "CREATE VIEW big AS SELECT id, total FROM orders WHERE total > 100",
    )
    return database


def test_kafka(official, kafka, gms, tmp_path):
    topic = kafka.create_topic(partitions=2)
    gms.registry.add_topic(topic, "mcp")
    connection = {"bootstrap": kafka.bootstrap, "schema_registry_url": gms.registry.url}
    block = source("kafka", connection=connection, topic_patterns={"allow": [f"{topic}$"]})
    assert "schemaMetadata" in aspects_in(same_as_official(official, tmp_path, block))


def dbt_model(name, *parents):
    return {
        "resource_type": "model",
        "package_name": "shop",
        "database": "shop",
        "schema": "public",
        "name": name,
        "description": f"All {name}",
        "original_file_path": f"models/{name}.sql",
        "language": "sql",
        "raw_code": "select id from orders",
        "compiled_code": f"select id from shop.public.{parents[0] if parents else 'raw'}",
        "config": {"materialized": "table"},
        "tags": ["daily"],
        "meta": {"owner": "ana"},
        "columns": {"id": {"name": "id", "description": "The key", "data_type": "integer"}},
        "depends_on": {"nodes": [f"model.shop.{parent}" for parent in parents]},
    }


def test_dbt(official, tmp_path):
    metadata = {
        "dbt_schema_version": "v12",
        "dbt_version": "1.9.0",
        "adapter_type": "postgres",
        "generated_at": "2025-01-01T00:00:00Z",
    }
    nodes = {"model.shop.orders": dbt_model("orders"), "model.shop.big": dbt_model("big", "orders")}
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps({"metadata": metadata, "nodes": nodes, "sources": {}}))
    block = source("dbt", manifest_path=str(manifest), target_platform="postgres")
    stored = same_as_official(official, tmp_path, block)
    lineage = stored[ORDERS.replace("orders", "big"), "upstreamLineage"]  # It comes as a patch.
    assert lineage["upstreams"] and lineage["fineGrainedLineages"]


def test_business_glossary(official, tmp_path):
    terms = [{"name": "Größe", "description": "How large"}]
    glossary = {"version": "1", "source": "team", "owners": {"users": ["ana"]}}
    glossary["nodes"] = [{"name": "Shop", "description": "Its words", "terms": terms}]
    (tmp_path / "glossary.yml").write_text(yaml.safe_dump(glossary))
    block = source("datahub-business-glossary", file="glossary.yml")
    assert "glossaryTermInfo" in aspects_in(same_as_official(official, tmp_path, block))


def test_lineage_file(official, tmp_path):
    def entity(name):
        return {"entity": {"name": name, "type": "dataset", "env": "PROD", "platform": "postgres"}}

    lineage = [entity("shop.public.orders") | {"upstream": [entity("shop.public.raw")]}]
    (tmp_path / "lineage.yml").write_text(yaml.safe_dump({"version": 1, "lineage": lineage}))
    block = source("datahub-lineage-file", file="lineage.yml", preserve_upstream=False)
    assert (ORDERS, "upstreamLineage") in same_as_official(official, tmp_path, block)


def test_csv_enricher_asks_the_server(official, tmp_path):
    (tmp_path / "tags.csv").write_text(TAGS_CSV)
    planted = [(ORDERS, "globalTags", {"tags": [{"tag": "urn:li:tag:old"}]})]
    block = source("csv-enricher", filename="tags.csv", write_semantics="PATCH")
    tags = same_as_official(official, tmp_path, block, planted)[ORDERS, "globalTags"]["tags"]
    assert [it["tag"] for it in tags] == ["urn:li:tag:old", "urn:li:tag:new"]


def test_postgres_and_a_table_that_is_dropped_whichever_client_ran_before(
    official, shop, recipe, gms, tmp_path
):
    block = source("postgres", **login(shop), **STATEFUL)
    tagging = source(
        "extract_dataset_tags", extract_tags_from="urn", extract_tags_regex=r"\.(\w+),"
    )
    top = {"pipeline_name": "shop", "transformers": [tagging]}
    theirs = write_recipe(tmp_path, block, rest(gms), name="theirs", **top)
    old, big = (
        ORDERS.replace("shop.public.orders", f"{shop.name}.public.{it}") for it in ("old", "big")
    )
    ingest(official, theirs)
    with GMS() as other:
        assert deliver(recipe(block, rest(other), **top))["outcome"] == "succeeded"
        assert timeless(dict(other.aspects)) == timeless(dict(gms.aspects))
    assert {"schemaMetadata", "upstreamLineage", "globalTags"} <= aspects_in(gms.aspects)
    shop.execute("DROP TABLE old", "CREATE TABLE new (id INT)")
    step = deliver(recipe(block, **top))["steps"]["records"]
    assert removed(gms) == {old}
    counters = {name: it for name, it in step["source"].items() if name.startswith("num_")}
    assert counters["num_stale_entities_removed"] == 1 and all(counters.values())
    shop.execute("DROP TABLE new", "DROP VIEW big")
    ingest(official, theirs)
    assert removed(gms) == {old, big, old.replace(".old", ".new")}


def test_check_runs_the_connection_test(shop, recipe):
    result = invoke("check", recipe(source("postgres", **login(shop))))
    assert (result.returncode, "ok      postgres connection" in result.stdout) == (0, True)
    result = invoke("check", recipe(source("postgres", **login(shop) | {"password": "wr0ng-pass"})))
    assert (result.returncode, "failed  postgres connection" in result.stdout) == (1, True)


@pytest.mark.slow
def test_an_environment_is_installed_ahead_and_then_needs_no_registry(gms, tmp_path, monkeypatch):
    monkeypatch.setenv(environments.FOLDER_VARIABLE, str(CACHE / "connectors"))
    monkeypatch.setenv("UV_CACHE_DIR", str(CACHE.with_name("uv")))
    (tmp_path / "tags.csv").write_text(TAGS_CSV)
    block = source("csv-enricher", filename="${CSV}", write_semantics="OVERRIDE")
    recipe = write_recipe(tmp_path, block, rest(gms))
    installed = invoke("connectors", "install", recipe)
    assert installed.stdout.startswith(f"copy.yml: {CACHE / 'connectors'}"), installed.stderr
    monkeypatch.setenv("CSV", "tags.csv")
    monkeypatch.setenv("UV_OFFLINE", "true")
    done = invoke("run", recipe)
    assert (done.returncode, "Installing" in done.stderr) == (0, False), done.stderr
    assert gms.aspects[ORDERS, "editableDatasetProperties"]["description"] == "Bestellübersicht"
