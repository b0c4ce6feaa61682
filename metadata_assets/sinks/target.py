"""A pipeline's target: how it is written, how it is read back, and what it can do."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from metadata_assets.clients.aspect_table.same_table import TableAddress, is_same_table
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.readers import TableReader, open_api
from metadata_assets.core.config.plugins import Choice
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.final_state import FinalState
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.sinks import SinkChoice
from metadata_assets.sinks.base import NotMadeYet, Sink, SinkContext, Writer

HOW_TO_READ = (
    "Name the target's server in `rest_fallback` or `datahub_api`, or its database in "
    "`verification.database_connection`."
)


@dataclass(frozen=True)
class Target:
    """A sink with its config, and the ways that the recipe gives to read it.

    A sink that forwards to another makes a target of several `places`. Each holds values of its
    own, so each is read, planned and undone by itself.
    """

    type: str
    sink: Sink[Any]
    config: Any
    api: ServerConfig | None = None
    table: TableAddress | None = None
    source_table: TableAddress | None = None
    forwarded: "Target | None" = None
    place: int = 0

    @classmethod
    def of(
        cls,
        choice: Choice,
        api: ServerConfig | None = None,
        table: TableAddress | None = None,
        source_table: TableAddress | None = None,
        place: int = 0,
    ) -> "Target":
        """`api` and `table` are taken for those of the last place, if its sink names none."""
        sink: Sink[Any] = SinkChoice.find(choice.type)
        if other := sink.forward_to(choice.config):
            forwarded = cls.of(other, api, table, source_table, place + 1)
            return cls(choice.type, sink, choice.config, forwarded=forwarded, place=place)
        own_api = sink.server and sink.server(choice.config)
        api = None if sink.local else own_api or api
        return cls(choice.type, sink, choice.config, api, table, source_table, place=place)

    @property
    def identity(self) -> str:
        return f"{self.type} {self.sink.identity(self.config)}"

    @property
    def address(self) -> str:
        """As much of the identity as the recipe alone tells."""
        return f"{self.type} {(self.sink.address or self.sink.identity)(self.config)}"

    @property
    def places(self) -> list["Target"]:
        return [replace(self, forwarded=None), *(self.forwarded.places if self.forwarded else ())]

    @property
    def verified_place(self) -> "Target":
        """The place that `verify` compares: the one whose database is named, or else the first."""
        return next((place for place in self.places if place.table), self.places[0])

    @property
    def is_readable(self) -> bool:
        return bool(self.table or self.api or self.sink.reader)

    @property
    def is_replaced_by_each_run(self) -> bool:
        return self.sink.finish is not None

    def open_writer(self, context: SinkContext) -> AbstractContextManager[Writer]:
        """Opens the first place alone. Delivery opens each of them."""
        return self.sink.open(self.config, replace(context, target_api=self.api))

    def finish(self, context: SinkContext, *, is_whole: bool) -> None:
        if self.sink.finish:
            self.sink.finish(self.config, context, is_whole)

    @contextmanager
    def open_reader(self, *, may_be_absent: bool = False) -> Iterator[AspectReader]:
        """With `may_be_absent`, a target that no run has made yet reads as empty."""
        with ExitStack() as opened:
            api = opened.enter_context(open_api(self.api)) if self.api else None
            reader: AspectReader
            if self.table:
                table = opened.enter_context(AspectTable(*self.table))
                self._refuse_the_sources_table(self.table)
                reader = TableReader(table, api)
            elif api:
                reader = api
            else:
                assert self.sink.reader
                try:
                    reader = opened.enter_context(self.sink.reader(self.config))
                except NotMadeYet as absent:
                    if not may_be_absent:
                        raise
                    reader = opened.enter_context(closing(FinalState(absent.name)))
            yield reader

    def _refuse_the_sources_table(self, table: TableAddress) -> None:
        """A table that is compared with itself would match, whatever the target holds."""
        if self.source_table and is_same_table(self.source_table, table):
            raise UsageError(
                f"verification.database_connection: {table.database.identity} is the source's own "
                "database. Name the target's, or remove the key to read the target through its API."
            )


class ReaderOnDemand:
    """Opens a target's reader when a thread first asks for it. Most steps never do."""

    def __init__(self, target: Target, *, may_be_absent: bool = False) -> None:
        self._open = partial(target.open_reader, may_be_absent=may_be_absent)
        self.target, self._opened, self._opening = target, ExitStack(), threading.Lock()
        self._reader: AspectReader | None = None

    def get(self) -> AspectReader:
        with self._opening:
            self._reader = self._reader or self._opened.enter_context(self._open())
            return self._reader

    def close(self) -> None:
        self._opened.close()
