"""The same work through each way of starting it: the command line, Python, Dagster and Airflow.

Each copies a table and then verifies it, on a small and a large one. In Dagster and Airflow the
time runs from the request until their API says that the run has succeeded. The target's database
is filled beforehand, so the copy reads it and finds that it changes nothing.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import data
from benchmarks.counting_server import counting_server
from benchmarks.measure import expect, measure, own_home, size_argument
from tests.services.airflow import Airflow
from tests.services.dagster_ui import UNFINISHED, dagster_ui, wait_until
from tests.services.mysql import mysql_server
from tests.support.pipeline import COMMAND, rest, write_recipe

SMALL = 1000
_PAUSE_SECONDS = 0.5
_RARELY = "0 0 29 2 *"  # Airflow has a DAG for verifying only if that has a schedule.
_PROGRAM = """
import sys
from metadata_assets import build_definitions
build_definitions(sys.argv[1]).resolve_job_def(sys.argv[2]).execute_in_process()
"""
_DAG_FILE = "from metadata_assets.airflow import build_dags\nbuild_dags({folder!r})\n"


def main(size):
    with mysql_server() as mysql, counting_server() as server, tempfile.TemporaryDirectory() as tmp:
        recipes, sizes = Path(tmp, "recipes"), {"small": SMALL, "large": size}
        recipes.mkdir()
        for name, rows in sizes.items():
            source, target = (data.load_table(mysql.create_database(), rows) for _ in range(2))
            verification = {"database_connection": target.database.connection, "schedule": _RARELY}
            write_recipe(recipes, source.source(), rest(server), name, verification=verification)
        for interface in (command_line, python, dagster, airflow):
            (home := Path(tmp, interface.__name__)).mkdir()
            with interface(recipes, home) as start:
                for name, rows in sizes.items():
                    copy = _seconds(start, name, "run")
                    expect(rows, server.take()["proposals"])
                    verify = _seconds(start, name, "verify")
                    print(
                        f"{interface.__name__:13}{rows:>9,} aspects: run {copy:.1f} s, "
                        f"verify {verify:.1f} s",
                        flush=True,
                    )


def _seconds(start, name, kind):
    began = time.monotonic()
    start(name, kind)
    return time.monotonic() - began


@contextmanager
def command_line(recipes, home):
    yield lambda name, kind: measure([*COMMAND, kind, recipes / f"{name}.yml"], own_home(home))


@contextmanager
def python(recipes, home):
    program = [sys.executable, "-c", _PROGRAM, recipes]
    yield lambda name, kind: measure([*program, f"{name}_{kind}"], own_home(home))


@contextmanager
def dagster(recipes, home):
    def start(name, kind):
        run = ui.launch(f"{name}_{kind}")
        wait_until(lambda: ui.status(run) not in UNFINISHED, 1800, _PAUSE_SECONDS)
        if ui.status(run) != "SUCCESS":
            raise SystemExit(f"{name}_{kind} failed in Dagster.")

    with dagster_ui(recipes, own_home(home)) as ui:
        yield start


@contextmanager
def airflow(recipes, home):
    def start(name, kind):
        if installed.trigger(f"{name}_{kind}").wait() != "success":
            raise SystemExit(f"{name}_{kind} failed in Airflow.")

    installed = Airflow(home, own_home(home))
    (installed.dags / "dags.py").write_text(_DAG_FILE.format(folder=str(recipes)))
    with installed.running():
        yield start


if __name__ == "__main__":
    main(size_argument(200_000))
