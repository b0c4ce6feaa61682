"""The sources a recipe can name. Adding one takes a module and a line here."""

from typing import Any

from metadata_assets.config.plugins import Choice
from metadata_assets.sources.base import Source

SOURCES = {
    "datahub": "metadata_assets.sources.datahub:SOURCE",
    "file": "metadata_assets.sources.file:SOURCE",
    "flink": "metadata_assets.sources.flink:SOURCE",
    "mariadb": "metadata_assets.sources.mysql:MARIADB",
    "mysql": "metadata_assets.sources.mysql:SOURCE",
}


class SourceChoice(Choice):
    """Where the metadata comes from."""

    TABLE = SOURCES
    IGNORED = ("extractor", "extractor_config")

    @property
    def plugin(self) -> Source[Any]:
        source: Source[Any] = self.find(self.type)
        return source
