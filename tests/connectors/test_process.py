"""What happens around a connector: its report, its secrets, its state and its end."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from metadata_assets.connectors import process
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.state.notes import RouteNotes
from tests.connectors.recipes import STATEFUL, checkpoints, removed, table, tables
from tests.services.topics import until
from tests.support.pipeline import COMMAND, deliver, invoke, letters, rest, source

TAGGING = source("simple_add_dataset_tags", tag_urns=["urn:li:tag:a"])


@contextmanager
def running(path):
    with subprocess.Popen([*COMMAND, "run", path], stderr=subprocess.DEVNULL) as run:
        try:
            yield run
        finally:
            run.kill()


def its_processes():
    """The connector and the helper that it started, and their temporary folder."""
    until(Path("pids").exists)
    *pids, scratch = Path("pids").read_text().split()
    return [int(pid) for pid in pids], Path(scratch)


def have_ended(pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, pids))


def test_records_get_our_transformers_and_dead_letters(recipe, gms):
    gms.faults.refuse(lambda it: it.key == (table(1), "datasetProperties"), 422, "no")
    block = tables(tables=["0", "1", "bad"], then=["patch", "garble"])
    path = recipe(block, transformers=[source("team_code.Shout"), TAGGING], run_id="nightly")
    assert deliver(path)["outcome"] == "incomplete"
    assert gms.aspects[table(0), "datasetProperties"]["customProperties"] == {"é": "😀"}
    assert gms.aspects[table(1), "globalTags"] == {"tags": [{"tag": "urn:li:tag:a"}]}
    assert gms.system_metadata(table(0), "status")["runId"] == "nightly"
    assert sorted((it["urn"], it["aspect"]) for it in letters(path)) == [
        (table(0), "subTypes"),
        (table(1), "datasetProperties"),
        (table("bad"), "datasetProperties"),  # The official transformer failed on it.
    ]


def test_each_warning_is_printed_once(recipe):
    said = invoke("run", recipe(tables(names=["a"], then=["complain"]))).stderr
    texts = ("It has no key", "No access", "names is deprecated")
    assert [said.count(text) for text in texts] == [1, 1, 1], said


def test_its_report_becomes_ours_and_its_secret_stays_put(recipe, official, tmp_path, monkeypatch):
    secret = "-----BEGIN KEY-----\nc2VjcmV0LWtleS1saW5l\n-----END KEY-----"
    monkeypatch.setenv("SENTRY_DSN", "unusable")
    monkeypatch.setenv("DATAHUB_TELEMETRY_ENABLED", "true")
    path = recipe(tables(password=secret, then=["tell", "complain"]))
    result = invoke("run", path, "--report-to", "report.json", "--debug")
    step = json.loads(Path("report.json").read_text())["steps"]["records"]
    assert result.returncode == 1
    assert step["warnings"] == ["Odd table: It has no key\n  shop.log"]
    assert step["failures"] == ["Denied: No access\n  ***"]
    assert step["source"]["events_produced"] == 4
    assert "printed ***" in result.stderr and "Warning: logged ***" in result.stderr
    kept = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file() and file != path]
    assert b"c2VjcmV0" not in b"".join([*kept, result.stdout.encode(), result.stderr.encode()])
    surroundings = Path("surroundings").read_text()
    assert f"'PATH': '{official.python.parent}:" in surroundings
    assert "'DATAHUB_TELEMETRY_ENABLED': 'false'" in surroundings and "SENTRY" not in surroundings


def test_a_wrong_config_is_a_usage_error_that_quotes_no_value(recipe):
    with pytest.raises(UsageError, match=r"config\.hostport: Extra inputs") as caught:
        deliver(recipe(source("postgres", host_port="x", hostport="private-value")))
    assert "private-value" not in str(caught.value)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash", r"(?s)killed by signal 11.*about to crash"),
        ("hang", r"(?s)no record for 6 s.*timeout_seconds.*still trying"),
        ("throw", r"(?s)stopped early.*the warehouse went away"),
    ],
    ids=["crash", "hang", "throw"],
)
def test_a_fault_ends_all_its_processes_and_may_be_retried(recipe, gms, monkeypatch, fault, words):
    def since_it_started():
        """On a busy machine, starting alone can take longer than the time-out."""
        return time.time() - Path("pids").stat().st_mtime if Path("pids").exists() else 0

    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=since_it_started))
    block = tables(then=["start_helper", "commit", fault], **STATEFUL)
    limit = {"timeout_seconds": 6} if fault == "hang" else {}
    with pytest.raises(TransientError, match=words):
        deliver(recipe(block, connector=limit))
    pids, scratch = its_processes()
    until(lambda: have_ended(pids))
    assert not scratch.exists() and not checkpoints(gms)


def test_a_cancelled_run_ends_them_too(recipe):
    with running(recipe(tables(then=["start_helper", "hang"]))) as run:
        pids, _ = its_processes()
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) != 0
    until(lambda: have_ended(pids))


def test_neither_a_plan_nor_a_run_killed_before_its_records_are_stored_moves_state(recipe, gms):
    deliver(recipe(tables(tables=["a", "b", "c"], **STATEFUL)))
    writes = len(gms.writes)
    plan = invoke("plan", recipe(tables(tables=["a", "b"], **STATEFUL)))
    assert plan.stdout.startswith(f"Entities removed as stale: 1\n  {table('c')}\n"), plan.stderr
    assert (len(gms.writes), len(checkpoints(gms))) == (writes, 1)
    # A transformer makes the tags last, after the source has ended.
    path = recipe(
        tables(tables=["a", "b"], then=["start_helper"], **STATEFUL), transformers=[TAGGING]
    )
    with (
        gms.faults.hold(
            when=lambda it: any(p.aspect == "globalTags" for p in it.proposals)
        ) as held,
        running(path) as run,
    ):
        held.wait()
        time.sleep(0.5)  # Time for a commit that did not wait.
        run.kill()
        pids, scratch = its_processes()
        until(lambda: have_ended(pids))
    assert len(checkpoints(gms)) == 1 and not scratch.exists()
    step = deliver(path)["steps"]["records"]
    assert (len(checkpoints(gms)), step["source"]["num_stale_entities_removed"]) == (2, 1)


def test_its_state_waits_for_the_servers_queue(recipe, gms):
    gms.backlog.hold()
    path = recipe(tables(**STATEFUL), rest(gms, mode="ASYNC_BATCH"))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(deliver, path)
        try:
            until(lambda: len(gms.backlog))
            time.sleep(1)  # Time for a commit that did not wait.
            assert not checkpoints(gms)
        finally:
            gms.backlog.release()
    assert (run.result()["outcome"], len(checkpoints(gms))) == ("succeeded", 1)
    shown = invoke("state", "show", path).stdout + invoke("state", "reset", path).stdout
    assert shown.count(f"is in {gms.url}") == 2 and "at the beginning" not in shown


def test_a_slow_sink_holds_the_connector_back(recipe, gms):
    path = recipe(tables(tables=10_000, then=["start_helper"]), rest(gms, max_pending_requests=100))
    with (
        gms.faults.hold(
            when=lambda it: any(p.aspect == "datasetProperties" for p in it.proposals)
        ) as held,
        running(path) as run,
    ):
        held.wait()
        children = psutil.Process(run.pid).children()
        [child] = [it for it in children if it.cmdline()[1].endswith("child/__main__.py")]
        until(lambda: child.cpu_percent(0.5) == 0)
    assert not Path("pids").exists()


def test_without_a_server_its_state_is_in_our_store(recipe, monkeypatch):
    def put_once_the_file_is_whole(*arguments, put=RouteNotes.put):
        assert json.loads(Path("out.json").read_text())
        put(*arguments)

    def removals(names, *options):
        path = recipe(tables(tables=names, **STATEFUL), source("file", filename="out.json"))
        assert invoke("run", path, "--report-to", "report.json", *options).returncode == 0
        step = json.loads(Path("report.json").read_text())["steps"]["records"]
        figure = "to_remove" if "--dry-run" in options else "removed"
        return step["source"].get(f"num_stale_entities_{figure}", 0), path

    monkeypatch.setattr(RouteNotes, "put", put_once_the_file_is_whole)
    assert removals(["a", "b", "c"])[0] == 0
    assert removals(["a", "b"], "--dry-run")[0] == 1
    assert '"records_not_sent": 5' in Path("report.json").read_text()
    count, path = removals(["a", "b"])
    assert count == 1 and '"removed": true' in Path("out.json").read_text()
    assert "jobs: team_stale_entity_removal\n" in invoke("state", "show", path).stdout
    invoke("state", "reset", path)
    assert "No checkpoint" in invoke("state", "show", path).stdout


def test_a_connector_may_write_by_itself_only_to_its_sinks_server(recipe, gms):
    block = tables(then=["write"], **STATEFUL)
    dry = invoke("run", recipe(block), "--dry-run")
    assert (dry.returncode, "must write nothing" in dry.stderr) == (1, True)
    elsewhere = recipe(block, source("file", filename="out.json"), datahub_api={"server": gms.url})
    with pytest.raises(PermanentError, match="must be that same server"):
        deliver(elsewhere)
    assert not gms.writes
    deliver(recipe(block))
    assert ("urn:li:tag:own", "status") in gms.aspects and not removed(gms)


@pytest.mark.parametrize("name", ["datahub-gc", "datahub-documents"])
def test_a_source_that_always_writes_is_refused_before_it_starts(recipe, gms, name):
    assert invoke("run", recipe(source(name)), "--dry-run").returncode == 2
    with pytest.raises(UsageError, match="must be that same server"):
        deliver(recipe(source(name), source("console"), datahub_api={"server": gms.url}))
    assert not gms.requests


@pytest.mark.parametrize(
    ("python", "words"), [("/no/python", "cannot run"), (COMMAND[0], "is not installed")]
)
def test_an_environment_that_cannot_serve(recipe, python, words):
    with pytest.raises(UsageError, match=words):
        deliver(recipe(source("postgres"), connector={"python": python}))
