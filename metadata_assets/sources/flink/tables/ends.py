"""Finds a job's sources and sinks among its operators, and ties each to a table or to topics."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from metadata_assets.sources.flink.plan import forms
from metadata_assets.sources.flink.plan.descriptions import kind_of
from metadata_assets.sources.flink.plan.forms import Mention
from metadata_assets.sources.flink.snapshot import Operator, Run
from metadata_assets.sources.flink.tables import connectors
from metadata_assets.sources.flink.tables.catalogs import Tables
from metadata_assets.sources.flink.tables.connectors import Dataset, Unknown
from metadata_assets.sources.flink.tables.ddl import Table, TablePath

_TOPICS = re.compile(r"\[?([\w.-]+(?:[,;] ?[\w.-]+)*)\]?", re.ASCII)


@dataclass
class End:
    """A source or a sink. It ends up with datasets or with a problem."""

    operator: int | None
    """None for a table that the job writes through an operator we cannot tell from the others."""
    mention: Mention
    label: str
    hints: dict[str, str] = field(default_factory=dict)
    path: TablePath | None = None
    table: Table | None = None
    datasets: list[Dataset] = field(default_factory=list)
    problem: Unknown | None = None

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        try:
            yield
        except Unknown as problem:
            self.problem = problem

    def settle(self, path: TablePath, tables: Tables) -> None:
        self.path, self.problem = path, None
        with self.trying():
            self.table = tables.definition(path)
            self.datasets = tables.datasets(path, self.hints)

    def settle_by_name(self, tables: Tables) -> None:
        """Resolve it from its operator's words alone."""
        naming, name, platform = self.mention
        with self.trying():
            if naming in ("path", "parts"):
                self.settle(tables.path(name, "." if naming == "path" else ", "), tables)
            elif naming == "topic" and (topics := _TOPICS.fullmatch(name)):
                self.datasets = [Dataset("kafka", t) for t in re.split(r"[,;] ?", topics[1])]
            elif naming != "suffix":
                raise Unknown("its operator does not name a table or a topic")
            elif platform and "." in name:
                self._settle_in_lake(name, platform, tables)
            elif len(paths := tables.called(name)) == 1:
                self.settle(paths[0], tables)
            else:
                which = ", ".join(map(str, paths)) if paths else "no table that we can see"
                raise Unknown(f"its operator gives only the name `{name}`, which fits {which}")

    def _settle_in_lake(self, name: str, platform: str, tables: Tables) -> None:
        """The operator names the dataset. Its table, if one is visible, adds the columns."""
        if "/" in name:
            raise Unknown("its operator gives a location, not a table")
        if name.count(".") >= 2 and tables.mapping(name.partition(".")[0]).platform:
            self.settle(tables.path(name), tables)
            return
        database, table = name.split(".")[-2:]
        dataset = connectors.in_catalog(platform, database, table)
        with contextlib.suppress(Unknown):
            for path in tables.called(name):
                if tables.datasets(path, {}) == [dataset]:
                    self.path, self.table = path, tables.definition(path)
        self.datasets = [dataset]


def _end(index: int, operator: Operator, mention: Mention) -> End:
    label = mention.name.replace(", ", ".") if mention.naming == "parts" else mention.name
    return End(index, mention, label or operator.text[:100], dict(operator.hints))


def sources(run: Run, tables: Tables, known_topics: Collection[str]) -> list[End]:
    operators = run.operators
    ends: dict[int, End] = {}
    for index, operator in enumerate(operators):
        if mention := forms.table_read(operator.text):
            end = _end(index, operator, mention)
            end.settle_by_name(tables)
            if operator.feeds and mention.naming == "parts":
                # Either the connector puts helpers before its scan, or a DataStream has a name.
                if not end.datasets:
                    continue
                for helper in _ancestors(operators, index):
                    ends.pop(helper, None)
            ends[index] = end
        elif not operator.feeds and kind_of(operator.text) != "Values":
            ends[index] = _end(index, operator, forms.source(operator.text))
            sql = run.name.startswith(forms.DEFAULT_NAME) and not any(map(_is_bridge, operators))
            _settle_head(ends[index], sql or _feeds_sql(operators, index), tables)
    metrics = {vertex.id: vertex.topics for vertex in run.vertices}
    for index, end in ends.items():
        if not operators[index].feeds and (topics := metrics.get(operators[index].vertex)):
            _believe_metrics(end, topics, known_topics)
    return list(ends.values())


def _settle_head(end: End, feeds_sql: bool, tables: Tables) -> None:
    with end.trying():
        naming, name, platform = end.mention
        if name.count(".") >= 2:
            # Flink 2.3 calls a table's scan `KafkaSource-cat.db.tbl`, which looks like a topic.
            table = naming == "topic" and (feeds_sql or tables.defines(name))
            if table or (naming == "suffix" and not platform):
                end.mention = end.mention._replace(naming="path")
        elif naming == "suffix" and not platform and not feeds_sql:
            end.mention = Mention("none")  # Its author chose the name, so it need not be a table's.
        end.settle_by_name(tables)


def _feeds_sql(operators: Sequence[Operator], index: int) -> bool:
    readers = (op for op in operators if any(feed.best == index for feed in op.feeds))
    return any(
        not _is_bridge(op)
        and (op.number is not None or kind_of(op.text) or forms.is_writer(op.text))
        for op in readers
    )


def _is_bridge(operator: Operator) -> bool:
    scans_a_stream = bool(operator.feeds) and kind_of(operator.text).endswith("Scan")
    return scans_a_stream or forms.is_bridge(operator.text)


def _believe_metrics(end: End, spelled: Sequence[str], known: Collection[str]) -> None:
    """Metrics show what is really read, whatever a name, a hint or a later ALTER TABLE says."""
    claimed = [dataset.name for dataset in end.datasets if dataset.platform == "kafka"]
    if set(spelled) <= {topic.replace(".", "_") for topic in claimed}:
        return
    end.datasets, end.problem, doubtful = [], None, []
    for name in spelled:
        fits = {topic for topic in (*claimed, *known) if topic.replace(".", "_") == name}
        if len(fits) == 1 or "_" not in name:
            end.datasets.append(Dataset("kafka", min(fits, default=name)))
        else:
            doubtful.append(name)
    if doubtful:
        end.problem = UnknownTopics(doubtful)


class UnknownTopics(Unknown):
    def __init__(self, spelled: list[str]) -> None:
        super().__init__(f"its metrics show {', '.join(spelled)}, where each `_` may be a `.`")
        self.spelled = spelled


def sinks(operators: Sequence[Operator]) -> list[End]:
    """The sinks, not yet resolved. Each is the first operator of its connector that tells of it."""
    ends: list[End] = []
    past_a_sink: set[int] = set()
    for index, operator in enumerate(operators):
        mention = forms.sink(operator.text)
        if any(feed.best in past_a_sink for feed in operator.feeds) or forms.returns_to_client(
            operator.text
        ):
            past_a_sink.add(index)
        elif operator.feeds and (mention or forms.is_epilogue(operator.text)):
            past_a_sink.add(index)
            ends.append(_end(index, operator, mention or Mention("none")))
    return ends


def _ancestors(operators: Sequence[Operator], index: int) -> set[int]:
    found, pending = set[int](), [index]
    while pending:
        new = {feed.best for feed in operators[pending.pop()].feeds} - found
        found |= new
        pending += new
    return found
