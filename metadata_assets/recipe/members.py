"""Finds the pipelines that recipes and folders stand for, each with its project's settings."""

import glob
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from metadata_assets.core import environment, redaction
from metadata_assets.core.config.base import suggest
from metadata_assets.core.config.documents import STANDARD_INPUT, read_with_warning
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe import files
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.lookup import Variables
from metadata_assets.recipe.project_file import NAMES_FIRST, OWN_BLOCKS, Project
from metadata_assets.recipe.variables import expand_those_set, mentioned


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
            self.path if self.path == STANDARD_INPUT else _absolute(self.path), select
        )


def title(name: str, recipe: str | Path) -> str:
    """A pipeline from DataHub's UI is named by a URN, which tells a reader nothing."""
    return f"{name} ({Path(recipe).stem})" if name.startswith("urn:li:") else name


class Listing(NamedTuple):
    members: list[Member]
    data_files: list[Path]


class Finder:
    """Reads each project file and each recipe once.

    It refuses a project with a fault in any entry. If it is `lenient`, only the pipelines of
    that entry have the error.
    """

    def __init__(self, *, lenient: bool = False) -> None:
        self._lenient = lenient
        self._projects = dict[Path, Project]()
        self._variables = dict[Project, Variables]()
        self._members = dict[Path, list[Member]]()
        self._earlier = dict[Member, list[Member]]()
        self._whole_projects = dict[Path, list[Member]]()

    def listing(self, paths: Iterable[str | Path]) -> Listing:
        """Lists the pipelines of these recipes and folders, or else of the default ones."""
        recipes, data = dict[Path, Path](), list[Path]()
        for given in list(paths) or files.default_recipe_paths():
            path = _absolute(given)
            if not path.exists():
                relative = not Path(given).expanduser().is_absolute()
                hint = f" `{given}` is taken from the working directory." if relative else ""
                raise UsageError(f"There is no recipe or folder of recipes at {path}.{hint}")
            if not is_folder(path):
                recipes.setdefault(path.resolve(), path)
                continue
            folder = path if path.is_dir() else path.parent
            found = list(files.candidates(folder, self._is_excluded))
            passed_over = [file for file in found if files.is_data(file)]
            if len(passed_over) == len(found):
                names = "".join(f"\n  {file}" for file in passed_over[:20])
                raise UsageError(f"{path} holds no recipe.{names and ' These are data:'}{names}")
            data += passed_over
            for file in (own := sorted({*found} - {*passed_over})):
                recipes.setdefault(file.resolve(), file)
            self._refuse_idle_entries(folder, own)
        return Listing([it for file in recipes.values() for it in self.of_file(file)], data)

    def _is_excluded(self, path: Path) -> bool:
        project = self._project_of(path.parent if path.is_dir() else path)
        return bool(project and project.excludes(path))

    def _refuse_idle_entries(self, folder: Path, recipes: Sequence[Path]) -> None:
        """An entry may match only files that the search left out. Its schedule would never fire."""
        members = (member for file in recipes for member in self.of_file(file))
        used = {(member.project, number) for member in members for number in member.entries}
        for project in self._projects.values():
            for number in range(len(project.file.pipelines)):
                if project.folder.is_relative_to(folder) and (project, number) not in used:
                    fault = project.error(
                        ("pipelines", number, "recipes"),
                        "it matches only what is data, hidden, excluded or another project's.",
                    )
                    project.unmatched.setdefault(number, fault)
            self._refuse_faults(project)

    def _refuse_faults(self, project: Project) -> None:
        if (faults := project.unmatched | project.faults) and not self._lenient:
            raise UsageError("\n".join(str(faults[number]) for number in sorted(faults)))

    def _project_of(self, recipe: Path) -> Project | None:
        if (file := Project.file_above(recipe)) and file not in self._projects:
            self._projects[file] = project = Project(file)
            self._refuse_faults(project)
        return self._projects[file] if file else None

    def of_file(self, path: Path) -> list[Member]:
        if (absolute := _absolute(path)) not in self._members:
            self._members[absolute] = list(self._of_file(path, absolute))
        return self._members[absolute]

    def _of_file(self, path: Path, absolute: Path) -> Iterator[Member]:
        if project := None if path == STANDARD_INPUT else self._project_of(absolute):
            if project not in self._variables:
                self._variables[project] = Variables.of_folder(project.folder, project.file.secrets)
            variables = self._variables[project]
        else:
            variables = Variables.of_folder(absolute.parent) if environment.name() else Variables()
        try:
            written, warning = read_with_warning(path)
            member = Member(path, _with_deployment(written), warning, variables, project)
        except UsageError as error:
            member = Member(path, {}, None, variables, project, error=error)
        for made in _with_project(member, project, absolute) if project else [member]:
            if made.error and made.error is not member.error and not self._lenient:
                raise made.error
            yield made

    def unmatched_entries(self, paths: Sequence[str | Path]) -> list[Member]:
        """Gives a member with the error for each wrong `recipes` of the projects in these paths."""
        given = map(_absolute, paths or files.default_recipe_paths())
        folders = {it.parent if it.name == files.PROJECT_FILE else it for it in given}
        return [
            Member(file, entries=[number], error=error)
            for file, project in self._projects.items()
            if folders.intersection(file.parents)
            for number, error in project.unmatched.items()
        ]

    def earlier(self, member: Member) -> list[Member]:
        """Finds the pipelines of its project that `after` names."""
        if member not in self._earlier:
            self._earlier[member] = self._named_by_after(member)
        return self._earlier[member]

    def _named_by_after(self, member: Member) -> list[Member]:
        project, found = member.project, list[Member]()
        for number in member.entries:
            assert project
            for given in project.file.pipelines[number].after:
                pattern = expand_those_set(given, member.variables.without_providers)
                others = self._whole(project)
                matched = [it for it in others if fnmatchcase(it.name, pattern)]
                if pattern != member.name:
                    matched = [it for it in matched if it is not member]
                if not matched:
                    hint = suggest(pattern, [it.name for it in others if it is not member])
                    place = ("pipelines", number, "after")
                    raise project.error(place, f"`{pattern}` matches no other pipeline. {hint}")
                found += matched
        return list(dict.fromkeys(found))

    def all_earlier(self, member: Member) -> list[Member]:
        """Finds those too that it comes after by way of others."""
        found, seen = [member], {member}
        for it in found:
            found += (other for other in self.earlier(it) if other not in seen)
            seen.update(self.earlier(it))
        return found[1:]

    def _whole(self, project: Project) -> list[Member]:
        if project.path not in self._whole_projects:
            members = self.listing([project.folder]).members
            self._whole_projects[project.path] = [it for it in members if it.project is project]
        return self._whole_projects[project.path]

    def in_order(self, members: Sequence[Member]) -> list[Member]:
        """Puts each after those that it comes after, also by way of one that is not among them."""
        ordered, faults = self.order_and_faults(members)
        for fault in faults.values():
            raise fault
        return ordered

    def order_and_faults(
        self, members: Sequence[Member]
    ) -> tuple[list[Member], dict[Member, UsageError]]:
        """Also gives the pipelines whose `after` is wrong, which are ordered without it."""
        earlier, faults = {it: list[Member]() for it in members}, dict[Member, UsageError]()
        for member in (waiting := list(members)):
            try:
                earlier[member] = self.earlier(member)
            except UsageError as error:
                faults[member] = error
            waiting += (new := [it for it in earlier[member] if it not in earlier])
            earlier |= {it: [] for it in new}
        while True:
            order = TopologicalSorter[Member](dict.fromkeys(members, ()))
            for member, before in earlier.items():
                order.add(member, *(() if member in faults else before))
            try:
                return list(filter({*members}.__contains__, order.static_order())), faults
            except CycleError as error:
                faults |= dict.fromkeys(circle := error.args[1][::-1], _circle_error(circle))


