"""Uses the planner's numbers to limit the order of a job's operators.

The planner numbers them depth first: an operator's inputs from left to right, and then the operator
itself. Exchanges, unions and fused operators get numbers too, but a plan does not show those. They
leave gaps. So does another job that is planned at the same time, because a JVM has one counter. A
gap therefore limits how many operators are hidden in it, and does not prove that any is.

Sets of operators are integers here, with a bit for each operator's index.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.plan.descriptions import kind_of
from metadata_assets.sources.flink.snapshot import Operator


class Walk(NamedTuple):
    """A position in the planner's depth-first walk over the operators."""

    done: int = 0
    """The operators that it has passed. Higher bits are the used edges of those it is still in."""
    room: float = math.inf
    """How many more hidden operators may come before the next numbered one."""

    def including(self, bits: int) -> "Walk":
        return Walk(self.done | bits, self.room)

    def past_hidden(self, count: int) -> "Walk":
        return Walk(self.done, self.room - count)


class Numbering:
    """The order that the operators' numbers require. Without operators, any order is allowed."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.numbers = {
            index: operator.number
            for index, operator in enumerate(operators)
            # An adaptive join replaces another after the walk, so its number is out of turn.
            if operator.number is not None and kind_of(operator.text) != "AdaptiveJoin"
        }
        # One step of the planner can become several operators, which then share its number.
        self._with_number: dict[int, int] = defaultdict(int)
        for index, number in self.numbers.items():
            self._with_number[number] |= 1 << index
        self.numbered = sum(self._with_number.values())
        ascending = sorted(self._with_number)
        lower = itertools.accumulate((self._with_number[n] for n in ascending), initial=0)
        self._lower = dict(zip(ascending, lower, strict=False))
        self._gap_after = {a: b - a - 1 for a, b in itertools.pairwise(ascending)}

    def before(self, index: int) -> int:
        """Returns the operators that the walk must have passed before this one."""
        return self._lower[self.numbers[index]] if index in self.numbers else 0

    def past(self, index: int, walk: Walk) -> Walk | None:
        """Advances the walk past this operator, or returns None if that is out of turn."""
        number = self.numbers.get(index)
        if number is None or walk.done & self._with_number[number]:
            return walk.including(1 << index)
        if self.before(index) & ~walk.done:
            return None
        return Walk(walk.done | 1 << index, self._gap_after.get(number, math.inf))
