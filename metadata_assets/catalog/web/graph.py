"""The lineage drawing: cards for entities, rows for columns, and the lines between them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from metadata_assets.catalog import entities, lineage
from metadata_assets.catalog.entities import Summary
from metadata_assets.catalog.lineage import Edge, Node
from metadata_assets.catalog.tables import Connection
from metadata_assets.catalog.web import layout

MAX_CARDS = 60
_CARD_WIDTH = 200
# style.css gives the same heights to a card's heading and rows.
_HEADING = 52
_ROW = 24
_FOOT = 6
_LAYER_WIDTH = _CARD_WIDTH + 56
_MARGIN = 24
_ROWS_SHOWN = 8
_ROOMY = 3
"""With no more cards than this in any layer, there is room for columns off the path."""


@dataclass(frozen=True)
class Card:
    about: Summary
    x: float
    y: float
    height: float
    rows: list[str]
    lit: list[str]
    """The rows on the chosen column's path."""
    is_carrier: bool
    """A job on the path. Its rows are operations, not columns."""
    more: int
    width: int = _CARD_WIDTH


@dataclass(frozen=True)
class Drawing:
    column: str | None
    choices: list[str]
    """The columns that have lineage."""
    cards: list[Card]
    lines: list[str]
    """SVG paths."""
    layers: int
    width: float
    height: float
    is_cut: bool
    """Some entities were left out to keep within `MAX_CARDS`."""


def draw(db: Connection, urn: str, depth: int, column: str | None) -> Drawing:
    """The entities within `depth` hops, or the whole path of one column."""
    column = lineage.find_column(db, urn, column) if column else None
    sides = (lineage.walk(db, urn, way, None if column else depth, column) for way in lineage.WAYS)
    # The two sides take turns, so that a crowd on one leaves room for the other.
    edges = [e for pair in zip_longest(*map(_until_crowded, sides)) for e in pair if e]
    lit, links, is_cut = _select((urn, column), edges)
    carriers = {edge.via for edge in edges}
    between = [(source[0], target[0]) for source, target in links]

    layers = layout.arrange(dict.fromkeys(lit, 0), between, urn).layer
    roomy = max(Counter(layers.values()).values()) <= _ROOMY
    offered = lineage.linked_columns(db, lit if roomy else [urn])
    rows = {e: _rows(lit[e], [] if e in carriers else offered.get(e, [])) for e in lit}
    more = {e: len(set(offered.get(e, ())) - set(rows[e])) for e in lit}
    counts = {e: len(rows[e]) + bool(more[e]) for e in lit}
    heights = {e: _HEADING + (count and count * _ROW + _FOOT) for e, count in counts.items()}
    placed = layout.arrange(heights, between, urn)

    about = entities.summaries(db, lit)
    cards = {
        e: Card(
            *(about[e], _left(placed.layer[e]), _MARGIN + round(placed.top[e]), heights[e]),
            *(rows[e], lit[e], e in carriers, more[e]),
        )
        for e in lit
    }
    return Drawing(
        column=column,
        choices=offered.get(urn, []),
        cards=list(cards.values()),
        lines=[_line(source, target, cards, placed) for source, target in links],
        layers=max(placed.layer.values()) + 1,
        width=_left(max(placed.layer.values())) + _CARD_WIDTH + _MARGIN,
        height=round(placed.height) + 2 * _MARGIN,
        is_cut=is_cut,
    )


def _until_crowded(edges: Iterable[Edge]) -> Iterable[Edge]:
    """Stops the walk once it has more than can be drawn."""
    reached = set()
    for edge in edges:
        yield edge
        reached.add(edge.far_end[0])
        if len(reached) > MAX_CARDS:
            return


def _select(
    start: Node, edges: Iterable[Edge]
) -> tuple[dict[str, list[str]], list[tuple[Node, Node]], bool]:
    """The nearest entities with their rows on the path, the links, and whether any were cut."""
    lit = {start[0]: [start[1]] if start[1] else []}
    links: dict[tuple[Node, Node], None] = {}
    is_cut = False
    for edge in edges:
        chain = list(edge.ends)
        if edge.via:
            chain.insert(
                1, (edge.via, f"{edge.operation or ''} → {edge.downstream_column}".strip())
            )
        if edge.near_end[0] not in lit or len(lit.keys() | {e for e, _ in chain}) > MAX_CARDS:
            is_cut = True
            continue
        for entity, row in chain:
            rows = lit.setdefault(entity, [])
            if row is not None and row not in rows:
                rows.append(row)
        links |= dict.fromkeys(pairwise(chain))
    return lit, list(links), is_cut


def _rows(lit: list[str], offered: list[str]) -> list[str]:
    room = len(offered) if len(offered) <= _ROWS_SHOWN + 1 else _ROWS_SHOWN
    others = [name for name in offered if name not in lit][: max(0, room - len(lit))]
    return sorted([*lit, *others], key=str.casefold)


def _left(layer: int) -> int:
    return _MARGIN + layer * _LAYER_WIDTH


def _line(source: Node, target: Node, cards: dict[str, Card], placed: layout.Layout) -> str:
    (left, y), (end, end_y) = (_anchor(cards[entity], row) for entity, row in (source, target))
    x = left + _CARD_WIDTH
    crossings = placed.crossings.get((source[0], target[0]))
    if crossings is None:  # It closes a cycle, so it goes back above the cards.
        above = min(c.y for c in cards.values() if end <= c.x <= left) - _MARGIN * 2 // 3
        out, back = x + _MARGIN - 4, end - _MARGIN + 4
        return (
            f"M{x} {y}C{out} {y} {out} {above} {x} {above}"
            f"H{end}C{back} {above} {back} {end_y} {end} {end_y}"
        )
    path = f"M{x} {y}"
    for next_x, next_y in [*((_left(n), _MARGIN + round(h)) for n, h in crossings), (end, end_y)]:
        half = (x + next_x) / 2
        path += f"C{half} {y} {half} {next_y} {next_x} {next_y}"
        x, y = next_x + _CARD_WIDTH, next_y
        path += f"H{x}" if next_x != end else ""
    return path


def _anchor(card: Card, row: str | None) -> tuple[float, float]:
    down = _HEADING / 2 if row is None else _HEADING + (card.rows.index(row) + 0.5) * _ROW
    return card.x, card.y + down
