"""What a Flink recipe adds to Dagster: its jobs in the lineage graph, and a sensor."""

import math
import os
import time
from urllib.parse import urlsplit

import dagster as dg
import msgspec

from metadata_assets.core.errors import Error, TransientError, describe
from metadata_assets.core.redaction import redact
from metadata_assets.core.timeouts import call_within
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.flink import graph as flink_graph
from metadata_assets.orchestration.flink import states as flink_states
from metadata_assets.orchestration.names import UI_VARIABLE, identifier, job_name
from metadata_assets.orchestration.retry_pause import seconds_until_retry
from metadata_assets.orchestration.translation import Translation
from metadata_assets.recipe.loader import load
from metadata_assets.recipe.outline import Outline
from metadata_assets.sources.flink import job_states
from metadata_assets.sources.flink.cluster import fleet
from metadata_assets.sources.flink.config import FlinkConfig
from metadata_assets.sources.flink.snapshot import Snapshot
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

# Dagster ends a tick after 60 seconds. These two waits and FAILURES_SECONDS stay below that.
LISTING_SECONDS = 20.0
RELOAD_SECONDS = 30.0
SCAN_TAG = "metadata_assets/flink_scan"


class SensorCursor(msgspec.Struct):
    jobs: str = ""
    """A digest of the jobs and their states when the last scan was asked for."""
    scan: str = ""
    """That scan's run key. It includes the time, because Dagster ignores a key that it has seen
    before and a cluster can return to an earlier state."""
    asked_at: float = 0
    retries: int = 0
    """How often a failed scan of these jobs has been repeated."""
    graph: str = ""
    """A digest of the graph that the last reload was for."""
    shown: dict[str, flink_states.Shown] = {}
    """By the job's key."""


