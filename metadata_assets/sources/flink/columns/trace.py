"""Follows columns through the operator graph, from the tables a job reads to each operator."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache

from metadata_assets.sources.flink.columns import expressions, rows
from metadata_assets.sources.flink.columns.rows import LOST, OPAQUE, Field, OperatorInput, Row, Rule
from metadata_assets.sources.flink.plan import operator_names
from metadata_assets.sources.flink.plan.descriptions import attribute, kind_of
from metadata_assets.sources.flink.snapshot import Operator
from metadata_assets.sources.flink.tables.ddl import Table

MAX_WIRINGS = 64
"""How many ways to feed one operator are compared."""
MAX_ITEMS = 5000
"""An operator that lists more columns and arguments is not traced."""


class Trace:
    """Each operator's row, and the operators that turned out to feed it.

    Where the plan leaves open what feeds an operator, the reading that fits its text best wins.
    Of readings that fit equally well, only what they agree on is kept.
    """

    def __init__(
        self,
        operators: Sequence[Operator],
        read: Mapping[int, Table | None],
        written: Mapping[int, Table | None],
    ) -> None:
        self.rows: list[Row] = []
        self.feeders: list[Sequence[int]] = []
        self._read, self._written = read, written
        tables = filter(None, [*read.values(), *written.values()])
        self._vocabulary = {c.name for t in tables for c in t.columns if not c.name.isidentifier()}
        for index, operator in enumerate(operators):
            self._add(index, operator)

    def upstream(self, index: int) -> set[int]:
        seen, pending = {index}, [index]
        while pending:
            new = set(self.feeders[pending.pop()]) - seen
            seen |= new
            pending += new
        return seen

    def _add(self, index: int, operator: Operator) -> None:
        options = [[f.best, *(c for c in f.candidates if c != f.best)] for f in operator.feeds]
        readings: list[tuple[tuple[int, int, int], tuple[int, ...], Row]] = []
        for wiring in itertools.islice(itertools.product(*options), MAX_WIRINGS):
            pairs = zip(operator.feeds, wiring, strict=True)
            surprises = sum(feed.likely not in (None, chosen) for feed, chosen in pairs)
            found = list(self._readings(index, operator, [self.rows[i] for i in wiring]))
            for swapped, row in found or [(0, OPAQUE)]:
                rank = row.misfits, surprises, swapped * operator.in_order
                readings.append((rank, wiring, row))
            certain = all(feed.likely is not None for feed in operator.feeds)
            if certain and any(rank == (0, 0, 0) for rank, _, _ in readings):
                break
        best = min(rank for rank, _, _ in readings)
        tied = [(wiring, row) for rank, wiring, row in readings if rank == best]
        self.feeders.append([*min(wiring for wiring, _ in tied), *operator.fused_inputs])
        self.rows.append(_agreed([row for _, row in tied]))

    def _readings(
        self, index: int, operator: Operator, inputs: list[Row]
    ) -> Iterator[tuple[int, Row]]:
        text = operator.text
        kind = kind_of(text) or (text if operator.number is not None and text.isalnum() else "")
        rule, arity = _rule(kind)
        if text.count(",") > MAX_ITEMS:
            yield 0, OPAQUE
        elif index in self._read and not kind.endswith("LookupJoin"):
            yield 0, self._scan(index, text)
        elif (
            operator_names.is_stream_conversion(text)
            or len(inputs) < min(arity, 2)
            or (kind and not rule)
        ):
            yield 0, OPAQUE
        elif index in self._written or not rule:
            # What a connector puts in front of its writer leaves the columns as they are.
            yield 0, self._delivered(index, text, rows.union(inputs) if inputs else OPAQUE)
        else:
            table = [self._table_row(index)] if kind.endswith("LookupJoin") else []
            for swapped, arranged in _arrangements(inputs, arity):
                extra = sum(row.misfits for row in arranged)
                for row in rule(OperatorInput(text, [*arranged, *table], self._vocabulary)):
                    yield swapped, row._replace(misfits=row.misfits + extra)

    def _table_row(self, index: int) -> Row:
        """The table's columns, of which the planner may have pushed a choice into the connector."""
        table = self._read.get(index) or Table()
        ordered = sorted(table.columns, key=lambda column: column.metadata is not None)
        whole = table.options.get("connector", "").endswith("kafka") and bool(ordered)
        return Row([Field(c.name, frozenset({(index, c.name)})) for c in ordered], exact=whole)

    def _scan(self, index: int, text: str) -> Row:
        fields = attribute(text, "fields")
        known = self._table_row(index)
        if fields is None:
            return known
        if "aggregates=[" in text:  # The fields are then results, under names of the planner's.
            return Row(rows.lost(expressions.names(fields, known.names)))
        table = self._read[index] or Table()
        names = expressions.names(fields, known.names)
        return Row([Field(name, frozenset({_origin(index, name, table)})) for name in names])

    def _delivered(self, index: int, text: str, row: Row) -> Row:
        if index not in self._written:
            return row
        if (fields := attribute(text, "fields")) is not None:
            named = rows.renamed(row, expressions.names(fields, {*row.names, *self._vocabulary}))
            row = named._replace(misfits=named.misfits + row.misfits)
        fits = accepts(self._written[index], row)
        return row._replace(misfits=row.misfits + (0 if fits else 1))


