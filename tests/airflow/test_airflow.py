"""Real Airflow parses a project's DAGs, and its scheduler runs them."""

import json
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from metadata_assets.engine.context import opened
from tests.services.airflow import Airflow
from tests.services.dagster_ui import wait_until
from tests.services.gms import GMS
from tests.services.inboxes import TOKEN as HOOK_TOKEN
from tests.services.inboxes import Webhook
from tests.support.pages import ROOT, blocks
from tests.support.pipeline import letters, lite, rest, source
from tests.support.project import file_recipe, write
from tests.support.status import status as pipeline_status
from tests.support.table import START, AspectTable, dataset, status

pytestmark = pytest.mark.slow

TOKEN = "token-from-airflow-4711"
VERIFIED = {"verification": {"after_run": True, "wait_seconds": 0}}
DAG_FILE = """\
import os
from datetime import timedelta
from pathlib import Path

from metadata_assets.airflow import build_dags

here = Path(__file__).parent
quick = {"retry_delay": timedelta(seconds=1)}
*_, watcher = build_dags(here / "project", default_args=quick)
watcher.is_paused_upon_creation = True  # A test starts it.


def on_a_disk_of_its_own(context):
    os.environ["METADATA_ASSETS_HOME"] = str(here.parent / "disks" / context["ti"].task_id)
    os.environ.update(context["dag_run"].conf)


build_dags(here / "apart.yml", default_args=quick | {"pre_execute": on_a_disk_of_its_own})
"""
TRANSFORMER = """\
import logging


class Careless:
    def __init__(self, config):
        logging.getLogger("metadata_assets").warning("Signing in with %s", config["word"])

    def transform(self, record):
        yield record
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("airflow")
    return Airflow(folder, {"METADATA_ASSETS_HOME": str(folder / "home")})


# Parsing

EXECUTORS = [
    ("LocalExecutor", None, None),
    ("airflow.executors.local_executor.LocalExecutor", None, None),
    ("CeleryExecutor", None, "the workers of CeleryExecutor"),
    ("LocalExecutor,KubernetesExecutor", None, None),
    ("LocalExecutor,KubernetesExecutor", "KubernetesExecutor", "the workers of KubernetesExecutor"),
    ("far:acme.Fleet, near:LocalExecutor", None, "the workers of Fleet"),
    ("far:acme.Fleet, near:LocalExecutor", "near", None),
]


@pytest.fixture(scope="module")
def parsed(airflow, tmp_path_factory):
    """The guide's DAG file, over a project whose variables are not set."""
    folder = tmp_path_factory.mktemp("parsed")
    project, sink = folder / "ingestion", {"type": "datahub-rest", "config": {"server": "${GMS}"}}
    copy = {"source": source("datahub", database_connection={"sqlalchemy_uri": "${DB_URL}"})}
    checked = {"verification": {"after_run": True, "schedule": "0 3 * * *"}}
    write(project / "copy.yml", copy | checked | {"orchestration": {"retries": 7}})
    write(project / "backup.yml", copy | {"sink": source("file", filename="backup.json")})
    write(project / "dbt.yml", {"source": source("dbt", manifest_path="${MANIFEST}")})
    write(project / "shop.yml", {"source": source("mysql", host_port="${HOST}", database="${DB}")})
    write(project / "typo.yml", {"source": source("mysqll"), "orchestration": {"retries": -1}})
    write(project / "early.yml", file_recipe() | {"notify": [{"to": "${HOOK}"}]})
    write(project / "unreadable.yml", "source: [")
    for file in ("odd_1.yml", "odd_2.yml"):
        write(project / file, file_recipe() | {"pipeline_name": "Büro/a..b {{ ds }}"})
    entries = [
        {"recipes": "copy.yml", "schedule": "0 5 * * *", "owners": ["team:data", "a@example.com"]},
        {"recipes": "shop.yml", "name": "shop_${DB}", "for_each": [{"DB": "eu"}, {"DB": "us"}]},
        {"recipes": "dbt.yml", "after": ["shop_*"]},
        {"recipes": "backup.yml", "after": ["copy"], "schedule": "@daily"},
        {"recipes": "early.yml", "after": ["nothing"]},
        {"recipes": "gone.yml"},
        {"recipes": ["typo.yml", "unreadable.yml"], "schedule": "0 6 * * *"},
    ]
    settings = {"timezone": "Europe/Berlin", "defaults": {"sink": sink}, "pipelines": entries}
    write(
        project / "metadata-assets.yml", settings | {"secrets": [{"command": ["echo", "{name}"]}]}
    )
    [example] = blocks(ROOT / "docs/guides/airflow.md", "python")
    cases = json.dumps([case[:2] for case in EXECUTORS])
    script, file = Path(__file__).with_name("describe.py"), write(folder / "dags.py", example)
    found = json.loads(airflow.command("python", script, file, cases).splitlines()[-1])
    assert found["errors"] == {}
    return SimpleNamespace(**found)


