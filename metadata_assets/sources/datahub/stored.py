"""Reads what the source holds now, from its table or else through its API."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from operator import itemgetter
from typing import Protocol

from metadata_assets.clients.aspect_table.rows import UNDATED, Row
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.gms import reads
from metadata_assets.clients.http import Http
from metadata_assets.core.chunks import by_size, chunks
from metadata_assets.core.model.aspects import key_aspect
from metadata_assets.core.model.proposal import Key, Proposal
from metadata_assets.core.model.urn import entity_type
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub.config import DataHubConfig


class Stored(Protocol):
    def current(self, keys: Iterable[Key]) -> list[Proposal]:
        """The records of these keys, all at once."""

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        """These keys in parts whose records fit in memory."""

    def pages(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        """The records of these keys, to be delivered, in pages that fit in memory."""

    def keys_of(self, urns: Iterable[str]) -> list[Key]:
        """The aspects that these entities have."""

    def existing(self, urns: Iterable[str]) -> set[str]:
        """Those of these entities that are there."""

    def created(self, urns: Iterable[str]) -> dict[str, datetime]:
        """When these entities were created, where that is known."""


@contextmanager
def open_stored(config: DataHubConfig, context: SourceContext) -> Iterator[Stored | None]:
    """None for a recipe that reads only a topic."""
    if config.database_connection:
        with config.table() as table:
            yield InTable(config, table)
    elif config.needs_datahub_api and context.datahub_api:
        with Http(context.datahub_api.http_endpoint()) as http:
            yield OnServer(http)
    else:
        yield None


def key_of(urn: str) -> Key:
    """An entity's key aspect, which a server stores for as long as it has the entity."""
    return urn, key_aspect(entity_type(urn))


class InTable:
    def __init__(
        self,
        config: DataHubConfig,
        table: AspectTable,
        on_page: Callable[[list[Row]], None] = lambda rows: None,
    ) -> None:
        """`on_page` is given the rows that `pages` reads."""
        self._table, self._zone, self._on_page = table, config.zone_of(table), on_page

    def current(self, keys: Iterable[Key]) -> list[Proposal]:
        return self._table.current(keys)

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        return self._table.split(keys)

    def pages(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        for part in self.split(keys):
            rows = self._table.current_rows(part)
            rows.sort(key=lambda row: row.createdon)  # What a value needs was written before it.
            self._on_page(rows)
            yield [row.record for row in rows]

    def keys_of(self, urns: Iterable[str]) -> list[Key]:
        return [key for key, _ in self._table.sizes(urns)]

    def existing(self, urns: Iterable[str]) -> set[str]:
        return self._table.existing(urns)

    def created(self, urns: Iterable[str]) -> dict[str, datetime]:
        return {
            row.key[0]: row.createdon.replace(tzinfo=self._zone)
            for row in self._table.listed(map(key_of, urns), history=False)
            if row.createdon != UNDATED
        }


class OnServer:
    def __init__(self, http: Http) -> None:
        self._http = http

    def current(self, keys: Iterable[Key]) -> list[Proposal]:
        return reads.current(self._http, keys)

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        """The API tells a value's size only by giving it, so the values are read and dropped."""
        for chunk in chunks(keys):
            sizes = {it.key: len(it.value) for it in reads.each_current(self._http, chunk)}
            sized = ((key, sizes.get(key, 0)) for key in chunk)
            for part in by_size(sized, itemgetter(1), reads.ANSWER_BYTES):
                yield [key for key, _ in part]

    def pages(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        records = reads.each_current(self._http, keys)
        return by_size(records, lambda record: len(record.value), reads.ANSWER_BYTES)

    def keys_of(self, urns: Iterable[str]) -> list[Key]:
        return [record.key for record in reads.each_aspect(self._http, urns)]

    def existing(self, urns: Iterable[str]) -> set[str]:
        return {record.urn for record in self.current(map(key_of, urns))}

    def created(self, urns: Iterable[str]) -> dict[str, datetime]:
        """Older servers do not stamp an aspect with the time of its first write."""
        found = {}
        for record in self.current(map(key_of, urns)):
            with suppress(ValueError, LookupError, TypeError, OverflowError):
                millis = json.loads(record.system_metadata or b"{}")["aspectCreated"]["time"]
                found[record.urn] = datetime.fromtimestamp(millis / 1000, UTC)
        return found
