"""Works out which operators feed each operator's inputs.

A plan names the chain that an edge comes from, but not the operator in it, nor the input that it
goes to. The search finds every wiring of the whole job that meets these constraints:

- Each edge is used once, and each operator leads to a sink.
- Each operator's text fits the names and the widths of its inputs.
- The planner's walk over that wiring meets the operators in the order of their numbers.

It replays that walk, and tries each choice on the way.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from metadata_assets.sources.flink.columns.numbering import Numbering, Walk
from metadata_assets.sources.flink.columns.rows import Row
from metadata_assets.sources.flink.plan.descriptions import kind_of
from metadata_assets.sources.flink.snapshot import Operator

MAX_STEPS = 500_000

Wiring = tuple[tuple[int, ...], ...]
"""For each input of an operator, the operators that feed it. Several are a union."""


class Constraints(NamedTuple):
    """The conditions that a wiring of the job must meet."""

    inputs: Sequence[int]
    """For each operator, how many inputs it has."""
    shapes: Sequence[Collection[Row]]
    """For each operator, the rows that it may put out."""
    outputs: Callable[[int, tuple[Row, ...]], Collection[Row]]
    """The rows that an operator puts out for these inputs. Empty if they do not fit."""
    numbering: Numbering


@dataclass
class Wirings:
    """The result of the search: every wiring that meets the constraints."""

    of: dict[int, list[Wiring]] = field(default_factory=lambda: defaultdict(list))
    """For each operator, its part in each wiring of the whole job."""
    earlier_sinks: dict[int, set[int]] = field(default_factory=dict)
    """For each sink, those whose statements come before its own under every wiring."""


class TooManyWiringsError(Exception):
    """The search was cut short, so what it found may not be all."""


def search(
    operators: Sequence[Operator], sinks: Collection[int], constraints: Constraints
) -> Wirings | None:
    """Finds the wirings, or None if none meets the constraints. Raises TooManyWiringsError."""
    try:
        return _Search(operators, sinks, constraints).run()
    except RecursionError:
        raise TooManyWiringsError from None


class _Partial(NamedTuple):
    """An operator with some of its edges wired."""

    walk: Walk
    wiring: Wiring = ()
    shapes: tuple[Row, ...] = ()
    input_is_new: bool = False
    """Whether the last input passed a numbered operator, so that no other operator shares it."""

    def after_last_input(self, operator: Operator) -> Walk | None:
        """Passes the last input's union or exchange, or returns None if no number is free."""
        if not self.input_is_new:
            return self.walk
        unions = int(len(self.wiring[-1]) > 1)
        exchanges = int(operator.text.startswith("Join("))  # A streaming join always has them.
        walk = self.walk.past_hidden(unions + exchanges)
        return walk if walk.room >= 0 else None


