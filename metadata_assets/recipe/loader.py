"""Turns a recipe file into a pipeline that can run."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from metadata_assets.clients.aspect_table.same_table import TableAddress
from metadata_assets.clients.gms.config import ServerConfig, default_server
from metadata_assets.connectors.connector import Connector
from metadata_assets.core import redaction
from metadata_assets.core.config.base import warnings_in
from metadata_assets.core.config.documents import STANDARD_INPUT
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe import key_files, variables
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.faults import errors_led_by, line_for, usage_error
from metadata_assets.recipe.finder import Given, member_of
from metadata_assets.recipe.lookup import Variables
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.official import connector_of
from metadata_assets.recipe.options import RunOptions
from metadata_assets.recipe.outline import Outline, default_sink_type, streams_of, unknown_types
from metadata_assets.recipe.schema import Recipe
from metadata_assets.sinks.target import Target
from metadata_assets.sources.base import Stream
from metadata_assets.state.checkpoints import Route

_DEFAULT_SERVER = ("DATAHUB_GMS_URL", "DATAHUB_GMS_TOKEN")
_NO_SINK = (
    "it has no `sink`, and neither DATAHUB_GMS_URL nor ~/.datahubenv names a server. "
    "Set one of them, or add `sink: {type: datahub-lite}` for the local catalog."
)


@dataclass(frozen=True)
class Pipeline:
    """A recipe with its variables expanded, ready to run."""

    name: str
    path: Path
    address: RecipeAddress
    recipe: Recipe
    streams: list[Stream[Any]]
    redacted: Json
    """The recipe as written, without its secrets."""
    warnings: list[str]
    options: RunOptions = field(default_factory=RunOptions)

    @cached_property
    def connector(self) -> Connector:
        return replace(connector_of(self.recipe, self.name), preview=self.options.preview)

    def with_options(self, options: RunOptions) -> "Pipeline":
        recipe = self.recipe
        if options.preview:  # A part of the source cannot be verified.
            settings = recipe.verification.model_copy(update={"after_run": False})
            recipe = recipe.model_copy(update={"verification": settings})
        return replace(self, recipe=recipe, options=options)

    @cached_property
    def target(self) -> Target:
        source, settings = self.recipe.source.config, self.recipe.verification
        database = settings.database_connection
        return Target.of(
            self.recipe.sink,
            None if source.needs_datahub_api else self.recipe.datahub_api,
            TableAddress(database, settings.database_table_name) if database else None,
            source.table_address,
        )

    @property
    def datahub_api(self) -> ServerConfig | None:
        """The recipe's `datahub_api`, or else the server that it writes to."""
        return self.recipe.datahub_api or self.target.api

    @property
    def outline(self) -> Outline:
        source, recipe = self.recipe.source, self.recipe
        return Outline(
            self.name,
            self.path,
            self.address,
            source.type,
            source.plugin,
            self.streams,
            self.target.sink,
            recipe.orchestration,
            recipe.verification,
        )

    def route(self, stream: Stream[Any]) -> Route:
        source = stream.identity(self.recipe.source.config)
        return Route(self.name, stream.name, source, self.target.identity)

    @property
    def scope(self) -> str:
        """Tells this recipe's source and target from those of other recipes of its name."""
        config = self.recipe.source.config
        return self.scope_of(
            self.streams[0].identity(config) if self.streams else "", self.target.address
        )

    def scope_of(self, source: str, target: str) -> str:
        api = self.recipe.datahub_api if self.recipe.source.config.needs_datahub_api else None
        return Route(self.name, api.identity if api else "", source, target).digest

    def stream(self, name: str) -> Stream[Any]:
        for stream in self.streams:
            if stream.name == name:
                return stream
        raise UsageError(f"{self.path} no longer reads {name}. Reload the code location.")


def load(given: Given, *, needs_sink: bool = True) -> Pipeline:
    member = member_of(given)
    with errors_led_by(warning := member.warning, member.path):
        pipeline = from_member(member, needs_sink=needs_sink)
    return replace(pipeline, warnings=[warning, *pipeline.warnings]) if warning else pipeline


def from_member(member: Member, *, needs_sink: bool = True) -> Pipeline:
    written, path = member.written, member.path
    member.variables.export(() if written.get("sink") else _DEFAULT_SERVER)
    try:
        document = variables.expand_all(written, member.variables)
    except ValueError as error:
        raise usage_error(path, [*unknown_types(member), *str(error).splitlines()]) from None
    redaction.remember_all(document)
    key_files.clear_abandoned()
    expanded, document = document, variables.with_inline_files(document, key_files.save)
    document["sink"] = document.get("sink") or _default_sink(member.variables.without_providers)
    if not (needs_sink or document["sink"]):
        document["sink"] = {"type": "console"}
    if not document["sink"]:
        raise usage_error(path, [*unknown_types(member), _NO_SINK])
    try:
        recipe = Recipe.model_validate(document)
    except ValidationError as error:
        raise usage_error(path, map(line_for, error.errors())) from None
    if (key := recipe.source.config.needs_datahub_api) and not recipe.datahub_api:
        raise usage_error(path, [f"source.config.{key}: name the server to read in `datahub_api`."])
    is_piped = path == STANDARD_INPUT
    return Pipeline(
        recipe.pipeline_name or (_name_by_content(recipe, expanded) if is_piped else path.stem),
        path if is_piped else path.resolve(),
        member.address,
        recipe,
        streams_of(recipe.source.plugin, document),
        redaction.redact_settings(written),
        [redaction.redact(warning) for warning in warnings_in(recipe)],
    )


def _name_by_content(recipe: Recipe, document: Json) -> str:
    """Names a recipe that has no file, so that two different ones share no state."""
    config = recipe.source.config
    is_stateful = "pipeline_name" in connector_of(recipe, "-").settings
    if is_stateful or config.stateful_ingestion.enabled or config.is_mirror:
        raise UsageError(
            "A recipe on standard input needs a `pipeline_name` to keep its state under."
        )
    chosen = redaction.redact_settings(
        {key: document.get(key) for key in ("source", "transformers")}
    )
    return f"stdin_{blake2b(json.dumps(chosen, default=str).encode(), digest_size=4).hexdigest()}"


def _default_sink(known: Variables) -> Json | None:
    if default_sink_type(known) == "datahub-kafka":
        from metadata_assets.sinks.kafka.config import default_config

        return {"type": "datahub-kafka", "config": default_config()}
    server = default_server()
    return {"type": "datahub-rest", "config": server} if server else None