def _origin(index: int, field: str, table: Table) -> rows.Origin:
    if not table.columns or any(column.name == field for column in table.columns):
        return index, field
    # A nested field that is pushed into the scan is called `column_field`.
    parents = [
        c.name
        for c in table.columns
        if c.type.upper().startswith("ROW") and field.startswith(f"{c.name}_")
    ]
    return (index, parents[0]) if len(parents) == 1 else LOST


@lru_cache(maxsize=256)
def _rule(kind: str) -> tuple[Rule | None, int]:
    matching = ((rule, arity) for pattern, rule, arity in rows.RULES if re.fullmatch(pattern, kind))
    return next(matching, (None, 0))


def _arrangements(inputs: list[Row], arity: int) -> Iterator[tuple[int, list[Row]]]:
    """The ways to share the feeds among an operator's inputs. Several on one input are a union."""
    if arity == 0:
        yield 0, []
    elif arity == 1:
        for first in range(len(inputs)):
            yield int(first > 0), [rows.union(inputs[first:] + inputs[:first])]
    elif arity == rows.MANY:
        orders = itertools.islice(itertools.permutations(inputs), MAX_WIRINGS)
        yield from ((int(number > 0), list(order)) for number, order in enumerate(orders))
    else:
        for cut in range(1, len(inputs)):
            left, right = rows.union(inputs[:cut]), rows.union(inputs[cut:])
            yield 0, [left, right]
            yield 1, [right, left]


def _agreed(readings: list[Row]) -> Row:
    first = readings[0]
    if all(row == first for row in readings):
        return first._replace(misfits=0)
    if any(len(row.columns) != len(first.columns) for row in readings):
        return OPAQUE
    columns = []
    for same in zip(*(row.columns for row in readings), strict=True):
        shared = frozenset.intersection(*(column.origins for column in same))
        doubtful = any(column.origins != shared for column in same)
        columns.append(Field(same[0].name, shared | {LOST} if doubtful else shared))
    return Row(columns, all(row.exact for row in readings))


def accepts(table: Table | None, row: Row) -> bool:
    """Whether this row could be what is written to the table, as far as both are known."""
    if not table or not table.columns or not row.exact:
        return True
    return len(row.columns) == sum(not column.virtual for column in table.columns)


def written(table: Table, row: Row) -> dict[str, Collection[rows.Origin]] | None:
    """The origins of each column of a sink's table, or None if the row cannot be laid on it."""
    if table.from_query and row.exact:
        return dict(row.columns)
    physical = [column.name for column in table.columns if column.metadata is None]
    metadata = [c for c in table.columns if c.metadata is not None and not c.virtual]
    if not physical or not accepts(table, row) or not (row.exact or row.names == physical):
        return None
    found: dict[str, Collection[rows.Origin]]
    found = {name: column.origins for name, column in zip(physical, row.columns, strict=False)}
    # Metadata comes last, in the connector's order and under the connector's keys.
    rest = dict(row.columns[len(physical) :])
    for column in metadata:
        keys = [*rest] if len(metadata) == 1 else [column.metadata, column.name]
        found[column.name] = next((rest[key] for key in keys if key in rest), {LOST})
    return found