def test_parsing_calls_nothing_and_imports_no_dagster(parsed):
    assert parsed.calls == []
    assert "metadata_assets" in parsed.modules
    assert [name for name in parsed.modules if "dagster" in name] == []


def test_a_pipeline_has_a_task_for_each_step_and_its_settings(parsed):
    run = parsed.dags["copy_run"]
    assert run["tasks"] == {
        "versioned_aspects": [],
        "verification": ["versioned_aspects"],
        "succeeded": ["verification", "versioned_aspects"],
    }
    assert (run["first_tick"], run["catchup"]) == ("07-01 03:00", False)
    assert (run["owner"], run["retries"]) == ("team:data, a@example.com", 7)
    assert run["tags"] == ["datahub", "metadata-assets"]
    assert parsed.dags["copy_verify"]["first_tick"] == "07-01 01:00"
    other = parsed.dags["shop_eu_run"]
    assert (other["tasks"], other["first_tick"], other["retries"]) == ({"schemas": []}, None, 3)


def test_only_a_copy_that_keeps_each_day_has_a_daily_dag(parsed):
    assert [name for name in parsed.dags if name.endswith("_backfill")] == ["copy_backfill"]
    daily = parsed.dags["copy_backfill"]
    assert (daily["first_tick"], daily["is_paused_upon_creation"]) == ("07-02 00:00", True)
    assert (daily["outlets"], daily["catchup"]) == ({}, False)


def test_after_is_a_schedule_on_assets(parsed):
    dbt, backup = parsed.dags["dbt_run"], parsed.dags["backup_run"]
    assert dbt["after"] == ["metadata-assets/shop_eu", "metadata-assets/shop_us"]
    assert parsed.dags["shop_eu_run"]["outlets"] == {"schemas": "metadata-assets/shop_eu"}
    assert parsed.dags["copy_run"]["outlets"] == {"succeeded": "metadata-assets/copy"}
    assert (backup["after"], backup["first_tick"]) == (["metadata-assets/copy"], "07-01 22:00")
    assert backup["batches"]


def test_a_broken_recipe_keeps_its_id_and_schedule(parsed):
    for name in ("typo", "unreadable"):
        dag = parsed.dags[f"{name}_run"]
        assert (dag["tasks"], dag["first_tick"]) == ({"broken_recipe": []}, "07-01 04:00")
        assert f"{name}.yml" in dag["doc"] and "broken" in dag["tags"]


def test_a_wrong_entry_breaks_only_its_own_pipelines(parsed):
    assert "`nothing` matches no other pipeline" in parsed.dags["early_run"]["doc"]
    assert "gone.yml" in parsed.dags["metadata-assets_run"]["doc"]


def test_one_dag_watches_the_pipelines_that_have_recipients(parsed):
    [watcher] = [dag for name, dag in parsed.dags.items() if "notify" in name]
    assert (watcher["first_tick"], watcher["is_paused_upon_creation"]) == ("07-01 00:00", False)


