"""The daily assets, which a backfill runs.

They share one Dagster step. A step's output materializes every day of its run, and a step that
gives no output makes Dagster skip the next. Separate steps could thus not leave out one bad day.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import dagster as dg

from metadata_assets.common.errors import UsageError
from metadata_assets.delivery.run import Run
from metadata_assets.model.results import StepReport, Window
from metadata_assets.orchestration import execution, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import FIRST_DAY_TAG, identifier
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.loader import Outline

_BACKFILL_TAG = "dagster/backfill"


def daily_assets(graph: PipelineGraph, steps: Sequence[AssetStep]) -> dg.AssetsDefinition:
    outline = graph.outline

    @dg.multi_asset(
        name=identifier(outline.name, "by_day"),
        specs=[graph.specs[step.name].replace_attributes(skippable=True) for step in steps],
        check_specs=[check for step in steps for check in graph.check_specs(step)],
        can_subset=True,
        config_schema={name: it for step in steps for name, it in step.config.items()} or None,
        op_tags=execution.op_tags(outline),
        required_resource_keys=execution.resource_keys(outline),
        retry_policy=execution.retry_policy(outline),
        backfill_policy=_backfill_policy(outline),
        pool=identifier(outline.name, "backfill"),
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        selected = [step for step in steps if graph.key(step) in context.selected_asset_keys]
        last_copy = [step for step in selected if step.stream][-1:]

        def work(step: AssetStep, run: Run) -> list[Any]:
            if step.name in execution.finished_steps(run):  # Before this retry.
                return []
            _refuse_to_replace_other_days(context, run)
            report = step.work(run, _window(context), execution.config(context))
            if step in last_copy:
                run.finish()
            return _events(context, graph, step, run, report)

        for step in selected:
            yield from execution.execute(context, outline, partial(work, step))
        reports = execution.execute(context, outline, execution.finished_steps)
        execution.fail_if_incomplete(context, outline, reports)

    return materialize


def _events(
    context: dg.AssetExecutionContext,
    graph: PipelineGraph,
    step: AssetStep,
    run: Run,
    report: StepReport,
) -> list[Any]:
    key = graph.key(step)
    checks = [results.check_result(name, report, key) for name in step.checks]
    metadata = {**results.metadata(report), **step.details(run, report)}
    return [dg.MaterializeResult(asset_key=key, metadata=metadata, check_results=checks)]


def _window(context: dg.AssetExecutionContext) -> Window:
    return execution.tagged_window(context) or Window(*context.partition_time_window)


def _backfill_policy(outline: Outline) -> dg.BackfillPolicy:
    if not outline.sink.resumable:  # Each run's output stands alone.
        return dg.BackfillPolicy.single_run()
    return dg.BackfillPolicy.multi_run(outline.orchestration.days_per_run)


def _refuse_to_replace_other_days(context: dg.AssetExecutionContext, run: Run) -> None:
    """Dagster splits a backfill at each gap between its days, even with a single-run policy."""
    sink, backfill = run.pipeline.recipe.sink, context.run.tags.get(_BACKFILL_TAG)
    if not backfill or sink.plugin.resumable or not sink.plugin.local:
        return
    records = context.instance.get_run_records(dg.RunsFilter(tags={_BACKFILL_TAG: backfill}))
    runs = [record.dagster_run for record in records]
    mine = context.selected_asset_keys
    ours = [it for it in runs if not it.asset_selection or it.asset_selection & mine]
    if len({it.tags.get(FIRST_DAY_TAG) or it.tags.get("dagster/partition") for it in ours}) > 1:
        raise UsageError(
            f"Each run replaces what the sink {sink.type} holds, and this backfill takes several "
            "runs. Choose one range of days, without gaps."
        )
