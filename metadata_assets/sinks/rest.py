"""The sink `datahub-rest`: a DataHub server's Rest.li API."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from metadata_assets.clients.gms import releases, restli
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Answer, Http, reason
from metadata_assets.core.config.base import AnyCase
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model.proposal import Proposal, Refusal, is_event
from metadata_assets.core.model.report import Finding, probe
from metadata_assets.sinks.base import (
    SERVER_CHECKS,
    BatchRefused,
    Limits,
    PartitionLag,
    RefusalCause,
    ServerSinkConfig,
    Sink,
    SinkContext,
    Writer,
    urn_refusal,
)
from metadata_assets.sinks.concurrency import ConcurrencyLimit

SHRUNK_SECONDS = 60
"""How long a 413 keeps batches small. A passing one must not slow the rest of a long run."""
_BATCH_BYTES = 4 << 20
_SYNC_MARKER = re.compile(rb'"emitModeMarker"\s*:\s*"sync"')
_NO_BATCH_ACTION = "ingestProposalBatch not supported"
_UNKNOWN_ASPECT = re.compile(r"Unknown aspect (\w+) for entity (\w+)")
_UNKNOWN_ENTITY = re.compile(r"Failed to find entity with name (\w+)")

_CAUSES: dict[int, RefusalCause] = {
    **dict.fromkeys((400, 409, 412, 413, 422), "record"),
    403: "rights",
    500: "unclear",
}

Mode = Literal["SYNC", "ASYNC", "ASYNC_BATCH"]


def _emit_mode() -> str:
    return os.environ.get("DATAHUB_EMIT_MODE", "").strip().upper()


def _default_mode() -> Mode:
    return "ASYNC_BATCH" if _emit_mode().startswith("ASYNC") else "SYNC"


class RestConfig(ServerConfig, ServerSinkConfig):
    """A DataHub server, written to over HTTP."""

    IGNORED = (*ServerConfig.IGNORED, "endpoint")

    mode: Annotated[Mode, AnyCase] = Field(default_factory=_default_mode)
    """`SYNC` waits until a batch is stored. The others wait until it is queued at the server:
    `ASYNC_BATCH` in batches, `ASYNC` one record at a time. By default it is `SYNC`, or
    `ASYNC_BATCH` if `DATAHUB_EMIT_MODE` is asynchronous."""
    max_threads: int = Field(15, ge=1, le=500)
    """The most requests in flight. There are fewer while the server's answers slow down."""
    max_pending_requests: PositiveInt = 20_000
    """Records that may wait in memory, up to 32 MB of them. Too few leave connections idle."""
    max_per_batch: int = Field(100, ge=1, le=200)
    """Records in one request."""
    min_process_interval_seconds: NonNegativeFloat = 30
    """The longest a part-filled batch waits."""

    @classmethod
    def of(cls, server: ServerConfig) -> "RestConfig":
        """Makes the default sink for this server."""
        return cls.model_construct(**{key: getattr(server, key) for key in server.model_fields_set})

    def warnings(self) -> Iterable[str]:
        asked = _emit_mode()
        if asked and asked.startswith("SYNC") != (self.mode == "SYNC"):
            yield f"mode: DATAHUB_EMIT_MODE={asked} is ignored, since the mode is {self.mode}."


