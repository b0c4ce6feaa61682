"""Tests all that a run will need, and writes nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from metadata_assets.core.model.proposal import PROBE
from metadata_assets.core.model.report import Finding, Report, probe
from metadata_assets.engine import notify, privileges
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sinks.target import Target
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.official import tasks
from metadata_assets.state.notes import InMemoryNotes
from metadata_assets.state.store import StateStore


def findings(pipeline: Pipeline, *, notifies: bool = False) -> Iterator[Finding]:
    """With `notifies`, each recipient is sent a test message."""
    source, sink = pipeline.recipe.source, pipeline.recipe.sink
    yield Finding("recipe", "ok", f"{pipeline.name}, from {source.type} to {sink.type}")
    yield from (Finding("recipe", "warning", warning) for warning in pipeline.warnings)
    yield probe("state store", _open_store)
    yield from notify.findings(pipeline, sends=notifies)
    yield from of_source(pipeline)
    if official := [it.official_block for it in pipeline.recipe.transformers if it.is_official]:
        yield from tasks.findings(_context(pipeline), None, official)
    of_sink = list(sink.plugin.check(sink.config))
    yield from of_sink
    if all(finding.status != "failed" for finding in of_sink):
        yield from privileges.findings(pipeline)
    if (place := pipeline.target.verified_place).table:  # No source or sink has tried it.
        yield probe("target database", lambda: _read(place))


def of_source(pipeline: Pipeline) -> Iterable[Finding]:
    source = pipeline.recipe.source
    return source.plugin.check(source.config, _context(pipeline))


def _context(pipeline: Pipeline) -> SourceContext:
    now, api = datetime.now(UTC), pipeline.datahub_api
    context = SourceContext(pipeline.name, "check", now, Report(), InMemoryNotes(), datahub_api=api)
    return replace(context, target_api=pipeline.target.api, connector=pipeline.connector)


def _read(place: Target) -> str:
    with place.open_reader() as reader:
        list(reader.current([PROBE]))
        return reader.name


def _open_store() -> str:
    with StateStore() as store:
        return store.address
