"""The wheel installs and works beside Dagster's integrations and DataHub's own plugin."""

import json
import os

import pytest

from tests.services.environments import with_wheel
from tests.services.process import run
from tests.support.pipeline import rest, source, write_recipe
from tests.support.project import write

pytestmark = pytest.mark.slow

# The newest that are known. Without these bounds, a conflict would give ancient ones, and no error.
NEIGHBOURS = [
    "dagster-dbt>=0.29.27",
    "dagster-dlt>=0.29.27",
    "acryl-datahub-dagster-plugin>=1.7.0.17",
    "dbt-duckdb>=1.10",
    "dbt-core>=1.11,<1.12",  # Installing a later one downloads its parser from outside the index.
]
DEFINITIONS = """\
import json

import dagster as dg
import dagster_dlt
from dagster_dbt import DbtCliResource, dbt_assets
from datahub_dagster_plugin.sensors.datahub_sensors import DatahubDagsterSourceConfig
from datahub_dagster_plugin.sensors.datahub_sensors import make_datahub_sensor

from metadata_assets import build_definitions

dbt = DbtCliResource(project_dir=".")


@dbt_assets(manifest=dbt.cli(["parse"]).wait().target_path / "manifest.json")
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["run"], context=context).stream()


plugin = DatahubDagsterSourceConfig(datahub_client_config={"server": GMS_URL})
team = dg.Definitions([models], sensors=[make_datahub_sensor(plugin)], resources={"dbt": dbt})
defs = dg.Definitions.merge(team, build_definitions("recipes", deps=["tags"]))
dg.Definitions.validate_loadable(defs)
keys = [dg.AssetKey(key) for key in (["tags"], ["load", "records"], ["shop", "schemas"])]
result = defs.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=keys)
order = [it.asset_key.to_user_string() for it in result.get_asset_materialization_events()]
print(f"\\n{json.dumps(order)}")
"""
MODEL = """\
{{ config(materialized='external', location='tags.json', options={'array': 'true'}) }}
select 'tag' as "entityType", 'urn:li:tag:Gold' as "entityUrn", 'UPSERT' as "changeType",
    'tagProperties' as "aspectName", {'json': {'name': 'Gold'}} as aspect
"""


def test_recipes_run_after_a_dbt_model(tmp_path, gms, mariadb):
    """One loads the file that the model writes. One scans with the sqlglot that the plugin pins."""
    installed = with_wheel("neighbours", tmp_path / "dist", NEIGHBOURS)
    database = mariadb.create_database()
    database.execute(
        "CREATE TABLE a (x TEXT, y TEXT)",
        "CREATE TABLE b (p TEXT)",
        "CREATE VIEW v AS SELECT upper(x) AS loud FROM a",
        "SET SESSION sql_mode = 'ANSI'",
        "CREATE PROCEDURE fill() INSERT INTO b SELECT x || y FROM a",
        "SET SESSION sql_mode = DEFAULT",
    )
    login = {"username": mariadb.username, "password": mariadb.password}
    scan = source("mariadb", host_port=mariadb.host_port, database=database.name, **login)
    (recipes := tmp_path / "recipes").mkdir()
    write_recipe(recipes, scan, rest(gms), "shop")
    write_recipe(recipes, source("file", path="tags.json"), rest(gms), "load")
    write(tmp_path / "dbt_project.yml", {"name": "shop", "profile": "shop"})
    outputs = {"dev": {"type": "duckdb", "path": "shop.duckdb"}}
    write(tmp_path / "profiles.yml", {"shop": {"target": "dev", "outputs": outputs}})
    write(tmp_path / "models/tags.sql", MODEL)
    script = write(tmp_path / "team.py", DEFINITIONS.replace("GMS_URL", repr(gms.url)))

    quiet = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    quiet |= {"RUNTIME__DLTHUB_TELEMETRY": "false"}
    env = os.environ | installed.variables | quiet
    printed = run([installed.bin / "python", script], env=env, cwd=tmp_path)

    first, *later = json.loads(printed.splitlines()[-1])
    assert (first, sorted(later)) == ("tags", ["load/records", "shop/schemas"])
    assert gms.aspects["urn:li:tag:Gold", "tagProperties"] == {"name": "Gold"}
    stored = str(gms.aspects)
    assert "SQL: CONCAT(x, y)" in stored and ",loud)" in stored
