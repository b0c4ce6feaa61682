"""Follows columns through a job, from the tables that it reads to each operator."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from metadata_assets.sources.flink.columns import (
    expressions,
    joins,
    rows,
    rules,
    table_rows,
    wiring,
)
from metadata_assets.sources.flink.columns.numbering import Numbering
from metadata_assets.sources.flink.columns.rows import OPAQUE, Row
from metadata_assets.sources.flink.columns.scope import Operation
from metadata_assets.sources.flink.columns.wiring import Constraints, Wiring, Wirings
from metadata_assets.sources.flink.plan import operator_names
from metadata_assets.sources.flink.plan.descriptions import attribute, kind_of
from metadata_assets.sources.flink.snapshot import Operator
from metadata_assets.sources.flink.tables.definitions import Table

MAX_ITEMS = 5000
"""An operator that lists more columns and arguments is not traced."""
MAX_READINGS = 20_000
"""An operator whose inputs can be combined in more ways is not traced."""

_KEEP_NAMES = ("Calc", "WatermarkAssigner", "MiniBatchAssigner")


class Trace:
    """Traces each operator's row, and keeps only what every reading of the plan agrees on.

    `read` and `written` give the sources and the sinks by operator, each with its table if known.
    `first_reader` gives, for a source, the first one that reads the same data. Their columns are
    then the same origins.
    """

    def __init__(
        self,
        operators: Sequence[Operator],
        read: Mapping[int, Table | None],
        written: Mapping[int, Table | None],
        first_reader: Mapping[int, int],
    ) -> None:
        self._first_reader = first_reader
        self._operators, self._read, self._written = operators, read, written
        tables = filter(None, [*read.values(), *written.values()])
        names = {column.name for table in tables for column in table.columns}
        self._vocabulary = {name for name in names if name.isupper() or not name.isidentifier()}
        self._in_connector = _connector_operators(operators, read, written)
        self._inputs = [self._input_count(index) for index in range(len(operators))]
        self._cache: dict[tuple[int, tuple[Row, ...]], list[Row]] = {}
        self._unchecked: set[int] = set()
        """The operators whose text fits no possible input, and so rules out no wiring."""
        self._misfits: set[int] = set()
        """Those of them for which every reading was tried."""
        self._shapes: list[set[Row]] = []
        for index in range(len(operators)):
            self._shapes.append(self._possible_shapes(index))
        self.cut_short = False
        self.wirings = self._search()
        self._readings: list[list[Row]] = []
        """For each operator, one row for each list of names that it may put out."""
        for index in range(len(operators)):
            self._readings.append(self._traced(index))
        self.rows = [rows.agreed(readings) for readings in self._readings]

    def contradicts(self, sources: Collection[int]) -> bool:
        """Tells whether the plan shows other columns than the tables of these sources have.

        Only the operators near a source count. Further on, Flink prints some names that are stale.
        """
        near: dict[int, bool] = {}  # For each such operator, whether it follows one of them.
        for index, operator in enumerate(self._operators):
            kind, table = kind_of(operator.text), self._read.get(index)
            if index in sources and table and table_rows.lacks_a_field(table, operator.text):
                return True
            if not operator.possible_feeders <= near.keys() or kind == "MultiJoin":
                continue
            follows_one = index in sources or any(near[i] for i in operator.possible_feeders)
            if follows_one and index in self._misfits and index not in self._written:
                return True
            if index in self._read or kind in _KEEP_NAMES:
                near[index] = follows_one
        return False

    def _input_count(self, index: int) -> int:
        operator = self._operators[index]
        rule = rules.rule_for(operator.text)
        return min((rule.inputs if rule else 1) or len(operator.feeds), len(operator.feeds))

    def _possible_shapes(self, index: int) -> set[Row]:
        operator, count = self._operators[index], self._inputs[index]
        by_edge = [
            {shape for candidate in feed.candidates for shape in self._shapes[candidate]}
            for feed in operator.feeds
        ]
        one_each = operator.in_order and len(by_edge) == count
        by_input = by_edge if one_each else [set[Row]().union(*by_edge)] * count
        if math.prod(map(len, by_input)) > MAX_READINGS:
            self._unchecked.add(index)
            return {OPAQUE}
        found = [r for shapes in itertools.product(*by_input) for r in self._apply(index, shapes)]
        if not any(row.fits for row in found):
            self._unchecked.add(index)
            self._misfits.add(index)
        return {row.shape() for row in _fitting(found)}

    def _outputs(self, index: int, shapes: tuple[Row, ...]) -> Collection[Row]:
        if index in self._unchecked:
            return self._shapes[index]
        return {row.shape() for row in self._apply(index, shapes) if row.fits}

    def _search(self) -> Wirings:
        """Finds the wirings. If names and numbers contradict each other, one of them is ignored."""
        unknown, numbering = [{OPAQUE}] * len(self._operators), Numbering(self._operators)
        attempts = [
            Constraints(self._inputs, self._shapes, self._outputs, numbering),
            Constraints(self._inputs, unknown, lambda *_: [OPAQUE], numbering),
            Constraints(self._inputs, self._shapes, self._outputs, Numbering(())),
        ]
        for constraints in attempts:
            try:
                if found := wiring.search(self._operators, self._written.keys(), constraints):
                    return found
            except wiring.TooManyWiringsError:
                self.cut_short = True
                break
        return Wirings()

    def _traced(self, index: int) -> list[Row]:
        operator = self._operators[index]
        wirings = self.wirings.of.get(index) or _evident_wirings(operator, self._inputs[index])
        choices = [[self._union(members) for members in inputs] for inputs in wirings]
        if not choices or sum(math.prod(map(len, inputs)) for inputs in choices) > MAX_READINGS:
            return [OPAQUE._replace(sources=self._sources(index))]
        found = [
            row
            for options in choices
            for inputs in itertools.product(*options)
            for row in self._apply(index, inputs)
        ]
        by_shape: dict[Row, list[Row]] = defaultdict(list)
        for row in _fitting(found):
            by_shape[row.shape()].append(row)
        # Readings that put the sources on different inputs still agree that they reach this one.
        sources = frozenset.intersection(*(row.sources for row in found)) | self._sources(index)
        return [rows.agreed(same)._replace(sources=sources) for same in by_shape.values()]

    def _union(self, members: Sequence[int]) -> list[Row]:
        def as_wide_as(first: Row, readings: list[Row]) -> Row:
            fitting = [r for r in readings if not r.exact or len(r.fields) == len(first.fields)]
            return rows.agreed(fitting or readings)

        return [
            rows.union([first, *(as_wide_as(first, self._readings[i]) for i in members[1:])])
            for first in self._readings[members[0]]
        ]

    def _sources(self, index: int) -> frozenset[int]:
        """Finds the sources that reach the operator under any wiring, since every edge is used."""
        operator = self._operators[index]
        ports = [op for op in self._operators[:index] if op.port_of == index]
        feeds = [feed for op in (operator, *ports) for feed in op.feeds if feed.candidates]
        reaching = (
            frozenset.intersection(*(self._readings[i][0].sources for i in feed.candidates))
            for feed in (feeds if operator.port_of is None else ())
        )
        return frozenset({index} & self._read.keys()).union(*reaching)

    def _apply(self, index: int, inputs: tuple[Row, ...]) -> list[Row]:
        """Returns at least one reading of the operator for these inputs."""
        if (index, inputs) not in self._cache:
            try:
                found = list(self._interpret(index, inputs))
            except expressions.UnreadableError:
                found = []
            own = frozenset({index} & self._read.keys())
            self._cache[index, inputs] = [
                rows.with_history(row._replace(sources=own), inputs) for row in found or [OPAQUE]
            ]
        return self._cache[index, inputs]

    def _interpret(self, index: int, inputs: tuple[Row, ...]) -> Iterator[Row]:
        text = self._operators[index].text
        rule, table = rules.rule_for(text), self._read.get(index) or Table()
        reader = self._first_reader.get(index, index)
        if text.count(",") > MAX_ITEMS or operator_names.is_stream_conversion(text):
            return
        if rule and rule.read is joins.lookup:
            if inputs:
                both = [*inputs, table_rows.table_row(reader, table)]
                for row in joins.lookup(Operation(text, both, self._vocabulary), table):
                    yield row._replace(has_required=table.has_required_column)
        elif index in self._read:
            after = next((op.text for op in self._operators if op.possible_feeders == {index}), "")
            yield table_rows.scanned(reader, text, table, self._vocabulary, after)
        elif index in self._written and inputs:
            yield self._delivered(index, inputs[0])
        elif index in self._in_connector:
            yield from inputs[:1]
        elif rule and len(inputs) >= (rule.inputs if rule.inputs is not None else 1):
            yield from rule.read(Operation(text, inputs, self._vocabulary))

    def _delivered(self, index: int, row: Row) -> Row:
        if (listed := attribute(self._operators[index].text, "fields")) is not None:
            row = rows.listed_as(row, expressions.names(listed, {*row.names, *self._vocabulary}))
        return row._replace(fits=row.fits and table_rows.accepts(self._written[index], row))


def _fitting(readings: list[Row]) -> list[Row]:
    """Keeps the readings that fit, or all if none does. Those have lost their unmatched columns."""
    return [row for row in readings if row.fits] or readings


def _evident_wirings(operator: Operator, input_count: int) -> list[Wiring]:
    """Returns the wirings that are known without a search."""
    if operator.port_of is not None or any(len(feed.candidates) > 1 for feed in operator.feeds):
        return []
    feeders = [feed.candidates[0] for feed in operator.feeds]
    if len(feeders) != input_count or (len(feeders) > 2 and not operator.in_order):
        return []
    orders: Iterable[Sequence[int]] = (
        [feeders] if operator.in_order else itertools.permutations(feeders)
    )
    return [tuple((feeder,) for feeder in order) for order in orders]


def _connector_operators(
    operators: Sequence[Operator], read: Collection[int], written: Collection[int]
) -> set[int]:
    """Returns the operators that a connector adds after its source or before its sink.

    They have no description, and leave a table's columns as they are. Any other operator without
    a description could do anything. A source or a sink that the planner describes has none.
    """

    def undescribed(index: int) -> bool:
        return operators[index].number is None and not kind_of(operators[index].text)

    after_source = {index for index in read if undescribed(index)}
    for index, operator in enumerate(operators):
        feeders = set(operator.feeders)
        if undescribed(index) and feeders and feeders <= after_source:
            after_source.add(index)
    before_sink = {index for index in written if undescribed(index)}
    for index in reversed(range(len(operators))):
        if index in before_sink:
            before_sink |= set(filter(undescribed, operators[index].possible_feeders))
    return after_source | before_sink
