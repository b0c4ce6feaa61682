"""A folder's recipes are found, and get their settings and variables from its project file."""

import json
import os
import sys
from unittest import mock

import pytest
import yaml

from metadata_assets.core.errors import UsageError
from metadata_assets.core.redaction import redact
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.loader import load
from metadata_assets.recipe.members import refuse_namesakes
from metadata_assets.recipe.outline import outline
from tests.support.project import file_recipe, write


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


def project(folder, **keys):
    write(folder / "metadata-assets.yml", keys)


def members(folder):
    finder = Finder()
    found = finder.listing([folder]).members
    refuse_namesakes(found)
    return finder.in_order(found)


def path_of(given):
    return str(load(given).recipe.source.config.path)


def test_subfolders_are_searched_and_data_is_passed_over(tmp_path):
    for name in ("a.yml", "deep/er/b.YAML", ".hidden/c.yml", "env/lib/d.yml"):
        write(tmp_path / name, file_recipe())
    data = {
        "glossary.yml": "version: 1\nsource: DataHub\nnodes: [{name: Sales}]",
        "lineage.yml": "version: 1\nlineage: []",
        "records.json": '[{"entityUrn": "x"}]',
        "cluster.yaml": "kind: A\n---\nkind: !Ref B",
        "dbt/schema.yml": "models:\n  - name: {{ var('x') }}: y: z",
        "dbt/manifest.json": json.dumps({"nodes": {"x": "y" * 5_000_000}}),
    }
    for name, text in {**data, "env/pyvenv.cfg": ""}.items():
        write(tmp_path / name, text)
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    found = Finder().listing([tmp_path])
    assert [it.name for it in found.members] == ["a", "b"]
    assert {*found.data_files} == {tmp_path / name for name in data}


@pytest.mark.parametrize(
    "text", ["soruce: {type: file, config: {}}", "source:\n\ttype: file", "", "source: file"]
)
def test_a_broken_recipe_is_not_taken_for_data(tmp_path, text):
    write(tmp_path / "a.yml", text)
    [member] = members(tmp_path)
    with pytest.raises(UsageError, match=r"a\.yml"):
        load(member)


def test_no_recipe_and_namesakes_are_errors_that_name_the_files(tmp_path):
    write(tmp_path / "terms.yml", "nodes: []")
    with pytest.raises(UsageError, match=r"holds no recipe(.|\n)*terms\.yml"):
        members(tmp_path)
    for name in ("sales/db.yml", "hr/db.yml"):
        write(tmp_path / name, file_recipe())
    with pytest.raises(UsageError, match=r"hr/db\.yml and .*sales/db\.yml"):
        members(tmp_path)


def test_a_recipe_alone_has_the_settings_of_its_project(tmp_path):
    own = {"orchestration": {"retries": 1, "schedule": "@daily"}}
    recipe = write(tmp_path / "w/a.yml", file_recipe(sink=None) | own)
    defaults = {"sink": {"type": "file", "config": {"filename": "out.json"}}}
    defaults |= {"orchestration": {"retries": 7, "days_per_run": 2}}
    defaults |= {"source": {"config": {"file_extension": ".x", "path": "other"}}}
    entries = [
        {"recipes": "**/*.yml", "schedule": "@hourly", "owners": "team:data"},
        {"recipes": "w", "schedule": "0 5 * * *", "connector": {"requirements": ["./lib", "x"]}},
    ]
    project(tmp_path, timezone="Asia/Tokyo", defaults=defaults, pipelines=entries)
    loaded = load(recipe).recipe
    settings = loaded.orchestration
    assert settings == outline(recipe).orchestration
    assert (settings.schedule, settings.timezone) == ("0 5 * * *", "Asia/Tokyo")
    assert (settings.retries, settings.days_per_run, settings.owners) == (1, 2, ("team:data",))
    assert str(loaded.sink.config.filename) == str(tmp_path / "out.json")
    assert loaded.connector.requirements == (str(tmp_path / "lib"), "x")
    assert (loaded.source.config.file_extension, path_of(recipe)) == (".x", "in.json")


def test_the_default_token_does_not_go_to_a_recipes_own_server(tmp_path):
    def sink(**config):
        return {"type": "datahub-rest", "config": config}

    project(tmp_path, defaults={"sink": sink(server="http://127.0.0.1:1", token="made-up")})
    recipe = write(tmp_path / "a.yml", file_recipe(sink=sink(server="http://127.0.0.1:2")))
    assert load(recipe).recipe.sink.config.token is None


