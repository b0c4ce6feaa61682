"""Finds a job's sources and sinks among its operators, and ties each to a table or to topics."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from metadata_assets.sources.flink.columns.sql_values import Read
from metadata_assets.sources.flink.plan import operator_names
from metadata_assets.sources.flink.plan.descriptions import kind_of
from metadata_assets.sources.flink.plan.operator_names import Mention
from metadata_assets.sources.flink.snapshot import JobRun, Operator
from metadata_assets.sources.flink.tables import connectors
from metadata_assets.sources.flink.tables.catalogs import Tables
from metadata_assets.sources.flink.tables.connectors import Dataset, UnknownDataset
from metadata_assets.sources.flink.tables.definitions import Table, TablePath

_TOPICS = re.compile(r"\[?([\w.-]+(?:[,;] ?[\w.-]+)*)\]?", re.ASCII)


@dataclass
class Endpoint:
    """A source or a sink of a job. Once resolved, it has datasets or a problem."""

    operator: int | None
    """The operator's index, or None for a written table whose sink operator is not known."""
    mention: Mention
    label: str
    hints: dict[str, str] = field(default_factory=dict)
    path: TablePath | None = None
    table: Table | None = None
    datasets: list[Dataset] = field(default_factory=list)
    problem: UnknownDataset | None = None
    reads_other_topics: bool = False
    """Whether its metrics show topics that its table does not name."""

    def field_of(self, dataset: Dataset, column: str) -> str | None:
        """Returns a column's name in one of the datasets, or None if that has no such field."""
        name = self.table.stored_name(column) if self.table else column
        return name and connectors.stored_field(dataset, self.path.table if self.path else "", name)

    @contextlib.contextmanager
    def recording_problem(self) -> Iterator[None]:
        try:
            yield
        except UnknownDataset as problem:
            self.problem = problem

    def resolve(self, path: TablePath, tables: Tables) -> None:
        self.path, self.problem = path, None
        with self.recording_problem():
            self.table = tables.definition(path)
            self.datasets = tables.datasets(path, self.hints)

    def resolve_by_name(self, tables: Tables) -> None:
        """Resolves this endpoint from the name in its operator's text."""
        naming, name, platform = self.mention
        with self.recording_problem():
            if naming in ("path", "parts"):
                self.resolve(tables.path(name, "." if naming == "path" else ", "), tables)
            elif naming == "topic" and (topics := _TOPICS.fullmatch(name)):
                self.datasets = [Dataset("kafka", t) for t in re.split(r"[,;] ?", topics[1])]
            elif naming != "suffix":
                raise UnknownDataset("its operator does not name a table or a topic")
            elif platform and "." in name:
                self._resolve_lake_table(name, platform, tables)
            elif len(paths := tables.ending_in(name)) == 1:
                self.resolve(paths[0], tables)
            else:
                which = ", ".join(map(str, paths)) if paths else "no table that we can see"
                raise UnknownDataset(
                    f"its operator gives only the name `{name}`, which fits {which}"
                )

    def _resolve_lake_table(self, name: str, platform: str, tables: Tables) -> None:
        """Takes the dataset from the operator's name, and its columns from a visible table."""
        if "/" in name:
            raise UnknownDataset("its operator gives a location, not a table")
        if name.count(".") >= 2 and tables.mapping(name.partition(".")[0]).platform:
            self.resolve(tables.path(name), tables)
            return
        database, table = name.split(".")[-2:]
        dataset = connectors.in_catalog(platform, database, table)
        with contextlib.suppress(UnknownDataset):
            for path in tables.ending_in(name):
                if tables.datasets(path, {}) == [dataset]:
                    self.path, self.table = path, tables.definition(path)
        self.datasets = [dataset]


def _endpoint(index: int, operator: Operator, mention: Mention) -> Endpoint:
    label = mention.name.replace(", ", ".") if mention.naming == "parts" else mention.name
    return Endpoint(index, mention, label or operator.text[:100], dict(operator.hints))


def sources(
    run: JobRun, tables: Tables, known_topics: Collection[str], reads: Collection[Read]
) -> list[Endpoint]:
    """Lists the sources, resolved. `reads` are the tables that the job's SQL reads."""
    operators = run.operators
    ends: dict[int, Endpoint] = {}
    for index, operator in enumerate(operators):
        if mention := operator_names.table_read(operator.text):
            end = _endpoint(index, operator, mention)
            end.resolve_by_name(tables)
            if operator.feeds and not kind_of(operator.text).endswith("LookupJoin"):
                # A scan with inputs. If it is a known table, they are its connector's helpers.
                # Otherwise it is a DataStream registered as a table, and they are the sources.
                if not end.datasets:
                    continue
                for helper in _ancestors(operators, index):
                    ends.pop(helper, None)
            ends[index] = end
        elif not operator.feeds and kind_of(operator.text) != "Values":
            ends[index] = _endpoint(index, operator, operator_names.source(operator.text))
            has_default_name = run.name.startswith(operator_names.DEFAULT_NAME)
            sql = has_default_name and not any(map(_converts_a_stream, operators))
            _resolve_named_source(ends[index], sql or _feeds_sql(operators, index), tables)
    metrics = {vertex.id: vertex.topics for vertex in run.vertices}
    for index, end in ends.items():
        if end.path and not end.hints and end.mention.naming != "parts":
            _apply_hidden_hints(end, end.path, tables, reads)
        if not operators[index].feeds and (topics := metrics.get(operators[index].vertex)):
            _apply_metric_topics(end, topics, known_topics)
    return list(ends.values())


