"""A team's whole project in Dagster: what it costs to load, its map, and its broken parts."""

import dagster as dg
import pytest
import yaml
from dagster._core.definitions.reconstruct import ReconstructableRepository

from metadata_assets import build_definitions, definitions
from metadata_assets.orchestration import factory
from tests.services.dagster_ui import dagster_ui, wait_until
from tests.support.definitions import REST, WHOLE_COPY, graph
from tests.support.jobs import execute
from tests.support.pipeline import invoke, source, write_recipe

CONSOLE = {"type": "console"}


def project(folder, *entries, names="abc"):
    """Its recipes read an empty file."""
    (data := folder / ".records.json").write_text("[]")
    for name in names:
        write_recipe(folder, source("file", path=str(data)), CONSOLE, name=name)
    (folder / "metadata-assets.yml").write_text(yaml.safe_dump({"pipelines": [*entries]}))
    return folder


def server(address):
    return {"type": "datahub-rest", "config": {"server": address}}


def broken(loaded):
    specs = loaded.resolve_all_asset_specs()
    return {it.key.path[-1]: it.description for it in specs if it.group_name == "broken_recipes"}


def working(loaded):
    return {job.name.removesuffix("_run") for job in loaded.jobs if job.name.endswith("_run")}


def test_a_job_holds_nothing_of_the_other_recipes(tmp_path):
    def jobs():
        loaded = build_definitions(tmp_path)
        found = [loaded.resolve_job_def(name) for name in ("a_run", "a_backfill", "a_plan")]
        return [
            (job.get_job_snapshot_id(), job.asset_layer.asset_graph.get_all_asset_keys())
            for job in found
        ]

    write_recipe(tmp_path, WHOLE_COPY, REST, name="a")
    alone = jobs()
    for name in "bcd":
        write_recipe(tmp_path, WHOLE_COPY, REST, name=name)
    assert jobs() == alone


@pytest.mark.parametrize(
    ("job", "assets", "built"),
    [
        ("a_run", (), "a"),
        ("a_verify", (), "a"),
        ("c_run", (), "c"),
        ("__ASSET_JOB", ("b",), "b"),
        ("__ASSET_JOB", ("a", "c"), "ac"),
        ("__ASSET_JOB", (), "abc"),
    ],
)
def test_a_run_builds_only_its_own_recipes(tmp_path, monkeypatch, job, assets, built):
    """It loads the job as Dagster does in a run's process."""
    project(tmp_path, {"recipes": "c.yml", "after": "a"})
    monkeypatch.setenv("METADATA_ASSETS_RECIPES", str(tmp_path))
    names, build = [], factory.pipeline_definitions

    def noting(pipeline, *rest):
        names.append(pipeline.outline.name)
        return build(pipeline, *rest)

    monkeypatch.setattr(factory, "pipeline_definitions", noting)
    definitions._built.cache_clear()
    location = ReconstructableRepository.for_module(definitions.__name__, "defs")
    keys = {dg.AssetKey([name, "records"]) for name in assets}
    loaded = location.get_reconstructable_job(job).get_subset(asset_selection=keys or None)
    found = loaded.get_definition()
    assert "".join(names) == built
    if "c" in built:
        records = found.asset_layer.asset_graph.get(dg.AssetKey(["c", "records"]))
        assert dg.AssetKey(["a", "records"]) in records.parent_keys


def test_pipelines_that_share_a_sink_meet_in_one_target(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAHUB_GMS_URL", "https://gms.example:8080/")
    sinks = {
        "a": server("https://robot:hunter2@gms.example:8080"),
        "b": server("${DATAHUB_GMS_URL}"),
        "c": None,
        "d": server("https://staging.example"),
        "e": server("${UNSET}"),
        "f": server("${UNSET}"),
        "g": {"type": "datahub-kafka", "config": {"connection": {"bootstrap": "${UNSET}"}}},
    }
    for name, sink in sinks.items():
        write_recipe(tmp_path, source("postgres"), sink, name=name)
    loaded = build_definitions(tmp_path)
    assert {key: deps for key, deps in graph(loaded).items() if deps} == {
        "targets/gms.example_8080_be43": ["a/records", "b/records", "c/records"],
        "d/target": ["d/records"],
        "targets/UNSET_7a5a": ["e/records", "f/records"],
        "g/target": ["g/records"],
    }
    assert "hunter2" not in str(loaded.resolve_all_asset_specs())


def test_two_calls_may_share_a_sink(tmp_path):
    for name in ("a1", "a2", "b1", "b2"):
        (folder := tmp_path / name[0]).mkdir(exist_ok=True)
        write_recipe(folder, WHOLE_COPY, REST, name=name)
    both = dg.Definitions.merge(*(build_definitions(tmp_path / name) for name in "ab"))
    assert len([key for key in graph(both) if key.startswith("targets/")]) == 2


def test_placeholders_do_not_outnumber_the_real_assets(tmp_path):
    sources = [source("postgres"), source("mysql"), source("file", path="x"), WHOLE_COPY]
    for number, reading in enumerate(sources):
        recipe = write_recipe(tmp_path, reading, REST, name=f"r{number}")
        assets = build_definitions(recipe).resolve_asset_graph()
        assert 0 < len(assets.external_asset_keys) <= len(assets.materializable_asset_keys)
    assets = build_definitions(tmp_path).resolve_asset_graph()
    assert len(assets.external_asset_keys) * 2 < len(assets.materializable_asset_keys)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"shedule": "@daily"}, "Did you mean `schedule`"),
        ({"schedule": "daily"}, "`daily` is not a cron"),
        ({"owners": 5}, "pipelines.1.owners"),
        ({"undo": {"keep": 1}}, "unknown key"),
        ({"after": "z"}, "`z` matches no other pipeline"),
        ({"after": "b"}, "it makes a circle"),
        ({"for_each": "none.csv"}, "cannot read none.csv"),
        ({"for_each": 3}, "pipelines.1.for_each"),
        ({"for_each": [{"DB": "shop"}]}, "uses none of its variables"),
    ],
)
def test_a_fault_in_an_entry_breaks_only_its_pipelines(tmp_path, entry, cause):
    project(tmp_path, {"recipes": "c.yml", "after": "b"}, {"recipes": "b.yml"} | entry)
    loaded = build_definitions(tmp_path)
    [description] = broken(loaded).values()
    assert cause in description and "metadata-assets.yml, line" in description
    assert working(loaded) == {"a", "c"}
    assert not [key for key in graph(loaded) if key.startswith("b/")]


