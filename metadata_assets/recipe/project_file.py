"""Reads `metadata-assets.yml`, which says how a folder of recipes runs."""

import csv
import io
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from metadata_assets.core.config import text
from metadata_assets.core.config.base import Config
from metadata_assets.core.config.documents import read_document
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe.faults import explain, place_of
from metadata_assets.recipe.files import PROJECT_FILE, SUFFIXES
from metadata_assets.recipe.schema import Recipe

Place = Sequence[str | int]
Words = Annotated[tuple[str, ...], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)]

NAMES_FIRST = "A CSV file has their names in its first line."
"""Its errors quote no name, since a file that lacks this line has values there."""
OWN_BLOCKS = ("connector", "orchestration", "verification", "undo", "keep_edits", "notify")
_SHORTCUTS = ("schedule", "timezone", "owners")
_STARTS_AS_PATH = re.compile(r"(-e\s+|--editable\s+)?(\.\.?(?:/.*)?)")
_PATH_KEY = re.compile(r"(.*_)?(path|file|filename)|python")


class Provider(Config):
    """Where to ask for a variable that the environment and `.env` lack. Give one of the keys.

    In both, `{env}` stands for the name that `--env` gives.
    """

    directory: str | None = None
    """A folder with a file for each variable, such as mounted secrets."""
    command: tuple[str, ...] | None = Field(None, min_length=1)
    """A program and its arguments. It prints the value of the variable `{name}`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.directory) == bool(self.command):
            raise ValueError("give either `directory` or `command`")
        if self.command and not any("{name}" in word for word in self.command):
            raise ValueError("put {name} in the command, where the variable's name belongs")
        return self


class Entry(Config):
    """Settings for some recipes. They win over the recipe's own, and over an earlier entry's."""

    recipes: Words = Field(min_length=1)
    """Files, folders or patterns, such as `warehouse/**/*.yml`."""
    schedule: str | None = None
    """A cron expression."""
    timezone: str | None = None
    """The schedule's time zone."""
    owners: Words | None = None
    """E-mail addresses, or teams as `team:name`."""
    after: Words = ()
    """Patterns for the names of the pipelines that must succeed first."""
    name: str | None = None
    """The pipeline's name, in the place of its `pipeline_name`."""
    for_each: tuple[dict[str, str], ...] | str | None = None
    """Makes one pipeline for each set of variables. Give a list, or the path of a CSV file."""
    connector: dict[str, Any] | None = None
    """As in a recipe."""
    orchestration: dict[str, Any] | None = None
    """As in a recipe."""
    verification: dict[str, Any] | None = None
    """As in a recipe."""
    undo: dict[str, Any] | None = None
    """As in a recipe."""
    keep_edits: bool | None = None
    """As in a recipe."""
    notify: tuple[dict[str, Any], ...] | None = None
    """As in a recipe."""

    @property
    def settings(self) -> Json:
        """What it says, in the form of a recipe."""
        blocks = self.model_dump(mode="json", include={*OWN_BLOCKS}, exclude_none=True)
        if short := self.model_dump(mode="json", include={*_SHORTCUTS}, exclude_none=True):
            blocks["orchestration"] = blocks.get("orchestration", {}) | short
        return blocks | ({"pipeline_name": self.name} if self.name else {})


_NO_ENTRY = Entry.model_construct(recipes=())


class ProjectFile(Config):
    """The top level of `metadata-assets.yml`."""

    timezone: str | None = None
    """The time zone of the schedules that name none, such as `Europe/Berlin`."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Any keys of a recipe. A recipe's own win."""
    exclude: Words = ()
    """Files, folders or patterns that a search for recipes leaves out, such as `archive`."""
    secrets: tuple[Provider, ...] = ()
    """Asked in order, for a variable that the environment and `.env` lack."""
    pipelines: tuple[Entry, ...] = ()
    """Schedules and other settings. A recipe with no entry still belongs to the project."""