def _circle_error(circle: Sequence[Member]) -> UsageError:
    project = circle[0].project
    assert project
    number = next(it for it in circle[0].entries if project.file.pipelines[it].after)
    names = " after ".join(member.name for member in circle)
    return project.error(("pipelines", number, "after"), f"it makes a circle: {names}.")


def is_folder(path: Path) -> bool:
    """A project file stands for its folder."""
    return path.name == files.PROJECT_FILE or path.expanduser().is_dir()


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


def only_member(address: RecipeAddress) -> Member:
    path, finder = address.path.expanduser(), Finder(lenient=True)
    every = finder.listing([path]).members if is_folder(path) else finder.of_file(path)
    member, *others = found = selected(every, address.select)
    if others:
        refuse_namesakes(found)
        names = ", ".join(it.name for it in found[:10]) + ", ..." * (len(found) > 10)
        raise UsageError(f"{path} stands for several pipelines. Use --select for one of: {names}")
    return member


def _with_project(member: Member, project: Project, absolute: Path) -> Iterator[Member]:
    """An entry with `name` or `for_each` makes pipelines of its own. Any other applies to all."""
    entries = project.entries_for(absolute)
    making = [number for number, entry in entries if entry.name or entry.for_each is not None]
    for own in making or [-1]:
        numbers = [number for number, _ in entries if number == own or number not in making]
        written = _overlaid(project.defaults, member.written)
        for number in numbers:
            written = _overlaid(
                written, project.with_paths(project.file.pipelines[number].settings)
            )
        fault = next((project.faults[it] for it in numbers if it in project.faults), None)
        try:
            sets = project.variables_of(own) if making else [{}]
            if sets[0] and not member.error:
                in_files = member.variables.in_files
                if unused := _unused(sets[0], [written | {"pipeline_name": ""}, in_files]):
                    place = ("pipelines", own, "for_each")
                    raise project.error(place, f"{member.path.name} {unused}")
        except UsageError as error:
            sets, fault = [{}], fault or error
        for given in sets:
            yield replace(
                member,
                written=written,
                variables=replace(member.variables, given=given),
                entries=numbers,
                is_named_by_project=bool(making),
                error=fault or member.error,
            )


