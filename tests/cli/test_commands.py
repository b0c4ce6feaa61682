import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest

from metadata_assets.orchestration.launch import open_instance
from tests.support.pipeline import COMMAND, deliver, invoke
from tests.support.table import dataset

pytestmark = pytest.mark.slow

DAY = timedelta(days=1)


def test_run_reports_and_appears_in_dagster(tmp_path, table, gms, copy_recipe):
    table.fill(3)
    result = invoke("run", copy_recipe(), "--report-to", file := tmp_path / "out" / "report.json")
    assert (result.returncode, result.stderr) == (0, "")
    assert f"Stored 3 records in {gms.url}." in result.stdout
    report = json.loads(file.read_text())
    assert report["steps"]["versioned_aspects"]["source"]["num_database_aspects_ingested"] == 3
    with open_instance() as instance:
        record = instance.get_run_record_by_id(report["run_id"])
    assert record.dagster_run.is_success


@pytest.mark.parametrize(
    ("start", "end", "copied", "days"),
    [
        ("2024-01-02", "2024-01-04", {2, 3, 4, 5}, {"2024-01-02", "2024-01-03"}),
        ("2024-01-02T13:00+01:00", "2024-01-03 06:00", {3, 4}, set()),
    ],
)
def test_a_window(table, gms, copy_recipe, start, end, copied, days):
    table.fill(9, step=DAY / 2)
    assert invoke("run", copy_recipe(), "--from", start, "--to", end).returncode == 0
    assert {urn for urn, _ in gms.aspects} == set(map(dataset, copied))
    with open_instance() as instance:
        [key] = instance.all_asset_keys()
        assert instance.get_materialized_partitions(key) == days


def test_an_outage_exits_1_with_its_cause_and_no_traceback(table, gms, copy_recipe):
    recipe = copy_recipe()
    gms.stop()
    result = invoke("run", recipe)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"Cannot reach {gms.url}" in result.stderr
    assert "Traceback" in invoke("run", recipe, "--debug").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--from", "2024-01-01"], "both --from and --to"),
        (["--from", "2024-01-02", "--to", "2024-01-02"], "before --to"),
        (["--from", "01/02/2024", "--to", "2024-03-01"], "2025-03-01"),
        (["--report-to", "/"], "cannot write"),
        (["--dry"], "--dry-run"),
    ],
)
def test_a_wrong_command_exits_2_and_sends_nothing(table, gms, copy_recipe, arguments, words):
    result = invoke("run", copy_recipe(), *arguments)
    assert (result.returncode, gms.requests) == (2, [])
    assert words in result.stderr


def test_a_dry_run_counts_what_is_due_and_leaves_no_trace(table, gms, copy_recipe):
    table.fill(3, step=DAY)
    recipe = copy_recipe()
    assert "A run would send 3 records:\n  3  status\n" in invoke("run", recipe, "--dry-run").stdout
    state = json.loads(invoke("state", "show", recipe, "--json").stdout)
    assert (gms.requests, state["checkpoints"], state["runs"]) == ([], [], [])
    deliver(recipe)
    assert "A run would send 0 records." in invoke("run", recipe, "--dry-run").stdout


def test_state_reset(table, gms, copy_recipe):
    table.fill(5, step=DAY)
    deliver(recipe := copy_recipe())
    for arguments, due in ([], 5), (["--to", "2024-01-04"], 2):
        assert invoke("state", "reset", recipe, *arguments).returncode == 0
        assert deliver(recipe)["steps"]["versioned_aspects"]["sink"]["total_records_written"] == due
    assert invoke("state", "reset", recipe, "--to", "2999-01-01").returncode == 2


def test_terminal_escapes_in_metadata_are_shown_not_obeyed(table, gms, copy_recipe):
    table.write("urn:li:tag:\x1b[2J" + "x" * 300, "status", {})
    gms.faults.refuse(lambda _: True)
    deliver(recipe := copy_recipe())
    assert "urn:li:tag:\\u001b[2J" + "x" * 300 in invoke("dead-letters", "list", recipe).stdout


