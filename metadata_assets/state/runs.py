"""The reports of past runs, with the recipes they ran."""

import json
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.model.aspects import Json
from metadata_assets.state.store import put
from metadata_assets.state.tables import steps

KEPT_STEPS = 1000
OUTCOMES = ("succeeded", "incomplete", "unfinished", "failed")
"""From best to worst. A step is unfinished while it runs, and stays so if it is killed."""


class Step(NamedTuple):
    pipeline: str
    run_id: str
    name: str
    stop_time: datetime
    began: datetime


def record(connection: sa.Connection, step: Step, recipe: Json, report: Json) -> None:
    put(
        connection,
        steps,
        pipeline=step.pipeline,
        run_id=step.run_id,
        step=step.name,
        stop_time=step.stop_time.isoformat(),
        began=step.began.isoformat(timespec="microseconds"),
        recipe=json.dumps(recipe, default=str),
        report=json.dumps(report, default=str),
    )
    ours = steps.c.pipeline == step.pipeline
    newest = sa.select(steps.c.began).where(ours).order_by(steps.c.began.desc())
    if too_old := connection.scalar(newest.offset(KEPT_STEPS).limit(1)):
        connection.execute(steps.delete().where(ours, steps.c.began <= too_old))


def latest(connection: sa.Connection, pipeline: str, count: int) -> list[Json]:
    """The last runs' reports, newest first."""
    query = sa.select(steps.c.run_id).where(steps.c.pipeline == pipeline).group_by(steps.c.run_id)
    run_ids = connection.scalars(query.order_by(sa.func.max(steps.c.began).desc()).limit(count))
    return [run for run_id in run_ids.all() if (run := report(connection, pipeline, run_id))]


def report(connection: sa.Connection, pipeline: str, run_id: str) -> Json | None:
    query = steps.select().where(steps.c.pipeline == pipeline, steps.c.run_id == run_id)
    rows = connection.execute(query.order_by(steps.c.began)).all()
    if not rows:
        return None
    reports = {row.step: json.loads(row.report) for row in rows}
    return summary(pipeline, run_id, rows[0].stop_time, reports, json.loads(rows[0].recipe))


def summary(pipeline: str, run_id: str, stop_time: str, reports: Json, recipe: Json) -> Json:
    """A run's report, as `--report-to` writes it."""
    outcomes = [step["outcome"] for step in reports.values()]
    return {
        "pipeline": pipeline,
        "run_id": run_id,
        "stop_time": stop_time,
        "outcome": max(outcomes, key=OUTCOMES.index, default=OUTCOMES[0]),
        "steps": reports,
        "recipe": recipe,
    }
