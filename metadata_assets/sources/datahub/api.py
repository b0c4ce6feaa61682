"""The `api_aspects` stream: every entity of a server whose database is out of reach.

The API cannot tell what changed, so each run reads it all. Only an interrupted run is resumed.
A mirror with a change log reads it all once, and leaves the rest to `changes`.
"""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from metadata_assets.clients.gms import reads, restli
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import AnswerTooLarge, Http
from metadata_assets.core.errors import Error, PermanentError, TransientError
from metadata_assets.core.model.aspects import DEFINITION_TYPES, PREREQUISITES, Json, key_aspect
from metadata_assets.core.model.proposal import PROBE, Batch, Key, Oversized, Proposal, Refusal
from metadata_assets.core.model.report import PARSE_ERRORS, Finding, probe
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.read_ahead import read_ahead
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import rules
from metadata_assets.sources.datahub.config import INSTANCE_TYPES, DataHubConfig

INGESTED = "num_api_aspects_ingested"
ENTITIES = "num_api_entities_read"
UNREADABLE = "num_api_parse_errors"
UNMATCHED = "num_api_entities_unmatched"

# What all workers' answers may hold together, and the least that one may.
_AHEAD_BYTES, _MIN_ANSWER_BYTES = 32 << 20, 512 << 10
_OTHER_TYPES = [name for name in reads.ENTITY_TYPES if name not in DEFINITION_TYPES]


class _Fetched(NamedTuple):
    last_urn: str
    records: list[Proposal]
    unreadable: list[Refusal]


def _server(context: SourceContext) -> ServerConfig:
    assert context.datahub_api
    return context.datahub_api


def _read_whole(context: SourceContext) -> Json:
    """Gives the position of a mirror that needs only its change log from now on."""
    return {"server": _server(context).identity, "complete": True}


def read(config: DataHubConfig, context: SourceContext) -> Iterator[Batch]:
    if config.follows_log and context.position == _read_whole(context):
        context.report.source.start(INGESTED)
        return
    stopping = threading.Event()
    with (
        Http(_server(context).http_endpoint(), stopping) as http,
        ThreadPoolExecutor(config.max_workers, "api") as pool,
    ):
        try:
            yield from _ApiScan(config, context, http, pool).batches()
        finally:
            stopping.set()


