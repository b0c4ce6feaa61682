"""A recipe's `type` and `config` pair, resolved against a table of modules."""

import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, ValidationInfo, field_validator

from metadata_assets.core.config.base import Config, suggest


class Choice(Config):
    """A source, sink or transformer that a recipe chooses by `type` from a subclass's `TABLE`.

    Only the chosen module is imported, which keeps start-up short.
    """

    TABLE: ClassVar[Mapping[str, str]] = {}
    """Each type's plugin as "module:attribute". A plugin has its config model in `.config`."""

    type: str
    config: Any = Field(default_factory=dict, validate_default=True)

    @classmethod
    def find(cls, name: str) -> Any:
        if name not in cls.TABLE:
            raise ValueError(f"`{name}` is not a type we know. {suggest(name, cls.TABLE)}")
        module, attribute = cls.TABLE[name].split(":")
        return getattr(importlib.import_module(module), attribute)

    @field_validator("type")
    @classmethod
    def _known_type(cls, name: str) -> str:
        cls.find(name)
        return name

    @field_validator("config")
    @classmethod
    def _typed_config(cls, block: Any, info: ValidationInfo) -> Any:
        if "type" not in info.data:
            return block
        return cls.find(info.data["type"]).config.model_validate(block)