class Project:
    """A project file that has been read and checked, with its paths made absolute.

    A fault in one entry is noted and not raised, so that the other entries can still be used.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent
        self.faults = dict[int, UsageError]()
        """By the entry's number. The pipelines that such an entry applies to cannot be used."""
        self.unmatched = dict[int, UsageError]()
        """The faults in an entry's `recipes`. They concern no recipe that is there."""
        document = read_document(path, may_be_empty=True)
        if isinstance(listed := document.get("pipelines"), list):
            document["pipelines"] = [self._entry(*it) for it in enumerate(listed)]
        try:
            self.file = ProjectFile.model_validate(document)
        except ValidationError as error:
            raise self._invalid([], error) from None
        zone = {"timezone": self.file.timezone} if self.file.timezone else {}
        self._check(["defaults"], self.file.defaults)
        self._check([], {"orchestration": zone}, shortcuts=zone)
        self.defaults: Json = self.with_paths(self.file.defaults)
        if zone:
            self.defaults["orchestration"] = zone | (self.defaults.get("orchestration") or {})
        self._matches = list[set[Path]]()
        for number, entry in enumerate(self.file.pipelines):
            shortcuts = entry.model_dump(include={*_SHORTCUTS}, exclude_none=True)
            self._matches.append(found := self._matched(number, entry))
            try:
                self._check(["pipelines", number], entry.settings, shortcuts)
                if entry.name and (len(found) > 1 or any(it.is_dir() for it in found)):
                    place = ("pipelines", number, "name")
                    raise self.error(place, "it can name only one recipe file.")
            except UsageError as error:
                self.faults.setdefault(number, error)
        self._excluded = set[Path]()
        for pattern in self.file.exclude:
            if not (paths := self._paths(pattern, ["exclude"])):
                raise self.error(["exclude"], f"`{pattern}` matches nothing.")
            self._excluded.update(paths)

    def _entry(self, number: int, written: Any) -> Entry:
        """Of an entry with a fault, it keeps the keys that are right."""
        try:
            return Entry.model_validate(written)
        except ValidationError as error:
            fault = self._invalid(["pipelines", number], error)
            wrong = {key for it in error.errors() for key in place_of(it)[:1]}
        with suppress(ValidationError, AttributeError):
            entry = Entry.model_validate(
                {key: it for key, it in written.items() if key not in wrong}
            )
            self.faults[number] = fault
            return entry
        self.unmatched[number] = fault
        return _NO_ENTRY

    def _invalid(self, place: Place, error: ValidationError) -> UsageError:
        faults = (self.error([*place, *place_of(it)], explain(it)) for it in error.errors())
        return UsageError("\n".join(map(str, faults)))

    @staticmethod
    def file_above(path: Path) -> Path | None:
        """Finds the nearest project file. A stranger's, in a folder open to all, is ignored."""
        for folder in (path, *path.parents):
            with suppress(OSError):
                owner = (file := folder / PROJECT_FILE).stat().st_uid
                is_open = folder.stat().st_mode & stat.S_IWOTH
                is_known = not is_open or owner in (0, os.geteuid(), path.stat().st_uid)
                return file if is_known else None
        return None

    def entries_for(self, recipe: Path) -> list[tuple[int, Entry]]:
        entries, places = enumerate(self.file.pipelines), {recipe, *recipe.parents}
        return [it for it, paths in zip(entries, self._matches, strict=True) if places & paths]

    def excludes(self, file: Path) -> bool:
        return not self._excluded.isdisjoint((file, *file.parents))

    def _check(self, place: Place, settings: Json, shortcuts: Json | None = None) -> None:
        """Refuses the faults that these settings would be in any recipe, whatever its variables."""
        try:
            Recipe.model_validate(settings)
        except ValidationError as error:
            for fault in error.errors():
                keys = place_of(fault)
                is_wrong = keys[0] in OWN_BLOCKS and "$" not in str(fault["input"])
                if is_wrong or (fault["type"] == "unknown_key" and keys[0] != "transformers"):
                    is_short = keys[0] == "orchestration" and {*keys[1:2]} & {*(shortcuts or ())}
                    raise self.error([*place, *keys[bool(is_short) :]], explain(fault)) from None

    def _matched(self, number: int, entry: Entry) -> set[Path]:
        found = set[Path]()
        for pattern in entry.recipes:
            place = ("pipelines", number, "recipes")
            try:
                paths = self._paths(pattern, place)
                if not (
                    paths := [it for it in paths if it.is_dir() or it.suffix.lower() in SUFFIXES]
                ):
                    raise self.error(place, f"`{pattern}` matches no recipe.")
                found.update(paths)
            except UsageError as error:
                self.unmatched.setdefault(number, error)
        return found

    def _paths(self, pattern: str, place: Place) -> list[Path]:
        if (given := Path(pattern)).is_absolute() or ".." in given.parts:
            raise self.error(place, f"`{pattern}` leads out of the project's folder.")
        try:
            exists = (self.folder / given).exists()
            return [self.folder / given] if exists else list(self.folder.glob(pattern))
        except ValueError:
            raise self.error(place, f"in `{pattern}`, ** must stand between slashes.") from None

    def variables_of(self, number: int) -> list[dict[str, str]]:
        """Gives the variables of each pipeline that an entry makes of one recipe."""
        given, place = self.file.pipelines[number].for_each, ("pipelines", number, "for_each")
        if given is None:
            return [{}]
        try:
            sets = list(_rows(self.folder / given) if isinstance(given, str) else given)
        except OSError as error:
            raise self.error(place, f"cannot read {given}: {error.strerror}.") from None
        except (ValueError, csv.Error) as error:
            raise self.error(place, f"{given}: {error}") from None
        if not sets:
            raise self.error(place, "it lists no variables.")
        for name in {name for values in sets for name in values}:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise self.error(
                    place, f"a name may have only letters, digits and _. {NAMES_FIRST}"
                )
            # Otherwise the environment's value would be taken for that pipeline.
            if not all(name in values for values in sets):
                raise self.error(place, f"give `{name}` in every set of variables.")
        return sets

    def with_paths(self, value: Any, key: str = "") -> Any:
        """Copies settings, with each relative path taken from the project's folder."""
        if isinstance(value, dict):
            return {name: self.with_paths(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.with_paths(item, key) for item in value]
        if not isinstance(value, str):
            return value
        has_path_key = bool(_PATH_KEY.fullmatch(key))
        if local := _STARTS_AS_PATH.fullmatch(value):
            is_path = "/" in value or key == "requirements" or has_path_key
            return f"{local[1] or ''}{self.folder / local[2]}" if is_path else value
        is_plain = bool(re.match(r"\w", value)) and "://" not in value
        is_command = key == "python" and "/" not in value
        is_path = is_plain and has_path_key and not is_command
        return str(self.folder / value) if is_path else value

    def error(self, place: Place, message: str) -> UsageError:
        keys = ".".join(map(str, place))
        return UsageError(f"{self.path}, line {self._line(place)}: {keys}: {message}")

    def _line(self, place: Place) -> int:
        node, line = yaml.compose(text.decode(self.path.read_bytes()).expandtabs()), 0
        for part in place:
            if isinstance(node, yaml.MappingNode):
                found = [pair for pair in node.value if pair[0].value == str(part)]
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                found = [(item, item) for item in node.value[part : part + 1]]
            else:
                break
            if not found:
                break
            line, node = found[-1][0].start_mark.line, found[-1][1]
        return line + 1


def _rows(file: Path) -> Iterator[dict[str, str]]:
    content = text.decode(file.read_bytes())
    content = re.sub(r"\Asep=.$", "", content, flags=re.MULTILINE)  # Excel's hint.
    first = content.strip().partition("\n")[0]
    # A spreadsheet saves with the separator of its language. No variable's name holds one.
    reader = csv.reader(io.StringIO(content), delimiter=max(",;\t", key=first.count), strict=True)
    rows = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
    names = next(rows, [])
    if len({*filter(None, names)}) < len([*filter(None, names)]):
        raise ValueError("its first line names a variable twice.")
    for cells in rows:
        pairs = list(zip(names, cells, strict=False))
        if len(cells) != len(names) or any(cell and not name for name, cell in pairs):
            raise ValueError(
                f"line {reader.line_num} does not have one value for each variable. "
                "The first line must be their names, with no title above it."
            )
        yield {name: cell for name, cell in pairs if name}
