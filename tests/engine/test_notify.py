"""Who is told of what, and how often."""

import json
import logging
import subprocess
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import dagster as dg
import pytest
import sqlalchemy as sa
import yaml

from metadata_assets import TransientError, UsageError, build_definitions
from metadata_assets.engine import follow, notify, steps
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.state.store import URL_VARIABLE, StateStore
from tests.services.dagster_ui import dagster_ui, wait_until
from tests.services.gms import everything
from tests.services.inboxes import TOKEN, Mailbox, Webhook
from tests.services.process import free_port
from tests.support import scan as scanning
from tests.support.changing import Setup, dataset, properties, schema
from tests.support.jobs import execute, retries
from tests.support.pipeline import COMMAND, deliver, invoke
from tests.support.project import write

pytestmark = pytest.mark.slow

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


def test_no_library_logs_the_url(scan, webhook, caplog):
    caplog.set_level(logging.DEBUG)  # As with a host's own debug log.
    fail(scan.recipe)
    assert webhook.titles() == ["scan failed"] and TOKEN not in caplog.text


def test_a_syntax_error_beside_a_url_does_not_quote_it(scan, webhook):
    write(
        scan.setup.folder / "metadata-assets.yml", {"defaults": {"notify": [{"to": webhook.url}]}}
    )
    scan.recipe.write_text("notify: [{to: json://127.0.0.1/other-s3cret}}\n")
    result = invoke("run", scan.recipe)
    [(_, body)] = webhook.take()
    assert "other-s3cret" not in body + result.stdout + result.stderr


@pytest.fixture
def store_is_down(monkeypatch):
    """Set its first item, and each use of the state store fails."""
    is_down, transaction = [False], StateStore.transaction

    def failing(store):
        if is_down[0] and "state.sqlite" in store.address:
            raise TransientError(f"{store.place}: connection lost")
        return transaction(store)

    monkeypatch.setattr(StateStore, "transaction", failing)
    return is_down


def test_an_outage_of_the_state_store_is_told_once_and_so_is_its_end(scan, postgres, monkeypatch):
    url = sa.make_url(postgres.create_database().url)
    up, down = (it.render_as_string(False) for it in (url, url.set(port=free_port())))
    with Mailbox() as mail:
        scan.configure(notify=[{"to": mail.url}])
        for address, code in ((up, 0), (down, 1), (down, 1), (up, 0), (up, 0)):
            monkeypatch.setenv(URL_VARIABLE, address)
            assert invoke("run", scan.recipe).returncode == code
        failed, recovered = mail.take()
    assert (failed.title, recovered.title) == ("scan failed", "scan recovered")
    assert "The state store" in failed.body


def test_a_store_that_is_lost_during_a_run(scan, webhook, store_is_down):
    def work(*_):
        store_is_down[0] = True

    webhook.status = 500
    with opened(scan.recipe) as run, pytest.raises(TransientError):
        Run(run, "run", [steps.Step("records", "run", work)]).execute_all()
    store_is_down[0], webhook.status = False, 200
    deliver(scan.recipe), deliver(scan.recipe)
    assert webhook.titles() == ["scan failed", "scan recovered"]


def test_a_watcher_tells_only_of_a_store_that_stays_down(
    scan, webhook, store_is_down, time_machine
):
    def after(minutes, is_down):
        time_machine.move_to(datetime.now(UTC) + timedelta(minutes=minutes))
        store_is_down[0] = is_down
        watch(scan.recipe)
        return webhook.titles()

    assert [after(0, True), after(2, False), after(9, True)] == [[], [], []]
    assert [after(9, True), after(9, True)] == [["scan failed"], []]
    assert after(2, False) == ["scan recovered"]


def test_a_wrong_entry_of_a_project_silences_no_watcher_and_no_run(scan, webhook, time_machine):
    scan.configure(notify=[{"to": webhook.url}], orchestration={"schedule": "@hourly"})
    deliver(scan.recipe)
    write(scan.setup.folder / "metadata-assets.yml", {"pipelines": [{"recipes": "gone.yml"}]})
    time_machine.move_to(datetime.now(UTC) + timedelta(hours=3))
    assert watch(scan.setup.folder).returncode == 2
    assert invoke("run", scan.setup.folder, "--dry-run").returncode == 2
    assert webhook.titles() == ["scan is overdue"]
    assert invoke("run", scan.setup.folder).returncode == 2
    [(title, body)] = webhook.take()
    assert title == "scan failed" and "gone.yml" in body


@pytest.mark.parametrize("host", ["dagster", "follow"])
def test_each_host_tells_of_a_variable_that_its_run_lacks(copy_recipe, webhook, host):
    recipe = copy_recipe({"token": "${NOWHERE}"}, {"notify": [{"to": webhook.url}]})
    assert invoke("follow", recipe).returncode if host == "follow" else not execute(recipe).success
    [(title, body)] = webhook.take()
    assert title == "copy failed" and "NOWHERE is not set" in body


def test_strict_warnings_fail_no_run_for_what_the_source_dropped(scan, webhook):
    scan.offer(*TABLES, (TABLES[0], "schemaMetadata", schema(a="int", b="int")))
    deliver(scan.recipe)
    scan.offer(*TABLES[:4], (TABLES[0], "schemaMetadata", schema(a="int")))
    assert invoke("run", scan.recipe, "--strict-warnings").returncode == 0
    assert webhook.titles() == ["scan shrank and made breaking changes"]


