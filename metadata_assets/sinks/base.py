"""What a sink is: a config model and a blocking `write`. Delivery owns threads and checkpoints."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from pydantic import PositiveFloat

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.config.base import Config
from metadata_assets.core.config.plugins import Choice
from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model import urn
from metadata_assets.core.model.proposal import Key, Proposal, Refusal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Finding, Report


class SinkConfig(Config):
    max_records_per_second: PositiveFloat | None = None
    """The most that all of a pipeline's runs and workers send together."""


class ServerSinkConfig(SinkConfig):
    confirm: bool = True
    """Read back queued records, and one record of each synchronous request. Stated as `true`, it
    covers every timeseries value. With `false`, all records count as unconfirmed."""


CONFIRMED = "confirmed"
SERVER_CHECKS = {CONFIRMED: "The target was read back, to see that it keeps what it takes."}

C = TypeVar("C", bound=SinkConfig)


@dataclass(frozen=True)
class Limits:
    """How a sink likes to be fed."""

    lanes: int = 1
    """Threads that call `write` at once. One URN always takes the same lane."""
    batch_records: int = 1000
    batch_bytes: int = 4 << 20
    """A single larger record still comes, alone."""
    linger_seconds: float = 1
    """The longest a part-filled batch waits."""
    pending_records: int = 50_000
    """The most that wait in memory. Their bytes are bounded too."""
    retries: int = 0
    """How often to try again after a `BatchRefused` whose cause is unclear."""
    may_sync: bool = False
    """The sink may write synchronously unasked, so a batch must never hold a key twice."""


RefusalCause = Literal["record", "rights", "unclear"]
"""A record is invalid; the token may not write it; or the fault may be the server's own."""


class BatchRefused(Error):
    """The target refused a whole batch. Delivery splits it until the culprit stands alone."""

    def __init__(
        self, reason: str, cause: RefusalCause = "record", culprits: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(reason)
        self.cause = cause
        self.culprits = culprits or {}
        """The URNs that the target named, each with its reason."""


class NotMadeYet(UsageError):
    """A sink's reader was opened before any run made the target."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def one_version_each(records: Sequence[Proposal]) -> Iterator[list[Proposal]]:
    """Makes requests that keep each URN's order and hold no key twice, as a server needs."""
    if len({(record.urn, record.aspect) for record in records}) == len(records):
        yield list(records)
        return
    requests: list[list[Proposal]] = []
    of_urn: dict[str, int] = {}
    of_key: dict[Key, int] = {}
    for record in records:
        number = of_urn.get(record.urn, 0)
        if of_key.get(record.key) == number and not record.is_timeseries:
            number += 1
        of_urn[record.urn] = of_key[record.key] = number
        if number == len(requests):
            requests.append([])
        requests[number].append(record)
    yield from requests


def urn_refusal(record: Proposal) -> Refusal | None:
    """Refuses a record whose URN a server would take without complaint, and never store."""
    problem = urn.problem(record.urn)
    return Refusal(record, f"The server would drop this URN: {problem}.") if problem else None


class Writer(Protocol):
    """An open sink."""

    @property
    def limits(self) -> Limits: ...

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        """Writes in order, and returns once each record is acknowledged or refused.

        An acknowledged record survives our being killed. `sync` is `Batch.sync`. An outage raises
        TransientError or PermanentError and refuses nothing.
        """


class PartitionLag(NamedTuple):
    consumed: int
    """The offset that the target will read next."""
    end: int


@runtime_checkable
class ServerWriter(Writer, Protocol):
    """A writer to a DataHub server, which may only queue a record, or drop it without a word."""

    confirm: bool
    """Whether the recipe wants queued records confirmed."""
    can_write_synchronously: bool

    def queued(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Proposal]:
        """Picks the records that `write` may leave in the server's queue."""

    def store(self, records: Sequence[Proposal]) -> Sequence[Refusal]:
        """Writes past any queue. It is called only if `can_write_synchronously`."""

    def backlog(self) -> Mapping[int, PartitionLag]:
        """Tells how far the server has read each partition of its queue, if that can be told."""


@dataclass(frozen=True)
class SinkContext:
    """Everything a sink is told about the step that opens it."""

    run_id: str
    report: Report
    """The sink's figures go into `report.sink`."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set when the step is ending early. Waits inside `write` should end with it."""
    target_api: ServerConfig | None = None
    """The target's server, where the recipe names it."""
    has_unchecked_values: bool = False
    """Nothing has checked the records against DataHub's model."""
    on_unanswered: Callable[[Sequence[Proposal]], None] = lambda records: None
    """Is told of a write that got no answer, and that the target may still carry out."""


@dataclass(frozen=True)
class Sink(Generic[C]):
    """One `type` of sink: how to open it, how to read it back, and what it can do."""

    config: type[C]
    kind: str
    """The Dagster kind, which picks the icon."""
    open: Callable[[C, SinkContext], AbstractContextManager[Writer]]
    """Fails at once where the target cannot be reached."""
    identity: Callable[[C], str]
    """Names the target, without credentials and without changing it. State made against another
    is never reused. A run asks after `open`; a dry run asks without opening."""
    check: Callable[[C], Iterable[Finding]]
    checks: Mapping[str, str] = field(default_factory=dict)
    """Asset checks, as in `Stream.checks`."""
    resumable: bool = True
    """False where each run's output stands alone, so that no checkpoint is kept."""
    local: bool = False
    """The sink writes to this machine's disk, so a run cannot be spread over several."""
    finish: Callable[[C, SinkContext, bool], None] | None = None
    """Replaces what the sink holds with the run's output, once all its steps have written.
    It is told whether the source was read whole."""
    reader: Callable[[C], AbstractContextManager[AspectReader]] | None = None
    """Reads the sink back, for `verify`, `plan` and `undo`. A server is read through its API."""
    server: Callable[[C], ServerConfig | None] | None = None
    """Set where the sink writes to a DataHub. Gives its API, if the config names that."""
    forward_to: Callable[[C], Choice | None] = lambda config: None
    """Gives another sink that is to get each record first."""
    stored: Callable[[C, str], str] | None = None
    """Says what became of some records, where "Stored <records> in <identity>" does not fit."""
    address: Callable[[C], str] | None = None
    """The identity without its `#<id>`, where that id must be read from the target."""
    named_by: Sequence[str] = ()
    """The path to the key of its config that names the target, for Dagster's lineage view."""
