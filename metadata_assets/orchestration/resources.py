"""Resources hold paths and the names of variables, so no secret enters Dagster's storage."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.context import RunContext, opened
from metadata_assets.engine.last_start import load_for_run
from metadata_assets.engine.run import Run
from metadata_assets.engine.workers import require_shared_sink_and_state
from metadata_assets.orchestration.executors import on_celery
from metadata_assets.orchestration.internals import IntEnvVar
from metadata_assets.orchestration.orphans import marked_alive
from metadata_assets.recipe import lookup
from metadata_assets.recipe.loader import Pipeline, from_member, load
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.outline import Outline
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

RESOURCE = "metadata_assets_pipelines"

Context = dg.AssetExecutionContext | dg.OpExecutionContext


class StateResource(dg.ConfigurableResource[Any]):
    """The state store."""

    url: str | None = None
    """Its address. Give one with a password as `EnvVar`. By default it is the pipelines' store."""

    def runs(self, pipeline: str, count: int = 10) -> list[Json]:
        """Reads the reports of a pipeline's last runs, newest first."""
        with StateStore(_resolved(self.url)) as store:
            return [run.to_json() for run in PipelineState(store, pipeline).runs.latest(count)]

    def get(self, pipeline: str, name: str) -> Any:
        """Reads the JSON document that was put under this name, or gives None."""
        with StateStore(_resolved(self.url)) as store:
            return PipelineState(store, pipeline).notes.get(name)

    def put(self, pipeline: str, name: str, document: Any) -> None:
        with StateStore(_resolved(self.url)) as store:
            PipelineState(store, pipeline).notes.put(name, document)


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
        """Delivers the records, and returns the step's report. Refused ones become dead letters."""
        with opened(self._pipeline(), _resolved(self.state_url)) as context:
            [report] = Run.write(context, proposals).execute_all().steps.values()
        return report.to_json()

    def _pipeline(self) -> Pipeline:
        if self.recipe is not None:
            if (pipeline := load(self.recipe)).target.is_replaced_by_each_run:
                raise UsageError(
                    f"These records would replace the file that {pipeline.path} writes. Give "
                    "SinkResource a `sink` with a file of its own."
                )
            return pipeline
        written = {"pipeline_name": self.pipeline_name, "sink": self.sink}
        unread_source = {"type": "file", "config": {"path": os.devnull}}
        pipeline = from_member(Member(Path("SinkResource"), written | {"source": unread_source}))
        return replace(pipeline, redacted={key: pipeline.redacted[key] for key in written})


def _resolved(url: str | None) -> str | None:
    """Dagster resolves an `EnvVar` only inside a run."""
    if isinstance(url, dg.EnvVar) and not (url := (variable := url).get_value()):
        raise UsageError(f"The variable {variable.env_var_name} is not set.")
    return url


def _with_variable_names(value: Any) -> Any:
    """Puts `${NAME}` for each `EnvVar`, so that it is expanded and masked as in a recipe."""
    if isinstance(value, dg.EnvVar):
        return f"${{{value.env_var_name}}}"
    if isinstance(value, IntEnvVar):
        return f"${{{value.name}}}"
    if isinstance(value, dict):
        return {key: _with_variable_names(item) for key, item in value.items()}
    return [*map(_with_variable_names, value)] if isinstance(value, list) else value


class OpenPipelines:
    """Gives all of a pipeline's steps in a Dagster run the same context, and so the same lock."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self._runs = cleanup, dict[str, RunContext]()
        self._variables = dict[str, dict[str, str]]()

    def current_run(self, context: Context, outline: Outline) -> RunContext:
        """Loads the recipe inside the step, so that a wrong one fails it with a clear message."""
        if outline.name not in self._runs:
            self._runs[outline.name] = self._open(context, outline)
            self._variables[outline.name] = lookup.exported()
        # Another pipeline's step may have run in between, with other servers and credentials.
        lookup.set_exported(self._variables[outline.name])
        if on_celery():
            require_shared_sink_and_state(self._runs[outline.name], "Celery workers")
        return self._runs[outline.name]

    def _open(self, context: Context, outline: Outline) -> RunContext:
        run = self._cleanup.enter_context(opened(load_for_run(outline.address)))
        if run.pipeline.name != outline.name:
            raise UsageError(
                f"{outline.address.path} was the pipeline {outline.name} when Dagster loaded it, "
                f"and in this run it is {run.pipeline.name}. Give the variables in its "
                "`pipeline_name` the same values in both, or reload the code location."
            )
        run.id = context.run.run_id
        record = context.instance.get_run_record_by_id(run.id)
        if record and record.start_time:
            run.stop_time = datetime.fromtimestamp(record.start_time, UTC)
        self._cleanup.enter_context(marked_alive(context.instance, run.id, run.state.store))
        self._cleanup.callback(run.release)  # Before the run stops counting as alive.
        return run

    def note_error(self, error: Exception) -> None:
        """Dagster's log has the error, and nobody else asks for it."""


@dg.resource(description="Opens the recipes of a run, and holds their locks until it ends.")
def open_pipelines() -> Iterator[OpenPipelines]:
    """All pipelines share it, since Dagster puts every resource into every job's snapshot."""
    with ExitStack() as cleanup:
        yield OpenPipelines(cleanup)


@dataclass
class OpenedPipeline:
    """Takes the place of `OpenPipelines` for the command line, which has loaded the recipe."""

    run: RunContext
    error: Exception | None = None
    """The last error of a step, which Dagster would only keep as text."""

    def current_run(self, context: Context, outline: Outline) -> RunContext:
        return self.run

    def note_error(self, error: Exception) -> None:
        self.error = error
