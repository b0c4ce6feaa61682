"""What the docs show exists: commands, keys, names, messages and links. Their examples run."""

import ast
import importlib
import json
import re
import shlex
import subprocess
from functools import cache
from itertools import pairwise

import pytest
import typer.main
import yaml

import metadata_assets
from metadata_assets.cli import app
from metadata_assets.recipe.loader import load
from metadata_assets.recipe.outline import outline
from metadata_assets.recipe.schema import Recipe
from metadata_assets.sources import SOURCES
from scripts import reference
from tests.support.pages import FENCED, ROOT, blocks
from tests.support.pipeline import COMMAND, deliver, invoke, lite, rest, source, write_recipe
from tests.support.table import dataset

DOCS = ROOT / "docs"
CHANGELOG = ROOT / "CHANGELOG.md"
PAGES = [ROOT / "README.md", CHANGELOG, ROOT / "benchmarks/README.md", *sorted(DOCS.rglob("*.md"))]
# What a variable holds, by the end of its name.
VALUES = {"DB_URL": "postgresql://u:p@db/datahub", "_URL": "http://localhost:1", "_PORT": "db:3306"}
# What completes a fragment of a recipe.
OTHER_BLOCKS = {
    "source": source("datahub", database_connection={"sqlalchemy_uri": "sqlite:///source.db"}),
    "sink": {"type": "datahub-lite"},
}
# Other programs' flags and names, and the examples' own.
FOREIGN_FLAGS = {"--disable-prefetch", "--no-default-report", "--recipe"}
FOREIGN_NAMES = {
    "api_key",
    "basic_auth",
    "automation_condition",
    "connector.type",
    "create_engine",
    "emit_federation_structured_properties",
    "extract_column_parameters",
    "group_name",
    "order_details",
    "ssl_ca",
}

# A parameter named `page` would be taken for the browser, and its tests for slow ones.
each_page = pytest.mark.parametrize("doc", PAGES, ids=lambda doc: str(doc.relative_to(ROOT)))


def advice(doc):
    """A page's text, without the changelog's lines about what was removed."""
    text = doc.read_text()
    return re.sub(r"(?m)^.*\b(is|are) removed\b.*$", "", text) if doc == CHANGELOG else text


def spans(text):
    """The inline code of some Markdown."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", text))]


def first_column(doc, heading):
    """The inline code in the first column of the tables under a heading."""
    section = re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#|\Z)", doc.read_text())[1]
    return spans(" ".join(re.findall(r"(?m)^\| (.*?) \|", section)))


@cache
def source_nodes():
    files = (ROOT / "metadata_assets").rglob("*.py")
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


@cache
def source_strings():
    """The package's string literals, apart from docstrings, which may be as stale as a page."""
    docstrings = {node.value for node in source_nodes() if isinstance(node, ast.Expr)}
    constants = (node for node in source_nodes() if isinstance(node, ast.Constant))
    strings = (node.value for node in constants if node not in docstrings)
    return "\n".join(text for text in strings if isinstance(text, str))


@cache
def source_words():
    """The words in its strings, and the fields of its classes, which become keys of JSON."""
    members = (it for node in source_nodes() if isinstance(node, ast.ClassDef) for it in node.body)
    fields = {ast.unparse(it.target) for it in members if isinstance(it, ast.AnnAssign)}
    return fields.union(re.findall(r"\w+", source_strings()))


# Commands


@cache
def root_command():
    return typer.main.get_command(app)


def flags_of(command):
    flags = {flag for it in command.params for flag in (*it.opts, *it.secondary_opts)}
    return flags | {"--help", "--debug"}


def command_lines(text):
    """The arguments of each command shown, with or without the program's name before them."""
    for line in [*text.splitlines(), *spans(text)]:
        start = r"(?:^ *|^\$ |/bin/|=\"|=\S+ )metadata-assets "
        yield from re.findall(start + r"([^`|>#;\"]+)", line)
    for span in spans(text):
        if span.split()[0] in root_command().commands:
            yield span


