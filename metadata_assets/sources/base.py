"""What a source is: a config model and the streams it reads, each of which becomes an asset."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from pydantic import Field

from metadata_assets.clients.aspect_table.same_table import TableAddress
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.connectors.connector import Connector
from metadata_assets.core.config.base import Config, StatefulIngestion
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Finding, Report
from metadata_assets.core.model.results import Window


class SourceConfig(Config):
    stateful_ingestion: StatefulIngestion = Field(default_factory=StatefulIngestion)
    """What the pipeline remembers between runs."""

    @property
    def needs_datahub_api(self) -> str | None:
        """The key, if one is set, that reads from the recipe's own `datahub_api`."""
        return None

    @property
    def table_address(self) -> TableAddress | None:
        """The aspect table that it reads, if it reads one."""
        return None

    @property
    def is_mirror(self) -> bool:
        """Whether the target is to equal the source, so that what the source lacks is deleted."""
        return False


C = TypeVar("C", bound=SourceConfig)


class Notes(Protocol):
    """JSON documents that one of a pipeline's steps leaves for another. They hold no secrets."""

    def get(self, name: str) -> Any:
        """Reads the document, or gives None."""

    def put(self, name: str, document: Any) -> None: ...


@dataclass(frozen=True)
class SourceContext:
    """Everything a stream is told about the step that reads it."""

    pipeline: str
    run_id: str
    stop_time: datetime
    """When the run started, in UTC. The same for every step and retry."""
    report: Report
    notes: Notes
    position: Json | None = None
    """The last `Batch.position` that was saved for this source, target and window."""
    window: Window | None = None
    """Set in a backfill: read this span and nothing else."""
    verifying: bool = False
    """Read only what is current at `stop_time`, and refuse what cannot be parsed."""
    datahub_api: ServerConfig | None = None
    target_api: ServerConfig | None = None
    """The server that the sink writes to, if that is known. `datahub_api` may be another."""
    open_target: Callable[[], AbstractContextManager[AspectReader]] | None = None
    """Set where the target can be read."""
    reads_api: bool = False
    """`datahub_api` is the source, so it says nothing of the target."""
    by_key: "ByKey | None" = None
    """Set where the stream's records can be read again by key."""
    change_log: "ChangeLog | None" = None
    """Set where the pipeline follows one."""
    state: Notes | None = None
    """Like `notes`, but of this stream, source and target alone, and cleared by `state reset`."""
    connector: Connector = field(default_factory=Connector)
    is_guarded: bool = False
    """Delivery limits the source's removals, so it needs no limit of its own."""
    dry_run: bool = False
    """Nothing may be written or saved, anywhere."""


@dataclass(frozen=True)
class Lookup:
    """What the source holds now under some keys. Each key is in one of the three."""

    records: list[Proposal]
    """The records are ready to send. One that is unparsable comes back as it is stored."""
    filtered_out: list[Key]
    """The source has them, and the recipe leaves them out."""
    deleted: list[Key]
    """The source does not have them."""


@dataclass(frozen=True)
class LeftOut:
    """What a recipe's filters exclude."""

    descriptions: Sequence[str] = ()
    """A phrase for each filter, such as "soft-deleted entities"."""
    entity_types: frozenset[str] = frozenset()
    """The types of which no entity is admitted."""


ReadKeys = Callable[[Sequence[Key]], Iterable[Proposal]]
"""Reads the current records for some keys, and leaves out those that are not there."""


class ByKey(Protocol):
    """Reads a stream's current values, so that a resend never uses an outdated one."""

    @property
    def keeps_history(self) -> bool:
        """Whether every version is copied. The batches are then `sync`, and so must a resend be."""

    def look_up(self, keys: Sequence[Key]) -> Lookup: ...

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        """Cuts the keys into parts that are small enough to look up in bounded memory."""

    def clock(self) -> datetime:
        """Tells the time at the source. Where that is in doubt, it is the earliest it can be."""

    def changed_since(self, since: datetime, interrupted: Window | None = None) -> Iterator[Key]:
        """Lists the keys that a run which began at that time may have left at an old value.

        `interrupted` is that run's window, if it did not get to the end of it.
        """


class Filtered(Protocol):
    """The recipe's filters, as a verification applies them to what the target holds."""

    def select(self, records: Sequence[Proposal], read: ReadKeys) -> list[Proposal]:
        """Picks the records that the filters admit. `read` reads their entities' other aspects."""

    def left_out(self) -> LeftOut: ...


