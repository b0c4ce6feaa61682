"""Turns a recipe file into a pipeline that can run, or an outline of its assets for Dagster."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from metadata_assets.clients.aspect_table.same_table import TableAddress
from metadata_assets.clients.gms.config import ServerConfig, default_server
from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.connectors.connector import Connector
from metadata_assets.core import redaction
from metadata_assets.core.config.base import warnings_in
from metadata_assets.core.config.documents import STANDARD_INPUT
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe import key_files, variables
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.faults import line_for
from metadata_assets.recipe.lookup import Variables
from metadata_assets.recipe.members import Member, only_member
from metadata_assets.recipe.official import connector_of
from metadata_assets.recipe.options import RunOptions
from metadata_assets.recipe.schema import Orchestration, Recipe, Verification
from metadata_assets.sinks import SinkChoice
from metadata_assets.sinks.base import Sink
from metadata_assets.sinks.target import Target
from metadata_assets.sources import OfficialSourceChoice, choice_for
from metadata_assets.sources.base import Source, Stream
from metadata_assets.state.checkpoints import Route
from metadata_assets.transformers import OfficialSettings, PackagedTransformerChoice

_DEFAULT_SERVER = ("DATAHUB_GMS_URL", "DATAHUB_GMS_TOKEN")
_DEFAULT_TARGETS = {"datahub-rest": "DATAHUB_GMS_URL", "datahub-kafka": "KAFKA_BOOTSTRAP_SERVER"}
_NO_SINK = (
    "it has no `sink`, and neither DATAHUB_GMS_URL nor ~/.datahubenv names a server. "
    "Set one of them, or add `sink: {type: datahub-lite}` for the local catalog."
)


@dataclass(frozen=True)
class Outline:
    """What a recipe's assets look like. It needs no variable set, and holds no secret."""

    name: str
    path: Path
    address: RecipeAddress
    source_type: str
    source: Source[Any]
    streams: list[Stream[Any]]
    sink: Sink[Any]
    orchestration: Orchestration
    verification: Verification
    target_name: str = ""
    """The sink's server or file, with any variable that is not set. It is empty for a default."""
    target_digest: str = ""
    """Tells apart targets whose names are masked alike."""

    @property
    def verifies_after_run(self) -> bool:
        return self.verification.after_run and self.source.verifiable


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


Given = str | Path | RecipeAddress | Member
"""What stands for one pipeline."""


def _member(given: Given) -> Member:
    if isinstance(given, str | Path):
        given = RecipeAddress(Path(given))
    member = only_member(given) if isinstance(given, RecipeAddress) else given
    if member.error:
        raise member.error
    return member


def load(given: Given, *, needs_sink: bool = True) -> Pipeline:
    member = _member(given)
    with _errors_led_by(warning := member.warning, member.path):
        pipeline = from_member(member, needs_sink=needs_sink)
    return replace(pipeline, warnings=[warning, *pipeline.warnings]) if warning else pipeline


@contextmanager
def _errors_led_by(warning: str | None, path: Path) -> Iterator[None]:
    """A warning about the file's text is the likely cause of an error in its values."""
    try:
        yield
    except UsageError as error:
        if warning:
            raise UsageError(f"{path}: {warning}\n{error}") from None
        raise


