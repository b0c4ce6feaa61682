"""Makes a recipe's transformers outside a pipeline."""

from typing import Any

from datahub.ingestion.api.common import PipelineContext
from datahub.ingestion.api.global_context import set_graph_context
from datahub.ingestion.graph.client import DataHubGraph
from datahub.ingestion.graph.config import DatahubClientConfig
from datahub.ingestion.transformer.transform_registry import transform_registry

from .errors import WrongRecipe


def create(recipe: dict[str, Any], dry_run: bool) -> list[Any]:
    server = recipe.get("datahub_api")
    graph = DataHubGraph(DatahubClientConfig(**server)) if server else None
    context = PipelineContext(recipe["run_id"], graph, recipe.get("pipeline_name"), dry_run)
    transformers = []
    with set_graph_context(graph):
        for choice in recipe["transformers"]:
            try:
                found = transform_registry.get(choice["type"])
                transformers.append(found.create(choice["config"], context))
            except OSError:  # The server's faults too.
                raise
            except Exception as error:
                raise WrongRecipe(f"`{choice['type']}` did not start: {error}") from error
    return transformers
