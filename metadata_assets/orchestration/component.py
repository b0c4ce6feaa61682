"""`RecipeComponent`: recipes in a project that `dg` manages."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import dagster as dg
import yaml
from pydantic import BaseModel, Field

from metadata_assets.orchestration.factory import recipe_definitions
from metadata_assets.orchestration.housekeeping import SENSOR_NAME, housekeeping_sensor
from metadata_assets.orchestration.internals import TranslationFn, TranslationFnResolver
from metadata_assets.orchestration.names import PIPELINE_TAG

_EXAMPLE = {
    "source": {
        "type": "datahub",
        "config": {"database_connection": {"sqlalchemy_uri": "${SOURCE_DB_URL}"}},
    },
    "sink": {
        "type": "datahub-rest",
        "config": {"server": "${DATAHUB_GMS_URL}", "token": "${DATAHUB_GMS_TOKEN}"},
    },
}


class ScaffoldOptions(BaseModel):
    recipe: str | None = Field(
        None, description="A recipe or folder that you have. Without it, an example is written."
    )


class RecipeScaffolder(dg.Scaffolder[ScaffoldOptions]):
    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldOptions]:
        return ScaffoldOptions

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldOptions]) -> None:
        folder = request.target_path
        if given := request.params.recipe:
            recipe = os.path.relpath(Path(given).expanduser().resolve(), folder.resolve())
        else:
            recipe = "recipe.yml"
            if not (folder / recipe).exists():
                example = {"pipeline_name": folder.name, **_EXAMPLE}
                (folder / recipe).write_text(yaml.safe_dump(example, sort_keys=False))
        dg.scaffold_component(request, {"recipe": recipe})


@dg.scaffold_with(RecipeScaffolder)
@dataclass
class RecipeComponent(dg.Component, dg.Resolvable):
    """Runs DataHub ingestion recipes as assets, with their jobs, schedules and sensors."""

    recipe: Annotated[
        str,
        dg.Resolver.default(description="A recipe, a folder or a project, relative to defs.yaml."),
    ]
    translation: Annotated[
        TranslationFn[str] | None,
        TranslationFnResolver[str](lambda pipeline: {"pipeline": pipeline}),
    ] = None
    deps: Annotated[
        Sequence[dg.ResolvedAssetKey] | None,
        dg.Resolver.default(description="The assets that each pipeline's run comes after."),
    ] = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        def translate(spec: dg.AssetSpec) -> dg.AssetSpec:
            return self.translation(spec, spec.key.path[0]) if self.translation else spec

        folder = context.path if context.path.is_dir() else context.path.parent
        path = folder / Path(self.recipe).expanduser()
        pipelines = recipe_definitions([path], translate, self.deps or ())
        # Dagster copies a component's sensors, so components cannot share one.
        sensors = [
            housekeeping_sensor(f"{SENSOR_NAME}_{(job.tags or {})[PIPELINE_TAG]}")
            for job in list(pipelines.jobs or ())[:1]
            if PIPELINE_TAG in (job.tags or {})
        ]
        return dg.Definitions.merge(pipelines, dg.Definitions(sensors=sensors))
