"""The part of a recipe that official code runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.core.model.aspects import Json


@dataclass(frozen=True)
class Connector:
    """Its blocks are as the official client takes them, secrets included."""

    config: ConnectorConfig = field(default_factory=ConnectorConfig)
    source: Json | None = field(default=None, repr=False)
    """None where the source is native."""
    transformers: Sequence[Json] = field(default=(), repr=False)
    """The official ones that directly follow that source. They run in its process, and so see its
    snapshots as they would officially."""
    settings: Json = field(default_factory=dict)
    """Those of `pipeline_name`, `run_id` and `flags` that the recipe gives."""
    sink_is_server: bool = False

    @property
    def source_type(self) -> str | None:
        return self.source["type"] if self.source else None
