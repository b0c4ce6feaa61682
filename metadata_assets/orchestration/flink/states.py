"""The state of each discovered Flink job, as an observation of its asset and as a check."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import dagster as dg
import msgspec

from metadata_assets.core.errors import Error
from metadata_assets.core.timeouts import call_within
from metadata_assets.engine.context import RunContext
from metadata_assets.orchestration import execution, results
from metadata_assets.orchestration.names import identifier, pipeline_tags
from metadata_assets.orchestration.resources import RESOURCE
from metadata_assets.recipe.loader import Outline
from metadata_assets.sources.flink import snapshot
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.config import FlinkConfig

CHECK = "not_failed"
FAILURES_SECONDS = 5.0
"""How long one tick may spend on reading failures. The jobs that are left wait for the next."""

_SEVERITIES = {
    "FAILED": dg.AssetCheckSeverity.ERROR,
    "FAILING": dg.AssetCheckSeverity.ERROR,
    "RESTARTING": dg.AssetCheckSeverity.WARN,
}
# A running job is observed again when its duration has grown by this factor. At a fixed interval
# the observations would pile up without bound.
_DURATION_GROWTH = 1.1
_LEAST_GROWTH_MS = 60_000

Event = dg.AssetObservation | dg.AssetCheckEvaluation


class Shown(msgspec.Struct, array_like=True):
    """What Dagster last showed of a job."""

    version: str = ""
    """The asset's key, and the job's id, state and time of last change."""
    duration_ms: int = 0
    failure: rest.Failure | None = None
    """Kept here, since the cluster forgets a job an hour after it has ended."""


def new_events(
    config: FlinkConfig,
    listed: Sequence[rest.Listed],
    keys: Mapping[str, dg.AssetKey],
    shown: dict[str, Shown],
) -> list[Event]:
    """Makes events for the jobs that changed since they were last shown, and updates `shown`."""
    for name in shown.keys() - keys.keys():
        del shown[name]
    events: list[Event] = []
    deadline = time.monotonic() + FAILURES_SECONDS
    with rest.connect(config.connection, config.connection.rest_api_url) as http:
        for name, submissions in _by_name(listed, keys).items():
            job, before = submissions[-1], shown.get(name, Shown())
            key = keys[name]
            version = f"{key.to_user_string()} {job.jid} {job.state} {job.last_modification}"
            due = max(before.duration_ms * _DURATION_GROWTH, before.duration_ms + _LEAST_GROWTH_MS)
            if version == before.version and job.duration < due:
                continue
            if (left := deadline - time.monotonic()) <= 0:
                break
            try:
                failure = call_within(left, partial(_last_failure, rest.Cluster(http), submissions))
            except (Error, TimeoutError):
                failure = None  # The state is worth showing without it.
            shown[name] = Shown(version, job.duration, failure := failure or before.failure)
            events.append(dg.AssetObservation(key, job.state, metadata=_metadata(job, failure)))
            if version != before.version:
                events.append(dg.AssetCheckEvaluation(**_verdict(key, job, failure)))
    return events


def state_checks(outline: Outline, keys: Mapping[str, dg.AssetKey]) -> dg.AssetChecksDefinition:
    """The sensor keeps these current. Running them asks the cluster at once."""
    description = "The job's newest submission has not failed, and is not restarting."

    @dg.multi_asset_check(
        name=identifier(outline.name, "flink_job_states"),
        specs=[dg.AssetCheckSpec(CHECK, asset=it, description=description) for it in keys.values()],
        can_subset=True,
        op_tags=pipeline_tags(outline),
        required_resource_keys={RESOURCE},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        selected = {it.asset_key for it in context.selected_asset_check_keys}
        chosen = {name: key for name, key in keys.items() if key in selected}

        def work(run: RunContext) -> list[dg.AssetCheckResult]:
            connection = run.pipeline.recipe.source.config.connection
            with rest.connect(connection, connection.rest_api_url) as http:
                cluster = rest.Cluster(http)
                return [
                    dg.AssetCheckResult(**_verdict(keys[n], it[-1], _last_failure(cluster, it)))
                    for n, it in _by_name(cluster.jobs(), chosen).items()
                ]

        yield from execution.execute(context.op_execution_context, outline, work)

    return check


def jobs_table(run: RunContext) -> dict[str, Any]:
    """Gives the metadata that lists what `flink_jobs` found."""
    found = snapshot.load(run.state.notes, snapshot.JOBS)
    rows = [
        {
            "job": job.name,
            "state": job.state,
            "started (UTC)": f"{_moment(job.start):%Y-%m-%d %H:%M:%S}" if job.start > 0 else "",
            "duration": _duration(int(job.properties.get("duration_ms", 0))),
            "id": job.id,
        }
        for job in sorted(found.runs if found else (), key=lambda it: it.state not in _SEVERITIES)
    ]
    return {"dagster/row_count": len(rows)} | ({"jobs": results.table(rows)} if rows else {})


def _by_name(
    listed: Sequence[rest.Listed], wanted: Mapping[str, Any]
) -> dict[str, list[rest.Listed]]:
    """Groups each job's submissions, oldest first."""
    jobs: dict[str, list[rest.Listed]] = {}
    for job in listed:
        if job.name in wanted:
            jobs.setdefault(job.name, []).append(job)
    return jobs


def _last_failure(cluster: rest.Cluster, submissions: Sequence[rest.Listed]) -> rest.Failure | None:
    *earlier, newest = submissions
    failed = [job for job in earlier if job.state == "FAILED"]
    return cluster.last_failure(newest.jid) or (
        cluster.last_failure(failed[-1].jid) if failed else None
    )


def _metadata(job: rest.Listed, failure: rest.Failure | None) -> dict[str, Any]:
    shown: dict[str, Any] = {"state": job.state, "job_id": job.jid}
    if job.start_time > 0:
        shown["started"] = dg.MetadataValue.timestamp(_moment(job.start_time))
        shown["duration"] = _duration(job.duration)
    if failure:
        shown["last_failure"] = failure.cause
        shown["last_failure_time"] = dg.MetadataValue.timestamp(_moment(failure.time))
    return shown


def _verdict(key: dg.AssetKey, job: rest.Listed, failure: rest.Failure | None) -> dict[str, Any]:
    """Gives the fields that a check's result and its evaluation have in common."""
    failed = job.state in _SEVERITIES
    return {
        "asset_key": key,
        "check_name": CHECK,
        "passed": not failed,
        "severity": _SEVERITIES.get(job.state, dg.AssetCheckSeverity.ERROR),
        "description": f"{job.state}: {failure.cause}" if failed and failure else job.state,
        "metadata": _metadata(job, failure),
    }


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _duration(milliseconds: int) -> str:
    return str(timedelta(seconds=max(milliseconds, 0) // 1000))