def test_any_name_gives_an_id_and_a_namesake_is_broken(parsed):
    odd = {name: dag for name, dag in parsed.dags.items() if name.startswith("Büro_a_b_ds_")}
    assert list(odd.pop("Büro_a_b_ds__run")["tasks"]) == ["records"]
    [namesake] = odd.values()
    assert "have the same name" in namesake["doc"]


def test_the_executor_tells_whether_tasks_share_a_disk(parsed):
    assert parsed.workers == [case[2] for case in EXECUTORS]


# Running


@pytest.fixture(scope="module")
def pipelines(airflow):
    """Starts Airflow. Each copy has a source and a target of its own, and a row on five days."""
    project, made = airflow.dags / "project", {}
    with ExitStack() as stack:

        def copy(name, folder=project, sink=(), **top):
            (place := airflow.folder / name).mkdir()
            table, gms = AspectTable.in_sqlite(place), stack.enter_context(GMS())
            days = (datetime(2024, 1, day, hour) for day, hour in ROWS)
            table.insert((dataset(n), "status", status(n), at) for n, at in enumerate(days))
            recipe = {"source": table.source(), "sink": rest(gms, retry_max_times=0, **dict(sink))}
            made[name] = SimpleNamespace(table=table, gms=gms)
            made[name].recipe = write(folder / f"{name}.yml", recipe | top)

        hooks = {name: stack.enter_context(Webhook()) for name in TOLD}
        told = {name: {"notify": [{"to": f"${{HOOK_{name}}}"}]} for name in TOLD}

        careless = [source("dag_code.Careless", word="${GMS_ACCESS}")]
        copy("copy", sink={"token": "${GMS_ACCESS}"}, transformers=careless, **VERIFIED)
        copy("unset", sink={"token": "${NOWHERE}"}, **VERIFIED, **told["unset"])
        copy("refused", **VERIFIED)
        copy("apart", airflow.dags, **VERIFIED)
        copy("braked", orchestration={"max_change_percent": 10}, **told["braked"])
        copy("down", orchestration={"retries": 1}, **told["down"])
        copy("history", orchestration={"schedule": "0 0 1 1 *"})
        for name in ("follower", "waiting"):
            copy(name)
        copy("stopped", sink={"max_per_batch": 1, "max_threads": 1}, **told["stopped"])
        broken = {"source": source("mysqll"), "sink": lite("unused")}
        write(project / "broken.yml", broken | told["broken"])
        entries = [
            {"recipes": "follower.yml", "after": ["copy"]},
            {"recipes": "waiting.yml", "after": ["refused"]},
        ]
        write(project / "metadata-assets.yml", {"pipelines": entries})
        write(airflow.dags / "dag_code.py", TRANSFORMER)
        write(airflow.dags / "ingestion.py", DAG_FILE)
        stack.enter_context(airflow.running())
        for name, hook in hooks.items():
            airflow.ask("variables", {"key": f"HOOK_{name}", "value": hook.url})
        yield SimpleNamespace(**made, hooks=SimpleNamespace(**hooks))


TOLD = ("unset", "broken", "braked", "down", "stopped")
"""The pipelines with a recipient, whose URL is one of Airflow's Variables."""
WATCHER = "metadata_assets_notify_braked"
ROWS = [(1, 23), (2, 0), (3, 12), (4, 23), (5, 0)]
"""The day of January 2024 and the hour of each dataset."""


@pytest.fixture(autouse=True)
def _same_state(isolated_environment, airflow, monkeypatch):
    monkeypatch.setenv("METADATA_ASSETS_HOME", airflow.env["METADATA_ASSETS_HOME"])