@pytest.mark.parametrize(
    "entry",
    [
        {"recipes": "gone.yml"},
        {"recipes": ["a.yml", "../*"]},
        {"recipe": "a.yml"},
        "a.yml",
        {"recipes": ".records.json"},
    ],
)
def test_an_entry_that_names_no_recipe_shows_as_broken(tmp_path, entry):
    loaded = build_definitions(project(tmp_path, entry))
    assert [*broken(loaded)] == ["metadata-assets.yml"] and working(loaded) == {*"abc"}
    assert not broken(build_definitions(tmp_path / "a.yml")), "each component would repeat it"


def test_a_circle_breaks_its_pipelines_and_not_those_after_them(tmp_path):
    after = {"a": "b", "b": "a", "c": "a"}
    project(tmp_path, *({"recipes": f"{name}.yml", "after": it} for name, it in after.items()))
    loaded = build_definitions(tmp_path)
    assert (broken(loaded).keys(), working(loaded)) == ({"a.yml", "b.yml"}, {"c"})


@pytest.mark.slow
def test_the_other_pipelines_of_a_recipe_still_run(tmp_path):
    wrong = {"recipes": "a.yml", "name": "wrong", "schedule": "daily"}
    project(tmp_path, wrong, {"recipes": "a.yml", "name": "right"}, {"recipes": "gone.yml"})
    assert broken(build_definitions(tmp_path)).keys() == {"wrong", "metadata-assets.yml"}
    assert execute(tmp_path, "right_run").success
    assert invoke("check", tmp_path).returncode == 2


@pytest.mark.slow
def test_the_ui_shows_a_broken_recipe_as_failed_and_a_commands_run_in_its_job(tmp_path):
    (folder := tmp_path / "recipes").mkdir()
    project(folder)
    (folder / ".records.json").write_text("[{}]")
    assert invoke("run", folder / "a.yml").returncode == 1
    project(folder, {"recipes": "b.yml", "schedule": "daily"})
    history = """{ pipelineOrError(params: {repositoryLocationName: "metadata_assets.definitions",
        repositoryName: "__repository__", pipelineName: "a_run"}) {
        ... on Pipeline { runs { status } } } }"""
    latest = """query($keys: [AssetKeyInput!]!) { assetsLatestInfo(assetKeys: $keys) {
        latestRun { status } } }"""
    with dagster_ui(folder) as ui:
        assert ui.ask(history) == {"runs": [{"status": "FAILURE"}]}
        nodes = ui.ask("{ assetNodes { groupName assetKey { path } } }")
        keys = [it["assetKey"] for it in nodes if it["groupName"] == "broken_recipes"]
        run = ui.launch("c_run")
        wait_until(lambda: ui.ask(latest, keys=keys) == [{"latestRun": {"status": "FAILURE"}}], 90)
        wait_until(lambda: ui.status(run) == "SUCCESS", 90)


def test_servers_that_one_variable_names_are_masked_and_stay_apart(tmp_path):
    sets = [{"N": name, "HOST": f"planted{number}"} for name, number in ("a1", "b2", "c2")]
    project(tmp_path, {"recipes": "a.yml", "name": "p_${N}", "for_each": sets}, names="a")
    write_recipe(tmp_path, source("file", path="in.json"), server("http://${HOST}"), name="a")
    specs = build_definitions(tmp_path).resolve_all_asset_specs()
    targets = sorted(it.description for it in specs if (it.description or "").startswith("Where"))
    assert targets == ["Where 2 pipelines write: `${HOST}`.", "Where a.yml writes: `${HOST}`."]
