"""Turns a job's plan into a list of operators, each with the operators that may feed it."""

import graphlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.plan import descriptions, operator_names
from metadata_assets.sources.flink.plan.descriptions import Line, PlanError, attribute, kind_of
from metadata_assets.sources.flink.snapshot import Feed, Operator

MAX_OPERATORS = 10_000
MAX_LENGTH = 16 << 20

_FUSED = re.compile(r"(?:\[\d+\]:)?MultipleInput\(.{0,2000}?members=\[\\n", re.DOTALL)
_INNERMOST_FUSED = re.compile(r"MultipleInput\((?:(?!MultipleInput\().)*?\\n\]\)", re.DOTALL)
_CHAINED_SOURCE = re.compile(r"(?:^\) \[|, )(?=\[\d+\]:|Source: |\w*TableSourceScan\()")
_PORT = re.compile(r"\[#\d{1,9}\] ")
_REUSABLE = re.compile(r"\(reuse_id=\[(\d+)\]\)$")
_REUSED = re.compile(r"Reused\(reference_id=\[(\d+)\]\)$")


class Node(NamedTuple):
    """A chain of a plan, or a single operator of a stream graph."""

    id: str
    vertex: str
    lines: list[Line]
    inputs: list[rest.Edge]
    """The inputs, in no useful order: not even a stream graph lists a join's left input first."""


def operators(nodes: Sequence[Node]) -> list[Operator]:
    """Returns the job's operators, each after those that may feed it. Raises PlanError."""
    if sum(len(line.text) for node in nodes for line in node.lines) > MAX_LENGTH:
        raise PlanError(f"it is longer than {MAX_LENGTH >> 20} MB")
    by_id = {node.id: node for node in nodes}
    if any(edge.id not in by_id for node in nodes for edge in node.inputs):
        raise PlanError("a vertex has an input that is not in the plan")
    try:
        edges = {node.id: [edge.id for edge in node.inputs] for node in nodes}
        order = list(graphlib.TopologicalSorter(edges).static_order())
    except graphlib.CycleError:
        raise PlanError("its vertices form a cycle") from None
    graph = _Graph()
    for node_id in order:
        graph.add(by_id[node_id])
    return graph.operators


