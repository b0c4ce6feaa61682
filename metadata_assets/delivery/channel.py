"""An open sink with its lanes. Positions are saved only behind what it has acknowledged."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from metadata_assets.common.errors import Error
from metadata_assets.delivery.keyset import KeySet
from metadata_assets.delivery.lanes import Lanes, Mark
from metadata_assets.delivery.ledger import Ledger
from metadata_assets.delivery.progress import Meter
from metadata_assets.delivery.run import Run
from metadata_assets.delivery.sender import Sender
from metadata_assets.model.aspects import Json
from metadata_assets.model.proposal import Batch, Key, Proposal
from metadata_assets.sinks.base import Step, Writer
from metadata_assets.sources.base import Scan, Stream
from metadata_assets.state import dead_letters, rate
from metadata_assets.transformers import transform

WRITTEN = "total_records_written"
SAVE_EVERY_SECONDS = 0.5

SavePosition = Callable[[sa.Connection, Json], None]


@contextmanager
def open_channel(run: Run, stream: Stream[Any], scan: Scan) -> Iterator["Channel"]:
    sink, step = run.pipeline.recipe.sink, Step(run.id, scan.report)
    scan.report.sink.start(WRITTEN)
    with sink.plugin.open(sink.config, step) as writer:
        channel = Channel(run, stream, scan, writer, step)
        try:
            with channel.lanes:
                yield channel
        except BaseException:
            with suppress(Error):  # Keep what did arrive, unless the store is what failed.
                channel.save()
            raise
        finally:
            scan.report.sink.add(WRITTEN, channel.ledger.written)


class Channel:
    def __init__(
        self, run: Run, stream: Stream[Any], scan: Scan, writer: Writer, step: Step
    ) -> None:
        self.run, self.stream, self.scan = run, stream, scan
        self.config = run.pipeline.recipe.source.config
        self.route = run.route(stream)
        self.ledger = Ledger(self.route, run.id, dead_letters.keys(run.store, self.route))
        self.sender = Sender(writer, self.ledger.settle, step.stopping)
        self.queries = run.queries(stream, scan)
        self._sent_keys: KeySet | None = None
        self._stopping = step.stopping
        self._rate = run.pipeline.recipe.sink.config.max_records_per_second
        limits = writer.limits
        if self._rate:  # No more than a second's worth at once.
            limits = replace(limits, batch_records=min(limits.batch_records, int(self._rate) or 1))
        self.lanes = Lanes(self._send, limits, step.stopping)
        self._positions: deque[tuple[Mark, Json, SavePosition]] = deque()
        self._saving_failed = False
        self._meter, self._share_read = Meter(stream.name), 0.0
        stamp = {
            "lastObserved": int(time.time() * 1000),
            "runId": run.pipeline.recipe.run_id or run.id,
            "pipelineName": run.pipeline.name,
        }
        self._stamp = json.dumps(stamp).encode()

    def track_keys(self) -> KeySet:
        """A set that gains each of the source's keys that is sent from now on."""
        self._sent_keys = KeySet()
        return self._sent_keys

    def note_sent(self, keys: Iterable[Key]) -> None:
        if self._sent_keys is not None:
            self._sent_keys.update(keys)

    def transformed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return transform(self.run.pipeline.recipe.transformers, iter(batches), self.scan)

    def send(self, batches: Iterable[Batch], save_position: SavePosition | None = None) -> None:
        """Returns once every record is acknowledged or stored as a dead letter."""
        for batch in batches:
            self._put(batch)
            if save_position and batch.position is not None:
                self._positions.append((self.lanes.mark(), batch.position, save_position))
            self._share_read = batch.progress or self._share_read
            if batch.barrier:
                self._drain()
            self._save_and_show_progress()
        self._drain()
        self.sender.raise_doubt()
        self.save()

    def _drain(self) -> None:
        """A slow sink may take minutes over what is queued."""
        while not self.lanes.drain(SAVE_EVERY_SECONDS):
            self._save_and_show_progress()

    def _save_and_show_progress(self) -> None:
        self.save()
        self._meter.update(self.ledger.written, self._share_read * self.lanes.share_sent)

    def _put(self, batch: Batch) -> None:
        for record in batch.records:
            if record.system_metadata is None:
                record.system_metadata = self._stamp
        self.note_sent(record.origin or record.key for record in batch.records)
        if batch.records:
            self.lanes.put(batch.records, sync=batch.sync)
        if batch.refused:
            self._drain()  # An older version's delivery must not close this letter.
            self.ledger.unreadable(batch.refused)

    def _send(self, records: list[Proposal], sync: bool) -> None:
        if self._rate:
            seconds = len(records) / self._rate
            self._stopping.wait(rate.reserve(self.run.store, self.route.pipeline, seconds))
        self.sender.send(records, sync)

    def save(self) -> None:
        """Store the new dead letters and the last position that is safe, in one transaction."""
        safe = None
        while self._positions and self.lanes.reached(self._positions[0][0]):
            if self.sender.in_doubt:
                break
            safe = self._positions.popleft()
        if self._saving_failed or not (safe or self.ledger.has_unsaved):
            return
        # Stays set if the transaction fails, so that no later checkpoint is saved.
        self._saving_failed = True
        with self.run.store.transaction() as connection:
            self.ledger.save(connection)
            if safe:
                _, position, save_position = safe
                save_position(connection, position)
        self._saving_failed = False
