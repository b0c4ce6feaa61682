"""Resources hold paths and the names of variables, so no secret enters Dagster's storage."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import PrivateAttr

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.changes import brake
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.orchestration.internals import IntEnvVar
from metadata_assets.orchestration.names import FORCE_TAG
from metadata_assets.orchestration.orphans import marked_alive
from metadata_assets.recipe.loader import Pipeline, from_document, load
from metadata_assets.state import runs
from metadata_assets.state.notes import StoredNotes
from metadata_assets.state.store import URL_VARIABLE, StateStore


class StateResource(dg.ConfigurableResource[Any]):
    """The state store."""

    url: str | None = None
    """Its address. Give one with a password as `EnvVar`. By default it is the pipelines' store."""

    def runs(self, pipeline: str, count: int = 10) -> list[Json]:
        """The reports of a pipeline's last runs, newest first."""
        with _store(self.url) as store, store.transaction() as connection:
            return [run.to_json() for run in runs.latest(connection, pipeline, count)]

    def get(self, pipeline: str, name: str) -> Any:
        """The JSON document that was put under this name, or None."""
        with _store(self.url) as store:
            return StoredNotes(store, pipeline).get(name)

    def put(self, pipeline: str, name: str, document: Any) -> None:
        with _store(self.url) as store:
            StoredNotes(store, pipeline).put(name, document)


class SinkResource(dg.ConfigurableResource[Any]):
    """Delivers records of your own. Give it either `recipe` or `sink`."""

    recipe: str | None = None
    """A recipe, for its transformers and sink. Its source is not read, but its variables must be
    set."""
    sink: dict[str, Any] | None = None
    """A recipe's `sink` block. Any value in it may be an `EnvVar`."""
    pipeline_name: str = "own_records"
    """With `sink`, the name that its reports and dead letters are kept under."""
    state_url: str | None = None
    """As `StateResource.url`."""

    def __init__(self, **fields: Any) -> None:
        if "sink" in fields:
            fields["sink"] = _with_variable_names(fields["sink"])
        super().__init__(**fields)
        if (self.recipe is None) == (self.sink is None):
            raise UsageError("SinkResource takes either `recipe` or `sink`.")

    def write(self, proposals: Iterable[Proposal]) -> Json:
        """Deliver them, and return the step's report. Refused ones become dead letters."""
        with _store(self.state_url) as store, Run(self._pipeline(), store) as run:
            report = steps.write(run, proposals)
            run.finish()
        return report.to_json()

    def _pipeline(self) -> Pipeline:
        if self.recipe is not None:
            return load(self.recipe)
        written = {"pipeline_name": self.pipeline_name, "sink": self.sink}
        unread_source = {"type": "file", "config": {"path": os.devnull}}
        pipeline = from_document(written | {"source": unread_source}, Path("SinkResource"))
        return replace(pipeline, redacted={key: pipeline.redacted[key] for key in written})


def _store(url: str | None) -> StateStore:
    """Dagster resolves an `EnvVar` only inside a run."""
    if isinstance(url, dg.EnvVar) and not (url := (variable := url).get_value()):
        raise UsageError(f"The variable {variable.env_var_name} is not set.")
    return StateStore(url)


def _with_variable_names(value: Any) -> Any:
    """A copy with `${NAME}` for each `EnvVar`, so that it is expanded and masked as in a recipe."""
    if isinstance(value, dg.EnvVar):
        return f"${{{value.env_var_name}}}"
    if isinstance(value, IntEnvVar):
        return f"${{{value.name}}}"
    if isinstance(value, dict):
        return {key: _with_variable_names(item) for key, item in value.items()}
    return [*map(_with_variable_names, value)] if isinstance(value, list) else value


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

    def current_run(self, context: dg.AssetExecutionContext | dg.OpExecutionContext) -> Run:
        """Loads the recipe inside the step, so that a wrong one fails it with a clear message."""
        if not self._run:
            pipeline, run_id = load(self.recipe), context.run.run_id
            store = self._cleanup.enter_context(StateStore())
            record = context.instance.get_run_record_by_id(run_id)
            started = record and record.start_time
            stop_time = datetime.fromtimestamp(started, UTC) if started else datetime.now(UTC)
            self._cleanup.enter_context(marked_alive(context.instance, run_id, store))
            self._run = self._cleanup.enter_context(Run(pipeline, store, run_id, stop_time))
            if context.run.tags.get(FORCE_TAG, "").lower() != "true":
                self._run.brake = brake.check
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
