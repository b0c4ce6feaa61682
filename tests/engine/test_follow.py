"""`follow`, in a thread and as a process."""

import json
import logging
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby

import dagster as dg
import pytest

from metadata_assets.core.errors import PermanentError
from metadata_assets.engine import follow
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery import progress
from metadata_assets.engine.status import statuses
from metadata_assets.orchestration.launch import open_instance
from metadata_assets.sources.datahub import following
from tests.services.gms import everything
from tests.services.topics import until
from tests.support.mirror import PROPERTIES, named, tags
from tests.support.pipeline import COMMAND, deliver, invoke, letters, rest, source, write_recipe
from tests.support.table import START, dataset, now, status

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(follow, "FIRST_PAUSE_SECONDS", 0.05)


@contextmanager
def followed(recipe):
    """Gives a function that waits for a condition, and the reports so far as its `reports`."""
    stop, reports = threading.Event(), []

    def work():
        with opened(recipe) as run:
            return follow.follow(run, stop, reports.append)

    def wait(condition):
        until(lambda: (ended.done() and ended.result()) or condition())

    wait.reports = reports
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(work)
        try:
            wait(lambda: reports)
            yield wait
        finally:
            stop.set()
        ended.result()


def test_it_copies_and_then_carries_every_kind_of_change(mirror, table, gms):
    for number in range(3):
        mirror.create(dataset(number), START, globalTags=tags("a"), datasetProperties=named(0))
    with followed(mirror.recipe) as wait:
        mirror.assert_equal()
        for change in (
            lambda: table.write(dataset(0), PROPERTIES, named(1)),
            lambda: table.roll_back(dataset(0), PROPERTIES),
            lambda: table.delete(dataset(1), "globalTags"),
            lambda: table.delete(dataset(2)),
            lambda: mirror.create(dataset(2)),
        ):
            change()
            wait(mirror.is_equal)
        mirror.profile(dataset(9))
        mirror.profile(dataset(0))
        wait(lambda: gms.timeseries(dataset(0), "datasetProfile"))
        mirror.create(dataset(9))
        wait(lambda: gms.timeseries(dataset(9), "datasetProfile"))
        with pytest.raises(PermanentError, match="under way"):
            deliver(mirror.recipe)
    assert [report.outcome for report in wait.reports] == ["succeeded"] * 2


def test_the_table_scan_sends_what_the_log_lost_and_nothing_else(mirror, table, gms, monkeypatch):
    monkeypatch.setattr(following, "SCAN_SECONDS", 3600)
    mirror.create(dataset(0), START)
    monkeypatch.setattr(follow, "RUN_SECONDS", 0.5)  # Each run starts with a scan.
    with followed(mirror.recipe) as wait:
        gms.requests.clear()
        table.write(dataset(0), PROPERTIES, named("announced"))
        wait(mirror.is_equal)
        with table.log.losing():
            table.write(dataset(0), "status", status("lost"))
        wait(mirror.is_equal)
        runs = len(wait.reports)
        wait(lambda: len(wait.reports) > runs + 1)
    assert [sent.aspect for sent in gms.proposals].count("status") == 1
    assert len(gms.proposals) <= 3  # The scan may come upon a row before its message does.


def test_only_the_first_copy_shows_progress(mirror, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0)
    caplog.set_level(logging.DEBUG, progress.progress_log.name)
    mirror.create(dataset(0), START)
    with followed(mirror.recipe) as wait:
        assert "records, " in caplog.text
        caplog.clear()
        mirror.create(dataset(1))
        wait(mirror.is_equal)
    assert "records, " not in caplog.text


def test_it_outlasts_an_outage_of_the_target(mirror, table, gms):
    mirror.create(dataset(0), START)
    with followed(mirror.recipe) as wait:
        with gms.faults.fail(503, times=None, when=everything):
            table.delete(dataset(0))
            mirror.create(dataset(1))
            wait(lambda: sum(report.outcome == "failed" for report in wait.reports) >= 2)
        wait(mirror.is_equal)


def test_it_outlasts_a_restart_of_the_broker(mirror, table, kafka):
    mirror.configure(kafka_connection=mirror.log.connection | {"client_timeout_seconds": 2})
    mirror.create(dataset(0), START)
    with followed(mirror.recipe) as wait:
        kafka.stop()
        wait(lambda: wait.reports[-1].outcome == "failed")
        kafka.start()
        table.delete(dataset(0))
        wait(mirror.is_equal)


def test_status_asks_for_attention_once_it_has_stopped(mirror):
    mirror.create(dataset(0), START)
    attention = lambda: statuses([mirror.recipe])[0].attention  # noqa: E731
    with followed(mirror.recipe):
        assert attention() == []
    assert attention() == ["`follow` has stopped, and nothing has run since."]
    mirror.run()
    assert attention() == []


