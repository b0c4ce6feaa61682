"""The grammar of the text in which Flink describes a chain of operators."""

import html
import re
from typing import NamedTuple

from metadata_assets.core.redaction import mask_credentials
from metadata_assets.sources.flink.snapshot import Operator
from metadata_assets.sources.flink.tables.connectors import naming_options

MAX_DEPTH = 1000

_BRANCH = re.compile(r"((?:[ :]  )*+)[+:]- ")
_NUMBERED = re.compile(r"\[(\d{1,9})\]:")
_SINK_NUMBER = re.compile(r"\[(\d{1,9})\]: ")
_KIND = re.compile(r"([A-Za-z]\w*)(?:\([\w#]+=|\[\w+\(|\(\)$)")
_VALUE_END = re.compile(r"\], [\w#]+=|\]\)(?:: [\w ]+)?$")
_NEXT_OPERATOR = re.compile(r"\]\) -> \(?(?:\[\d+\]:|[^\s\[]+\[\d+\]: )")
_CASCADE = re.compile(r" -> \(?|, |[()\[\]]")


class PlanError(ValueError):
    """The plan is not one that we can read. The message never quotes it."""


class Line(NamedTuple):
    text: str
    parent: int | None
    """The position of its parent line in the tree."""


def chain(description: str) -> list[Line]:
    """Parses the operators of one vertex, in either `pipeline.vertex-description-mode`."""
    if "<br/>" in description:
        rows = description.removesuffix("<br/>").split("<br/>")
        return tree([html.unescape(row) for row in rows])
    return _cascade(html.unescape(description))


def tree(rows: list[str]) -> list[Line]:
    pieces: list[tuple[list[str], int | None]] = [([rows[0]], None)]
    path = [0]
    for row in rows[1:]:
        branch = _BRANCH.match(row)
        depth = len(branch[1]) // 3 + 1 if branch else 0
        if not branch or depth > len(path):  # A line end inside a literal or a name.
            pieces[-1][0].append(row)
            continue
        if depth > MAX_DEPTH:
            raise PlanError(f"a chain is longer than {MAX_DEPTH} operators")
        path[depth:] = [len(pieces)]
        pieces.append(([row[branch.end() :]], path[depth - 1]))
    return [Line("\n".join(texts), parent) for texts, parent in pieces]


def _cascade(text: str) -> list[Line]:
    """Reads `a -> (b -> c, d)`."""
    lines: list[Line] = []
    forks: list[int] = []
    parent: int | None = None
    start = depth = 0
    for mark in _CASCADE.finditer(text):
        sign = mark[0]
        if _NEXT_OPERATOR.match(text, max(mark.start() - 2, 0)):
            depth = 0  # A literal may have left a bracket open.
        if depth or not (sign.startswith(" -> ") or (forks and sign in (", ", ")"))):
            depth = max(depth + (sign[-1] in "([") - (sign in ")]"), 0)
            continue
        if mark.start() > start:
            lines.append(Line(text[start : mark.start()].rstrip(), parent))
        start = mark.end()
        if sign == ")":
            forks.pop()
        elif sign == ", ":
            parent = forks[-1]
        elif lines:
            parent = len(lines) - 1
            if sign.endswith("("):
                forks.append(parent)
    return [*lines, Line(text[start:], parent)] if text[start:] or not lines else lines


def operator(line: str, vertex: str) -> Operator:
    """Parses a line into an operator without feeds. Credentials in its text are masked."""
    hints: dict[str, str] = {}
    if (start := line.find(", hints=[[")) >= 0:
        # A value may hold any character, so all up to the last bracket counts as a hint.
        end = line.rfind("]]") + 2
        end = end if end > start else len(line)
        hints = _options(line[start:end])
        line = line[:start] + line[end:]
    number = _NUMBERED.match(line) or _SINK_NUMBER.search(line)
    line = _NUMBERED.sub("", line, 1) if _NUMBERED.match(line) else line
    if kind_of(line):
        pieces = line.split("'")
        pieces[1::2] = map(mask_credentials, pieces[1::2])
        line = "'".join(pieces)
    else:
        line = mask_credentials(line)
    return Operator(line, vertex, int(number[1]) if number else None, hints=hints)


def _options(hints: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for hint in hints.split("[OPTIONS ")[1:]:
        body = hint.partition("options:{")[2].partition("}]")[0]
        _, *pairs = re.split(r"(?:^|, )([\w.-]+)=", body)
        options |= zip(pairs[::2], pairs[1::2], strict=True)
    return naming_options(options)


def kind_of(text: str) -> str:
    """Returns `Calc` for `Calc(select=[a])`, and "" for an operator without a description."""
    match = _KIND.match(text)
    return match[1] if match else ""


def attribute(text: str, key: str) -> str | None:
    """Finds the value of `key=[value]`. Names are not quoted, so brackets cannot be counted."""
    start = re.search(rf"(?:\(|, ){re.escape(key)}=\[", text)
    if not start:
        return None
    end = _VALUE_END.search(text, start.end())
    return text[start.end() : end.start() if end else None]
