"""Deletes old runs. A run every ten minutes would otherwise add 10 GB a year."""

import math
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice

import dagster as dg

from metadata_assets.core import environment
from metadata_assets.core.errors import UsageError
from metadata_assets.core.home import home
from metadata_assets.core.model.results import StepReport
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.names import FIRST_DAY_TAG, LAST_DAY_TAG, PIPELINE_TAG

KEEP_VARIABLE = "METADATA_ASSETS_KEEP_IDLE_RUNS"
KEPT_BY_DEFAULT = 100
OTHERS_KEPT = 300
"""How many runs of one kind that were not idle our own instance keeps."""
EVENTS_KEPT = 1000
"""How many events of one type it keeps for an asset, of those that belong to no run."""
_IDLE_TAG = "metadata_assets/idle"
_STEPS_TAG = ".dagster/metadata_assets_steps"  # Dagster hides tags that start like this.
_DAY_TAGS = ("dagster/partition", FIRST_DAY_TAG, LAST_DAY_TAG)
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
# So that a sensor's tick ends in time.
_MOST_READ, _MOST_AT_ONCE, _MOST_SECONDS = 5000, 100, 20
_LATELY = timedelta(minutes=3)


def mark_if_ours(context: dg.AssetExecutionContext) -> None:
    """Notes the steps of a run that has only ours. A run with a user's steps is never pruned."""
    planned = internals.planned_steps(context.instance, context.run)
    if planned and all(PIPELINE_TAG in tags for tags in planned.values()):
        steps = f"{zlib.crc32(' '.join(sorted(planned)).encode()):08x}"
        internals.add_tags(context.instance, context.run.run_id, {_STEPS_TAG: steps})


def mark_if_idle(context: dg.AssetExecutionContext, reports: Mapping[str, StepReport]) -> None:
    """A run is idle if it has only our steps, and they copied nothing and found no fault.

    The daily assets never call this, since their runs hold the partitions' status.
    """
    planned = internals.planned_steps(context.instance, context.run)
    only_ours = len(planned) == len(reports) and all(PIPELINE_TAG in it for it in planned.values())
    written = [
        it.delivery.written + it.delivery.unconfirmed
        for it in reports.values()
        if it.delivery.opened_sink
    ]
    failed = any(report.failures for report in reports.values())
    if only_ours and written and not any(written) and not failed:
        internals.add_tags(context.instance, context.run.run_id, {_IDLE_TAG: "true"})


def prune(instance: dg.DagsterInstance, jobs: Iterable[str] | None = None) -> int:
    """Deletes the old runs of these jobs, or else of those that have run lately."""
    if not (kept := _runs_to_keep(instance)):
        return 0
    if _is_ours(instance):
        internals.delete_runless_events(instance, EVENTS_KEPT)
    if jobs is None:
        lately = dg.RunsFilter(statuses=_ENDED, updated_after=datetime.now(UTC) - _LATELY)
        jobs = {record.dagster_run.job_name for record in instance.get_run_records(lately)}
    pruned, give_up = 0, time.monotonic() + _MOST_SECONDS
    for job in jobs:
        if time.monotonic() < give_up:
            for run_id in islice(_old_runs(instance, job, kept), _MOST_AT_ONCE):
                internals.delete_run(instance, run_id)
                pruned += 1
    return pruned


def _old_runs(instance: dg.DagsterInstance, job: str, idle_kept: int) -> Iterator[str]:
    """Spares the newest runs of each kind, and so each asset's and each day's last outcome."""
    seen, ended = Counter[object](), dg.RunsFilter(job_name=job, statuses=_ENDED)
    others_kept = OTHERS_KEPT if _is_ours(instance) else math.inf
    for record in instance.get_run_records(ended, idle_kept + _MOST_READ):  # Newest first.
        run, tags = record.dagster_run, record.dagster_run.tags
        if _STEPS_TAG in tags or PIPELINE_TAG in tags:
            is_idle = _IDLE_TAG in tags and run.is_success
            kind = (tags.get(_STEPS_TAG), run.is_success, is_idle, *map(tags.get, _DAY_TAGS))
            seen[kind] += 1
            if seen[kind] > (idle_kept if is_idle else others_kept):
                yield run.run_id


def _is_ours(instance: dg.DagsterInstance) -> bool:
    return internals.folder_of(instance) == (home() / environment.own("dagster")).resolve()


def _runs_to_keep(instance: dg.DagsterInstance) -> int | None:
    """Gives None where all runs are kept."""
    given = os.environ.get(KEEP_VARIABLE, "").strip()
    if not given:
        return KEPT_BY_DEFAULT if _is_ours(instance) else None
    if given == "all":
        return None
    if not given.isdecimal() or not int(given):
        raise UsageError(f"{KEEP_VARIABLE} must be a number above 0, or `all`.")
    return int(given)
