"""The source as a verification reads it: what the target should hold now."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Any

from metadata_assets.core.chunks import by_size
from metadata_assets.core.model.final_state import FinalState
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.copy import reading
from metadata_assets.engine.verify.mismatches import PAGE_BYTES
from metadata_assets.sources.base import Lookup, Stream
from metadata_assets.transformers import transform


class SourceView:
    """One of the pipeline's streams, read for comparison."""

    def __init__(self, run: RunContext, stream: Stream[Any], window: Window | None) -> None:
        self.stream, self._pipeline, source = stream, run.pipeline, run.pipeline.recipe.source
        # The source's own figures and warnings belong to the copy's report, not to this one.
        self.context = replace(run.source(Report(quiet=True), stream, window), verifying=True)
        assert source.plugin.filtered
        self.by_key, self.filters = self.context.by_key, source.plugin.filtered(source.config)
        self.began = min(run.stop_time, self.by_key.clock()) if self.by_key else run.stop_time

    @property
    def name(self) -> str:
        """The source's address, without credentials."""
        name = self.stream.identity(self._pipeline.recipe.source.config)
        api = self._pipeline.recipe.datahub_api
        return api.identity if api and name == "datahub_api" else name

    @property
    def has_versioned_aspects(self) -> bool:
        return bool(self.by_key) or self.stream.is_full_listing

    def batches(self) -> Generator[Batch, None, None]:
        """Reads through the transformers, with one record for each key or timeseries value."""
        with reading(self._pipeline, self.stream, self.context) as batches:
            if not self.stream.is_full_listing:
                yield from batches
                return
            # A file may hold several versions of an aspect, patches and deletions.
            with closing(FinalState()) as state:
                for batch in batches:
                    state.apply(batch.records)
                    yield Batch(refused=batch.refused)
                yield from map(Batch, by_size(state.records(), lambda r: len(r.value), PAGE_BYTES))

    def transformed(self, records: Sequence[Proposal]) -> list[Proposal]:
        batch = Batch([record for record in records if not record.syntax_error()])
        batches = transform(self._pipeline.recipe.transformers, iter([batch]), self.context)
        return [record for batch in batches for record in batch.records]

    def look_up(self, keys: Iterable[Key]) -> Iterator[Lookup]:
        """Reads what the source holds under these keys now, in bounded parts."""
        return map(self.by_key.look_up, self.by_key.split(keys)) if self.by_key else iter(())

    def current(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        return (self.transformed(found.records) for found in self.look_up(keys))

    def without_deleted_entities(self, records: Sequence[Proposal]) -> Sequence[Proposal]:
        config = self._pipeline.recipe.source.config
        return self.stream.without_deleted_entities(config, self.context, records)

    def changed_since(self, moment: datetime) -> Iterator[Sequence[Proposal]]:
        """Reads what the source's latest changes give. A file cannot tell, so it is read again."""
        if self.by_key:
            return self.current(self.by_key.changed_since(moment))
        return (batch.records for batch in self.batches())
