"""A recipe's `reporting` block: where each run's report goes, besides the state store."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from metadata_assets.connectors import names
from metadata_assets.core.config.base import Config, may_be_on, suggest
from metadata_assets.sinks import SinkChoice


class PageSettings(Config):
    """The `datahub` reporter, which puts each run on DataHub's Ingestion page."""

    IGNORED = ("datahub_api",)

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

    _fault: str | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _skipped_if_wrong(cls, block: Any, validate: Callable[[Any], "Reporter"]) -> "Reporter":
        """Skips a wrong reporter unless it is required, as the official client does."""
        try:
            return validate(block)
        except ValidationError as error:
            if not isinstance(block, Mapping) or may_be_on(block.get("required")):
                raise
            fault = error.errors()[0]
            place = [*fault["loc"], *filter(None, [fault.get("ctx", {}).get("key")])]
            text = fault["msg"].removeprefix("Value error, ")
            skipped = cls.model_construct(type=str(block.get("type")), config=None)
            skipped._fault = f"{'.'.join(map(str, place))}: {text}"
            return skipped

    @field_validator("type")
    @classmethod
    def _known_type(cls, name: str) -> str:
        if names.is_path(name):
            raise ValueError("a reporter class of your own does not run here.")
        if name not in _SETTINGS:
            raise ValueError(f"`{name}` is not a type we know. {suggest(name, _SETTINGS)}")
        return name

    @field_validator("config", mode="plain")
    @classmethod
    def _typed_config(cls, block: Any, info: ValidationInfo) -> Any:
        settings = _SETTINGS.get(info.data.get("type", ""))
        return settings and settings.model_validate(block or {})

    def warnings(self) -> Iterable[str]:
        if self._fault:
            yield f"{self._fault.rstrip('.')}. So this reporter is skipped."
