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
_USUAL_DEPTH = 3
_COMFORTABLE = 24
"""With more entities than this, a drawing starts with fewer hops."""
_WIDTHS = ((280, 400), (248, 336), (208, 256))
"""Of a card and of a layer: with up to three layers, with four, and with more."""
# style.css gives the same heights to a card's heading and rows.
_HEADING = 52
_ROW = 24
_FOOT = 6
_MARGIN = 24
_ROWS_SHOWN = 8
_ROOMY = 3
"""With no more cards than this in any layer, there is room for columns off the path."""


@dataclass
class Card:
    about: Summary
    rows: list[str]
    lit: list[str]
    """The rows on the chosen column's path."""
    is_carrier: bool
    """A job on the path. Its rows are operations, not columns."""
    more: int
    x: int = 0
    y: int = 0
    width: int = 0

    @property
    def height(self) -> int:
        rows = len(self.rows) + bool(self.more)
        return _HEADING + (rows and rows * _ROW + _FOOT)

    def port(self, row: str | None) -> int:
        """How far down the card a line meets this row, or the heading."""
        return _HEADING // 2 if row is None else _HEADING + self.rows.index(row) * _ROW + _ROW // 2


@dataclass(frozen=True)
class Drawing:
    column: str | None
    depth: int | None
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


def draw(db: Connection, urn: str, depth: int | None, column: str | None) -> Drawing:
    """The whole path of one column, or the entities within `depth` hops: by default, what fits."""
    column = lineage.find_column(db, urn, column) if column else None
    reach = None if column else depth or _USUAL_DEPTH
    sides = (_until_crowded(lineage.walk(db, urn, way, reach, column)) for way in lineage.WAYS)
    # The two sides take turns, so that a crowd on one leaves room for the other.
    edges = [edge for pair in zip_longest(*sides) for edge in pair if edge]
    while reach and reach > 1 and not depth and len({e.far_end for e in edges}) > _COMFORTABLE:
        reach -= 1
        edges = [edge for edge in edges if edge.depth <= reach]
    lit, links, is_cut = _select((urn, column), edges)
    between = [(source[0], target[0]) for source, target in links]

    layers = layout.arrange(dict.fromkeys(lit, (0, 0)), between, urn).layer
    roomy = max(Counter(layers.values()).values()) <= _ROOMY
    offered = lineage.linked_columns(db, lit if roomy else [urn])
    carriers = {edge.via for edge in edges}
    cards = {
        entity: _card(about, lit[entity], offered.get(entity, []), entity in carriers)
        for entity, about in entities.summaries(db, lit).items()
    }
    shapes = {e: (c.height, c.port(c.lit[0] if c.lit else None)) for e, c in cards.items()}
    placed = layout.arrange(shapes, between, urn)
    count = max(layers.values()) + 1
    width, step = _WIDTHS[(count > 3) + (count > 4)]
    lefts = [_MARGIN + layer * step for layer in range(count)]
    for entity, card in cards.items():
        card.x, card.y = lefts[layers[entity]], _MARGIN + round(placed.top[entity])
        card.width = width
    return Drawing(
        column=column,
        depth=reach,
        choices=offered.get(urn, []),
        cards=list(cards.values()),
        lines=[_line(source, target, cards, placed, lefts) for source, target in links],
        layers=count,
        width=lefts[-1] + width + _MARGIN,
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


def _card(about: Summary, lit: list[str], offered: list[str], is_carrier: bool) -> Card:
    others = [] if is_carrier else [name for name in offered if name not in lit]
    room = max(0, _ROWS_SHOWN - len(lit))
    shown = others if len(others) <= room + 1 else others[:room]
    rows = sorted([*lit, *shown], key=str.casefold)
    return Card(about, rows, lit, is_carrier, more=len(others) - len(shown))


def _line(
    source: Node, target: Node, cards: dict[str, Card], placed: layout.Layout, lefts: list[int]
) -> str:
    first, last = cards[source[0]], cards[target[0]]
    x, y = first.x + first.width, first.y + first.port(source[1])
    end, end_y = last.x, last.y + last.port(target[1])
    crossings = placed.crossings.get((source[0], target[0]))
    if crossings is None:  # It closes a cycle, so it goes back above the cards.
        above = min(c.y for c in cards.values() if end <= c.x <= first.x) - _MARGIN * 2 // 3
        out, back = x + _MARGIN - 4, end - _MARGIN + 4
        return (
            f"M{x} {y}C{out} {y} {out} {above} {x} {above}"
            f"H{end}C{back} {above} {back} {end_y} {end} {end_y}"
        )
    path = f"M{x} {y}"
    for next_x, next_y in [*((lefts[n], _MARGIN + round(h)) for n, h in crossings), (end, end_y)]:
        half = (x + next_x) / 2
        path += f"C{half} {y} {half} {next_y} {next_x} {next_y}"
        x, y = next_x + first.width, next_y
        path += f"H{x}" if next_x != end else ""
    return path
