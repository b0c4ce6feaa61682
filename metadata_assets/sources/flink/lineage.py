"""Works out one job's lineage from its operators and its tables."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

import yaml

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model import urn
from metadata_assets.sources.flink.columns import table_rows, trace
from metadata_assets.sources.flink.columns.rows import Origin
from metadata_assets.sources.flink.config import DeclaredDataset, FlinkConfig
from metadata_assets.sources.flink.snapshot import JobRun, Lineage, Output, SourceColumn, Unresolved
from metadata_assets.sources.flink.tables import endpoints, sink_tables
from metadata_assets.sources.flink.tables.catalogs import CatalogFailure, Tables
from metadata_assets.sources.flink.tables.connectors import Dataset, UnknownDataset
from metadata_assets.sources.flink.tables.endpoints import Endpoint, UnknownTopics

GATEWAY_KEY = "sql_gateway_url"
Side = Literal["inputs", "outputs"]


class Resolution:
    """Works out one job's `lineage`. Raises an Error if the gateway or a catalog fails."""

    def __init__(
        self,
        config: FlinkConfig,
        run: JobRun,
        tables: Tables,
        topics: Collection[str],
        flink_version: str,
    ) -> None:
        self._config, self._run = config, run
        self._is_flink_1 = flink_version.startswith("1.")
        sources = endpoints.sources(run, tables, topics)
        self._sources = {end.operator or 0: end for end in sources}
        read = {index: end.table for index, end in self._sources.items()}
        readers: dict[tuple[object, ...], int] = {}
        first_reader = {
            index: readers.setdefault((end.path, *self._urns(end)), index)
            for index, end in self._sources.items()
            if end.datasets
        }
        # A row's width helps to name its sink, and a sink's table helps to find what feeds it.
        sinks = endpoints.sinks(run.operators)
        unknown = {end.operator or 0: None for end in sinks}
        first = trace.Trace(run.operators, read, unknown, first_reader)
        sinks = sink_tables.resolve(run, sinks, first, tables)
        written = {end.operator: end.table for end in sinks if end.operator is not None}
        self._trace = trace.Trace(run.operators, read, written, first_reader)

        everything = [*sources, *sinks]
        for end in everything:
            if problem := next(filter(None, map(urn.problem, self._urns(end))), None):
                end.datasets = []
                end.problem = UnknownDataset(f"DataHub would refuse its URN: {problem}")
        self.needs_topic_names = any(isinstance(end.problem, UnknownTopics) for end in everything)
        self.topics = {d.name for end in everything for d in end.datasets if d.platform == "kafka"}
        self.lineage = self._assemble(sources, sinks)

    def _assemble(self, sources: list[Endpoint], sinks: list[Endpoint]) -> Lineage:
        lineage = Lineage()
        declared_inputs, declared_outputs = self._declared("inputs"), self._declared("outputs")
        unknown = [end for end in sinks if not end.datasets and end.operator is not None]
        unplaced = [end for end in sinks if end.operator is None]
        if len(unplaced) >= len(unknown):  # They are the same sinks, seen from the job's name.
            sinks = [end for end in sinks if end not in unknown or end.path]
        self._record_endpoints(lineage, "inputs", sources, bool(declared_inputs))
        self._record_endpoints(lineage, "outputs", sinks, bool(declared_outputs))

        lineage.inputs = {name: [] for name in declared_inputs}
        for end in sources:
            for name in self._urns(end) + declared_inputs * bool(end.problem):
                lineage.inputs.setdefault(name, []).extend(filter(None, [self._vertex(end)]))

        def feeding(sink: Endpoint) -> set[str]:
            reached = [self._sources[i] for i in self._trace.rows[sink.operator or 0].sources]
            open_ended = any(end.problem for end in reached) or not any(e.problem for e in sources)
            names = {name for end in reached for name in self._urns(end)}
            return names.union(declared_inputs) if open_ended else names

        # An output could be any of the unknown sinks, so it gets the inputs that they share.
        common = set.intersection(*map(feeding, unknown)) if unknown else set(lineage.inputs)
        for end in sinks:
            placed = end.operator is not None
            links = self._columns(end, lineage) if placed and end.datasets else {}
            if not placed and end.datasets:
                lineage.untraced.append(f"{end.path}: its sink cannot be told from the others")
            inputs = sorted(feeding(end) if placed else common)
            keys = self._source_columns(self._trace.rows[end.operator or 0].keys if placed else ())
            lineage.outputs += [
                Output(name, self._vertex(end), inputs, links, keys) for name in self._urns(end)
            ]
        lineage.keys = self._source_columns({key for row in self._trace.rows for key in row.keys})
        if lineage.untraced and self._trace.cut_short:
            lineage.untraced.append("its operators can be wired in too many ways to try them all")
        vertex = self._vertex(unknown[0]) if len(unknown) == 1 else None
        for name in sorted({*declared_outputs} - {*lineage.output_urns}):
            lineage.outputs.append(Output(name, vertex, sorted(common)))
        return lineage

    def _record_endpoints(
        self, lineage: Lineage, side: Side, found: Sequence[Endpoint], declared: bool
    ) -> None:
        for end in found:
            if isinstance(end.problem, CatalogFailure) and not declared:
                raise TransientError(str(end.problem))
            if end.problem and not declared:
                fix = _fix(self._config, self._run.name, side, end)
                lineage.unresolved.append(Unresolved(side, end.label, str(end.problem), fix))
            else:
                lineage.resolved += 1
            for name, dataset in zip(self._urns(end), end.datasets, strict=True):
                columns = end.table.columns if end.table else ()
                schema = {_field(dataset, column.name): column.type for column in columns}
                lineage.schemas[name] = lineage.schemas.get(name, {}) | schema

    def _columns(self, sink: Endpoint, lineage: Lineage) -> dict[str, list[SourceColumn]]:
        row = self._trace.rows[sink.operator or 0]
        found = table_rows.written(sink.table, row, not self._is_flink_1) if sink.table else None
        if found is None:
            if sink.path:
                lineage.untraced.append(f"{sink.path}: no column can be placed")
            return {}
        by_reason: dict[str, list[str]] = defaultdict(list)
        for name, origins in found.items():
            if reason := min((o.name for o in origins if o.operator is None), default=None):
                by_reason[reason].append(name)
        lineage.untraced += [
            f"{sink.path}: {', '.join(names)} ({reason})" for reason, names in by_reason.items()
        ]
        links = {
            _field(sink.datasets[0], name): self._source_columns(origins)
            for name, origins in found.items()
        }
        return {name: columns for name, columns in links.items() if columns}

    def _source_columns(self, origins: Iterable[Origin]) -> list[SourceColumn]:
        ends = [(self._sources[o.operator], o.name) for o in origins if o.operator is not None]
        return sorted(
            {
                SourceColumn(name, _field(dataset, column))
                for end, column in ends
                for name, dataset in zip(self._urns(end), end.datasets, strict=True)
            }
        )

    def _vertex(self, end: Endpoint) -> str | None:
        return None if end.operator is None else self._run.operators[end.operator].vertex or None

    def _urns(self, end: Endpoint) -> list[str]:
        mapped = self._config.catalog_platform_map.get(end.path.catalog) if end.path else None
        instance = mapped.platform_instance if mapped else None
        return [self._urn(dataset, instance) for dataset in end.datasets]

    def _urn(self, dataset: Dataset | DeclaredDataset, instance: str | None) -> str:
        instance = instance or self._config.platform_instance_map.get(dataset.platform)
        return urn.dataset(dataset.platform, dataset.name, self._config.env, instance)

    def _declared(self, side: Side) -> list[str]:
        entries = self._config.settings_for(self._run.name).values()
        return [
            self._urn(d, d.platform_instance)
            for settings in entries
            for d in getattr(settings, side)
        ]


