"""The ways to read a target back: its API, its database, the local catalog, or a file."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from metadata_assets.clients.aspect_table.same_table import TableAddress, is_same_table
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.gms import reads
from metadata_assets.clients.http import Http
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.model.aspects import TIMESERIES
from metadata_assets.core.model.file_format import decode_entry
from metadata_assets.core.model.final_state import FinalState
from metadata_assets.core.model.proposal import PROBE, Key, Proposal, is_event
from metadata_assets.core.model.report import MAX_MESSAGES, Finding, probe
from metadata_assets.recipe.loader import Pipeline

HOW_TO_READ = (
    "Name the target's server in `rest_fallback` or `datahub_api`, or its database in "
    "`verification.database_connection`."
)

ReadRecords = Callable[[Sequence[Proposal]], Iterable[Proposal]]
"""What is stored under these records' keys. Large values come a few at a time."""


@dataclass(frozen=True)
class Target:
    name: str
    each_versioned: ReadRecords
    timeseries: Callable[[Sequence[Proposal]], list[Proposal]] | None
    urns: Callable[[str], Iterator[str]]
    """The entities of one type. Where it has no `entity_types`, it gives all, whatever the type."""
    sizes: Callable[[Sequence[str]], Iterable[tuple[Key, int]]]
    """Each versioned aspect that these entities have, with its size in bytes."""
    batch_records: int
    """How many records it is best asked for at once."""
    threads: int = 1
    is_server: bool = True
    """It is a DataHub server, so it rewrites some values and may have queued writes."""
    entity_types: Sequence[str] = ()
    """Set where it lists one type at a time."""
    damage: Sequence[str] = ()
    """A message for each part of it that cannot be read."""
    newest_events: Callable[[Sequence[str]], Iterable[Proposal]] = lambda _: ()
    """Timeseries values of these entities, with the newest of each aspect among them."""
    entities: Callable[[Sequence[str]], Iterable[Proposal]] | None = None
    """Every aspect of these entities, and their `newest_events`, in one read. Set where `sizes`
    costs as much as that."""

    def versioned(self, records: Sequence[Proposal]) -> list[Proposal]:
        return list(self.each_versioned(records))

    def read(self, records: Sequence[Proposal]) -> Iterator[Proposal]:
        """What it holds for these records, of either kind."""
        if versioned := [record for record in records if not record.is_timeseries]:
            yield from self.each_versioned(versioned)
        if self.timeseries and len(versioned) < len(records):
            yield from self.timeseries([record for record in records if record.is_timeseries])


def is_readable(pipeline: Pipeline) -> bool:
    is_local = pipeline.recipe.sink.type in ("datahub-lite", "file")
    return bool(is_local or pipeline.recipe.verification.database_connection or pipeline.target_api)


@contextmanager
def open_target(pipeline: Pipeline, *, may_be_absent: bool = False) -> Iterator[Target]:
    """For a pipeline whose target `is_readable`.

    With `may_be_absent`, a catalog that no run has made yet reads as empty.
    """
    settings, sink = pipeline.recipe.verification, pipeline.recipe.sink
    server = pipeline.target_api
    with ExitStack() as stack:
        http = stack.enter_context(Http(server.http_endpoint())) if server else None
        events = partial(_events, http) if http else None
        if settings.database_connection:
            table = AspectTable(settings.database_connection, settings.database_table_name)
            stack.enter_context(table)
            refuse_source_as_target(pipeline)
            current = _by_key(partial(_rows, table))
            rows = Target(
                table.place, current, events, lambda _: table.urns(), table.sizes, 5000, 2
            )
            yield replace(rows, newest_events=partial(_newest_events, http)) if http else rows
        elif http and server:
            yield _server(server.identity, http)
        elif sink.type == "file":
            yield _file(sink.config.path, stack.enter_context(closing(FinalState())))
        elif may_be_absent and not (file := sink.config.catalog_file).exists:
            yield Target(str(file.path), _nothing, None, _nothing, _nothing, 5000, is_server=False)
        else:
            yield _catalog(pipeline)


