"""Whether a pipeline keeps state, and that no recipe which chooses other records shares it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from metadata_assets.core import environment
from metadata_assets.core.config.base import may_be_on
from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.redaction import redact_settings
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import ownership
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import Stream
from metadata_assets.state.notes import CLAIM, ENVIRONMENT, Claim, StoredNotes

HOW_TO_PART = (
    "Give this one a `pipeline_name` of its own. If it replaces the other, run "
    "`metadata-assets state reset` on it."
)
_IN = "the connector's state in {}"


def filters_of(pipeline: Pipeline) -> Json:
    """Collects the settings that choose and change the records."""
    source = pipeline.recipe.source
    values = {key: getattr(source.config, key) for key in source.plugin.filters}
    values["transformers"] = pipeline.redacted.get("transformers") or []
    return {
        key: to_jsonable_python(sorted(value) if isinstance(value, frozenset) else value)
        for key, value in values.items()
    }


def selection_of(pipeline: Pipeline) -> str:
    """Gives a digest of what decides which records a recipe gives."""
    selection = filters_of(pipeline)
    if not pipeline.recipe.source.plugin.verifiable or ownership.removes_stale(pipeline):
        selection["source"] = pipeline.redacted["source"]
    return _digest(selection)


def _digest(document: Json) -> str:
    text = json.dumps(document, sort_keys=True, default=str).encode()
    return blake2b(text, digest_size=8).hexdigest()


def _keeps_state(pipeline: Pipeline) -> bool:
    enabled = pipeline.recipe.source.config.stateful_ingestion.enabled
    return pipeline.recipe.sink.plugin.resumable and enabled is not False


def resumes(pipeline: Pipeline, stream: Stream[Any] | None = None) -> bool:
    """A change log keeps its place, since no new copy would find the deletions in it."""
    settings = pipeline.recipe.source.config.stateful_ingestion
    starts_over = settings.ignore_old_state and not (stream and stream.is_change_log)
    return _keeps_state(pipeline) and not starts_over


def saves(pipeline: Pipeline) -> bool:
    settings = pipeline.recipe.source.config.stateful_ingestion
    return _keeps_state(pipeline) and not (settings.ignore_new_state or pipeline.options.preview)


def claim_state(run: RunContext, stream: Stream[Any], *, from_any: bool = False) -> None:
    """Notes which recipe file uses this stream's state. Raises if one with other filters does.

    Each would skip the other's rows and close its dead letters, or remove what it wrote.
    """
    if not from_any and (cause := shared_state(run, stream)):
        raise UsageError(f"{cause} {HOW_TO_PART}")
    for subject, ours, _ in _claims(run.pipeline, stream):
        if run.state.notes.read(CLAIM.of(subject)) != ours:
            run.state.notes.write(CLAIM.of(subject), ours)
    if stream in run.pipeline.streams and (place := _place_beyond_environment(run.pipeline)):
        with suppress(Error), _common_notes(run) as notes:
            notes.write(ENVIRONMENT.of(place), environment.name() or "")


def shared_state(run: RunContext, stream: Stream[Any]) -> str | None:
    """Says which other recipe file has this stream's state, if one has."""
    pipeline = run.pipeline
    for subject, ours, is_strict in _claims(pipeline, stream):
        last = run.state.notes.read(CLAIM.of(subject))
        if not last or last.path == ours.path or last.selection == ours.selection:
            continue
        # A recipe that states its name may have been moved and edited at once.
        may_have_moved = pipeline.recipe.pipeline_name or not is_strict
        if not may_have_moved or Path(last.path).exists():
            return (
                f"{pipeline.path} and {last.path} are both the pipeline {pipeline.name}, but "
                "choose different records, so they cannot share its state."
            )
    return _shared_between_environments(run) if stream in pipeline.streams else None


def _shared_between_environments(run: RunContext) -> str | None:
    """Each environment's scan would take the other's entities for stale."""
    if not (place := _place_beyond_environment(run.pipeline)):
        return None
    with suppress(Error), _common_notes(run) as notes:  # The account may have only its own schema.
        if (other := notes.read(ENVIRONMENT.of(place))) not in (None, environment.name() or ""):
            runs = f"with --env {other}" if other else "with no --env"
            return (
                f"The pipeline {run.pipeline.name} has run {runs}, and two environments cannot "
                f"share {place}."
            )
    return None


def _place_beyond_environment(pipeline: Pipeline) -> str | None:
    """With no server and no provider, a connector's state is in the environment's own store."""
    place = _place_of_connector_state(pipeline)
    is_in_our_store = not pipeline.datahub_api and place == _IN.format(pipeline.target.address)
    return None if is_in_our_store else place


@contextmanager
def _common_notes(run: RunContext) -> Iterator[StoredNotes]:
    with run.state.store.open_common() as store:
        yield StoredNotes(store, run.pipeline.name)


def _claims(pipeline: Pipeline, stream: Stream[Any]) -> Iterator[tuple[str, Claim, bool]]:
    """Yields each piece of state that the stream uses, our claim, and whether that is strict."""
    if stream not in pipeline.streams:
        return
    ours = Claim(str(pipeline.path), selection_of(pipeline))
    if place := _place_of_connector_state(pipeline):
        source = stream.identity(pipeline.recipe.source.config)
        yield place, Claim(ours.path, f"{ours.selection} {source}"), True
    if not pipeline.target.sink.resumable:
        return
    if pipeline.recipe.source.plugin.verifiable or ownership.removes_stale(pipeline):
        yield pipeline.route(stream).digest, ours, True
    if ownership.keeps_inventory(pipeline):  # One inventory serves every source of a pipeline.
        whole = Claim(ours.path, f"{ours.selection} {pipeline.route(pipeline.streams[0]).digest}")
        yield pipeline.target.identity, whole, False


def _place_of_connector_state(pipeline: Pipeline) -> str | None:
    """An official source keeps its state by the pipeline's name alone, whatever the sink is."""
    source = pipeline.connector.source
    stateful = source and source["config"].get("stateful_ingestion")
    if not (isinstance(stateful, dict) and may_be_on(stateful.get("enabled"))):
        return None
    provider, server = stateful.get("state_provider"), pipeline.datahub_api
    if isinstance(provider, dict) and provider.get("config"):
        place = _digest(redact_settings(provider))
    else:
        place = server.identity if server else pipeline.target.address
    return _IN.format(place)
