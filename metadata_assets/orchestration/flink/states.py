"""The state of each discovered Flink job, as an observation of its asset and as checks."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import dagster as dg
import msgspec

from metadata_assets.engine.context import RunContext
from metadata_assets.orchestration import execution, results
from metadata_assets.orchestration.names import identifier, pipeline_tags
from metadata_assets.orchestration.resources import RESOURCE
from metadata_assets.recipe.outline import Outline
from metadata_assets.sources.flink import job_states, snapshot
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.config import STARTING, STOPPED, FlinkConfig
from metadata_assets.sources.flink.job_states import GONE, UNREACHABLE, JobState

FAILURES_SECONDS = 5.0
"""How long one tick may spend on reading failures."""

_ERROR, _WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN
_FAILING = {"FAILED": _ERROR, "FAILING": _ERROR, "RESTARTING": _WARN, STARTING: _WARN}
# A running job is observed again when its duration has grown by this factor. At a fixed interval
# the observations would pile up without bound.
_DURATION_GROWTH = 1.1
_LEAST_GROWTH_MS = 60_000

Event = dg.AssetObservation | dg.AssetCheckEvaluation


class Check(NamedTuple):
    description: str
    fails_in: Mapping[str, dg.AssetCheckSeverity]


CHECKS = {
    "not_failed": Check(
        "The job's newest submission has not failed, and is not restarting.", _FAILING
    ),
    "not_stopped": Check(
        "The job was not cancelled, suspended or removed.",
        dict.fromkeys(("CANCELED", "CANCELLING", STOPPED, GONE), _WARN),
    ),
    "reachable": Check("The job's cluster answers, so its state is known.", {UNREACHABLE: _ERROR}),
}


class Shown(msgspec.Struct, array_like=True):
    """What Dagster last showed of a job."""

    version: str = ""
    """The asset's key, and the job's id, state and time of last change."""
    duration_ms: int = 0
    failure: rest.Failure | None = None
    """Kept here, since the cluster forgets a job an hour after it has ended."""


def new_events(
    config: FlinkConfig,
    states: Mapping[str, JobState],
    keys: Mapping[str, dg.AssetKey],
    shown: dict[str, Shown],
) -> list[Event]:
    """Makes events for the jobs that changed since they were last shown, and updates `shown`."""
    for name in shown.keys() - keys.keys():
        del shown[name]
    versions = {
        name: f"{keys[name].to_user_string()} {state.version}"
        for name, state in states.items()
        if name in keys
    }
    due = {
        name: states[name]
        for name, version in versions.items()
        if _is_due(shown.get(name, Shown()), version, states[name].duration_ms)
    }
    failures = job_states.last_failures(config, due, FAILURES_SECONDS)
    events: list[Event] = []
    for name, state in due.items():
        key, before = keys[name], shown.get(name, Shown())
        failure = failures.get(name) or before.failure
        shown[name] = Shown(versions[name], state.duration_ms, failure)
        events.append(dg.AssetObservation(key, state.name, metadata=_metadata(state, failure)))
        if versions[name] != before.version:
            events += [dg.AssetCheckEvaluation(**it) for it in _verdicts(key, state, failure)]
    return events


def _is_due(before: Shown, version: str, duration_ms: int) -> bool:
    grown = max(before.duration_ms * _DURATION_GROWTH, before.duration_ms + _LEAST_GROWTH_MS)
    return version != before.version or duration_ms >= grown


def state_checks(outline: Outline, keys: Mapping[str, dg.AssetKey]) -> dg.AssetChecksDefinition:
    """The sensor keeps these current. Running them asks the clusters at once."""

    @dg.multi_asset_check(
        name=identifier(outline.name, "flink_job_states"),
        specs=[
            dg.AssetCheckSpec(name, asset=key, description=check.description)
            for key in keys.values()
            for name, check in CHECKS.items()
        ],
        can_subset=True,
        op_tags=pipeline_tags(outline),
        required_resource_keys={RESOURCE},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        selected = {(it.asset_key, it.name) for it in context.selected_asset_check_keys}
        assets = {key for key, _ in selected}

        def work(run: RunContext) -> list[dg.AssetCheckResult]:
            config = run.pipeline.recipe.source.config
            scan = snapshot.load(run.state.notes, snapshot.LINEAGE) or snapshot.Snapshot([])
            _, states = job_states.look(config, scan)
            chosen = {n: states.get(n, JobState(GONE)) for n, it in keys.items() if it in assets}
            failures = job_states.last_failures(config, chosen)
            return [
                dg.AssetCheckResult(**verdict)
                for name, state in chosen.items()
                for verdict in _verdicts(keys[name], state, failures.get(name))
                if (keys[name], verdict["check_name"]) in selected
            ]

        yield from execution.execute(context.op_execution_context, outline, work)

    return check


def jobs_table(run: RunContext) -> dict[str, Any]:
    """Gives the metadata that lists what `flink_jobs` found."""
    found = snapshot.load(run.state.notes, snapshot.JOBS)
    rows = [
        {
            "job": job.key,
            "state": job.state,
            "started (UTC)": f"{_moment(job.start):%Y-%m-%d %H:%M:%S}" if job.start > 0 else "",
            "duration": _duration(int(job.properties.get("duration_ms", 0))),
            "id": job.id,
        }
        for job in sorted(found.runs if found else (), key=lambda it: it.state not in _FAILING)
    ]
    return {"dagster/row_count": len(rows)} | ({"jobs": results.table(rows)} if rows else {})


def _metadata(state: JobState, failure: rest.Failure | None) -> dict[str, Any]:
    shown: dict[str, Any] = {"state": state.name}
    if state.cause:
        shown["cause"] = state.cause
    if job := state.job:
        shown["job_id"] = job.jid
        if job.start_time > 0:
            shown["started"] = dg.MetadataValue.timestamp(_moment(job.start_time))
            shown["duration"] = _duration(job.duration)
    if failure:
        shown["last_failure"] = failure.cause
        shown["last_failure_time"] = dg.MetadataValue.timestamp(_moment(failure.time))
    return shown


def _verdicts(
    key: dg.AssetKey, state: JobState, failure: rest.Failure | None
) -> Iterator[dict[str, Any]]:
    """Yields the fields that each check's result and its evaluation have in common."""
    cause = state.cause or (failure.cause if failure and state.name in _FAILING else "")
    for name, check in CHECKS.items():
        # What is not known has not passed.
        fails_in = {UNREACHABLE: _WARN, **check.fails_in}
        yield {
            "asset_key": key,
            "check_name": name,
            "passed": state.name not in fails_in,
            "severity": fails_in.get(state.name, _ERROR),
            "description": f"{state.name}: {cause}" if cause else state.name,
            "metadata": _metadata(state, failure),
        }


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _duration(milliseconds: int) -> str:
    return str(timedelta(seconds=max(milliseconds, 0) // 1000))