def test_the_official_deployment_block_gives_the_schedule(tmp_path):
    block = {"name": "A", "schedule": "0 3 * * *", "time_zone": "America/New_York"}
    pipeline = load(write(tmp_path / "a.yml", file_recipe() | {"deployment": block}))
    settings = pipeline.recipe.orchestration
    assert (settings.schedule, settings.timezone) == ("0 3 * * *", "America/New_York")
    assert not pipeline.warnings


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"DB,PORT\nshop,1\ncrm,2\n",
        b'\xef\xbb\xbfDB; PORT;\r\n"shop";1;\r\n\r\n crm ;2;\r\n;;\r\n',
        "DB\tPORT\nshop\t1\ncrm\t2".encode("utf-16"),
    ],
)
def test_for_each_makes_a_pipeline_of_each_set_of_variables(tmp_path, monkeypatch, content):
    monkeypatch.setenv("DB", "other")
    recipe = write(tmp_path / "a.yml", file_recipe("${DB}-${PORT}"))
    (tmp_path / "sets.csv").write_bytes(content or b"")
    sets = "sets.csv" if content else [{"DB": "shop", "PORT": 1}, {"DB": "crm", "PORT": 2}]
    project(tmp_path, pipelines=[{"recipes": "a.yml", "name": "pg_${DB}", "for_each": sets}])
    found = {it.name: path_of(it.address) for it in members(tmp_path)}
    assert found == {"pg_shop": "shop-1", "pg_crm": "crm-2"}
    with pytest.raises(UsageError, match="Use --select for one of: pg_shop, pg_crm"):
        load(recipe)
    with pytest.raises(UsageError, match="Did you mean `pg_crm`"):
        load(RecipeAddress(recipe, ("pg_cmr",)))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"shedule": "@daily"}, r"line 4: pipelines\.1\.shedule: .*Did you mean `schedule`"),
        ({"schedule": "daily"}, r"line 4: pipelines\.1\.schedule: `daily` is not a cron"),
        ({"timezone": "Europe/Berln"}, r"line 4: pipelines\.1\.timezone: .*Europe/Berlin"),
        ({"owners": ["data"]}, r"line 5: pipelines\.1\.owners\.0: .*team:name"),
        ({"undo": {"keep": 1}}, r"line 5: pipelines\.1\.undo\.keep: unknown key"),
        ({"recipes": "c*.yml"}, r"line 3: pipelines\.1\.recipes: `c\*\.yml` matches no recipe"),
        ({"recipes": "../*.yml"}, "leads out of the project"),
        ({"recipes": "*.yml", "name": "x"}, "only one recipe file"),
        ({"after": ["c"]}, r"line 4: pipelines\.1\.after: `c` matches no other pipeline"),
        ({"after": "a"}, "it makes a circle: (a after b after a|b after a after b)"),
        ({"for_each": "none.csv"}, r"line 4: pipelines\.1\.for_each: cannot read none\.csv"),
        ({"for_each": [{"A": 1}, {"B": 1}]}, "in every set of variables"),
        ({"for_each": [{"A": 1}, {"A": 2}]}, "2 pipelines have the same name, b"),
    ],
)
def test_a_fault_in_the_project_file_is_refused_with_its_place(tmp_path, entry, message):
    for name in "ab":
        write(tmp_path / f"{name}.yml", file_recipe("${A}"))
    second = yaml.safe_dump([{"recipes": "b.yml"} | entry], sort_keys=False)
    write(tmp_path / "metadata-assets.yml", f"pipelines:\n- {{recipes: a.yml, after: b}}\n{second}")
    with pytest.raises(UsageError, match=message):
        members(tmp_path)


def test_a_typo_in_the_defaults_names_the_project_file(tmp_path):
    project(tmp_path, defaults={"snik": {}})
    with pytest.raises(UsageError, match=r"metadata-assets\.yml, line 2: defaults\.snik"):
        load(write(tmp_path / "a.yml", file_recipe()))


def test_variables_come_from_the_environment_then_files_then_providers(tmp_path, monkeypatch):
    recipe = write(tmp_path / "sub/a.yml", file_recipe("${A} ${B} ${C} ${D} ${E} ${F:-f}"))
    monkeypatch.setenv("A", "environment")
    write(tmp_path / ".env", "A=file\nexport B='common'\nC=\"${B}+$c\" # note\n")
    write(tmp_path / ".env.dev", "B=dev")
    write(tmp_path / "mounted/D", "from-a-directory\n")
    write(tmp_path / "mounted/C", "unused")
    script = "import sys; open('asked', 'a').write(sys.argv[1]); "
    script += "print('from-a-command') if sys.argv[1] == 'E;' else sys.exit('No such secret')"
    command = [sys.executable, "-S", "-c", script, "{name};"]
    project(tmp_path, secrets=[{"directory": "mounted"}, {"command": command}])
    outline(recipe)
    assert not (tmp_path / "asked").exists()
    assert path_of(recipe) == "environment common common+$c from-a-directory from-a-command f"
    assert (tmp_path / "asked").read_text() == "E;F;"
    assert redact("from-a-directory from-a-command") == "*** ***"
    monkeypatch.setenv("METADATA_ASSETS_ENV", "dev")
    assert path_of(recipe).startswith("environment dev dev+$c ")
    with pytest.raises(UsageError, match=r"the variable G is not set\. .* No such secret"):
        load(write(recipe, file_recipe("${G}")))


