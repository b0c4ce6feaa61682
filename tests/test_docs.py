"""The docs' recipes load, their examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from metadata_assets.recipe.loader import load, outline
from metadata_assets.sources import SOURCES
from scripts import reference
from tests.support.pipeline import deliver, rest, source, write_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What a variable holds, by the end of its name.
VALUES = {"DB_URL": "postgresql://u:p@db/datahub", "_URL": "http://localhost:1", "_PORT": "db:3306"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def recipes():
    for file in sorted(ROOT.glob("recipes/*")):
        yield pytest.param(file.read_text(), id=file.name)
    for page in PAGES:
        for number, text in enumerate(blocks(page, "yaml")):
            if re.search("^source:", text, re.MULTILINE):
                yield pytest.param(text, id=f"{page.name}-{number}")


@pytest.mark.parametrize("text", list(recipes()))
def test_a_recipe_loads_without_a_warning(text, tmp_path, monkeypatch):
    recipe = tmp_path / "recipe.yml"
    recipe.write_text(text)
    assert outline(recipe).streams
    for name in ["DATAHUB_GMS_URL", *re.findall(r"\$\{(\w+)\}", text)]:
        monkeypatch.setenv(name, next((v for k, v in VALUES.items() if name.endswith(k)), "value"))
    assert load(recipe).warnings == []


def test_the_reference_is_what_the_code_gives():
    assert (ROOT / "docs/reference.md").read_text() == reference.page(), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_example_of_a_dagster_project_runs(table, gms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").mkdir()
    deliver(write_recipe(tmp_path / "recipes", table.source(), rest(gms)))
    example = {}
    exec(blocks(ROOT / "docs/project.md", "python")[0], example)
    job = example["defs"].resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[example["certified"].key]).success
    assert gms.aspects[example["ORDERS"], "globalTags"]["tags"]


def test_the_example_of_a_source_runs(gms, tmp_path, monkeypatch):
    (tmp_path / "example_source.py").write_text(blocks(ROOT / "docs/architecture.md", "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(SOURCES, "tags", "example_source:SOURCE")
    deliver(write_recipe(tmp_path, source("tags", names=["Gold"]), rest(gms)))
    assert gms.aspects == {("urn:li:tag:Gold", "tagProperties"): {"name": "Gold"}}
