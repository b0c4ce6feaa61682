"""The sources a recipe can name. Adding one takes a module and a line here."""

from typing import Any, ClassVar

from pydantic import Field

from metadata_assets.connectors import names
from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.core.config.base import suggest
from metadata_assets.core.config.plugins import Choice
from metadata_assets.sources.base import Source

SOURCES = {
    "datahub": "metadata_assets.sources.datahub:SOURCE",
    "file": "metadata_assets.sources.file:SOURCE",
    "flink": "metadata_assets.sources.flink:SOURCE",
    "mariadb": "metadata_assets.sources.mysql:MARIADB",
    "mysql": "metadata_assets.sources.mysql:SOURCE",
}
_THIRD_PARTY = "For a third-party source, name its package in `connector.requirements`."


class SourceChoice(Choice):
    """Where the metadata comes from."""

    TABLE = SOURCES
    IGNORED: ClassVar[tuple[str, ...]] = ("extractor", "extractor_config")

    @classmethod
    def find(cls, name: str) -> Any:
        if names.is_path(name):
            raise ValueError(
                f"name the package that has `{name}` in `connector.requirements`, or an "
                "environment that has it in `connector.python`."
            )
        if name not in SOURCES:
            hint = suggest(name, {*SOURCES, *names.SOURCES})
            raise ValueError(f"`{name}` is not a type we know. {hint} {_THIRD_PARTY}")
        return super().find(name)

    @property
    def plugin(self) -> Source[Any]:
        source: Source[Any] = self.find(self.type)
        return source


class OfficialSourceChoice(SourceChoice):
    """A source that runs as the official client's code."""

    IGNORED = ()

    extractor: str = "generic"
    extractor_config: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def find(cls, name: str) -> Any:
        from metadata_assets.sources import official

        return official.source(name)


def choice_for(name: object, connector: ConnectorConfig) -> type[SourceChoice]:
    """Which of the two a source of this type is, given the recipe's `connector` block."""
    if not isinstance(name, str) or (name in SOURCES and connector.native):
        return SourceChoice
    is_third_party = names.is_path(name) or names.may_be_registered(name, names.SOURCES)
    known = name in names.SOURCES or (is_third_party and connector.names_code)
    return OfficialSourceChoice if known else SourceChoice