class _Search:
    """Searches the wirings. Each method returns the states it can reach, with the choices made.

    A choice is an operator with its wiring, or a sink with the sinks before it. A set of choices
    is an integer, with a bit for each entry of `_choices`.
    """

    def __init__(
        self, operators: Sequence[Operator], sinks: Collection[int], constraints: Constraints
    ) -> None:
        self._operators, self._constraints = operators, constraints
        self._numbering = constraints.numbering
        self._sinks = sum(1 << index for index in sinks)
        self._edges = _edge_bits(operators)
        self._must_use = [0] * len(operators)
        """For each operator, the edges that are all used once it is complete."""
        for index, operator in enumerate(operators):
            owner = index if operator.port_of is None else operator.port_of
            self._must_use[owner] |= sum(self._edges[index])
        self._everything = (1 << len(operators)) - 1
        self._upstream = _upstream_bits(operators, self._edges)
        self._choices: dict[tuple[int, Wiring | int], int] = {}
        self._visits: dict[tuple[int, Walk], dict[tuple[Walk, Row], int]] = {}
        self._steps = 0

    def run(self) -> Wirings | None:
        roots = _possible_roots(self._operators)
        walks, chosen = {Walk(): 0}, None
        while walks:
            further: dict[Walk, int] = defaultdict(int)
            for walk, choices in walks.items():
                if walk.done & self._everything == self._everything:
                    chosen = (chosen or 0) | choices
                for root in (root for root in roots if not walk.done >> root & 1):
                    self._count_step()
                    for (end, _), more in self._visit(root, walk).items():
                        further[end] |= choices | more
            walks = further
        return None if chosen is None else self._wirings(chosen)

    def _wirings(self, chosen: int) -> Wirings:
        found = Wirings()
        for index, choice in (key for key, bit in self._choices.items() if bit & chosen):
            if isinstance(choice, int):
                earlier = {i for i in range(choice.bit_length()) if choice >> i & 1}
                found.earlier_sinks[index] = found.earlier_sinks.get(index, earlier) & earlier
            else:
                found.of[index].append(choice)
        return found

    def _visit(self, index: int, walk: Walk) -> dict[tuple[Walk, Row], int]:
        """Walks through the operator's inputs and past it. A state also has the operator's row."""
        if walk.done >> index & 1:
            return {(walk, shape): 0 for shape in self._constraints.shapes[index]}
        if self._numbering.before(index) & ~(walk.done | self._upstream[index]):
            return {}  # Another operator has to come first, and it is none of this one's inputs.
        # The edges that led here change nothing upstream. Without them, all ways share one visit.
        downstream = walk.done & ~(self._everything | self._upstream[index])
        walk = walk._replace(done=walk.done ^ downstream)
        if (index, walk) not in self._visits:
            self._visits[index, walk] = self._wire(index, walk)
        ends = self._visits[index, walk].items()
        return {(end.including(downstream), shape): choices for (end, shape), choices in ends}

    def _wire(self, index: int, walk: Walk) -> dict[tuple[Walk, Row], int]:
        ends: dict[tuple[Walk, Row], int] = defaultdict(int)
        partials = {_Partial(walk): 0}
        while partials:
            longer: dict[_Partial, int] = defaultdict(int)
            for partial, choices in partials.items():
                for end, more in self._completed(index, partial):
                    ends[end] |= choices | more
                for edges, feeder in self._next_edges(index, partial.walk):
                    as_input = self._as_next_input(index, partial, edges, feeder)
                    for wired, more in (*as_input, *self._into_union(partial, edges, feeder)):
                        self._count_step()
                        longer[wired] |= choices | more
            partials = longer
        return ends

    def _next_edges(self, index: int, walk: Walk) -> Iterator[tuple[int, int]]:
        """Yields the bits of an unused edge, with each operator that it may come from."""
        operator = self._operators[index]
        edges = zip(operator.feeds, self._edges[index], strict=True)
        unused = [(feed, bit) for feed, bit in edges if not walk.done & bit]
        alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for feed, bit in unused[:1] if operator.in_order else unused:
            alike[tuple(feed.candidates)].append(bit)
        for candidates, bits in alike.items():
            for candidate in candidates if len(bits) >= operator.uses else ():
                self._count_step()
                yield sum(bits[: operator.uses]), candidate

    def _as_next_input(
        self, index: int, partial: _Partial, edges: int, feeder: int
    ) -> Iterator[tuple[_Partial, int]]:
        start = partial.after_last_input(self._operators[index])
        if not start or len(partial.wiring) == self._constraints.inputs[index]:
            return
        for (end, shape), choices in self._visit(feeder, start.including(edges)).items():
            wiring, shapes = (*partial.wiring, (feeder,)), (*partial.shapes, shape)
            is_new = bool((end.done ^ start.done) & self._numbering.numbered)
            yield _Partial(end, wiring, shapes, is_new), choices

    def _into_union(
        self, partial: _Partial, edges: int, feeder: int
    ) -> Iterator[tuple[_Partial, int]]:
        start, wiring, shapes, was_new = partial
        if not wiring:
            return
        first, *others = wiring[-1]  # The first gives the names. The others' order is of no use.
        wiring = (*wiring[:-1], (first, *sorted([*others, feeder])))
        for (end, shape), choices in self._visit(feeder, start.including(edges)).items():
            if shape.exact and shapes[-1].exact and len(shape.fields) != len(shapes[-1].fields):
                continue
            is_new = was_new or bool((end.done ^ start.done) & self._numbering.numbered)
            yield _Partial(end, wiring, shapes, is_new), choices

    def _completed(self, index: int, partial: _Partial) -> Iterator[tuple[tuple[Walk, Row], int]]:
        walk, edges = partial.after_last_input(self._operators[index]), self._must_use[index]
        if not walk or len(partial.wiring) < self._constraints.inputs[index] or edges & ~walk.done:
            return
        if not (end := self._numbering.past(index, walk._replace(done=walk.done & ~edges))):
            return
        choices = self._choice(index, partial.wiring)
        if self._sinks >> index & 1:
            choices |= self._choice(index, walk.done & self._sinks)
        for shape in self._constraints.outputs(index, partial.shapes):
            yield (end, shape), choices

    def _choice(self, index: int, choice: Wiring | int) -> int:
        return self._choices.setdefault((index, choice), 1 << len(self._choices))

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise TooManyWiringsError


def _edge_bits(operators: Sequence[Operator]) -> list[list[int]]:
    """Gives each feed of each operator a bit. A fused operator's ports share theirs."""
    free = (1 << position for position in itertools.count(len(operators)))
    of_fused: dict[int, list[int]] = {}
    found = []
    for operator in operators:
        bits = list(itertools.islice(free, len(operator.feeds)))
        found.append(
            bits if operator.port_of is None else of_fused.setdefault(operator.port_of, bits)
        )
    return found


def _upstream_bits(operators: Sequence[Operator], edges: Sequence[Sequence[int]]) -> list[int]:
    """Returns for each operator the bits of itself, of all that may lead to it, and their edges."""
    found: list[int] = []
    for index, operator in enumerate(operators):
        bits = 1 << index | sum(edges[index])
        for feeder in operator.possible_feeders:
            bits |= found[feeder]
        found.append(bits)
    return found


def _possible_roots(operators: Sequence[Operator]) -> list[int]:
    """Lists the operators that may have no reader. Of the planner's own, only sinks have none."""
    feeds = [feed.candidates for operator in operators for feed in operator.feeds]
    maybe_read = {index for candidates in feeds for index in candidates}
    surely_read = {candidates[0] for candidates in feeds if len(candidates) == 1}
    return [
        index
        for index, operator in enumerate(operators)
        if index not in maybe_read
        or (index not in surely_read and operator.number is None and not kind_of(operator.text))
    ]
