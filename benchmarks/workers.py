"""A backfill on two Celery workers, beside incremental runs and writes. One worker is killed.

The state store and Dagster's storage are on Postgres, as in deploy/dagster.yaml.
"""

import os
import shutil
import sys
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import psutil

from benchmarks.measure import measure, size_argument
from tests.services.dagster_ui import UNFINISHED, dagster_ui, wait_until
from tests.services.gms import GMS
from tests.services.mysql import mysql_server
from tests.services.postgres import postgres_server
from tests.services.process import Process, scratch
from tests.services.redis import redis_server
from tests.support.pipeline import COMMAND, rest, write_recipe
from tests.support.table import START, AspectTable, dataset, status

DAYS = 120
RECORDS_PER_SECOND = 400


def main(size):
    with ExitStack() as stack:
        services = scratch("workers"), mysql_server(), postgres_server(), redis_server(), GMS()
        folder, mysql, postgres, redis, gms = map(stack.enter_context, services)
        table = AspectTable(mysql.create_database())
        table.fill(size, step=timedelta(days=DAYS) / size)
        sink = rest(gms, max_records_per_second=RECORDS_PER_SECOND)
        monthly = {"days_per_run": 31}
        recipe = write_recipe(folder, table.source(lookback_seconds=5), sink, orchestration=monthly)
        env = _environment(folder, recipe, postgres, redis)
        follow_from = (START + timedelta(DAYS)).isoformat()
        measure([*COMMAND, "state", "reset", recipe, "--to", follow_from], env)
        ui = stack.enter_context(dagster_ui(recipe, env))
        workers = {name: stack.enter_context(_worker(folder, name, env)) for name in ("a", "b")}

        began, days = time.monotonic(), [f"{START + timedelta(n):%F}" for n in range(DAYS)]
        ui.backfill(["copy", "versioned_aspects_by_day"], days)
        follows, killed = [], None
        while ui.backfill_statuses() == ["REQUESTED"] and time.monotonic() - began < 900:
            for number in range(len(follows) % 7, size, size // 20):
                table.write(dataset(number), "status", status(time.time()))
            if not follows or ui.status(follows[-1]) not in UNFINISHED:
                follows.append(ui.launch("copy_run"))
            if not killed and len(gms.aspects) > size // 4:
                killed = _kill_one_in_a_window(ui, workers)
            time.sleep(2)
        seconds = time.monotonic() - began
        wait_until(lambda: all(run["status"] not in UNFINISHED for run in ui.runs()))
        last = ui.launch("copy_run")
        wait_until(lambda: ui.status(last) not in UNFINISHED)

        for run in ui.runs():
            print(f"  {run['jobName']:14}{run['status']:8}{_worker_of(ui, run['id'])}")
        if not killed or ui.backfill_statuses() != ["COMPLETED_SUCCESS"]:
            raise SystemExit(f"Killed: {killed}. The backfill: {ui.backfill_statuses()}.")
        if gms.aspects != table.current:
            raise SystemExit("The target differs from the source.")
        print(measure([*COMMAND, "verify", recipe], env).output)
        print(
            f"Worker {killed} was killed. The backfill of {size:,} records ended well after "
            f"{seconds:.0f} s, beside {len(follows)} incremental runs. All workers together sent "
            f"at most {_peak_rate(gms):.0f} a second, under a limit of {RECORDS_PER_SECOND}."
            f" Runs still waiting for a worker: {_waiting(ui)}."
        )


def _environment(folder, recipe, postgres, redis):
    shutil.copy(Path(__file__).parents[1] / "deploy" / "dagster.yaml", folder)
    state, dagster = (postgres.create_database().url for _ in range(2))
    return {
        "DAGSTER_HOME": str(folder),
        "DAGSTER_POSTGRES_URL": dagster,
        "METADATA_ASSETS_HOME": str(folder / "home"),
        "METADATA_ASSETS_RECIPES": str(recipe),
        "METADATA_ASSETS_STATE_URL": state,
        "METADATA_ASSETS_CELERY_BROKER": redis.url,
        "CELERY_BROKER_URL": redis.url,
        "CELERY_RESULT_BACKEND": redis.url,
    }


def _worker(folder, name, env):
    log = folder / f"worker-{name}.log"
    worker = f"worker --hostname {name}@here --concurrency 2 --disable-prefetch --loglevel info"
    command = [sys.executable, "-m", "celery", "--app", "dagster_celery.app", *worker.split()]
    return Process(
        command, log=log, ready=lambda: "ready." in log.read_text(), env=os.environ | env
    )


def _worker_of(ui, run_id):
    query = """query($id: ID!) { logsForRun(runId: $id) { ... on EventConnection { events {
        ... on EngineEvent { metadataEntries { label ... on TextMetadataEntry { text } } }
    } } } }"""
    events = ui.ask(query, id=run_id)["events"]
    entries = [entry for event in events for entry in event.get("metadataEntries", ())]
    return next((it["text"][0] for it in entries if it["label"] == "Celery worker"), None)


def _kill_one_in_a_window(ui, workers):
    for run in ui.runs():
        busy = run["status"] == "STARTED" and run["jobName"] != "copy_run"
        if busy and (name := _worker_of(ui, run["id"])):
            workers[name].kill()
            return name
    return None


def _peak_rate(gms, seconds=10):
    writes = [(request.time, len(request.proposals)) for request in gms.writes]
    sent = (sum(n for at, n in writes if start <= at < start + seconds) for start, _ in writes)
    return max(sent) / seconds


def _waiting(ui):
    time.sleep(5)
    children = psutil.Process(ui.process.pid).children(recursive=True)
    return sum("multiprocessing.spawn" in " ".join(child.cmdline()) for child in children)


if __name__ == "__main__":
    main(size_argument(20_000))
