"""What a pipeline's assets, jobs and resources are called."""

import re
import zlib

import dagster as dg

PIPELINE_TAG = "metadata_assets/pipeline"
UI_VARIABLE = "METADATA_ASSETS_UI_URL"


def identifier(pipeline: str, *parts: str) -> str:
    """A name for a group, an op, a job or a resource, which allow few characters."""
    name = re.sub(r"[.-]", "_", _prefix(pipeline))
    return "_".join([f"_{name}" if name[0].isdigit() else name, *parts])


def asset_key(pipeline: str, *path: str) -> dg.AssetKey:
    return dg.AssetKey([_prefix(pipeline), *path])


def _prefix(pipeline: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_.-]+", pipeline):
        return pipeline
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", pipeline).strip("_")
    # A name in another script would otherwise leave nothing to tell it by.
    return plain if plain and pipeline.isascii() else f"{plain}_{zlib.crc32(pipeline.encode()):08x}"
