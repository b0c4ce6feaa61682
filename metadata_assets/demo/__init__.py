"""A tour that needs no server: a sample DataHub is copied into the local catalog."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from metadata_assets.core import private
from metadata_assets.core.home import home
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.results import RunReport
from metadata_assets.demo import flink, kafka, sample, shop
from metadata_assets.orchestration.launch import materialize, verify
from metadata_assets.recipe.loader import Pipeline, load


@dataclass(frozen=True)
class Demo:
    """The demo's folder and its recipes."""

    folder: Path
    recipe_paths: dict[str, Path]
    """The recipes to run, by title."""
    kafka_connection: Json = field(default_factory=dict)

    @property
    def database(self) -> Path:
        return self.folder / "datahub.sqlite"

    @property
    def recipes(self) -> Path:
        return self.folder / "recipes"

    @property
    def catalog(self) -> Path:
        return self.folder / "catalog.duckdb"

    def add(self, title: str, name: str, source: str, config: Json, orchestration: Json) -> None:
        recipe = {"source": {"type": source, "config": config}, "orchestration": orchestration}
        sink = {"type": "datahub-lite", "config": {"config": {"file": str(self.catalog)}}}
        path = self.recipe_paths[title] = self.recipes / f"{name}.yml"
        path.write_text(yaml.safe_dump(recipe | {"sink": sink}, sort_keys=False))


@contextmanager
def set_up() -> Iterator[Demo]:
    """Makes the demo's sources and recipes anew. Its mock servers run until the block ends."""
    demo = Demo(home() / "demo", {})
    shutil.rmtree(demo.folder, ignore_errors=True)
    private.make_folder(demo.recipes)
    first_day = sample.write_table(demo.database)
    with ExitStack() as servers:
        demo.kafka_connection.update(servers.enter_context(kafka.cluster()))
        copy = {
            "database_connection": {"scheme": "sqlite", "database": str(demo.database)},
            "kafka_connection": demo.kafka_connection,
            "mirror": True,
            "include_all_versions": True,
            "structured_properties_template_cache_invalidation_interval": 0,
        }
        schedule = {"schedule": "*/10 * * * *", "history_start": first_day}
        demo.add("Copy a sample DataHub into the catalog", "demo_copy", "datahub", copy, schedule)
        jobs = {"connection": servers.enter_context(flink.cluster()), "jobs": flink.SETTINGS}
        sensor = {"sensor_interval_seconds": 10}
        title = "Trace a Flink cluster's jobs down to columns"
        demo.add(title, "demo_flink", "flink", jobs, sensor)
        yield demo


def run_recipes(demo: Demo) -> Iterator[tuple[str, Pipeline, RunReport]]:
    for title, recipe in demo.recipe_paths.items():
        pipeline = load(recipe)
        yield title, pipeline, materialize(pipeline)
        if recipe.stem == "demo_copy":  # Before other sources add to the catalog.
            sample.delete_entity(demo.database, shop.SCRATCH_TABLE)
            kafka.announce_deletion(demo.kafka_connection, shop.SCRATCH_TABLE)
            title = "Delete shop.tmp_export at the source, and carry that over"
            yield title, pipeline, materialize(pipeline)
            yield "Prove that the copy equals the source", pipeline, verify(pipeline)


def next_steps(demo: Demo, *, with_ui: bool) -> str:
    # The command may be in an environment that is not on the PATH.
    command = "metadata-assets" if shutil.which("metadata-assets") else shlex.quote(sys.argv[0])
    file = shlex.quote(str(demo.catalog))
    dagster = "make ui" if "MAKELEVEL" in os.environ else f"{command} demo --ui"
    lines = [
        f"Search the catalog:       {command} catalog search orders --file {file}",
        f"Browse it:                {command} catalog serve --file {file}",
    ]
    return "\n".join(lines if with_ui else [*lines, f"See the runs in Dagster:  {dagster}"])
