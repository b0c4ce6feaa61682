"""Prints a run's report, and saves it for `--report-to`."""

import json
import logging
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import typer

from metadata_assets.cli import output, several, summary
from metadata_assets.cli.startup import gc_paused
from metadata_assets.core import private
from metadata_assets.core.errors import Error, UsageError
from metadata_assets.recipe.address import RecipeAddress

if TYPE_CHECKING:
    from metadata_assets.core.model.results import Kind, RunReport
    from metadata_assets.engine.run import Run
    from metadata_assets.recipe.loader import Pipeline
    from metadata_assets.recipe.members import Member

_IN_SENTENCES = {"findings", "gaps", "not_compared", "open_with", "summary"}


def perform(
    recipe: RecipeAddress,
    kind: "Kind",
    work: Callable[["Pipeline"], "RunReport"],
    path: Path | None,
    verbose: bool,
    notifies: bool = False,
) -> NoReturn:
    """Does a command's run, and exits with its code. `path` never holds an earlier run's report.

    With `notifies`, the recipients are told if the recipe cannot be loaded.
    """

    def keep(report: "RunReport", is_last: bool) -> None:
        _save(report, path if is_last or not _is_pipe(path) else None)

    raise typer.Exit(
        _performed(recipe, recipe.path.stem, kind, work, keep, verbose, notifies).exit_code
    )


def perform_each(
    pipelines: several.Several,
    kind: "Kind",
    work: Callable[["Pipeline"], "RunReport"],
    path: Path | None,
    verbose: bool,
    notifies: bool = False,
) -> NoReturn:
    """`path` gets a list, with the report of each pipeline that was begun."""
    reports = dict["Member", "RunReport"]()

    def one(member: "Member") -> several.Result:
        def keep(report: "RunReport", is_last: bool) -> None:
            reports[member] = report
            _save(list(reports.values()), None if _is_pipe(path) else path)

        report = _performed(member, member.name, kind, work, keep, verbose, notifies)
        errors = [step.error for step in report.steps.values() if step.error]
        if any(error.kind == "stopped" for error in errors):
            raise typer.Exit(1)
        causes = [it.message for it in errors] + [
            t for it in report.steps.values() for t in it.failures
        ]
        return several.Result(report.outcome, not report.exit_code, "".join(causes[:1]))

    _save([], None if _is_pipe(path) else path)
    try:
        results = pipelines.each(one, skips=True)
    finally:
        _save(list(reports.values()), path)
    raise typer.Exit(int(not all(result.is_good for result in results)))


def refuse(recipe: RecipeAddress, kind: "Kind", error: UsageError, path: Path | None) -> NoReturn:
    """Raises the error, and saves it as the report of a run that could not begin."""
    from metadata_assets.core.model.results import RunReport, StepError, StepReport

    start = {"start": StepReport(kind, "failed", error=StepError.of(error))}
    report = RunReport(recipe.path.stem, "", kind, datetime.now(UTC), start, {})
    _save([report] if recipe.path.is_dir() else report, path)
    raise error


def _is_pipe(path: Path | None) -> bool:
    """A pipe cannot be overwritten, and takes only the last report."""
    return bool(path and (path.is_fifo() or path.is_char_device()))


def _performed(
    recipe: "RecipeAddress | Member",
    name: str,
    kind: "Kind",
    work: Callable[["Pipeline"], "RunReport"],
    keep: Callable[["RunReport", bool], None],
    verbose: bool,
    notifies: bool,
) -> "RunReport":
    """Does a run and prints its report.

    From the start, `keep` is given each state of the report, and whether it is the last.
    """
    with gc_paused():
        from metadata_assets.core.model.results import RunReport, StepError, StepReport
        from metadata_assets.engine.notify import load_to_run
        from metadata_assets.recipe.loader import load

    start = {"start": StepReport(kind, "unfinished")}
    begun = RunReport(name, "", kind, datetime.now(UTC), start, {})
    keep(begun, False)
    try:
        with gc_paused():
            pipeline = load_to_run(recipe, is_noted=kind == "run") if notifies else load(recipe)
        keep(begun := replace(begun, pipeline=pipeline.name, recipe=pipeline.redacted), False)
        report = work(pipeline)
    except BaseException as error:
        start["start"] = StepReport(kind, "failed", error=StepError.of(error))
        keep(begun, True)
        raise
    keep(report, True)
    prints_records = pipeline.target.type == "console" and report.kind in ("run", "backfill")
    show(of_run(report, pipeline, verbose), error=prints_records)
    return report


def executed(run: "Run") -> "RunReport":
    """An error that a step's report holds is not raised, so that the report is still shown."""
    try:
        return run.execute_all()
    except Error:
        if (report := run.report()).outcome != "failed":
            raise
        logging.getLogger("metadata_assets").debug("%s", traceback.format_exc())
        return report


def of_run(
    report: "RunReport", pipeline: "Pipeline", verbose: bool, *, next_steps: bool = True
) -> Iterator[summary.Line]:
    """Gives the lines for a run that has just ended."""
    seconds = (datetime.now(UTC) - report.stop_time).total_seconds()
    if report.kind == "undo":  # It began before its question was answered.
        seconds = sum(step.timing.seconds for step in report.steps.values() if step.timing)
    yield from figures(report) if verbose else ()
    yield from summary.of_run(report, pipeline, seconds, next_steps=next_steps)


def show(lines: Iterable[summary.Line], *, error: bool = False) -> None:
    for line in lines:
        output.say(line.text, line.colour, error=error or line.error)


def figures(report: "RunReport") -> Iterator[summary.Line]:
    """Gives each step with all its figures, for `--verbose`."""
    for name, step in report.steps.items():
        took = f" in {step.timing.seconds:.1f} s" if step.timing else ""
        yield summary.Line(f"{name}: {step.outcome}{took}", summary.colour_of(step.outcome))
        shown = {name: it for name, it in step.figures.items() if name not in _IN_SENTENCES}
        yield from map(summary.Line, _indented(shown))


def _indented(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from [f"  {name}:"] if value else []
            yield from (f"  {line}" for line in _indented(value))
        elif type(value) in (int, float):
            yield f"  {name}: {value:,}"
        elif value != []:
            yield f"  {name}: {value if isinstance(value, str) else json.dumps(value)}"


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Opens the file of `--report-to`."""
    try:
        private.make_folder(path.parent)
        with open(
            path, "w", encoding="utf-8", errors="backslashreplace", opener=private.opener
        ) as file:
            yield file
    except OSError as error:
        raise UsageError(f"--report-to: cannot write {path}: {error.strerror}.") from None


def _save(report: "RunReport | list[RunReport]", path: Path | None) -> None:
    if not path:
        return
    with writing(path) as file:
        if isinstance(report, list):
            output.stream_json([it.to_json() for it in report], file)
        elif path.suffix.lower() in (".html", ".htm") and (
            verification := next((it for it in report.steps.values() if it.verifies), None)
        ):
            from metadata_assets.engine.verify.page import render

            file.write(render(report, verification))
        else:
            _write_json(report, file)


def _write_json(report: "RunReport", file: TextIO) -> None:
    """All of a verification's findings are streamed in from their file."""
    document = report.to_json()
    with ExitStack() as opened:
        for name, step in report.steps.items():
            if step.verification and (findings := step.verification.findings_file):
                lines = opened.enter_context(Path(findings).open())
                document["steps"][name]["source"]["findings"] = map(json.loads, lines)
        output.stream_json(document, file)
