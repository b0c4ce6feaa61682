"""A pipeline before it is loaded, and how pipelines are named and selected."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from metadata_assets.core import redaction
from metadata_assets.core.config.base import suggest
from metadata_assets.core.config.documents import STANDARD_INPUT
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe import files
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.lookup import Variables
from metadata_assets.recipe.project_file import Project
from metadata_assets.recipe.variables import expand_those_set


@dataclass(frozen=True, eq=False)
class Member:
    """One pipeline before it is loaded: its recipe as written, with its project's settings."""

    path: Path
    written: Json = field(default_factory=dict, repr=False)
    warning: str | None = None
    variables: Variables = field(default_factory=Variables, repr=False)
    project: Project | None = None
    entries: Sequence[int] = ()
    """The numbers of the project's entries that apply to it."""
    is_named_by_project: bool = False
    error: UsageError | None = None
    """Why its file cannot be read, or the fault in an entry that applies to it."""

    @cached_property
    def name(self) -> str:
        name = expand_those_set(self.written.get("pipeline_name"), self.variables.without_providers)
        name = (str(name).strip() if isinstance(name, str | int | float) else "") or self.path.stem
        redaction.remember_name(name)
        return name

    @property
    def address(self) -> RecipeAddress:
        select = (glob.escape(self.name),) if self.is_named_by_project else ()
        return RecipeAddress(
            self.path if self.path == STANDARD_INPUT else absolute_path(self.path), select
        )


def title(name: str, recipe: str | Path) -> str:
    """A pipeline from DataHub's UI is named by a URN, which tells a reader nothing."""
    return f"{name} ({Path(recipe).stem})" if name.startswith("urn:li:") else name


def selected(members: Sequence[Member], patterns: Sequence[str]) -> list[Member]:
    for pattern in patterns:
        if not any(fnmatchcase(member.name, pattern) for member in members):
            hint = suggest(pattern, [member.name for member in members])
            raise UsageError(f"`{pattern}` is the name of no pipeline. {hint}")
    return [it for it in members if any(fnmatchcase(it.name, p) for p in patterns or ["*"])]


def refuse_namesakes(members: Iterable[Member]) -> None:
    by_name = defaultdict[str, list[Member]](list)
    for member in members:
        by_name[member.name].append(member)
    if shared := [namesakes(same) for same in by_name.values() if len(same) > 1]:
        raise UsageError("\n".join(shared))


def namesakes(same: Sequence[Member]) -> str:
    paths = " and ".join(dict.fromkeys(str(member.path) for member in same))
    return (
        f"{paths}: {len(same)} pipelines have the same name, {same[0].name}. Give each a `name` in "
        f"{files.PROJECT_FILE}, or a `pipeline_name`."
    )


def absolute_path(path: str | Path) -> Path:
    """Links are not followed, since a linked recipe belongs to the project that links it."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))
