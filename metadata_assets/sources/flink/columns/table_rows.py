"""Builds the row that a scan reads from a table, and the columns that a sink writes to one."""

import re
from collections.abc import Collection

from metadata_assets.sources.flink.columns import constants, expressions, rows
from metadata_assets.sources.flink.columns.rows import Constant, Field, Origin, Origins, Row
from metadata_assets.sources.flink.columns.scope import Scope
from metadata_assets.sources.flink.plan.descriptions import attribute, kind_of
from metadata_assets.sources.flink.tables.definitions import Table, TableColumn

_PUSHED_FILTER = re.compile(r", filter=\[(.*?)\](?:, \w+=\[|\]\]|\], fields=)", re.DOTALL)
_PUSHED_PARTITIONS = re.compile(r", partitions=\[\{(.*?)\}\]", re.DOTALL)
_INTEGER = re.compile(r"(?:INT|INTEGER)\b", re.IGNORECASE)


def table_row(index: int, table: Table) -> Row:
    """Makes a row of the table's columns, of which the connector may read only some."""
    ordered = sorted(table.columns, key=lambda column: column.metadata is not None)
    fields = tuple(Field(c.name, frozenset({Origin(index, c.name, _is_time(c))})) for c in ordered)
    # Metadata comes last, but in the connector's order.
    in_order = sum(column.metadata is not None for column in ordered) < 2
    return Row(
        fields,
        exact=False,
        after="scan" if in_order else "",
        has_required=table.has_required_column,
    )


def scanned(index: int, text: str, table: Table, vocabulary: Collection[str], reader: str) -> Row:
    """Makes the row of a scan. `reader` is the text of an operator that surely reads it."""
    whole = table_row(index, table)
    listed = attribute(text, "fields")
    if listed is None:
        # The Kafka connectors take no projections or filters from the planner. Others do.
        if table.options.get("connector", "").endswith("kafka"):
            return whole.at_width(len(whole.fields)) if whole.fields else whole
        if table.options.get("connector") != "jdbc":
            return whole._replace(constants=frozenset({constants.HIDDEN}))
        selected = attribute(reader, "select") if kind_of(reader) == "Calc" else None
        items = Scope(whole, vocabulary).conditions(selected or "")
        used = {name for item in items for name in item.names()}
        return whole._replace(constants=constants.hidden_in(table, used))
    names = expressions.names(listed, whole.names)
    if "aggregates=[" in text:  # The fields are then results, under names of the planner's.
        return Row(tuple(Field(name, rows.NOT_SHOWN) for name in names))
    fields = tuple(Field(name, _origin(index, name, table)) for name in names)
    scope = Scope(Row(whole.fields + fields, exact=False), vocabulary)
    if pushed := _PUSHED_FILTER.search(text):
        scope.filter(pushed[1])
    if pruned := _PUSHED_PARTITIONS.search(text):
        _add_partitions(pruned[1].split("}, {"), scope)
    return scope.row(fields)._replace(fits=True, has_required=whole.has_required)


def lacks_a_field(table: Table, text: str) -> bool:
    """Tells whether a scan lists a field that is no column of the table, and no part of one."""
    listed = attribute(text, "fields")
    if not listed or not table.columns or "aggregates=[" in text:
        return False
    known = {name for c in table.declared for name in (c.name, c.metadata) if name}
    nested = tuple(f"{c.name}_" for c in table.columns if c.type.upper().startswith("ROW"))
    try:
        names = expressions.names(listed, known)
    except expressions.UnreadableError:
        return False
    return any(name not in known and not name.startswith(nested) for name in names)


def _add_partitions(partitions: list[str], scope: Scope) -> None:
    """Infers the filter from the partitions that passed it, since the plan shows only those."""
    pairs = {pair for partition in partitions for pair in partition.split(", ")}
    for name, _, value in (pair.partition("=") for pair in pairs):
        if all(f"{name}={value}" in partition.split(", ") for partition in partitions):
            origins = scope.add_keys(scope.named(name))
            for literal in (value, f"'{value}'"):  # The list does not show the value's type.
                scope.constants.add(Constant(constants.value_of(literal), name, origins))
        elif len({pair.partition("=")[0] for pair in pairs}) == 1:
            scope.add_keys(scope.named(name))


def _origin(index: int, field: str, table: Table) -> Origins:
    column = next((column for column in table.columns if column.name == field), None)
    if column or not table.columns:
        return frozenset({Origin(index, field, bool(column and _is_time(column)))})
    # A nested field that is pushed into the scan is called `column_field`.
    parents = [
        c.name
        for c in table.columns
        if c.type.upper().startswith("ROW") and field.startswith(f"{c.name}_")
    ]
    return frozenset({Origin(index, parents[0])}) if len(parents) == 1 else rows.NOT_SHOWN


def _is_time(column: TableColumn) -> bool:
    return column.type.upper().startswith("TIMESTAMP")


def accepts(table: Table | None, row: Row) -> bool:
    """Tells whether this row could be written to the table, as far as both are known."""
    if not table or not table.columns or not row.exact:
        return True
    return len(row.fields) == _width(table)


def _width(table: Table) -> int:
    return sum(not column.virtual for column in table.columns)


def written(table: Table, row: Row, casts_all: bool) -> dict[str, Origins] | None:
    """Returns the origins of each stored column of a sink, or None if positions are unknown.

    Flink casts literals when it converts a row to the table's types, and then uses the table's
    names. Flink 2 `casts_all` of them, and Flink 1 only those of another type than their column.
    A text from a view may be cast under any name.
    """
    if table.from_query and row.exact:
        return {field.name: field.origins for field in row.fields}
    row = row.at_width(_width(table))
    physical = [column for column in table.columns if column.metadata is None]
    if not physical or not row.exact or not accepts(table, row):
        return None
    converted = [c.name for c in physical] == row.names[: len(physical)]
    found = {}
    for column, field in zip(physical, row.fields, strict=False):
        found[column.name] = (_is_time(column) and field.if_timestamp) or field.origins
        is_cast = converted and (casts_all or not _INTEGER.match(column.type))
        if field.from_cast and (is_cast or constants.TEXT_TYPE.match(column.type)):
            found[column.name] = constants.MAYBE_FOLDED
    return found
