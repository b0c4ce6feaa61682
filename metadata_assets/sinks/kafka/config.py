"""The `datahub-kafka` sink's block of a recipe, and the variables that tune it."""

import os
from collections.abc import Iterable
from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from metadata_assets.clients.gms.config import default_server
from metadata_assets.clients.kafka.config import ProducerConnection, Topic
from metadata_assets.core.config.base import Config
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.sinks.base import ServerSinkConfig
from metadata_assets.sinks.rest import RestConfig

_TUNING = {
    "queue.buffering.max.kbytes": ("QUEUE_MAX_KBYTES", 131_072),
    "queue.buffering.max.messages": ("QUEUE_MAX_MESSAGES", 20_000),
    "linger.ms": ("LINGER_MS", 100),
    "message.max.bytes": ("MAX_MESSAGE_BYTES", 5_242_880),
}


class TopicRoutes(Config):
    """The target's topics."""

    proposals: Topic = Field(validation_alias="MetadataChangeProposal")
    """The topic that the target reads proposals from."""
    events: Topic | None = Field(None, validation_alias="MetadataChangeEvent")
    """Not written to, since events are split into proposals."""


class KafkaConfig(ServerSinkConfig):
    """A DataHub instance, written to through its proposal topic."""

    IGNORED = ("topic",)

    connection: ProducerConnection = Field(default_factory=ProducerConnection)
    """The target's cluster and schema registry."""
    topic_routes: TopicRoutes = Field(
        default_factory=lambda: TopicRoutes.model_construct(proposals="MetadataChangeProposal_v1")
    )
    """By default proposals go to `MetadataChangeProposal_v1`."""
    rest_fallback: RestConfig | None = None
    """The same instance's GMS. It takes deletions, oversized aspects, definitions and history, and
    is read to confirm the rest."""
    rest_when_unreachable: bool = False
    """Send everything to `rest_fallback` if the broker or the registry does not answer."""
    max_queue_full_block_seconds: NonNegativeFloat = 300
    """The longest wait for room in the producer's queue."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.rest_when_unreachable and not self.rest_fallback:
            raise ValueError("`rest_when_unreachable` needs `rest_fallback`")
        tuning(), probe_seconds()  # Refuse a bad variable at load.
        return self

    def warnings(self) -> Iterable[str]:
        for key in ("max_records_per_second", "confirm"):
            if self.rest_fallback and key in self.rest_fallback.model_fields_set:
                yield f"rest_fallback.{key}: it has no effect there. Set it a level up."


def tuning() -> dict[str, int]:
    return {key: _number(*variable) for key, variable in _TUNING.items()}


def probe_seconds() -> int:
    return max(1, _number("INIT_PROBE_TIMEOUT", 10))


def _number(suffix: str, default: int) -> int:
    name = f"DATAHUB_KAFKA_SINK_{suffix}"
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number, and is `{text}`")
    return int(text)


def default_config() -> Json:
    """The sink of a recipe that has none, under DATAHUB_INGESTION_DEFAULT_SINK=datahub-kafka."""
    bootstrap, server = os.environ.get("KAFKA_BOOTSTRAP_SERVER", "").strip(), default_server()
    if not bootstrap and not server:
        raise UsageError(
            "The recipe has no `sink` and DATAHUB_INGESTION_DEFAULT_SINK is datahub-kafka, but "
            "neither KAFKA_BOOTSTRAP_SERVER nor DATAHUB_GMS_URL is set."
        )
    return {
        "connection": {"bootstrap": bootstrap or None},
        "rest_fallback": server,
        "rest_when_unreachable": bool(server),
    }
