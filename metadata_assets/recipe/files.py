"""Finds the recipe files that Dagster and `status` work on."""

import os
from collections.abc import Sequence
from pathlib import Path

from metadata_assets.core.errors import UsageError

RECIPES_VARIABLE = "METADATA_ASSETS_RECIPES"
SUFFIXES = (".yml", ".yaml", ".json", ".toml")
# Dagster's own files, which lie beside the recipes in a component's folder.
_NOT_RECIPES = ("defs.yaml", "defs.yml", "component.yaml")


def default_recipe_paths() -> list[Path]:
    listed = os.environ.get(RECIPES_VARIABLE) or "recipes"
    return [Path(path) for path in listed.split(os.pathsep) if path]


def recipe_files(paths: Sequence[str | Path]) -> list[Path]:
    """Lists these files and the recipes in these folders, each once, or else the default ones."""
    files: list[Path] = []
    for given in paths or default_recipe_paths():
        path = Path(given).expanduser().resolve()
        if not path.exists():
            relative = not Path(given).expanduser().is_absolute()
            hint = f" `{given}` is taken from the working directory." if relative else ""
            raise UsageError(f"There is no recipe or folder of recipes at {path}.{hint}")
        files += filter(_is_recipe, sorted(path.iterdir())) if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def _is_recipe(file: Path) -> bool:
    hidden = file.name.startswith(".")
    return file.suffix.lower() in SUFFIXES and not hidden and file.name not in _NOT_RECIPES
