"""What a run needs if its steps may run on several machines."""

from metadata_assets.core.errors import UsageError
from metadata_assets.engine.context import RunContext
from metadata_assets.state.store import URL_VARIABLE


def require_shared_sink_and_state(run: RunContext, workers: str) -> None:
    """`workers` names the machines, as in `Celery workers`."""
    sink = run.pipeline.recipe.sink
    if sink.plugin.local:
        raise UsageError(
            f"The sink {sink.type} writes to one machine's disk, so it cannot run on {workers}. "
            "Use `metadata-assets run`, or an executor that stays on one machine."
        )
    if not run.state.store.shared:
        raise UsageError(
            f"State in SQLite would be lost on {workers}, which must share their state. "
            f"Set {URL_VARIABLE} to Postgres."
        )


def require_report_of(run: RunContext, run_id: str) -> None:
    """Refuses a store that lacks the run in which the step before is known to have ended."""
    if not run.state.runs.report(run_id):
        raise UsageError(
            f"{run.state.store.place} has no report of the step before this one, so that step had "
            f"another store. Set {URL_VARIABLE} to one Postgres database on every machine. If the "
            "report has only expired, start a new run."
        )