def from_member(member: Member, *, needs_sink: bool = True) -> Pipeline:
    written, path = member.written, member.path
    member.variables.export(() if written.get("sink") else _DEFAULT_SERVER)
    try:
        document = variables.expand_all(written, member.variables)
    except ValueError as error:
        raise _usage_error(path, [*_unknown_types(member), *str(error).splitlines()]) from None
    redaction.remember_all(document)
    key_files.clear_abandoned()
    expanded, document = document, variables.with_inline_files(document, key_files.save)
    document["sink"] = document.get("sink") or _default_sink(member.variables.without_providers)
    if not (needs_sink or document["sink"]):
        document["sink"] = {"type": "console"}
    if not document["sink"]:
        raise _usage_error(path, [*_unknown_types(member), _NO_SINK])
    try:
        recipe = Recipe.model_validate(document)
    except ValidationError as error:
        raise _usage_error(path, map(line_for, error.errors())) from None
    if (key := recipe.source.config.needs_datahub_api) and not recipe.datahub_api:
        raise _usage_error(
            path, [f"source.config.{key}: name the server to read in `datahub_api`."]
        )
    is_piped = path == STANDARD_INPUT
    return Pipeline(
        recipe.pipeline_name or (_name_by_content(recipe, expanded) if is_piped else path.stem),
        path if is_piped else path.resolve(),
        member.address,
        recipe,
        _streams(recipe.source.plugin, document),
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


def outline(given: Given) -> Outline:
    """Loads a recipe whose variables may be unset. It refuses only errors that need no values."""
    member = _member(given)
    with _errors_led_by(member.warning, member.path):
        return _outline_of(member)


def _outline_of(member: Member) -> Outline:
    written, path, known = member.written, member.path, member.variables.without_providers
    try:
        variables.expand_all(_needed_for_outline(written), known)
    except ValueError as error:
        why = "A scheduler needs it to load the pipeline."
        unset = [f"{line} {why}" for line in str(error).splitlines()]
        raise _usage_error(path, [*_unknown_types(member), *unset]) from None
    document = variables.expand_those_set(written, known)
    redaction.remember_all(document)
    document = variables.with_inline_files(document, lambda _: "$")
    document["sink"] = document.get("sink") or {"type": _default_sink_type(known), "config": "$"}
    if isinstance(block := document.get("connector"), dict):  # An outline needs neither.
        later = [key for key in ("version", "timeout_seconds") if "$" in str(block.get(key))]
        document["connector"] = {key: block[key] for key in block if key not in later}
    try:
        Recipe.model_validate(document)
    except ValidationError as error:
        if faults := [fault for fault in error.errors() if not _may_be_a_variable(fault)]:
            raise _usage_error(path, map(line_for, faults)) from None
    connector = ConnectorConfig.model_validate(document.get("connector") or {})
    name = document["source"]["type"]
    source: Source[Any] = choice_for(name, connector).find(name)
    sink = SinkChoice.find(document["sink"]["type"])
    variable = _DEFAULT_TARGETS.get(document["sink"]["type"], "")
    default = known.get(variable) or f"${{{variable}}}"
    target = _target_name(sink, document["sink"].get("config") if written.get("sink") else default)
    return Outline(
        member.name,
        path.resolve(),
        member.address,
        document["source"]["type"],
        source,
        _streams(source, document),
        sink,
        Orchestration.model_validate(document.get("orchestration") or {}),
        Verification.model_validate(_resolved_scalars(document.get("verification"))),
        redaction.redact(target),
        blake2b(target.encode(errors="replace"), digest_size=8).hexdigest(),
    )


def _target_name(sink: Sink[Any], block: Any) -> str:
    for key in sink.named_by:
        block = block.get(key) if isinstance(block, dict) else block
    if not (sink.named_by and isinstance(block, str)):
        return ""
    if sink.local:
        return os.path.normpath(block)
    # A scheme, a user and a query say nothing of which server it is.
    return re.sub(r"^\w+://|.*@|\?.*|/+$", "", block)


def connector_to_install(member: Member) -> Connector | None:
    """Gives the recipe's connector, if any, without its blocks, whose variables may be unset."""
    name, written, path = outline(member).source_type, member.written, member.path
    try:
        block = variables.expand_all({"connector": written.get("connector")}, member.variables)[
            "connector"
        ]
        redaction.remember_all(block)
        config = ConnectorConfig.model_validate(block or {})
    except ValidationError as error:
        raise _usage_error(path, (f"connector.{line_for(it)}" for it in error.errors())) from None
    except ValueError as error:
        raise _usage_error(path, str(error).splitlines()) from None
    if choice_for(name, config) is OfficialSourceChoice:
        return Connector(config, {"type": name})
    transformers = variables.expand_those_set(
        written.get("transformers") or [], member.variables.without_providers
    )
    found = (PackagedTransformerChoice.find(it["type"]).config for it in transformers)
    return Connector(config) if OfficialSettings in found else None


def _unknown_types(member: Member) -> list[str]:
    """Lists the unknown types of source, sink and transformers, which no variable would mend."""
    document = variables.expand_those_set(member.written, member.variables.without_providers)
    redaction.remember_all(document)
    try:
        Recipe.model_validate(document)
    except ValidationError as error:
        return [
            line_for(fault)
            for fault in error.errors()
            if fault["loc"][-1:] == ("type",) and "$" not in str(fault["input"])
        ]
    return []


def _needed_for_outline(written: Json) -> Json:
    """Picks the values that decide a pipeline's names, assets and schedules."""
    needed = {key: written.get(key) for key in ("pipeline_name", "orchestration", "verification")}
    if isinstance(block := needed["verification"], dict):
        needed["verification"] = {
            key: block.get(key) for key in ("after_run", "schedule", "repair")
        }
    if isinstance(block := written.get("source"), dict) and isinstance(block.get("config"), str):
        needed["source"] = {"config": block["config"]}
    if isinstance(block := written.get("connector"), dict):
        needed["connector"] = {"native": block.get("native")}
    return needed


def _streams(source: Source[Any], document: Json) -> list[Stream[Any]]:
    block = document["source"].get("config") or {}
    return [stream for stream in source.streams if stream.when(block)]


def _resolved_scalars(block: Json | None) -> dict[str, str]:
    """Picks a block's scalar values, apart from those with a variable that is not set."""
    return {
        key: str(value)
        for key, value in (block or {}).items()
        if not isinstance(value, dict | list | None) and "$" not in str(value)
    }


def _may_be_a_variable(fault: ErrorDetails) -> bool:
    if fault["loc"] == ("source", "config") and isinstance(fault["input"], str):
        return False
    if fault["loc"][:1] in (("orchestration",), ("connector",)):
        return False
    if fault["type"] in ("unknown_key", "missing") or fault["loc"][1:] in ((), ("type",)):
        return False
    return "$" in str(fault["input"])


def _default_sink_type(known: Variables) -> str:
    name = (known.get("DATAHUB_INGESTION_DEFAULT_SINK") or "").strip().lower()
    return name if name == "datahub-kafka" else "datahub-rest"


def _default_sink(known: Variables) -> Json | None:
    if _default_sink_type(known) == "datahub-kafka":
        from metadata_assets.sinks.kafka.config import default_config

        return {"type": "datahub-kafka", "config": default_config()}
    server = default_server()
    return {"type": "datahub-rest", "config": server} if server else None


def _usage_error(path: Path, problems: Iterable[str]) -> UsageError:
    return UsageError("\n".join(f"{path}: {problem}" for problem in problems))
