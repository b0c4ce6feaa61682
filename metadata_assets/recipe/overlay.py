"""Lays a project's settings under and over a recipe's own."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.project_file import NAMES_FIRST, OWN_BLOCKS, Project
from metadata_assets.recipe.variables import mentioned


def with_project(member: Member, project: Project, absolute: Path) -> Iterator[Member]:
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


def with_deployment(written: Json) -> Json:
    """Takes the schedule that `datahub ingest deploy` would give the recipe."""
    block = written.get("deployment")
    if not (isinstance(block, dict) and block.get("schedule")):
        return written
    settings = {"schedule": block["schedule"]}
    settings |= {"timezone": block["time_zone"]} if block.get("time_zone") else {}
    rest = {key: it for key, it in written.items() if key != "deployment"}
    return _overlaid({"orchestration": settings}, rest)
