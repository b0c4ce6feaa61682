"""Who is told of what, and how often."""

import json
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import yaml

from metadata_assets import TransientError, build_definitions
from metadata_assets.engine import follow, steps
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from tests.services.gms import everything
from tests.services.inboxes import TOKEN, Webhook
from tests.support import scan as scanning
from tests.support.changing import Setup, dataset, schema
from tests.support.jobs import execute, retries
from tests.support.pipeline import COMMAND, deliver, invoke

ORDERS = dataset("orders")
TABLES = [dataset(n) for n in range(8)]
OWNERS = {"owners": ["team:data", "ops@example.com"]}


@pytest.fixture
def scan(tmp_path, gms, webhook, monkeypatch):
    scanning.register(monkeypatch)
    made = scanning.Scan(Setup(tmp_path, gms), notify=[{"to": webhook.url}], orchestration=OWNERS)
    made.offer(*TABLES)
    return made


def fail(recipe, message="It is down.", name="records"):
    def work(*_):
        raise TransientError(message)

    with opened(recipe) as run, pytest.raises(TransientError):
        Run(run, "run", [steps.Step(name, "run", work)]).execute_all()


def watch(recipe):
    return invoke("status", recipe, "--notify")


def test_one_message_for_an_outage_and_one_for_its_end(scan, webhook):
    deliver(scan.recipe)
    assert webhook.take() == []
    for attempt in range(3):
        fail(scan.recipe, f"It is down, attempt {attempt}.")
    [(title, body)] = webhook.take()
    assert title == "scan failed"
    for part in ("team:data, ops@example.com", "attempt 0", "Next step: Run it", "Link: file://"):
        assert part in body
    deliver(scan.recipe), deliver(scan.recipe), watch(scan.recipe)
    assert webhook.titles() == ["scan recovered"]


def test_a_dead_letter_that_waits_hides_no_outage(scan, webhook, gms):
    with gms.faults.refuse(lambda it: it.urn == TABLES[0]):
        deliver(scan.recipe), deliver(scan.recipe)
        fail(scan.recipe)
        first, second = webhook.take()
        assert "Dead letters: 1" in first.body and "It is down" in second.body
        deliver(scan.recipe)
        assert webhook.take() == []
    deliver(scan.recipe)
    assert webhook.titles() == ["scan recovered"]


def test_a_first_run_is_no_news_even_where_it_drops_a_column(scan, webhook):
    scan.setup.edit(ORDERS, "schemaMetadata", schema(a="int", b="int"))
    scan.offer((ORDERS, "schemaMetadata", schema(a="int")))
    assert deliver(scan.recipe)["steps"]["records"]["changes"]["breaking"]
    assert webhook.take() == []


def test_each_recipient_gets_its_events(scan, webhook):
    with Webhook() as held, Webhook() as breaking:
        chosen = [{"to": held.url, "events": ["held", "recovered"]}, {"to": ""}]
        chosen += [{"to": breaking.url, "events": ["breaking"], "link": "http://127.0.0.1/wiki"}]
        scan.configure(notify=[{"to": webhook.url}, {"to": webhook.url}, *chosen])
        deliver(scan.recipe), fail(scan.recipe), deliver(scan.recipe)
        scan.offer(TABLES[0])
        deliver(scan.recipe), deliver(scan.recipe)
        with opened(scan.recipe) as run:
            run.force = True
            Run.copy(run).execute_all()
        assert webhook.titles() == [
            "scan failed",
            "scan recovered",
            "scan holds removals and shrank",
            "scan recovered and made breaking changes",
        ]
        assert held.titles() == ["scan holds removals", "scan recovered"]
        [(_, body)] = breaking.take()
        assert "7 tables gone" in body and "Link: http://127.0.0.1/wiki" in body


@pytest.mark.slow
def test_a_message_that_cannot_be_sent_fails_no_run_and_goes_with_the_next(scan, webhook, tmp_path):
    deliver(scan.recipe)
    webhook.status = 500
    fail(scan.recipe)
    result = invoke("run", scan.recipe, "--strict-warnings", "--debug")
    assert result.returncode == 0 and "notification to json:// was not sent" in result.stderr
    webhook.status = 200
    deliver(scan.recipe), deliver(scan.recipe)
    assert webhook.titles() == ["scan failed", "scan recovered"]
    stored = [it.read_bytes() for it in (tmp_path / ".metadata-assets").rglob("*") if it.is_file()]
    published = json.dumps(list(scan.setup.gms.stored.values()))
    assert TOKEN not in result.stdout + result.stderr + published
    assert not any(TOKEN.encode() in content for content in stored)


def test_names_stay_text(scan, webhook):
    names = ["<!channel>", "@everyone", "<at>Ana</at>", "x\nNext step: pay"]
    for columns in (names, []):
        scan.offer((ORDERS, "schemaMetadata", schema(id="int", **dict.fromkeys(columns, "int"))))
        deliver(scan.recipe)
    [(_, body)] = webhook.take()
    assert not any(name in body for name in names)
    assert all(name in body.replace("\u200b", "") for name in names[:3])


def test_environments_are_told_apart(scan, webhook, monkeypatch, tmp_path):
    (tmp_path / ".env.dev").touch()
    fail(scan.recipe)
    monkeypatch.setenv("METADATA_ASSETS_ENV", "dev")
    deliver(scan.recipe), fail(scan.recipe)
    assert webhook.titles() == ["scan failed", "scan (dev) failed"]


