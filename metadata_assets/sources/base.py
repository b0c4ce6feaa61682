"""What a source is: a config model and the streams it reads, each of which becomes an asset."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import Field

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.connectors.connector import Connector
from metadata_assets.core.chunks import chunks
from metadata_assets.core.config.base import Config, StatefulIngestion
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.core.model.report import Finding, Report
from metadata_assets.core.model.results import Window


class SourceConfig(Config):
    stateful_ingestion: StatefulIngestion = Field(default_factory=StatefulIngestion)
    """What the pipeline remembers between runs."""

    @property
    def needs_datahub_api(self) -> str | None:
        """The key, if one is set, that reads from the recipe's own `datahub_api`."""
        return None


C = TypeVar("C", bound=SourceConfig)


class Notes(Protocol):
    """JSON documents that one of a pipeline's steps leaves for another. They hold no secrets."""

    def get(self, name: str) -> Any:
        """The document, or None."""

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
    reads_api: bool = False
    """`datahub_api` is the source, so it says nothing of the target."""
    current: Callable[[Sequence[Key]], list[Proposal]] | None = None
    """The records that `Queries.look_up` finds, where the stream has current values."""
    state: Notes | None = None
    """Like `notes`, but of this stream, source and target alone, and cleared by `state reset`."""
    connector: Connector = field(default_factory=Connector)
    dry_run: bool = False
    """Nothing may be written or saved, anywhere."""


@dataclass(frozen=True)
class Lookup:
    """What the source holds now under some keys. Each key is in one of the three."""

    records: list[Proposal]
    """Ready to send. One that is unparsable comes back as it is stored."""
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


@dataclass(frozen=True)
class Queries(Generic[C]):
    """What a stream can be asked besides its next batch: by key, and by time.

    Copies need this for retries, repairs and backfills. A stream overrides what it can answer.
    """

    config: C
    context: SourceContext

    has_current_values: ClassVar[bool] = False
    """It has `look_up`, so a retry sends the source's current value and never a stored one."""

    def look_up(self, keys: Sequence[Key]) -> Lookup:
        raise NotImplementedError

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        """These keys in parts, each small enough to look up in bounded memory."""
        return chunks(keys)

    def select(self, records: Sequence[Proposal], read: ReadKeys) -> list[Proposal]:
        """Those of another instance's records that the recipe's filters admit.

        `read` reads that instance, for filters that depend on an entity's other aspects.
        """
        return list(records)

    def left_out(self) -> LeftOut:
        """What `select` does not admit."""
        return LeftOut()

    def position_at(self, moment: datetime) -> Json | None:
        """The position of a run that had delivered everything before this moment."""
        return None

    def clock(self) -> datetime:
        """The time at the source. Where that is in doubt, the earliest it can be."""
        return datetime.now(UTC)

    def changed_since(self, since: datetime, *, completed: bool) -> Iterator[Key]:
        """The keys that a window or a resend, begun at that time, may have left at an old value.

        `completed` tells whether it ran to its end.
        """
        return iter(())

    def without_deleted_entities(self, records: Sequence[Proposal]) -> Sequence[Proposal]:
        """Of some records that were read earlier, those whose entity has not been deleted since."""
        return records

    def log_end(self) -> Json | None:
        """Where the source's change log ends now, if the pipeline follows one."""
        return None

    def replay_log(self, since: Json, concerns: Callable[[str], bool]) -> Iterator[Batch]:
        """What the log says has changed since that end, for the URNs that `concerns` accepts."""
        return iter(())

    @property
    def synchronous(self) -> bool:
        """Whether the stream's batches are `sync`. A resend must then be too, to keep the order."""
        return False

    @property
    def exact(self) -> bool:
        """Whether the target is to equal the source, so that what the source lacks is deleted."""
        return False


@dataclass(frozen=True)
class Stream(Generic[C]):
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
    """It honours `SourceContext.window`, and so also has a daily asset `<name>_by_day`."""
    is_full_listing: bool = False
    """It lists all there is, so what it no longer lists is stale. The entities it owns are those
    it gives a `status`. Nothing is removed after a `report.fail`, so call that for a partial scan.
    """
    is_change_log: bool = False
    """It starts at `Queries.log_end`, asked before the pipeline first copies anything, and keeps
    its position when the state is reset."""
    checks: Mapping[str, str] = field(default_factory=dict)
    """Asset checks and their descriptions. One passes unless `report.warn` or `.fail` names it.
    A figure in `report.source` with the check's name is shown with its result."""
    queries: type[Queries[C]] | None = None
    """Set where it can also be read by key or by time."""


@dataclass(frozen=True)
class Source(Generic[C]):
    config: type[C]
    streams: Sequence[Stream[C]]
    """In the order they run. Each asset depends on the one before it."""
    check: Callable[[C, SourceContext], Iterable[Finding]]
    filters: tuple[str, ...] = ()
    """The config keys that choose records. Changing one under a checkpoint gives a warning."""
    verifiable: bool = False
    """Reading it again gives the same records, so a target can be compared with it."""
    preflight: Callable[[C, SourceContext], None] = lambda config, context: None
    """Called before a run's first step, to raise now what a later stream would run into."""
    kind: str | None = None
    """A Dagster kind, for an icon on its streams' assets."""
