"""What the command line prints. Nothing is wrapped or cut, so a URN can be piped and copied."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import typer

from metadata_assets.core import printable
from metadata_assets.core.model.report import DEAD_LETTERS, VERIFIED
from metadata_assets.core.redaction import redact

_ERASE_LINE = "\r\x1b[K"
_STACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)*", re.MULTILINE)


def say(text: str = "", colour: str | None = None, *, error: bool = False) -> None:
    """Secrets are masked. Metadata may hold terminal escapes, which are shown and not obeyed."""
    if sys.stderr.isatty():
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
    visible = printable.lines(redact(text))
    typer.secho(visible, fg=None if os.environ.get("NO_COLOR") else colour, err=error)


def table(
    rows: Sequence[Sequence[str]], colours: Sequence[str | None], *, error: bool = False
) -> None:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row, colour in zip(rows, colours, strict=True):
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        say("  ".join(cells).rstrip(), colour, error=error)


def as_json(document: Any) -> None:
    """Prints it in UTF-8, whatever the terminal's encoding."""
    typer.echo(printable.indented(document).encode())


def stream_json(document: Any, file: TextIO) -> None:
    """An iterator in the document is written as an array, and never held in memory."""
    import simplejson

    simplejson.dump(document, file, indent=2, iterable_as_array=True, allow_nan=True)
    file.write("\n")


class _Terminal(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.verbose = False
        self.shows_progress = True
        self.warned = set[str]()

    def _is_left_out(self, record: logging.LogRecord) -> bool:
        if getattr(record, "from_connector", False):
            return record.levelno < logging.WARNING and not self.verbose
        if record.name.endswith(".progress"):
            return not self.shows_progress
        if not (problem := getattr(record, "problem", None)):
            return False
        if problem.severity == "failure":
            return problem.check in (VERIFIED, DEAD_LETTERS)  # The summary gives these.
        repeated = record.getMessage() in self.warned  # Each step has the recipe's warnings.
        self.warned.add(record.getMessage())
        return repeated

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_left_out(record):
            return
        message = redact(record.getMessage())
        if getattr(record, "from_connector", False) and not self.verbose:
            message = _STACK.sub("", message)
        if not record.name.endswith(".progress"):
            label = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
            colour = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno)
            say(label + message, colour, error=True)
        elif sys.stderr.isatty():
            line = message[: shutil.get_terminal_size().columns - 1]
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
        elif record.levelno >= logging.INFO:
            say(message, error=True)


_terminal = _Terminal()


def begin_run() -> None:
    """A step's warning is shown once in each run."""
    _terminal.warned.clear()


def show_connector_log(verbose: bool) -> bool:
    """Turns the connector's log on, as the callback of `--verbose`."""
    _terminal.verbose |= verbose
    return verbose


def hide_progress() -> None:
    _terminal.shows_progress = False


@contextmanager
def showing_log(debug: bool) -> Iterator[None]:
    log = logging.getLogger("metadata_assets")
    _terminal.verbose, _terminal.shows_progress = debug, True
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    log.getChild("progress").setLevel(logging.DEBUG)
    log.addHandler(_terminal)
    log.propagate = False
    begin_run()
    try:
        yield
    finally:
        log.removeHandler(_terminal)
        log.propagate = True
