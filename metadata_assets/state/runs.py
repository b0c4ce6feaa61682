"""The reports of past runs, with the recipes they ran."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.results import RunReport, StepReport
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import changing_runs, steps

KEPT_STEPS = 1000
_KEPT_LAST_WORDS = 100
_c = steps.c


class StoredStep(NamedTuple):
    seq: int
    run_id: str
    stop_time: datetime
    began: datetime
    report: StepReport


@dataclass(frozen=True)
class RunHistory:
    """The reports of one pipeline's last steps, in the order in which they began.

    That order is a count, since a clock may be wrong.
    """

    store: StateStore
    pipeline: str
    scope: str = ""
    """The source and target whose runs are written and listed. Without it, all are listed."""

    @property
    def _in_scope(self) -> sa.ColumnElement[bool]:
        """A step that an earlier format stored has no scope, and counts for each."""
        ours = _c.pipeline == self.pipeline
        return sa.and_(ours, _c.scope.in_([self.scope, ""])) if self.scope else ours

    def record(self, run: RunReport, began: datetime) -> None:
        """Stores the steps in this report, beside those that the run has stored before."""
        ours, start = _c.pipeline == self.pipeline, began.isoformat(timespec="microseconds")
        with self.store.transaction():
            for name, step in run.steps.items():
                key = {"pipeline": self.pipeline, "run_id": run.run_id, "step": name}
                seq = self.store.scalar(sa.select(_c.seq).filter_by(**key, began=start))
                last = self.store.scalar(sa.select(sa.func.max(_c.seq)).where(ours)) or 0
                self.store.put(
                    steps,
                    **key,
                    seq=seq or last + 1,
                    scope=self.scope,
                    stop_time=run.stop_time.isoformat(),
                    began=start,
                    recipe=json.dumps(run.recipe, default=str),
                    report=json.dumps(msgspec.to_builtins(step, enc_hook=str)),
                )
                self._forget(_c.seq <= (seq or last + 1) - KEPT_STEPS)

    def forget_before(self, moment: datetime) -> None:
        """Spares the runs that can be undone, since `undo` reads their reports."""
        undoable = sa.select(changing_runs.c.run_id).filter_by(pipeline=self.pipeline)
        self._forget(sa.and_(_c.began < moment.isoformat(), _c.run_id.not_in(undoable)))

    def _forget(self, is_old: sa.ColumnElement[bool]) -> None:
        """Spares each step's last word on each source and target, which health goes by."""
        ours, last = _c.pipeline == self.pipeline, sa.func.max(_c.seq)
        newest = sa.select(last).where(ours).group_by(_c.scope, _c.step).order_by(last.desc())
        spared = newest.limit(_KEPT_LAST_WORDS).correlate(None)
        self.store.change(steps.delete().where(ours, is_old, _c.seq.not_in(spared)))

    def latest(self, count: int) -> list[RunReport]:
        """Reads the last runs' reports, newest first."""
        query = sa.select(_c.run_id).where(self._in_scope).group_by(_c.run_id)
        rows = self.store.rows(query.order_by(sa.func.max(_c.seq).desc()).limit(count))
        return [run for (run_id,) in rows if (run := self.report(run_id))]

    def latest_of(self, step: str, count: int) -> list[StoredStep]:
        """Reads the last reports of one step, newest first."""
        query = sa.select(_c.seq, _c.run_id, _c.stop_time, _c.began, _c.report)
        query = query.where(self._in_scope, _c.step == step).order_by(_c.seq.desc())
        moment = datetime.fromisoformat
        return [
            StoredStep(seq, run_id, moment(stop_time), moment(began), _decoded(report))
            for seq, run_id, stop_time, began, report in self.store.rows(query.limit(count))
        ]

    def has_run_since(self, moment: datetime) -> bool:
        query = sa.select(_c.seq).where(self._in_scope, _c.began >= moment.isoformat())
        return bool(self.store.rows(query.limit(1)))

    def has_ended_before(self, run_id: str) -> bool:
        """Says whether another run has got to the end of a step."""
        query = sa.select(_c.report).where(self._in_scope, _c.run_id != run_id)
        rows = self.store.rows(query.order_by(_c.seq.desc()))
        return any(_decoded(report).has_ended for (report,) in rows)

    def last_scope(self) -> str:
        """Tells whose step began last, among the recipes of this name."""
        query = sa.select(_c.scope).where(_c.pipeline == self.pipeline).order_by(_c.seq.desc())
        return self.store.scalar(query.limit(1)) or ""

    def report(self, run_id: str) -> RunReport | None:
        """Reads a run's report. The run's kind is stored with its first step."""
        query = steps.select().where(_c.pipeline == self.pipeline, _c.run_id == run_id)
        if not (rows := self.store.rows(query.order_by(_c.seq))):
            return None
        reports = {row.step: _decoded(row.report) for row in rows}
        kind, stop_time = reports[rows[0].step].kind, datetime.fromisoformat(rows[0].stop_time)
        return RunReport(
            self.pipeline, run_id, kind, stop_time, reports, json.loads(rows[0].recipe)
        )


def _decoded(report: str) -> StepReport:
    return msgspec.convert(json.loads(report), StepReport)
