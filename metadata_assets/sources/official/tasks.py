"""Starts official code for a step, with what it may know of DataHub and do to it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.connectors import messages, names, process
from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import Finding
from metadata_assets.core.redaction import redact
from metadata_assets.sources.base import SourceContext


@contextmanager
def started(
    task: Literal["source", "transform", "check"],
    context: SourceContext,
    source: Json | None,
    transformers: Sequence[Json],
    **more: Any,
) -> Iterator[process.Child]:
    connector = context.connector
    # Where `datahub_api` is what the source copies, a transformer should consult the target.
    server = context.target_api if context.reads_api else context.datahub_api
    types = [block["type"] for block in (source, *transformers) if block]
    refusal = _write_refusal(context, server)
    for name in sorted(names.WRITE_TO_SERVER.intersection(types)) if refusal else ():
        raise UsageError(f"{name}: {refusal}")
    if task == "check":
        refusal = "it tried to write to DataHub, which `check` does not allow."
    recipe = {"run_id": context.run_id, **connector.settings, "transformers": transformers}
    recipe |= {"source": source, "datahub_api": messages.server_block(server)}
    request = {"recipe": recipe, "dry_run": context.dry_run, "write_refusal": refusal}
    label = source["type"] if source else ", ".join(types)
    with process.started(connector.config, connector.source_type, label) as child:
        child.send(task, request | more)
        yield child


def _write_refusal(context: SourceContext, server: ServerConfig | None) -> str | None:
    """Why official code may not write to a server by itself in this step, if it may not."""
    if context.dry_run or context.verifying:
        return "it writes to DataHub by itself, and this command must write nothing."
    target = context.target_api if context.connector.sink_is_server else None
    if not (server and target and server.identity == target.identity):
        return "it writes to DataHub by itself, so the recipe's sink must be that same server."
    return None


def findings(
    context: SourceContext, source: Json | None, transformers: Sequence[Json]
) -> Iterator[Finding]:
    """Runs the connector's part of `check`. It builds the environment if that is missing."""
    try:
        with started("check", context, source, transformers) as child:
            while (message := child.receive()).kind == "finding":
                subject, status, text = message.body
                yield Finding(subject, status, redact(text))
    except Error as error:
        yield Finding("connector", "failed", str(error))