def test_what_a_scan_need_not_send_is_still_listed_and_is_no_change(scan, webhook, gms):
    def run(tables, **columns):
        described = [(urn, "datasetProperties", properties("Text")) for urn in tables]
        scan.offer(*tables, *described, (tables[0], "schemaMetadata", schema(**columns)))
        return deliver(scan.recipe)["steps"]["records"]

    run(TABLES, a="int", b="int")
    before = len(gms.writes)
    again = run(TABLES, a="int", b="int")
    sent = [it.urn for request in gms.writes[before:] for it in request.proposals]
    assert sorted(urn for urn in sent if urn in TABLES) == TABLES
    assert ("changes" in again, again["warnings"], webhook.take()) == (False, [], [])
    summary = run(TABLES[:6], a="int")["changes"]["summary"]
    assert summary == "1 table changed, 2 gone; `0.b` dropped"
    assert webhook.titles() == ["scan shrank and made breaking changes"]


def test_two_pipelines_tell_of_one_dropped_column_once(scan, webhook):
    other = scanning.Scan(scan.setup, "other", notify=[{"to": webhook.url}])
    for columns in ({"a": "int", "b": "int"}, {"a": "int"}):
        for pipeline in (scan, other):
            pipeline.offer(ORDERS, (ORDERS, "schemaMetadata", schema(**columns)))
            deliver(pipeline.recipe)
    assert webhook.titles() == ["scan made breaking changes"]


def test_a_mirror_tells_of_a_deletion(table, copy_recipe, webhook):
    for urn in TABLES:
        table.write(urn, "status", scanning.LIVE)
    recipe = copy_recipe({}, {"notify": [{"to": webhook.url}]}, mirror=True)
    deliver(recipe)
    table.delete(TABLES[0])
    deliver(recipe), deliver(recipe)
    [(title, body)] = webhook.take()
    assert title == "copy made breaking changes" and "1 table gone" in body


def test_names_stay_text(scan, webhook):
    names = ["<!channel>", "@everyone", "<at>Ana</at>", "a@here", "a@room.b", "x\nNext step: pay"]
    for columns in (names, []):
        scan.offer((ORDERS, "schemaMetadata", schema(id="int", **dict.fromkeys(columns, "int"))))
        deliver(scan.recipe)
    [(_, body)] = webhook.take()
    assert not any(name in body for name in names)
    assert all(name in body.replace("\u200b", "") for name in names[:-1])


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


def test_a_watcher_that_lacks_a_url_leaves_the_breaking_changes(scan, webhook, monkeypatch):
    scan.configure(notify=[{"to": "${HOOK:-}"}])
    deliver(scan.recipe)
    scan.offer(*TABLES[1:])
    with opened(scan.recipe) as run:  # Between two of Airflow's tasks, no lock is held.
        [first] = Run.copy(run).steps
        Run(run, "run", [first, steps.verification()]).execute(first)
    watch(scan.recipe)
    monkeypatch.setenv("HOOK", webhook.url)
    deliver(scan.recipe)
    assert webhook.titles() == ["scan made breaking changes"]


def test_a_run_that_lacks_a_variable_is_not_told_again_by_a_watcher(scan, webhook, monkeypatch):
    scan.configure(notify=[{"to": webhook.url}], run_id="${NOT_IN_CRON}")
    assert invoke("run", scan.recipe).returncode == 2
    monkeypatch.setenv("NOT_IN_CRON", "nightly")
    assert watch(scan.recipe).returncode == 1
    assert webhook.titles() == ["scan failed"]
    deliver(scan.recipe)
    assert webhook.titles() == ["scan recovered"]


def test_a_watcher_in_another_directory_sees_what_status_sees(scan, webhook, monkeypatch):
    monkeypatch.chdir(folder := scan.setup.folder)
    scan.recipe.write_text(scan.recipe.read_text().replace(str(scan.file), scan.file.name))
    with opened(scan.recipe) as run, pytest.raises(KeyboardInterrupt):
        [step] = Run.copy(run).steps
        Run(run, "run", [replace(step, work=Mock(side_effect=KeyboardInterrupt))]).execute_all()
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")
    assert watch(scan.recipe).returncode == 1
    assert webhook.titles() == ["scan failed"]


def test_only_a_run_ends_a_fault_that_a_run_saw(scan, webhook, time_machine):
    deliver(scan.recipe)
    notify.tell_refusal(RecipeAddress(scan.recipe), UsageError("Its workers share no state."))
    time_machine.move_to(datetime.now(UTC) + timedelta(days=2))
    watch(scan.recipe)
    assert webhook.titles() == ["scan failed"]
    deliver(scan.recipe)
    assert webhook.titles() == ["scan recovered"]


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


def test_dagsters_daemon_runs_the_sensor(tmp_path, gms, webhook):
    setup = Setup(tmp_path, gms)
    setup.configure(notify=[{"to": webhook.url}])
    with opened(setup.recipe) as run, pytest.raises(KeyboardInterrupt):
        stopped = steps.Step("records", "run", Mock(side_effect=KeyboardInterrupt))
        Run(run, "run", [stopped]).execute_all()
    assert webhook.take() == []
    with dagster_ui(setup.recipe) as ui:
        [(title, body)] = wait_until(webhook.take, 120, pause=0.2)
    assert title == "copy failed" and "It was stopped" in body and f"Link: {ui.url}" in body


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


def test_a_preview_is_no_news(scan, webhook, gms):
    deliver(scan.recipe), fail(scan.recipe)
    assert webhook.titles() == ["scan failed"]
    assert invoke("run", scan.recipe, "--preview").returncode == 0
    assert webhook.take() == []
    deliver(scan.recipe)
    assert webhook.titles() == ["scan recovered"]
