"""What a command or a Dagster resource holds of a pipeline before it is loaded."""

from pathlib import Path
from typing import NamedTuple


class RecipeAddress(NamedTuple):
    """A recipe or a folder, and patterns for the names of the pipelines that are meant."""

    path: Path
    select: tuple[str, ...] = ()

    @property
    def arguments(self) -> list[str]:
        """The words that name it on a command line."""
        return [str(self.path), *(word for it in self.select for word in ("--select", it))]
