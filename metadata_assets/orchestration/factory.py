"""One group of assets, with its jobs and schedule, for each recipe."""

import importlib
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from metadata_assets.core.errors import Error, UsageError, describe
from metadata_assets.engine import steps
from metadata_assets.orchestration.after import after_sensor
from metadata_assets.orchestration.assets import step_asset
from metadata_assets.orchestration.daily import daily_assets
from metadata_assets.orchestration.execution import resource_key
from metadata_assets.orchestration.executors import chosen_executor
from metadata_assets.orchestration.graph import PipelineGraph, pipeline_graph
from metadata_assets.orchestration.housekeeping import SHARED_SENSOR
from metadata_assets.orchestration.manual_jobs import manual_jobs
from metadata_assets.orchestration.names import asset_key, identifier, job_name, pipeline_tags
from metadata_assets.orchestration.notify_sensor import notify_sensors
from metadata_assets.orchestration.resources import OpenedPipeline, PipelineResource
from metadata_assets.orchestration.schedules import require_valid_schedules, schedules
from metadata_assets.orchestration.steps import AssetStep, as_assets
from metadata_assets.orchestration.translation import Translation, as_function, as_key
from metadata_assets.recipe.loader import Outline, outline
from metadata_assets.recipe.members import Finder, Member, namesakes

# Sources that add definitions of their own, through `definitions(outline, translation)`.
_SOURCE_MODULES = {
    "datahub": "metadata_assets.orchestration.change_sensor",
    "flink": "metadata_assets.orchestration.flink.sensors",
}


def build_definitions(
    *recipes: str | Path,
    translation: Translation | Mapping[str, Any] | None = None,
    deps: Iterable[Any] = (),
) -> dg.Definitions:
    """Builds the assets, jobs, schedules and sensors of these recipes, folders or projects.

    `translation` changes every asset: give attributes such as `key_prefix` and `owners`, or a
    function from spec to spec. `deps` are assets that each pipeline's run comes after.
    It makes no network call and needs no variable set.
    """
    pipelines = recipe_definitions(recipes, as_function(translation), [as_key(it) for it in deps])
    return dg.Definitions.merge(dg.Definitions(sensors=[SHARED_SENSOR]), pipelines)


def recipe_definitions(
    recipes: Sequence[str | Path], translation: Translation, deps: Sequence[dg.AssetKey]
) -> dg.Definitions:
    finder, parts, taken = Finder(), list[dg.Definitions](), dict[str, Member]()
    members = finder.listing(recipes).members
    finder.in_order(members)  # It refuses a wrong `after`.

    @cache
    def last_asset(member: Member) -> dg.AssetKey:
        chain = _assets_by_job(recipe := outline(member), ())["run"]
        return pipeline_graph(recipe, chain, translation).key(chain[-1])

    for member in members:
        try:
            recipe = outline(member)
            require_valid_schedules(recipe)
            if (other := taken.setdefault(identifier(recipe.name), member)) is not member:
                raise UsageError(namesakes([other, member]))
        except Exception as error:
            parts.append(_broken_recipe(member, error))
            continue
        earlier, own_deps = finder.earlier(member), list(deps)
        for it in earlier:
            with suppress(Error):  # A broken recipe shows by itself, and never succeeds.
                own_deps.append(last_asset(it))
        parts.append(pipeline_definitions(recipe, chosen_executor(), translation, own_deps))
        if earlier:
            parts.append(
                dg.Definitions(sensors=[after_sensor(recipe, [it.name for it in earlier])])
            )
        if module := _SOURCE_MODULES.get(recipe.source_type):
            parts.append(importlib.import_module(module).definitions(recipe, translation))
    sensors = notify_sensors(recipes, members)
    return dg.Definitions.merge(*parts, dg.Definitions(sensors=sensors))


def _broken_recipe(member: Member, error: Exception) -> dg.Definitions:
    # The checksum tells apart files of one name in several folders, and one file's pipelines.
    path, given = member.path, repr([member.entries, member.variables.given])
    checksum = zlib.crc32(bytes(path) + given.encode() * member.is_named_by_project)
    key = asset_key("broken_recipes", identifier(path.name, f"{checksum:08x}"))
    cause = str(error) if isinstance(error, Error) else f"{path}: {describe(error)}"
    description = f"This recipe cannot be loaded.\n\n```\n{cause.replace('```', '')}\n```"
    return dg.Definitions([dg.AssetSpec(key, description=description, group_name="broken_recipes")])


def _assets_by_job(outline: Outline, deps: Sequence[dg.AssetKey]) -> dict[str, list[AssetStep]]:
    whole = steps.of_copy(outline, by_day=False)
    copies = [step for step in whole if step.stream]
    chain = as_assets(
        outline, [*copies, steps.verification()] if outline.source.verifiable else copies
    )
    chain[0] = replace(chain[0], deps=[*chain[0].deps, *deps])
    # A mirror's sensor asks for runs too often to verify after each.
    has_sensor = whole != copies and any(stream.is_change_log for stream in outline.streams)
    return {
        "run": chain[: len(whole)],
        "backfill": as_assets(outline, steps.of_copy(outline, by_day=True)),
        "verify": chain[len(copies) :],
        "changes": chain[: len(copies)] if has_sensor else [],
    }


def graph_of(outline: Outline, translation: Translation = lambda spec: spec) -> PipelineGraph:
    return _graph(outline, _assets_by_job(outline, ()), translation)


def _graph(
    outline: Outline, jobs: Mapping[str, Sequence[AssetStep]], translation: Translation
) -> PipelineGraph:
    every = list({step.name: step for chain in jobs.values() for step in chain}.values())
    return pipeline_graph(outline, every, translation)


def pipeline_definitions(
    outline: Outline,
    executor: dg.ExecutorDefinition,
    translation: Translation = lambda spec: spec,
    deps: Sequence[dg.AssetKey] = (),
    resource: OpenedPipeline | PipelineResource | None = None,
) -> dg.Definitions:
    jobs = _assets_by_job(outline, deps)
    graph = _graph(outline, jobs, translation)
    assets = [step_asset(graph, step) for step in graph.steps if not step.by_day]
    if jobs["backfill"]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*backfill_policy", dg.BetaWarning)
            assets.append(daily_assets(graph, jobs["backfill"]))
    tags = pipeline_tags(outline)
    asset_jobs = [
        dg.define_asset_job(
            job_name(outline, job), [*map(graph.key, chain)], executor_def=executor, tags=tags
        )
        for job, chain in jobs.items()
        if chain
    ]
    on_workers = executor is not dg.in_process_executor
    path, select = outline.address
    resource = resource or PipelineResource(
        recipe=str(path), select=[*select], pipeline_name=outline.name, on_workers=on_workers
    )
    return dg.Definitions(
        assets=[*assets, *graph.external],
        jobs=[*asset_jobs, *(manual_jobs(graph, executor) if outline.sink.resumable else ())],
        schedules=schedules(outline),
        resources={resource_key(outline): resource},
    )