def test_a_copy_and_a_pipeline_after_it(airflow, pipelines, monkeypatch):
    copy, follower = pipelines.copy, pipelines.follower
    copy.gms.token = TOKEN
    airflow.ask("variables", {"key": "GMS_ACCESS", "value": TOKEN})  # Airflow would not mask it.
    airflow.unpause("follower_run")
    run = airflow.trigger("copy_run")
    assert run.wait() == "success"
    assert copy.gms.aspects == copy.table.current
    report = run.report("versioned_aspects")
    assert report["sink"]["total_records_written"] == 5
    log = run.log("versioned_aspects")
    assert "total_records_written: 5" in log and "Signing in with" in log and TOKEN not in log
    assert run.report("verification")["source"]["matched"] == 5

    monkeypatch.setenv("GMS_ACCESS", TOKEN)
    monkeypatch.syspath_prepend(airflow.dags)
    assert not pipeline_status(copy.recipe)["attention"]
    with opened(copy.recipe) as context:
        [stored] = context.state.runs.latest(5)
    assert (stored.run_id, stored.outcome) == (report["run_id"], "succeeded")
    assert {step.timing.stop_time for step in stored.steps.values()} == {stored.stop_time}
    [page] = [it for (_, aspect), it in copy.gms.runs.items() if aspect.endswith("Result")]
    assert page["status"] == "SUCCESS"
    assert page["report"].startswith(f"Airflow run: {airflow.url}/dags/copy_run/runs/")

    [later] = wait_until(lambda: airflow.runs("follower_run", "asset_triggered"))
    assert later.wait() == "success"
    assert follower.gms.aspects == follower.table.current


def test_a_backfill_of_three_days(airflow, pipelines):
    history = pipelines.history
    days = {"from_date": "2024-01-02T00:00:00Z", "to_date": "2024-01-04T00:00:00Z"}
    airflow.unpause("history_backfill")
    airflow.ask("backfills", {"dag_id": "history_backfill", **days})
    runs = airflow.runs("history_backfill", "backfill")
    assert [run.wait() for run in runs] == ["success"] * 3
    assert [run.report("versioned_aspects_by_day")["window"] for run in runs] == [
        [f"2024-01-0{day + n}T00:00:00+00:00" for n in (0, 1)] for day in (2, 3, 4)
    ]
    assert set(history.gms.aspects) == {(dataset(n), "status") for n in (1, 2, 3)}
    with opened(history.recipe) as context:
        assert not context.checkpoint(context.pipeline.streams[0]).position

    # The incremental DAG has a schedule, so Airflow offers to backfill it too.
    day = {"from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-02T00:00:00Z"}
    airflow.ask("backfills", {"dag_id": "history_run", **day})
    airflow.unpause("history_run")
    [wrong] = airflow.runs("history_run", "backfill")
    assert wrong.wait() == "failed" and "has no days" in wrong.log("versioned_aspects")


def test_a_refused_record_fails_its_task_and_clearing_it_begins_a_new_run(airflow, pipelines):
    refused = pipelines.refused
    airflow.unpause("waiting_run")
    with refused.gms.faults.refuse(lambda it: it.urn == dataset(1), message="No such owner"):
        run = airflow.trigger("refused_run")
        assert run.wait() == "failed"
    assert run.tasks == {
        "versioned_aspects": ("failed", 1),
        "verification": ("failed", 1),
        "succeeded": ("upstream_failed", 0),
    }
    assert "No such owner" in run.log("versioned_aspects")
    assert (len(refused.gms.aspects), len(letters(refused.recipe))) == (4, 1)
    first = run.report("verification")
    assert first["source"]["refused"] == 1

    # A last step that now succeeds does not make the run green.
    refused.gms.put(dataset(1), "status", status(1))
    run.clear("verification")
    assert (run.wait(), run.tasks["verification"]) == ("failed", ("success", 2))
    assert run.report("verification")["run_id"] != first["run_id"]
    assert airflow.runs("waiting_run", "asset_triggered") == []

    run.clear("versioned_aspects")
    assert (run.wait(), letters(refused.recipe)) == ("success", [])


def test_a_wrong_recipe_fails_without_a_retry(airflow, pipelines):
    unset, broken = airflow.trigger("unset_run"), airflow.trigger("broken_run")
    assert (unset.wait(), broken.wait()) == ("failed", "failed")
    assert unset.tasks["versioned_aspects"] == broken.tasks["broken_recipe"] == ("failed", 1)
    assert unset.tasks["verification"][0] == "skipped"
    assert "the variable NOWHERE is not set" in unset.log("versioned_aspects")
    assert "mysqll" in broken.log("broken_recipe")
    for name, cause in (("unset", "NOWHERE is not set"), ("broken", "mysqll")):
        [(title, body)] = getattr(pipelines.hooks, name).take()
        assert title == f"{name} failed" and cause in body
        assert f"Link: {airflow.url}/dags/{name}_run/runs/" in body


