"""Prints a run's report, and saves it for `--report-to`."""

import json
import logging
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from metadata_assets.cli import output, summary
from metadata_assets.core.errors import Error, UsageError

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport
    from metadata_assets.engine.context import Run
    from metadata_assets.recipe.loader import Pipeline

_IN_SENTENCES = {"conclusion", "findings", "gaps", "not_compared", "open_with", "summary"}


def reserve(path: Path | None) -> None:
    """Find out before the run, not after it, that its report cannot be written."""
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")
    except OSError as error:
        raise UsageError(f"--report-to: cannot write {path}: {error.strerror}.") from None


@contextmanager
def keeping_error(run: "Run") -> Iterator[None]:
    """An error that a step's report holds is not raised, so that the report is still shown."""
    try:
        yield
    except Error:
        if not any(step.error for step in run.report().steps.values()):
            raise
        logging.getLogger("metadata_assets").debug("%s", traceback.format_exc())


def conclude(
    report: "RunReport", pipeline: "Pipeline", path: Path | None, verbose: bool
) -> NoReturn:
    """Save and print a run's report, and exit with its code."""
    if path and path.suffix.lower() in (".html", ".htm") and "verification" in report.steps:
        from metadata_assets.engine.verify.page import render

        path.write_text(render(report), "utf-8", errors="backslashreplace")
    elif path:
        _save(report, path)
    prints_records = pipeline.recipe.sink.type == "console" and report.kind in ("run", "backfill")
    show(of_run(report, pipeline, verbose), error=prints_records)
    raise typer.Exit(report.exit_code)


def of_run(
    report: "RunReport", pipeline: "Pipeline", verbose: bool, *, next_steps: bool = True
) -> Iterator[summary.Line]:
    """For a run that has just ended."""
    seconds = (datetime.now(UTC) - report.stop_time).total_seconds()
    if report.kind == "undo":  # It began before its question was answered.
        seconds = sum(step.timing.seconds for step in report.steps.values() if step.timing)
    yield from figures(report) if verbose else ()
    yield from summary.of_run(report, pipeline, seconds, next_steps=next_steps)


def show(lines: Iterable[summary.Line], *, error: bool = False) -> None:
    for line in lines:
        output.say(line.text, line.colour, error=error or line.error)


def figures(report: "RunReport") -> Iterator[summary.Line]:
    """Each step with all its figures, for `--verbose`."""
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


def _save(report: "RunReport", path: Path) -> None:
    """All of a verification's findings are streamed in from their file."""
    document = report.to_json()
    with path.open("w") as file, ExitStack() as opened:
        for step in document["steps"].values():
            if findings := step["source"].get("findings_file"):
                lines = opened.enter_context(Path(findings).open())
                step["source"]["findings"] = map(json.loads, lines)
        output.stream_json(document, file)
