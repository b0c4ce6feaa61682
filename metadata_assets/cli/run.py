"""`check`, `run` and `verify`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from metadata_assets.cli import checks, options, output, report, several
from metadata_assets.cli.options import End, RecipeFile, ReportFile, Start, Verbose
from metadata_assets.cli.startup import gc_paused
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.report import Finding
from metadata_assets.core.redaction import redact_all
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.options import RunOptions

if TYPE_CHECKING:
    from metadata_assets.core.model.results import Kind, RunReport
    from metadata_assets.recipe.loader import Pipeline
    from metadata_assets.recipe.members import Member

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def check(
    recipe: RecipeFile,
    notify: Annotated[
        bool, typer.Option("--notify", help="Also send a test message to each recipient.")
    ] = False,
) -> None:
    """Test a recipe and each of its connections. Nothing is written."""
    from metadata_assets.engine.check import findings
    from metadata_assets.recipe.loader import load

    if not (pipelines := several.of(recipe)):
        raise typer.Exit(int(bool(_show(findings(load(recipe), notifies=notify)))))

    def one(member: "Member") -> several.Result:
        failures = _show(findings(load(member), notifies=notify))
        return several.Result("failed" if failures else "ok", not failures, "".join(failures[:1]))

    for file in pipelines.data_files:
        output.say(f"Passed over as data: {file}")
    raise typer.Exit(int(not all(result.is_good for result in pipelines.each(one))))


def _show(findings: Iterable[Finding]) -> list[str]:
    """Prints each finding as it is made, and returns the failures."""
    failures = []
    for finding in findings:
        text = f"{finding.subject}: {finding.message}"
        output.say(f"{finding.status:8}{text}", _COLOURS[finding.status])
        if finding.status == "failed":
            failures.append(text)
    return failures


def _test_source(recipe: RecipeAddress, report_to: Path | None) -> NoReturn:
    """The report has the official client's layout."""
    from metadata_assets.engine.check import of_source
    from metadata_assets.recipe.loader import load

    failures = _show(of_source(load(recipe, needs_sink=False)))
    result = {"capable": not failures, "failure_reason": "\n".join(failures) or None}
    if report_to:
        with report.writing(report_to) as file:
            output.stream_json(redact_all({"basic_connectivity": result}), file)
    raise typer.Exit(int(bool(failures)))


def _preview(pipeline: "Pipeline", force: bool) -> "RunReport":
    """It is no Dagster run, since that would make its assets fresh and start those after it."""
    from metadata_assets.engine.context import opened
    from metadata_assets.engine.run import Run

    with opened(pipeline) as context, checks.kept_true(context):
        context.force = force
        return report.executed(Run.copy(context))


def run(
    recipe: RecipeFile,
    start: Start = None,
    end: End = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Read and count. Send and save nothing.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Apply held removals, and pass `orchestration.max_change_percent`."
        ),
    ] = False,
    report_to: ReportFile = None,
    verbose: Verbose = False,
    is_preview: Annotated[
        bool,
        typer.Option(
            "--preview", help="Deliver only each asset's first records. Move no checkpoint."
        ),
    ] = False,
    preview_workunits: Annotated[
        int, typer.Option(min=1, metavar="NUMBER", help="How many records a preview takes.")
    ] = 10,
    strict_warnings: Annotated[bool, typer.Option(help="Fail a run that has a warning.")] = False,
    test_source_connection: Annotated[
        bool,
        typer.Option("--test-source-connection", help="Only test the source, as `check` does."),
    ] = False,
    no_default_report: Annotated[
        bool, typer.Option("--no-default-report", help="Keep the run off DataHub's Ingestion page.")
    ] = False,
    no_progress: Annotated[
        bool, typer.Option("--no-progress", "--no-spinner", help="Show no progress.")
    ] = False,
) -> None:
    """Deliver what is new since the last run, or all that lies in a window."""
    if str(report_to) == "datahub":  # The official client's name for the Ingestion page.
        report_to = None
    if test_source_connection:
        _test_source(recipe, report_to)
    if no_progress:
        output.hide_progress()
    asked = RunOptions(
        preview_workunits if is_preview else None, strict_warnings, not no_default_report
    )

    def work(pipeline: "Pipeline") -> "RunReport":
        if is_preview and (start or end):
            raise UsageError("A preview cannot fill a window. Leave out --from and --to.")
        pipeline = pipeline.with_options(asked)
        window = options.window_of(pipeline, start, end)
        if dry_run:
            from metadata_assets.engine.context import opened
            from metadata_assets.engine.dry_run import preview

            with opened(pipeline) as context:
                return preview(context, window)
        if is_preview:
            return _preview(pipeline, force)
        with gc_paused():
            from metadata_assets.orchestration.launch import materialize

        lock = folder_run.lock_name if pipelines else None
        return materialize(pipeline, window, force=force, folder_lock=lock)

    kind: Kind = "backfill" if start else "run"
    try:
        pipelines = several.of(recipe) if dry_run else _pipelines_to_run(recipe)
        if force and pipelines and len(pipelines.members) > 1 and not recipe.select:
            raise UsageError(
                "--force would lift the limits on removals for every pipeline here. "
                "Name those that you mean with --select."
            )
    except UsageError as error:  # It goes into the report, in the place of an earlier run's.
        report.refuse(recipe, kind, error, report_to)
    if pipelines:
        from metadata_assets.engine.folder_run import FolderRun

        with FolderRun() as folder_run:
            report.perform_each(pipelines, kind, work, report_to, verbose, notifies=not dry_run)
    report.perform(recipe, kind, work, report_to, verbose, notifies=not dry_run)


def _pipelines_to_run(recipe: RecipeAddress) -> several.Several | None:
    try:
        return several.of(recipe)
    except UsageError as error:
        from metadata_assets.engine.notify import tell_refusal

        tell_refusal(recipe, error)
        raise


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
