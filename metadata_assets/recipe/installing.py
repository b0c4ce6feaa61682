"""Builds the environments of many recipes at once."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

from metadata_assets.connectors import environments
from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import log
from metadata_assets.recipe.loader import connector_to_install
from metadata_assets.recipe.members import Member

_AT_ONCE = min(8, 2 * (os.cpu_count() or 1))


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