def fault_in(line):
    command, words = root_command(), line.split()
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        if (name := words.pop(0)) not in command.commands:
            return f"`{line}`: there is no command `{name}`"
        command = command.commands[name]
    for word in (it.split("=")[0] for it in words if it.startswith("-")):
        flags = [word] if word.startswith("--") else [f"-{letter}" for letter in word[1:]]
        if not flags_of(command).issuperset(flags):
            return f"`{line}`: there is no flag `{word}`"
    return None


@each_page
def test_commands_and_their_flags_exist(doc):
    assert not list(filter(None, map(fault_in, command_lines(advice(doc)))))


@each_page
def test_flags_that_stand_alone_exist(doc):
    known = FOREIGN_FLAGS.union(*(flags_of(command) for _, command in reference.commands()))
    shown = [span.split() for span in spans(advice(doc)) if re.match(r"--\w", span)]
    assert not {word for words in shown for word in words if word.startswith("--")} - known


# Recipe keys and other names


@cache
def recipe_keys():
    """Each key of any block, with the keys that may stand under it. A free map has none."""
    under = {}

    def visit(model):
        model.model_rebuild()
        own = set(model.IGNORED)
        for name, field in model.model_fields.items():
            inner = set().union(*map(visit, reference.blocks_in(field.annotation)))
            for key in reference.keys(name, field):
                own.add(key)
                under.setdefault(key, set()).update(inner)
        for key in own:
            under.setdefault(key, set())
        return own

    visit(Recipe)
    for _, _, model in reference.plugins():
        keys = visit(model)
        under.setdefault("config", set()).update(keys)
    return under


@cache
def public_members():
    classes = [getattr(metadata_assets, name) for name in metadata_assets.__all__]
    return set(metadata_assets.__all__).union(*map(dir, classes))


def exists(name):
    """A path into a block is followed. Any other name may also be a figure, a check or a type."""
    keys, parts = recipe_keys(), name.split(".")
    if len(parts) > 1:
        pairs = pairwise(parts)
        is_path = bool(keys.get(parts[0])) or ("_" in parts[-1] and parts[-1] in keys)
        return not is_path or all(b in keys.get(a, ()) or keys.get(a) == set() for a, b in pairs)
    if "_" not in name or name in keys or f"include_field_{name}" in keys:
        return True
    # The code puts the names of daily assets and of parse errors together from two parts.
    stem = name.removesuffix("_by_day").removesuffix("_parse_errors")
    return bool({name, stem} & (source_words() | public_members()))


@each_page
def test_recipe_keys_exist(doc):
    matches = (re.fullmatch(r"([a-z][a-z0-9_.]*[a-z0-9])(: .*)?", it) for it in spans(advice(doc)))
    names = {match[1] for match in matches if match} - FOREIGN_NAMES
    assert not sorted(name for name in names if not exists(name))


@each_page
def test_variables_exist(doc):
    assert not set(re.findall(r"METADATA_ASSETS_[A-Z_]+", advice(doc))) - source_words()


@each_page
def test_python_names_exist(doc):
    text = advice(doc)
    paths = re.findall(r"(?<!from )\bmetadata_assets((?:\.\w+)+)", text)
    for module, names in re.findall(r"from metadata_assets([\w.]*) import (.+)", text):
        paths += [f"{module}.{name.strip()}" for name in names.split(",")]
    for span in spans(text):
        if match := re.match(r"(\w+)(\.\w+)", span):
            paths += [f".{match[0]}"] if match[1] in metadata_assets.__all__ else []
    for path in paths:
        module, _, name = f"metadata_assets{path}".rpartition(".")
        owner = getattr(metadata_assets, module.split(".")[-1], None)
        assert hasattr(owner or importlib.import_module(module), name), path
    for name, keyword in re.findall(r"`(\w+Resource)\((\w+)=", text):
        assert keyword in getattr(metadata_assets, name).model_fields


def test_the_messages_to_troubleshoot_are_the_codes():
    doc = DOCS / "guides/troubleshooting.md"
    headings = re.findall(r"(?m)^## (.*)", doc.read_text())
    messages = [message for heading in headings for message in first_column(doc, heading)]
    parts = [part.strip(" ,") for message in messages for part in message.split("...")]
    assert parts and not [part for part in parts if part not in source_strings()]


# The report