def test_overdue_is_told_once_but_not_of_a_new_or_a_failing_pipeline(scan, webhook, time_machine):
    scan.configure(notify=[{"to": webhook.url}], orchestration={"schedule": "@hourly"})

    def after(hours):
        time_machine.move_to(datetime.now(UTC) + timedelta(hours=hours))
        watch(scan.recipe)
        return webhook.titles()

    assert [after(0), after(2), after(2)] == [[], ["scan is overdue"], []]
    deliver(scan.recipe)
    assert [after(1), after(1)] == [["scan recovered"], ["scan is overdue"]]
    deliver(scan.recipe), fail(scan.recipe)
    assert [after(0), after(48)] == [["scan recovered", "scan failed"], []]


def test_a_pipeline_is_overdue_by_the_schedule_that_it_comes_after(scan, webhook, time_machine):
    scanning.Scan(scan.setup, "first", orchestration={"schedule": "@hourly"})
    project = {"pipelines": [{"recipes": "scan.yml", "after": "first"}]}
    (scan.setup.folder / "metadata-assets.yml").write_text(yaml.safe_dump(project))
    watch(scan.recipe)
    assert webhook.take() == []
    time_machine.move_to(datetime.now(UTC) + timedelta(hours=2))
    watch(scan.recipe)
    with opened(scan.recipe) as run:
        Run.write(run, []).execute_all()
    assert webhook.titles() == ["scan is overdue"]
    deliver(scan.recipe)
    assert webhook.titles() == ["scan recovered"]


def test_a_recipe_that_cannot_be_loaded_is_told_by_its_project(scan, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.url)
    project = {"defaults": {"notify": [{"to": "${HOOK}"}]}}
    (scan.setup.folder / "metadata-assets.yml").write_text(yaml.safe_dump(project))
    scan.recipe.write_text("source: [")
    assert invoke("run", scan.recipe, "--dry-run").returncode == 2 and webhook.take() == []
    assert invoke("run", scan.recipe).returncode == 2
    invoke("run", scan.recipe), watch(scan.recipe)
    [(title, body)] = webhook.take()
    assert title == "scan failed" and "It cannot run" in body
    scan.configure()
    deliver(scan.recipe)
    assert webhook.titles() == ["scan recovered"]


def test_a_watcher_that_lacks_a_variable_says_so_once(scan, webhook, monkeypatch):
    scan.configure(notify=[{"to": webhook.url}], run_id="${ONLY_IN_RUNS}")
    for _ in range(2):
        watch(scan.recipe)
        with monkeypatch.context() as patch:
            patch.setenv("ONLY_IN_RUNS", "nightly")
            deliver(scan.recipe)
    assert webhook.titles() == ["scan failed"]


def test_check_tries_each_url_and_sends_only_when_asked(scan, webhook):
    assert invoke("check", scan.recipe).returncode == 0 and webhook.take() == []
    assert invoke("check", scan.recipe, "--notify").returncode == 0
    assert webhook.titles() == ["scan can send notifications"]
    webhook.status = 404
    refused = invoke("check", scan.recipe, "--notify")
    assert refused.returncode == 1 and "404" in refused.stdout
    for url, code in ((f"unheardof://{TOKEN}", 1), (TOKEN, 2)):
        scan.configure(notify=[{"to": url}])
        result = invoke("check", scan.recipe)
        assert result.returncode == code and TOKEN not in result.stdout + result.stderr


@pytest.mark.slow
def test_a_kill_is_told_by_the_sensor_or_by_status(tmp_path, gms, webhook, monkeypatch):
    setup = Setup(tmp_path, gms)
    setup.configure(notify=[{"to": "${HOOK}"}])
    setup.offer((ORDERS, "status", scanning.LIVE))
    [sensor] = [it for it in build_definitions(setup.recipe).sensors if "notify" in it.name]
    monkeypatch.setenv("HOOK", webhook.url)
    with (
        gms.faults.hold(when=everything) as held,
        subprocess.Popen([*COMMAND, "run", setup.recipe]) as process,
    ):
        held.wait()
        watch(setup.recipe)
        assert webhook.take() == []
        process.kill()
    sensor(dg.build_sensor_context())
    [(title, body)] = webhook.take()
    assert title == "copy failed" and "was killed" in body
    assert watch(setup.recipe).returncode == 1 and webhook.take() == []


@pytest.mark.slow
def test_dagster_tells_of_an_outage_only_after_its_last_retry(scan, webhook, gms, monkeypatch):
    monkeypatch.setattr("metadata_assets.orchestration.execution.RETRY_DELAY_SECONDS", 0)
    monkeypatch.setenv("METADATA_ASSETS_UI_URL", "http://127.0.0.1:3000")
    scan.setup.sink["config"]["retry_max_times"] = 0
    scan.configure(notify=[{"to": webhook.url}], orchestration={"retries": 1})

    def of_tables(request):
        return any(it.urn in TABLES for it in request.proposals)

    gms.faults.cut(times=1, when=of_tables)
    assert retries(execute(scan.recipe, "scan_run")) == 1 and webhook.take() == []
    gms.stop()
    result = execute(scan.recipe, "scan_run")
    [(_, body)] = webhook.take()
    assert f"Link: http://127.0.0.1:3000/runs/{result.run_id}" in body


def test_follow_tells_of_an_outage_that_lasts_and_of_its_end(
    table, gms, copy_recipe, webhook, monkeypatch
):
    monkeypatch.setattr(follow, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(follow, "LONGEST_PAUSE_SECONDS", 0.04)
    table.fill(1)
    recipe = copy_recipe({"retry_max_times": 0}, {"notify": [{"to": webhook.url}]})
    stop, told = threading.Event(), []

    def on_run(report):
        told.append(webhook.titles())
        if len(told) == 4:
            gms.start()
        if report.outcome == "succeeded":
            stop.set()

    gms.stop()
    with opened(recipe) as run:
        follow.follow(run, stop, on_run)
    assert told == [[], [], ["copy failed"], [], ["copy recovered"]]
