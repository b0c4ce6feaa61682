"""Commands started as a script's `nohup ... &` starts them: with SIGINT and SIGHUP ignored."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest
from dagster_graphql import DagsterGraphQLClient

from metadata_assets.orchestration.launch import open_instance
from metadata_assets.recipe.loader import load
from tests.services.dagster_ui import wait_until
from tests.services.process import free_port, port_open
from tests.support.pipeline import COMMAND, invoke

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def in_background(*arguments, on_interrupt=signal.SIG_IGN, on_hangup=signal.SIG_IGN, **options):
    def set_signals():
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGHUP, on_hangup)

    command = [*COMMAND, *map(str, arguments)]
    with psutil.Popen(command, preexec_fn=set_signals, text=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for leftover in [*process.children(recursive=True), process]:
                    leftover.kill()


def survives_hangup(process):
    process.send_signal(signal.SIGHUP)
    time.sleep(2)
    return process.poll() is None


def wait_for_dagster(process, port):
    """Returns its processes, once the web server and the daemon have started."""
    wait_until(lambda: port_open(port), 180)
    children = process.children(recursive=True)
    assert any("daemon" in " ".join(child.cmdline()) for child in children)
    return children


def have_ended(processes):
    _, alive = psutil.wait_procs(processes, 20)
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_sigterm_stops_a_run(table, gms, copy_recipe):
    table.fill(1000)
    recipe = copy_recipe({"max_records_per_second": 5})
    with in_background("run", recipe) as process:
        wait_until(lambda: gms.writes, pause=0.1)
        assert survives_hangup(process)
        process.terminate()
        assert process.wait(30) == 1


@pytest.mark.parametrize("command", ["run", "follow"])
def test_sigterm_stops_a_command_that_is_still_reading_its_recipe(tmp_path, command):
    recipe = tmp_path / "recipe.yml"
    os.mkfifo(recipe)
    with in_background(command, recipe) as process, recipe.open("w"):
        # Python defers a signal that comes in the instant before a blocking call until its end.
        wait_until(lambda: process.status() == psutil.STATUS_SLEEPING, pause=0.01)
        process.terminate()
        assert process.wait(10) == 130


def test_sigterm_stops_follow(mirror):
    with in_background("follow", mirror.recipe, stderr=subprocess.PIPE) as process:
        assert any("Following" in line for line in process.stderr)
        assert survives_hangup(process)
        process.terminate()
        assert process.wait(30) == 0


def test_sigterm_stops_the_catalog_server(tmp_path):
    assert invoke("demo").returncode == 0
    file, port = tmp_path / ".metadata-assets" / "demo" / "catalog.duckdb", free_port()
    with in_background("catalog", "serve", "--file", file, "--port", port) as process:
        wait_until(lambda: port_open(port), pause=0.1)
        assert survives_hangup(process)
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize(
    ("command", "on_interrupt"),
    [("ui", signal.SIG_IGN), ("demo --ui", signal.SIG_IGN), ("ui", signal.SIG_DFL)],
    ids=["ui from a script", "demo from a script", "ui from a terminal"],
)
def test_dagster_survives_a_hangup_and_ends_on_sigterm(copy_recipe, command, on_interrupt):
    port, variables = free_port(), os.environ | {"METADATA_ASSETS_RECIPES": str(copy_recipe())}
    arguments = [*command.split(), "--port", port]
    with in_background(*arguments, env=variables, on_interrupt=on_interrupt) as process:
        children = wait_for_dagster(process, port)
        assert survives_hangup(process) and port_open(port)
        process.terminate()
        assert process.wait(40) == 0
        assert have_ended(children)


def test_a_run_ends_with_the_ui_that_launched_it(table, gms, copy_recipe):
    table.fill(1000)
    recipe = copy_recipe({"max_records_per_second": 5})
    port, variables = free_port(), os.environ | {"METADATA_ASSETS_RECIPES": str(recipe)}
    with in_background("ui", "--port", port, env=variables) as process:
        wait_for_dagster(process, port)
        client = DagsterGraphQLClient("127.0.0.1", port)
        run_id = client.submit_job_execution(f"{load(recipe).name}_run")
        wait_until(lambda: gms.writes, 120, pause=0.1)
        children = process.children(recursive=True)
        process.terminate()
        assert process.wait(60) == 0
        assert have_ended(children)
    with open_instance() as instance:
        assert instance.get_run_by_id(run_id).is_finished


def test_without_nohup_a_hangup_ends_dagster(copy_recipe):
    port, variables = free_port(), os.environ | {"METADATA_ASSETS_RECIPES": str(copy_recipe())}
    with in_background("ui", "--port", port, env=variables, on_hangup=signal.SIG_DFL) as process:
        children = wait_for_dagster(process, port)
        process.send_signal(signal.SIGHUP)
        assert process.wait(40) == 0
        assert have_ended(children)
