"""`plan` and `undo`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.cli import options, output, report
from metadata_assets.cli.options import AsJson, End, RecipeFile, ReportFile, Start, Verbose
from metadata_assets.core.errors import PermanentError, UsageError

if TYPE_CHECKING:
    from metadata_assets.engine.changes.plan import Plan
    from metadata_assets.recipe.loader import Pipeline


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
    from metadata_assets.engine import maintenance as state
    from metadata_assets.engine.changes.planning import plan_of_run

    try:
        with state.opened(recipe) as run:
            window = options.window_of(run.pipeline, start, end)
            with plan_of_run(run, window) as found:
                if as_json:
                    output.stream_json(found.to_json(), sys.stdout)
                else:
                    _show(found)
    except UsageError as error:
        raise PermanentError(str(error)) if detailed_exitcode else error from None
    raise typer.Exit(1 if found.report.failures else 2 * (detailed_exitcode and found.has_changes))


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
    from metadata_assets.engine import maintenance as state
    from metadata_assets.engine.changes import undo as undoing

    with state.opened(recipe) as run:
        if run_id is None:
            output.say("\n".join(undoing.listing(run)) or _why_none(run.pipeline))
            return
        undone = undoing.find(run, run_id)
        report.reserve(report_to)
        run.hold_pipeline()
        output.say(f"Undoing the run {undone.id} of {undone.began:%Y-%m-%d %H:%M:%S} UTC.\n")
        with undoing.plan(run, undone, quiet=yes) as found:
            _show(found)
        output.say(undoing.notice(run), "yellow")
        if not yes and not _agrees():
            output.say("Nothing was changed. To go ahead without being asked, add --yes.")
            raise typer.Exit(1)
        with report.keeping_error(run):
            undoing.undo(run, undone)
        result = run.report()
    report.conclude(result, run.pipeline, report_to, verbose)


def _why_none(pipeline: "Pipeline") -> str:
    text, recipe = f"{pipeline.name} has no run that can be undone.", pipeline.recipe
    if recipe.undo.enabled is None and recipe.source.type == "datahub":
        text += " A copy keeps only what it deletes, unless the recipe sets `undo.enabled`."
    return text


def _agrees() -> bool:
    try:
        return typer.confirm("Go ahead?")
    except typer.Abort:  # The input has ended.
        output.say()
        return False


def _show(found: "Plan") -> None:
    from metadata_assets.engine.changes import text

    for lines, colour in (
        (text.danger_lines(found), "red"),
        (text.count_lines(found), None),
        (text.example_lines(found), None),
    ):
        if section := "\n".join(lines):
            output.say(f"{section}\n", colour)
    needs_attention = found.has_changes or found.report.failures
    output.say(text.conclusion(found), "yellow" if needs_attention else "green")
