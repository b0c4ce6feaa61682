"""What a Flink recipe adds to Dagster: its jobs in the lineage graph, and a sensor."""

import os
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import dagster as dg
import msgspec

from metadata_assets.clients.http import Endpoint, Http
from metadata_assets.common.errors import Error, TransientError
from metadata_assets.delivery.run import pipeline_lock
from metadata_assets.orchestration import flink_graph
from metadata_assets.orchestration.factory import job_name
from metadata_assets.orchestration.names import UI_VARIABLE, identifier
from metadata_assets.recipe.loader import Outline, load
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.state.store import StateStore

# Dagster ends a tick after 60 seconds. These two waits together stay below that.
LISTING_SECONDS = 20.0
RELOAD_SECONDS = 30.0
MAX_RETRY_PAUSE_SECONDS = 3600
SCAN_TAG = "metadata_assets/flink_scan"

_RELOAD = """mutation($name: String!) {
  reloadRepositoryLocation(repositoryLocationName: $name) { __typename }
}"""


class Cursor(msgspec.Struct):
    jobs: str = ""
    """A digest of the jobs and their states when the last scan was asked for."""
    scan: str = ""
    """That scan's run key. Dagster takes a key once, and a cluster can return to an old state."""
    asked_at: float = 0
    retries: int = 0
    graph: str = ""
    """A digest of the graph that the last reload was for."""


def definitions(outline: Outline) -> dg.Definitions:
    jobs = flink_graph.stored_jobs(outline.name) or {}
    drawn = flink_graph.digest(jobs)

    @dg.sensor(
        name=identifier(outline.name, "flink_jobs_sensor"),
        job_name=job_name(outline),
        minimum_interval_seconds=outline.orchestration.sensor_interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Asks for a scan when a Flink job appears, changes state or disappears.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        cursor = msgspec.json.decode(context.cursor or "{}", type=Cursor)
        try:
            _redraw(context, outline, cursor, drawn)
            return _decide(context, outline, cursor)
        except Error as error:
            return dg.SkipReason(f"No scan is asked for. {error}")
        finally:
            context.update_cursor(msgspec.json.encode(cursor).decode())

    return dg.Definitions(assets=flink_graph.specs(outline.name, jobs), sensors=[sensor])


def _decide(
    context: dg.SensorEvaluationContext, outline: Outline, cursor: Cursor
) -> dg.RunRequest | dg.SkipReason:
    states = _job_states(outline.path)
    seen = flink_graph.digest(states)
    last = _last_scan(context, cursor)
    with StateStore() as store:
        busy = pipeline_lock(store, outline.name).is_taken()
    if busy or (last and not last.is_finished):
        if seen != cursor.jobs:  # That scan may catch a state that is gone by the next tick.
            cursor.jobs = ""
        return dg.SkipReason("A scan is under way.")
    if seen != cursor.jobs:
        cursor.retries = 0
    elif last and not last.is_success:
        interval = outline.orchestration.sensor_interval_seconds
        pause = min(interval * (2**cursor.retries - 1), MAX_RETRY_PAUSE_SECONDS)
        if (left := cursor.asked_at + pause - time.time()) > 0:
            return dg.SkipReason(f"The last scan failed. It is asked for again in {left:.0f} s.")
        cursor.retries += 1
    else:
        return dg.SkipReason(f"None of the {len(states)} Flink jobs has changed.")
    cursor.jobs, cursor.asked_at = seen, time.time()
    cursor.scan = f"{seen}-{time.time_ns()}"
    return dg.RunRequest(cursor.scan, tags={SCAN_TAG: cursor.scan})


def _last_scan(context: dg.SensorEvaluationContext, cursor: Cursor) -> dg.DagsterRun | None:
    if not cursor.scan:
        return None
    runs = context.instance.get_runs(dg.RunsFilter(tags={SCAN_TAG: cursor.scan}), limit=1)
    return runs[0] if runs else None


def _job_states(recipe: Path) -> dict[str, str]:
    config = load(recipe).recipe.source.config
    answer: Future[list[rest.Listed]] = Future()

    def ask() -> None:
        try:
            with rest.connect(config.connection, config.connection.rest_api_url) as http:
                answer.set_result(rest.Cluster(http).jobs())
        except Exception as error:
            answer.set_exception(error)

    # In a thread, because a socket's time-out does not bound retries or an answer that trickles.
    threading.Thread(target=ask, daemon=True).start()
    try:
        jobs = answer.result(LISTING_SECONDS)
    except TimeoutError:
        raise TransientError(f"Flink did not list its jobs in {LISTING_SECONDS:g} s.") from None
    return {job.jid: job.state for job in jobs if config.job_name_pattern.admits(job.name)}


def _redraw(
    context: dg.SensorEvaluationContext, outline: Outline, cursor: Cursor, drawn: str
) -> None:
    """Has the code location reloaded, if the stored graph is not the one that it shows."""
    jobs = flink_graph.stored_jobs(outline.name)
    graph = flink_graph.digest(jobs)
    if jobs is None or graph in (drawn, cursor.graph):
        return
    url, location = os.environ.get(UI_VARIABLE), context.code_location_origin
    if not url or not location:
        context.log.warning(
            f"The Flink graph has changed. Reload the code location to see it, or set "
            f"{UI_VARIABLE} to the address of the Dagster UI to have that done."
        )
    else:
        request = {"query": _RELOAD, "variables": {"name": location.location_name}}
        try:
            with Http(Endpoint(url, timeout=RELOAD_SECONDS, attempts=1)) as http:
                http.json("POST", "/graphql", request)
        except Error as error:
            context.log.warning(f"The Flink graph has changed, and the reload failed. {error}")
            return
    cursor.graph = graph
