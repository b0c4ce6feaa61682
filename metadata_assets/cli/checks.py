"""Keeps Dagster's checks true after a command that changes dead letters outside its runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metadata_assets.engine.context import RunContext


@contextmanager
def kept_true(run: "RunContext") -> Iterator[None]:
    from metadata_assets.core import environment
    from metadata_assets.core.errors import describe
    from metadata_assets.core.home import home
    from metadata_assets.core.model.report import log

    before = run.dead_letters().count()
    yield
    has_instance = os.environ.get("DAGSTER_HOME") or (home() / environment.own("dagster")).exists()
    if has_instance and run.dead_letters().count() != before:  # Dagster takes seconds to load.
        from metadata_assets.orchestration.launch import refresh_checks

        try:
            refresh_checks(run)
        except Exception as error:  # The command's own work is done.
            log.warning(f"Dagster's checks follow with the next run. {describe(error)}")