def test_no_secret_is_printed_or_stored(tmp_path, table, gms, copy_recipe, monkeypatch):
    secrets = ["literal-t0ken-value", "variable-header-value", "literal-db-p@ssword"]
    monkeypatch.setenv("SOME_VARIABLE", secrets[1])
    table.fill(2)
    database = {"sqlalchemy_uri": f"mysql+pymysql://user:{secrets[2]}@127.0.0.1:{gms.port}/db"}
    monkeypatch.setattr("metadata_assets.clients.database.CONNECT_TIMEOUT_SECONDS", 0.1)
    recipe = copy_recipe(
        {"token": secrets[0], "extra_headers": {"X-Key": "${SOME_VARIABLE}"}},
        top={"verification": {"database_connection": database}},
    )
    echo = f"Bearer {' and '.join(secrets)} may not"
    gms.faults.refuse(lambda proposal: proposal.urn == dataset(1), 422, echo)
    results = [invoke("run", recipe, "--debug", "--report-to", tmp_path / "report.json")]
    gms.faults.fail(404, times=None, message=echo)
    commands = [("run", "--debug"), ("check",), ("state", "show"), ("dead-letters", "list")]
    results += [invoke(*command, recipe) for command in commands]
    files = [*Path(os.environ["METADATA_ASSETS_HOME"]).rglob("*"), tmp_path / "report.json"]
    everything = "".join(result.stdout + result.stderr for result in results)
    everything += "".join(file.read_text("latin-1") for file in files if file.is_file())
    assert "Bearer *** and *** and *** may not" in everything
    assert [secret for secret in secrets if secret in everything] == []


def test_a_terminal_shows_progress_and_ctrl_c_prints_no_traceback(table, copy_recipe):
    table.fill(300)
    recipe = copy_recipe({"max_records_per_second": 5})
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "run", recipe],
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while b" a second" not in shown:
            shown += os.read(screen, 4096)
        os.killpg(process.pid, signal.SIGINT)
        with suppress(OSError):  # Linux's way to say that the other end has closed.
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert b"\r\x1b[Kversioned_aspects: " in shown
    assert (process.returncode, b"Traceback" in shown) == (1, False)
    assert b"It was stopped." in shown


def test_help_imports_nothing_heavy():
    code = "import sys, metadata_assets.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dagster", "duckdb", "pandas", "pydantic", "sqlalchemy"} & set(loaded)


def test_the_demo_tells_its_story_in_a_screenful(tmp_path):
    result = invoke("demo")
    assert result.returncode == 0
    nothing, gone, dropped = result.stderr.split("Warning: Breaking changes: 1.\n")
    assert (nothing, gone) == ("", "  `shop.tmp_export` gone (table)\n")
    assert dropped.startswith("  `shop.orders.amount` dropped\n")
    assert "reaches the job `publish-orders`" in dropped
    assert "The target is equal to the source.\n" in result.stdout
    assert "Read 2 Flink jobs.\nTraced 3 inputs, 2 outputs and 7 column links.\n" in result.stdout
    assert "Read 2,528 aspects and 1,080 timeseries values." in result.stdout
    assert (result.stdout + result.stderr).count("\n") < 30
    catalog = tmp_path / ".metadata-assets" / "demo" / "catalog.duckdb"
    assert "shop.orders" in invoke("catalog", "search", "orders", "--file", catalog).stdout
    history = invoke("catalog", "history", "shop.orders", "--column", "amount", "--file", catalog)
    assert re.findall(r"(\w+) fields", history.stdout) == ["added", "removed", "added"]
    assert "Read 1 deletion of an entity." in result.stdout
    assert "shop.tmp_export" not in invoke("catalog", "search", "export", "--file", catalog).stdout


def test_the_demo_tells_the_same_story_a_second_time():
    first, second = invoke("demo"), invoke("demo")
    assert (first.returncode, second.returncode) == (0, 0)
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr)
