"""Commands that are given a folder, a project or an environment."""

import json
import os
import stat
from datetime import UTC, datetime, timedelta
from unittest import mock

import dagster as dg
import pytest
import yaml

from metadata_assets import build_definitions
from metadata_assets.core import redaction
from metadata_assets.core.home import home
from metadata_assets.engine import status
from metadata_assets.orchestration import launch
from metadata_assets.orchestration.launch import open_instance
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.loader import load
from tests.support.pipeline import invoke, rest
from tests.support.project import file_recipe, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


def tag(folder, name):
    record = {"entityUrn": f"urn:li:tag:{name}", "entityType": "tag", "changeType": "UPSERT"}
    record |= {"aspectName": "status", "aspect": {"json": {"removed": False}}}
    return write(folder / f"data/{name}.json", json.dumps([record]))


@pytest.fixture
def folder(tmp_path, gms):
    """`a_last` comes after `dbt`, and that after `pg_shop` and `pg_crm`."""
    folder = tmp_path / "team"
    for name in ("dbt", "a_last", "other"):
        write(folder / f"{name}.yml", file_recipe(tag(folder, name), sink=None))
    for name in ("shop", "crm"):
        tag(folder, name)
    write(folder / "sql/pg.yml", file_recipe(folder / "data/${DB}.json", sink=None))
    each = {"name": "pg_${DB}", "for_each": [{"DB": "shop"}, {"DB": "crm"}], "schedule": "@daily"}
    entries = [
        {"recipes": "sql/pg.yml", "owners": ["team:data"], **each},
        {"recipes": "dbt.yml", "after": ["pg_*"]},
        {"recipes": "a_last.yml", "after": ["dbt"]},
    ]
    keys = {"timezone": "Asia/Tokyo", "defaults": {"sink": rest(gms)}, "pipelines": entries}
    write(folder / "metadata-assets.yml", keys)
    return folder


def table(done):
    rows = done.stdout.rpartition("PIPELINE")[2].splitlines()[1:]
    return {row.split()[0]: row.split()[1] for row in rows}


def test_a_run_goes_in_order_and_skips_only_what_depended_on_a_failure(folder, gms, tmp_path):
    (folder / "data/crm.json").unlink()
    done = invoke("run", folder, "--report-to", report := tmp_path / "report.json")
    assert done.returncode == 1
    assert list(table(done).items()) == [
        *{"other": "succeeded", "pg_shop": "succeeded", "pg_crm": "failed"}.items(),
        *{"dbt": "skipped", "a_last": "skipped"}.items(),
    ]
    assert gms.entities == {"urn:li:tag:other", "urn:li:tag:shop"}
    reports = {it["pipeline"]: it["outcome"] for it in json.loads(report.read_text())}
    assert reports == {"other": "succeeded", "pg_shop": "succeeded", "pg_crm": "failed"}
    [hint] = [line for line in done.stdout.splitlines() if "--select pg_shop" in line]
    words = hint.partition("metadata-assets ")[2].rstrip("`.").split()
    assert invoke(*words, "--yes").returncode == 0
    assert gms.entities == {"urn:li:tag:other"}


def test_check_plan_and_status_take_a_folder_and_a_selection(folder, gms):
    write(folder / "broken.yml", "source: {type: fiel}")
    done = invoke("check", folder / "metadata-assets.yml")
    assert (done.returncode, table(done)["broken"], table(done)["dbt"]) == (1, "failed", "ok")
    assert f"data: {folder / 'data/shop.json'}" in done.stdout
    done = invoke("plan", folder, "--select", "pg_*", "--json", "--detailed-exitcode")
    assert (done.returncode, list(json.loads(done.stdout))) == (2, ["pg_shop", "pg_crm"])
    done = invoke("status", folder, "--select", "d*", "--select", "other", "--json")
    assert [it["pipeline"] for it in json.loads(done.stdout)] == ["dbt", "other"]
    assert invoke("run", folder, "--select", "nothing").returncode == 2
    assert not gms.entities


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
@pytest.mark.parametrize(("bad", "good"), [("dev", "prod"), ("prod", "dev")])
def test_a_failure_in_one_environment_never_shows_in_another(
    tmp_path, gms, request, store, bad, good
):
    if store == "postgres":
        os.environ["METADATA_ASSETS_STATE_URL"] = (
            request.getfixturevalue(store).create_database().url
        )
    folder = tmp_path / "team"
    write(folder / "metadata-assets.yml", "")
    write(folder / "a.yml", file_recipe(tag(folder, "a"), rest(gms, token="${TOKEN}")))
    for name in (bad, good):
        write(folder / f".env.{name}", f"TOKEN=made-up-{name}")
    assert invoke("run", folder, "--env", good).returncode == 0
    (folder / "data/a.json").unlink()
    assert invoke("run", folder, "--env", bad).returncode == 1
    for name, code, word in ((good, 0, "SUCCESS"), (bad, 1, "FAILURE")):
        assert invoke("status", folder, "--env", name).returncode == code
        with open_instance() as instance:
            assert [run.status.value for run in instance.get_runs()] == [word]


