"""DataHub metadata ingestion as Dagster assets.

These names are the public Python API. Each is imported on first use, to keep start-up short.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metadata_assets.catalog.api import Catalog
    from metadata_assets.core.errors import Error, PermanentError, TransientError, UsageError
    from metadata_assets.core.model.proposal import Proposal
    from metadata_assets.orchestration.component import RecipeComponent
    from metadata_assets.orchestration.factory import build_definitions
    from metadata_assets.orchestration.resources import SinkResource, StateResource
    from metadata_assets.transformers.custom import Transformer

__all__ = [
    "Catalog",
    "Error",
    "PermanentError",
    "Proposal",
    "RecipeComponent",
    "SinkResource",
    "StateResource",
    "Transformer",
    "TransientError",
    "UsageError",
    "build_definitions",
]

_MODULES = {
    "Catalog": "catalog.api",
    "Proposal": "core.model.proposal",
    "RecipeComponent": "orchestration.component",
    "SinkResource": "orchestration.resources",
    "StateResource": "orchestration.resources",
    "Transformer": "transformers.custom",
    "build_definitions": "orchestration.factory",
} | dict.fromkeys(("Error", "PermanentError", "TransientError", "UsageError"), "core.errors")


def __dir__() -> list[str]:
    """`dg` finds the component by listing this module."""
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
