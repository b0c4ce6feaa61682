from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from metadata_assets.catalog.web.layout import Shape, arrange

HEIGHTS = {name: 50 + 30 * n for n, name in enumerate("abcdefg")}
NODE = st.sampled_from(list(HEIGHTS))


@settings(max_examples=60)
@given(st.lists(st.tuples(NODE, NODE), max_size=14))
def test_nothing_overlaps_and_edges_pass_beside_the_cards(links):
    placed = arrange({name: Shape(height, 25) for name, height in HEIGHTS.items()}, links, "a")
    spans = [(placed.layer[n], placed.top[n], placed.top[n] + HEIGHTS[n]) for n in HEIGHTS]
    for (source, target), crossings in placed.crossings.items():
        assert placed.layer[target] - placed.layer[source] == len(crossings) + 1
        spans += [(layer, height, height) for layer, height in crossings]
    assert all(top >= -1e-6 and bottom <= placed.height + 1e-6 for _, top, bottom in spans)
    for one, other in combinations(sorted(spans), 2):
        assert one[0] != other[0] or one[2] < other[1]


def test_only_an_edge_that_closes_a_cycle_runs_backward():
    placed = arrange(dict.fromkeys("abc", Shape(50, 25)), [("a", "b"), ("b", "c"), ("c", "a")], "a")
    assert set(placed.crossings) == {("a", "b"), ("b", "c")}


def test_parallel_chains_do_not_cross():
    top = arrange(dict.fromkeys("abyx", Shape(50, 25)), [("a", "x"), ("b", "y")], "a").top
    assert (top["a"], top["b"]) == (top["x"], top["y"])
