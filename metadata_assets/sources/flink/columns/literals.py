"""Finds the string literals in the planner's text, which does not escape their apostrophes."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Optional

MAX_READINGS = 8

_INFIX = r" (?:AND|OR|[-+*/%<>=|]+) "
_BEFORE = re.compile(rf"(?:\A|[(\[{{=X]|, |\.\.|_UTF-16LE|_UTF-8|{_INFIX})\Z")
_AFTER = re.compile(rf"\Z|[,)\]}};]|:[A-Z]|\.\.| (?:AS|IS) |{_INFIX}")
_WINDOW_REFERENCE = r"\('w\$\)"


class _Pairing(NamedTuple):
    """The apostrophes that open and close literals so far, as a linked list."""

    last: int
    earlier: Optional["_Pairing"]
    skipped: int
    """How many apostrophes it leaves inside literals."""


def readings(text: str, names: Iterable[str]) -> list[dict[int, int]]:
    """Finds the ways to pair the apostrophes that leave the fewest of them inside literals.

    Each maps a literal's start to its end. A literal starts where an operand can start, and ends
    where one can end. The list is empty if there is no way, or if there are too many.
    """
    ignored = [_WINDOW_REFERENCE, *(re.escape(name) for name in names if "'" in name)]
    marks = [m.start() for m in re.finditer("|".join([*ignored, "'"]), text) if m[0] == "'"]
    outside, inside = [_Pairing(-1, None, 0)], list[_Pairing]()
    for mark in marks:
        opens = _BEFORE.search(text, max(mark - 10, 0), mark)
        closes = _AFTER.match(text, mark + 1)
        opened = [_Pairing(mark, way, way.skipped) for way in outside if opens]
        outside = [_Pairing(mark, way, way.skipped) for way in inside if closes]
        inside = opened + [way._replace(skipped=way.skipped + 1) for way in inside]
        fewest = min((way.skipped for way in inside), default=0)
        inside = [way for way in inside if way.skipped == fewest][: MAX_READINGS + 1]
    return [] if len(outside) > MAX_READINGS else [_spans(way) for way in outside]


def _spans(way: _Pairing) -> dict[int, int]:
    marks = []
    while way.earlier:
        marks.append(way.last)
        way = way.earlier
    return {start: end + 1 for end, start in zip(marks[::2], marks[1::2], strict=True)}
