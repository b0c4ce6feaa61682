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
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.engine.verify.mismatches import PAGE_BYTES
from metadata_assets.sources.base import Stream
from metadata_assets.transformers import transform


class SourceView:
    """One of the pipeline's streams."""

    def __init__(self, run: Run, stream: Stream[Any], window: Window | None) -> None:
        self.stream, self._pipeline = stream, run.pipeline
        # The source's own figures and warnings belong to the copy's report, not to this one.
        self.scan = replace(run.scan(Report(quiet=True), stream, window), verifying=True)
        self.queries = run.queries(stream, self.scan)
        self.began = min(run.stop_time, self.queries.clock())

    @property
    def name(self) -> str:
        """Its address, without credentials."""
        name = self.stream.identity(self._pipeline.recipe.source.config)
        api = self._pipeline.recipe.datahub_api
        return api.identity if api and name == "datahub_api" else name

    @property
    def has_versioned_aspects(self) -> bool:
        return self.queries.has_current_values or self.stream.is_full_listing

    def batches(self) -> Generator[Batch, None, None]:
        """After the transformers, with one record for each key or timeseries value."""
        with steps.reading(self._pipeline, self.stream, self.scan) as batches:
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
        batches = transform(self._pipeline.recipe.transformers, iter([batch]), self.scan)
        return [record for batch in batches for record in batch.records]

    def current(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        """What these keys of the source give now, after the transformers, in bounded parts."""
        for part in self.queries.split(keys):
            yield self.transformed(self.queries.look_up(part).records)

    def changed_since(self, moment: datetime) -> Iterator[Sequence[Proposal]]:
        """What the source's latest changes give. A file cannot tell, so it is read again."""
        if self.queries.has_current_values:
            return self.current(self.queries.changed_since(moment, completed=True))
        return (batch.records for batch in self.batches())
