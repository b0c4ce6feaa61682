"""Fails the runs whose process was killed. Dagster's default launcher would leave them running.

While a process works on a run it holds a lock, and a tag on the run names that lock.
"""

import os
import socket
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from metadata_assets.orchestration.executors import BROKER_VARIABLE
from metadata_assets.state.store import StateStore

_TAG = ".dagster/metadata_assets_lock"  # Dagster hides tags that start like this.
_UNFINISHED = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@contextmanager
def life_tags(store: StateStore) -> Iterator[dict[str, str]]:
    """For a run that this process starts and ends itself."""
    name = f"{_reach(store)} {uuid.uuid4()}"
    with store.lock(name).held(0):
        yield {_TAG: name}


@contextmanager
def signs_of_life(instance: dg.DagsterInstance, run_id: str, store: StateStore) -> Iterator[None]:
    """For the part of a run that this process works on."""
    run = instance.get_run_by_id(run_id)
    if not run or _is_alive(run, store):
        yield
        return
    with life_tags(store) as tags:
        instance.add_run_tags(run_id, tags)
        try:
            yield
        finally:
            instance.add_run_tags(run_id, {_TAG: "none"})


def fail_orphans(instance: dg.DagsterInstance, store: StateStore) -> int:
    failed = 0
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if run.tags.get(_TAG, "").startswith(_reach(store)) and not _is_alive(run, store):
            # It may have ended in the ordinary way since it was listed.
            now = instance.get_run_by_id(run.run_id)
            if now and now.status in _UNFINISHED and now.tags[_TAG] == run.tags[_TAG]:
                _stop_waiting_for_worker(instance, now)
                instance.report_run_failed(now, "Its process was killed. Nothing is lost.")
                failed += 1
    return failed


def _stop_waiting_for_worker(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Celery's executor would wait for ever for the result of a worker that is gone."""
    if os.environ.get(BROKER_VARIABLE) and run.remote_job_origin:
        with suppress(Exception):  # The run's own process may be gone too.
            instance.run_launcher.terminate(run.run_id)


def _is_alive(run: dg.DagsterRun, store: StateStore) -> bool:
    return _TAG in run.tags and store.lock(run.tags[_TAG]).is_taken()


def _reach(store: StateStore) -> str:
    """Only a process that sees the same locks can tell that one is free."""
    place = store.place if store.shared else f"{socket.gethostname()} {store.place}"
    return f"{zlib.crc32(place.encode()):08x}"


@dg.sensor(
    name="metadata_assets_orphans",
    description="Marks a run failed once its process has been killed, so that it blocks nothing.",
    minimum_interval_seconds=60,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def orphan_sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    with StateStore() as store:
        return dg.SkipReason(f"Killed runs marked failed: {fail_orphans(context.instance, store)}.")
