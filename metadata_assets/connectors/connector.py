"""The part of a recipe that official code runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.core.model.aspects import Json


@dataclass(frozen=True)
class Connector:
    """The blocks of a recipe that official code runs, in its own form and with their secrets."""

    config: ConnectorConfig = field(default_factory=ConnectorConfig)
    source: Json | None = field(default=None, repr=False)
    """The source's block, or None where the source is native."""
    transformers: Sequence[Json] = field(default=(), repr=False)
    """The official transformers that directly follow that source. They run in its process, and so
    see its snapshots as they would officially."""
    settings: Json = field(default_factory=dict)
    """The recipe's `pipeline_name`, `run_id` and `flags`, where it gives them."""
    sink_is_server: bool = False
    preview: int | None = None
    """The number of work units after which the source stops, in a preview."""

    @property
    def source_type(self) -> str | None:
        return self.source["type"] if self.source else None
