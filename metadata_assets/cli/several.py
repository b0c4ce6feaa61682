"""Does one command for each pipeline of a folder, or of a recipe that a project repeats."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from metadata_assets.cli import output
from metadata_assets.core.errors import Error, describe
from metadata_assets.core.redaction import redact
from metadata_assets.recipe.address import RecipeAddress

if TYPE_CHECKING:
    from pathlib import Path

    from metadata_assets.recipe.finder import Finder
    from metadata_assets.recipe.members import Member

_SKIPPED = "skipped"


class Result(NamedTuple):
    """One pipeline's row in the closing table."""

    word: str
    is_good: bool
    detail: str = ""

    @property
    def has_failed(self) -> bool:
        return not self.is_good and self.word != _SKIPPED


@dataclass(frozen=True)
class Several:
    finder: "Finder"
    members: list["Member"]
    """In the order of `after`."""
    data_files: list["Path"]

    def each(
        self, work: Callable[["Member"], Result], *, skips: bool = False, quiet: bool = False
    ) -> list[Result]:
        """Goes on past a failure, and with `skips` leaves out what comes after one.

        `quiet` leaves standard output to `work`.
        """
        from metadata_assets.recipe.installing import install_side_by_side
        from metadata_assets.recipe.members import title

        install_side_by_side(self.members)
        results, rows = dict["Member", Result](), [("PIPELINE", "RESULT", "TIME", "")]
        for member in self.members:
            shown = title(member.name, member.path)
            began, earlier = time.monotonic(), self.finder.all_earlier(member) if skips else []
            if failed := [it.name for it in earlier if it in results and results[it].has_failed]:
                result = Result(_SKIPPED, False, f"It comes after {', '.join(failed)}.")
            else:
                output.say(shown, "cyan", error=quiet)
                result = _attempted(work, member)
                output.say(error=quiet)
            results[member], seconds = result, f"{time.monotonic() - began:.0f} s"
            rows.append((shown, result.word, seconds, result.detail.partition("\n")[0]))
        colours = [None, *(None if it.is_good else "red" for it in results.values())]
        output.table(rows, colours, error=quiet)
        return list(results.values())


def _attempted(work: Callable[["Member"], Result], member: "Member") -> Result:
    output.begin_run()
    try:
        return work(member)
    except BrokenPipeError:
        raise
    except Exception as error:
        hint = "" if isinstance(error, Error) else "\nRun it alone with --debug to see where."
        output.say(f"Error: {describe(error)}{hint}", "red", error=True)
        return Result("failed", False, redact(describe(error)))


def of(address: RecipeAddress) -> Several | None:
    """Gives None for a file that stands for one pipeline."""
    from metadata_assets.recipe import members
    from metadata_assets.recipe.finder import Finder, is_folder
    from metadata_assets.recipe.project_file import Project

    path = address.path.expanduser()
    # A pipe can be read only once.
    if not (is_folder(path) or (path.is_file() and Project.file_above(path.absolute()))):
        return None
    found = (finder := Finder()).listing([path])
    members.refuse_namesakes(found.members)
    chosen = members.selected(found.members, address.select)
    if len(chosen) == 1 and not is_folder(path):
        return None
    ordered = list(filter({*chosen}.__contains__, finder.in_order(found.members)))
    return Several(finder, ordered, found.data_files)