def _unused(given: Collection[str], settings: Any) -> str | None:
    """With a misspelt variable, each pipeline would succeed in reading one and the same source."""
    used, by_upper_case = mentioned(settings), {name.upper(): name for name in given}
    for name in sorted(used - {*given}):
        if (other := by_upper_case.get(name.upper())) and other not in used:
            return f"uses ${{{name}}}, so write `{name}` for `{other}`."
    if not used.isdisjoint(given):
        return None
    others = f", but {', '.join(sorted(used))}" if used else ""
    return f"uses none of its variables{others}. {NAMES_FIRST}"


def _overlaid(under: Json, over: Json) -> Json:
    """A `sink` is replaced whole, so that no token goes to another server than its own."""
    result = under | {key: it for key, it in over.items() if it is not None or key not in under}
    for key in (*OWN_BLOCKS, "source"):
        first, second = under.get(key), over.get(key)
        if not (isinstance(first, dict) and isinstance(second, dict)):
            continue
        if key != "source":
            result[key] = first | second
        elif first.get("type") in (None, second.get("type")):
            result[key] = _merged(first, second)
    return result


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return under if over is None else over
    return under | {key: _merged(under.get(key), it) for key, it in over.items()}


def _with_deployment(written: Json) -> Json:
    """Takes the schedule that `datahub ingest deploy` would give the recipe."""
    block = written.get("deployment")
    if not (isinstance(block, dict) and block.get("schedule")):
        return written
    settings = {"schedule": block["schedule"]}
    settings |= {"timezone": block["time_zone"]} if block.get("time_zone") else {}
    rest = {key: it for key, it in written.items() if key != "deployment"}
    return _overlaid({"orchestration": settings}, rest)


def _absolute(path: str | Path) -> Path:
    """Links are not followed, since a linked recipe belongs to the project that links it."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))