class TargetOnDemand:
    """Opens a pipeline's target when a thread first asks for it. Most steps never do."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._opened, self._opening = pipeline, ExitStack(), threading.Lock()
        self._target: Target | None = None

    def get(self) -> Target:
        with self._opening:
            if not self._target:
                self._target = self._opened.enter_context(open_target(self._pipeline))
            return self._target

    def close(self) -> None:
        self._opened.close()


def refuse_source_as_target(pipeline: Pipeline) -> None:
    """A table compared with itself would match, whatever the target holds."""
    settings, source = pipeline.recipe.verification, pipeline.recipe.source.config
    database = getattr(source, "database_connection", None)
    if (
        database
        and settings.database_connection
        and is_same_table(
            TableAddress(database, source.database_table_name),
            TableAddress(settings.database_connection, settings.database_table_name),
        )
    ):
        raise UsageError(
            f"{pipeline.path}: verification.database_connection: "
            f"{settings.database_connection.identity} is the source's own database. Name the "
            "target's, or remove the key to read the target through its API."
        )


def check(pipeline: Pipeline) -> Iterator[Finding]:
    """The target's database, which no source or sink has tried."""

    def read() -> str:
        with open_target(pipeline) as target:
            target.versioned([Proposal(*PROBE)])
            return target.name

    if pipeline.recipe.verification.database_connection:
        yield probe("target database", read)


def _server(name: str, http: Http) -> Target:
    return Target(
        name,
        _by_key(partial(reads.each_current, http)),
        partial(_events, http),
        lambda entity_type: (urn for page in reads.urn_pages(http, entity_type) for urn in page),
        partial(_served_sizes, http),
        batch_records=500,
        threads=8,
        entity_types=reads.ENTITY_TYPES,
        newest_events=partial(_newest_events, http),
        entities=partial(reads.each_aspect, http),
    )


def _served_sizes(http: Http, urns: Sequence[str]) -> Iterator[tuple[Key, int]]:
    return ((it.key, len(it.value)) for it in reads.each_aspect(http, urns) if not is_event(it))


def _newest_events(http: Http, urns: Sequence[str]) -> Iterator[Proposal]:
    return filter(is_event, reads.each_aspect(http, urns))


def _catalog(pipeline: Pipeline) -> Target:
    from metadata_assets.catalog import stored

    file = pipeline.recipe.sink.config.catalog_file

    def lookup(records: Sequence[Proposal]) -> list[Proposal]:
        return stored.lookup(file, _keys(records))

    def events(urns: Sequence[str]) -> list[Proposal]:
        return stored.lookup(file, [(urn, aspect) for urn in urns for aspect in TIMESERIES])

    return Target(
        str(file.path),
        lookup,
        lookup,
        lambda _: stored.urns(file),
        partial(stored.sizes, file),
        batch_records=20_000,
        is_server=False,
        newest_events=events,
    )


def _file(path: Path, state: FinalState) -> Target:
    """Reads it as the `file` source would, so that what is proved is what a restore gets."""
    from metadata_assets.core.model.file_entries import read_entries

    damage: list[str] = []
    try:
        with path.open("rb") as content:
            for entry in read_entries(content):
                try:
                    if entry.error:
                        raise ValueError(entry.error)
                    state.apply(decode_entry(entry.raw))
                except ValueError as error:
                    if len(damage) < MAX_MESSAGES:
                        damage.append(
                            f"{path}, record {entry.number} (line {entry.line}): {error}."
                        )
    except OSError as error:
        raise PermanentError(
            f"Cannot read {path}: {error.strerror}. `metadata-assets run` writes it."
        ) from None

    def read(records: Sequence[Proposal]) -> list[Proposal]:
        return list(state.read(records))

    return Target(
        str(path), read, read, state.urns, state.sizes, 5000, is_server=False, damage=damage
    )


def _nothing(_: object) -> Iterator[Any]:
    return iter(())


def _by_key(read: Callable[[list[Key]], Iterable[Proposal]]) -> ReadRecords:
    return lambda records: read(_keys(records))


def _keys(records: Sequence[Proposal]) -> list[Key]:
    return list({(record.urn, record.aspect): 0 for record in records})


def _rows(table: AspectTable, keys: list[Key]) -> Iterator[Proposal]:
    for part in table.split(keys):
        yield from table.current(part)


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
