"""Repairs the names of the OVER aggregates in a batch plan.

The planner calls the aggregates of a query's windows `w0$o0`, `w0$o1`, `w1$o0` and so on, and then
reorders the windows to save sorts. The operators print each aggregate under the name that has taken
its old position, while the projection after them uses the true names. So what is printed is the
reordering applied twice, and that can have more than one explanation.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

MAX_WINDOWS = 7

_NAME = re.compile(r"w(\d{1,4})\$o(\d{1,4})")
_RENAMED = re.compile(r"w\d+\$o\d+_\d+")


def true_names(printed: Sequence[str], reordered: bool) -> Iterator[list[str]]:
    """Every list of column names that the projection may be using for these columns."""
    if any(_RENAMED.fullmatch(name) for name in printed):
        return  # The projection calls two columns by one name.
    if not reordered:
        yield list(printed)
        return
    places = [i for i, name in enumerate(printed) if _NAME.fullmatch(name)]
    shown = [printed[i] for i in places]
    original = sorted(shown, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
    windows = [list(group) for _, group in itertools.groupby(original, lambda n: n.split("$")[0])]
    if len(windows) > MAX_WINDOWS:
        return
    position = {name: i for i, name in enumerate(original)}
    for order in itertools.permutations(windows):
        true = [name for window in order for name in window]
        if [true[position[name]] for name in true] == shown:
            at = dict(zip(places, true, strict=True))
            yield [at.get(i, name) for i, name in enumerate(printed)]
