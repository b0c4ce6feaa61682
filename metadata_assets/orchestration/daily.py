"""The daily assets, which a backfill runs.

They share one Dagster step. A step's output materializes every day of its run, and a step that
gives no output makes Dagster skip the next. Separate steps could thus not leave out one bad day.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dagster as dg

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.report import BY_DAY
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine import days
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.channel import WRITTEN
from metadata_assets.engine.delivery.confirm import UNCONFIRMED
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.orchestration import checks, execution, internals, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import FIRST_DAY_TAG, identifier
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.loader import Outline

_BACKFILL_TAG = "dagster/backfill"

Event = dg.MaterializeResult[Any] | dg.AssetMaterialization | dg.AssetObservation


def daily_assets(graph: PipelineGraph, steps: Sequence[AssetStep]) -> dg.AssetsDefinition:
    outline = graph.outline
    # Run config goes by the op's name. As for the other assets, that is the asset that takes it.
    op_name = next((step.name for step in steps if step.config), "by_day")

    @dg.multi_asset(
        name=identifier(outline.name, op_name),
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

        def work(step: AssetStep, run: Run) -> list[Event]:
            # Before a retry, the step may have ended, and its days may have been shown too.
            report = execution.finished_steps(run).get(step.name)
            if report and graph.key(step) in internals.reported_assets(context.instance, run.id):
                return []
            _refuse_to_replace_other_days(context, run)
            execution.report_runs(run, selected)
            report = report or step.work(run, _window(context), execution.config(context))
            if step in last_copy:
                run.finish()
            return _materializations(context, graph, step, run, report)

        def current_checks(run: Run) -> list[dg.AssetCheckResult]:
            return [
                result
                for step in steps
                for result in checks.current_results(run, graph, step)
                if dg.AssetCheckKey(graph.key(step), str(result.check_name))
                in context.selected_asset_check_keys
            ]

        def conclude(run: Run) -> dict[str, StepReport]:
            # Dagster shows the checks of the run that began last, which may have ended first.
            checks.refresh(context.instance, run, graph)
            return execution.finished_steps(run)

        for step in selected:
            yield from execution.execute(context, outline, partial(work, step))
        yield from execution.execute(context, outline, current_checks)
        reports = execution.execute(context, outline, conclude)
        execution.fail_if_incomplete(context, outline, reports)

    return materialize


def _materializations(
    context: dg.AssetExecutionContext,
    graph: PipelineGraph,
    step: AssetStep,
    run: Run,
    report: StepReport,
) -> list[Event]:
    """One for each day that is in order, with its own figures. The faults are stored."""
    key, window = graph.key(step), _window(context)
    partitioned = context.has_partition_key or context.has_partition_key_range
    counts: days.Counts = report.source.get(BY_DAY, {})
    if step.stream and partitioned:
        counts = days.copy_counts(run, run.pipeline.stream(step.stream), window, report)
    faults = days.faults_of(step.name, report, counts, days.days_of(run, window, whole=False))
    days.replace_faults(run, step.name, days.days_of(run, window, whole=True), faults)
    if not partitioned:  # The command line's window, which is not whole days.
        metadata = results.metadata(report) | dict(step.details(run, report))
        return [dg.MaterializeResult(asset_key=key, metadata=metadata)]

    figures = {day: _figures(step, report, counts.get(day, {})) for day in context.partition_keys}
    bad = {*days.failed_days(faults), *(day for day, it in figures.items() if it.get(DEAD_LETTERS))}
    if not bad or not graph.outline.orchestration.fail_when_incomplete:
        for day, metadata in figures.items():
            context.add_asset_metadata(metadata, asset_key=key, partition_key=day)
        return [dg.MaterializeResult(asset_key=key)]
    context.log.error(f"{step.name} is not materialized for {days.listed(bad, most=50)}.")
    return [
        (dg.AssetObservation if day in bad else dg.AssetMaterialization)(
            key, partition=day, metadata=metadata
        )
        for day, metadata in figures.items()
    ]


def _figures(step: AssetStep, report: StepReport, counts: Mapping[str, int]) -> dict[str, int]:
    if not step.stream:
        return {"matched": 0, **counts}
    letters = counts.get(DEAD_LETTERS, 0)
    sent = counts.get("records", 0) - letters
    return {
        UNCONFIRMED if report.sink.get(UNCONFIRMED) else WRITTEN: sent,
        "dagster/partition_row_count": sent,
        DEAD_LETTERS: letters,
        "unparsable": counts.get("unparsable", 0),
    }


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
