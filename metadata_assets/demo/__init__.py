"""A tour that needs no server: a copy, Flink's lineage, a dropped column and its undo."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from metadata_assets.core import private
from metadata_assets.core.home import home
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.results import RunReport
from metadata_assets.demo import flink, kafka, sample, shop
from metadata_assets.engine import maintenance
from metadata_assets.engine.changes import undo
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from metadata_assets.orchestration.launch import materialize, verify
from metadata_assets.recipe.loader import Pipeline, load


class Stage(NamedTuple):
    """One run of the tour."""

    title: str
    pipeline: Pipeline
    run: Callable[[Pipeline], RunReport]


@dataclass(frozen=True)
class Demo:
    """The demo's folder and its recipes."""

    folder: Path
    recipe_paths: dict[str, Path]
    """The recipes' files, by their names without `demo_`."""
    kafka_connection: Json = field(default_factory=dict)

    @property
    def database(self) -> Path:
        return self.folder / "datahub.sqlite"

    @property
    def orders(self) -> Path:
        return self.folder / "orders.json"

    @property
    def recipes(self) -> Path:
        return self.folder / "recipes"

    @property
    def catalog(self) -> Path:
        return self.folder / "catalog.duckdb"

    def add(self, name: str, source: str, config: Json, orchestration: Json) -> None:
        recipe = {"source": {"type": source, "config": config}, "orchestration": orchestration}
        sink = {"type": "datahub-lite", "config": {"config": {"file": str(self.catalog)}}}
        path = self.recipe_paths[name] = self.recipes / f"demo_{name}.yml"
        path.write_text(yaml.safe_dump(recipe | {"sink": sink}, sort_keys=False))


@contextmanager
def set_up() -> Iterator[Demo]:
    """Makes the demo's sources and recipes anew. Its mock servers run until the block ends."""
    demo = Demo(home() / "demo", {})
    shutil.rmtree(demo.folder, ignore_errors=True)
    private.make_folder(demo.recipes)
    first_day = sample.write_table(demo.database)
    sample.write_orders(demo.orders)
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
        demo.add("copy", "datahub", copy, schedule)
        jobs = {"connection": servers.enter_context(flink.cluster()), "jobs": flink.SETTINGS}
        sensor = {"sensor_interval_seconds": 10}
        demo.add("flink", "flink", jobs, sensor)
        demo.add("orders", "file", {"path": str(demo.orders)}, {})
        yield demo


def tour(demo: Demo) -> Iterator[Stage]:
    """Yields the stages in order. Each must have run before the next is asked for."""
    copy, jobs, orders = (load(demo.recipe_paths[name]) for name in ("copy", "flink", "orders"))
    for pipeline in (copy, jobs, orders):  # An earlier tour's servers and catalog are gone.
        with opened(pipeline) as context:
            maintenance.reset(context, None)
    yield Stage("Copy a sample DataHub into the catalog", copy, materialize)
    sample.delete_entity(demo.database, shop.SCRATCH_TABLE)
    kafka.announce_deletion(demo.kafka_connection, shop.SCRATCH_TABLE)
    yield Stage("Delete shop.tmp_export at the source, and carry that over", copy, materialize)
    # The proof comes before other sources add to the catalog.
    yield Stage("Prove that the copy equals the source", copy, verify)
    yield Stage("Trace a Flink cluster's jobs down to columns", jobs, materialize)
    sample.write_orders(demo.orders, without="amount")
    yield Stage("Drop the column shop.orders.amount, and see what that breaks", orders, materialize)
    sample.write_orders(demo.orders)
    yield Stage("Take that run back", orders, _undo_last_run)


def _undo_last_run(pipeline: Pipeline) -> RunReport:
    with opened(pipeline) as context:
        return Run.undo(context, undo.undoable_runs(context)[0]).execute_all()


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
