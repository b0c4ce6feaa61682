"""The sensor on a mirror's change logs."""

import time

import dagster as dg
import msgspec

from metadata_assets.core.errors import Error, TransientError
from metadata_assets.core.timeouts import call_within
from metadata_assets.engine import mirror
from metadata_assets.engine.context import opened
from metadata_assets.orchestration import checks
from metadata_assets.orchestration.factory import graph_of
from metadata_assets.orchestration.names import identifier, job_name
from metadata_assets.orchestration.orphans import is_under_way
from metadata_assets.orchestration.retry_pause import seconds_until_retry
from metadata_assets.orchestration.translation import Translation
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.outline import Outline
from metadata_assets.state.pipeline import PipelineState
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
            _refresh_checks_of_follow(context, outline, translation)
            return _request_or_skip(context, outline, cursor)
        except Error as error:
            return dg.SkipReason(f"No run is asked for. {error}")
        finally:
            context.update_cursor(msgspec.json.encode(cursor).decode())

    return dg.Definitions(sensors=[sensor])


def _refresh_checks_of_follow(
    context: dg.SensorEvaluationContext, outline: Outline, translation: Translation
) -> None:
    """A `follow` that is frozen cannot say so itself."""
    with StateStore() as store:
        is_followed = PipelineState(store, outline.name).is_followed
    if is_followed:
        with opened(outline.path) as run:
            checks.refresh(context.instance, run, graph_of(outline, translation))


def _request_or_skip(
    context: dg.SensorEvaluationContext, outline: Outline, cursor: SensorCursor
) -> dg.RunRequest | dg.SkipReason:
    jobs = (job_name(outline, job) for job in ("run", "changes"))
    with StateStore() as store:
        locked = PipelineState(store, outline.name).is_running
        if locked or any(is_under_way(context.instance, store, job) for job in jobs):
            return dg.SkipReason("A run, or `follow`, is under way.")
    unread = _unread_messages(outline.address)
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


def _unread_messages(recipe: RecipeAddress) -> int | None:
    def ask() -> int | None:
        with opened(recipe) as run:
            return mirror.unread_messages(run)

    try:
        return call_within(ASKING_SECONDS, ask)
    except TimeoutError:
        raise TransientError(f"Kafka did not answer within {ASKING_SECONDS:g} s.") from None


def _caught_up_since(outline: Outline, seconds: float) -> bool:
    with opened(outline.address) as run:
        stream = mirror.log_stream(run)
        moment = stream and run.checkpoint(stream).caught_up_to
    # A time in the future is from a clock that was ahead.
    return bool(moment and seconds <= moment.timestamp() <= time.time())
