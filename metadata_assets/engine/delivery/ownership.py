"""What a pipeline's records stand for, which decides how the guard takes them."""

from collections.abc import Collection
from typing import NamedTuple

from metadata_assets.core.model.elements import EDITABLE
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.transformers import overwritten_aspects


def is_scan(pipeline: Pipeline) -> bool:
    """A scan describes another system. The job of the other two sources is to reproduce values."""
    return pipeline.recipe.source.type not in ("datahub", "file")


def is_mirror(pipeline: Pipeline) -> bool:
    return pipeline.recipe.source.config.is_mirror and pipeline.target.sink.resumable


def only_annotates(pipeline: Pipeline) -> bool:
    """Such a source gives a `status` to each entity that it names, without knowing if it exists."""
    return pipeline.recipe.source.type in ("csv-enricher", "datahub-lineage-file")


def removes_stale(pipeline: Pipeline) -> bool:
    """Says whether a native source has stateful ingestion, and a listing to remove by."""
    is_stateful = bool(pipeline.recipe.source.config.stateful_ingestion.enabled)
    return is_stateful and any(stream.is_full_listing for stream in pipeline.streams)


def wants_stale_removal(pipeline: Pipeline) -> bool:
    """Says whether what the source no longer lists is to go, by our listing or a connector's."""
    is_wanted = pipeline.recipe.source.config.stateful_ingestion.remove_stale_metadata
    return is_wanted and bool(pipeline.connector.source or removes_stale(pipeline))


def needs_listing(pipeline: Pipeline) -> bool:
    """A connector with stale removal tells by itself what it no longer lists."""
    if pipeline.connector.source:
        return not wants_stale_removal(pipeline)
    return not is_mirror(pipeline) and any(stream.is_full_listing for stream in pipeline.streams)


def keeps_inventory(pipeline: Pipeline) -> bool:
    """A plain copy removes nothing by itself, so it needs none."""
    is_lasting_scan = is_scan(pipeline) and pipeline.target.sink.resumable
    return is_lasting_scan or is_mirror(pipeline) or removes_stale(pipeline)


class Merging(NamedTuple):
    """What a pipeline's writes leave as the target has it."""

    aspects: Collection[str] = ()
    """The aspects in which people's edits are kept."""
    keeps_removed: bool = False
    """A soft-deleted entity stays so, since the source does not know whether it exists."""


def merging(pipeline: Pipeline) -> Merging:
    recipe, names = pipeline.recipe, set[str]()
    if is_scan(pipeline) and recipe.keep_edits:
        names = {"status", *EDITABLE} - overwritten_aspects(recipe.transformers)
    if only_annotates(pipeline) and not states_soft_deletions(pipeline):
        return Merging(names | {"status"}, keeps_removed=True)
    return Merging(names)


def states_deletions(pipeline: Pipeline) -> bool:
    """Says whether the deletions among its records are the user's own, and so have no limit."""
    return pipeline.recipe.source.type in ("file", "datahub-gc")


def states_soft_deletions(pipeline: Pipeline) -> bool:
    """A native scan's own soft deletions come after its records, and not among them."""
    names = [choice.type.replace("_", "").lower() for choice in pipeline.recipe.transformers]
    if states_deletions(pipeline) or any(it.endswith("markdatasetstatus") for it in names):
        return True
    return not (is_mirror(pipeline) or pipeline.connector.source)
