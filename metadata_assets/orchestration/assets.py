"""A recipe's streams as assets, between its source and its target."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import dagster as dg

from metadata_assets.delivery import resend, steps
from metadata_assets.delivery.run import Run
from metadata_assets.orchestration import execution
from metadata_assets.orchestration.names import asset_key, identifier
from metadata_assets.orchestration.resources import PipelineResource
from metadata_assets.orchestration.schedules import freshness_policy
from metadata_assets.recipe.loader import Outline
from metadata_assets.sources.base import Stream, Window

DAYS_PER_RUN = 31
RETRY_DELAY_SECONDS = 10
WINDOW_TAG = "metadata_assets/window"
"""A run tag, `<start>/<end>`: the time span to copy, which need not be whole days."""

Work = Callable[[dg.AssetExecutionContext, Run], dg.MaterializeResult[Any]]


def stream_assets(outline: Outline, *, by_day: bool) -> list[dg.AssetsDefinition]:
    """An asset for each stream. Each depends on the one before it."""
    streams = [stream for stream in outline.streams if stream.windowed or not by_day]
    assets: list[dg.AssetsDefinition] = []
    for number, stream in enumerate(streams):
        later = [steps.step_name(other, by_day) for other in streams[number + 1 :]]
        assets.append(_stream_asset(outline, stream, by_day, assets[-1:], later))
    return assets


def _stream_asset(
    outline: Outline,
    stream: Stream[Any],
    by_day: bool,
    before: Sequence[dg.AssetsDefinition],
    later_steps: Sequence[str],
) -> dg.AssetsDefinition:
    checks = execution.CHECKS | dict(stream.checks)
    if stream.writes:
        checks |= resend.CHECKS | dict(outline.sink.checks)

    def work(context: dg.AssetExecutionContext, run: Run) -> dg.MaterializeResult[Any]:
        window = window_of(context) if by_day else None
        report = steps.copy(run, run.pipeline.stream(stream.name), window)
        selected = {node.name for node in context.job_def.nodes}
        if not any(identifier(outline.name, name) in selected for name in later_steps):
            run.finish()
        return execution.result(report, checks)

    origin = [asset_key(outline.name, "source", stream.origin[0])] if stream.origin else []
    how = "A backfill copies these by UTC day, and leaves the checkpoint alone." if by_day else ""
    return pipeline_asset(
        outline,
        steps.step_name(stream, by_day),
        work,
        description=f"{stream.description} {how}".strip(),
        deps=[*origin, *(asset.key for asset in before)],
        checks=checks,
        by_day=by_day,
    )


def pipeline_asset(
    outline: Outline,
    name: str,
    work: Work,
    *,
    description: str,
    deps: Sequence[dg.AssetKey],
    checks: Mapping[str, str],
    by_day: bool,
    scheduled: bool = True,
    blocking: bool = False,
    config: Mapping[str, dg.Field] | None = None,
) -> dg.AssetsDefinition:
    key, resource = asset_key(outline.name, name), resource_key(outline)
    settings = outline.orchestration
    days = dg.DailyPartitionsDefinition(start_date=settings.history_start.isoformat())
    spec = dg.AssetSpec(
        key,
        description=description,
        deps=deps,
        group_name=identifier(outline.name),
        kinds={"python"},
        partitions_def=days if by_day else None,
        freshness_policy=freshness_policy(settings) if scheduled and not by_day else None,
    )

    @dg.multi_asset(
        name=identifier(outline.name, name),
        specs=[spec],
        check_specs=[
            dg.AssetCheckSpec(check, asset=key, description=text, blocking=blocking)
            for check, text in checks.items()
        ],
        config_schema=config,
        required_resource_keys={resource},
        backfill_policy=dg.BackfillPolicy.multi_run(DAYS_PER_RUN) if by_day else None,
        pool=identifier(outline.name, "backfill") if by_day else None,
        retry_policy=dg.RetryPolicy(
            settings.retries, delay=RETRY_DELAY_SECONDS, backoff=dg.Backoff.EXPONENTIAL
        ),
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any]]:
        pipeline: PipelineResource = getattr(context.resources, resource)
        yield execution.execute(context, lambda: work(context, pipeline.current_run(context)))

    return materialize


def resource_key(outline: Outline) -> str:
    return f"recipe_{identifier(outline.name)}"


def window_of(context: dg.AssetExecutionContext) -> Window:
    if span := context.run.tags.get(WINDOW_TAG):
        return Window(*map(datetime.fromisoformat, span.split("/")))
    days = context.partition_time_window
    return Window(days.start, days.end)


def external_assets(outline: Outline, written: Sequence[dg.AssetKey]) -> list[dg.AssetSpec]:
    """What the pipeline reads and where it writes."""
    group = identifier(outline.name)
    origins = dict(stream.origin for stream in outline.streams if stream.origin)
    sources = [
        dg.AssetSpec(
            asset_key(outline.name, "source", name),
            description=f"The {name} that {outline.path.name} reads.",
            group_name=group,
            kinds={kind},
        )
        for name, kind in origins.items()
    ]
    target = dg.AssetSpec(
        asset_key(outline.name, "target"),
        description=f"Where {outline.path.name} writes.",
        deps=written,
        group_name=group,
        kinds={outline.sink.kind},
    )
    return [*sources, target]