def test_the_reports_keys_are_in_real_reports(table, gms, copy_recipe, tmp_path):
    def report_of(*arguments):
        invoke(*arguments, "--report-to", tmp_path / "report.json")
        return json.loads((tmp_path / "report.json").read_text())

    def documented(heading):
        keys = set(first_column(DOCS / "reference/report.md", heading))
        assert keys
        return keys

    table.fill(2)
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1))
    recipe = copy_recipe(top={"undo": {"enabled": True}})
    run = report_of("run", recipe)
    copy = run["steps"]["versioned_aspects"]
    verification = report_of("verify", recipe, "--from", "2000-01-01", "--to", "2100-01-01")
    [verified] = verification["steps"].values()
    wrong = write_recipe(
        tmp_path, source("file", path=str(tmp_path / "absent")), rest(gms), "wrong"
    )
    [stopped] = report_of("run", wrong)["steps"].values()

    assert documented("Top level") == set(run)
    assert not documented("A step") - {*copy, *verified, *stopped}
    assert not documented("Figures of a copy") - {*copy["source"], *copy["sink"]}
    assert not documented("Figures of a verification") - set(verified["source"])
    assert not set(first_column(DOCS / "reference/verify.md", "Findings")) - set(verified["source"])


# Recipes and examples


def recipes():
    for file in sorted(ROOT.glob("recipes/*")):
        yield pytest.param(file.read_text(), id=file.name)
    for doc in PAGES:
        for number, text in enumerate(blocks(doc, "yaml")):
            yield pytest.param(text, id=f"{doc.relative_to(ROOT)}-{number}")


