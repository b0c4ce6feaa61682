"""The reports of past runs, with the recipes they ran."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.results import RunReport, StepReport
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import steps

KEPT_STEPS = 1000
_c = steps.c


@dataclass(frozen=True)
class RunHistory:
    """The reports of one pipeline's last steps."""

    store: StateStore
    pipeline: str

    def record(self, run: RunReport, began: datetime) -> None:
        """Stores the steps in this report, beside those that the run has stored before."""
        ours = _c.pipeline == self.pipeline
        newest = sa.select(_c.began).where(ours).order_by(_c.began.desc())
        with self.store.transaction():
            for name, step in run.steps.items():
                self.store.put(
                    steps,
                    pipeline=self.pipeline,
                    run_id=run.run_id,
                    step=name,
                    stop_time=run.stop_time.isoformat(),
                    began=began.isoformat(timespec="microseconds"),
                    recipe=json.dumps(run.recipe, default=str),
                    report=json.dumps(msgspec.to_builtins(step, enc_hook=str)),
                )
            if too_old := self.store.scalar(newest.offset(KEPT_STEPS).limit(1)):
                self.store.change(steps.delete().where(ours, _c.began <= too_old))

    def latest(self, count: int, with_any_step: Sequence[str] = ()) -> list[RunReport]:
        """Reads the last runs' reports, newest first."""
        query = sa.select(_c.run_id).where(_c.pipeline == self.pipeline).group_by(_c.run_id)
        query = query.where(_c.step.in_(with_any_step)) if with_any_step else query
        rows = self.store.rows(query.order_by(sa.func.max(_c.began).desc()).limit(count))
        return [run for (run_id,) in rows if (run := self.report(run_id))]

    def report(self, run_id: str) -> RunReport | None:
        """Reads a run's report. The run's kind is stored with its first step."""
        query = steps.select().where(_c.pipeline == self.pipeline, _c.run_id == run_id)
        if not (rows := self.store.rows(query.order_by(_c.began))):
            return None
        reports = {row.step: msgspec.convert(json.loads(row.report), StepReport) for row in rows}
        kind, stop_time = reports[rows[0].step].kind, datetime.fromisoformat(rows[0].stop_time)
        return RunReport(
            self.pipeline, run_id, kind, stop_time, reports, json.loads(rows[0].recipe)
        )