def test_after_is_an_edge_and_starts_the_later_pipeline(folder):
    definitions = build_definitions(folder, translation={"key_prefix": "x"})
    specs = {it.key.to_user_string(): it for it in definitions.resolve_all_asset_specs()}
    first = specs["x/dbt/records"]
    assert {it.asset_key.path[1] for it in first.deps} >= {"pg_shop", "pg_crm"}
    assert {it.asset_key.to_user_string() for it in first.deps} <= {*specs}
    assert specs["x/pg_shop/records"].owners == ["team:data"]
    assert definitions.resolve_schedule_def("pg_crm_schedule").execution_timezone == "Asia/Tokyo"

    with open_instance() as instance:

        def asks_after(name):
            definitions.resolve_job_def(f"{name}_run").execute_in_process(
                instance=instance, raise_on_error=False
            )
            context = dg.build_sensor_context(instance, definitions=definitions)
            return bool(
                definitions.resolve_sensor_def("dbt_after").evaluate_tick(context).run_requests
            )

        assert not asks_after("pg_shop")
        (folder / "data/crm.json").unlink()
        assert not asks_after("pg_crm")
        tag(folder, "crm")
        assert asks_after("pg_crm")
        assert not asks_after("dbt")
        assert not asks_after("pg_crm")
        assert asks_after("pg_shop")


def test_the_sensor_leaves_to_a_folders_run_what_that_will_start(folder, monkeypatch):
    definitions, asked, materialize = build_definitions(folder), [], launch.materialize

    def asks():
        with open_instance() as instance:
            context = dg.build_sensor_context(instance, definitions=definitions)
            tick = definitions.resolve_sensor_def("dbt_after").evaluate_tick(context)
        return bool(tick.run_requests)

    def after_a_tick(*arguments, **options):
        asked.append(asks())
        return materialize(*arguments, **options)

    monkeypatch.setattr(launch, "materialize", after_a_tick)
    assert invoke("run", folder, "--select", "pg_*", "--select", "dbt").returncode == 0
    assert [*asked, asks()] == [False] * 4
    assert invoke("run", folder, "--select", "pg_*").returncode == 0
    assert asks()


def test_a_pipeline_is_as_fresh_in_dagster_as_those_that_it_comes_after(folder):
    specs = build_definitions(folder).resolve_all_asset_specs()
    policies = {it.key.to_user_string(): it.freshness_policy for it in specs}
    assert policies["pg_crm/records"] and not policies["other/records"]
    assert policies["a_last/records"] == policies["dbt/records"] == policies["pg_crm/records"]


def test_init_writes_a_project_that_loads_and_overwrites_nothing(tmp_path):
    for name in ("sales/db.yml", "hr/db.yml", "a [1].yml"):
        write(tmp_path / name, file_recipe("${PLACE}/${OPTIONAL:-x}"))
    done = invoke("init", tmp_path)
    assert [row.split()[:2] for row in done.stdout.splitlines() if "db, db" in row] == [
        ["PLACE", "no"]
    ]
    assert [it.name for it in Finder().listing([tmp_path]).members] == [
        "a [1]",
        "hr_db",
        "sales_db",
    ]
    file = write(tmp_path / "metadata-assets.yml", "timezone: UTC")
    assert invoke("init", tmp_path).returncode == 0
    assert file.read_text() == "timezone: UTC"