def definitions(outline: Outline, translation: Translation = lambda spec: spec) -> dg.Definitions:
    jobs = flink_graph.jobs_of(flink_graph.stored_scan(outline.name) or Snapshot([]))
    loaded_graph = flink_graph.digest(jobs)
    specs = flink_graph.specs(outline.name, jobs, translation)
    keys = {name: specs[flink_graph.job_key(outline.name, name)].key for name in jobs}

    @dg.sensor(
        name=identifier(outline.name, "flink_jobs_sensor"),
        job_name=job_name(outline),
        minimum_interval_seconds=outline.orchestration.sensor_interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Shows each Flink job's state, and asks for a scan when one has changed.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = msgspec.json.decode(context.cursor or "{}", type=SensorCursor)
        events: list[flink_states.Event] = []
        try:
            if scan := flink_graph.stored_scan(outline.name):
                _reload_if_graph_changed(context, cursor, scan, loaded_graph)
            scan = scan or Snapshot([])
            config = load(outline.address).recipe.source.config
            survey, states = job_states.look(config, scan, LISTING_SECONDS)
            events = flink_states.new_events(config, states, keys, cursor.shown)
            if isinstance(survey, Error):
                raise survey
            answer = _request_or_skip(context, outline, cursor, config, survey, scan)
        except Error as error:
            answer = dg.SkipReason(f"No scan is asked for. {error}")
        return dg.SensorResult(
            run_requests=[answer] if isinstance(answer, dg.RunRequest) else None,
            skip_reason=answer if isinstance(answer, dg.SkipReason) else None,
            asset_events=events,
            cursor=msgspec.json.encode(cursor).decode(),
        )

    checks = [flink_states.state_checks(outline, keys)] if keys else []
    return dg.Definitions(assets=list(specs.values()), asset_checks=checks, sensors=[sensor])


def _request_or_skip(
    context: dg.SensorEvaluationContext,
    outline: Outline,
    cursor: SensorCursor,
    config: FlinkConfig,
    survey: fleet.Survey,
    scan: Snapshot,
) -> dg.RunRequest | dg.SkipReason:
    digest = _digest(config, survey)
    # An outage may have begun and ended between two ticks, and have met only the scan.
    missed = any(
        it.has_answered and it.deployment.id in scan.unanswered for it in survey.deployments
    )
    last = _last_scan(context, cursor)
    with StateStore() as store:
        locked = PipelineState(store, outline.name).is_running
    if locked or (last and not last.is_finished):
        if digest != cursor.jobs:
            # The running scan may see this state. Scan again even if the jobs change back.
            cursor.jobs = ""
        return dg.SkipReason("A scan is under way.")
    if digest != cursor.jobs:
        cursor.retries = 0
    elif last and (missed or not last.is_success):
        if (left := seconds_until_retry(outline, cursor.asked_at, cursor.retries)) > 0:
            fault = "missed a cluster" if last.is_success else "failed"
            return dg.SkipReason(f"The last scan {fault}. It is asked for again in {left:.0f} s.")
        cursor.retries += 1
    else:
        jobs = (job for seen in survey.deployments for job in seen.jobs)
        count = sum(config.job_name_pattern.admits(job.name) for job in jobs)
        down = f" Deployments that do not answer: {n}." if (n := len(survey.unanswered)) else ""
        return dg.SkipReason(f"None of the {count} Flink jobs has changed.{down}")
    cursor.jobs, cursor.asked_at = digest, time.time()
    cursor.scan = f"{digest}-{time.time_ns()}"
    return dg.RunRequest(cursor.scan, tags={SCAN_TAG: cursor.scan})


def _last_scan(context: dg.SensorEvaluationContext, cursor: SensorCursor) -> dg.DagsterRun | None:
    if not cursor.scan:
        return None
    records = context.instance.get_run_records(dg.RunsFilter(tags={SCAN_TAG: cursor.scan}), limit=1)
    return records[0].dagster_run if records else None


def _digest(config: FlinkConfig, survey: fleet.Survey) -> str:
    """Changes with anything that a scan would publish or report."""
    admits = config.job_name_pattern.admits
    return flink_graph.digest(
        {
            seen.deployment.id: (
                seen.deployment.has_ended and seen.deployment.state,
                seen.is_unanswered,
                {job.jid: (job.state, job.start_time) for job in seen.jobs if admits(job.name)},
            )
            for seen in survey.deployments
        }
    )


def _reload_if_graph_changed(
    context: dg.SensorEvaluationContext, cursor: SensorCursor, scan: Snapshot, loaded_graph: str
) -> None:
    """Reloads the code location if the stored graph differs from the one that it has loaded."""
    graph = flink_graph.digest(flink_graph.jobs_of(scan))
    if graph in (loaded_graph, cursor.graph):
        return
    url, location = os.environ.get(UI_VARIABLE), internals.code_location_name(context)
    if not url or not location:
        context.log.warning(
            f"The Flink graph has changed. Reload the code location to see it, or set "
            f"{UI_VARIABLE} to the address of the Dagster UI to have that done."
        )
    else:
        try:
            refusal = reload_code_location(url, location)
        except Error as error:  # The next tick tries again.
            context.log.warning(f"The Flink graph has changed, and the reload failed. {error}")
            return
        if refusal:
            context.log.warning(f"The Flink graph has changed, and the reload failed. {refusal}")
    cursor.graph = graph


def reload_code_location(url: str, name: str) -> str | None:
    """Asks the Dagster UI at `url` to reload. Returns its reason, if it answers that it did not."""
    # Slow to import, and every run's process loads this module.
    from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError

    address = urlsplit(url)
    client = DagsterGraphQLClient(
        address.netloc,
        use_https=address.scheme == "https",
        path_prefix=address.path if address.netloc else "",
        timeout=math.ceil(RELOAD_SECONDS),
    )
    try:  # The client's own time-out starts again with each byte that arrives.
        outcome = call_within(RELOAD_SECONDS, lambda: client.reload_repository_location(name))
    except TimeoutError:
        raise TransientError(f"{url} did not answer within {RELOAD_SECONDS:g} s.") from None
    except DagsterGraphQLClientError as error:
        raise TransientError(f"{url}: {describe(error.__cause__ or error)}") from None
    return outcome.message and redact(outcome.message)
