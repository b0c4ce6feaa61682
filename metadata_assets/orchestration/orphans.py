"""Fails the runs whose process was killed. Dagster's default launcher would leave them running.

While a process works on a run it holds a lock, and a tag on the run names that lock.
"""

import socket
import time
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from metadata_assets.orchestration.executors import on_celery, queue_is_empty
from metadata_assets.state.store import StateStore

_TAG = ".dagster/metadata_assets_lock"  # Dagster hides tags that start like this.
_UNFINISHED = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@contextmanager
def liveness_tags(store: StateStore) -> Iterator[dict[str, str]]:
    """Hold a new lock, and yield the run tags that name it."""
    name = f"{_lock_scope(store)} {uuid.uuid4()}"
    with store.lock(name).held(0):
        yield {_TAG: name}


@contextmanager
def marked_alive(instance: dg.DagsterInstance, run_id: str, store: StateStore) -> Iterator[None]:
    """Hold a lock for a run while this process works on it, unless one is held already."""
    run = instance.get_run_by_id(run_id)
    if not run or _is_alive(run, store):
        yield
        return
    with liveness_tags(store) as tags:
        instance.add_run_tags(run_id, tags)
        try:
            yield
        finally:
            instance.add_run_tags(run_id, {_TAG: "none"})


def fail_orphans(instance: dg.DagsterInstance, store: StateStore) -> int:
    failed = 0
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if run.tags.get(_TAG, "").startswith(_lock_scope(store)) and not _is_alive(run, store):
            # It may have ended in the ordinary way since it was listed.
            now = instance.get_run_by_id(run.run_id)
            if now and now.status in _UNFINISHED and now.tags[_TAG] == run.tags[_TAG]:
                _fail(instance, now)
                failed += 1
    return failed


def _fail(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    if on_celery() and run.remote_job_origin:  # Its process would wait for the dead worker.
        with suppress(Exception):  # The run's own process may be gone too.
            instance.run_launcher.terminate(run.run_id)
    instance.report_run_failed(run, "Its process was killed. Nothing is lost.")


def _is_alive(run: dg.DagsterRun, store: StateStore) -> bool:
    return _TAG in run.tags and store.lock(run.tags[_TAG]).is_taken()


def _lock_scope(store: StateStore) -> str:
    """Identifies where the locks are kept. A process can test only locks of its own scope."""
    place = store.place if store.shared else f"{socket.gethostname()} {store.place}"
    return f"{zlib.crc32(place.encode()):08x}"


def fail_lost_steps(
    instance: dg.DagsterInstance, store: StateStore, our_steps: Collection[str], quiet_before: str
) -> str:
    """Fails the runs whose Celery worker died just before or after it held the lock.

    Call it while no step waits in the queue. A run has lost its worker if it holds no lock and
    logs nothing between two calls. Returns the value to pass as `quiet_before` next time.
    """
    quiet = []
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        plan = run.execution_plan_snapshot_id
        steps = plan and instance.get_execution_plan_snapshot(plan).step_keys_to_execute
        if not steps or not set(steps) <= set(our_steps) or _is_alive(run, store):
            continue
        [last] = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        if time.time() < last.timestamp + _retry_delay(last.event_log_entry.dagster_event):
            continue
        if (last_event := f"{run.run_id}/{last.storage_id}") in quiet_before.split():
            _fail(instance, run)
        else:
            quiet.append(last_event)
    return " ".join(quiet)


def _retry_delay(event: dg.DagsterEvent | None) -> float:
    return (
        (event.step_retry_data.seconds_to_wait or 0) if event and event.is_step_up_for_retry else 0
    )


def orphan_sensor(steps: Collection[str]) -> dg.SensorDefinition:
    @dg.sensor(
        name="metadata_assets_orphans",
        description="Marks a run failed once its process is killed, so that it blocks nothing.",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        with StateStore() as store:
            failed, quiet = fail_orphans(context.instance, store), ""
            if on_celery() and queue_is_empty():
                quiet = fail_lost_steps(context.instance, store, steps, context.cursor or "")
        context.update_cursor(quiet)
        return dg.SkipReason(f"Killed runs marked failed: {failed}.")

    return sensor