def test_init_brings_over_the_recipes_of_the_ui(tmp_path, gms):
    def source(name, recipe, config=(), **info):
        value = {"name": name, "type": "mysql", **info}
        value["config"] = {"recipe": json.dumps(recipe), **dict(config)}
        gms.put(f"urn:li:dataHubIngestionSource:{len(name)}", "dataHubIngestionSourceInfo", value)

    password = 'made up "pa$s\\word # 1'
    login = {"host_port": "127.0.0.1:1", "username": "etl", "password": password}
    extra = {"extra_pip_requirements": '["acme==2.1"]'}
    schedule = {"interval": "0 4 * * *", "timezone": "Europe/Paris"}
    mysql = {"source": {"type": "mysql", "config": login}}
    source("../Shop DB", mysql, {"version": "1.6.0", "extraArgs": extra}, schedule=schedule)
    login["password"] = "${CRM_PASSWORD}"
    source("CRM", mysql | {"pipeline_name": "crm"})
    source("datahub-gc!", mysql, source={"type": "SYSTEM"})
    source("[CLI] mysql run", mysql, {"executorId": "__datahub_cli_"})
    folder = tmp_path / "team"
    write(folder / ".env", f"DATAHUB_GMS_URL={gms.url}")
    done = invoke("init", folder, "--from-datahub")
    assert done.returncode == 0, done.stderr
    assert sorted(it.name for it in (folder / "datahub_ui").iterdir()) == ["crm.yml", "shop_db.yml"]
    assert done.stdout.endswith("off in DataHub's UI:\n  ../Shop DB\n")
    assert ["CRM_PASSWORD", "no", "crm"] in [row.split() for row in done.stdout.splitlines()]
    shop = folder / "datahub_ui/shop_db.yml"
    assert "made up" not in shop.read_text() + done.stdout
    assert yaml.safe_load(shop.read_text()).keys() == {"source", "pipeline_name"}
    assert {stat.S_IMODE(it.stat().st_mode) for it in (folder / ".env", shop)} == {0o600}
    pipeline = load(shop)
    recipe = pipeline.recipe
    assert pipeline.name == "urn:li:dataHubIngestionSource:10"
    assert recipe.source.config.password.get_secret_value() == password
    assert (recipe.connector.version, recipe.connector.requirements) == ("1.6.0", ("acme==2.1",))
    assert (recipe.orchestration.schedule, recipe.orchestration.timezone) == (*schedule.values(),)
    before = {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}
    assert invoke("init", folder, "--from-datahub").returncode == 0
    assert before == {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_a_failure_skips_what_follows_it_by_way_of_an_unselected_pipeline(folder):
    (folder / "data/crm.json").unlink()
    done = invoke("run", folder, "--select", "pg_crm", "--select", "a_last")
    assert table(done) == {"pg_crm": "failed", "a_last": "skipped"}


def test_force_is_not_given_to_a_whole_folder(folder, gms):
    assert invoke("run", folder, "--force").returncode == 2
    assert not gms.entities
    assert invoke("run", folder, "--force", "--select", "other").returncode == 0


def test_a_pipeline_that_does_not_follow_its_earlier_ones_is_overdue(folder):
    def concerns():
        found = status.statuses([folder], ["a_last", "other"])
        return {it.pipeline: [concern.kind for concern in it.concerns] for it in found}

    assert concerns() == {"a_last": ["overdue"], "other": []}
    assert invoke("run", folder, "--select", "a_last").returncode == 0
    assert concerns() == {"a_last": [], "other": []}
    with mock.patch.object(status, "datetime") as clock:
        clock.now.return_value = datetime.now(UTC) + timedelta(days=2)
        assert concerns() == {"a_last": ["overdue"], "other": []}


def test_an_environments_files_are_made_private_too():
    file = write(home() / "state.dev.sqlite", "")
    folder = write(home() / "dagster.dev/dagster.yaml", "").parent
    file.chmod(0o644), folder.chmod(0o755)
    home()
    assert [stat.S_IMODE(it.stat().st_mode) for it in (file, folder)] == [0o600, 0o700]


def ui_source(gms, key, title, config):
    recipe = json.dumps({"source": {"type": "postgres", "config": config}})
    value = {"name": title, "type": "postgres", "config": {"recipe": recipe}}
    value["schedule"] = {"interval": "0 4 * * *", "timezone": "UTC"}
    gms.put(f"urn:li:dataHubIngestionSource:{key}", "dataHubIngestionSourceInfo", value)
    os.environ["DATAHUB_GMS_URL"] = gms.url


def test_init_keeps_the_form_of_a_block_that_may_hold_secrets(tmp_path, gms):
    options = {"pool_size": 5, "echo": False, "connect_args": {"odd": "made-up", "pwd": 4711}}
    ui_source(gms, "a", "Shop", {"options": options, "sort_key": ["day"], "use_key": True})
    assert invoke("init", tmp_path, "--from-datahub").returncode == 0
    text = (recipe := tmp_path / "datahub_ui/shop.yml").read_text()
    assert "made-up" not in text
    assert "4711" not in text
    options["connect_args"]["pwd"] = "4711"
    settings = load(recipe).recipe.source.config.settings
    assert settings == {"options": options, "sort_key": ["day"], "use_key": True}


def test_a_later_init_loses_no_source_and_no_schedule(tmp_path, gms):
    write(tmp_path / "a.yml", file_recipe())
    assert invoke("init", tmp_path).returncode == 0
    ui_source(gms, "b", "Shop", {"password": "made-up-b"})
    assert invoke("init", tmp_path, "--from-datahub").returncode == 0
    ui_source(gms, "a", "Shop", {"password": "made-up-a"})
    said = invoke("init", tmp_path, "--from-datahub").stdout
    entries = said.partition("`pipelines`:\n\n")[2].partition("\n\n")[0]
    assert entries.startswith("  - recipes:")
    with (tmp_path / "metadata-assets.yml").open("a") as file:
        file.write(entries)
    _, *recipes = (load(it).recipe for it in Finder().listing([tmp_path]).members)
    assert [
        (it.pipeline_name[-1], it.source.config.settings["password"], it.orchestration.schedule)
        for it in recipes
    ] == [("b", "made-up-b", "0 4 * * *"), ("a", "made-up-a", "0 4 * * *")]
    assert "Add these" not in invoke("init", tmp_path, "--from-datahub").stdout
    assert "dataHubIngestionSource:a (shop_2)" in invoke("status", tmp_path).stdout


def test_no_variable_of_a_project_is_printed_or_reported(tmp_path, gms):
    folder, path = tmp_path / "team", "${DB}/${PW}/${LOGIN}/${OUTER}/planted4.json"
    write(folder / "pg.yml", file_recipe(path, rest(gms)))
    write(folder / "other.yml", file_recipe("${SCHEMA}", rest(gms)))
    write(folder / "private/LOGIN", "planted2")
    write(folder / ".env", "INNER=planted4\nOUTER=planted3/${INNER}\nSCHEMA=shop1")
    each = {
        "recipes": "pg.yml",
        "name": "pg_${DB}",
        "for_each": [{"DB": "shop1", "PW": "planted1"}],
    }
    keys = {"secrets": [{"directory": "private"}], "pipelines": [each]}
    write(folder / "metadata-assets.yml", keys)

    def shown(command, recipe=folder / "pg.yml"):
        redaction.forget_all()  # Each command is a process of its own.
        done = invoke(*command.split(), recipe)
        return done.stdout + done.stderr

    report = tmp_path / "new/source.json"
    seen = [shown(f"run --test-source-connection --report-to {report}"), report.read_text()]
    assert stat.S_IMODE(report.stat().st_mode) == 0o600
    seen += [shown("run", folder), shown("status", folder)]
    assert all("${PW}" in text for text in seen) and "pg_shop1 " in seen[-1]

    # These name the source's address, which is stored as it is.
    good = tag(folder, "refused").read_text()
    write(folder / "shop1/planted1/planted2.json", good)
    gms.faults.refuse(lambda proposal: proposal.urn == "urn:li:tag:refused")
    write(folder / "pg.yml", file_recipe(folder / "${DB}/${PW}/${LOGIN}.json", rest(gms)))
    shown("run")
    write(folder / "pg.yml", file_recipe(folder / "${DB}/${PW}/${LOGIN}.jsonl", rest(gms)))
    seen += [shown("status --json"), shown("state show --json --runs 0")]
    assert all("/shop1/${PW}/***.json" in text for text in seen[-2:])
    assert [text for text in seen if "planted" in text] == []


def test_a_preview_neither_hides_a_failure_nor_starts_a_later_pipeline(folder):
    (folder / "data/dbt.json").unlink()
    assert invoke("run", folder / "dbt.yml").returncode == 2
    tag(folder, "dbt")
    assert invoke("run", folder / "dbt.yml", "--preview").returncode == 0
    assert status.statuses([folder / "dbt.yml"])[0].outcome == "failed"
    definitions = build_definitions(folder)
    with open_instance() as instance:
        context = dg.build_sensor_context(instance, definitions=definitions)
        sensor = definitions.resolve_sensor_def("a_last_after")
        assert not sensor.evaluate_tick(context).run_requests
