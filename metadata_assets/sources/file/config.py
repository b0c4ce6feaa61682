"""The recipe keys of the `file` source."""

import re
from pathlib import Path

from pydantic import AliasChoices, Field, field_validator

from metadata_assets.core.redaction import mask_credentials
from metadata_assets.sources.base import SourceConfig


class FileSourceConfig(SourceConfig):
    """Metadata files in DataHub's format."""

    IGNORED = ("read_mode", "count_all_before_starting")

    path: str = Field(min_length=1, validation_alias=AliasChoices("path", "filename"))
    """A file, a folder of files, or a file's http(s) address. Also `filename`."""
    file_extension: str = ".json"
    """Which of a folder's files to read. `*` reads them all."""
    aspect: str | None = None
    """Read only the aspect with this name."""

    @field_validator("path")
    @classmethod
    def _supported_scheme(cls, path: str) -> str:
        if (scheme := re.match(r"(\w+)://", path)) and scheme[1] not in ("http", "https", "file"):
            raise ValueError(
                f"{scheme[0]} is not supported. Download the file, or give an https:// address"
            )
        return path.removeprefix("file://")

    @property
    def is_url(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def identity(self) -> str:
        if self.is_url:  # A signed address has its credential in the query.
            return mask_credentials(self.path.split("?")[0])
        return str(Path(self.path).expanduser().absolute())

    def wants(self, file_name: str) -> bool:
        """Tells whether to read this file of a folder. Editors and macOS leave hidden ones."""
        ending = self.file_extension.lstrip("*.").lower()
        hidden = file_name.startswith(".")
        return not hidden and (not ending or file_name.lower().endswith(f".{ending}"))
