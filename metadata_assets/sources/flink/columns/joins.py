"""The rules for joins, which list their inputs' fields side by side and rename those that clash."""

import re
from collections.abc import Iterable, Iterator, Sequence

from metadata_assets.sources.flink.columns import constants, expressions, rows, stale_names
from metadata_assets.sources.flink.columns.expressions import Item
from metadata_assets.sources.flink.columns.rows import OPAQUE, Constant, Field, Row
from metadata_assets.sources.flink.columns.scope import Operation, Scope
from metadata_assets.sources.flink.tables.definitions import Table

MAX_CUTS = 500
"""The widest join in which the end of a left side of unknown width is looked for."""


def binary(operation: Operation) -> Iterator[Row]:
    left, right = operation.inputs
    names = operation.names("select")
    if re.search("Semi|Anti", operation.value("joinType")):  # The right side only filters.
        kept = rows.listed_as(left, names)
        both = Row(_appended(kept.fields, right.fields), right.exact, kept.fits)
        scope = _with_keys(operation, both)
        yield scope.row(kept.fields)._replace(fits=kept.fits and (scope.fits or not right.fields))
        return
    for cut in _cuts(left, len(names)):
        first = rows.listed_as(left, names[:cut])
        second = rows.listed_as(right, names[cut:], before=first.names)
        both = Row(first.fields + second.fields, fits=first.fits and second.fits)
        if not both.fits:  # Most readings end here, and the conditions are the costly part.
            yield both
            continue
        bounds = operation.window_columns("rightWindow")
        positions = [cut + i for i, name in enumerate(right.names) if name in bounds]
        fields = stale_names.of_window_join(both.fields, cut, positions)
        fields = stale_names.with_namesakes(fields, cut, right.names)
        yield _with_keys(operation, both).row(fields)


def multiple(operation: Operation) -> Iterator[Row]:
    if not all(row.exact for row in operation.inputs):
        yield OPAQUE
        return
    fields = tuple(field for row in operation.inputs for field in row.fields)
    joined = rows.listed_as(Row(fields), operation.names("select", ","))
    scope = operation.scope(joined)
    scope.keys(operation.value("joinConditions"), operation.value("joinFilter"))
    yield scope.row(joined.fields)._replace(fits=joined.fits)


def lookup(operation: Operation, definition: Table | None = None) -> Iterator[Row]:
    """Reads a lookup join, whose second input is the table."""
    left, table = operation.inputs
    known = {*operation.vocabulary, *left.names, *table.names}
    known |= {rows.unique_name(name, left.names) for name in table.names}
    items = expressions.items(operation.value("select"), known)
    for cut in _cuts(left, len(items)):
        kept = rows.listed_as(left, [item.names[0] for item in items[:cut]])
        scope, fields = _lookup_scope(operation), kept.fields
        for item in items[cut:]:
            fields = _appended(fields, [_looked_up(item, scope, table, Row(fields).names)])
        scope.add_keys(operation.scope(Row(fields)).keys(operation.value("joinCondition")))
        scope.fits &= kept.fits
        if operation.value("joinType") == "InnerJoin":
            # A column that a hidden filter made constant is not looked up.
            looked_up = {origin.name for field in fields[cut:] for origin in field.origins}
            scope.constants |= constants.hidden_in(definition, looked_up)
        yield scope.row(fields)


def _cuts(left: Row, width: int) -> Iterable[int]:
    """Returns the positions at which the left input's fields may end."""
    if left.exact:
        return [len(left.fields)]
    return range(min(len(left.fields) or width, width) + 1) if width <= MAX_CUTS else ()


def _appended(fields: Sequence[Field], more: Sequence[Field]) -> tuple[Field, ...]:
    by_name = {field.name: field for field in fields}
    added = []
    for field in more:
        added.append(field._replace(name=rows.unique_name(field.name, by_name)))
        by_name[added[-1].name] = field
    return (*fields, *added)


def _with_keys(operation: Operation, both: Row) -> Scope:
    scope = operation.scope(both)
    scope.keys(operation.value("where"))
    for side, key in zip(operation.inputs, ("leftWindow", "rightWindow"), strict=True):
        scope.add_keys(operation.window_time(operation.scope(side), key))
    return scope


def _lookup_scope(operation: Operation) -> Scope:
    """Makes the table's scope, with the keys in `lookup=[id=driver_id, city=_UTF-16LE'Oslo']`."""
    left, table = operation.inputs
    scope = operation.scope(table)
    scope.filter(operation.value("where"))
    for column, _, value in (pair.partition("=") for pair in operation.names("lookup")):
        if column not in table.names and table.fields:  # A part of a literal with a comma.
            continue
        origins = scope.add_keys(scope.named(column))
        if value in left.names:
            scope.add_keys(operation.scope().named(value))
        else:
            literal = constants.value_of(value.removeprefix("_UTF-16LE"))
            scope.constants.add(Constant(literal, column, origins))
    return scope


def _looked_up(item: Item, scope: Scope, table: Row, taken: Sequence[str]) -> Field:
    """Traces a table's field. Only a table without projection or filter prints clashes renamed."""
    name = item.names[0]
    if item.value == ("name", name, ()) and name not in taken:
        # `id0` may be the table's own `id0`, or its `id` after a clash.
        options = {f.origins for f in table.fields if rows.unique_name(f.name, taken) == name}
        if options:
            return Field(name, options.pop() if len(options) == 1 else rows.AMBIGUOUS)
    return constants.traced(scope.field(name, item.value), item.value, scope.constants)
