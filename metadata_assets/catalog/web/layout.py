"""Places a directed graph in layers from left to right, with room for the edges that skip one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

_GAP = 14
_SWEEPS = 4

Link = tuple[str, str]


class Shape(NamedTuple):
    height: float = 0
    port: float = 0
    """How far below the node's top its edges meet it. The layout lines these points up."""


class Crossing(NamedTuple):
    """Where an edge passes through a layer between its ends."""

    layer: int
    y: float


class _Waypoint(NamedTuple):
    """The space kept free in a layer for an edge that passes through it."""

    link: Link
    layer: int


_Slot = str | _Waypoint
"""What takes up space in a layer: a node or a waypoint."""


@dataclass(frozen=True)
class Layout:
    """The places of a graph's nodes and edges."""

    layer: dict[str, int]
    top: dict[str, float]
    crossings: dict[Link, list[Crossing]]
    """The layers that each left-to-right edge passes through."""
    height: float


def arrange(shapes: Mapping[str, Shape], links: Iterable[Link], focus: str) -> Layout:
    forward, order = _without_cycles(shapes, links, focus)
    layer = _layers(order, forward)
    slots: dict[int, list[_Slot]] = defaultdict(list)
    for node in shapes:
        slots[layer[node]].append(node)
    before: dict[_Slot, list[_Slot]] = defaultdict(list)
    after: dict[_Slot, list[_Slot]] = defaultdict(list)
    waypoints = {
        (a, b): [_Waypoint((a, b), n) for n in range(layer[a] + 1, layer[b])] for a, b in forward
    }
    for (source, target), between in waypoints.items():
        for slot in between:
            slots[slot.layer].append(slot)
        chain: list[_Slot] = [source, *between, target]
        for left, right in pairwise(chain):
            after[left].append(right)
            before[right].append(left)

    shape: dict[_Slot, Shape] = defaultdict(Shape, shapes.items())
    port: dict[_Slot, float] = {}
    for column in slots.values():
        port |= _stacked(dict.fromkeys(column, 0), shape)
    for sweep in range(_SWEEPS * 2):
        neighbours = after if sweep % 2 else before
        for n in sorted(slots, reverse=bool(sweep % 2)):
            ideal = {s: fmean(port[other] for other in neighbours[s] or [s]) for s in slots[n]}
            port |= _stacked(ideal, shape)

    top = {slot: port[slot] - shape[slot].port for slot in port}
    highest = min(top.values())
    return Layout(
        layer=layer,
        top={node: top[node] - highest for node in shapes},
        crossings={
            link: [Crossing(point.layer, top[point] - highest) for point in points]
            for link, points in waypoints.items()
        },
        height=max(top[slot] + shape[slot].height for slot in top) - highest,
    )


def _without_cycles(
    nodes: Iterable[str], links: Iterable[Link], focus: str
) -> tuple[list[Link], list[str]]:
    """Returns the edges that close no cycle, and the nodes in an order that those edges follow."""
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
    """Puts each node in a layer right of its sources, and further if that shortens its edges."""
    layer: dict[str, int] = {}
    for node in order:
        layer[node] = max((layer[a] + 1 for a, b in links if b == node), default=0)
    for node in reversed(order):
        target_layers = [layer[b] for a, b in links if a == node]
        if target_layers and len(target_layers) >= sum(b == node for _, b in links):
            layer[node] = min(target_layers) - 1
    lowest = min(layer.values())
    return {node: n - lowest for node, n in layer.items()}


def _stacked(ideal: Mapping[_Slot, float], shape: Mapping[_Slot, Shape]) -> dict[_Slot, float]:
    """Places ports as near their ideal as possible without overlap (pool adjacent violators)."""
    ordered = sorted(ideal, key=ideal.__getitem__)
    offsets, edge = {}, 0.0
    pools: list[list[float]] = []
    for slot in ordered:
        offsets[slot] = edge + shape[slot].port
        edge += shape[slot].height + _GAP
        pools.append([ideal[slot] - offsets[slot]])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = (fmean(pool) for pool in pools for _ in pool)
    return {slot: offsets[slot] + shift for slot, shift in zip(ordered, shifts, strict=True)}
