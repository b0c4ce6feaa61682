"""Tells from Airflow's settings whether tasks run on other machines."""

import os

from airflow.sdk import conf

# A task's container is told that its executor is the local one, and gets one of these.
_IN_OWN_CONTAINER = ("AIRFLOW_IS_K8S_EXECUTOR_POD", "AIRFLOW_IS_EXECUTOR_CONTAINER")


def remote_workers(chosen: str | None) -> str | None:
    """Names the workers of the task's executor, unless they are on the scheduler's machine.

    `chosen` is the task's own `executor`. The setting lists several, as in `a:Class,module.Class`.
    """
    if any(os.environ.get(name, "").lower() not in ("", "false") for name in _IN_OWN_CONTAINER):
        return "Airflow's task containers"
    listed = conf.get("core", "executor").split(";")[0].lstrip("=").split(",")
    aliases = dict(entry.strip().split(":", 1) for entry in listed if ":" in entry)
    executor = aliases.get(chosen, chosen) if chosen else listed[0].split(":")[-1]
    name = executor.strip().rpartition(".")[2]
    return None if name == "LocalExecutor" else f"the workers of {name}"
