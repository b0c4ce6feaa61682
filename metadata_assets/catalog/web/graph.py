"""The lineage drawing: cards for entities, rows for columns, and the lines between them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import entities, lineage
from metadata_assets.catalog.entities import Summary
from metadata_assets.catalog.lineage import Edge, Node
from metadata_assets.catalog.web import layout

MAX_CARDS = 60
_DEFAULT_DEPTH = 3
_MAX_CARDS_BY_DEFAULT = 24
"""With more entities than this, a drawing starts with fewer hops."""
# style.css gives the same heights to a card's heading and rows.
_HEADING = 52
_ROW = 24
_BOTTOM_PADDING = 6
_MARGIN = 24
_ROWS_SHOWN = 8
_SMALL_LAYER_CARDS = 3
"""With no more cards than this in any layer, there is room for columns off the path."""


_WIDTHS = ((280, 400), (248, 336), (208, 256))
"""The widths of a card and of a layer, for up to three layers, for four, and for more."""


class _Selection(NamedTuple):
    """The entities to draw, which are the nearest ones."""

    highlighted: dict[str, list[str]]
    """For each entity, its rows on the chosen column's path."""
    links: list[tuple[Node, Node]]
    is_cut: bool


@dataclass
class Card:
    """The box that stands for one entity in the drawing."""

    about: Summary
    rows: list[str]
    highlighted: list[str]
    """The rows on the chosen column's path."""
    is_job_on_path: bool
    """Whether the card is a job on the path. Its rows are then operations, not columns."""
    more: int
    """How many of its columns are not shown."""
    missing: set[str]
    """The columns that lineage names and its schema does not have."""
    x: int = 0
    y: int = 0
    width: int = 0

    @property
    def height(self) -> int:
        rows = len(self.rows) + bool(self.more)
        return _HEADING + (rows and rows * _ROW + _BOTTOM_PADDING)

    def port(self, row: str | None) -> int:
        """Returns how far down the card a line meets this row, or the heading."""
        return _HEADING // 2 if row is None else _HEADING + self.rows.index(row) * _ROW + _ROW // 2


@dataclass(frozen=True)
class Drawing:
    """The placed cards and lines that the lineage template draws."""

    column: str | None
    depth: int | None
    choices: list[str]
    """The columns that have lineage."""
    cards: list[Card]
    lines: list[str]
    """The SVG path of each line."""
    layers: int
    width: float
    height: float
    is_cut: bool
    """Some entities were left out to keep within `MAX_CARDS`."""
    missing: set[str]
    """The `choices` that the schema does not have."""
    beyond: list[str]
    """The directions in which more lies beyond `depth`."""
    stubs: list[str]
    """The SVG path of a short line at each card from which more lies beyond."""


def draw(db: Connection, urn: str, depth: int | None, column: str | None) -> Drawing:
    """Draws one column's whole path, or the entities within `depth` hops, or as many as fit."""
    column = lineage.find_column(db, urn, column) if column else None
    hops = None if column else depth or _DEFAULT_DEPTH
    walks = (lineage.walk(db, urn, way, hops and hops + 1, column) for way in lineage.DIRECTIONS)
    # Upstream and downstream edges alternate, so that a large side leaves room for the other.
    edges = [edge for pair in zip_longest(*map(_up_to_max_cards, walks)) for edge in pair if edge]
    while hops and hops > 1 and not depth and _entities_within(edges, hops) > _MAX_CARDS_BY_DEFAULT:
        hops -= 1
    edges, beyond = lineage.within(edges, hops) if hops else (edges, set())
    highlighted, links, is_cut = _select(Node(urn, column), edges)
    between = [(source.urn, target.urn) for source, target in links]

    layers = layout.arrange(dict.fromkeys(highlighted, layout.Shape()), between, urn).layer
    has_room = max(Counter(layers.values()).values()) <= _SMALL_LAYER_CARDS
    linked_columns = lineage.linked_columns(db, highlighted if has_room else [urn])
    jobs_on_path = {edge.via or (edge.downstream if edge.only_reads else None) for edge in edges}
    schemas = entities.columns(db, highlighted if column else linked_columns)
    cards = {
        entity: _card(
            about,
            highlighted[entity],
            linked_columns.get(entity, []),
            schemas.get(entity, []),
            entity in jobs_on_path,
        )
        for entity, about in entities.summaries(db, highlighted).items()
    }
    shapes = {
        entity: layout.Shape(
            card.height, card.port(card.highlighted[0] if card.highlighted else None)
        )
        for entity, card in cards.items()
    }
    placed = layout.arrange(shapes, between, urn)
    count = max(layers.values()) + 1
    width, step = _WIDTHS[(count > 3) + (count > 4)]
    lefts = [_MARGIN + layer * step for layer in range(count)]
    for entity, card in cards.items():
        card.x, card.y = lefts[layers[entity]], _MARGIN + round(placed.top[entity])
        card.width = width
    return Drawing(
        column=column,
        depth=hops,
        choices=linked_columns.get(urn, []),
        cards=list(cards.values()),
        lines=[_line(source, target, cards, placed, lefts) for source, target in links],
        layers=count,
        width=lefts[-1] + width + _MARGIN,
        height=round(placed.height) + 2 * _MARGIN,
        is_cut=is_cut,
        missing=cards[urn].missing,
        beyond=sorted({way for _, way in beyond}, reverse=True),
        stubs=sorted(_stub(cards[node.urn], way) for node, way in beyond if node.urn in cards),
    )


