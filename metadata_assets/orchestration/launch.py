"""Starts Dagster runs for the command line."""

import os
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import dagster as dg
import filelock

from metadata_assets.core import environment, private
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.home import home
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.results import Kind, RunReport, Window
from metadata_assets.engine import steps
from metadata_assets.engine.context import RunContext, opened
from metadata_assets.engine.verify.step import refuse_unless_verifiable
from metadata_assets.orchestration import checks, internals
from metadata_assets.orchestration.factory import graph_of, pipeline_definitions
from metadata_assets.orchestration.names import (
    FIRST_DAY_TAG,
    FOLDER_LOCK_TAG,
    FORCE_TAG,
    LAST_DAY_TAG,
    LOCATION,
    WINDOW_TAG,
    identifier,
    job_name,
)
from metadata_assets.orchestration.orphans import fail_orphans, liveness_tags
from metadata_assets.orchestration.pruning import prune
from metadata_assets.orchestration.resources import OpenedPipeline
from metadata_assets.orchestration.schedules import require_valid_schedules
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.recipe.outline import Outline

# The command line shows our own log. Dagster's is kept with the run.
_QUIET: Json = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def dagster_home() -> Path:
    if given := os.environ.get("DAGSTER_HOME"):
        if not (folder := Path(given).expanduser().resolve()).is_dir():
            raise UsageError(f"DAGSTER_HOME names {folder}, which is not a folder.")
        return folder
    settings = home() / environment.own("dagster") / "dagster.yaml"
    if not settings.exists():
        private.make_folder(settings.parent)
        draft = shutil.copy(Path(__file__).with_name(settings.name), f"{settings}.{os.getpid()}")
        Path(draft).replace(settings)
    return settings.parent


def open_instance() -> dg.DagsterInstance:
    folder = dagster_home()
    private.make_folder(home())
    # Without the lock, two processes could both try to create its tables.
    with filelock.FileLock(home() / "dagster.lock", timeout=120):
        instance = internals.instance_at(folder)
        instance.get_run_records(limit=1), instance.get_asset_keys(limit=1)
    return instance


def refresh_checks(run: RunContext) -> None:
    with open_instance() as instance:
        checks.refresh(instance, run, graph_of(run.pipeline.outline))


def materialize(
    pipeline: Pipeline,
    window: Window | None = None,
    *,
    force: bool = False,
    folder_lock: str | None = None,
) -> RunReport:
    """Runs the pipeline's job in this process, and returns the run's report.

    While `folder_lock` is held, no sensor starts a pipeline that comes after this run.
    """
    kind: Kind = "backfill" if window else "run"
    tags = _window_tag(window) | _partition_tags(pipeline.outline, window)
    tags |= {FOLDER_LOCK_TAG: folder_lock} if folder_lock else {}
    return _execute(pipeline, kind, kind, tags | ({FORCE_TAG: "true"} if force else {}), {})


def verify(pipeline: Pipeline, window: Window | None = None, **flags: bool) -> RunReport:
    """`flags` are those of `steps.verification`."""
    refuse_unless_verifiable(pipeline)
    step = steps.verification(**flags)
    ops = {identifier(pipeline.name, step.name): {"config": flags}}
    return _execute(pipeline, step.kind, "verify", _window_tag(window), ops)


def _execute(
    pipeline: Pipeline, kind: Kind, job: str, tags: Mapping[str, str], ops: Json
) -> RunReport:
    """Raises an error that no step's report holds, such as a refusal to begin."""
    outline = pipeline.outline
    # At a terminal an outage is reported at once, unless the recipe asks for retries.
    if "retries" not in outline.orchestration.model_fields_set:
        settings = outline.orchestration.model_copy(update={"retries": 0})
        outline = replace(outline, orchestration=settings)
    require_valid_schedules(outline)
    with (
        opened(pipeline) as run,
        open_instance() as instance,
        liveness_tags(run.state.store) as alive,
    ):
        fail_orphans(instance, run.state.store)
        prune(instance, [job_name(outline, job)])
        location = internals.location_tag(instance, job_name(outline, job), LOCATION)
        resource = OpenedPipeline(run)
        definitions = pipeline_definitions(graph_of(outline), dg.in_process_executor, resource)
        with internals.without_output_capture(instance) as direct, warnings.catch_warnings():
            warnings.simplefilter("ignore", dg.BetaWarning)
            resolved, run.stop_time = (
                definitions.resolve_job_def(job_name(outline, job)),
                datetime.now(UTC),
            )
            result = resolved.execute_in_process(
                _QUIET | {"ops": ops},
                direct,
                raise_on_error=False,
                run_id=run.id,
                tags={**tags, **alive, **location},
            )
        report = run.report_of(kind, run.stored_steps())
    if result.success or report.outcome != "succeeded":
        return report
    raise resource.error or PermanentError(f"Run {run.id} did not finish.")


def _window_tag(window: Window | None) -> dict[str, str]:
    return {WINDOW_TAG: "/".join(edge.isoformat() for edge in window)} if window else {}


def _partition_tags(recipe: Outline, window: Window | None) -> dict[str, str]:
    """Gives the tags that make the run materialize partitions, if the window is whole days."""
    if not window:
        return {}
    start, end = (edge.astimezone(UTC) for edge in window)
    known = recipe.orchestration.history_start <= start.date() and end <= datetime.now(UTC)
    if not known or not start.time() == end.time() == time():
        return {}
    return {
        FIRST_DAY_TAG: f"{start:%Y-%m-%d}",
        LAST_DAY_TAG: f"{end - timedelta(days=1):%Y-%m-%d}",
    }
