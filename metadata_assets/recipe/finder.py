"""Finds the pipelines that recipes and folders stand for, and the order that they run in."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from metadata_assets.core import environment
from metadata_assets.core.config.base import suggest
from metadata_assets.core.config.documents import STANDARD_INPUT, read_with_warning
from metadata_assets.core.errors import UsageError
from metadata_assets.recipe import files
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.lookup import Variables
from metadata_assets.recipe.members import Member, absolute_path, refuse_namesakes, selected
from metadata_assets.recipe.overlay import with_deployment, with_project
from metadata_assets.recipe.project_file import Project
from metadata_assets.recipe.variables import expand_those_set

Given = str | Path | RecipeAddress | Member
"""What stands for one pipeline."""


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
            path = absolute_path(given)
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
        if (absolute := absolute_path(path)) not in self._members:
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
            member = Member(path, with_deployment(written), warning, variables, project)
        except UsageError as error:
            member = Member(path, {}, None, variables, project, error=error)
        for made in with_project(member, project, absolute) if project else [member]:
            if made.error and made.error is not member.error and not self._lenient:
                raise made.error
            yield made

    def unmatched_entries(self, paths: Sequence[str | Path]) -> list[Member]:
        """Gives a member with the error for each wrong `recipes` of the projects in these paths."""
        given = map(absolute_path, paths or files.default_recipe_paths())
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


def only_member(address: RecipeAddress) -> Member:
    path, finder = address.path.expanduser(), Finder(lenient=True)
    every = finder.listing([path]).members if is_folder(path) else finder.of_file(path)
    member, *others = found = selected(every, address.select)
    if others:
        refuse_namesakes(found)
        names = ", ".join(it.name for it in found[:10]) + ", ..." * (len(found) > 10)
        raise UsageError(f"{path} stands for several pipelines. Use --select for one of: {names}")
    return member


def member_of(given: Given) -> Member:
    if isinstance(given, str | Path):
        given = RecipeAddress(Path(given))
    member = only_member(given) if isinstance(given, RecipeAddress) else given
    if member.error:
        raise member.error
    return member
