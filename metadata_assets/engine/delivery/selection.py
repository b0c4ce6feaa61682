"""Whether a pipeline keeps state, and that no recipe which chooses other records shares it."""

import json
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import ownership
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import Stream
from metadata_assets.state.notes import CLAIM, Claim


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
    text = json.dumps(selection, sort_keys=True, default=str).encode()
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
    pipeline = run.pipeline
    if not (pipeline.target.sink.resumable and stream in pipeline.streams):
        return
    ours = Claim(str(pipeline.path), selection_of(pipeline))
    if pipeline.recipe.source.plugin.verifiable or ownership.removes_stale(pipeline):
        _claim(run, pipeline.route(stream).digest, ours, from_any, is_strict=True)
    if ownership.keeps_inventory(pipeline):  # One inventory serves every source of a pipeline.
        whole = Claim(ours.path, f"{ours.selection} {pipeline.route(pipeline.streams[0]).digest}")
        _claim(run, pipeline.target.identity, whole, from_any, is_strict=False)


def _claim(run: RunContext, subject: str, ours: Claim, from_any: bool, *, is_strict: bool) -> None:
    pipeline, note = run.pipeline, CLAIM.of(subject)
    if (last := run.state.notes.read(note)) == ours:
        return
    is_another = (
        last and not from_any and last.path != ours.path and last.selection != ours.selection
    )
    # A recipe that states its name may have been moved and edited at once.
    may_have_moved = pipeline.recipe.pipeline_name or not is_strict
    if last and is_another and (not may_have_moved or Path(last.path).exists()):
        raise UsageError(
            f"{pipeline.path} and {last.path} are both the pipeline {pipeline.name}, but "
            "choose different records, so they cannot share its state. Give this one a "
            "`pipeline_name` of its own. If it replaces the other, run "
            "`metadata-assets state reset` on it."
        )
    run.state.notes.write(note, ours)
