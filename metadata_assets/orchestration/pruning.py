"""Deletes old idle runs. A run every ten minutes would otherwise add 10 GB a year."""

import os
import zlib
from collections import Counter
from collections.abc import Mapping

import dagster as dg

from metadata_assets.core.errors import UsageError
from metadata_assets.core import environment
from metadata_assets.core.home import home
from metadata_assets.core.model.results import StepReport
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.names import PIPELINE_TAG

KEEP_VARIABLE = "METADATA_ASSETS_KEEP_IDLE_RUNS"
KEPT_BY_DEFAULT = 100
_IDLE_TAG = "metadata_assets/idle"
_STEPS_TAG = ".dagster/metadata_assets_steps"  # Dagster hides tags that start like this.
_MOST_AT_ONCE = 100  # So that a sensor's tick ends in time.


def mark_if_idle(context: dg.AssetExecutionContext, reports: Mapping[str, StepReport]) -> None:
    """A run is idle if it has only our steps, and they copied nothing and found no fault.

    The daily assets never call this, so a run that holds a partition's status is never pruned.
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
        steps = f"{zlib.crc32(' '.join(sorted(planned)).encode()):08x}"
        tags = {_IDLE_TAG: "true", _STEPS_TAG: steps}
        internals.add_tags(context.instance, context.run.run_id, tags)


def prune(instance: dg.DagsterInstance) -> int:
    """Keeps the newest idle runs of each set of steps, and so each asset's last materialization."""
    if not (kept := _runs_to_keep(instance)):
        return 0
    idle = dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS], tags={_IDLE_TAG: "true"})
    seen, old = Counter[str](), list[str]()
    for record in instance.get_run_records(idle):  # Newest first.
        steps = record.dagster_run.tags.get(_STEPS_TAG)
        if steps:
            seen[steps] += 1
            old += [record.dagster_run.run_id] if seen[steps] > kept else []
    for run_id in old[-_MOST_AT_ONCE:]:
        internals.delete_run(instance, run_id)
    return len(old[-_MOST_AT_ONCE:])


def _runs_to_keep(instance: dg.DagsterInstance) -> int | None:
    """Gives None where all runs are kept."""
    given = os.environ.get(KEEP_VARIABLE, "").strip()
    if not given:
        ours = internals.folder_of(instance) == (home() / environment.own("dagster")).resolve()
        return KEPT_BY_DEFAULT if ours else None
    if given == "all":
        return None
    if not given.isdecimal() or not int(given):
        raise UsageError(f"{KEEP_VARIABLE} must be a number above 0, or `all`.")
    return int(given)
