"""The reports of past runs, with the recipes they ran."""

import json
from dataclasses import asdict
from datetime import datetime

import sqlalchemy as sa

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import FailedCheck
from metadata_assets.core.model.results import RunReport, StepError, StepReport, Timing, Window
from metadata_assets.state.store import put
from metadata_assets.state.tables import steps

KEPT_STEPS = 1000


def record(connection: sa.Connection, run: RunReport, began: datetime) -> None:
    """Store the steps in this report, beside those that the run has stored before."""
    for name, step in run.steps.items():
        put(
            connection,
            steps,
            pipeline=run.pipeline,
            run_id=run.run_id,
            step=name,
            stop_time=run.stop_time.isoformat(),
            began=began.isoformat(timespec="microseconds"),
            recipe=json.dumps(run.recipe, default=str),
            report=json.dumps(_to_stored(step), default=str),
        )
    ours = steps.c.pipeline == run.pipeline
    newest = sa.select(steps.c.began).where(ours).order_by(steps.c.began.desc())
    if too_old := connection.scalar(newest.offset(KEPT_STEPS).limit(1)):
        connection.execute(steps.delete().where(ours, steps.c.began <= too_old))


def latest(connection: sa.Connection, pipeline: str, count: int) -> list[RunReport]:
    """The last runs' reports, newest first."""
    query = sa.select(steps.c.run_id).where(steps.c.pipeline == pipeline).group_by(steps.c.run_id)
    run_ids = connection.scalars(query.order_by(sa.func.max(steps.c.began).desc()).limit(count))
    return [run for run_id in run_ids.all() if (run := report(connection, pipeline, run_id))]


def report(connection: sa.Connection, pipeline: str, run_id: str) -> RunReport | None:
    query = steps.select().where(steps.c.pipeline == pipeline, steps.c.run_id == run_id)
    rows = connection.execute(query.order_by(steps.c.began)).all()
    if not rows:
        return None
    reports = {row.step: _from_stored(json.loads(row.report)) for row in rows}
    stop_time = datetime.fromisoformat(rows[0].stop_time)
    return RunReport(pipeline, run_id, stop_time, reports, json.loads(rows[0].recipe))


def _to_stored(step: StepReport) -> Json:
    """The public form, and the two fields that it leaves out."""
    return step.to_json() | {
        "error_kind": step.error and step.error.kind,
        "failed_checks": {name: asdict(check) for name, check in step.failed_checks.items()},
    }


def _from_stored(stored: Json) -> StepReport:
    """The first release stored only the public form."""
    error = timing = None
    if "error" in stored:
        implied_kind = "usage" if "wrong_recipe" in stored else "permanent"
        error = StepError(stored.get("error_kind", implied_kind), stored["error"])
    if "stop_time" in stored:
        edges = [datetime.fromisoformat(edge) for edge in stored.get("window", ())]
        stop_time = datetime.fromisoformat(stored["stop_time"])
        timing = Timing(stop_time, stored["seconds"], Window(*edges) if edges else None)
    return StepReport(
        stored["outcome"],
        stored["source"],
        stored["sink"],
        stored["warnings"],
        stored["failures"],
        {name: FailedCheck(**check) for name, check in stored.get("failed_checks", {}).items()},
        error,
        timing,
    )
