"""Traces the columns that the planner replaced by a literal.

After `WHERE gate = 7`, it prints `gate` as `CAST(7 AS INTEGER)`, `gate + fare` as `(7 + fare)` and
`gate * 2` as `CAST(14 AS INTEGER)`. The CAST keeps the type nullable, as the column's was.
"""

import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal

from metadata_assets.sources.flink.columns import rows
from metadata_assets.sources.flink.columns.expressions import Expression
from metadata_assets.sources.flink.columns.rows import Constant, Field, Origins
from metadata_assets.sources.flink.tables.definitions import Table

MAYBE_FOLDED = rows.lost("a literal may stand for a column that a filter made constant")
HIDDEN = Constant(None, "", MAYBE_FOLDED)
"""The constant for a scan that may have pruned its partitions, and does not show it."""
_HIDDEN_OF = {
    kind: Constant(None, f"*{kind}", MAYBE_FOLDED) for kind in ("text", "number", "other")
}
"""The constants for a scan that may hide a filter on a column of that kind."""
_NUMBER_TYPE = re.compile(r"(?:TINY|SMALL|BIG)?INT(?:EGER)?\b|DEC|NUMERIC|FLOAT|DOUBLE", re.I)
TEXT_TYPE = re.compile(r"STRING|(?:VAR)?CHAR", re.I)
ROW_NUMBER = "$row_number"
"""The name of the constant 1 that an operator which keeps only the first row leaves."""
# After the first argument, a literal in these is taken as written: a position, pattern or format.
_WITH_SETTINGS = {"SUBSTR", "SUBSTRING", "REGEXP_EXTRACT", "SPLIT_INDEX", "ROUND", "DATE_FORMAT"}


def fixed_by(condition: Expression, origins: Callable[[Expression], Origins]) -> Iterator[Constant]:
    if condition.kind != "call":
        return
    if condition.text.upper() == "AND":
        for part in condition.arguments:
            yield from fixed_by(part, origins)
    elif condition.text == "IS NULL" and condition.arguments[0].kind == "name":
        yield Constant("null", condition.arguments[0].text, origins(condition))
    elif condition.text == "=" and len(condition.arguments) == 2:
        for column, other in (condition.arguments, condition.arguments[::-1]):
            literal = _without_casts(other)
            if literal.kind == "literal" and column.names():
                yield Constant(value_of(literal.text), _without_casts(column).text, origins(column))


def hidden_in(table: Table | None, used: Collection[str]) -> frozenset[Constant]:
    """Returns the constants that a JDBC table's filter may make, given the columns still `used`."""
    if not table or table.options.get("connector") != "jdbc":
        return frozenset()
    kinds = {
        "text" if TEXT_TYPE.match(c.type) else "number" if _NUMBER_TYPE.match(c.type) else "other"
        for c in table.columns
        if c.name not in used
    }
    return frozenset(_HIDDEN_OF[kind] for kind in (kinds if table.columns else _HIDDEN_OF))


def _kind_of(literal: str) -> str:
    return (
        "text"
        if "'" in literal
        else "number"
        if re.fullmatch(r"-?[\d.]+(?:E.*)?", literal)
        else "other"
    )


def value_of(literal: str) -> str:
    """Normalizes a literal, so that the ways to print one value compare equal."""
    try:
        return str(Decimal(literal.removesuffix("L")).normalize())
    except ArithmeticError:
        return literal.replace("''", "'").rstrip(" '") or "'"


def traced(field: Field, value: Expression, constants: Collection[Constant]) -> Field:
    """Returns the field with the origins that the literals in its expression stand for."""
    if not constants:
        return field
    core = _without_casts(value)
    literals = set(_literals(value))
    matching = [constant for constant in constants if constant.value in literals]
    filtered = [constant for constant in constants if constant.name != ROW_NUMBER]
    if core.kind != "literal":
        folded = (
            any(_HIDDEN_OF[_kind_of(literal)] in constants for literal in literals - {"null"})
            or any(c in filtered and c.value != "null" for c in matching)
            or (HIDDEN in constants and any(map(_is_cast_literal, value.walk())))
        )
        return field._replace(origins=field.origins | MAYBE_FOLDED) if folded else field
    cast = core is not value
    if len({c.origins for c in matching}) == 1 and matching[0] in filtered and cast:
        return Field(field.name, matching[0].origins, from_cast=True)
    nullable = cast and core.text != "null" and any(c.value != "null" for c in filtered)
    if matching or nullable or any(constant.name == field.name for constant in filtered):
        return Field(field.name, MAYBE_FOLDED)
    return field


def _literals(value: Expression) -> Iterator[str]:
    """Yields the values of the literals that could stand for a column."""
    pending = [value]
    while pending:
        part = pending.pop()
        if part.kind == "literal":
            yield value_of(part.text)
        has_settings = part.text.upper() in _WITH_SETTINGS
        pending += [
            argument
            for position, argument in enumerate(part.arguments)
            if not (has_settings and position and argument.kind == "literal")
        ]


def _is_cast_literal(value: Expression) -> bool:
    return value.text == "CAST" and _without_casts(value).kind == "literal"


def _without_casts(value: Expression) -> Expression:
    while value.kind == "call" and value.text == "CAST" and value.arguments:
        value = value.arguments[0]
    return value