def test_a_loaded_env_file_does_not_outdo_that_of_the_environment(tmp_path, monkeypatch):
    project(tmp_path)
    write(tmp_path / ".env", "HOST=production")
    write(tmp_path / ".env.dev", "HOST=dev")
    monkeypatch.setenv("HOST", "production")
    monkeypatch.setenv("METADATA_ASSETS_ENV", "dev")
    assert path_of(write(tmp_path / "a.yml", file_recipe("${HOST}"))) == "dev"


def test_one_projects_variables_do_not_reach_another(tmp_path):
    recipes = {}
    for name, text in (("a", "DATAHUB_GMS_URL=http://127.0.0.1:1\nX=a"), ("b", "X=b")):
        project(tmp_path / name)
        write(tmp_path / name / ".env", text)
        recipes[name] = write(tmp_path / name / "r.yml", file_recipe("${X}", sink=None))
    assert load(recipes["a"]).target.api.server == "http://127.0.0.1:1"
    with pytest.raises(UsageError, match="it has no `sink`"):
        load(recipes["b"])
    assert os.environ["X"] == "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [("A=1\n\nmade-up password", "line 3 is not"), ("METADATA_ASSETS_CONNECTORS=x", "instead")],
)
def test_a_wrong_env_file_is_refused_and_not_quoted(tmp_path, monkeypatch, text, message):
    monkeypatch.delenv("METADATA_ASSETS_CONNECTORS", raising=False)
    project(tmp_path)
    write(tmp_path / ".env", text)
    with pytest.raises(UsageError, match=message) as error:
        load(write(tmp_path / "a.yml", file_recipe()))
    assert "made-up" not in str(error.value)


def test_a_recipe_with_no_project_reads_no_env_file(tmp_path):
    write(tmp_path / ".env", "X=1")
    with pytest.raises(UsageError, match="the variable X is not set"):
        load(write(tmp_path / "a.yml", file_recipe("${X}")))


@pytest.mark.parametrize("other", [".env", ".env.dev"])
def test_a_misspelt_environment_does_not_get_anothers_server(tmp_path, monkeypatch, other):
    project(tmp_path)
    recipe = write(tmp_path / "a.yml", file_recipe("${HOST}"))
    write(tmp_path / ".env.example", "HOST=")
    monkeypatch.setenv("HOST", "production")
    monkeypatch.setenv("METADATA_ASSETS_ENV", "deev")
    assert path_of(recipe) == "production"
    write(tmp_path / other, "HOST=dev")
    with pytest.raises(UsageError, match=r"There is no .*\.env\.deev"):
        load(recipe)
    write(tmp_path / ".env.deev", "")
    assert path_of(recipe) == "production"


def test_the_shell_does_not_outdo_the_chosen_environment_in_silence(tmp_path, monkeypatch):
    project(tmp_path)
    recipe = write(tmp_path / "a.yml", file_recipe("${PLACE}"))
    write(tmp_path / ".env", "HOST=production\nPLACE=${HOST}-data")
    write(tmp_path / ".env.dev", "HOST=dev")
    os.environ.update(METADATA_ASSETS_ENV="dev", HOST="made-up-host")
    with pytest.raises(UsageError, match="different values of HOST") as error:
        load(recipe)
    assert "made-up" not in str(error.value)
    for host in ("production", "dev"):  # A shell has loaded the first file, or both.
        with mock.patch.dict(os.environ, HOST=host, PLACE=f"{host}-data"):
            assert [path_of(recipe), path_of(recipe)] == ["dev-data", "dev-data"]


def test_providers_are_asked_for_the_chosen_environment(tmp_path):
    recipe = write(tmp_path / "a.yml", file_recipe("${A} ${B}"))
    write(tmp_path / ".env", "STORE=production\nADDRESS=${STORE}-vault")
    write(tmp_path / ".env.dev", "STORE=dev")
    write(tmp_path / "mounted/dev/A", "mounted-value")
    command = ["sh", "-c", 'echo "$ADDRESS/$0"', "{env}/{name}"]
    project(tmp_path, secrets=[{"directory": "mounted/{env}"}, {"command": command}])
    with pytest.raises(UsageError, match="Choose an environment"):
        load(recipe)
    os.environ.update(METADATA_ASSETS_ENV="dev", STORE="production")
    [member] = members(tmp_path)
    assert member.variables.get("B") == "dev-vault/dev/B"
    assert path_of(recipe) == "mounted-value dev-vault/dev/B"


