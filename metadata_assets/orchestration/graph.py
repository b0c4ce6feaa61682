"""The asset specs of a pipeline: its steps, between its source and its target."""

from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from metadata_assets.orchestration.names import asset_key, identifier
from metadata_assets.orchestration.schedules import freshness_policy
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.orchestration.translation import Translation, external, translate
from metadata_assets.recipe.loader import Outline


@dataclass(frozen=True)
class PipelineGraph:
    """A pipeline's assets, with their specs after the user's translation."""

    outline: Outline
    steps: Sequence[AssetStep]
    specs: dict[str, dg.AssetSpec]
    """Each step's translated spec, by the step's name."""
    external: Sequence[dg.AssetSpec]
    """What the pipeline reads and where it writes."""

    def key(self, step: AssetStep) -> dg.AssetKey:
        return self.specs[step.name].key

    def check_specs(self, step: AssetStep) -> list[dg.AssetCheckSpec]:
        # A failed verification stops what depends on it. A daily one speaks for other days too.
        blocking = not step.step.stream and not step.by_day
        return [
            dg.AssetCheckSpec(name, asset=self.key(step), description=text, blocking=blocking)
            for name, text in step.checks.items()
        ]


def pipeline_graph(
    outline: Outline, steps: Sequence[AssetStep], translation: Translation
) -> PipelineGraph:
    ends = _external_specs(outline, steps)
    specs = translate([*(_spec(outline, step) for step in steps), *ends], translation)
    ends = [external(specs[spec.key]) for spec in ends]
    by_name = {step.name: specs[asset_key(outline.name, step.name)] for step in steps}
    for step in steps:
        if not step.by_day:
            by_name[step.name] = _not_waiting_for(ends, by_name[step.name])
    return PipelineGraph(outline, steps, by_name, ends)


def _not_waiting_for(sources: Sequence[dg.AssetSpec], spec: dg.AssetSpec) -> dg.AssetSpec:
    """Nothing materializes a source, so a condition such as `eager` would wait for it for ever."""
    ignore = getattr(spec.automation_condition, "ignore", None)  # Those that look at deps have it.
    if not ignore:
        return spec
    keys = dg.AssetSelection.assets(*(source.key for source in sources))
    return spec.replace_attributes(automation_condition=ignore(keys))


def _spec(outline: Outline, step: AssetStep) -> dg.AssetSpec:
    settings = outline.orchestration
    days = dg.DailyPartitionsDefinition(start_date=settings.history_start.isoformat())
    is_scheduled = not step.by_day and (step.step.stream or outline.verifies_after_run)
    return dg.AssetSpec(
        asset_key(outline.name, step.name),
        description=step.description,
        deps=step.deps,
        group_name=identifier(outline.name),
        owners=settings.owners,
        kinds=set(step.kinds),
        partitions_def=days if step.by_day else None,
        freshness_policy=freshness_policy(settings) if is_scheduled else None,
    )


def _external_specs(outline: Outline, steps: Sequence[AssetStep]) -> list[dg.AssetSpec]:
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
        deps=[asset_key(outline.name, step.name) for step in steps if step.writes],
        group_name=group,
        kinds={outline.sink.kind},
    )
    return [*sources, target]