class _ApiScan:
    def __init__(
        self, config: DataHubConfig, context: SourceContext, http: Http, pool: ThreadPoolExecutor
    ) -> None:
        self.config, self.context, self.http, self.pool = config, context, http, pool
        self.figures = context.report.source
        self.current_page: dict[Key, Proposal] = {}
        # Whole entities are fetched, so what the filters ask about is among them.
        self.filters = rules.Filters(
            config, lambda keys: filter(None, map(self.current_page.get, keys))
        )
        self.answer_bytes = max(_MIN_ANSWER_BYTES, _AHEAD_BYTES // config.max_workers)
        self.urns_per_read = reads.URNS_PER_READ
        self.figures.start(INGESTED, ENTITIES, UNREADABLE, UNMATCHED)
        self.figures["skipped"] = self.filters.skipped

    def batches(self) -> Iterator[Batch]:
        # Also when resuming, since a definition may have been added meanwhile.
        for tier in PREREQUISITES:
            for fetched in self._fetch(page for name in tier for page in self._pages(name)):
                yield replace(self._batch(fetched), sync=True)
            yield Batch(sync=True, wait_for="acknowledged")
        rules.wait_for_definition_cache(self.config, self.context, self.figures[INGESTED])
        start = {"server": _server(self.context).identity}
        saved = self.context.position or {}
        after = saved.get("after") if saved.get("server") == start["server"] else None
        for fetched in self._fetch(self._pages_after(after)):
            batch = self._batch(fetched)
            position = None if self.figures[UNREADABLE] else start | {"after": fetched.last_urn}
            yield replace(batch, position=position)
        complete = self.config.follows_log and not self.figures[UNREADABLE]
        yield Batch(position=_read_whole(self.context) if complete else start)

    def _pages(self, name: str, after: str | None = None) -> Iterator[list[str]]:
        size = min(reads.URNS_PER_LISTING, max(2, self.config.database_query_batch_size))
        try:
            yield from reads.urn_pages_after(self.http, name, after, size)
        except TransientError as error:
            raise TransientError(
                f"{error}\nFor each page of the type {name}, the source counts all of its "
                "entities. If they are too many, use `database_connection`, or raise "
                "`datahub_api.timeout_sec`."
            ) from None

    def _pages_after(self, last: str | None) -> Iterator[list[str]]:
        unwanted = INSTANCE_TYPES - self.config.include_instance_entities
        names = [name for name in _OTHER_TYPES if name not in unwanted]
        if last and entity_type(last) in names:
            yield from self._pages(entity_type(last), last)
            names = names[names.index(entity_type(last)) + 1 :]
        for name in names:
            yield from self._pages(name)

    def _fetch(self, pages: Iterable[list[str]]) -> Iterator[_Fetched]:
        """Reads the entities in the order listed, with at most `max_workers` requests ahead."""
        read = partial(_entities, self.http, max_bytes=self.answer_bytes)
        for urns, answer in read_ahead(
            self.pool, read, self._requests(pages), lambda it: len(it) >= self.config.max_workers
        ):
            yield from self._results(urns, answer)

    def _requests(self, pages: Iterable[list[str]]) -> Iterator[list[str]]:
        for page in pages:
            urns = [urn for urn in page if self.config.urn_pattern.admits(urn)]
            self.figures.add(UNMATCHED, len(page) - len(urns))
            while chunk := urns[: self.urns_per_read]:
                del urns[: len(chunk)]
                yield chunk

    def _results(self, urns: list[str], answer: Future[_Fetched]) -> Iterator[_Fetched]:
        """Entities too large for a worker are read here, one at a time.

        Later requests ask for as many entities of this size as fill half of a worker's answer.
        """
        try:
            results: Iterable[_Fetched] = [answer.result()]
        except AnswerTooLarge:
            results = (_large_entity(self.http, urn) for urn in urns)
        size = 1
        for fetched in results:
            size += sum(len(r.value) + len(r.system_metadata or b"") for r in fetched.records)
            yield fetched
        fitting = self.answer_bytes * len(urns) // (2 * size)
        self.urns_per_read = max(1, min(reads.URNS_PER_READ, fitting))

    def _batch(self, fetched: _Fetched) -> Batch:
        for record, reason in fetched.unreadable:
            self.figures.add(UNREADABLE)
            self.context.report.fail(
                f"{record.urn} cannot be read: {reason}\n"
                "Mend or delete it at the source, or leave it out with `urn_pattern`.",
                PARSE_ERRORS,
            )
        self.current_page = {record.key: record for record in fetched.records}
        admitted = self.filters.admit(fetched.records)
        records = [record for record in admitted if not isinstance(record, Oversized)]
        refused = [record.refusal() for record in admitted if isinstance(record, Oversized)]
        for record in records:
            rules.prepare(record, self.config)  # The server has parsed it, so this finds no error.
        self.figures.add(ENTITIES, len({record.urn for record in fetched.records}))
        self.figures.add(INGESTED, len(records))
        # An unreadable entity is no dead letter in a copy, since it names no aspect to retry.
        return Batch(
            records, refused=refused + (fetched.unreadable if self.context.verifying else [])
        )


def _large_entity(http: Http, urn: str) -> _Fetched:
    try:
        return _entities(http, [urn], reads.ENTITY_BYTES)
    except AnswerTooLarge:
        reason = f"Its aspects hold more than {reads.ENTITY_BYTES >> 20} MB together."
        return _Fetched(urn, [], [Refusal(Proposal(urn, key_aspect(entity_type(urn))), reason)])


def _entities(http: Http, urns: list[str], max_bytes: int) -> _Fetched:
    """One broken or forbidden entity fails a whole request, and must cost no more than itself.

    Raises where the server cannot give a bare key either, since the fault is then its own.
    """
    try:
        return _Fetched(urns[-1], reads.entities(http, urns, max_bytes), [])
    except AnswerTooLarge:
        raise
    except Error as error:
        key = Proposal(urns[0], key_aspect(entity_type(urns[0])))
        try:
            reads.current(http, [key.key])
        except PermanentError:  # Rights may differ from one entity to the next.
            reads.current(http, [PROBE])
        if len(urns) == 1:
            return _Fetched(key.urn, [], [Refusal(key, str(error))])
    singles = [_entities(http, [urn], max_bytes // len(urns)) for urn in urns]
    records = [record for single in singles for record in single.records]
    return _Fetched(urns[-1], records, [bad for single in singles for bad in single.unreadable])


def preflight(context: SourceContext) -> str:
    with Http(_server(context).http_endpoint()) as http:
        version = restli.server_version(http)
        next(reads.urn_pages(http, "corpuser", 2), None)
        reads.current(http, [PROBE])
    return f"{_server(context).identity}, {version}"


def check(context: SourceContext) -> Iterator[Finding]:
    yield probe("source API", lambda: preflight(context))
