"""What the command line prints. Nothing is wrapped or cut, so a URN can be piped and copied."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import typer

from metadata_assets.common import printable
from metadata_assets.common.errors import UsageError
from metadata_assets.common.redaction import redact

if TYPE_CHECKING:
    from metadata_assets.model.results import RunReport

_ERASE_LINE = "\r\x1b[K"
_COLOURS = {"succeeded": "green", "incomplete": "yellow", "unfinished": "yellow", "failed": "red"}
_ENTRIES_SHOWN = 10
_SIDES = ("source", "target")


def say(text: str = "", colour: str | None = None, *, error: bool = False) -> None:
    """Metadata may hold terminal escapes, which are shown and not obeyed."""
    if sys.stderr.isatty():
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
    visible = printable.lines(text)
    typer.secho(visible, fg=None if os.environ.get("NO_COLOR") else colour, err=error)


def as_json(document: Any) -> None:
    """In UTF-8, whatever the terminal's encoding."""
    typer.echo(printable.indented(document).encode())


def stream_json(document: Any, file: TextIO) -> None:
    """An iterator in the document is written as an array, and never held in memory."""
    import simplejson

    simplejson.dump(document, file, indent=2, iterable_as_array=True, allow_nan=True)
    file.write("\n")


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = redact(record.getMessage())
        if not record.name.endswith(".progress"):
            label = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
            colour = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno)
            say(label + message, colour, error=True)
        elif sys.stderr.isatty():
            line = message[: shutil.get_terminal_size().columns - 1]
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
        elif record.levelno >= logging.INFO:
            say(message, error=True)


@contextmanager
def showing_log(debug: bool) -> Iterator[None]:
    log, handler = logging.getLogger("metadata_assets"), _Terminal()
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    log.getChild("progress").setLevel(logging.DEBUG)
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


def run_report(report: "RunReport", *, error: bool = False) -> None:
    """Warnings and failures are not repeated: the log has shown them."""
    for name, step in report.steps.items():
        took = f" in {step.timing.seconds:.1f} s" if step.timing else ""
        say(f"{name}: {step.outcome}{took}", _COLOURS[step.outcome], error=error)
        for line in _figure_lines(step.figures):
            say(f"  {line}", error=error)
        for line in _finding_lines(step.source):
            say(f"  {line}", "yellow", error=error)
        if step.error:
            say(f"Error: {step.error.message}", "red", error=True)
    verdicts = [
        it.source["conclusion"] for it in report.steps.values() if "conclusion" in it.source
    ]
    if any(step.timing for step in report.steps.values()):  # A dry run is not kept.
        verdicts.append(f"The id of this {report.kind} is {report.run_id}.")
    if verdicts:
        say(" ".join(verdicts), _COLOURS[report.outcome], error=error)


def _figure_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    for name, value in figures.items():
        if isinstance(value, dict):
            entries = [(key, it) for key, it in value.items() if it and _is_plain(it)]
            yield from [f"{name}:"] if entries else []
            yield from (f"  {key}: {_shown(it)}" for key, it in entries[:_ENTRIES_SHOWN])
            if len(entries) > _ENTRIES_SHOWN:
                yield f"  and {len(entries) - _ENTRIES_SHOWN} more"
        elif _is_plain(value) and name not in ("summary", "conclusion"):
            yield f"{name}: {_shown(value)}"


def _finding_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    for aspect, counts in figures.get("by_aspect", {}).items():
        if set(counts) != {"matched"}:
            yield f"{aspect}: " + ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    for finding in figures.get("findings", ())[:_ENTRIES_SHOWN]:
        yield " ".join(finding[key] for key in ("kind", "aspect", "urn") if key in finding)
        yield from [f"  {finding['reason']}"] if "reason" in finding else []
        for field in finding.get("fields", ())[:3]:
            sides = (json.dumps(field[it]) if it in field else "nothing" for it in _SIDES)
            yield f"  {field['path']}: " + " at the source, ".join(sides) + " at the target"


def _is_plain(value: object) -> bool:
    return isinstance(value, int | float | str)


def _shown(value: float | str) -> str:
    return str(value) if isinstance(value, str | bool) else f"{value:,}"


def reserve(path: Path | None) -> None:
    """Find out before the run, not after it, that its report cannot be written."""
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")
    except OSError as error:
        raise UsageError(f"--report-to: cannot write {path}: {error.strerror}.") from None


def conclude(report: "RunReport", path: Path | None, *, error: bool = False) -> NoReturn:
    """Save and print a run's report, and exit with its code."""
    if path and path.suffix.lower() in (".html", ".htm") and "verification" in report.steps:
        from metadata_assets.verification.page import render

        path.write_text(render(report), "utf-8", errors="backslashreplace")
    elif path:
        _save(report, path)
    run_report(report, error=error)
    raise typer.Exit(report.exit_code)


def _save(report: "RunReport", path: Path) -> None:
    """All of a verification's findings are streamed in from their file."""
    document = report.to_json()
    with path.open("w") as file, ExitStack() as opened:
        for step in document["steps"].values():
            if findings := step["source"].get("findings_file"):
                lines = opened.enter_context(Path(findings).open())
                step["source"]["findings"] = map(json.loads, lines)
        stream_json(document, file)
