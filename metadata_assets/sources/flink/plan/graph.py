"""Turns a job's plan into a graph of operators.

A plan links chains. Which operator of a chain feeds the next is worked out from the planner's
numbering, which counts each operator right after its inputs.
"""

import graphlib
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.plan import descriptions, operator_names
from metadata_assets.sources.flink.plan.descriptions import Line, PlanError, kind_of
from metadata_assets.sources.flink.snapshot import Feed, Operator

MAX_OPERATORS = 10_000
MAX_LENGTH = 16 << 20

_FUSED = re.compile(r"(\[\d+\]:)?MultipleInput\(.{0,2000}?members=\[\\n", re.DOTALL)
_PORT = re.compile(r"\[#(\d{1,9})\] ")


class Node(NamedTuple):
    """A chain of a plan, or a single operator of a stream graph."""

    id: str
    vertex: str
    lines: list[Line]
    inputs: list[str]
    single: bool = False
    """It is from a stream graph, which keeps a join's inputs in order and counts its ids up."""


def operators(nodes: Sequence[Node]) -> list[Operator]:
    """The job's operators, each after those that may feed it. Raises PlanError."""
    if sum(len(line.text) for node in nodes for line in node.lines) > MAX_LENGTH:
        raise PlanError(f"it is longer than {MAX_LENGTH >> 20} MB")
    graph = _Graph()
    by_id = {node.id: node for node in nodes}
    if any(source not in by_id for node in nodes for source in node.inputs):
        raise PlanError("a vertex has an input that is not in the plan")
    try:
        order = list(graphlib.TopologicalSorter({n.id: n.inputs for n in nodes}).static_order())
    except graphlib.CycleError:
        raise PlanError("its vertices form a cycle") from None
    for node_id in order:
        graph.add(by_id[node_id])
    # Unnumbered heads come last, and take the ends that no numbered operator claimed.
    for node_id in sorted(order, key=graph.turn):
        graph.connect(by_id[node_id])
    graph.arrange(nodes)
    return graph.operators


