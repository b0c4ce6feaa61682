"""Places a directed graph in layers from left to right, with room for the edges that skip one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

_GAP = 14
_SWEEPS = 4

Link = tuple[str, str]
Shape = tuple[float, float]
"""A node's height, and how far down it edges meet it. These ports are what is lined up."""
_Slot = str | tuple[str, str, int]
"""A node, or the place where a long edge crosses a layer."""


@dataclass(frozen=True)
class Layout:
    layer: dict[str, int]
    top: dict[str, float]
    crossings: dict[Link, list[tuple[int, float]]]
    """For each edge that runs forward, the layer and height of each place it passes through."""
    height: float


def arrange(shapes: Mapping[str, Shape], links: Iterable[Link], focus: str) -> Layout:
    forward, order = _without_cycles(shapes, links, focus)
    layer = _layers(order, forward)
    slots: dict[int, list[_Slot]] = defaultdict(list)
    for node in shapes:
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

    shape: dict[_Slot, Shape] = defaultdict(lambda: (0, 0), shapes.items())
    port: dict[_Slot, float] = {}
    for column in slots.values():
        port |= _stacked(dict.fromkeys(column, 0), shape)
    for sweep in range(_SWEEPS * 2):
        neighbours = after if sweep % 2 else before
        for n in sorted(slots, reverse=bool(sweep % 2)):
            wishes = {s: fmean(port[other] for other in neighbours[s] or [s]) for s in slots[n]}
            port |= _stacked(wishes, shape)

    top = {slot: port[slot] - shape[slot][1] for slot in port}
    highest = min(top.values())
    return Layout(
        layer=layer,
        top={node: top[node] - highest for node in shapes},
        crossings={k: [(s[2], top[s] - highest) for s in v] for k, v in passing.items()},
        height=max(top[slot] + shape[slot][0] for slot in top) - highest,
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
    """Each node stands right of all that feed it. It moves on if that shortens its edges."""
    layer: dict[str, int] = {}
    for node in order:
        layer[node] = max((layer[a] + 1 for a, b in links if b == node), default=0)
    for node in reversed(order):
        fed = [layer[b] for a, b in links if a == node]
        if fed and len(fed) >= sum(b == node for _, b in links):
            layer[node] = min(fed) - 1
    lowest = min(layer.values())
    return {node: n - lowest for node, n in layer.items()}


def _stacked(wishes: Mapping[_Slot, float], shape: Mapping[_Slot, Shape]) -> dict[_Slot, float]:
    """Ports as near to the wished ones as can be without overlap (pool adjacent violators)."""
    ordered = sorted(wishes, key=wishes.__getitem__)
    offsets, edge = {}, 0.0
    pools: list[list[float]] = []
    for slot in ordered:
        offsets[slot] = edge + shape[slot][1]
        edge += shape[slot][0] + _GAP
        pools.append([wishes[slot] - offsets[slot]])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = (fmean(pool) for pool in pools for _ in pool)
    return {slot: offsets[slot] + shift for slot, shift in zip(ordered, shifts, strict=True)}
