"""A recipe's `reporting` block: where each run's report goes, besides the state store."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from metadata_assets.config.base import Config, suggest
from metadata_assets.connectors import names
from metadata_assets.sinks import SinkChoice


class PageSettings(Config):
    """The `datahub` reporter, which puts each run on DataHub's Ingestion page."""

    enabled: bool = True
    """False keeps the runs off that page."""
    report_recipe: bool = True
    """Show the recipe there, without its secrets."""
    sink: SinkChoice | None = None
    """Where the entries go. By default it is the recipe's sink, if that is a DataHub server."""


class FileSettings(Config):
    """The `file` reporter."""

    filename: str
    """Each run replaces it with its report, in the official client's layout."""
    format: Literal["json", "JSON"] = "json"
    """There is no other."""


_SETTINGS: dict[str, type[Config]] = {"datahub": PageSettings, "file": FileSettings}


class Reporter(Config):
    """One place that a run's report goes to."""

    type: str
    """`datahub` or `file`."""
    config: PageSettings | FileSettings | None = Field(None, validate_default=True)
    """Its settings."""
    required: bool = False
    """Failing to report is a failure of the run, and not a warning."""

    @field_validator("type")
    @classmethod
    def _known_type(cls, name: str) -> str:
        if name not in _SETTINGS and not names.is_path(name):
            raise ValueError(f"`{name}` is not a type we know. {suggest(name, _SETTINGS)}")
        return name

    @field_validator("config", mode="plain")
    @classmethod
    def _typed_config(cls, block: Any, info: ValidationInfo) -> Any:
        settings = _SETTINGS.get(info.data.get("type", ""))
        return settings and settings.model_validate(block or {})

    @field_validator("required")
    @classmethod
    def _can_run(cls, required: bool, info: ValidationInfo) -> bool:
        if required and names.is_path(info.data.get("type", "")):
            raise ValueError("a reporter class of your own does not run here")
        return required

    def warnings(self) -> Iterable[str]:
        if not self.config:
            yield "type: a reporter class of your own does not run here."