def test_a_refused_token_ends_it(mirror, gms):
    with pytest.raises(PermanentError, match="401"), followed(mirror.recipe) as wait:
        gms.token = "another"
        mirror.create(dataset(0))
        wait(lambda: False)


def test_dead_letters_are_retried_soon(mirror, table, gms, monkeypatch):
    monkeypatch.setattr(follow, "SHORT_RUN_SECONDS", 0.2)
    with followed(mirror.recipe) as wait:
        with gms.faults.refuse(lambda proposal: proposal.aspect == PROPERTIES):
            mirror.create(dataset(0), datasetProperties=named(1))
            wait(lambda: wait.reports[-1].outcome == "incomplete")
        wait(lambda: mirror.is_equal() and not letters(mirror.recipe))


def test_changes_that_retention_took_are_found_by_comparing(mirror, table):
    for number in range(30):
        mirror.create(dataset(number), START)
    mirror.run()
    table.delete(dataset(1))
    for partition in range(mirror.changes.partitions):
        mirror.changes.delete_before(-1, partition)
    with followed(mirror.recipe) as wait:
        first = wait.reports[0]
        assert (first.outcome, "verification" in first.steps) == ("succeeded", False)
        assert "has lost changes" in first.steps["changes"].warnings[0]
        mirror.assert_equal()


@pytest.mark.parametrize("history", [False, True])
def test_without_kafka_it_polls_the_table(table, gms, copy_recipe, caplog, history):
    table.write(dataset(0), "status", status(0), at=START)
    with followed(copy_recipe(mirror=True, include_all_versions=history)) as wait:
        for number in range(1, 4):
            table.write(dataset(0), "status", status(number))
            wait(lambda: gms.aspects == table.current)
    sent = [it.value for it in gms.proposals]
    if history:  # A value that is written during a scan ends that scan, and the next one too.
        sent = [value for value, _ in groupby(sent)]
    assert sent == gms.history(dataset(0), "status") == [status(number) for number in range(4)]
    assert "deletions and rollbacks wait for" in caplog.text


def test_a_poll_does_not_hide_an_unparsable_row_from_the_checkpoint(
    table, gms, copy_recipe, monkeypatch
):
    monkeypatch.setattr(following, "SCAN_SECONDS", 0.3)
    recipe = copy_recipe(lookback_seconds=0)
    with followed(recipe) as wait:
        table.write(dataset(0), "status", "{")
        table.write(dataset(1), "status", status(1), at=(last := now()))
        shown = lambda: invoke("state", "show", recipe, "--json").stdout  # noqa: E731
        wait(lambda: last.isoformat() in shown())
    assert deliver(recipe)["outcome"] == "incomplete"


@pytest.mark.parametrize(
    ("block", "sink", "words"),
    [
        (source("file", path="a.json"), None, "only the source `datahub`"),
        (source("datahub", pull_from_datahub_api=True), None, "cannot tell what changed"),
        (source("datahub", kafka_connection={}), source("console"), "needs a checkpoint"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, gms, block, sink, words):
    recipe = write_recipe(tmp_path, block, sink or rest(gms), datahub_api={"server": gms.url})
    result = invoke("follow", recipe)
    assert (result.returncode, words in result.stderr) == (2, True)


def test_a_slow_graph_index_does_not_spoil_a_stop(mirror, table, gms):
    for number in range(4):
        mirror.create(dataset(number), START)
    command = [*COMMAND, "follow", mirror.recipe]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Following" in line for line in process.stderr)
        table.delete(dataset(0))
        until(mirror.is_equal)
        with gms.faults.hold(when=lambda request: "relationships" in request.path):
            process.terminate()
            said = process.stderr.read()
    assert process.returncode == 0, said
    assert "gone (table)" in said and "cut short" in said


def test_sigkill_loses_nothing_and_sigterm_ends_it_cleanly(mirror, table, gms):
    for number in range(4):
        mirror.create(dataset(number), START)
    command = [*COMMAND, "follow", mirror.recipe]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Following" in line for line in process.stderr)
        with gms.faults.hold(when=everything) as held:
            table.write(dataset(0), "status", status("in flight"))
            held.wait()
            process.kill()
    table.delete(dataset(0))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(mirror.is_equal)
        process.send_signal(signal.SIGTERM)
        assert "Stopped" in process.stderr.read()
    assert process.returncode == 0
    shown = json.loads(invoke("state", "show", mirror.recipe, "--json").stdout)
    assert (shown["runs"][0]["outcome"], shown["last_proof"]) == ("succeeded", None)
    with open_instance() as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["copy", "changes"]))
        assert event.asset_materialization.metadata["num_deleted_entities"].value == 1
        assert instance.get_runs() == []
    assert "Last proof: none" in invoke("state", "show", mirror.recipe).stdout
    assert invoke("verify", mirror.recipe).returncode == 0
    assert "Last proof: equal" in invoke("state", "show", mirror.recipe).stdout
