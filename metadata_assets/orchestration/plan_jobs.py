"""The jobs that show a pipeline's plan, and that undo one of its runs."""

from typing import Any

import dagster as dg

from metadata_assets.core.model.report import log
from metadata_assets.core.model.results import UNDO, StepReport
from metadata_assets.engine.changes import text, wording
from metadata_assets.engine.changes import undo as undoing
from metadata_assets.engine.changes.plan import EFFECTS, Plan
from metadata_assets.engine.changes.planning import plan_of_run
from metadata_assets.engine.context import Run
from metadata_assets.orchestration import results
from metadata_assets.orchestration.op_jobs import OpResult, op_job
from metadata_assets.recipe.loader import Outline

_UNDO_CONFIG = {
    "run_id": dg.Field(str, description="The run to take back."),
    "apply": dg.Field(bool, False, description="Without it, the job only shows what it would do."),
}


def plan_job(outline: Outline, executor: dg.ExecutorDefinition) -> dg.JobDefinition:
    def show(context: dg.OpExecutionContext, run: Run) -> OpResult:
        with plan_of_run(run) as plan:
            return OpResult({"plan": StepReport.of(plan.report)}, _tables(plan))

    description = "Shows what the next run would change on the target. It writes nothing."
    return op_job(outline, executor, "plan", description, show)


def undo_job(outline: Outline, executor: dg.ExecutorDefinition) -> dg.JobDefinition:
    def undo(context: dg.OpExecutionContext, run: Run) -> OpResult:
        undone, apply = undoing.find(run, context.op_config["run_id"]), context.op_config["apply"]
        with undoing.plan(run, undone, quiet=apply) as plan:
            tables = _tables(plan)
        log.warning(undoing.notice(run))
        if not apply:
            log.warning("Nothing was changed. To go ahead, launch this job with `apply: true`.")
            return OpResult({}, tables)
        return OpResult({UNDO: undoing.undo(run, undone)}, tables)

    description = "Takes back what a run changed, except what someone has changed since."
    return op_job(outline, executor, UNDO, description, undo, _UNDO_CONFIG)


def _tables(plan: Plan) -> dict[str, Any]:
    log.info(text.conclusion(plan))
    dangers = [
        {"danger": f"{kind} ({plan.danger_counts[kind]:,} in all)", "what": name, "urn": urn}
        for kind in wording.DANGERS
        for urn, name in plan.named_dangers.get(kind, ())
    ]
    counts = [
        group._asdict() | {effect: counted[effect] for effect in EFFECTS}
        for group, counted in sorted(plan.aspects.items())
    ]
    examples = [
        {"aspect": group.aspect, "effect": effect, "differences": "; ".join(lines[:8]), "urn": urn}
        for (group, effect), found in sorted(plan.examples.items())
        for urn, lines in found
    ]
    tables: dict[str, Any] = {"dangers": dangers, "counts": counts, "examples": examples}
    advice = {"advice": text.ADVICE} if text.needs_advice(plan) else {}
    shown = {name: results.table(rows) for name, rows in tables.items() if rows}
    return {"summary": text.conclusion(plan), **advice, **shown}
