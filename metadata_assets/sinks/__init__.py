"""The sinks a recipe can name. Adding one takes a module and a line here."""

from typing import Any

from metadata_assets.core.config.plugins import Choice
from metadata_assets.sinks.base import Sink

SINKS = {
    "blackhole": "metadata_assets.sinks.blackhole:SINK",
    "console": "metadata_assets.sinks.console:SINK",
    "datahub-kafka": "metadata_assets.sinks.kafka:SINK",
    "datahub-lite": "metadata_assets.sinks.lite:SINK",
    "datahub-rest": "metadata_assets.sinks.rest:SINK",
    "file": "metadata_assets.sinks.file:SINK",
}


class SinkChoice(Choice):
    """Where the metadata goes."""

    TABLE = SINKS

    @property
    def plugin(self) -> Sink[Any]:
        sink: Sink[Any] = self.find(self.type)
        return sink
