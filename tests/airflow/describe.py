"""Run by Airflow's Python: prints what parsing a DAG file gives, and what it does."""

import json
import os
import sys
from datetime import UTC

import pendulum
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction

calls = []
sys.addaudithook(
    lambda event, arguments: (
        event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen")
        and calls.append(repr(arguments))
    )
)
bag = DagBag(sys.argv[1])


def described(dag):
    timetable, tick = coerce_to_core_timetable(dag.timetable), None
    if timetable.periodic or hasattr(timetable, "timetable"):
        since = TimeRestriction(pendulum.datetime(2024, 7, 1), None, catchup=True)
        first = timetable.next_dagrun_info(last_automated_data_interval=None, restriction=since)
        tick = f"{first.run_after.astimezone(UTC):%m-%d %H:%M}"
    assets = getattr(dag.timetable, "asset_condition", None)
    return {
        "tasks": {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
        "first_tick": tick,
        "after": sorted(asset.name for asset in getattr(assets, "objects", ())),
        "batches": getattr(dag.timetable, "batch_asset_events", True),
        "outlets": {task.task_id: it.name for task in dag.tasks for it in task.outlets},
        "tags": sorted(dag.tags),
        "doc": dag.doc_md,
        **{key: getattr(dag.tasks[0], key) for key in ("owner", "retries", "pool")},
        **{key: getattr(dag, key) for key in ("catchup", "is_paused_upon_creation")},
    }


def workers(setting, chosen):
    from metadata_assets.airflow.executors import remote_workers

    os.environ["AIRFLOW__CORE__EXECUTOR"] = setting
    return remote_workers(chosen)


found = {
    "errors": bag.import_errors,
    "dags": {name: described(dag) for name, dag in bag.dags.items()},
    "calls": calls,
    "modules": sorted({name.partition(".")[0] for name in sys.modules}),
    "workers": [workers(*case) for case in json.loads(sys.argv[2])],
}
print(f"\n{json.dumps(found)}")
