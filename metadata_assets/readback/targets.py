"""The ways to read a target back: its API, its database, or the local catalog's file."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.gms import reads
from metadata_assets.clients.http import Http
from metadata_assets.common.errors import UsageError
from metadata_assets.model.proposal import PROBE, Key, Proposal
from metadata_assets.model.report import Finding, probe
from metadata_assets.recipe.loader import Pipeline

ReadRecords = Callable[[Sequence[Proposal]], list[Proposal]]
"""What is stored under these records' keys."""


@dataclass(frozen=True)
class Target:
    name: str
    versioned: ReadRecords
    timeseries: ReadRecords | None
    urns: Callable[[], Iterator[str]]
    batch_records: int
    threads: int = 1
    server: bool = True
    """It rewrites some values, and may have a backlog."""


def is_readable(pipeline: Pipeline) -> bool:
    has_database = pipeline.recipe.verification.database_connection
    return bool(pipeline.recipe.sink.type == "datahub-lite" or has_database or pipeline.target_api)


def refuse_unless_verifiable(pipeline: Pipeline) -> None:
    sink = pipeline.recipe.sink.type
    if not pipeline.recipe.source.plugin.verifiable:
        raise UsageError(f"{pipeline.path}: only a copy from the source `datahub` can be verified.")
    if not is_readable(pipeline):
        raise UsageError(
            f"{pipeline.path}: the sink {sink} cannot be read back. Name the target's database "
            "in `verification.database_connection`, or its server in `datahub_api`."
        )


@contextmanager
def open_target(pipeline: Pipeline) -> Iterator[Target]:
    """For a pipeline whose target `is_readable`."""
    settings, server = pipeline.recipe.verification, pipeline.target_api
    if pipeline.recipe.sink.type == "datahub-lite" and not settings.database_connection:
        yield _catalog(pipeline)
        return
    with ExitStack() as stack:
        http = stack.enter_context(Http(server.http_endpoint())) if server else None
        events = partial(_events, http) if http else None
        if settings.database_connection:
            table = AspectTable(settings.database_connection, settings.database_table_name)
            stack.enter_context(table)
            yield Target(table.place, _by_key(table.current), events, table.urns, 5000, threads=2)
        elif http and server:
            current, urns = _by_key(partial(reads.current, http)), partial(_served_urns, http)
            yield Target(server.identity, current, events, urns, 500, threads=8)


def check(pipeline: Pipeline) -> Iterator[Finding]:
    """The target's database, which no source or sink has tried."""

    def read() -> str:
        with open_target(pipeline) as target:
            target.versioned([Proposal(*PROBE)])
            return target.name

    if pipeline.recipe.verification.database_connection:
        yield probe("target database", read)


def _catalog(pipeline: Pipeline) -> Target:
    from metadata_assets.catalog import stored

    file = pipeline.recipe.sink.config.catalog_file
    lookup = _by_key(partial(stored.lookup, file))
    return Target(str(file.path), lookup, lookup, partial(stored.urns, file), 20_000, server=False)


def _by_key(read: Callable[[list[Key]], list[Proposal]]) -> ReadRecords:
    return lambda records: read(list({(record.urn, record.aspect): 0 for record in records}))


def _events(http: Http, records: Sequence[Proposal]) -> list[Proposal]:
    times: defaultdict[Key, list[int]] = defaultdict(list)
    for record in records:
        with suppress(KeyError, TypeError, ValueError):  # No server stores a value without a time.
            times[record.key].append(int(record.json()["timestampMillis"]))
    return [
        event
        for key, millis in times.items()
        if millis
        for event in reads.timeseries(http, key, min(millis), max(millis))
    ]


def _served_urns(http: Http) -> Iterator[str]:
    for entity_type in reads.ENTITY_TYPES:
        for page in reads.urn_pages(http, entity_type):
            yield from page
