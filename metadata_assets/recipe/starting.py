"""`init`: writes a first project file. It changes no file that exists, and only adds to `.env`."""

import glob
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

import yaml

from metadata_assets.core import private
from metadata_assets.core.config.documents import read_document
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe import files, variables
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.from_ui import UiRecipe
from metadata_assets.recipe.lookup import Variables, read_env_file
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.project_file import Project

UI_FOLDER = "datahub_ui"

_HEAD = """\
# How these recipes run. Each entry also takes `timezone`, `owners`, `name` and `for_each`:
#
#   - recipes: dbt.yml
#     schedule: "0 5 * * *"
#     after: ["warehouse_*"]

"""


@dataclass
class Started:
    """What `init` did, and what is left to the user."""

    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    entries_to_add: str = ""
    """Where the project file was there already, what it lacks."""
    notes: list[str] = field(default_factory=list)


def start(folder: Path, from_ui: Sequence[UiRecipe] = (), server: str | None = None) -> Started:
    """`server` is where the UI's recipes come from, and where those without a sink write."""
    file, done, entries = folder / files.PROJECT_FILE, Started(), dict[Path, Json]()
    if (above := Project.file_above(folder)) and above != file:
        raise UsageError(f"{folder} is a part of the project {above}. Run `init` there.")
    for source in from_ui:
        done.notes += (f"{source.title}: {note}" for note in source.notes)
        if source.recipe:
            entries[_write_recipe(folder, source, done)] = source.entry
    if server and any(it.recipe and "sink" not in it.recipe for it in from_ui):
        _add_variables(folder, {"DATAHUB_GMS_URL": server}, done)
    if file.exists():
        done.kept.append(file)
        finder = Finder()
        lacking = {path: it for path, it in entries.items() if _lacks(finder.of_file(path)[0], it)}
        done.entries_to_add = _entries(folder, lacking)
        return done
    members = Finder().listing([folder]).members
    counts, listed = Counter(member.name for member in members), dict[Path, Json]()
    for member in (it for it in members if not it.project):
        listed[member.path] = dict(entries.get(member.path, {}))
        if counts[member.name] > 1 and not member.written.get("pipeline_name"):
            listed[member.path]["name"] = "_".join(_relative(folder, member.path.with_suffix("")))
    _create(file, f"{_HEAD}pipelines:\n{_entries(folder, listed)}", done)
    return done


def _lacks(member: Member, entry: Json) -> bool:
    """Says whether the project has yet to give the recipe what DataHub gave it."""
    settings = {*member.written, *(member.written.get("orchestration") or ())}
    return not settings.issuperset(entry)


def _write_recipe(folder: Path, source: UiRecipe, done: Started) -> Path:
    """Titles may be shared or changed, so a source is known by its pipeline's name."""
    for path in sorted((folder / UI_FOLDER).glob("*.yml")):
        with suppress(UsageError):
            is_same = read_document(path).get("pipeline_name") == source.recipe["pipeline_name"]
            if is_same and path not in (*done.written, *done.kept):
                done.kept.append(path)
                return path
    stems = chain([source.stem], (f"{source.stem}_{number}" for number in count(2)))
    path = next(it for stem in stems if not (it := folder / UI_FOLDER / f"{stem}.yml").exists())
    recipe, taken = _yaml(source.recipe), read_env_file(folder / ".env")
    for name, value in source.variables.items():
        own = name
        while taken.setdefault(own, value) != value:  # Another recipe's password has the name.
            own += "_"
        recipe = recipe.replace(f"${{{name}}}", f"${{{own}}}")
    _add_variables(folder, taken, done)
    _create(path, recipe, done)
    return path


def _entries(folder: Path, settings: dict[Path, Json]) -> str:
    entries = [
        {"recipes": glob.escape("/".join(_relative(folder, path)))} | entry
        for path, entry in settings.items()
    ]
    return textwrap.indent(_yaml(entries), "  ") if entries else ""


def _relative(folder: Path, path: Path) -> tuple[str, ...]:
    return path.relative_to(folder).parts


def _yaml(document: Any) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)


def _create(path: Path, content: str, done: Started) -> None:
    """A recipe may hold a secret under a key that does not tell so."""
    private.make_folder(path.parent)
    with open(path, "x", encoding="utf-8", opener=private.opener) as file:
        file.write(content)
    done.written.append(path)


def _add_variables(folder: Path, values: dict[str, str], done: Started) -> None:
    taken = read_env_file(path := folder / ".env")
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\r": "\\r", "\n": "\\n"})
    lines = [
        f'{name}="{it.translate(escapes)}"\n' for name, it in values.items() if name not in taken
    ]
    if not lines:
        return
    before = path.read_bytes() if path.exists() else b""
    if b"\0" in before:
        raise UsageError(f"{path} is not UTF-8, so nothing can be added. Save it as UTF-8.")
    private.make_folder(folder)
    path.touch(0o600)
    path.chmod(0o600)
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" * (before[-1:] not in b"\n") + "".join(lines))
    done.written += [] if path in done.written else [path]


def needed_variables(folder: Path) -> dict[str, tuple[bool, list[str]]]:
    """Gives each variable with whether it is set, and the pipelines that need it."""
    users, known = defaultdict[str, list[str]](list), dict[str, Variables]()
    for member in Finder().listing([folder]).members:
        names = variables.needed(member.written) - {*member.variables.given}
        if not (member.error or member.written.get("sink")):
            names |= {"DATAHUB_GMS_URL", "DATAHUB_GMS_TOKEN"}
        for name in names:
            users[name].append(member.path.stem)
            known[name] = member.variables.without_providers
    return {name: (_is_set(known[name], name), users[name]) for name in sorted(users)}


def _is_set(known: Variables, name: str) -> bool:
    with suppress(ValueError):
        return known.get(name) is not None
    return False
