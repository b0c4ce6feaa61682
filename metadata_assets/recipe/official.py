"""Picks out the part of a recipe that official code runs."""

from dataclasses import replace
from itertools import takewhile

from metadata_assets.connectors.connector import Connector
from metadata_assets.core.config.base import may_be_on
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe.schema import Recipe
from metadata_assets.sources import OfficialSourceChoice


def connector_of(recipe: Recipe, name: str) -> Connector:
    given = {"pipeline_name": recipe.pipeline_name, "run_id": recipe.run_id, "flags": recipe.flags}
    settings: Json = {key: value for key, value in given.items() if value}
    source = recipe.source
    connector = Connector(
        recipe.connector, settings=settings, sink_is_server=bool(recipe.sink.plugin.server)
    )
    if not isinstance(source, OfficialSourceChoice):
        return connector
    config = source.config.settings
    stateful = config.get("stateful_ingestion")
    # State needs a name. Given one unasked, some sources would begin to keep state.
    if isinstance(stateful, dict) and may_be_on(stateful.get("enabled")):
        settings["pipeline_name"] = name
    block = source.model_dump(include={"type", "extractor", "extractor_config"})
    leading = takewhile(lambda choice: choice.is_official, recipe.transformers)
    transformers = [choice.official_block for choice in leading]
    return replace(connector, source=block | {"config": config}, transformers=transformers)