def _apply_hidden_hints(
    end: Endpoint, path: TablePath, tables: Tables, reads: Collection[Read]
) -> None:
    """Takes a source's OPTIONS hint from the SQL, since only the planner's own scans show one."""
    hints = {read.hints for read in reads if read.path == path}
    if len(hints) > 1:
        end.datasets = []
        end.problem = UnknownDataset("the job's SQL may read it with different hints")
    elif any(hints):
        end.hints, end.datasets = dict(hints.pop()), []
        end.resolve(path, tables)


def _resolve_named_source(end: Endpoint, feeds_sql: bool, tables: Tables) -> None:
    with end.recording_problem():
        naming, name, platform = end.mention
        if name.count(".") >= 2:
            # Flink 2.3 calls a table's scan `KafkaSource-cat.db.tbl`, which looks like a topic.
            table = naming == "topic" and (feeds_sql or tables.defines(name))
            if table or (naming == "suffix" and not platform):
                end.mention = end.mention._replace(naming="path")
        elif naming == "suffix" and not platform and not feeds_sql:
            end.mention = Mention("none")  # A DataStream source can be given any name.
        end.resolve_by_name(tables)


def _feeds_sql(operators: Sequence[Operator], index: int) -> bool:
    readers = (op for op in operators if index in op.feeders)
    return any(
        not _converts_a_stream(op)
        and (op.number is not None or kind_of(op.text) or operator_names.is_writer(op.text))
        for op in readers
    )


def _converts_a_stream(operator: Operator) -> bool:
    scans_a_stream = bool(operator.feeds) and kind_of(operator.text).endswith("Scan")
    return scans_a_stream or operator_names.is_stream_conversion(operator.text)


def _apply_metric_topics(
    end: Endpoint, metric_spellings: Sequence[str], known: Collection[str]
) -> None:
    """Replaces the datasets by the topics in the metrics, which show what is really read."""
    claimed = [dataset.name for dataset in end.datasets if dataset.platform == "kafka"]
    if set(metric_spellings) <= {topic.replace(".", "_") for topic in claimed}:
        return
    end.reads_other_topics = bool(claimed)
    end.datasets, end.problem, ambiguous = [], None, []
    for name in metric_spellings:
        fits = {topic for topic in (*claimed, *known) if topic.replace(".", "_") == name}
        if len(fits) == 1 or "_" not in name:
            end.datasets.append(Dataset("kafka", min(fits, default=name)))
        else:
            ambiguous.append(name)
    if ambiguous:
        end.problem = UnknownTopics(ambiguous)


class UnknownTopics(UnknownDataset):
    def __init__(self, metric_spellings: list[str]) -> None:
        super().__init__(
            f"its metrics show {', '.join(metric_spellings)}, where each `_` may be a `.`"
        )
        self.metric_spellings = metric_spellings


class ShortName(UnknownDataset):
    """A sink's operator gives only its table's own name, which any database may have."""

    def __init__(self, name: str, fits: Sequence[TablePath]) -> None:
        tables = ", ".join(map(str, fits))
        which = f"{tables} or a temporary table" if fits else "no table that we can see"
        super().__init__(f"its operator gives only the name `{name}`, which fits {which}")
        self.fits = fits


def sinks(operators: Sequence[Operator]) -> list[Endpoint]:
    """Lists the sinks, unresolved. The first of a sink's several operators stands for it."""
    ends: list[Endpoint] = []
    within_a_sink: set[int] = set()
    for index, operator in enumerate(operators):
        mention = operator_names.sink(operator.text)
        follows_a_sink = within_a_sink.intersection(operator.feeders)
        if follows_a_sink or operator_names.returns_to_client(operator.text):
            within_a_sink.add(index)
        elif operator.feeds and (mention or operator_names.is_committer(operator.text)):
            within_a_sink.add(index)
            ends.append(_endpoint(index, operator, mention or Mention("none")))
    return ends


def _ancestors(operators: Sequence[Operator], index: int) -> set[int]:
    found, pending = set[int](), [index]
    while pending:
        new = set(operators[pending.pop()].feeders) - found
        found |= new
        pending += new
    return found
