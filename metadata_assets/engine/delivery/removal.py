"""The removals that follow a stream's records. A run, `follow` and `plan` share them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch
from metadata_assets.engine import import_checkpoint
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import limits, ownership, stale
from metadata_assets.engine.delivery.guard import ASPECTS_DELETED, ENTITIES_DELETED, Guard
from metadata_assets.engine.delivery.healing import Healer
from metadata_assets.engine.delivery.selection import resumes, selection_of
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state.inventory import Amount, Mark
from metadata_assets.transformers import transform

RECIPE_CHANGED = "recipe_changed"
LISTED_BEFORE = "num_entities_listed_before"


def last_stream(pipeline: Pipeline) -> Stream[Any] | None:
    """Finds the stream after which it is known what the source no longer has."""
    streams = pipeline.streams
    if ownership.is_mirror(pipeline):
        return next((stream for stream in reversed(streams) if stream.by_key), None)
    listings = [stream for stream in streams if stream.is_full_listing]
    return next((stream for stream in reversed(listings or streams) if stream.writes), None)


@dataclass(frozen=True)
class Removals:
    """Finds what a pipeline has to remove, and has the guard release or hold it."""

    run: RunContext
    stream: Stream[Any]
    source: SourceContext
    guard: Guard

    @property
    def healer(self) -> Healer | None:
        pipeline, source = self.run.pipeline, self.source
        chosen = pipeline.recipe.source
        if not (ownership.is_mirror(pipeline) and source.by_key and chosen.plugin.mirrored):
            return None

        def transformed(batches: Iterable[Batch]) -> Iterator[Batch]:
            return transform(pipeline.recipe.transformers, iter(batches), source)

        mirrored = chosen.plugin.mirrored(chosen.config, source)
        return Healer(self.guard, mirrored, transformed, source.report)

    def prepare(self) -> None:
        """Gives the inventory what came before it: a mirror's first copy, or an official scan."""
        pipeline, report = self.run.pipeline, self.source.report
        only_annotates = ownership.only_annotates(pipeline)
        if self.guard.inventory.summary().only_annotates != only_annotates:
            with self.guard.inventory.changing_summary() as summary:
                summary.only_annotates = only_annotates
        if self.stream.is_full_listing and ownership.removes_stale(pipeline):
            import_checkpoint.take_over_at_first_run(pipeline, self.guard.inventory, report)
        if not (healer := self.healer) or self.guard.inventory.summary().covers_first_copy:
            return
        first = next(stream for stream in self.run.pipeline.streams if stream.by_key)
        if resumes(self.run.pipeline) and self.run.checkpoint(first).position:
            healer.adopt()
        elif self.stream == first:
            healer.begin_first_copy()

    def after(
        self, batches: Iterable[Batch], had_refusals: Callable[[], bool] = bool
    ) -> Iterator[Batch]:
        """Yields the stream's batches, and then the removals that are due and within the limits."""
        if self.run.pipeline.options.preview:  # What it did not reach is not gone.
            yield from batches
            return
        self.prepare()
        if self.stream != last_stream(self.run.pipeline):
            yield from batches
            return
        position, lists = self.source.position, ownership.needs_listing(self.run.pipeline)
        inventory, report = self.guard.inventory, self.source.report
        deferred, has_unreadable = inventory.count(Mark.DEFERRED), False
        with closing(stale.Listing()) as listing:
            for batch in batches:
                position = batch.position or position
                has_unreadable |= bool(batch.refused)
                if lists:
                    listing.add(batch)
                yield batch
            yield Batch(wait_for="stored")
            is_whole = not (self._has_failed() or has_unreadable or had_refusals())
            if lists:
                yield from stale.removals(self.guard, listing, report, is_whole=is_whole)
        if (more := inventory.count(Mark.DEFERRED) - deferred) > 0:
            report.warn(f"Stale entities that stay while another pipeline lists them: {more:,}.")
        if deferred and is_whole and ownership.wants_stale_removal(self.run.pipeline):
            yield from stale.deferred_removals(inventory)
        self._take_connectors_size()
        yield from self._heal(position)
        yield from self.release()
        if not (self._has_failed() or self.source.dry_run):
            self._note_complete_run()

    def _take_connectors_size(self) -> None:
        """Before our first complete run, only a connector's state tells how much there was."""
        listed, inventory = self.source.report.source.pop(LISTED_BEFORE, 0), self.guard.inventory
        if listed and not inventory.summary().sizes:
            size = Amount(time.time(), listed, self.guard.size().aspects)
            with inventory.changing_summary() as summary:
                summary.sizes = [size]

    def _heal(self, position: Json | None) -> Iterator[Batch]:
        if healer := self.healer:
            self.source.report.source.start(ASPECTS_DELETED, ENTITIES_DELETED)
            mended = healer.source.without_losses(position) if self.stream.is_change_log else None
            yield from healer.heal(self.run.stop_time.timestamp(), has_losses=bool(mended))
            yield Batch(position=mended)

    def release(self) -> Iterator[Batch]:
        healer, inventory = self.healer, self.guard.inventory
        has_changed = inventory.summary().selection not in ("", selection_of(self.run.pipeline))
        if has_changed and not healer and inventory.count(Mark.TO_SOFT_DELETE):
            self.source.report.source[RECIPE_CHANGED] = True
        if not self._has_failed():
            batches_for = healer.batches_for if healer else stale.batches_for
            yield from self.guard.release(batches_for, force=self.run.force)
        self.guard.report_held()

    def _has_failed(self) -> bool:
        return self.source.report.is_partial

    def _note_complete_run(self) -> None:
        inventory = self.guard.inventory
        kept = (self.run.checkpoints(stream).by_name() for stream in self.run.pipeline.streams)
        # A backfill, retry or repair that is under way may revive a key, and then delete it again.
        if not any(checkpoint.catch_up_from for named in kept for checkpoint in named.values()):
            inventory.forget_deleted(limits.UNCOUNTED_TYPES)
        size = self.guard.size()
        with inventory.changing_summary() as summary:
            summary.sizes = limits.with_size(summary, size)
            summary.active_at, summary.is_adopted = time.time(), False
            summary.selection = selection_of(self.run.pipeline)
