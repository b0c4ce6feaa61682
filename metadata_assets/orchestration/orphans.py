"""Fails the runs whose process was killed. Dagster's default launcher would leave them running.

While a process works on a run it holds a lock, and a tag on the run names that lock.
"""

import socket
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from metadata_assets.orchestration import internals
from metadata_assets.orchestration.executors import on_celery
from metadata_assets.orchestration.names import PIPELINE_TAG
from metadata_assets.state.store import StateStore

_TAG = ".dagster/metadata_assets_lock"  # Dagster hides tags that start like this.
_UNFINISHED = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
LONGEST_SILENCE_SECONDS = 300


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
        internals.add_tags(instance, run_id, tags)
        try:
            yield
        finally:
            internals.add_tags(instance, run_id, {_TAG: "none"})


def fail_orphans(instance: dg.DagsterInstance, store: StateStore) -> int:
    failed = 0
    for run in _started_runs(instance):
        if run.tags.get(_TAG, "").startswith(_lock_scope(store)) and not _is_alive(run, store):
            # It may have ended in the ordinary way since it was listed.
            now = instance.get_run_by_id(run.run_id)
            if now and now.status in _UNFINISHED and now.tags[_TAG] == run.tags[_TAG]:
                _fail(instance, now)
                failed += 1
    return failed


def _fail(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    if on_celery():  # Its process would wait for the dead worker.
        internals.stop_process(instance, run)
    internals.fail_run(instance, run, "Its process was killed. Nothing is lost.")


def _is_alive(run: dg.DagsterRun, store: StateStore) -> bool:
    return _TAG in run.tags and store.lock(run.tags[_TAG]).is_taken()


def _lock_scope(store: StateStore) -> str:
    """Identifies where the locks are kept. A process can test only locks of its own scope."""
    place = store.place if store.shared else f"{socket.gethostname()} {store.place}"
    return f"{zlib.crc32(place.encode()):08x}"


def fail_lost_steps(instance: dg.DagsterInstance, store: StateStore, quiet_before: str) -> str:
    """Fails the runs whose Celery worker died just before or after it held the lock.

    Call it while no step waits in the queue. A run has lost its worker if it holds no lock and
    logs nothing between two calls. Returns the value to pass as `quiet_before` next time.
    """
    quiet = []
    for run in _started_runs(instance):
        steps = internals.planned_steps(instance, run).values()
        if not steps or not all(PIPELINE_TAG in tags for tags in steps) or _is_alive(run, store):
            continue
        last = internals.last_event(instance, run.run_id)
        if not last or last.quiet_seconds < 0:
            continue
        if (last_event := f"{run.run_id}/{last.id}") in quiet_before.split():
            _fail(instance, run)
        else:
            quiet.append(last_event)
    return " ".join(quiet)


def is_under_way(instance: dg.DagsterInstance, store: StateStore, job: str) -> bool:
    """Whether a run of the job is queued, working, or waiting to retry a step.

    A run that died before it took its lock looks started for ever, so it counts only for a while.
    """
    waiting = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING]
    unfinished = dg.RunsFilter(job_name=job, statuses=[*waiting, *_UNFINISHED])
    for record in instance.get_run_records(unfinished):
        run = record.dagster_run
        if run.status == dg.DagsterRunStatus.QUEUED or _is_alive(run, store):
            return True
        last = internals.last_event(instance, run.run_id)
        if last and last.quiet_seconds < LONGEST_SILENCE_SECONDS:
            return True
    return False


def _started_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    records = instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
    return [record.dagster_run for record in records]
