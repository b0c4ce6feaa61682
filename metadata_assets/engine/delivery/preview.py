"""Cuts a stream short for `run --preview`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from metadata_assets.core.model.proposal import Batch
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import Stream


def previewed(pipeline: Pipeline, stream: Stream[Any], batches: Iterator[Batch]) -> Iterator[Batch]:
    """An official source stops by itself. A change log is not read, since it carries deletions."""
    if not (count := pipeline.options.preview) or not stream.writes or pipeline.connector.source:
        return batches
    return iter(()) if stream.is_change_log else _first(batches, count)


def _first(batches: Iterator[Batch], count: int) -> Iterator[Batch]:
    for batch in batches:
        if len(batch.records) >= count:
            yield replace(batch, records=batch.records[:count], position=None, wait_for=None)
            return
        count -= len(batch.records)
        yield batch
