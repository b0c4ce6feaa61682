"""One group of assets, with its jobs and schedule, for each recipe."""

import gc
import importlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from metadata_assets.core.errors import Error, UsageError
from metadata_assets.engine import steps
from metadata_assets.orchestration import internals
from metadata_assets.orchestration.after import after_sensor
from metadata_assets.orchestration.assets import step_asset
from metadata_assets.orchestration.broken import broken_definitions, require_one_of
from metadata_assets.orchestration.daily import daily_assets
from metadata_assets.orchestration.executors import chosen_executor
from metadata_assets.orchestration.graph import PipelineGraph, pipeline_graph
from metadata_assets.orchestration.housekeeping import SHARED_SENSOR
from metadata_assets.orchestration.manual_jobs import manual_jobs
from metadata_assets.orchestration.names import RETRY_JOB, identifier, job_name, pipeline_tags
from metadata_assets.orchestration.notify_sensor import notify_sensors
from metadata_assets.orchestration.resources import RESOURCE, OpenedPipeline, open_pipelines
from metadata_assets.orchestration.schedules import require_valid_schedules, schedules
from metadata_assets.orchestration.steps import AssetStep, as_assets
from metadata_assets.orchestration.targets import target_specs
from metadata_assets.orchestration.translation import Translation, as_function, as_key
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.members import Member, namesakes
from metadata_assets.recipe.outline import Outline, outline

# Sources that add definitions of their own, through `definitions(outline, translation)`.
_SOURCE_MODULES = {
    "datahub": "metadata_assets.orchestration.change_sensor",
    "flink": "metadata_assets.orchestration.flink.sensors",
}
_ASSET_JOBS = {
    "run": "Reads the source, and delivers its records to the target.",
    "backfill": "Copies the chosen days, and leaves the checkpoint alone.",
    "verify": "Compares the target with the source.",
    "changes": "Delivers the source's changes, and leaves out the verification.",
}
_JOBS = (*_ASSET_JOBS, RETRY_JOB, "plan", "undo")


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


def location_definitions(run: internals.StartingRun | None) -> dg.Definitions:
    """Builds our own code location. For a run's process, it builds only that run's pipelines."""
    shared = dg.Definitions(sensors=[SHARED_SENSOR], executor=chosen_executor())
    gc.disable()  # Nearly all of this stays, and collections would take a quarter of the time.
    try:
        whole = dg.Definitions.merge(shared, recipe_definitions((), as_function(None), (), run))
        if not run:
            internals.take_job_snapshots(whole)
        return whole
    finally:
        gc.enable()


def recipe_definitions(
    recipes: Sequence[str | Path],
    translation: Translation,
    deps: Sequence[dg.AssetKey],
    run: internals.StartingRun | None = None,
) -> dg.Definitions:
    finder, taken = Finder(lenient=True), dict[str, Member]()
    members = finder.listing(recipes).members
    members = (run and _members_of(run, members)) or members
    _, wrong_order = finder.order_and_faults(members)

    @cache
    def checked(member: Member) -> Outline:
        recipe = outline(member)
        if member in wrong_order:
            raise wrong_order[member]
        require_valid_schedules(recipe)
        return recipe

    @cache
    def last_asset(member: Member) -> dg.AssetKey:
        recipe = checked(member)
        return graph_of(recipe, translation).key(_assets_by_job(recipe)["run"][-1])

    def schedules_before(member: Member) -> frozenset[str]:
        found = set[str | None]()
        with suppress(Error):
            for it in finder.all_earlier(member):
                with suppress(Error):
                    found.add(checked(it).orchestration.schedule)
        return frozenset(filter(None, found))

    parts, graphs, broken = list[dg.Definitions](), list[PipelineGraph](), dict[Member, Exception]()
    for member in [*members, *finder.unmatched_entries(recipes)]:
        try:
            recipe = checked(member)
            if (other := taken.setdefault(identifier(recipe.name), member)) is not member:
                raise UsageError(namesakes([other, member]))
        except Exception as error:
            broken[member] = error
            continue
        earlier, own_deps = finder.earlier(member), list(deps)
        for it in earlier:
            with suppress(Error):  # A broken recipe shows by itself, and never succeeds.
                own_deps.append(last_asset(it))
        recipe = replace(recipe, earlier_schedules=schedules_before(member))
        graphs.append(graph_of(recipe, translation, own_deps))
        parts.append(pipeline_definitions(graphs[-1], chosen_executor()))
        if earlier:
            parts.append(
                dg.Definitions(sensors=[after_sensor(recipe, [it.name for it in earlier])])
            )
        if module := _SOURCE_MODULES.get(recipe.source_type):
            parts.append(importlib.import_module(module).definitions(recipe, translation))
    if run:
        require_one_of(_names_of(run), [graph.outline.name for graph in graphs], broken)
    targets = dg.Definitions(
        target_specs(graphs, translation), sensors=notify_sensors(recipes, members)
    )
    return dg.Definitions.merge(*parts, targets, broken_definitions(broken))


def _names_of(run: internals.StartingRun) -> set[str]:
    return {identifier(key.path[0]) for key in run.assets} or {
        run.job.removesuffix(f"_{job}") for job in _JOBS if run.job.endswith(f"_{job}")
    }


def _members_of(run: internals.StartingRun, members: Sequence[Member]) -> list[Member]:
    """Finds the pipelines that a run needs. It gives none if the names do not tell them all."""
    wanted = _names_of(run)
    found = [member for member in members if identifier(member.name) in wanted]
    is_whole = not run.assets or wanted == {identifier(member.name) for member in found}
    return found if is_whole else []


def _assets_by_job(
    outline: Outline, deps: Sequence[dg.AssetKey] = ()
) -> dict[str, list[AssetStep]]:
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


def graph_of(
    outline: Outline,
    translation: Translation = lambda spec: spec,
    deps: Sequence[dg.AssetKey] = (),
) -> PipelineGraph:
    chains = _assets_by_job(outline, deps).values()
    every = list({step.name: step for chain in chains for step in chain}.values())
    return pipeline_graph(outline, every, translation)


def pipeline_definitions(
    graph: PipelineGraph, executor: dg.ExecutorDefinition, resource: OpenedPipeline | None = None
) -> dg.Definitions:
    outline = graph.outline
    jobs = _assets_by_job(outline)
    assets = [step_asset(graph, step) for step in graph.steps if not step.by_day]
    if jobs["backfill"]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*backfill_policy", dg.BetaWarning)
            assets.append(daily_assets(graph, jobs["backfill"]))
    tags = pipeline_tags(outline)
    asset_jobs = [
        dg.define_asset_job(
            job_name(outline, job),
            [*map(graph.key, chain)],
            description=_ASSET_JOBS[job],
            executor_def=executor,
            tags=tags,
        )
        for job, chain in jobs.items()
        if chain
    ]
    return dg.Definitions(
        assets=[*assets, *internals.external_assets(graph.sources)],
        jobs=[*asset_jobs, *(manual_jobs(graph, executor) if outline.sink.resumable else ())],
        schedules=schedules(outline),
        resources={RESOURCE: resource or open_pipelines},
    )
