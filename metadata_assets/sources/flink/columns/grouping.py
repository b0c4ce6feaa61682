"""Traces GROUPING(), which the planner prints as a CASE on the id of the grouping set."""

import operator
import re
from collections.abc import Callable, Sequence

from metadata_assets.sources.flink.columns import rows
from metadata_assets.sources.flink.columns.expressions import Expression, Item
from metadata_assets.sources.flink.columns.rows import Field, GroupingKey, GroupingSets, Origins

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_RANGE = re.compile(r"([\[(])(-∞|\d+)[^.]*\.\.(\+∞|\d+)[^\])]*([\])])|(\d+)")


def of_expand(projections: Sequence[Sequence[Item]], fields: Sequence[Field]) -> list[Field]:
    """Returns an Expand's fields, with the grouping sets on the field that holds their ids."""
    columns = [[item.value.text for item in same] for same in zip(*projections, strict=True)]
    found = list(fields)
    for position, values in enumerate(columns):
        if not fields[position].origins and all(value.isdecimal() for value in values):
            ids = tuple(map(int, values))
            keys = []
            for field, texts in zip(fields, columns, strict=True):
                if null_in := [ids[i] for i, text in enumerate(texts) if text == "null"]:
                    keys.append(GroupingKey(field.origins, frozenset(null_in)))
            found[position] = fields[position]._replace(grouping=GroupingSets(ids, tuple(keys)))
    return found


def origins(value: Expression, sets: GroupingSets) -> Origins | None:
    """Finds the keys that an expression of the id depends on, or None if it cannot be evaluated."""
    try:
        results = {set_id: _evaluate(value, set_id) for set_id in sets.ids}
    except (ValueError, IndexError):
        return None

    def decide(keys: Sequence[GroupingKey]) -> bool:
        seen: dict[tuple[bool, ...], int] = {}
        return all(
            seen.setdefault(tuple(set_id in key.null_in for key in keys), result) == result
            for set_id, result in results.items()
        )

    needed = [key for key in sets.keys if not decide([k for k in sets.keys if k is not key])]
    found = rows.combined(key.origins for key in needed)
    return found if decide(needed) else found | rows.AMBIGUOUS


def _evaluate(value: Expression, set_id: int) -> int:
    if value.kind != "call":
        return set_id if value.kind == "name" else int(value.text.removesuffix("L"))
    if value.text == "SEARCH":
        return _in_ranges(_evaluate(value.arguments[0], set_id), value.arguments[1].text)
    results = [_evaluate(argument, set_id) for argument in value.arguments]
    if value.text == "CASE":
        branches = zip(results[::2], results[1::2], strict=False)
        return next((result for holds, result in branches if holds), results[-1])
    if value.text in _COMPARISONS:
        return _COMPARISONS[value.text](results[0], results[1])
    if value.text in ("AND", "OR"):
        return all(results) if value.text == "AND" else any(results)
    raise ValueError(value.text)


def _in_ranges(number: int, sarg: str) -> bool:
    """Tells whether the number is in a set such as `Sarg[0, [2..3], (5..+∞)]`."""
    for opens, low, high, closes, point in _RANGE.findall(sarg.removeprefix("Sarg[")):
        if point:
            if number == int(point):
                return True
            continue
        above = low == "-∞" or number >= int(low) + (opens == "(")
        if above and (high == "+∞" or number <= int(high) - (closes == ")")):
            return True
    return False
