"""`RecipeComponent` in a project laid out as `create-dagster` lays one out."""

import importlib
import importlib.metadata
import uuid

import dagster as dg
import pytest
import yaml

from metadata_assets import RecipeComponent
from metadata_assets.orchestration.component import RecipeScaffolder, ScaffoldOptions
from tests.support.definitions import REST, WHOLE_COPY, graph
from tests.support.pipeline import rest, write_recipe

pytestmark = pytest.mark.slow

TYPE = "metadata_assets.RecipeComponent"
ORDERS = "import dagster as dg\n\n@dg.asset(key_prefix='shop')\ndef orders() -> None: ...\n"


class Project:
    def __init__(self, root):
        self.root, name = root, f"team_{uuid.uuid4().hex}"
        self.defs = root / "src" / name / "defs"
        self.defs.mkdir(parents=True)
        for package in (self.defs, self.defs.parent):
            (package / "__init__.py").touch()
        (root / "pyproject.toml").write_text(
            f'[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "{name}"\n'
        )

    def component(self, name, **attributes):
        (folder := self.defs / name).mkdir()
        (folder / "defs.yaml").write_text(yaml.safe_dump({"type": TYPE, "attributes": attributes}))
        return folder

    def scaffold(self, name, **options):
        (folder := self.defs / name).mkdir()
        request = dg.ScaffoldRequest(TYPE, folder, "yaml", self.root, ScaffoldOptions(**options))
        RecipeScaffolder().scaffold(request)

    def load(self):
        importlib.invalidate_caches()
        return dg.load_from_defs_folder(path_within_project=self.defs)


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "team")
    monkeypatch.syspath_prepend(project.root / "src")
    return project


def test_dg_can_find_it():
    [point] = importlib.metadata.entry_points(
        group="dagster_dg_cli.registry_modules", name="metadata_assets"
    )
    module = point.load()
    assert RecipeComponent in [getattr(module, name) for name in dir(module)]


def test_two_load_side_by_side_and_one_runs_after_a_plain_asset(project, table, gms):
    table.fill(2)
    (project.defs / "orders.py").write_text(ORDERS)
    translation = {"key_prefix": "eu", "group_name": "{{ pipeline }}_team", "owners": ["team:eu"]}
    first = project.component("a", recipe="copy.yml", translation=translation, deps=["shop/orders"])
    write_recipe(first, table.source(), rest(gms))
    translation = {"key": "us/{{ pipeline }}_{{ spec.key.path[-1] }}", "tags": {"tier": 1}}
    second = project.component("b", recipe=".", translation=translation)
    for name in "xy":
        write_recipe(second, WHOLE_COPY, REST, name=name)

    definitions = project.load()
    found = graph(definitions)
    assert found["eu/copy/versioned_aspects"] == ["eu/copy/source/database", "shop/orders"]
    assert found["us/y_timeseries_aspects"] == ["us/y_topic", "us/y_versioned_aspects"]
    assert {key.split("/")[0] for key in found} == {"eu", "us", "shop"}
    specs = {it.key.to_user_string(): it for it in definitions.resolve_all_asset_specs()}
    ours = specs["eu/copy/versioned_aspects"]
    assert (ours.group_name, ours.owners) == ("copy_team", ["team:eu"])
    [target] = (key for key in found if key.startswith("us/targets_"))
    assert specs[target].tags["tier"] == "1"
    assert {"us/x_timeseries_aspects", "us/y_timeseries_aspects"} < {*found[target]}
    assert {"copy_run", "x_run", "y_backfill"} <= {job.name for job in definitions.jobs}

    everything = definitions.resolve_implicit_global_asset_job_def()
    result = everything.execute_in_process(asset_selection=[ours.key, specs["shop/orders"].key])
    order = [event.asset_key.path[-1] for event in result.get_asset_materialization_events()]
    assert order == ["orders", "versioned_aspects"] and len(gms.aspects) >= 2


def test_what_is_scaffolded_loads(project, tmp_path):
    project.scaffold("first")
    project.scaffold("second")
    project.scaffold("third", recipe=str(write_recipe(tmp_path, WHOLE_COPY, REST, name="mine")))
    assert {key.split("/")[0] for key in graph(project.load())} == {"first", "second", "mine"}