def test_secrets_that_only_a_child_process_uses_are_masked(tmp_path):
    os.environ.update(OWN_TOKEN="made-up-in-the-shell", PWD=str(tmp_path))
    write(tmp_path / ".env", "AWS_SECRET_ACCESS_KEY=made-up-in-a-file\nUSE_TOKEN=true")
    script = 'echo "$OWN_TOKEN $AWS_SECRET_ACCESS_KEY $USE_TOKEN $PWD" >&2; exit 2'
    project(tmp_path, secrets=[{"command": ["sh", "-c", script, "{name}"]}])
    load(recipe := write(tmp_path / "a.yml", file_recipe()))
    assert redact("made-up-in-a-file") == "***"
    with pytest.raises(UsageError) as error:
        load(write(recipe, file_recipe("${A}")))
    assert str(error.value).endswith(f"*** *** true {tmp_path}")


def test_excluded_recipes_and_official_reports_are_no_pipelines(tmp_path):
    for name in ("a.yml", "a.old.yml", "archive/deep/a.yml", "archive/deep/metadata-assets.yml"):
        write(tmp_path / name, file_recipe())
    blocks = {name: {"type": "file", "report": {}} for name in ("source", "sink")}
    write(tmp_path / "report.json", json.dumps({"cli": {}, **blocks}))
    project(tmp_path, exclude=["archive", "*.old.yml"])
    assert [it.path for it in members(tmp_path)] == [tmp_path / "a.yml"]
    assert load(tmp_path / "a.old.yml").name == "a.old"
    project(tmp_path, exclude=["archve"])
    with pytest.raises(UsageError, match="line 1: exclude: `archve` matches nothing"):
        members(tmp_path)


@pytest.mark.parametrize("name", ["terms.yml", ".hidden/b.yml", "archive/b.yml"])
def test_a_schedule_that_would_never_fire_is_refused(tmp_path, name):
    for recipe in ("a.yml", ".hidden/b.yml", "archive/b.yml"):
        write(tmp_path / recipe, file_recipe())
    write(tmp_path / "terms.yml", "nodes: []")
    project(tmp_path, exclude="archive", pipelines=[{"recipes": name, "schedule": "@daily"}])
    with pytest.raises(UsageError, match=r"pipelines\.0\.recipes: it matches only"):
        members(tmp_path)


@pytest.mark.parametrize("name", ["metadata-assets.yaml", "Metadata_Assets.yml"])
def test_a_misnamed_project_file_is_not_taken_for_data(tmp_path, name):
    write(tmp_path / "a.yml", file_recipe())
    write(tmp_path / name, "kind: Deployment")
    assert len(members(tmp_path)) == 1
    write(tmp_path / name, "pipelines: []")
    with pytest.raises(UsageError, match=r"must be called metadata-assets\.yml"):
        members(tmp_path)


def test_a_subfolder_that_cannot_be_read_is_not_skipped(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    for name in ("a.yml", "closed/b.yml"):
        write(tmp_path / name, file_recipe())
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(UsageError, match="closed for recipes: Permission denied"):
        members(tmp_path)
    project(tmp_path, exclude="closed")
    assert len(members(tmp_path)) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_a_colleagues_project_file_counts_unless_anyone_could_have_put_it_there(tmp_path):
    recipe = write(tmp_path / "a.yml", file_recipe())
    project(tmp_path, pipelines=[{"recipes": "a.yml", "name": "named"}])
    os.chown(tmp_path / "metadata-assets.yml", 12345, -1)
    tmp_path.chmod(0o775)
    assert load(recipe).name == "named"
    tmp_path.chmod(0o1777)
    assert load(recipe).name == "a"


def test_for_each_must_reach_the_recipe(tmp_path):
    def paths(recipe, names):
        write(tmp_path / "a.yml", file_recipe(recipe))
        write(tmp_path / "dbs.csv", f"sep=;\n{names}\nshop;1\ncrm;2\n")
        name = f"pg_${{{names.partition(';')[0]}}}"
        project(tmp_path, pipelines=[{"recipes": "a.yml", "name": name, "for_each": "dbs.csv"}])
        return [path_of(it) for it in members(tmp_path)]

    write(tmp_path / ".env", "DB=shop")
    with pytest.raises(UsageError, match=r"for_each: a\.yml uses none of its variables, but DB"):
        paths("${DB}", "DATABASE;PORT")
    for values in ("shop;planted", "shop;planted!"):  # The line of names is missing.
        with pytest.raises(UsageError, match="first line") as refusal:
            paths("${DB}", values)
        assert "planted" not in str(refusal.value)
    with pytest.raises(UsageError, match="write `DB` for `db`"):
        paths("${DB}-${PORT}", "db;PORT")
    write(tmp_path / ".env", "PLACE=${DB}-data")
    assert paths("${PLACE}", "DB;PORT") == ["shop-data", "crm-data"]
