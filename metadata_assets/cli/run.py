"""`check` and `run`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from metadata_assets.cli import options, output
from metadata_assets.cli.options import End, RecipeFile, ReportFile, Start
from metadata_assets.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.recipe.loader import Pipeline
    from metadata_assets.sources.base import Window

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def check(recipe: RecipeFile) -> None:
    """Test a recipe and each of its connections. Nothing is written."""
    from metadata_assets.delivery.check import findings
    from metadata_assets.recipe.loader import load

    failed = False
    for finding in findings(load(recipe)):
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
    report_to: ReportFile = None,
) -> None:
    """Deliver what is new since the last run, or all that lies in a window."""
    from metadata_assets.recipe.loader import load

    pipeline, window = load(recipe), options.window(start, end)
    if window and not any(stream.windowed for stream in pipeline.streams):
        raise UsageError(f"{recipe} reads nothing that has a time. Leave out --from and --to.")
    output.reserve(report_to)
    report = _rehearse(pipeline, window) if dry_run else _materialize(pipeline, window)
    output.save(report, report_to)
    output.run_report(report, error=pipeline.recipe.sink.type == "console")
    raise typer.Exit(int(report["outcome"] != "succeeded"))


def _rehearse(pipeline: "Pipeline", window: "Window | None") -> dict[str, Any]:
    from metadata_assets.delivery.rehearsal import rehearse

    return rehearse(pipeline, window)


def _materialize(pipeline: "Pipeline", window: "Window | None") -> dict[str, Any]:
    from metadata_assets.orchestration.launch import materialize

    return materialize(pipeline, window)
