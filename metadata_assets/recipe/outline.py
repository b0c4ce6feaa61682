"""Outlines a recipe's assets for a scheduler, which may lack the recipe's variables."""

import os
import re
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.core import redaction
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe import variables
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.faults import errors_led_by, line_for, usage_error
from metadata_assets.recipe.finder import Given, member_of
from metadata_assets.recipe.lookup import Variables
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.schema import Orchestration, Recipe, Verification
from metadata_assets.sinks import SinkChoice
from metadata_assets.sinks.base import Sink
from metadata_assets.sources import choice_for
from metadata_assets.sources.base import Source, Stream

_DEFAULT_TARGETS = {"datahub-rest": "DATAHUB_GMS_URL", "datahub-kafka": "KAFKA_BOOTSTRAP_SERVER"}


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
    earlier_schedules: frozenset[str] = frozenset()
    """The schedules of the pipelines that it comes after, where the caller has looked them up."""

    @property
    def verifies_after_run(self) -> bool:
        return self.verification.after_run and self.source.verifiable


def outline(given: Given) -> Outline:
    """Loads a recipe whose variables may be unset. It refuses only errors that need no values."""
    member = member_of(given)
    with errors_led_by(member.warning, member.path):
        return _outline_of(member)


def _outline_of(member: Member) -> Outline:
    written, path, known = member.written, member.path, member.variables.without_providers
    try:
        variables.expand_all(_needed_for_outline(written), known)
    except ValueError as error:
        why = "A scheduler needs it to load the pipeline."
        unset = [f"{line} {why}" for line in str(error).splitlines()]
        raise usage_error(path, [*unknown_types(member), *unset]) from None
    document = variables.expand_those_set(written, known)
    redaction.remember_all(document)
    document = variables.with_inline_files(document, lambda _: "$")
    document["sink"] = document.get("sink") or {"type": default_sink_type(known), "config": "$"}
    if isinstance(block := document.get("connector"), dict):  # An outline needs neither.
        later = [key for key in ("version", "timeout_seconds") if "$" in str(block.get(key))]
        document["connector"] = {key: block[key] for key in block if key not in later}
    try:
        Recipe.model_validate(document)
    except ValidationError as error:
        if faults := [fault for fault in error.errors() if not _may_be_a_variable(fault)]:
            raise usage_error(path, map(line_for, faults)) from None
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
        streams_of(source, document),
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


def unknown_types(member: Member) -> list[str]:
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


def streams_of(source: Source[Any], document: Json) -> list[Stream[Any]]:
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


def default_sink_type(known: Variables) -> str:
    name = (known.get("DATAHUB_INGESTION_DEFAULT_SINK") or "").strip().lower()
    return name if name == "datahub-kafka" else "datahub-rest"
