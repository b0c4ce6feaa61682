"""A recipe's `connector` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Self

from pydantic import PositiveFloat, StringConstraints, field_validator, model_validator

from metadata_assets.connectors import environments, names
from metadata_assets.core.config.base import Config

Requirement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class ConnectorConfig(Config):
    """How the official client's sources and transformers are run."""

    native: bool = True
    """False runs the official version of a source that we have too."""
    version: str = names.VERSION
    """The version of acryl-datahub."""
    requirements: tuple[Requirement, ...] | None = None
    """What else to install, as lines of a requirements file: drivers, sources, your own code."""
    python: str | None = None
    """The interpreter of an environment that exists already. Nothing is installed then."""
    timeout_seconds: PositiveFloat = 4 * 3600
    """The longest wait for the connector's next record."""
    table_data: bool = False
    """Let an official source's profiles keep sample values, value frequencies and text extremes."""

    @field_validator("version")
    @classmethod
    def _one_version(cls, text: str) -> str:
        if not (text[:1].isdigit() and all(c.isalnum() or c in ".+" for c in text)):
            raise ValueError(f"give one version, such as {names.VERSION}")
        return text

    @model_validator(mode="after")
    def _one_environment(self) -> Self:
        if self.python and {"version", "requirements"} & self.model_fields_set:
            raise ValueError("`python` is used as it is, so leave out `version` and `requirements`")
        return self

    @property
    def names_code(self) -> bool:
        """Whether the block says where a class that is not the official client's may come from."""
        return bool(self.python) or self.requirements is not None

    def all_requirements(self, source: str | None) -> list[str]:
        """Lists the requirements for this official source, or with None for transformers alone."""
        return [*names.requirements(source, self.version), *(self.requirements or ())]

    @contextmanager
    def interpreter(self, source: str | None) -> Iterator[Path]:
        """Provides the Python to run official code with, and builds its environment if missing."""
        if self.python:
            yield Path(self.python).expanduser()
        else:
            with environments.using(self.all_requirements(source)) as environment:
                yield environment.python
