"""The asset specs of a pipeline: its steps, and the sources that they read."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import dagster as dg

from metadata_assets.orchestration.names import asset_key, identifier
from metadata_assets.orchestration.schedules import freshness_policy
from metadata_assets.orchestration.steps import AssetStep
from metadata_assets.orchestration.translation import Translation, external, translate
from metadata_assets.recipe.outline import Outline


@dataclass(frozen=True)
class PipelineGraph:
    """A pipeline's assets, with their specs after the user's translation."""

    outline: Outline
    steps: Sequence[AssetStep]
    specs: dict[str, dg.AssetSpec]
    """Each step's translated spec, by the step's name."""
    sources: Sequence[dg.AssetSpec]
    """External assets for what the pipeline reads."""

    def key(self, step: AssetStep) -> dg.AssetKey:
        return self.specs[step.name].key

    def check_specs(self, step: AssetStep) -> list[dg.AssetCheckSpec]:
        # A failed verification stops what depends on it. A daily one speaks for other days too.
        blocking = not step.step.stream and not step.by_day
        return [
            dg.AssetCheckSpec(
                name,
                asset=self.key(step),
                description=f"Passes if {text[:1].lower()}{text[1:]}",
                blocking=blocking,
            )
            for name, text in step.checks.items()
        ]


def pipeline_graph(
    outline: Outline, steps: Sequence[AssetStep], translation: Translation
) -> PipelineGraph:
    sources = _source_specs(outline, steps)
    own = [_spec(outline, step, {source.key for source in sources}) for step in steps]
    specs = translate([*own, *sources], translation)
    sources = [external(specs[spec.key]) for spec in sources]
    by_name = {step.name: specs[asset_key(outline.name, step.name)] for step in steps}
    for step in steps:
        if sources and not step.by_day:
            by_name[step.name] = _not_waiting_for(sources, by_name[step.name])
    return PipelineGraph(outline, steps, by_name, sources)


def _not_waiting_for(sources: Sequence[dg.AssetSpec], spec: dg.AssetSpec) -> dg.AssetSpec:
    """Nothing materializes a source, so a condition such as `eager` would wait for it for ever."""
    ignore = getattr(spec.automation_condition, "ignore", None)  # Those that look at deps have it.
    if not ignore:
        return spec
    keys = dg.AssetSelection.assets(*(source.key for source in sources))
    return spec.replace_attributes(automation_condition=ignore(keys))


def _spec(outline: Outline, step: AssetStep, sources: Set[dg.AssetKey]) -> dg.AssetSpec:
    settings, stream = outline.orchestration, step.step.stream
    origin = {_source_key(outline, stream.origin[0])} if stream and stream.origin else set()
    days = dg.DailyPartitionsDefinition(start_date=settings.history_start.isoformat())
    is_scheduled = not step.by_day and (stream or outline.verifies_after_run)
    return dg.AssetSpec(
        asset_key(outline.name, step.name),
        description=step.description,
        deps=[*(origin & sources), *step.deps],
        group_name=identifier(outline.name),
        owners=settings.owners,
        kinds=set(step.kinds),
        partitions_def=days if step.by_day else None,
        freshness_policy=freshness_policy(outline) if is_scheduled else None,
    )


def _source_key(outline: Outline, name: str) -> dg.AssetKey:
    return asset_key(outline.name, "source", name)


def _source_specs(outline: Outline, steps: Sequence[AssetStep]) -> list[dg.AssetSpec]:
    """Gives none where they and the target would outnumber the steps, as with a single step."""
    origins = dict(stream.origin for stream in outline.streams if stream.origin)
    if len(origins) >= len(steps):
        return []
    return [
        dg.AssetSpec(
            _source_key(outline, name),
            description=f"The {name.replace('_', ' ')} that {outline.path.name} reads.",
            group_name=identifier(outline.name),
            kinds={kind},
        )
        for name, kind in origins.items()
    ]
