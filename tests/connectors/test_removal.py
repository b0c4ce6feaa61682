"""An official source's removals pass the guard, and what only annotates revives nothing."""

import json
from pathlib import Path

import pytest
import yaml

from tests.connectors.recipes import STATEFUL, ingest, removed, table, tables
from tests.support.pipeline import invoke, rest, source, write_recipe

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]


def run(path, *options):
    """Gives the exit code, and the number of stale entities that the report says were removed."""
    code = invoke("run", path, "--report-to", "report.json", *options).returncode
    figures = json.loads(Path("report.json").read_text())["steps"]["records"]["source"]
    return code, figures.get("num_stale_entities_removed", 0)


def listing(count, **stateful):
    return tables(tables=count, stateful_ingestion={"enabled": True} | stateful)


def test_force_applies_what_the_official_fail_safe_would_refuse(recipe, gms):
    run(recipe(listing(10)))
    assert (run(path := recipe(listing(1))), removed(gms)) == ((1, 0), set())
    assert "Removals held: 9" in invoke("status", path).stdout
    assert (run(path, "--force"), len(removed(gms))) == ((0, 9), 9)


def test_the_recipes_own_threshold_holds_and_switching_removal_off_ends_a_hold(recipe, gms):
    run(recipe(listing(20)))
    assert run(recipe(listing(4, fail_safe_threshold=80))) == (0, 16)
    assert run(recipe(listing(3, fail_safe_threshold=80))) == (1, 0)  # The day's removals add up.
    assert run(recipe(listing(3, remove_stale_metadata=False)), "--force") == (0, 0)
    assert len(removed(gms)) == 16


def test_what_only_the_official_clients_state_knows_is_held_too(official, recipe, gms, tmp_path):
    ingest(official, write_recipe(tmp_path, listing(4), rest(gms), "theirs", pipeline_name="shop"))
    path = recipe(tables(tables=list("abcd"), **STATEFUL), pipeline_name="shop")
    assert ([run(path), run(path)], removed(gms)) == ([(1, 0), (1, 0)], set())
    assert (run(path, "--force"), removed(gms)) == ((0, 4), set(map(table, "0123")))


def test_a_table_goes_once_a_source_without_stale_removal_has_stopped_listing_it(recipe, gms):
    run(recipe(tables(tables=4), name="other"))
    run(recipe(listing(4)))
    assert (run(path := recipe(listing(3))), removed(gms)) == ((0, 0), set())
    run(recipe(tables(tables=3), name="other"))
    assert (run(path), removed(gms)) == ((0, 1), {table("3")})


def enricher(folder):
    header = "resource,subresource,glossary_terms,tags,owners,ownership_type,description,domain"
    rows = [f'"{table(name)}",,,[urn:li:tag:csv],,,,' for name in ("dropped", "new")]
    (folder / "tags.csv").write_text("\n".join([header, *rows]))
    return source("csv-enricher", filename="tags.csv", write_semantics="OVERRIDE")


def lineage_file(folder):
    def entity(name):
        return {"entity": {"name": name, "type": "dataset", "env": "PROD", "platform": "team"}}

    lineage = [entity(name) | {"upstream": [entity("raw")]} for name in ("dropped", "new")]
    (folder / "lineage.yml").write_text(yaml.safe_dump({"version": 1, "lineage": lineage}))
    return source("datahub-lineage-file", file="lineage.yml", preserve_upstream=False)


@pytest.mark.parametrize("annotating", [enricher, lineage_file])
def test_a_source_that_only_annotates_revives_nothing(recipe, gms, tmp_path, annotating):
    gms.put(table("dropped"), "status", {"removed": True})
    gms.put(table("new"), "globalTags", {"tags": [{"tag": "urn:li:tag:ByHand"}]})
    assert (run(recipe(annotating(tmp_path))), removed(gms)) == ((0, 0), {table("dropped")})
    assert gms.aspects[table("new"), "status"] == {"removed": False}
    assert {"tag": "urn:li:tag:ByHand"} in gms.aspects[table("new"), "globalTags"]["tags"]
