"""The assets that have no partitions. Each is a step of its own in a Dagster run."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import COMPLETE
from metadata_assets.core.model.results import StepReport
from metadata_assets.engine import steps
from metadata_assets.engine.context import RunContext
from metadata_assets.orchestration import checks, execution, internals, pruning, results, totals
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import identifier, job_name
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.outline import Outline


def step_asset(graph: PipelineGraph, asset: AssetStep) -> dg.AssetsDefinition:
    outline = graph.outline

    @dg.multi_asset(
        name=identifier(outline.name, asset.name),
        specs=[graph.specs[asset.name]],
        check_specs=graph.check_specs(asset),
        config_schema=asset.config or None,
        **execution.op_settings(outline),
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any]]:
        def work(shared: RunContext) -> tuple[dg.MaterializeResult[Any], bool]:
            pruning.mark_if_ours(context)
            run = execution.run_of(context, shared, _planned(context, graph), asset)
            try:
                report = run.execute(asset.configured(execution.config(context)))
            finally:
                with suppress(Error):  # The store may be what failed.
                    totals.count_attempt(shared, asset)
            result = dg.MaterializeResult[Any](
                metadata=_metadata(shared, asset, report),
                check_results=[
                    results.check_of(name, report, checks.letters_of(shared, asset))
                    for name in asset.checks
                ],
            )
            return result, not run.pending()

        def conclude(shared: RunContext) -> None:
            pruning.mark_if_idle(context, reports := shared.stored_steps())
            checks.refresh(context.instance, shared, graph)
            execution.fail_if_incomplete(context, outline, reports)
            _require_all_steps(context, shared.pipeline.outline)
            _require_skipped_steps_sound(context, shared, graph)

        result, is_last = execution.execute(context, outline, work)
        yield result
        if is_last:  # An earlier step must not fail: Dagster would skip those that depend on it.
            execution.execute(context, outline, conclude)

    return materialize


def _require_all_steps(context: dg.AssetExecutionContext, now: Outline) -> None:
    """Dagster keeps a job's steps until it is reloaded, so it would never run a new one."""
    run, whole = context.run, steps.of_copy(now, by_day=False)
    by_job = {job_name(now): whole, job_name(now, "changes"): [it for it in whole if it.stream]}
    if run.job_name not in by_job or run.asset_selection or run.op_selection:
        return
    known = internals.steps_of_job(context.instance, run)
    missing = [it.name for it in by_job[run.job_name] if identifier(now.name, it.name) not in known]
    if known and missing:
        raise UsageError(
            f"{now.path} now also has `{'`, `'.join(missing)}`, which this run left out. "
            "Reload the code location."
        )


def _require_skipped_steps_sound(
    context: dg.AssetExecutionContext, run: RunContext, graph: PipelineGraph
) -> None:
    """A run fails in its last step, so a re-execution from there skips the step at fault."""
    if not (first := context.run.root_run_id and run.state.runs.report(context.run.root_run_id)):
        return
    skipped = first.steps.keys() - run.stored_steps().keys()
    for step in (it for it in graph.steps if it.name in skipped and not it.by_day):
        for result in checks.current_results(run, graph, step):
            if result.check_name == COMPLETE and not result.passed:
                raise UsageError(
                    f"This re-execution left out `{step.name}`, which is still at fault. "
                    f"Start the whole job.\n{result.description}"
                )


def _metadata(run: RunContext, asset: AssetStep, report: StepReport) -> Json:
    shown = results.metadata(report, totals.metadata(run, asset))
    if asset.name == "flink_jobs":
        from metadata_assets.orchestration.flink.states import jobs_table  # It loads the source.

        shown |= jobs_table(run)
    return shown


def _planned(context: dg.AssetExecutionContext, graph: PipelineGraph) -> list[AssetStep]:
    """Lists the pipeline's assets in this Dagster run, apart from the daily ones."""
    planned = internals.planned_steps(context.instance, context.run)
    assets = [asset for asset in graph.steps if not asset.by_day]
    return [asset for asset in assets if identifier(graph.outline.name, asset.name) in planned]
