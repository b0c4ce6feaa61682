"""What a pipeline's assets, jobs and resources are called."""

import re
import zlib

import dagster as dg

from metadata_assets.recipe.outline import Outline

PIPELINE_TAG = "metadata_assets/pipeline"
FORCE_TAG = "metadata_assets/force"
"""Set to `true`, it lets a run change more than `orchestration.max_change_percent`."""
WINDOW_TAG = "metadata_assets/window"
"""A run tag, `<start>/<end>`: the time span to copy, which need not be whole days."""
FOLDER_LOCK_TAG = ".dagster/metadata_assets_folder_lock"  # Dagster hides such tags.
FIRST_DAY_TAG = "dagster/asset_partition_range_start"
LAST_DAY_TAG = "dagster/asset_partition_range_end"
RETRY_JOB = "retry_dead_letters"
LOCATION = "metadata_assets.definitions"
"""The code location that `ui` serves."""
UI_VARIABLE = "METADATA_ASSETS_UI_URL"
WORKING_DIRECTORY = "METADATA_ASSETS_WORKING_DIRECTORY"
"""The variable by which `ui` tells its code location where it was started."""


def identifier(pipeline: str, *parts: str) -> str:
    """Names a group, op, job or resource. Dagster allows only letters, digits and `_`."""
    name = re.sub(r"[.-]", "_", key_part(pipeline))
    return "_".join([f"_{name}" if name[0].isdigit() else name, *parts])


def job_name(outline: Outline, job: str = "run") -> str:
    return identifier(outline.name, job)


def pipeline_tags(outline: Outline) -> dict[str, str]:
    return {PIPELINE_TAG: identifier(outline.name)}


def asset_key(pipeline: str, *path: str) -> dg.AssetKey:
    return dg.AssetKey([key_part(pipeline), *path])


def key_part(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")
    # Non-ASCII letters are dropped, so a checksum keeps such names distinct.
    return plain if plain and name.isascii() else f"{plain}_{zlib.crc32(name.encode()):08x}"
