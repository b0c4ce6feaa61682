"""The sink `datahub-lite`: the local catalog."""

import contextlib
import dataclasses
import os
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import duckdb
from pydantic import Field, field_validator

from metadata_assets.catalog import DEFAULT_FILE, stored, write
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.catalog.prepare import Prepared, Problem, prepare
from metadata_assets.core.combiner import Combiner
from metadata_assets.core.config.base import Config
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.aspects import TIMESERIES
from metadata_assets.core.model.proposal import Key, Proposal, Refusal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Figures, Finding, probe
from metadata_assets.sinks import SinkChoice
from metadata_assets.sinks.base import Limits, NotMadeYet, Sink, SinkConfig, SinkContext, Writer

T = TypeVar("T")

# Each write opens the file and scans for its keys, so large batches are much faster.
# One lane prepares its batch while DuckDB, on another core, stores the other's.
_LIMITS = Limits(lanes=2, batch_records=20_000, batch_bytes=8 << 20, pending_records=40_000)
_SETTINGS = {
    # The file is closed after each batch, so a large one need not go through the log first.
    "checkpoint_threshold": "1MB",
    # One write merges a few row groups, and never the whole file.
    "max_vacuum_tasks": 1,
}
# By default, DuckDB may fill most of the machine's memory with its cache.
_LOW_MEMORY = {"memory_limit": "96MB", "threads": 1}


class CatalogFileConfig(Config):
    """The catalog's file."""

    file: str = Field(DEFAULT_FILE, min_length=1)
    """It is made if it does not exist."""
    options: dict[str, str | bool | int | float] = Field(default_factory=dict)
    """DuckDB settings for writing, such as `memory_limit` and `threads`."""
    read_only: bool = False
    """Must be false, since a sink writes."""

    @field_validator("read_only")
    @classmethod
    def _writable(cls, read_only: bool) -> bool:
        if read_only:
            raise ValueError("a sink writes to its file. Remove this key.")
        return read_only


class LiteConfig(SinkConfig):
    """The local catalog."""

    type: str = "duckdb"
    """Only `duckdb`."""
    config: CatalogFileConfig = Field(default_factory=CatalogFileConfig)
    """Where the catalog is kept."""
    forward_to: SinkChoice | None = None
    """Another sink, but not `file`. It gets each record first, and the catalog keeps those that
    it accepts."""

    @field_validator("type")
    @classmethod
    def _duckdb_only(cls, name: str) -> str:
        if name.lower() != "duckdb":
            raise ValueError(
                f"the catalog is kept in DuckDB, not `{name}`. Set `type: duckdb`, and give "
                f"`config.file` a new file or leave it out for {DEFAULT_FILE}."
            )
        return "duckdb"

    @field_validator("forward_to")
    @classmethod
    def _no_file(cls, other: SinkChoice | None) -> SinkChoice | None:
        if other and other.type == "file":
            raise ValueError(
                "a run into the catalog resumes from its checkpoint, and would replace the file "
                "with the latest changes alone. Remove this key, and write the file with "
                "`metadata-assets catalog export`."
            )
        return other

    def warnings(self) -> Iterable[str]:
        if self.forward_to and self.forward_to.config.max_records_per_second:
            yield "forward_to: its max_records_per_second has no effect. Set it beside forward_to."

    @property
    def catalog_file(self) -> CatalogFile:
        return CatalogFile.at(self.config.file, options=self.config.options)


class _CatalogWriter:
    limits = _LIMITS

    def __init__(self, file: CatalogFile, run_id: str, figures: Figures) -> None:
        self.file, self.run_id, self.figures = file, run_id, figures
        self._commits = Combiner(self._store)  # Forwarding makes many small batches.

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        mostly_new = self.figures["versions_written"] >= self.figures["aspects_unchanged"]
        problems = self._commits.add(prepare(records, index_ahead=mostly_new))()
        outcomes = zip(records, problems, strict=True)
        return [Refusal(record, problem) for record, problem in outcomes if problem]

    def _store(self, records: Sequence[Prepared | Problem]) -> list[Problem | None]:
        def store(file: CatalogFile) -> tuple[list[Problem | None], Counter[str]]:
            with file.writing() as db:
                return write.write(db, records, self.run_id)

        problems, counts = _in_low_memory(_with_defaults(self.file, _SETTINGS), store)
        for name, count in counts.items():
            self.figures.add(name, count)
        return problems


