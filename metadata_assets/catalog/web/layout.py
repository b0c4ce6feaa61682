"""Places a directed graph in layers from left to right, with room for the edges that skip one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

GAP = 18
_SWEEPS = 4

Link = tuple[str, str]
_Slot = str | tuple[str, str, int]
"""A node, or the place where a long edge crosses a layer."""


@dataclass(frozen=True)
class Layout:
    layer: dict[str, int]
    top: dict[str, float]
    crossings: dict[Link, list[tuple[int, float]]]
    """For each edge that runs forward, the layer and height of each place it passes through."""
    height: float


def arrange(heights: Mapping[str, float], links: Iterable[Link], focus: str) -> Layout:
    forward, order = _without_cycles(heights, links, focus)
    layer = _layers(order, forward)
    slots: dict[int, list[_Slot]] = defaultdict(list)
    for node in heights:
        slots[layer[node]].append(node)
    before: dict[_Slot, list[_Slot]] = defaultdict(list)
    after: dict[_Slot, list[_Slot]] = defaultdict(list)
    passing = {(a, b): [(a, b, n) for n in range(layer[a] + 1, layer[b])] for a, b in forward}
    for (source, target), between in passing.items():
        for slot in between:
            slots[slot[2]].append(slot)
        chain: list[_Slot] = [source, *between, target]
        for left, right in pairwise(chain):
            after[left].append(right)
            before[right].append(left)

    size = {s: heights[s] if isinstance(s, str) else 0 for column in slots.values() for s in column}
    middle: dict[_Slot, float] = {}
    for column in slots.values():
        middle |= _stacked(dict.fromkeys(column, 0), size)
    for sweep in range(_SWEEPS * 2):
        neighbours = after if sweep % 2 else before
        for n in sorted(slots, reverse=bool(sweep % 2)):
            wishes = {s: fmean(middle[o] for o in neighbours[s] or [s]) for s in slots[n]}
            middle |= _stacked(wishes, size)

    highest = min(middle[slot] - size[slot] / 2 for slot in size)
    return Layout(
        layer=layer,
        top={node: middle[node] - size[node] / 2 - highest for node in heights},
        crossings={k: [(s[2], middle[s] - highest) for s in v] for k, v in passing.items()},
        height=max(middle[slot] + size[slot] / 2 for slot in size) - highest,
    )


def _without_cycles(
    nodes: Iterable[str], links: Iterable[Link], focus: str
) -> tuple[list[Link], list[str]]:
    """The edges that do not close a cycle, and the nodes in an order that those edges follow."""
    targets = defaultdict(list)
    for source, target in (distinct := list(dict.fromkeys(links))):
        targets[source].append(target)
    seen: set[str] = set()
    order: list[str] = []

    def visit(node: str) -> None:
        if node not in seen:
            seen.add(node)
            for target in targets[node]:
                visit(target)
            order.insert(0, node)

    for node in (focus, *nodes):
        visit(node)
    return [(a, b) for a, b in distinct if order.index(a) < order.index(b)], order


def _layers(order: list[str], links: list[Link]) -> dict[str, int]:
    """Each node stands right of all that feed it. A pure source moves up to what it feeds."""
    layer: dict[str, int] = {}
    for node in order:
        layer[node] = max((layer[a] + 1 for a, b in links if b == node), default=0)
    for node in reversed(order):
        fed = [layer[b] for a, b in links if a == node]
        if len(fed) > sum(b == node for _, b in links):
            layer[node] = min(fed) - 1
    lowest = min(layer.values())
    return {node: n - lowest for node, n in layer.items()}


def _stacked(wishes: Mapping[_Slot, float], size: Mapping[_Slot, float]) -> dict[_Slot, float]:
    """Middles as near to the wished ones as can be without overlap (pool adjacent violators)."""
    ordered = sorted(wishes, key=wishes.__getitem__)
    offsets, edge = {}, 0.0
    pools: list[list[float]] = []
    for slot in ordered:
        offsets[slot] = edge + size[slot] / 2
        edge += size[slot] + GAP
        pools.append([wishes[slot] - offsets[slot]])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = (fmean(pool) for pool in pools for _ in pool)
    return {slot: offsets[slot] + shift for slot, shift in zip(ordered, shifts, strict=True)}
