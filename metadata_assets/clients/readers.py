"""The two ways to read a DataHub by key: through its API, and from its aspect table."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import partial
from operator import itemgetter

from metadata_assets.clients.aspect_table.rows import UNDATED, Row
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.gms import graph, reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.core.chunks import by_size, chunks
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Key, Proposal, digest, entity_key, is_event
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.urn import problem

# A server searches for one entity after another, within the time limit of one request.
_URNS_PER_SEARCH = 10


class ApiReader(AspectReader):
    """Reads a DataHub server through its API."""

    batch_records, threads, is_server = 500, 8, True
    entity_types = reads.ENTITY_TYPES

    def __init__(self, name: str, http: Http) -> None:
        self.name, self.http = name, http

    def current(self, keys: Iterable[Key]) -> Iterator[Proposal]:
        return reads.each_current(self.http, keys)

    def current_where_allowed(
        self, keys: Iterable[Key]
    ) -> tuple[list[Proposal], dict[str, PermanentError]]:
        """Also gives the entity types that the token may not read, each with its refusal."""
        by_type = defaultdict[str, list[Key]](list)
        for key in keys:
            by_type[Proposal(*key).entity_type].append(key)
        found, refused = list[Proposal](), {}
        for name, of_type in by_type.items():
            try:
                found += self.current(of_type)
            except PermanentError as error:
                refused[name] = error
        return found, refused

    def events(self, records: Sequence[Proposal]) -> Iterator[Proposal]:
        times = defaultdict[Key, list[int]](list)
        for record in records:
            with suppress(KeyError, TypeError, ValueError):  # No stored value lacks a time.
                millis = int(record.json()["timestampMillis"])
                times[record.key].append(millis)
        for key, of_key in times.items():
            yield from reads.timeseries(self.http, key, min(of_key), max(of_key))

    def urns(self, entity_type: str) -> Iterator[str]:
        return (urn for page in reads.urn_pages(self.http, entity_type) for urn in page)

    def sizes(self, urns: Sequence[str]) -> Iterator[tuple[Key, int]]:
        stored = reads.each_aspect(self.http, urns)
        return ((record.key, len(record.value)) for record in stored if not is_event(record))

    def newest_events(self, urns: Sequence[str]) -> Iterator[Proposal]:
        with ThreadPoolExecutor(self.threads) as pool:
            parts = reads.by_type(urns, _URNS_PER_SEARCH)
            for found in pool.map(partial(reads.newest_events, self.http), parts):
                yield from found

    def referrers(self, urn: str, limit: int) -> set[str] | None:
        return graph.referrers(self.http, urn, limit)

    def lineage_neighbours(self, urns: Collection[str], limit: int) -> list[str]:
        valid = [urn for urn in urns if not problem(urn)]
        return [it for urn in valid for it in graph.downstreams(self.http, urn, limit)][:limit]

    def entities(self, urns: Sequence[str], wanted: Iterable[Key]) -> Iterator[Proposal]:
        return reads.each_aspect(self.http, urns)

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        """Cuts the keys into parts whose values fit in memory, which only reading them tells."""
        for chunk in chunks(keys):
            sizes = {record.key: len(record.value) for record in self.current(chunk)}
            sized = ((key, sizes.get(key, 0)) for key in chunk)
            for part in by_size(sized, itemgetter(1), reads.ANSWER_BYTES):
                yield [key for key, _ in part]

    def pages(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        """Reads the keys for delivery, in pages that fit in memory."""
        return by_size(self.current(keys), lambda record: len(record.value), reads.ANSWER_BYTES)

    def digests(self) -> Iterator[list[tuple[Key, int]]]:
        """The API has no digests, so this reads every value."""
        for name in self.entity_types:
            for urns in reads.urn_pages(self.http, name):
                stored = reads.each_aspect(self.http, urns)
                yield [(it.key, digest(it.value)) for it in stored if not is_event(it)]

    def existing(self, urns: Iterable[str]) -> set[str]:
        return {record.urn for record in self.current(map(entity_key, urns))}

    def created(self, urns: Iterable[str]) -> dict[str, datetime]:
        """Finds when these entities were created. Older servers do not record that."""
        found = {}
        for record in self.current(map(entity_key, urns)):
            with suppress(ValueError, LookupError, TypeError, OverflowError):
                millis = aspects.loads(record.system_metadata or b"{}")["aspectCreated"]["time"]
                found[record.urn] = datetime.fromtimestamp(millis / 1000, UTC)
        return found


@contextmanager
def open_api(server: ServerConfig) -> Iterator[ApiReader]:
    with Http(server.http_endpoint()) as http:
        yield ApiReader(server.identity, http)


@contextmanager
def open_api_briefly(server: ServerConfig, seconds: float) -> Iterator[ApiReader]:
    """Opens a reader that tries nothing twice, and waits for no answer or 429 past this time."""
    endpoint, stopping = server.http_endpoint(), threading.Event()
    timer = threading.Timer(seconds, stopping.set)
    timer.daemon = True
    timer.start()
    try:
        brief = replace(endpoint, attempts=1, timeout=min(endpoint.timeout, seconds))
        with Http(brief, stopping) as http:
            yield ApiReader(server.identity, http)
    finally:
        timer.cancel()


class TableReader(AspectReader):
    """Reads a DataHub's aspect table. Timeseries values are not in it, and come from `api`."""

    threads, is_server = 2, True

    def __init__(
        self,
        table: AspectTable,
        api: ApiReader | None = None,
        zone: Callable[[], tzinfo] = lambda: UTC,
        on_page: Callable[[list[Row]], None] = lambda rows: None,
    ) -> None:
        """`zone` finds that of the stamps. `on_page` is given the rows that `pages` reads."""
        self._table, self._api, self._zone, self._on_page = table, api, zone, on_page
        self.name, self.reads_timeseries = table.place, api is not None

    def current(self, keys: Iterable[Key]) -> Iterator[Proposal]:
        return (row.record for page in self._table.current_pages(keys) for row in page)

    def identical(self, records: Sequence[Proposal]) -> set[Key]:
        given = {(it.urn, it.aspect): it for it in records}
        stored = self._table.digests_of(given)
        same = {key for key, it in given.items() if stored.get(key) == digest(it.value)}
        # A key that comes twice, or as a patch or a deletion, is judged by what it leaves.
        return same - {
            it.key for it in records if it.change_type != "UPSERT" or given[it.key] is not it
        }

    def events(self, records: Sequence[Proposal]) -> Iterable[Proposal]:
        return self._api.events(records) if self._api else ()

    def urns(self, entity_type: str) -> Iterator[str]:
        return self._table.urns()

    def sizes(self, urns: Sequence[str]) -> Iterator[tuple[Key, int]]:
        return self._table.sizes(urns)

    def newest_events(self, urns: Sequence[str]) -> Iterable[Proposal]:
        return self._api.newest_events(urns) if self._api else ()

    def referrers(self, urn: str, limit: int) -> set[str] | None:
        return self._api.referrers(urn, limit) if self._api else None

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        return self._table.split(keys)

    def pages(self, keys: Iterable[Key]) -> Iterator[list[Proposal]]:
        places = {key: place for place, key in enumerate(keys)}
        for rows in self._table.current_pages(places):
            # What a value needs was written before it.
            rows.sort(key=lambda row: (row.createdon, places.get(row.record.key, 0)))
            self._on_page(rows)
            yield [row.record for row in rows]

    def digests(self) -> Iterator[list[tuple[Key, int]]]:
        return self._table.digests()

    def existing(self, urns: Iterable[str]) -> set[str]:
        return self._table.existing(urns)

    def created(self, urns: Iterable[str]) -> dict[str, datetime]:
        rows = self._table.listed(map(entity_key, urns), history=False)
        zone = self._zone() if rows else UTC
        return {
            row.key[0]: row.createdon.replace(tzinfo=zone)
            for row in rows
            if row.createdon != UNDATED
        }


InstanceReader = ApiReader | TableReader
"""A reader of a DataHub instance. Both have the methods that a mirror needs of its source."""
