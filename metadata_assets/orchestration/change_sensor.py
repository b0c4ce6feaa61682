"""What a mirror adds to Dagster: a sensor on its change log, and the events of `follow`."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import dagster as dg
import msgspec

from metadata_assets.core.errors import Error, TransientError
from metadata_assets.core.model.results import StepReport
from metadata_assets.core.timeouts import call_within
from metadata_assets.engine.context import Run, pipeline_lock
from metadata_assets.engine.days import COMPLETE
from metadata_assets.orchestration import launch, results
from metadata_assets.orchestration.names import asset_key, identifier, job_name
from metadata_assets.orchestration.orphans import is_under_way
from metadata_assets.orchestration.retry_pause import seconds_until_retry
from metadata_assets.orchestration.steps import stream_steps
from metadata_assets.orchestration.translation import Translation
from metadata_assets.recipe.loader import Outline, load, outline
from metadata_assets.state.store import StateStore

# Dagster ends a tick after 60 seconds.
ASKING_SECONDS = 40.0
RUN_TAG = "metadata_assets/changes"


class SensorCursor(msgspec.Struct):
    run: str = ""
    """The tag of the last run that was asked for."""
    asked_at: float = 0
    retries: int = 0


def definitions(outline: Outline, translation: Translation) -> dg.Definitions:
    if not any(stream.is_change_log for stream in outline.streams):
        return dg.Definitions()

    @dg.sensor(
        name=identifier(outline.name, "changes_sensor"),
        job_name=job_name(outline, "changes" if outline.verification.after_run else "run"),
        minimum_interval_seconds=outline.orchestration.sensor_interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Asks for a run when the source's change logs have unread messages.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        cursor = msgspec.json.decode(context.cursor or "{}", type=SensorCursor)
        try:
            return _request_or_skip(context, outline, cursor)
        except Error as error:
            return dg.SkipReason(f"No run is asked for. {error}")
        finally:
            context.update_cursor(msgspec.json.encode(cursor).decode())

    return dg.Definitions(sensors=[sensor])


def _request_or_skip(
    context: dg.SensorEvaluationContext, outline: Outline, cursor: SensorCursor
) -> dg.RunRequest | dg.SkipReason:
    jobs = (job_name(outline, job) for job in ("run", "changes"))
    with StateStore() as store:
        locked = pipeline_lock(store, outline.name).is_taken()
        if locked or any(is_under_way(context.instance, store, job) for job in jobs):
            return dg.SkipReason("A run, or `follow`, is under way.")
    unread = _unread_messages(outline.path)
    if unread is None:
        return dg.SkipReason("The first copy has not been made. Start it yourself.")
    if not unread:
        return dg.SkipReason("The change logs have not moved.")
    last = context.instance.get_run_records(dg.RunsFilter(tags={RUN_TAG: cursor.run}), limit=1)
    failed = last and last[0].dagster_run.is_failure_or_canceled
    # A run that delivered all but some dead letters fails too, and must not slow the mirror.
    if failed and not _caught_up_since(outline, cursor.asked_at):
        if (left := seconds_until_retry(outline, cursor.asked_at, cursor.retries)) > 0:
            return dg.SkipReason(f"The last run failed. Another is asked for in {left:.0f} s.")
        cursor.retries += 1
    else:
        cursor.retries = 0
    cursor.run, cursor.asked_at = str(time.time_ns()), time.time()
    return dg.RunRequest(cursor.run, tags={RUN_TAG: cursor.run})


def _unread_messages(recipe: Path) -> int | None:
    from metadata_assets.engine import mirror

    def ask() -> int | None:
        with StateStore() as store:
            return mirror.unread_messages(Run(load(recipe), store))

    try:
        return call_within(ASKING_SECONDS, ask)
    except TimeoutError:
        raise TransientError(f"Kafka did not answer within {ASKING_SECONDS:g} s.") from None


def _caught_up_since(outline: Outline, seconds: float) -> bool:
    from metadata_assets.engine import mirror

    with StateStore() as store:
        run = Run(load(outline.path), store)
        [stream] = [stream for stream in run.pipeline.streams if stream.is_change_log]
        moment = mirror.checkpoint_of(run, stream).caught_up_to
    return bool(moment and moment.timestamp() >= seconds)


def report_without_a_run(recipe: Path, reports: Mapping[str, StepReport]) -> None:
    """Each step's materialization and checks. A step that an error ended fails `complete`."""
    pipeline = outline(recipe)
    with launch.open_instance() as instance:
        for step in stream_steps(pipeline, by_day=False):
            if not (report := reports.get(step.name)):
                continue
            key, checks = asset_key(pipeline.name, step.name), list(step.checks)
            if report.error:
                report, checks = replace(report, failures=[report.error.message]), [COMPLETE]
            else:
                event = dg.AssetMaterialization(key, "By `follow`.", results.metadata(report))
                instance.report_runless_asset_event(event)
            for name in checks:
                result = results.check_of(name, report)
                evaluation = dg.AssetCheckEvaluation(
                    asset_key=key,
                    check_name=name,
                    passed=result.passed,
                    metadata=result.metadata,
                    severity=result.severity,
                    description=result.description,
                )
                instance.report_runless_asset_event(evaluation)
