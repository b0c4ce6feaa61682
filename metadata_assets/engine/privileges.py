"""The privileges that a recipe needs on its target, and whether the token has them."""

from collections.abc import Iterator
from typing import NamedTuple

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.gms.privileges import granted_privileges
from metadata_assets.clients.http import Http
from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import Finding
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.recipe.reporting import PageSettings
from metadata_assets.sinks.base import ServerSinkConfig


class Need(NamedTuple):
    purpose: str
    privileges: tuple[str, ...]
    """Any one of them is enough."""
    entity_type: str | None = "DATASET"
    """GraphQL's name for the type to ask about. None asks for the platform's privileges."""
    optional: bool = False


_WRITE = Need("to write", ("EDIT_ENTITY",))
_READ = Need(
    "to read back", ("VIEW_ENTITY_PAGE", "GET_ENTITY_PRIVILEGE", "EDIT_ENTITY", "DELETE_ENTITY")
)
_DELETE = Need("to delete", ("DELETE_ENTITY",))
_BACKLOG = Need(
    "to see the backlog, in place of waiting `verification.wait_seconds`",
    ("MANAGE_SYSTEM_OPERATIONS",),
    None,
    optional=True,
)
_PAGE = Need(
    "to show runs on the Ingestion page, from DataHub 1.3",
    ("EXECUTE_ENTITY", "MANAGE_INGESTION"),
    "INGESTION_SOURCE",
)
_COPY = (
    Need("to write users and groups", ("MANAGE_USERS_AND_GROUPS", "UPDATE_USERS_AND_GROUPS"), None),
    Need("to write policies", ("MANAGE_POLICIES",), None),
    Need("to create structured properties", ("MANAGE_STRUCTURED_PROPERTIES",), None),
)
_INSTANCE_TYPES = {
    "dataHubSecret": Need("to write secrets", ("MANAGE_SECRETS",), None),
    "dataHubIngestionSource": Need("to create ingestion sources", ("MANAGE_INGESTION",), None),
    "globalSettings": Need("to write the settings", ("MANAGE_GLOBAL_SETTINGS",), None),
}


def needs(pipeline: Pipeline) -> Iterator[Need]:
    source, sink = pipeline.recipe.source, pipeline.recipe.sink
    yield _WRITE
    yield _READ
    if source.plugin.verifiable:  # A copy writes entities of every type.
        yield from _COPY
    for name in sorted(getattr(source.config, "include_instance_entities", ())):
        yield from filter(None, [_INSTANCE_TYPES.get(name)])
    if source.config.is_mirror:
        yield _DELETE
    elif source.plugin.verifiable or source.type == "file":
        yield _DELETE._replace(purpose="to delete, if the records or a repair do", optional=True)
    if getattr(sink.config, "mode", "SYNC") != "SYNC" and sink.config.confirm:
        yield _BACKLOG
    pages = [it.config for it in pipeline.recipe.reporting if it.type == "datahub"]
    uses_sink = (isinstance(it, PageSettings) and it.enabled and not it.sink for it in pages)
    if isinstance(sink.config, ServerConfig) and (not pages or any(uses_sink)):
        yield _PAGE


def findings(pipeline: Pipeline) -> Iterator[Finding]:
    """A missing privilege only warns, since a server need not enforce its policies."""
    sink = pipeline.recipe.sink.config
    if not isinstance(sink, ServerSinkConfig):
        return
    if sink.confirm and not pipeline.target.is_readable:
        yield Finding(
            "confirmation",
            "warning",
            "The target cannot be read, so records will count as unconfirmed. Name its server in "
            "`rest_fallback` or `datahub_api`.",
        )
    if not (server := pipeline.target.api):
        return
    wanted = list(needs(pipeline))
    try:
        with Http(server.http_endpoint()) as http:
            granted = granted_privileges(http, {need.entity_type for need in wanted})
    except Error:
        names = ", ".join(f"{need.privileges[0]} {need.purpose}" for need in wanted)
        yield Finding("privileges", "warning", f"The server does not tell them. It takes {names}.")
        return
    for need in wanted:
        yield _finding(need, granted[need.entity_type])


def _finding(need: Need, granted: frozenset[str]) -> Finding:
    if held := next((name for name in need.privileges if name in granted), None):
        return Finding("privilege", "ok", f"{held}, {need.purpose}")
    if need.optional:
        return Finding("privilege", "ok", f"no {need.privileges[0]}, only needed {need.purpose}")
    scope = " on all datasets" if need.entity_type == "DATASET" else ""
    message = f"The token lacks {need.privileges[0]}{scope}, which it needs {need.purpose}."
    return Finding("privilege", "warning", message)
