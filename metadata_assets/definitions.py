"""The Dagster code location: every recipe in METADATA_ASSETS_RECIPES."""

import os
from functools import lru_cache

import dagster as dg

from metadata_assets.orchestration.factory import location_definitions
from metadata_assets.orchestration.internals import starting_run
from metadata_assets.orchestration.names import WORKING_DIRECTORY

if folder := os.environ.get(WORKING_DIRECTORY):
    os.chdir(folder)

# Dagster asks more than once in a process, and a Celery worker asks for one run after another.
_built = lru_cache(maxsize=1)(location_definitions)


@dg.definitions
def defs() -> dg.Definitions:
    return _built(starting_run())
