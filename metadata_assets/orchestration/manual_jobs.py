"""The jobs that an operator starts by hand: retrying dead letters, a plan, and an undo."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import log
from metadata_assets.core.model.results import StepReport
from metadata_assets.engine.changes import text, undo, wording
from metadata_assets.engine.changes.items import EFFECTS
from metadata_assets.engine.changes.plan import Plan
from metadata_assets.engine.changes.planning import plans_of_run
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.run import Run
from metadata_assets.orchestration import checks, execution, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import RETRY_JOB, identifier, job_name, pipeline_tags

Work = Callable[[dg.OpExecutionContext, RunContext], tuple[Mapping[str, StepReport], Json]]
"""Gives the reports whose failures fail the run, and the metadata of the step's output."""

_RUNS_SHOWN = 50
_UNDO_CONFIG = {
    "run_id": dg.Field(str, "", description="The run to take back. Without it, they are listed."),
    "apply": dg.Field(bool, False, description="Without it, the job only shows what it would do."),
}


def manual_jobs(graph: PipelineGraph, executor: dg.ExecutorDefinition) -> list[dg.JobDefinition]:
    outline = graph.outline

    def job(
        name: str, description: str, work: Work, config: Json | None = None
    ) -> dg.JobDefinition:
        @dg.op(
            name=identifier(outline.name, name, "step"),
            out=dg.Out(dg.Nothing),
            config_schema=config,
            **execution.op_settings(outline, "tags"),
        )
        def step(context: dg.OpExecutionContext) -> Iterator[dg.Output[None]]:
            def work_and_refresh(run: RunContext) -> tuple[Mapping[str, StepReport], Json]:
                done = work(context, run)
                checks.refresh(context.instance, run, graph)
                return done

            reports, metadata = execution.execute(context, outline, work_and_refresh)
            yield dg.Output(None, metadata=metadata)
            execution.fail_if_incomplete(context, outline, reports)

        @dg.job(
            name=job_name(outline, name),
            description=description,
            executor_def=executor,
            tags=pipeline_tags(outline),
        )
        def one_step() -> None:
            step()

        return one_step

    retrying = "Sends every dead letter again, at the source's current value."
    planning = "Shows what the next run would change on the target. It writes nothing."
    undoing = (
        "Takes back what a run changed, except what someone has changed since. "
        "Without `run_id`, it lists the runs that can be undone."
    )
    return [
        job(RETRY_JOB, retrying, _retry),
        job("plan", planning, _plan),
        job("undo", undoing, _undo, _UNDO_CONFIG),
    ]


def _retry(
    context: dg.OpExecutionContext, run: RunContext
) -> tuple[Mapping[str, StepReport], Json]:
    report = Run.retry(run).execute_all()
    left = run.dead_letters().count()
    context.log.info(f"Records delivered: {report.written:,}. Dead letters left: {left:,}.")
    return report.steps, {}


def _plan(context: dg.OpExecutionContext, run: RunContext) -> tuple[Mapping[str, StepReport], Json]:
    with plans_of_run(run) as plans:
        return {"plan": StepReport.of("run", plans[0].report)}, _tables_of_all(plans)


def _undo(context: dg.OpExecutionContext, run: RunContext) -> tuple[Mapping[str, StepReport], Json]:
    run_id, apply = context.op_config["run_id"].strip(), context.op_config["apply"]
    if not run_id and apply:
        raise UsageError(f"Give the `run_id` of the run to take back.\n{_undoable(run)}")
    if not run_id:
        log.info("%s", _undoable(run))
        return {}, {}
    undone = undo.find(run, run_id, how_to_list=_undoable(run))
    with undo.plans(run, undone, quiet=apply) as plans:
        tables = _tables_of_all(plans)
    log.warning(undo.notice(run))
    if not apply:
        log.warning("Nothing was changed. To go ahead, launch this job with `apply: true`.")
    return Run.undo(run, undone).execute_all().steps if apply else {}, tables


def _undoable(run: RunContext) -> str:
    if not (lines := undo.listing(run)):
        return "No run can be undone."
    heading = "These runs can be undone. Launch this job again, with an id as `run_id`."
    more = [f"and {left:,} older ones"] if (left := len(lines[_RUNS_SHOWN:])) else []
    return "\n".join([heading, *lines[:_RUNS_SHOWN], *more])


def _tables_of_all(plans: Sequence[Plan]) -> Json:
    named = ((f"{'forwarded_' * place}", _tables(plan)) for place, plan in enumerate(plans))
    return {prefix + name: table for prefix, tables in named for name, table in tables.items()}


def _tables(plan: Plan) -> Json:
    log.info("\n".join([*text.reach_lines(plan), *text.summary_lines(plan), text.conclusion(plan)]))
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
    advice = {"advice": plan.advice} if text.needs_advice(plan) else {}
    shown = {name: results.markdown_table(rows) for name, rows in tables.items() if rows}
    return {"summary": text.conclusion(plan), **advice, **shown}