def _entities_within(edges: list[Edge], hops: int) -> int:
    return len({edge.far_end for edge in edges if edge.depth <= hops})


def _stub(card: Card, direction: str) -> str:
    y, length = card.y + card.port(None), _MARGIN - 2
    if direction == "upstream":
        return f"M{card.x - length} {y}H{card.x}"
    return f"M{card.x + card.width} {y}h{length}"


def _up_to_max_cards(edges: Iterable[Edge]) -> Iterable[Edge]:
    """Stops the walk once it has more than can be drawn."""
    reached = set()
    for edge in edges:
        yield edge
        reached.add(edge.far_end.urn)
        if len(reached) > MAX_CARDS:
            return


def _select(start: Node, edges: Iterable[Edge]) -> _Selection:
    highlighted = {start.urn: [start.column] if start.column else []}
    links: dict[tuple[Node, Node], None] = {}
    is_cut = False
    for edge in edges:
        chain = list(edge.ends)
        if edge.via:
            row_title = f"{edge.operation or ''} → {edge.downstream_column}".strip()
            chain.insert(1, Node(edge.via, row_title))
        elif edge.only_reads:
            chain[1] = Node(edge.downstream, f"reads {edge.upstream_column}")
        cards = highlighted.keys() | {node.urn for node in chain}
        if edge.near_end.urn not in highlighted or len(cards) > MAX_CARDS:
            is_cut = True
            continue
        for entity, row in chain:
            rows = highlighted.setdefault(entity, [])
            if row is not None and row not in rows:
                rows.append(row)
        links |= dict.fromkeys(pairwise(chain))
    return _Selection(highlighted, list(links), is_cut)


def _card(
    about: Summary,
    highlighted: list[str],
    linked_columns: list[str],
    schema: list[str],
    is_job_on_path: bool,
) -> Card:
    # The path may spell a column in another letter case than the schema does.
    exact, folded = set(schema), set(map(str.casefold, schema))
    respelt = {name.casefold() for name in highlighted if name not in exact}
    others = [it for it in linked_columns if it not in highlighted and it.casefold() not in respelt]
    others = [] if is_job_on_path else others
    missing = {it for it in (*highlighted, *others) if schema and it.casefold() not in folded}
    room = max(0, _ROWS_SHOWN - len(highlighted))
    shown = others if len(others) <= room + 1 else others[:room]
    rows = sorted([*highlighted, *shown], key=str.casefold)
    return Card(about, rows, highlighted, is_job_on_path, len(others) - len(shown), missing)


def _line(
    source: Node, target: Node, cards: dict[str, Card], placed: layout.Layout, lefts: list[int]
) -> str:
    first, last = cards[source.urn], cards[target.urn]
    x, y = first.x + first.width, first.y + first.port(source.column)
    end, end_y = last.x, last.y + last.port(target.column)
    crossings = placed.crossings.get((source.urn, target.urn))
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
