"""One group of assets, with its jobs and schedule, for each recipe."""

import importlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import dagster as dg

from metadata_assets.common.errors import Error, UsageError
from metadata_assets.orchestration.assets import external_assets, resource_key, stream_assets
from metadata_assets.orchestration.executors import chosen_executor
from metadata_assets.orchestration.names import PIPELINE_TAG, asset_key, identifier
from metadata_assets.orchestration.orphans import orphan_sensor
from metadata_assets.orchestration.resources import PipelineResource
from metadata_assets.orchestration.schedules import schedule
from metadata_assets.orchestration.verification import verification_asset
from metadata_assets.recipe.loader import SUFFIXES, Outline, outline

RECIPES_VARIABLE = "METADATA_ASSETS_RECIPES"
# Sources that add definitions of their own, through a function `definitions(outline)`.
_SOURCE_MODULES = {"flink": "metadata_assets.orchestration.flink"}


def default_recipe_paths() -> list[Path]:
    return [Path(it) for it in (os.environ.get(RECIPES_VARIABLE) or "recipes").split(os.pathsep)]


def build_definitions(*recipes: str | Path) -> dg.Definitions:
    """The assets, jobs, schedules and sensors of these recipes, or folders of recipes.

    It makes no network call and needs no variable set.
    """
    parts, taken = list[dg.Definitions](), dict[str, Path]()
    for number, path in enumerate(dict.fromkeys(_recipe_files(recipes or default_recipe_paths()))):
        try:
            recipe = outline(path)
            if (other := taken.setdefault(identifier(recipe.name), path)) != path:
                raise UsageError(f"{path}: {other} has the same name. Set `pipeline_name`.")
            parts.append(pipeline_definitions(recipe, chosen_executor()))
            if recipe.source_type in _SOURCE_MODULES:
                parts.append(
                    importlib.import_module(_SOURCE_MODULES[recipe.source_type]).definitions(recipe)
                )
        except Error as error:
            parts.append(_broken_recipe(path, error, number))
    assets = [asset for part in parts for asset in part.assets or ()]
    steps = {
        it.op.name for it in assets if isinstance(it, dg.AssetsDefinition) and it.is_executable
    }
    return dg.Definitions.merge(dg.Definitions(sensors=[orphan_sensor(steps)]), *parts)


def _recipe_files(places: Sequence[str | Path]) -> Iterator[Path]:
    for place in places:
        path = Path(place).expanduser().resolve()
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.iterdir()):
            if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
                yield file


def _broken_recipe(path: Path, error: Error, number: int) -> dg.Definitions:
    key = asset_key("broken_recipes", f"{number}_{identifier(path.name)}")
    description = f"This recipe cannot be loaded.\n\n```\n{str(error).replace('```', '')}\n```"
    return dg.Definitions([dg.AssetSpec(key, description=description, group_name="broken_recipes")])


def job_name(outline: Outline, job: Literal["run", "backfill", "verify"] = "run") -> str:
    return identifier(outline.name, job)


def pipeline_definitions(outline: Outline, executor: dg.ExecutorDefinition) -> dg.Definitions:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*backfill_policy", dg.BetaWarning)
        run, backfill = (stream_assets(outline, by_day=by_day) for by_day in (False, True))
        writing = [a for a, stream in zip(run, outline.streams, strict=True) if stream.writes]
        external = external_assets(outline, [asset.key for asset in (*writing, *backfill)])
        verify = []
        if outline.source.verifiable:
            verify = [verification_asset(outline, run[-1].key, by_day=False)]
        if verify and outline.verify_after_run:
            run += verify
            backfill += [verification_asset(outline, a.key, by_day=True) for a in backfill[-1:]]
    jobs = {
        job_name(outline): run,
        job_name(outline, "backfill"): backfill,
        job_name(outline, "verify"): verify,
    }
    tags = {PIPELINE_TAG: identifier(outline.name)}
    on_workers = executor is not dg.in_process_executor
    return dg.Definitions(
        assets=[*{asset.key: asset for asset in (*run, *backfill, *verify)}.values(), *external],
        jobs=[
            dg.define_asset_job(name, assets, executor_def=executor, tags=tags)
            for name, assets in jobs.items()
            if assets
        ],
        schedules=[schedule(outline, job_name(outline))],
        resources={
            resource_key(outline): PipelineResource(recipe=str(outline.path), on_workers=on_workers)
        },
    )
