"""Finds the recipes in folders, and tells them from the data files beside them."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from metadata_assets.core.config import text
from metadata_assets.core.config.documents import MAX_BYTES
from metadata_assets.core.errors import UsageError

RECIPES_VARIABLE = "METADATA_ASSETS_RECIPES"
PROJECT_FILE = "metadata-assets.yml"
SUFFIXES = (".yml", ".yaml", ".json", ".toml")
# Dagster's own files lie beside the recipes in a component's folder.
_NOT_RECIPES = (PROJECT_FILE, "defs.yaml", "defs.yml", "component.yaml")
_NOT_SEARCHED = ("node_modules", "__pycache__", "lost+found")
_RECIPE_KEYS = {"sink", "transformers", "pipeline_name", "datahub_api"}
_PROJECT_KEYS = {"pipelines", "defaults"}
_RECIPE_WORD = re.compile(r"""^\W*(source|sink)\b["']?\s*[:\].=]""", re.MULTILINE)


def default_recipe_paths() -> list[Path]:
    if listed := os.environ.get(RECIPES_VARIABLE):
        return [Path(path) for path in listed.split(os.pathsep) if path]
    return [Path() if Path(PROJECT_FILE).is_file() else Path("recipes")]


def candidates(folder: Path, is_excluded: Callable[[Path], bool]) -> Iterator[Path]:
    """Lists the files that may be recipes. Hidden ones and virtual environments are left out."""
    seen = set[Path]()
    for parent, folders, files in os.walk(folder, onerror=_refuse_unread, followlinks=True):
        if "pyvenv.cfg" in files or (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        names = (it for it in sorted(folders) if it[0] != "." and it not in _NOT_SEARCHED)
        folders[:] = (it for it in names if not is_excluded(Path(parent, it)))
        for name in sorted(files):
            is_named_so = name.lower().endswith(SUFFIXES) and name not in _NOT_RECIPES
            if is_named_so and name[0] != "." and not is_excluded(Path(parent, name)):
                yield Path(parent, name)


def _refuse_unread(error: OSError) -> None:
    raise UsageError(f"Cannot search {error.filename} for recipes: {error.strerror}.")


def is_data(file: Path) -> bool:
    """Says whether the file is plainly no recipe. One that may be a broken recipe is not."""
    try:
        if file.stat().st_size > MAX_BYTES:
            return True
        content = text.decode(file.read_bytes())
    except (OSError, ValueError):
        return False
    try:
        documents = [it for it in _parsed(content, file.suffix.lower()) if it is not None]
    except (yaml.YAMLError, ValueError, RecursionError):
        # A template for another tool does not parse either.
        return ("{{" in content or "{%" in content) and not _RECIPE_WORD.search(content)
    is_project = any(isinstance(it, dict) and it.keys() & _PROJECT_KEYS for it in documents)
    if is_project and re.sub(r"[\W_]", "", file.stem.lower()) == "metadataassets":
        raise UsageError(f"{file}: to be the project file, it must be called {PROJECT_FILE}.")
    return bool(documents) and not any(map(_may_be_recipe, documents))


def _parsed(content: str, suffix: str) -> list[Any]:
    if suffix == ".json":
        return [json.loads(content)]
    if suffix == ".toml":
        return [tomllib.loads(content) or None]
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # It takes any tag, and runs none.
    return [document or None for document in yaml.load_all(content, loader)]


def _may_be_recipe(document: Any) -> bool:
    """A glossary has a `source` too, which is text. A misspelt block is known by its keys."""
    if not isinstance(document, dict):
        return not isinstance(document, list)
    blocks = {name: it.keys() for name, it in document.items() if isinstance(it, dict)}
    if blocks.get("source") == {"type", "report"}:  # `datahub ingest --report-to` wrote it.
        return False
    if document.keys() & _RECIPE_KEYS or document.keys() == {"source"}:
        return True
    has_source = not {"type", "config"}.isdisjoint(blocks.get("source", ()))
    return has_source or any(keys == {"type", "config"} for keys in blocks.values())
