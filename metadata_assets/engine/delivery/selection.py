"""Keeps two recipes that choose different records from sharing one pipeline's state."""

import json
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.context import RunContext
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


def removes_stale(pipeline: Pipeline, stream: Stream[Any]) -> bool:
    return stream.is_full_listing and bool(pipeline.recipe.source.config.stateful_ingestion.enabled)


def claim_state(run: RunContext, stream: Stream[Any], *, from_any: bool = False) -> None:
    """Notes which recipe file uses this stream's state. Raises if one with other filters does.

    Each would skip the other's rows and close its dead letters, or remove its entities as stale.
    """
    pipeline, selection = run.pipeline, filters_of(run.pipeline)
    if removes_stale(pipeline, stream):
        selection["source"] = pipeline.redacted["source"]
    elif not (pipeline.recipe.source.plugin.verifiable and stream in pipeline.streams):
        return
    if not pipeline.target.sink.resumable:
        return
    text = json.dumps(selection, sort_keys=True, default=str).encode()
    ours = Claim(str(pipeline.path), blake2b(text, digest_size=8).hexdigest())
    note = CLAIM.of(pipeline.route(stream).digest)
    if (last := run.state.notes.read(note)) == ours:
        return
    is_another = (
        last and not from_any and last.path != ours.path and last.selection != ours.selection
    )
    # A recipe that states its name may have been moved and edited at once.
    if last and is_another and (not pipeline.recipe.pipeline_name or Path(last.path).exists()):
        raise UsageError(
            f"{pipeline.path} and {last.path} are both the pipeline {pipeline.name}, but "
            "choose different records, so they cannot share its state. Give this one a "
            "`pipeline_name` of its own. If it replaces the other, run "
            "`metadata-assets state reset` on it."
        )
    run.state.notes.write(note, ours)
