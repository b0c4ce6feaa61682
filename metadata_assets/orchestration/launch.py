"""Starts Dagster runs, and the Dagster UI, for the command line."""

import os
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import dagster as dg
import filelock

from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.home import home
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.results import RunReport, Window
from metadata_assets.orchestration import internals, verification
from metadata_assets.orchestration.factory import pipeline_definitions
from metadata_assets.orchestration.names import (
    FIRST_DAY_TAG,
    FORCE_TAG,
    LAST_DAY_TAG,
    WINDOW_TAG,
    identifier,
    job_name,
)
from metadata_assets.orchestration.orphans import fail_orphans, liveness_tags
from metadata_assets.orchestration.pruning import prune
from metadata_assets.orchestration.schedules import require_valid_schedules
from metadata_assets.recipe.loader import Outline, Pipeline, outline
from metadata_assets.state import runs
from metadata_assets.state.store import StateStore

# The command line shows our own log. Dagster's is kept with the run.
_QUIET: Json = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def dagster_home() -> Path:
    if given := os.environ.get("DAGSTER_HOME"):
        if not (folder := Path(given).expanduser().resolve()).is_dir():
            raise UsageError(f"DAGSTER_HOME names {folder}, which is not a folder.")
        return folder
    settings = home() / "dagster" / "dagster.yaml"
    if not settings.exists():
        settings.parent.mkdir(parents=True, exist_ok=True)
        draft = shutil.copy(Path(__file__).with_name(settings.name), f"{settings}.{os.getpid()}")
        Path(draft).replace(settings)
    return settings.parent


def open_instance() -> dg.DagsterInstance:
    folder = dagster_home()
    # Without the lock, two processes could both try to create its tables.
    with filelock.FileLock(home() / "dagster.lock", timeout=120):
        instance = internals.instance_at(folder)
        instance.get_run_records(limit=1), instance.get_asset_keys(limit=1)
    return instance


def materialize(
    pipeline: Pipeline, window: Window | None = None, *, force: bool = False
) -> RunReport:
    """Run the pipeline's job in this process, and return the run's report."""
    recipe = outline(pipeline.path)
    job = job_name(recipe, "backfill" if window else "run")
    tags = _window_tag(window) | _partition_tags(recipe, window)
    return _execute(pipeline, recipe, job, tags | ({FORCE_TAG: "true"} if force else {}), {})


def verify(pipeline: Pipeline, window: Window | None = None, **flags: bool) -> RunReport:
    """`flags` are those of `verification.step.verify`."""
    recipe = outline(pipeline.path)
    ops = {identifier(recipe.name, verification.NAME): {"config": flags}}
    return _execute(pipeline, recipe, job_name(recipe, "verify"), _window_tag(window), ops)


def _execute(
    pipeline: Pipeline, recipe: Outline, job: str, tags: Mapping[str, str], ops: Json
) -> RunReport:
    # At a terminal an outage is reported at once, unless the recipe asks for retries.
    if "retries" not in recipe.orchestration.model_fields_set:
        recipe = replace(
            recipe, orchestration=recipe.orchestration.model_copy(update={"retries": 0})
        )
    require_valid_schedules(recipe)
    definitions = pipeline_definitions(recipe, dg.in_process_executor)
    with StateStore() as store, open_instance() as instance, liveness_tags(store) as liveness:
        fail_orphans(instance, store)
        prune(instance)
        with internals.without_output_capture(instance) as direct, warnings.catch_warnings():
            warnings.simplefilter("ignore", dg.BetaWarning)
            result = definitions.resolve_job_def(job).execute_in_process(
                _QUIET | {"ops": ops}, direct, raise_on_error=False, tags={**tags, **liveness}
            )
        with store.transaction() as connection:
            report = runs.report(connection, pipeline.name, result.run_id)
    if report and (result.success or report.outcome != "succeeded"):
        return report
    causes = internals.failure_messages(result)
    raise PermanentError("\n".join(causes) or f"Run {result.run_id} did not finish.")


def _window_tag(window: Window | None) -> dict[str, str]:
    return {WINDOW_TAG: "/".join(edge.isoformat() for edge in window)} if window else {}


def _partition_tags(recipe: Outline, window: Window | None) -> dict[str, str]:
    """If the window is whole days, the tags that make the run materialize those partitions."""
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
