"""The catalog's answers as tables for people."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from metadata_assets.catalog import names
from metadata_assets.catalog.browse import Entry
from metadata_assets.catalog.entities import Summary, time_text
from metadata_assets.catalog.history import Change
from metadata_assets.catalog.lineage import Edge
from metadata_assets.catalog.search import Results
from metadata_assets.core import printable
from metadata_assets.core.config.base import suggest
from metadata_assets.core.model.differences import brief
from metadata_assets.core.model.impact import Dependent


def note(message: str) -> None:
    sys.stdout.flush()
    print(printable.line(message), file=sys.stderr)


def note_unknown(kind: str, asked: Iterable[str], present: Collection[str]) -> None:
    """Points out each name that does not exist, since a typo may be why an answer is empty."""
    for name in asked:
        if present and name not in present:
            note(f"There is no {kind} `{name}`. {suggest(name, present)}")


def results(found: Results) -> None:
    rows = [
        (_marked_name(hit), hit.type, hit.platform, hit.env, ", ".join(hit.matched[:2]), hit.urn)
        for hit in found.hits
    ]
    _table(("Name", "Type", "Platform", "Env", "Found in", "URN"), rows, "Nothing matches.")
    if found.total > len(rows):
        note(f"{len(rows)} of {found.total:,} matches. Raise --limit for more.")


def _marked_name(entity: Summary) -> str:
    mark = " (removed)" if entity.removed else " (deprecated)" if entity.deprecated else ""
    return ".".join(filter(None, (entity.table, entity.name))) + mark


def entries(found: Iterable[Entry]) -> None:
    rows = [
        (e.name if e.path == e.urn else e.path, e.type, e.children or None, e.urn) for e in found
    ]
    _table(("Path", "Type", "Holds", "URN"), rows, "The catalog is empty.")


def edges(found: Iterable[Edge], about: Mapping[str, Summary]) -> None:
    def name(urn: str | None, column: str | None = None) -> str:
        return ".".join(filter(None, (urn and about[urn].name, column)))

    rows = [
        (
            *(edge.direction, edge.depth, name(*edge.far_end), about[edge.far_end.urn].platform),
            *(name(*edge.near_end), name(edge.via), edge.operation, edge.far_end.urn),
        )
        for edge in found
    ]
    headers = ("Direction", "Depth", "Name", "Platform", "Reached from", "Through", "Operation")
    _table((*headers, "URN"), rows, "No lineage is known.")


def dependents(found: Sequence[Dependent]) -> None:
    rows = [
        (
            *(it.name, it.type, names.describe(it.urn).platform, it.distance),
            *("may depend" if it.may_depend else "depends", ", ".join(it.columns)),
            *(", ".join(it.owners), it.urn),
        )
        for it in found
    ]
    headers = ("Name", "Type", "Platform", "Distance", "Impact", "Columns", "Owners", "URN")
    _table(headers, rows, "Nothing is known to depend on it.")
    if any(it.may_depend for it in found):
        note("`may depend` means that a step on the way has no column lineage.")


def changes(found: Iterable[Change]) -> None:
    rows = [
        (
            *(time_text(c.time), c.aspect, c.version, c.run_id, c.actor),
            *((time_text(c.loaded_time), c.loaded_run_id) if c.was_loaded_later else (None, None)),
            _sentence(c),
        )
        for c in found
    ]
    headers = ("Time (UTC)", "Aspect", "Version", "Run", "By", "Loaded (UTC)", "Loaded by run")
    _table((*headers, "Change"), rows, "No versions match.")


def _sentence(change: Change) -> str:
    before, after = brief(change.before, change.after, change.path)
    detail = f"{before} -> {after}" if before and after else before or after
    return f"{change.change} {change.path}{': ' if detail else ''}{detail}".strip()


def _table(headers: Sequence[str], rows: Sequence[Sequence[Any]], if_empty: str) -> None:
    """Prints the columns that are not empty. Nothing is cut or wrapped, so URNs can be copied."""
    if not rows:
        note(if_empty)
        return
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    columns = [column for column in zip(headers, *cells, strict=True) if any(column[1:])]
    heading, *lines = ("  ".join(row).rstrip() for row in zip(*map(_padded, columns), strict=True))
    Console(soft_wrap=True).print(Text(heading, style="bold"))
    print("\n".join(lines))


def _padded(column: Sequence[str]) -> list[str]:
    """Makes the cells printable and of one width. Each distinct one is measured once."""
    shown = {cell: printable.line(cell) for cell in set(column)}
    sizes = {cell: len(text) if text.isascii() else cell_len(text) for cell, text in shown.items()}
    width = max(sizes.values())
    return [shown[cell] + " " * (width - sizes[cell]) for cell in column]