class RestWriter:
    """Writes batches to a server, and turns its answers into refusals and errors."""

    can_write_synchronously = True

    def __init__(self, config: RestConfig, http: Http, context: SinkContext, version: str) -> None:
        self._config, self._http, self._report = config, http, context.report
        self.confirm = config.confirm
        is_asked = context.has_unchecked_values or "confirm" in config.model_fields_set
        self._confirms_timeseries = config.confirm and is_asked
        self._on_unanswered = context.on_unanswered
        self._too_old_to_delete = releases.too_old(version, "Deleting")
        self.concurrency = ConcurrencyLimit(config.max_threads, config.timeout_sec)
        self._takes_batches = config.mode != "ASYNC"
        self._shrunk_bytes, self._shrunk_until = _BATCH_BYTES, 0.0
        self._unsupported: dict[tuple[str, str | None], str] = {}
        """The server's words on each entity type, or type and aspect, that its model lacks."""
        self.limits = Limits(
            lanes=config.max_threads,
            batch_records=config.max_per_batch,
            batch_bytes=_BATCH_BYTES,
            linger_seconds=config.min_process_interval_seconds,
            pending_records=config.max_pending_requests,
            retries=config.retry_max_times if 500 in config.retry_status_codes else 0,
            may_sync=config.mode == "SYNC" or config.respect_mcp_sync_marker,
        )

    @property
    def _max_bytes(self) -> int:
        return self._shrunk_bytes if time.monotonic() < self._shrunk_until else _BATCH_BYTES

    def write(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Refusal]:
        records, refused = self._screen(records)
        sync = sync or self._config.mode == "SYNC" or self._marked_sync(records)
        for deleting, run in groupby(records, lambda record: record.change_type == "DELETE"):
            if deleting:
                refused += self._one_by_one(list(run), sync)
            else:
                refused += self._ingest(list(run), sync)
        return refused

    def queued(self, records: Sequence[Proposal], *, sync: bool) -> Sequence[Proposal]:
        queues_all = not sync and self._config.mode != "SYNC"
        # In every mode, a server checks a timeseries value only when it comes to index it.
        queues_timeseries = queues_all or (not sync and self._confirms_timeseries)
        if not queues_timeseries:
            return ()
        return [
            record
            for record in records
            if record.change_type != "DELETE"
            and (record.is_timeseries or (queues_all and not is_event(record)))
        ]

    def store(self, records: Sequence[Proposal]) -> Sequence[Refusal]:
        return self.write(records, sync=True)

    def backlog(self) -> Mapping[int, PartitionLag]:
        lags = restli.proposal_lags(self._http)
        return {number: PartitionLag(at, at + lag) for number, (at, lag) in lags.items()}

    def _screen(self, records: Sequence[Proposal]) -> tuple[list[Proposal], list[Refusal]]:
        """Holds back what the server would drop with a 200, and what it has said it cannot take."""
        sendable, refused = [], []
        for record in records:
            if refusal := urn_refusal(record):
                refused.append(refusal)
            elif self._unsupported and (words := self._why_unsupported(record)):
                refused.append(Refusal(record, words))
            else:
                sendable.append(record)
        return sendable, refused

    def _why_unsupported(self, record: Proposal) -> str | None:
        kind = record.entity_type.lower()
        return self._unsupported.get((kind, record.aspect)) or self._unsupported.get((kind, None))

    def _marked_sync(self, records: Sequence[Proposal]) -> bool:
        return self._config.respect_mcp_sync_marker and any(
            _SYNC_MARKER.search(record.system_metadata or b"") for record in records
        )

    def _ingest(self, records: list[Proposal], sync: bool) -> list[Refusal]:
        if not self._takes_batches or not records:
            return self._one_by_one(records, sync)
        request = restli.ingest_batch(records, sync=sync)
        if len(request.body) > self._max_bytes and len(records) > 1:
            return self._in_halves(records, sync)
        response = self._send(request, records)
        if response.status == 413 and len(records) > 1:
            self._shrunk_bytes = min(self._max_bytes, len(request.body) * 3 // 4)
            self._shrunk_until = time.monotonic() + SHRUNK_SECONDS
            return self._in_halves(records, sync)
        if response.status == 400 and _NO_BATCH_ACTION in response.text:
            self._report.warn("The server takes no batches, so each record is its own request.")
            self._takes_batches = False
            return self._one_by_one(records, sync)
        if response.status == 422 and self._learn_unsupported(response):
            rest, refused = self._screen(records)
            if refused:
                return refused + self._ingest(rest, sync)
        if response.status == 403 and (culprits := restli.unauthorized_urns(response)):
            raise BatchRefused(reason(response), "rights", culprits)
        _raise_unless_accepted(self._http, request, response)
        return []

    def _in_halves(self, records: list[Proposal], sync: bool) -> list[Refusal]:
        half = len(records) // 2
        return self._ingest(records[:half], sync) + self._ingest(records[half:], sync)

    def _one_by_one(self, records: list[Proposal], sync: bool) -> list[Refusal]:
        refused = []
        for record in records:
            deleting = record.change_type == "DELETE"
            try:
                request = restli.delete(record) if deleting else restli.ingest(record, sync=sync)
                response = self._send(request, [record])
                if _wants_soft_deletion(record, response):
                    soft = Proposal.of(record.urn, "status", {"removed": True})
                    if self._send(restli.ingest(soft, sync=True), [soft]).ok:
                        response = self._send(request, [record])
                _raise_unless_accepted(self._http, request, response)
            except BatchRefused as refusal:
                if deleting and refusal.cause == "unclear" and self._too_old_to_delete:
                    refused.append(Refusal(record, f"{refusal}. {self._too_old_to_delete}"))
                    continue
                if refusal.cause != "record":
                    raise
                refused.append(Refusal(record, str(refusal)))
            except ValueError as error:
                refused.append(Refusal(record, str(error)))
        return refused

    def _learn_unsupported(self, response: Answer) -> bool:
        words = reason(response)
        if found := _UNKNOWN_ASPECT.search(words):
            self._unsupported[found[2].lower(), found[1]] = words
        elif found := _UNKNOWN_ENTITY.search(words):
            self._unsupported[found[1].lower(), None] = words
        return bool(found)

    def _send(self, request: restli.Request, records: Sequence[Proposal]) -> Answer:
        self._report.sink.add("requests")
        with self.concurrency.request(len(records) / self._config.max_per_batch) as answered:
            # A 500 may be one record's fault. Delivery finds out before it is retried at length.
            response = self._http.send(
                request.method,
                request.path,
                request.body or None,
                expect=(500,),
                on_unanswered=lambda: self._on_unanswered(records),
            )
            if response.ok:
                answered()
        return response


def _wants_soft_deletion(record: Proposal, response: Answer) -> bool:
    """Newer servers delete a structured property only once it is soft-deleted."""
    return (
        response.status in (400, 422)
        and (record.change_type, record.entity_type) == ("DELETE", "structuredProperty")
        and "soft" in response.text.lower()
    )


def _raise_unless_accepted(http: Http, request: restli.Request, response: Answer) -> None:
    status = response.status
    if status in _CAUSES:
        raise BatchRefused(reason(response), _CAUSES[status])
    if not response.ok:
        kind = TransientError if status == 408 or status > 500 else PermanentError
        raise kind(f"{http.endpoint.url} answered {reason(response)}")
    if not restli.acknowledges(request, response):
        raise PermanentError(
            f"{http.endpoint.url} answered a write with {reason(response)[:200]}\n"
            "That is not DataHub's answer. Is a proxy or a login page in the way?"
        )


@contextmanager
def _open(config: RestConfig, context: SinkContext) -> Iterator[Writer]:
    figures = context.report.sink
    with Http(config.http_endpoint(), context.stopping) as http:
        figures["gms_version"] = version = restli.server_version(http)
        figures["mode"] = config.mode
        figures.start("requests")
        writer = RestWriter(config, http, context, version)
        try:
            yield writer
        finally:
            figures["latency_slowdowns"] = writer.concurrency.slowdowns
            figures["requests_throttled"] = http.throttled


def _check(config: RestConfig) -> Iterator[Finding]:
    with Http(config.http_endpoint()) as http:
        server = probe("target server", lambda: f"{config.identity}, {restli.server_version(http)}")
        yield server
        if server.status == "ok":
            yield probe("target token", lambda: restli.try_credentials(http))


SINK = Sink(
    RestConfig,
    "datahub",
    _open,
    identity=lambda config: config.identity,
    check=_check,
    checks=SERVER_CHECKS,
    server=lambda config: config,
    named_by=("server",),
)
