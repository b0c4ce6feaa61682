"""`plan` and `undo`."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.cli import checks, options, output, report, several
from metadata_assets.cli.options import AsJson, End, RecipeFile, ReportFile, Start, Verbose
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.redaction import redact_all

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport
    from metadata_assets.engine.changes.plan import Plan
    from metadata_assets.recipe.finder import Given
    from metadata_assets.recipe.loader import Pipeline
    from metadata_assets.recipe.members import Member

_CHANGES = "changes"


def plan(
    recipe: RecipeFile,
    start: Start = None,
    end: End = None,
    as_json: AsJson = False,
    detailed_exitcode: Annotated[
        bool,
        typer.Option(
            "--detailed-exitcode", help="Exit 0 for no changes, 2 for changes, and 1 for any error."
        ),
    ] = False,
) -> None:
    """Show what the next run would change on the target. Nothing is written."""
    try:
        if pipelines := several.of(recipe):
            results = _plan_each(pipelines, start, end, as_json)
        else:
            results = [_plan(recipe, start, end, as_json)]
    except UsageError as error:
        raise PermanentError(str(error)) if detailed_exitcode else error from None
    has_changes = any(result.word == _CHANGES for result in results)
    is_good = all(result.is_good for result in results)
    raise typer.Exit(2 * (detailed_exitcode and has_changes) if is_good else 1)


def _plan(
    recipe: "Given", start: datetime | None, end: datetime | None, as_json: bool, lead: str = ""
) -> several.Result:
    """`lead` is printed before the JSON."""
    from metadata_assets.engine.changes.plan import plans_as_json
    from metadata_assets.engine.changes.planning import plans_of_run
    from metadata_assets.engine.context import opened

    with (
        opened(recipe) as run,
        plans_of_run(run, options.window_of(run.pipeline, start, end)) as plans,
    ):
        if as_json:
            sys.stdout.write(lead)
            output.stream_json(redact_all(plans_as_json(plans)), sys.stdout)
        else:
            _show(plans)
    if failures := plans[0].report.failures:
        return several.Result("incomplete", False, failures[0])
    return several.Result(_CHANGES if any(it.has_changes for it in plans) else "unchanged", True)


def _plan_each(
    pipelines: several.Several, start: datetime | None, end: datetime | None, as_json: bool
) -> list[several.Result]:
    """The JSON is one object, with a key for each pipeline that could be planned."""
    comma = ""

    def one(member: "Member") -> several.Result:
        nonlocal comma
        result = _plan(member, start, end, as_json, f"{comma}{json.dumps(member.name)}: ")
        comma = ","
        return result

    sys.stdout.write("{" * as_json)
    results = pipelines.each(one, quiet=as_json)
    sys.stdout.write("}\n" * as_json)
    return results


def undo(
    recipe: RecipeFile,
    run_id: Annotated[
        str | None,
        typer.Argument(
            metavar="RUN_ID", help="A run's id, or its start. Without it, runs are listed."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    report_to: ReportFile = None,
    verbose: Verbose = False,
) -> None:
    """Take back what a run changed on the target, except what someone has changed since."""
    from metadata_assets.engine.changes import undo as undoing
    from metadata_assets.engine.context import opened
    from metadata_assets.engine.run import Run

    if run_id is None:
        with opened(recipe) as context:
            output.say("\n".join(undoing.listing(context)) or _why_none(context.pipeline))
        return

    def work(pipeline: "Pipeline") -> "RunReport":
        with opened(pipeline) as context, checks.kept_true(context):
            undone = undoing.find(context, run_id)
            context.hold_pipeline()
            output.say(f"Undoing the run {undone.id} of {undone.began:%Y-%m-%d %H:%M:%S} UTC.\n")
            with undoing.plans(context, undone, quiet=yes) as plans:
                _show(plans)
            output.say(undoing.notice(context), "yellow")
            if not yes and not _agrees():
                raise PermanentError(
                    "Nothing was changed. To go ahead without being asked, add --yes."
                )
            return report.executed(Run.undo(context, undone))

    report.perform(recipe, "undo", work, report_to, verbose)


def _why_none(pipeline: "Pipeline") -> str:
    text, recipe = f"{pipeline.name} has no run that can be undone.", pipeline.recipe
    if recipe.undo.enabled is None and recipe.source.type == "datahub":
        text += " A copy does not keep what it only creates, unless `undo.enabled` is set."
    return text


def _agrees() -> bool:
    try:
        return typer.confirm("Go ahead?")
    except typer.Abort:  # The input has ended.
        output.say()
        return False


def _show(plans: Sequence["Plan"]) -> None:
    from metadata_assets.engine.changes import text

    for found in plans:
        if len(plans) > 1:
            output.say(f"In {found.target.name}:", "cyan")
        for lines, colour in (
            (text.danger_lines(found), "red"),
            (text.reach_lines(found), "red"),
            (text.held_lines(found), "red"),
            (text.count_lines(found), None),
            (text.example_lines(found), None),
            (text.summary_lines(found), None),
        ):
            if section := "\n".join(lines):
                output.say(f"{section}\n", colour)
        needs_attention = found.has_changes or found.report.failures
        output.say(text.conclusion(found), "yellow" if needs_attention else "green")
