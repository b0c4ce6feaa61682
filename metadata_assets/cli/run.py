"""`check`, `run` and `verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.cli import options, output, report
from metadata_assets.cli.options import End, RecipeFile, ReportFile, Start, Verbose
from metadata_assets.cli.startup import gc_paused

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport
    from metadata_assets.recipe.loader import Pipeline

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def check(recipe: RecipeFile) -> None:
    """Test a recipe and each of its connections. Nothing is written."""
    from metadata_assets.engine.check import findings
    from metadata_assets.recipe.loader import load

    pipeline, failed = load(recipe), False
    for finding in findings(pipeline):
        failed |= finding.status == "failed"
        line = f"{finding.status:8}{finding.subject}: {finding.message}"
        output.say(line, _COLOURS[finding.status])
    raise typer.Exit(int(failed))


def run(
    recipe: RecipeFile,
    start: Start = None,
    end: End = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read and count. Send and save nothing.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Apply held removals, and pass `orchestration.max_change_percent`."
        ),
    ] = False,
    report_to: ReportFile = None,
    verbose: Verbose = False,
) -> None:
    """Deliver what is new since the last run, or all that lies in a window."""

    def work(pipeline: "Pipeline") -> "RunReport":
        window = options.window_of(pipeline, start, end)
        if dry_run:
            from metadata_assets.engine.context import opened
            from metadata_assets.engine.dry_run import preview

            with opened(pipeline) as context:
                return preview(context, window)
        with gc_paused():
            from metadata_assets.orchestration.launch import materialize

        return materialize(pipeline, window, force=force)

    report.perform(recipe, "backfill" if start else "run", work, report_to, verbose)


def verify(
    recipe: RecipeFile,
    start: Start = None,
    end: End = None,
    exact: Annotated[
        bool,
        typer.Option(
            "--exact", help="Also fail on what only the target has, and on gaps in the proof."
        ),
    ] = False,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair",
            help="Resend what is missing or different. If exact, delete what the source lacks.",
        ),
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Delete past the limit, and the target's own users, groups and policies.",
        ),
    ] = False,
    report_to: Annotated[
        Path | None,
        typer.Option(
            "--report-to",
            metavar="FILE",
            help="Write the report as JSON, or as a page if FILE ends in .html.",
        ),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Compare the target with the source: all of it, or a window."""

    def work(pipeline: "Pipeline") -> "RunReport":
        window = options.window_of(pipeline, start, end)
        with gc_paused():
            from metadata_assets.orchestration import launch

        return launch.verify(pipeline, window, exact=exact, repair=repair, force=force)

    report.perform(recipe, "repair" if repair else "verify", work, report_to, verbose)
