"""A tour that needs no server: a sample DataHub is copied into the local catalog."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from metadata_assets.common.home import home
from metadata_assets.demo import flink, kafka, sample
from metadata_assets.model.aspects import Json
from metadata_assets.model.results import RunReport
from metadata_assets.orchestration.launch import materialize, verify
from metadata_assets.recipe.loader import load


@dataclass(frozen=True)
class Stage:
    folder: Path
    acts: dict[str, Path]
    """The recipes to run, by title."""

    @property
    def recipes(self) -> Path:
        return self.folder / "recipes"

    @property
    def catalog(self) -> Path:
        return self.folder / "catalog.duckdb"

    def add(self, title: str, name: str, recipe: Json) -> None:
        sink = {"type": "datahub-lite", "config": {"config": {"file": str(self.catalog)}}}
        self.acts[title] = self.recipes / f"{name}.yml"
        self.acts[title].write_text(yaml.safe_dump(recipe | {"sink": sink}, sort_keys=False))


@contextmanager
def stage() -> Iterator[Stage]:
    """The demo's sources and recipes, made afresh. What stands in for a server ends with it."""
    made = Stage(home() / "demo", {})
    shutil.rmtree(made.folder, ignore_errors=True)
    made.recipes.mkdir(parents=True)
    database = made.folder / "datahub.sqlite"
    first_day = sample.write_table(database)
    with ExitStack() as servers:
        copy = {
            "database_connection": {"scheme": "sqlite", "database": str(database)},
            "kafka_connection": servers.enter_context(kafka.timeseries_topic()),
            "include_all_versions": True,
            "structured_properties_template_cache_invalidation_interval": 0,
        }
        made.add(
            "Copy a sample DataHub into the catalog",
            "demo_copy",
            {
                "source": {"type": "datahub", "config": copy},
                "orchestration": {"schedule": "*/10 * * * *", "history_start": first_day},
            },
        )
        jobs = {"connection": servers.enter_context(flink.cluster())}
        made.add(
            "Trace a Flink cluster's jobs down to columns",
            "demo_flink",
            {
                "source": {"type": "flink", "config": jobs},
                "orchestration": {"sensor_interval_seconds": 10},
            },
        )
        yield made


def perform(stage: Stage) -> Iterator[tuple[str, RunReport]]:
    for title, recipe in stage.acts.items():
        yield title, materialize(load(recipe))
        if recipe.stem == "demo_copy":  # Before other sources add to the catalog.
            yield "Verify the copy", verify(load(recipe))


def next_steps(stage: Stage) -> str:
    # As it was called, since it may live in an environment that is not on the PATH.
    us = "metadata-assets" if shutil.which("metadata-assets") else shlex.quote(sys.argv[0])
    file = shlex.quote(str(stage.catalog))
    dagster = "make ui" if "MAKELEVEL" in os.environ else f"{us} demo --ui"
    return (
        f"Search the catalog:       {us} catalog search orders --file {file}\n"
        f"Browse it:                {us} catalog serve --file {file}\n"
        f"See the runs in Dagster:  {dagster}"
    )