class ChangeLog(Protocol):
    """A source's log of changes, which alone tells of deletions and rollbacks."""

    def end(self) -> Json:
        """Gives the position at which the log ends now."""

    def replay(self, since: Json, concerns: Callable[[str], bool]) -> Iterator[Batch]:
        """Reads what has changed since that position, for the URNs that `concerns` accepts."""


class Mirrored(Protocol):
    """A mirror's source, as a comparison with the inventory reads it."""

    @property
    def seconds_between_comparisons(self) -> float: ...

    @property
    def misses_new_keys(self) -> bool:
        """Whether a key whose message was lost is found by nothing but a comparison."""

    def digests(self) -> Iterator[list[tuple[Key, int]]]:
        """Lists the keys that the filters admit, each with the `digest` of its current value."""

    def current(self, keys: Sequence[Key]) -> Iterator[Batch]:
        """Reads each key's value, or makes the deletion of one that the source lacks."""

    def anew(self, keys: Sequence[Key]) -> Iterator[Batch]:
        """Deletes the entities of these key aspects, and then sends each one whole."""

    def stored(self, keys: Sequence[Key]) -> Iterator[Proposal]:
        """Reads the rows under these keys as they are, whatever the recipe says."""

    def without_losses(self, position: Json | None) -> Json | None:
        """Gives a position of the change log without its lost messages, if it has any."""


@dataclass(frozen=True)
class Stream(Generic[C]):
    """One kind of record that a source reads, with a checkpoint and an asset of its own."""

    name: str
    """The asset's name."""
    description: str
    """For readers of the Dagster UI."""
    read: Callable[[C, SourceContext], Iterator[Batch]]
    identity: Callable[[C], str]
    """Names what is read, without credentials. State made against another is never reused."""
    origin: tuple[str, str] | None = None
    """The name and Dagster kind of the external asset it reads, such as ("topic", "kafka")."""
    when: Callable[[Mapping[str, Any]], bool] = lambda _: True
    """Whether a recipe has this stream, judged from its config with variables unexpanded."""
    writes: bool = True
    """False for a stream that only leaves notes for the next one; no sink is opened for it."""
    windowed: bool = False
    """The stream honours `SourceContext.window`, and so also has a daily asset `<name>_by_day`."""
    is_full_listing: bool = False
    """The stream lists all there is, so what it no longer lists is stale. It owns the entities
    that it gives a `status`. Nothing is removed after a `report.fail`, so a partial scan calls it,
    or names what it could not list in `report.spared`.
    """
    is_change_log: bool = False
    """The stream starts at `ChangeLog.end`, asked before the pipeline first copies anything.
    It keeps its position when the state is reset."""
    checks: Mapping[str, str] = field(default_factory=dict)
    """Asset checks and their descriptions. One passes unless `report.warn` or `.fail` names it.
    A figure in `report.source` with the check's name is shown with its result."""
    by_key: Callable[[C, SourceContext], ByKey] | None = None
    position_at: Callable[[C, datetime], Json] | None = None
    """Gives the position of a run that had delivered everything before a moment."""
    without_deleted_entities: Callable[
        [C, SourceContext, Sequence[Proposal]], Sequence[Proposal]
    ] = lambda config, context, records: records
    """Picks, among records that were read earlier, those whose entity is still at the source."""


@dataclass(frozen=True)
class Source(Generic[C]):
    """One `type` of source."""

    config: type[C]
    streams: Sequence[Stream[C]]
    """They run in this order. Each asset depends on the one before it."""
    check: Callable[[C, SourceContext], Iterable[Finding]]
    filters: tuple[str, ...] = ()
    """The config keys that choose records. Changing one under a checkpoint gives a warning."""
    filtered: Callable[[C], Filtered] | None = None
    """Set where reading the source again gives the same records, so that it can be verified."""
    change_log: Callable[[C, SourceContext], ChangeLog | None] = lambda config, context: None
    mirrored: Callable[[C, SourceContext], Mirrored] | None = None
    preflight: Callable[[C, SourceContext], None] = lambda config, context: None
    """Called before a run's first step, to raise now what a later stream would run into."""
    kind: str | None = None
    """A Dagster kind, for an icon on its streams' assets."""

    @property
    def verifiable(self) -> bool:
        return self.filtered is not None
