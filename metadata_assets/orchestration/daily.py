"""The daily assets, which a backfill runs.

They share one Dagster step. A step's output materializes every day of its run, and a step that
gives no output makes Dagster skip the next. Separate steps could thus not leave out one bad day.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dagster as dg

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import DEAD_LETTERS
from metadata_assets.core.model.results import WRITTEN, StepReport
from metadata_assets.engine import days
from metadata_assets.engine.context import RunContext
from metadata_assets.orchestration import checks, execution, internals, results
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import FIRST_DAY_TAG, identifier
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.recipe.outline import Outline

CAUSE = "cause"
_BACKFILL_TAG = "dagster/backfill"
_ROW_COUNT = "dagster/partition_row_count"
_DAYS_SHOWN = 20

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
        backfill_policy=_backfill_policy(outline),
        pool=identifier(outline.name, "backfill"),
        **execution.op_settings(outline),
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        selected = [step for step in steps if graph.key(step) in context.selected_asset_keys]

        def work(asset: AssetStep, shared: RunContext) -> list[Event]:
            # Before a retry, the step may have ended, and its days may have been shown too.
            report = shared.stored_steps().get(asset.step.name)
            if not (report and report.has_ended):
                _refuse_to_replace_other_runs(context, shared)
                run = execution.run_of(context, shared, selected, asset)
                report = run.execute(asset.configured(execution.config(context)))
            elif graph.key(asset) in internals.reported_assets(context.instance, shared.id):
                return []
            return _materializations(context, graph.key(asset), asset, shared, report)

        def current_checks(run: RunContext) -> list[dg.AssetCheckResult]:
            return [
                result
                for step in steps
                for result in checks.current_results(run, graph, step)
                if dg.AssetCheckKey(graph.key(step), str(result.check_name))
                in context.selected_asset_check_keys
            ]

        def conclude(run: RunContext) -> None:
            # Dagster shows the checks of the run that began last, which may have ended first.
            checks.refresh(context.instance, run, graph)
            reports = run.stored_steps()
            lines = [
                f"{step.name}, {day}: {_in_words(figures)}"
                for step in selected
                for day, figures in _days(context, step, run, reports[step.step.name]).items()
                if CAUSE in figures
            ]
            if more := len(lines[_DAYS_SHOWN:]):
                lines[_DAYS_SHOWN:] = [f"and {more:,} more"]
            execution.fail_if_incomplete(context, outline, reports, "\n".join(lines))

        for step in selected:
            try:
                yield from execution.execute(context, outline, partial(work, step))
            except dg.Failure as failure:
                if not failure.allow_retries:
                    for day in _partitions(context):
                        metadata = {CAUSE: failure.description}
                        yield dg.AssetObservation(graph.key(step), partition=day, metadata=metadata)
                raise
        yield from execution.execute(context, outline, current_checks)
        execution.execute(context, outline, conclude)

    return materialize


def _materializations(
    context: dg.AssetExecutionContext,
    key: dg.AssetKey,
    step: AssetStep,
    run: RunContext,
    report: StepReport,
) -> list[Event]:
    """Materializes each day that is in order, with its own figures, and observes the others."""
    if not (figures := _days(context, step, run, report)):
        return [dg.MaterializeResult(asset_key=key, metadata=results.metadata(report))]
    if not (bad := [day for day, of_day in figures.items() if CAUSE in of_day]):
        for day, metadata in figures.items():
            context.add_asset_metadata(metadata, asset_key=key, partition_key=day)
        return [dg.MaterializeResult(asset_key=key)]
    context.log.error(f"{step.name} is not materialized for {days.listed(bad, most=50)}.")
    return [
        dg.AssetObservation(key, _in_words(metadata), metadata, day)
        if CAUSE in metadata
        else dg.AssetMaterialization(key, partition=day, metadata=metadata)
        for day, metadata in figures.items()
    ]


def _partitions(context: dg.AssetExecutionContext) -> Sequence[str]:
    """Gives none for a window that is not whole days."""
    has_days = context.has_partition_key or context.has_partition_key_range
    return context.partition_keys if has_days else []


def _days(
    context: dg.AssetExecutionContext, step: AssetStep, run: RunContext, report: StepReport
) -> dict[str, Json]:
    """Gives each day's figures. Those of a day that has failed begin with its cause."""
    faults = [it for it in days.open_faults(run) if it.step == step.name]
    causes = {day: it.message for it in faults if it.severity == "failure" for day in it.days}
    found = dict[str, Json]()
    for day in _partitions(context):
        figures, cause = _figures(report, report.by_day.get(day, {})), causes.get(day)
        if not cause and figures.get(DEAD_LETTERS) and step.step.stream:
            reasons = run.dead_letters(step.step.stream).of_backfill("", [day]).count_by_reason()
            cause = next(iter(reasons), "Records were not delivered.")
        found[day] = {CAUSE: cause, **figures} if cause else figures
    return found


def _in_words(figures: Json) -> str:
    counts = (
        f"{name.removeprefix('total_').replace('_', ' ')} {count:,}"
        for name, count in figures.items()
        if name not in (CAUSE, _ROW_COUNT)
    )
    return f"{', '.join(counts)}. Cause: {figures[CAUSE].splitlines()[0]}"


def _figures(report: StepReport, counts: Mapping[str, int]) -> Json:
    if report.verifies:
        return {"matched": 0, **counts}
    letters = counts.get(DEAD_LETTERS, 0)
    sent = counts.get("records", 0) - letters
    return {
        "unconfirmed" if report.delivery.unconfirmed else WRITTEN: sent,
        _ROW_COUNT: sent,
        **results.without_zeros({DEAD_LETTERS: letters, "unparsable": counts.get("unparsable")}),
    }


def _backfill_policy(outline: Outline) -> dg.BackfillPolicy:
    if not outline.sink.resumable:  # Each run's output stands alone.
        return dg.BackfillPolicy.single_run()
    return dg.BackfillPolicy.multi_run(outline.orchestration.days_per_run)


def _refuse_to_replace_other_runs(context: dg.AssetExecutionContext, run: RunContext) -> None:
    """Dagster splits a backfill at each gap between its days, even with a single-run policy."""
    sink, backfill = run.pipeline.target, context.run.tags.get(_BACKFILL_TAG)
    if not sink.is_replaced_by_each_run:
        return
    undated = {identifier(run.pipeline.name, stream.name) for stream in run.pipeline.streams}
    if undated & internals.planned_steps(context.instance, context.run).keys():
        raise UsageError(f"The sink {sink.type} takes a run or a backfill, and not both at once.")
    if not backfill:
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
