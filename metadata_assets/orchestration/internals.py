"""Every use of Dagster's non-public API. Seen to work on Dagster 1.13.27.

Nothing here has a public counterpart.
"""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import dagster as dg
import sqlalchemy as sa
from dagster._config.field_utils import IntEnvVar as IntEnvVar
from dagster._core.definitions.reconstruct import ReconstructableJob
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetEventTagsTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.tags import REPOSITORY_LABEL_TAG
from dagster.components.utils.translation import TranslationFn as TranslationFn
from dagster.components.utils.translation import TranslationFnResolver as TranslationFnResolver

from metadata_assets.core.elapsed import seconds_since


class LastEvent(NamedTuple):
    id: int
    quiet_seconds: float
    """Since it was logged, or else since the retry that it announces was due. Negative before."""


class StartingRun(NamedTuple):
    job: str
    assets: frozenset[dg.AssetKey]
    """The assets that it selects, or whose checks it does. It is empty for a whole job."""


def starting_run() -> StartingRun | None:
    """Tells which run the definitions are being loaded for, if any.

    Dagster does not pass that on, so it is read from the caller, which is the run's job.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(job := frame.f_locals.get("self"), ReconstructableJob):
            checked = (check.asset_key for check in job.asset_check_selection or ())
            return StartingRun(job.job_name, frozenset({*(job.asset_selection or ()), *checked}))
    return None


def external_assets(specs: Sequence[dg.AssetSpec]) -> list[dg.AssetsDefinition]:
    """Dagster joins all bare specs into one definition, and copies that into every job."""
    return [dg.AssetsDefinition(specs=specs)] if specs else []


def take_job_snapshots(definitions: dg.Definitions) -> None:
    """The web server and the daemon ask at the same time, and each would have them computed."""
    for job in definitions.get_repository_def().get_all_jobs():
        job.get_job_snapshot_id()


def location_tag(instance: dg.DagsterInstance, job: str, default: str) -> dict[str, str]:
    """Gives the tag by which a job's page finds its runs, as the job's last run had it."""
    for record in instance.get_run_records(dg.RunsFilter(job_name=job), limit=1):
        if label := record.dagster_run.tags_for_storage().get(REPOSITORY_LABEL_TAG):
            return {REPOSITORY_LABEL_TAG: label}
    return {REPOSITORY_LABEL_TAG: f"__repository__@{default}"}


def instance_at(folder: Path) -> dg.DagsterInstance:
    """`DagsterInstance.get` would need DAGSTER_HOME to be set for the whole process."""
    return dg.DagsterInstance.from_config(str(folder))


def without_output_capture(instance: dg.DagsterInstance) -> dg.DagsterInstance:
    """Gives the same instance, for a run that leaves standard output and error alone.

    Dagster would send both to files, and copy those to the terminal from other processes. A step
    could then show no progress line, and Ctrl+C would print those processes' tracebacks.
    """
    manager = {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
    ref = InstanceRef.from_dir(str(folder_of(instance)), overrides={"compute_logs": manager})
    return dg.DagsterInstance.from_ref(ref)


def folder_of(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory).resolve()


def add_tags(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run_id, tags)


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """The public `delete_run` leaves the run's logs, its SQLite file and its checks' rows."""
    instance.delete_run(run_id)
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    events = instance.event_log_storage
    if isinstance(events, SqlEventLogStorage):
        checks = AssetCheckExecutionsTable
        with events.index_transaction() as connection:
            connection.execute(checks.delete().where(checks.c.run_id == run_id))
    if isinstance(events, SqliteEventLogStorage):
        for ending in ("", "-wal", "-shm"):
            Path(events.path_for_shard(run_id) + ending).unlink(missing_ok=True)


def delete_runless_events(instance: dg.DagsterInstance, kept: int) -> None:
    """Keeps an asset's newest of each type and check. Dagster can only wipe an asset whole."""
    events = instance.event_log_storage
    if not isinstance(events, SqliteEventLogStorage):
        return
    log, checks, tags = SqlEventLogStorageTable, AssetCheckExecutionsTable, AssetEventTagsTable

    def old(table: sa.Table, kind: str) -> sa.Select[tuple[int]]:
        groups = [table.c.asset_key, table.c[kind], table.c.partition]
        place = sa.func.row_number().over(partition_by=groups, order_by=table.c.id.desc())
        ranked = sa.select(table.c.id, place.label("place")).where(table.c.run_id == "").subquery()
        return sa.select(ranked.c.id).where(ranked.c.place > kept)

    old_events = old(log, "dagster_event_type")
    with events.index_transaction() as connection:
        connection.execute(tags.delete().where(tags.c.event_id.in_(old_events)))
        connection.execute(checks.delete().where(checks.c.id.in_(old(checks, "check_name"))))
        connection.execute(log.delete().where(log.c.id.in_(old_events)))
    with events.run_connection("") as connection:  # The file of no run has a copy of each.
        connection.execute(log.delete().where(log.c.id.in_(old_events)))


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


def stop_process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Ends the process that Dagster launched for the run, if there is one."""
    if run.remote_job_origin:
        with suppress(Exception):  # It may be gone already.
            instance.run_launcher.terminate(run.run_id)


def planned_steps(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dict[str, Mapping[str, str]]:
    """Lists the steps that the run executes, by name, each with its tags."""
    if not run.execution_plan_snapshot_id:
        return {}
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    return {it.key: it.tags or {} for it in plan.steps if it.key in plan.step_keys_to_execute}


def steps_of_job(instance: dg.DagsterInstance, run: dg.DagsterRun) -> set[str]:
    """Names the job's steps when the run was made, with those that a re-execution skips."""
    if not run.execution_plan_snapshot_id:
        return set()
    return {
        it.key for it in instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).steps
    }


def last_event(instance: dg.DagsterInstance, run_id: str) -> LastEvent | None:
    for record in instance.get_records_for_run(run_id, limit=1, ascending=False).records:
        event, delay = record.event_log_entry.dagster_event, None
        if event and event.is_step_up_for_retry:
            delay = event.step_retry_data.seconds_to_wait
        return LastEvent(record.storage_id, seconds_since(record.timestamp) - (delay or 0))
    return None


def reported_assets(instance: dg.DagsterInstance, run_id: str) -> set[dg.AssetKey | None]:
    """Lists the assets that the run has materialized or observed so far."""
    kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION}
    return {it.asset_key for it in instance.get_records_for_run(run_id, of_type=kinds).records}


def last_evaluation(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey
) -> dg.AssetCheckEvaluation | None:
    """Gives None if the check has never run, or its last run did not finish."""
    record = instance.get_latest_asset_check_evaluation_record(check)
    found = record.evaluation if record else None
    # Until its run evaluates it, the record holds the event that planned it.
    return found if isinstance(found, dg.AssetCheckEvaluation) else None


def code_location_name(context: dg.SensorEvaluationContext) -> str | None:
    origin = context.code_location_origin
    return origin.location_name if origin else None
