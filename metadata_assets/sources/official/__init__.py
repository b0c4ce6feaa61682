"""Any source of the official client, run in a child process."""

import json
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cache, partial
from typing import Any

from pydantic import Field, model_validator

from metadata_assets.connectors import messages, names
from metadata_assets.connectors.process import Child, Message
from metadata_assets.core.config.base import may_be_on
from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Batch, Proposal, Refusal, prerequisites_first
from metadata_assets.core.model.report import Finding
from metadata_assets.core.redaction import redact, redact_settings
from metadata_assets.sources.base import Source, SourceConfig, SourceContext, Stream
from metadata_assets.sources.official import report, tasks
from metadata_assets.sources.official.table_data import TableDataFilter

BATCH_RECORDS = 1000
BATCH_BYTES = 4 << 20
BATCH_SECONDS = 1

_STATE = "connector"
# The keys that many sources use to say which system they read.
_IDENTIFYING = ("account_id", "connect_uri", "env", "host_port", "platform_instance")


class OfficialConfig(SourceConfig):
    """Only the connector knows its keys. Of `stateful_ingestion`, the guard is given its part."""

    settings: dict[Any, Any] = Field(repr=False)

    @model_validator(mode="before")
    @classmethod
    def _as_one_setting(cls, block: Any) -> Any:
        if not isinstance(block, Mapping):
            return block
        stateful = it if isinstance(it := block.get("stateful_ingestion"), Mapping) else {}
        flags = (stateful.get("enabled"), stateful.get("remove_stale_metadata", True))
        ours: dict[str, Any] = {"remove_stale_metadata": all(map(may_be_on, flags))}
        if "fail_safe_threshold" in stateful:
            ours["fail_safe_threshold"] = stateful["fail_safe_threshold"]
        return {"settings": block, "stateful_ingestion": ours}


@cache
def source(name: str) -> Source[OfficialConfig]:
    """Makes the source with this type, or this dotted path."""
    kind = names.kind(name)
    records = Stream[OfficialConfig](
        "records",
        f"What the official client's `{name}` source finds.",
        _read,
        partial(_identity, name),
        origin=("system" if names.is_path(name) else name, kind),
        checks={report.WARNINGS: "The connector reported no warning."},
    )
    return Source(OfficialConfig, [records], _check, kind=kind)


def _identity(name: str, config: OfficialConfig) -> str:
    found = {key: config.settings[key] for key in _IDENTIFYING if config.settings.get(key)}
    return f"{name} {json.dumps(redact_settings(found))}" if found else name


def _check(config: OfficialConfig, context: SourceContext) -> Iterator[Finding]:
    return tasks.findings(context, context.connector.source, ())


def _read(config: OfficialConfig, context: SourceContext) -> Iterator[Batch]:
    assert context.state
    connector, saved = context.connector, context.state.get(_STATE) or {}
    state = saved.get("jobs", {})
    with tasks.started(
        "source",
        context,
        connector.source,
        connector.transformers,
        state=state,
        preview=connector.preview,
        is_guarded=context.is_guarded,
    ) as child:
        with closing(TableDataFilter(connector, config.settings, context.report)) as table_data:
            message = yield from _batches(child, table_data)
        if message.kind == "ready":
            for failure in message.body:
                context.report.fail(report.text_of(failure))
            yield Batch(wait_for="run finished")
            # With its old state, the connector gives again what a transformer has failed on.
            child.send("keep" if context.report.has_untransformed else "commit")
            if (message := child.receive()).kind == "state":
                context.state.put(_STATE, {"jobs": message.body})
                message = child.receive()
    theirs, finished = message.body["report"], message.body["finished"]
    causes = (
        [report.text_of(theirs["failures"].pop())] if theirs["failures"] and not finished else []
    )
    report.take(theirs, context.report)
    if not finished:
        yield Batch(wait_for="stored")  # What it did read is delivered.
        raise TransientError("\n".join([f"{connector.source_type} stopped early.", *causes]))


def _batches(child: Child, table_data: TableDataFilter) -> Generator[Batch, None, Message]:
    """Yields the child's records up to its first other message, and returns that."""
    while True:
        records: list[Proposal] = []
        stale: list[Proposal] = []
        refused: list[Refusal] = []
        size, due = 0, time.monotonic() + BATCH_SECONDS
        while (
            len(records) + len(stale) < BATCH_RECORDS
            and size < BATCH_BYTES
            and time.monotonic() < due
        ):
            if not (message := child.poll()):
                continue
            if message.kind not in ("record", "stale"):
                yield from _as_batches(records, stale, refused)
                return message
            fields, reason = message.body
            record = table_data.filtered(messages.decode(fields))
            size += len(record.value)
            if reason := reason or messages.fault(record):
                refused.append(Refusal(record, redact(reason)))
            else:
                (stale if message.kind == "stale" else records).append(record)
        yield from _as_batches(records, stale, refused)


def _as_batches(
    records: list[Proposal], stale: list[Proposal], refused: list[Refusal]
) -> Iterator[Batch]:
    """Yields at least one batch, so that delivery notices an outage while the child is quiet."""
    yield from prerequisites_first(records)
    if stale:
        yield Batch(stale, removals="collected")
    if refused:
        yield Batch(refused=refused)