def _in_low_memory(file: CatalogFile, work: Callable[[CatalogFile], T]) -> T:
    try:
        return work(_with_defaults(file, _LOW_MEMORY))
    except PermanentError as error:
        cause = error.__cause__
        if not isinstance(cause, duckdb.Error) or "memory" not in str(cause).lower():
            raise
    return work(file)  # An aspect of many megabytes needs more.


def _with_defaults(file: CatalogFile, options: Mapping[str, Any]) -> CatalogFile:
    return dataclasses.replace(file, options={**options, **file.options})


@contextlib.contextmanager
def _open(config: LiteConfig, context: SinkContext) -> Iterator[Writer]:
    file = dataclasses.replace(config.catalog_file, stopping=context.stopping)
    file.prepare()
    context.report.sink.start(*write.COUNTS)
    path = shlex.quote(str(file.path))
    context.report.sink["open_with"] = f"metadata-assets catalog serve --file {path}"
    yield _CatalogWriter(file, context.run_id, context.report.sink)


class _CatalogReader(AspectReader):
    batch_records = 20_000  # Each read scans the file.

    def __init__(self, file: CatalogFile) -> None:
        self._file, self.name = file, str(file.path)
        if not file.exists:
            raise NotMadeYet(
                self.name, f"There is no catalog at {self.name}. `metadata-assets run` makes it."
            )

    def current(self, keys: Iterable[Key]) -> list[Proposal]:
        return _in_low_memory(self._file, partial(stored.lookup, keys=list(keys)))

    def events(self, records: Sequence[Proposal]) -> list[Proposal]:
        return self.current({record.key for record in records})

    def urns(self, entity_type: str) -> Iterator[str]:
        return stored.urns(self._file)

    def sizes(self, urns: Sequence[str]) -> list[tuple[Key, int]]:
        return _in_low_memory(self._file, partial(stored.sizes, urns=urns))

    def newest_events(self, urns: Sequence[str]) -> list[Proposal]:
        return self.current((urn, aspect) for urn in urns for aspect in TIMESERIES)

    def referrers(self, urn: str, limit: int) -> set[str] | None:
        found = stored.referrers(self._file, urn, limit + 1)
        return set(found) if len(found) <= limit else None

    def lineage_neighbours(self, urns: Collection[str], limit: int) -> list[str]:
        return stored.downstreams(self._file, urns, limit)


def _address(config: LiteConfig) -> str:
    other = config.forward_to
    forwarded = (
        f" and {(other.plugin.address or other.plugin.identity)(other.config)}" if other else ""
    )
    return f"{config.catalog_file.path}{forwarded}"


def _identity(config: LiteConfig) -> str:
    file, other = config.catalog_file, config.forward_to
    forwarded = f" and {other.plugin.identity(other.config)}" if other else ""
    return f"{file.path}#{file.stored_id() or 'new'}{forwarded}"


def _check(config: LiteConfig) -> Iterator[Finding]:
    yield probe("Catalog", lambda: _try_file(config.catalog_file))
    if other := config.forward_to:
        yield from other.plugin.check(other.config)


def _try_file(file: CatalogFile) -> str:
    nearest = next(path for path in (file.path, *file.path.parents) if path.exists())
    if not os.access(nearest, os.W_OK) or (nearest != file.path and not nearest.is_dir()):
        raise PermanentError(f"Cannot write to {nearest}. Set `config.file` to another place.")
    file.try_options()
    file.stored_id()
    return f"{file.path} can be written" if file.exists else f"{file.path} will be made"


SINK = Sink(
    config=LiteConfig,
    kind="duckdb",
    open=_open,
    identity=_identity,
    address=_address,
    named_by=("config", "file"),
    check=_check,
    local=True,
    reader=lambda config: contextlib.nullcontext(_CatalogReader(config.catalog_file)),
    forward_to=lambda config: config.forward_to,
    stored=lambda config, records: f"Stored {records} in the catalog",
)
