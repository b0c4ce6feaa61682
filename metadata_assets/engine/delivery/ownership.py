"""What a pipeline's records stand for, which decides how the guard takes them."""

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
    return pipeline.recipe.source.type == "csv-enricher"


def removes_stale(pipeline: Pipeline) -> bool:
    is_stateful = bool(pipeline.recipe.source.config.stateful_ingestion.enabled)
    return is_stateful and any(stream.is_full_listing for stream in pipeline.streams)


def keeps_inventory(pipeline: Pipeline) -> bool:
    """A plain copy removes nothing by itself, so it needs none."""
    is_lasting_scan = is_scan(pipeline) and pipeline.target.sink.resumable
    return is_lasting_scan or is_mirror(pipeline) or removes_stale(pipeline)


def merged_aspects(pipeline: Pipeline) -> set[str]:
    """Names the aspects in which people's edits are kept."""
    recipe = pipeline.recipe
    if not (is_scan(pipeline) and recipe.keep_edits):
        return set()
    return EDITABLE.keys() - overwritten_aspects(recipe.transformers)


def states_deletions(pipeline: Pipeline) -> bool:
    """Says whether the deletions among its records are the user's own, and so have no limit."""
    return pipeline.recipe.source.type in ("file", "datahub-gc")


def states_soft_deletions(pipeline: Pipeline) -> bool:
    """A native scan's own soft deletions come after its records, and not among them."""
    names = [choice.type.replace("_", "").lower() for choice in pipeline.recipe.transformers]
    if states_deletions(pipeline) or any(it.endswith("markdatasetstatus") for it in names):
        return True
    return not (is_mirror(pipeline) or pipeline.connector.source)