class _Graph:
    """Collects a job's operators as the nodes of its plan are added, upstream first."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self._chains: dict[str, list[int]] = {}
        """The operators of each node, starting with those that nothing in its chain reads."""

    def add(self, node: Node) -> None:
        chain: list[int] = []
        for text, parent in node.lines:
            if parent is not None:
                index = self._append(text, node, [Feed([chain[parent]])])
            elif fused := _FUSED.match(text):
                index = self._add_fused(node, text[fused.end() :])
            else:
                index = self._append(text, node, self._feeds(node, text))
                self.operators[index].in_order = len(node.inputs) < 2
            chain.append(index)
        parents = {chain[line.parent] for line in node.lines if line.parent is not None}
        self._chains[node.id] = sorted(chain, key=lambda index: (index in parents, -index))

    def _append(self, line: str, node: Node, feeds: list[Feed]) -> int:
        if len(self.operators) >= MAX_OPERATORS:
            raise PlanError(f"it has more than {MAX_OPERATORS:,} operators")
        operator = descriptions.operator(line, node.vertex)
        operator.feeds = feeds
        self.operators.append(operator)
        return len(self.operators) - 1

    def _feeds(self, node: Node, line: str) -> list[Feed]:
        reader = descriptions.operator(line, node.vertex)
        return [Feed(self._candidates(edge.id, reader.text, reader.number)) for edge in node.inputs]

    def _candidates(self, source: str, reader: str, number: int | None) -> list[int]:
        """Lists a chain's operators that this reader may read. Only a sink's own follow a sink."""
        chain = self._chains[source]
        texts = {index: self.operators[index].text for index in chain}
        sinks = [
            i
            for i in chain
            if operator_names.sink(texts[i]) or operator_names.is_committer(texts[i])
        ]
        others = [index for index in chain if index not in sinks]
        unfinished = [
            i for i in sinks if operator_names.is_writer(texts[i]) or "compact-" in texts[i]
        ]
        prefix = reader.partition(": ")[0] + ": "  # A sink's operators start with its name.
        own = [i for i in sinks if prefix != "Sink: " and texts[i].startswith(prefix)]
        if own or operator_names.is_committer(reader):
            return own or unfinished or sinks or chain
        if number is None and not kind_of(reader) and not operator_names.sink(reader):
            return unfinished + others or chain
        return others or chain

    def _add_fused(self, node: Node, description: str) -> int:
        """Unfolds a MultipleInput. Its members form a tree, whose root is the last operator.

        The leaves are its ports, `[#1]` and so on, each with the text of what it reads. Sources
        that are chained to it follow the tree, and have no edges.
        """
        members, _, rest = description.rpartition("\\n]")
        while _INNERMOST_FUSED.search(members):  # A port repeats the text of a fused input.
            members = _INNERMOST_FUSED.sub("Exchange()", members)
        lines = descriptions.tree(members.split("\\n"))
        chained = _CHAINED_SOURCE.split(rest[:-1])[1:]
        feeds = self._feeds(node, "MultipleInput()")
        feeds += [Feed([self._append(text, node, [])]) for text in chained]
        children: dict[int | None, list[int]] = defaultdict(list)
        for position, line in enumerate(lines):
            children[line.parent].append(position)
        uses = Counter(port[0] for line in lines if (port := _PORT.match(line.text)))
        ports: dict[str, int] = {}
        reusable: dict[str, int] = {}
        added: dict[int, int] = {}
        pending = [0]
        while pending:  # Depth first, so that a member is added before any reference to it.
            position = pending[-1]
            if waiting := [child for child in children[position] if child not in added]:
                pending += reversed(waiting)
                continue
            text = lines[pending.pop()].text
            label = _REUSABLE.search(text)
            text = text[: label.start()] if label else text
            if port := _PORT.match(text):
                if port[0] not in ports:
                    ports[port[0]] = self._add_port(node, text[port.end() :], feeds, uses[port[0]])
                added[position] = ports[port[0]]
            elif (reference := _REUSED.match(text)) and reference[1] in reusable:
                added[position] = reusable[reference[1]]
            else:
                inputs = [Feed([added[child]]) for child in children[position]]
                added[position] = self._append(text, node, inputs)
            if label:
                reusable[label[1]] = added[position]
        if not feeds or not ports or added[0] in ports.values():
            raise PlanError("a fused operator lacks its members or its inputs")
        for index in ports.values():
            self.operators[index].port_of = added[0]
        return added[0]

    def _add_port(self, node: Node, line: str, feeds: list[Feed], uses: int) -> int:
        """Adds a port, which reads some of the fused operator's edges and passes their rows on."""
        text = descriptions.operator(line, node.vertex).text
        if kind_of(text) == "Exchange":
            strategies = [edge.ship_strategy or "" for edge in node.inputs]
            strategies += [""] * (len(feeds) - len(strategies))  # For the chained sources.
            pairs = zip(feeds, strategies, strict=True)
            feeds = [feed if _ships_as(text, strategy) else Feed([]) for feed, strategy in pairs]
        elif kind_of(text) != "Union":
            # It reads one operator directly, and repeats that one's text.
            same = {i for feed in feeds for i in feed.candidates if self.operators[i].text == text}
            if same:
                feeds = [Feed([i for i in feed.candidates if i in same]) for feed in feeds]
            listed = attribute(text, "fields") if operator_names.table_read(text) else None
            text = "Exchange()" if listed is None else f"Port(fields=[{listed}])"
        index = self._append(text, node, feeds)
        self.operators[index].in_order, self.operators[index].uses = False, uses
        return index


def _ships_as(exchange: str, strategy: str) -> bool:
    """Tells whether an edge with this strategy can belong to this exchange."""
    distribution = attribute(exchange, "distribution") or ""
    both_known = distribution.startswith(("hash[", "broadcast"))
    both_known &= strategy.startswith(("HASH[", "BROADCAST"))
    return not both_known or distribution.lower() == strategy.lower()
