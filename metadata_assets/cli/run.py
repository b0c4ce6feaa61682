"""`check`, `run` and `verify`."""

from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.cli import options, output, report
from metadata_assets.cli.options import End, RecipeFile, ReportFile, Start, Verbose
from metadata_assets.cli.startup import gc_paused

if TYPE_CHECKING:
    from metadata_assets.core.model.results import Window
    from metadata_assets.recipe.loader import Pipeline

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def check(recipe: RecipeFile) -> None:
    """Test a recipe and each of its connections. Nothing is written."""
    from metadata_assets.engine.check import findings
    from metadata_assets.recipe.loader import load
    from metadata_assets.sinks import target as targets

    pipeline, failed = load(recipe), False
    for finding in chain(findings(pipeline), targets.check(pipeline)):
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
        typer.Option("--force", help="Allow more changes than `orchestration.max_change_percent`."),
    ] = False,
    report_to: ReportFile = None,
    verbose: Verbose = False,
) -> None:
    """Deliver what is new since the last run, or all that lies in a window."""
    pipeline, window = _load(recipe, start, end)
    if pipeline.recipe.verification.after_run and not dry_run:
        _refuse_unless_verifiable(pipeline)
    report.reserve(report_to)
    if dry_run:
        from metadata_assets.engine.changes.dry_run import preview

        result = preview(pipeline, window)
    else:
        with gc_paused():
            from metadata_assets.orchestration.launch import materialize

        result = materialize(pipeline, window, force=force)
    report.conclude(result, pipeline, report_to, verbose)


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
            "--force", help="Allow more deletions than `verification.max_delete_percent`."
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
    with gc_paused():
        from metadata_assets.orchestration import launch

    pipeline, window = _load(recipe, start, end)
    _refuse_unless_verifiable(pipeline)
    report.reserve(report_to)
    result = launch.verify(pipeline, window, exact=exact, repair=repair, force=force)
    report.conclude(result, pipeline, report_to, verbose)


@gc_paused()
def _load(
    recipe: Path, start: datetime | None, end: datetime | None
) -> tuple["Pipeline", "Window | None"]:
    from metadata_assets.recipe.loader import load

    pipeline = load(recipe)
    return pipeline, options.window_of(pipeline, start, end)


def _refuse_unless_verifiable(pipeline: "Pipeline") -> None:
    from metadata_assets.engine.verify.step import refuse_unless_verifiable

    refuse_unless_verifiable(pipeline)
