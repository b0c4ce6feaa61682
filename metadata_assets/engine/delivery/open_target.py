"""A target that is open for writing, with each of its places."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.earlier_values import EarlierValues
from metadata_assets.engine.delivery.server_write import write_to_server
from metadata_assets.engine.delivery.writes import Mode, Written, without
from metadata_assets.sinks.base import ServerWriter, SinkContext, Writer
from metadata_assets.sinks.target import ReaderOnDemand, Target


@dataclass(frozen=True)
class OpenTarget:
    """The writers of a target's places. Each gets the records that the one before it accepted."""

    writers: Sequence[Writer]
    reader: ReaderOnDemand
    """The reader of the place that is written first."""
    earlier_values: Sequence[EarlierValues]
    confirmer: Confirmer | None
    """Set if the first writer is a server's."""

    def keep_earlier_values(self, records: Sequence[Proposal]) -> None:
        for of_place in self.earlier_values:
            of_place.keep(records)

    def write(self, records: Sequence[Proposal], mode: Mode) -> Written:
        first, *others = self.writers
        if self.confirmer:
            written = write_to_server(self.confirmer, records, mode)
        else:
            written = Written(first.write(records, sync=mode.sync))
        for writer in others:
            refused = writer.write(without(records, written.refused), sync=mode.sync)
            queued = without(written.queued, refused)
            written = Written([*written.refused, *refused], queued, written.will_confirm)
        return written


@contextmanager
def open_target(
    run: RunContext, target: Target, context: SinkContext, *, keeps_all: bool
) -> Iterator[OpenTarget]:
    places = target.places[::-1]  # A sink that is forwarded to gets each record first.
    with ExitStack() as opened:
        writers = [opened.enter_context(place.open_writer(context)) for place in places]
        readers = [opened.enter_context(closing(ReaderOnDemand(place))) for place in places]
        # A file or the console holds one run's output, and nothing earlier.
        earlier = [
            EarlierValues(run, reader, context.report, keeps_all=keeps_all)
            for reader in readers
            if reader.target.sink.resumable
        ]
        confirmer, patience = None, run.pipeline.recipe.verification.wait_seconds
        if isinstance(writers[0], ServerWriter):
            confirmer = Confirmer(writers[0], readers[0], patience, context)
        yield OpenTarget(writers, readers[0], earlier, confirmer)