class _Graph:
    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self._chains: dict[str, list[int]] = {}
        self._loose_ends: dict[str, list[int]] = {}
        """The operators that nothing in their own chain reads, until a consumer claims them."""
        self._feeds: dict[str, list[Feed]] = {}
        self._rank: dict[int, float] = {}
        self._ports: dict[str, dict[int, list[Feed]]] = {}
        """For a fused head, by port from top to bottom, the feeds that wait for an input."""
        self._scans: dict[str, set[str]] = defaultdict(set)

    def add(self, node: Node) -> None:
        chain: list[int] = []
        for text, parent in node.lines:
            if parent is None and (fused := _FUSED.match(text)):
                index = self._add_fused(node, fused[1] or "", text[fused.end() :])
            else:
                feeds = [] if parent is None else [Feed([chain[parent]], chain[parent])]
                index = self._append(text, node.vertex, feeds)
            number = self.operators[index].number
            inherited = -1 if parent is None else self._rank[chain[parent]]
            self._rank[index] = inherited if number is None else number
            chain.append(index)
        self._chains[node.id] = chain
        # A fused or adaptive join is numbered last, so it goes by what follows it.
        if len(chain) > 1 and self._rank[chain[0]] > self._rank[chain[1]]:
            self._rank[chain[0]] = self._rank[chain[1]] - 0.5
        parents = {chain[line.parent] for line in node.lines if line.parent is not None}
        ends = [index for index in chain if index not in parents and self._can_feed(index)]
        self._loose_ends[node.id] = sorted(ends, key=self._rank.__getitem__)

    def _append(self, line: str, vertex: str, feeds: list[Feed]) -> int:
        if len(self.operators) >= MAX_OPERATORS:
            raise PlanError(f"it has more than {MAX_OPERATORS:,} operators")
        text, number, hints = descriptions.parse_line(line)
        self.operators.append(Operator(text, vertex, number, feeds, hints=hints))
        return len(self.operators) - 1

    def _add_fused(self, node: Node, number: str, members: str) -> int:
        """Unfolds a MultipleInput, whose members form a tree with the last operator as its root."""
        lines = descriptions.tree(members.rpartition("\\n]")[0].split("\\n"))
        ports: dict[int, list[Feed]] = {}
        inputs: dict[int | None, list[Feed]] = defaultdict(list)
        for position, (text, parent) in reversed(list(enumerate(lines))):
            port = _PORT.match(text)
            text = text[port.end() :] if port else text
            if port and not operator_names.table_read(text):
                feed = Feed([])
                ports[int(port[1])] = [feed, *ports.pop(int(port[1]), [])]
            else:
                index = self._append(
                    text if position else number + text, node.vertex, inputs[position]
                )
                self._scans[node.id].add(self.operators[index].text if port else "")
                feed = Feed([index], index)
            inputs[parent].insert(0, feed)
        if not inputs[None][0].candidates:
            raise PlanError("a fused operator has no members")
        self._ports[node.id] = dict(reversed(ports.items()))
        return inputs[None][0].best

    def _can_feed(self, index: int) -> bool:
        text = self.operators[index].text
        return operator_names.is_writer(text) or not (
            operator_names.sink(text) or operator_names.is_committer(text)
        )

    def turn(self, node_id: str) -> float:
        head = self._chains[node_id][0]
        return math.inf if self.operators[head].number is None else self._rank[head]

    def connect(self, node: Node) -> None:
        self._feeds[node.id] = [self._feed(source, node) for source in reversed(node.inputs)][::-1]

    def arrange(self, nodes: Sequence[Node]) -> None:
        """Orders each head's feeds, once it is known which operators have several readers."""
        chained = (feed for operator in self.operators for feed in operator.feeds)
        feeds = [feed for feed in chained if feed.candidates]
        feeds += itertools.chain.from_iterable(self._feeds.values())
        readers = Counter(feed.best for feed in feeds)
        for node in nodes:
            feeds = self._feeds[node.id]
            shared = [f for f in feeds if f.likely is None or readers[f.best] > 1]
            if node.id in self._ports:
                self._arrange_fused(node, feeds, shared)
            else:
                self._arrange(node, feeds, shared)

    def _numbered(self, feeds: list[Feed]) -> bool:
        return all(self._rank[feed.best] >= 0 for feed in feeds)

    def _arrange(self, node: Node, feeds: list[Feed], shared: list[Feed]) -> None:
        """An input that another reader reached first has a low number, whichever side it is on."""
        head = self.operators[self._chains[node.id][0]]
        head.feeds = feeds
        if node.single or len(feeds) < 2:
            return
        head.in_order = not shared
        if not self._numbered(feeds):
            return
        feeds.sort(key=lambda feed: self._rank[feed.best])
        last = self._rank[feeds[-1].best]
        if len(feeds) == 2 and shared == feeds[:1] and self.turn(node.id) == last + 3:
            # Two exchanges, which have numbers but no lines, follow the fresh input: its own, and
            # then that of the shared one. So the shared one is on the right.
            head.in_order = not {last + 1, last + 2} & set(self._rank.values())
            feeds.reverse()

    def _arrange_fused(self, node: Node, feeds: list[Feed], shared: list[Feed]) -> None:
        """The planner numbers the inputs from top to bottom. Without numbers they go by port."""
        head, ports = self.operators[self._chains[node.id][0]], self._ports[node.id]
        if self._numbered(feeds):
            feeds = sorted(feeds, key=lambda feed: self._rank[feed.best])
        else:
            ports = dict(sorted(ports.items()))
            if node.single:
                ids = sorted(range(len(feeds)), key=lambda i: node.inputs[i].zfill(20))
                feeds = [feeds[i] for i in ids]
        # A scan is spelled out among the members even when it runs in a chain of its own.
        feeds = [feed for feed in feeds if not self._is_among(self._scans[node.id], feed.best)]
        if ports and not feeds:
            raise PlanError("a fused operator lacks an input")
        head.fused_inputs = [feed.best for feed in feeds]
        everything = list(dict.fromkeys(index for feed in feeds for index in feed.candidates))
        sure = len(feeds) == len(ports) and not any(feed in shared for feed in feeds)
        for position, port in enumerate(ports.values()):
            for waiting in port:
                waiting.candidates = everything
                waiting.likely = feeds[position].likely if sure else None
        if len(feeds) > len(ports):  # A union feeds one of the ports, and nothing says which.
            head.text = "MultipleInput()"

    def _is_among(self, scans: set[str], index: int) -> bool:
        text = self.operators[index].text
        table = operator_names.source(text).name.replace(".", ", ")
        return text in scans or (
            bool(table) and any(f"[[{table}" in s.replace(".", ", ") for s in scans)
        )

    def _feed(self, source: str, consumer: Node) -> Feed:
        chain, limit = self._chains[source], self.turn(consumer.id)
        text = self.operators[self._chains[consumer.id][0]].text
        # Only what completes a sink can follow a writer.
        after_writer = limit == math.inf and not kind_of(text) and not operator_names.sink(text)
        if operator_names.is_committer(text) and not any(
            map(self._is_writer, self._loose_ends[source])
        ):
            return Feed([chain[-1]], chain[-1])

        def fits(index: int) -> bool:
            return self._rank[index] <= limit and (after_writer or not self._is_writer(index))

        ends = self._loose_ends[source]
        free = sorted(filter(fits, ends), key=self._is_writer)
        if free:
            ends.remove(free[-1])
        candidates = [i for i in reversed(chain) if self._can_feed(i) and fits(i)] or chain[-1:]
        only = candidates[0] if len(candidates) == 1 else None
        return Feed(candidates, free[-1] if free else only)

    def _is_writer(self, index: int) -> bool:
        return operator_names.is_writer(self.operators[index].text)