@pytest.fixture
def own_transformer(tmp_path, monkeypatch):
    [example] = blocks(DOCS / "guides/transformers.md", "python")
    (tmp_path / "our_transformers.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("text", list(recipes()))
def test_a_recipe_or_a_fragment_loads_without_a_warning(
    text, tmp_path, monkeypatch, own_transformer
):
    recipe = tmp_path / "recipe.yml"
    if "source" not in (written := yaml.safe_load(text)):
        text = yaml.safe_dump(OTHER_BLOCKS | written)
    recipe.write_text(text)
    assert outline(recipe).streams
    for name in ["DATAHUB_GMS_URL", *re.findall(r"\$\{(?!METADATA_ASSETS_HOME)(\w+)\}", text)]:
        monkeypatch.setenv(name, next((v for k, v in VALUES.items() if name.endswith(k)), "value"))
    assert load(recipe).warnings == []


def test_the_generated_pages_are_what_the_code_gives():
    for path, text in reference.pages().items():
        assert path.read_text() == text, "Run `make docs`."


@each_page
def test_python_examples_compile(doc):
    for example in blocks(doc, "python"):
        compile(example, doc.name, "exec")


def test_the_example_of_a_component_has_its_attributes():
    [example] = map(yaml.safe_load, blocks(DOCS / "guides/project.md", "yml"))
    metadata_assets.RecipeComponent.model().model_validate(example["attributes"])


def test_the_example_of_a_dagster_project_runs(table, gms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").mkdir()
    deliver(write_recipe(tmp_path / "recipes", table.source(), rest(gms)))
    exec(blocks(DOCS / "guides/project.md", "python")[0], example := {})
    job = example["defs"].resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[example["certified"].key]).success
    assert gms.aspects[example["ORDERS"], "globalTags"]["tags"]
    exec(blocks(DOCS / "guides/monitoring.md", "python")[0], example := {})
    assert example["defs"].resolve_sensor_def("alert")


def test_the_example_of_a_source_runs(gms, tmp_path, monkeypatch):
    [example] = blocks(DOCS / "develop/extending.md", "python")[:1]
    (tmp_path / "example_source.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(SOURCES, "tags", "example_source:SOURCE")
    deliver(write_recipe(tmp_path, source("tags", names=["Gold"]), rest(gms)))
    assert gms.aspects == {("urn:li:tag:Gold", "tagProperties"): {"name": "Gold"}}


def test_the_example_of_a_transformer_runs(table, gms, copy_recipe, own_transformer):
    urn = "urn:li:dataset:(urn:li:dataPlatform:mysql,shop.orders,PROD)"
    table.write(urn, "datasetProperties", {"name": "orders", "description": "Secret."})
    deliver(copy_recipe(top=yaml.safe_load(blocks(DOCS / "guides/transformers.md", "yaml")[1])))
    stored = gms.aspects[urn, "datasetProperties"]
    assert stored["name"] == "orders" and "description" not in stored


def test_the_example_of_the_catalog_runs(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    urn = "urn:li:dataset:(urn:li:dataPlatform:mysql,shop.orders,PROD)"
    table.write(
        urn, "schemaMetadata", {"fields": [{"fieldPath": "amount"}, {"fieldPath": "status"}]}
    )
    table.write(urn, "globalTags", {"tags": [{"tag": "urn:li:tag:Gold"}]})
    deliver(write_recipe(tmp_path, table.source(), lite(tmp_path / "catalogs/shop.duckdb")))
    exec(blocks(DOCS / "reference/catalog.md", "python")[0], {})
    assert urn in (tmp_path / "shop.json").read_text()


def tutorial_steps():
    """Each command with the lines shown under it. A YAML block names its file in its first line."""
    for _, language, text in FENCED.findall((DOCS / "start/tutorial.md").read_text()):
        if language == "console":
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                command, *shown = step.splitlines()
                yield command, shown
        elif language == "sh":
            # The commands that stay up are tested in tests/cli/test_signals.py.
            yield from ((line, []) for line in text.splitlines() if "on port" not in line)
        else:
            yield f"printf %s {shlex.quote(text)} > {text.split()[1]}", []


@pytest.mark.slow
def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    program = f'metadata-assets() {{ {shlex.join(COMMAND)} "$@"; }}'
    (tmp_path / ".venv/bin/activate").write_text(program)
    make = f'make() {{ METADATA_ASSETS_HOME=$PWD/.demo {shlex.join(COMMAND)} "$@"; }}'
    steps, script = list(tutorial_steps()), ["set -e", make]
    printed = [tmp_path / f"step-{number}.txt" for number in range(len(steps))]
    folder = shlex.quote(str(tmp_path))
    last_id = f"$(cat {folder}/step-* | grep 'To take this run back' | awk '{{print $NF}}')"
    for (command, _), file in zip(steps, printed, strict=True):
        typed = command.replace("a6392fe8", last_id)
        script.append(f"{{ {typed}; }} > {shlex.quote(str(file))} 2>&1")
    result = subprocess.run(["bash", "-c", "\n".join(script)], cwd=tmp_path, check=False)
    outputs = [file.read_text() for file in printed if file.exists()]
    assert result.returncode == 0, outputs[-1]
    for (command, shown), output in zip(steps, outputs, strict=True):
        lines = iter(output.splitlines())  # The lines must come in the order shown.
        for expected in (line for line in shown if line != "..."):
            pattern = ".*".join(map(re.escape, expected.split("...")))
            pattern = pattern.replace("a6392fe8", "[0-9a-f]{8}")  # Each run has its own id.
            assert any(re.fullmatch(pattern, line) for line in lines), (command, expected, output)


def test_the_readmes_project_loads(tmp_path):
    [project] = blocks(ROOT / "README.md", "yml")
    (tmp_path / "metadata-assets.yml").write_text(project)
    (tmp_path / ".env").write_text("SLACK_URL=json://127.0.0.1:1\n")
    for name in ("snowflake", "dbt"):
        write_recipe(tmp_path, source("file", path="absent.json"), {"type": "console"}, name)
    assert load(tmp_path / "snowflake.yml").recipe.orchestration.schedule == "0 5 * * *"
    assert load(tmp_path / "dbt.yml").recipe.notify


# Links


def anchors(doc):
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", doc.read_text()).lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def links(doc):
    """The file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", doc.read_text()):
        yield (doc.parent / path).resolve() if path else doc, anchor


@each_page
def test_links_lead_somewhere(doc):
    for target, anchor in links(doc):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert not set(PAGES[1:]) - {target for target, _ in links(ROOT / "README.md")}


def test_pages_that_other_files_name_exist():
    for folder in ("benchmarks", "deploy", "metadata_assets", "recipes"):
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in (".py", ".yml", ".yaml"):
                for path in re.findall(r"(?<![\w/])docs/[\w/]+\.md", file.read_text()):
                    assert (ROOT / path).exists(), file