def test_the_brake_holds_until_forced_and_an_outage_is_retried(airflow, pipelines):
    braked = pipelines.braked
    for urn, aspect in braked.table.current:
        braked.gms.put(urn, aspect, status("a person's"))
    held = airflow.trigger("braked_run")
    assert (held.wait(), held.tasks) == ("failed", {"versioned_aspects": ("failed", 1)})
    assert "max_change_percent" in held.log("versioned_aspects")
    assert pipelines.hooks.braked.titles() == ["braked failed"]

    with braked.gms.faults.fail(503, times=None):
        run = airflow.trigger("braked_run", force=True)
        wait_until(lambda: run.tasks["versioned_aspects"] not in FIRST_TRY, pause=0.2)
    assert run.wait() == "success"
    assert run.tasks["versioned_aspects"][1] > 1
    assert braked.gms.aspects == braked.table.current
    assert pipelines.hooks.braked.titles() == ["braked recovered"]


def test_only_the_last_try_tells_of_an_outage(airflow, pipelines):
    down, hook, task = pipelines.down, pipelines.hooks.down, "versioned_aspects"
    with down.gms.faults.fail(503, times=None):
        run = airflow.trigger("down_run")
        assert (run.wait(), run.tasks) == ("failed", {task: ("failed", 2)})
    [(title, body)] = hook.take()
    [link] = [line for line in body.splitlines() if line.startswith("Link: ")]
    assert title == "down failed" and link.startswith(f"Link: {airflow.url}/dags/down_run/runs/")
    assert link.endswith("try_number=2") and HOOK_TOKEN not in run.log(task, 2)


FIRST_TRY = [(None, 0), *((state, 1) for state in ("scheduled", "queued", "running"))]


def test_a_task_that_is_stopped_says_so_and_the_watcher_tells(airflow, pipelines, monkeypatch):
    stopped, hook = pipelines.stopped, pipelines.hooks.stopped
    monkeypatch.setenv("HOOK_stopped", hook.url)

    def error():
        with opened(stopped.recipe) as context:
            return context.state.runs.latest(1)[0].steps["versioned_aspects"].error

    stopped.table.insert((dataset(n), "status", status(n), START) for n in range(5, 1000))
    with stopped.gms.faults.delay(0.2) as slow:
        run = airflow.trigger("stopped_run")
        slow.wait(timeout=300)
        run.mark_failed("versioned_aspects")
        assert wait_until(error, 60).kind == "stopped"
    assert (run.wait(), hook.take()) == ("failed", [])
    assert airflow.trigger(WATCHER).wait() == "success"
    [(title, body)] = hook.take()
    assert title == "stopped failed" and "It was stopped" in body


def test_tasks_that_share_no_disk_need_their_state_in_postgres(airflow, pipelines, postgres):
    apart, in_pod = pipelines.apart, {"AIRFLOW_IS_K8S_EXECUTOR_POD": "True"}
    run = airflow.trigger("apart_run", **in_pod)
    assert (run.wait(), run.tasks["versioned_aspects"]) == ("failed", ("failed", 1))
    assert "Set METADATA_ASSETS_STATE_URL to Postgres" in run.log("versioned_aspects")
    assert not apart.gms.writes

    run = airflow.trigger("apart_run")  # No setting tells of it, so the second step finds out.
    assert (run.wait(), run.tasks["verification"]) == ("failed", ("failed", 1))
    assert "Set METADATA_ASSETS_STATE_URL to one Postgres" in run.log("verification")

    shared = {"METADATA_ASSETS_STATE_URL": postgres.create_database().url}
    assert airflow.trigger("apart_run", **in_pod, **shared).wait() == "success"
