"""Which recipes load, and what they would install. None of them installs anything."""

import json
import sys
from unittest import mock

import pytest

from metadata_assets import build_definitions
from metadata_assets.connectors import environments, names
from metadata_assets.core.errors import UsageError
from metadata_assets.core.redaction import redact
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.finder import only_member
from metadata_assets.recipe.installing import connector_to_install
from metadata_assets.recipe.loader import load
from metadata_assets.recipe.outline import outline
from tests.support.pipeline import invoke, source, write_recipe

CONSOLE = source("console")
CLIENT = "import abc\nclass Transformer(abc.ABC):\n  create = transform = None"
REGISTERED = """
import json
from importlib.metadata import distribution
found = distribution("acryl-datahub")
def group(name):
    return [it.name for it in found.entry_points if it.group == f"datahub.ingestion.{name}.plugins"]
print(json.dumps([group("source"), group("transformer"), found.metadata.get_all("Provides-Extra")]))
"""


@pytest.fixture
def write(tmp_path):
    return lambda block, **top: write_recipe(tmp_path, block, CONSOLE, **top)


def requirements(path):
    connector = connector_to_install(only_member(RecipeAddress(path)))
    return connector and connector.config.all_requirements(connector.source_type)


def test_our_tables_are_the_official_ones(official):
    sources, transformers, extras = json.loads(official.run_python(REGISTERED))
    assert {*sources, "databricks", "mssql-odbc"} == names.SOURCES
    assert set(transformers) == names.TRANSFORMERS
    for name in names.SOURCES:
        asked = names.requirements(name, "1")[0].partition("[")[2].partition("]")[0].split(",")
        assert set(asked) <= set(extras) and (name in asked) == (name in extras)


def test_what_is_installed(write):
    def client(extras, version=names.VERSION):
        return f"acryl-datahub[{extras}]=={version}"

    assert requirements(write(source("mysql"))) is None
    assert requirements(write(source("snowflake"))) == [client("datahub-rest,snowflake")]
    assert requirements(write(source("csv-enricher"))) == [client("datahub-rest")]
    official_mysql = write(source("mysql", any_key=1), connector={"native": False})
    assert requirements(official_mysql) == [client("datahub-rest,mysql")]
    own = write(source("a.b.Source"), connector={"requirements": ["a==2"], "version": "1.4.0"})
    assert requirements(own) == [client("datahub-rest", "1.4.0"), "a==2"]
    for name in ("set_browse_path", "team_code.Shout"):
        transformed = write(source("mysql"), transformers=[source(name)])
        assert requirements(transformed) == [client("datahub-rest")]
    elsewhere = {"transformers": [source("a.B")], "connector": {"requirements": ["a"]}}
    assert requirements(write(source("mysql"), **elsewhere)) == [client("datahub-rest"), "a"]


@pytest.mark.parametrize(
    ("block", "top", "words"),
    [
        (source("snowflak"), {}, "Did you mean `snowflake`"),
        (source("snowflak"), {"connector": {"requirements": ["a"]}}, "Did you mean `snowflake`"),
        (source("a.b.Source"), {}, "`connector.requirements`"),
        ({"type": "postgres", "config": [1]}, {}, "source.config: it should hold keys"),
        (source("mysql", newer_key="x"), {}, "`connector: {native: false}`"),
        (source("mysql"), {"transformers": [source("a.B")]}, "cannot load `a.B`"),
        (source("mysql"), {"transformers": [source("set_browse_paths")]}, "`set_browse_path`?"),
        (source("dbt"), {"connector": {"version": "1; evil"}}, "connector.version: give one"),
        (source("dbt"), {"connector": {"python": "p", "version": "1"}}, "leave out `version`"),
    ],
)
def test_refusals(write, block, top, words):
    for read in (load, outline):
        with pytest.raises(UsageError) as caught:
            read(write(block, **top))
        assert words in str(caught.value) and len(str(caught.value).splitlines()) <= 2


@pytest.mark.parametrize("name", ["simple_remove_dataset_tags", "pattern_add_dataset_properties"])
def test_no_transformer_is_suggested_that_means_something_else(write, name):
    with pytest.raises(UsageError) as caught:
        load(write(source("mysql"), transformers=[source(name)]))
    assert "Did you mean" not in str(caught.value)


def test_install_needs_the_variables_of_the_connector_block_only(write):
    path = write(source("dbt"), connector={"requirements": ["a==${A_VERSION}"]})
    assert outline(path).source_type == "dbt"
    result = invoke("connectors", "install", path)
    assert (result.returncode, "A_VERSION" in result.stderr) == (2, True)
    assert not environments.folder().exists()


def test_the_asset_has_the_platforms_icon(write):
    definitions = build_definitions(write(source("unity-catalog", token="${UNSET}")))
    kinds = {it.key.to_user_string(): it.kinds for it in definitions.resolve_all_asset_specs()}
    assert "databricks" in kinds["copy/records"]
    assert not environments.folder().exists()


@pytest.mark.parametrize("key", ["account_key", "connection_string", "consumer_key", "deploy_key"])
def test_official_sources_secrets_are_known(write, key):
    assert "hunter2" not in json.dumps(load(write(source("abs", **{key: "hunter2"}))).redacted)


def test_our_process_never_imports_the_official_client(write, tmp_path, monkeypatch):
    (tmp_path / "datahub.py").write_text("raise SystemExit('imported')")
    steps = [source("set_browse_path"), source("datahub.ingestion.transformer.a.B")]
    monkeypatch.syspath_prepend(tmp_path)
    definitions = build_definitions(write(source("postgres"), transformers=steps))
    assert "copy/records" in [
        it.key.to_user_string() for it in definitions.resolve_all_asset_specs()
    ]
    assert "datahub" not in sys.modules


@pytest.mark.slow
def test_nor_does_it_where_that_client_is_installed_beside_us(write, tmp_path, monkeypatch):
    (tmp_path / "datahub.py").write_text(CLIENT)
    (tmp_path / "theirs.py").write_text("import datahub\nclass A(datahub.Transformer): ...")
    (tmp_path / "ours.py").write_text("import datahub\nclass A:\n  def transform(self, r): ...")
    monkeypatch.syspath_prepend(tmp_path)

    def is_official(name):
        return (
            load(write(source("mysql"), transformers=[source(name)]))
            .recipe.transformers[0]
            .is_official
        )

    with mock.patch.dict(sys.modules):
        assert is_official("theirs.A") and "datahub" not in sys.modules
        assert not is_official("ours.A")  # A class of our kind may use that client's helpers.


def test_a_folder_named_datahub_is_not_taken_for_the_client(write, tmp_path, monkeypatch):
    (tmp_path / "datahub").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        pipeline = load(write(source("mysql"), transformers=[source("team_code.Shout")]))
    assert pipeline.recipe.transformers[0].is_official


def test_a_token_in_place_of_a_user_and_any_header_are_secrets(write):
    token = "ghp_" + "a1B2" * 9
    connector = {"requirements": [f"a @ git+https://{token}@git.example/a.git@v1"]}
    path = write(source("json-schema", http_headers={"X-Auth": "hunter2"}), connector=connector)
    shown = json.dumps(load(path).redacted) + redact(f"git said: {token} is wrong")
    assert token not in shown and "hunter2" not in shown and "@git.example/a.git@v1" in shown
