"""The Dagster code location: every recipe in METADATA_ASSETS_RECIPES."""

import os

import dagster as dg

from metadata_assets.orchestration.executors import chosen_executor
from metadata_assets.orchestration.factory import build_definitions
from metadata_assets.orchestration.names import WORKING_DIRECTORY

if folder := os.environ.get(WORKING_DIRECTORY):
    os.chdir(folder)

defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=chosen_executor()))
