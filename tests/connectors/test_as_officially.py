"""Short names that a package registers, previews and OAuth sessions, in official code."""

import os

import pytest

from metadata_assets.core.errors import UsageError
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.finder import only_member
from metadata_assets.recipe.installing import connector_to_install
from metadata_assets.recipe.loader import load
from tests.clients.gms.test_session import Session, jwt
from tests.connectors.recipes import STATEFUL, TEAM, checkpoints, removed, table, tables
from tests.support.pipeline import deliver, invoke, source, write_recipe

ENTRY_POINTS = """
[datahub.ingestion.source.plugins]
team-tables = team_code:Tables
[datahub.ingestion.transformer.plugins]
shout = team_code:Shout
"""


def test_short_names_run(recipe, gms, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "team-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: team\nVersion: 1.0")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.setenv("PYTHONPATH", f"{TEAM}{os.pathsep}{info.parent}")
    deliver(recipe(source("team-tables", tables=["a"]), transformers=[source("shout")]))
    assert gms.aspects[table("a"), "datasetProperties"]["name"] == "A"


def test_a_name_that_no_package_registers(recipe):
    with pytest.raises(UsageError, match="no package registers `billing`"):
        deliver(recipe(source("billing")))


@pytest.mark.parametrize("block", [source("billing"), source("mysql"), source("dbt")])
def test_a_short_name_needs_requirements(tmp_path, block):
    given = {"sink": source("console"), "transformers": [source("shout")]}
    with pytest.raises(UsageError, match=r"connector\.requirements"):
        load(write_recipe(tmp_path, block, **given))
    path = write_recipe(tmp_path, block, connector={"requirements": ["acme"]}, **given)
    assert connector_to_install(only_member(RecipeAddress(path))).config.requirements == ("acme",)


def test_a_preview_removes_nothing_and_saves_no_state(recipe, gms):
    deliver(recipe(tables(tables=["a", "b", "c"], **STATEFUL)))
    path = recipe(tables(tables=["d", "e", "a", "b"], **STATEFUL))
    result = invoke("run", path, "--preview", "--preview-workunits", 1)
    assert result.returncode == 0, result.stderr
    found = {name for name, aspect in gms.aspects if aspect == "datasetProperties"}
    assert (found, removed(gms), len(checkpoints(gms))) == (set(map(table, "abcd")), set(), 1)


def test_nor_does_a_preview_that_reaches_the_end(recipe, gms):
    deliver(recipe(tables(tables=["a", "b", "c"], **STATEFUL)))
    path = recipe(tables(tables=["a", "b"], **STATEFUL))
    assert (invoke("run", path, "--preview").returncode, removed(gms)) == (0, set())
    assert invoke("status", path).returncode == 0
    deliver(path)
    assert removed(gms) == {table("c")}


def test_a_connector_shares_the_oauth_session(official, gms, tmp_path, monkeypatch):
    monkeypatch.delenv("DATAHUB_SKIP_CONFIG")
    session = Session(gms, tmp_path / ".datahubenv")
    session.save(jwt(-10))
    connector = {"python": str(official.python)}
    deliver(write_recipe(tmp_path, tables(**STATEFUL), None, connector=connector))
    assert (len(checkpoints(gms)), session.refreshes) == (1, 1)
