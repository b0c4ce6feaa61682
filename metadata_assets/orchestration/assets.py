"""The assets that have no partitions. Each is a step of its own in a Dagster run."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from metadata_assets.core.errors import Error
from metadata_assets.core.model.results import StepReport
from metadata_assets.engine import days
from metadata_assets.engine.context import Run
from metadata_assets.orchestration import (
    checks,
    execution,
    internals,
    pruning,
    results,
    totals,
    verification,
)
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import identifier
from metadata_assets.orchestration.steps import AssetStep


def step_asset(graph: PipelineGraph, step: AssetStep) -> dg.AssetsDefinition:
    outline = graph.outline

    @dg.multi_asset(
        name=identifier(outline.name, step.name),
        specs=[graph.specs[step.name]],
        check_specs=graph.check_specs(step),
        config_schema=step.config or None,
        op_tags=execution.op_tags(outline),
        required_resource_keys=execution.resource_keys(outline),
        retry_policy=execution.retry_policy(outline),
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any]]:
        def work(run: Run) -> tuple[dg.MaterializeResult[Any], dict[str, StepReport]]:
            planned = _planned(context, graph)
            execution.report_runs(run, planned)
            report = _attempt(context, step, run)
            reports = execution.finished_steps(run)
            pending = [other for other in planned if other.name not in reports]
            if step.stream and not any(other.stream for other in pending):
                run.finish()
            if not pending:
                pruning.mark_if_idle(context, reports)
            metadata = results.metadata(report) | dict(step.details(run, report))
            result = dg.MaterializeResult[Any](
                metadata=metadata | (totals.metadata(run, step.name) if step.writes else {}),
                check_results=[results.check_of(name, report) for name in step.checks],
            )
            # An earlier step must not fail: Dagster would skip those that depend on it.
            return result, {} if pending else reports

        result, reports = execution.execute(context, outline, work)
        yield result
        if reports:
            execution.execute(context, outline, lambda run: _refresh_checks(context, graph, run))
        execution.fail_if_incomplete(context, outline, reports)

    return materialize


def _attempt(context: dg.AssetExecutionContext, step: AssetStep, run: Run) -> StepReport:
    try:
        return step.work(run, execution.tagged_window(context), execution.config(context))
    finally:
        if step.writes:
            with suppress(Error):  # The store may be what failed.
                totals.count_attempt(run, step.name)


def _refresh_checks(context: dg.AssetExecutionContext, graph: PipelineGraph, run: Run) -> None:
    """This run may have delivered a backfill's dead letters, or verified its days."""
    report = execution.finished_steps(run).get(verification.NAME)
    if report and report.timing and not report.failures:
        covered = days.days_of(run, report.timing.window, whole=True)
        days.replace_faults(run, verification.DAILY_NAME, covered, ())
    checks.refresh(context.instance, run, graph)


def _planned(context: dg.AssetExecutionContext, graph: PipelineGraph) -> list[AssetStep]:
    """The pipeline's steps in this Dagster run, apart from the daily ones."""
    planned = internals.planned_steps(context.instance, context.run)
    steps = [step for step in graph.steps if not step.by_day]
    return [step for step in steps if identifier(graph.outline.name, step.name) in planned]