def _field(dataset: Dataset, column: str) -> str:
    return column.lower() if dataset.folds_case else column


def _fix(config: FlinkConfig, job: str, side: Side, end: Endpoint) -> str:
    """Suggests the lines for `source.config` that would resolve this source or sink."""

    def lines(block: dict[str, Any]) -> str:
        return yaml.safe_dump(block, sort_keys=False, allow_unicode=True, width=sys.maxsize)

    if isinstance(end.problem, UnknownTopics):
        topics = [f"<{name} as Kafka spells it>" for name in end.problem.metric_spellings]
        return lines({"kafka_topics": topics})
    is_table = end.mention.naming not in ("none", "topic") or end.mention.platform == "files"
    if end.table or not (is_table or end.path) or "*anonymous" in end.label:
        return lines({"jobs": {job: {side: [{"platform": "<platform>", "name": "<dataset>"}]}}})
    ways: list[dict[str, Any]] = [{"jobs": {job: {"sql_files": ["<the job's script>.sql"]}}}]
    if end.path and end.path.catalog != "default_catalog":
        ways.append({"catalog_platform_map": {end.path.catalog: {"platform": "<platform>"}}})
    if not config.connection.sql_gateway_url:
        ways.insert(0, {"connection": {GATEWAY_KEY: "http://<gateway>:8083"}})
    return "# or\n".join(map(lines, ways))
