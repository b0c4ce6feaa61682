"""Keeps a connector's state with the parent, where the recipe has no server to keep it."""

from typing import Any

from datahub.ingestion.api.ingestion_job_checkpointing_provider_base import (
    IngestionCheckpointingProviderBase,
)
from datahub.ingestion.source.state_provider.state_provider_registry import (
    ingestion_checkpoint_provider_registry as providers,
)
from datahub.metadata.schema_classes import DatahubIngestionCheckpointClass

from .parent import Parent


def stand_in_for_server(parent: Parent, saved: dict[str, Any]) -> None:
    """Registers a state provider that uses the parent. `saved` has each job's last checkpoint."""
    on_server = providers.get("datahub")

    class WithParent(IngestionCheckpointingProviderBase):
        @classmethod
        def create(cls, config_dict: dict[str, Any], ctx: Any) -> Any:
            if ctx.graph or config_dict.get("datahub_api"):
                return on_server.create(config_dict, ctx)
            return cls("the state store")

        def get_latest_checkpoint(self, pipeline_name: str, job_name: str) -> Any:
            return saved.get(job_name) and DatahubIngestionCheckpointClass.from_obj(saved[job_name])

        def commit(self) -> None:
            if new := {job: aspect.to_obj() for job, aspect in self.state_to_commit.items()}:
                parent.send("state", saved | new)
            self.committed = True

    providers.register("datahub", WithParent, override=True)
