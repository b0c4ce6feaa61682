"""Resources hold only a recipe's path, so no secret enters Dagster's storage."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any

import dagster as dg
from pydantic import PrivateAttr

from metadata_assets.common.errors import UsageError
from metadata_assets.delivery import steps
from metadata_assets.delivery.run import Run
from metadata_assets.model.aspects import Json
from metadata_assets.model.proposal import Proposal
from metadata_assets.orchestration.orphans import marked_alive
from metadata_assets.recipe.loader import load
from metadata_assets.state import runs
from metadata_assets.state.notes import StoredNotes
from metadata_assets.state.store import URL_VARIABLE, StateStore


class StateResource(dg.ConfigurableResource[Any]):
    """The state store."""

    def runs(self, pipeline: str, count: int = 10) -> list[Json]:
        """The reports of a pipeline's last runs, newest first."""
        with StateStore() as store, store.transaction() as connection:
            return [run.to_json() for run in runs.latest(connection, pipeline, count)]

    def get(self, pipeline: str, name: str) -> Any:
        """The JSON document that was put under this name, or None."""
        with StateStore() as store:
            return StoredNotes(store, pipeline).get(name)

    def put(self, pipeline: str, name: str, document: Any) -> None:
        with StateStore() as store:
            StoredNotes(store, pipeline).put(name, document)


class SinkResource(dg.ConfigurableResource[Any]):
    """A recipe's transformers and sink, for records of your own."""

    recipe: str
    """The recipe's path. Its source is not read, but its variables must be set."""

    def write(self, proposals: Iterable[Proposal]) -> Json:
        """Deliver them, and return the step's report. Refused ones become dead letters."""
        with StateStore() as store, Run(load(self.recipe), store) as run:
            report = steps.write(run, proposals)
            run.finish()
        return report.to_json()


class PipelineResource(dg.ConfigurableResource[Any]):
    """Gives all steps of a Dagster run the same `Run`, so the lock is kept between them."""

    recipe: str
    on_workers: bool = False
    """Steps run on other machines."""

    _cleanup: ExitStack = PrivateAttr(default_factory=ExitStack)
    _run: Run | None = PrivateAttr(None)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["PipelineResource"]:
        with self._cleanup:
            yield self

    def current_run(self, context: dg.AssetExecutionContext) -> Run:
        """Loads the recipe inside the step, so that a wrong one fails it with a clear message."""
        if not self._run:
            pipeline, run_id = load(self.recipe), context.run.run_id
            store = self._cleanup.enter_context(StateStore())
            record = context.instance.get_run_record_by_id(run_id)
            started = record and record.start_time
            stop_time = datetime.fromtimestamp(started, UTC) if started else datetime.now(UTC)
            self._cleanup.enter_context(marked_alive(context.instance, run_id, store))
            self._run = self._cleanup.enter_context(Run(pipeline, store, run_id, stop_time))
        if self.on_workers:
            _require_shared_sink_and_state(self._run)
        return self._run


def _require_shared_sink_and_state(run: Run) -> None:
    sink = run.pipeline.recipe.sink
    if sink.plugin.local:
        raise UsageError(
            f"The sink {sink.type} writes to one machine's disk, so it cannot run on Celery "
            "workers. Use `metadata-assets run`, or a code location without a Celery broker."
        )
    if not run.store.shared:
        raise UsageError(f"Celery workers must share their state. Set {URL_VARIABLE} to Postgres.")
