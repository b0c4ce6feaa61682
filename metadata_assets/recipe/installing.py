"""Finds the connectors that recipes need, and builds their environments."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

from pydantic import ValidationError

from metadata_assets.connectors import environments
from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.connectors.connector import Connector
from metadata_assets.core import redaction
from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import log
from metadata_assets.recipe import variables
from metadata_assets.recipe.faults import line_for, usage_error
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.outline import outline
from metadata_assets.sources import OfficialSourceChoice, choice_for
from metadata_assets.transformers import OfficialSettings, PackagedTransformerChoice

_AT_ONCE = min(8, 2 * (os.cpu_count() or 1))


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
        raise usage_error(path, (f"connector.{line_for(it)}" for it in error.errors())) from None
    except ValueError as error:
        raise usage_error(path, str(error).splitlines()) from None
    if choice_for(name, config) is OfficialSourceChoice:
        return Connector(config, {"type": name})
    transformers = variables.expand_those_set(
        written.get("transformers") or [], member.variables.without_providers
    )
    found = (PackagedTransformerChoice.find(it["type"]).config for it in transformers)
    return Connector(config) if OfficialSettings in found else None


def install_side_by_side(members: Iterable[Member]) -> None:
    """A fault is left to the pipeline that it concerns, which meets it again."""
    missing = dict[environments.Environment, tuple[str, list[str]]]()
    for member in members:
        with suppress(Error):
            if (connector := connector_to_install(member)) and not connector.config.python:
                lines = connector.config.all_requirements(connector.source_type)
                if not (environment := environments.for_requirements(lines)).manifest.exists():
                    missing.setdefault(environment, (connector.source_type or member.name, lines))
    if len(missing) < 2:
        return
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        builds = {threads.submit(_build, lines): name for name, lines in missing.values()}
        try:
            for count, build in enumerate(as_completed(builds), 1):
                word = "failed" if build.exception() else "is ready"
                log.info(f"Environment {count} of {len(builds)} {word}: {builds[build]}.")
        finally:
            threads.shutdown(cancel_futures=True)


def _build(requirements: list[str]) -> None:
    with environments.using(requirements):
        pass
