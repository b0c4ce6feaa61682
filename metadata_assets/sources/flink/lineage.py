"""Works out one job's lineage from its operators and its tables."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model import urn
from metadata_assets.sources.flink import advice
from metadata_assets.sources.flink.columns import settle, sql_queries, table_rows, trace
from metadata_assets.sources.flink.columns.rows import Origin
from metadata_assets.sources.flink.columns.settle import Stated, Statement, Traced
from metadata_assets.sources.flink.columns.sql_values import Read
from metadata_assets.sources.flink.config import DeclaredDataset, FlinkConfig
from metadata_assets.sources.flink.snapshot import JobRun, Lineage, Output, SourceColumn, Unresolved
from metadata_assets.sources.flink.tables import endpoints, sink_tables
from metadata_assets.sources.flink.tables.catalogs import CatalogFailure, Tables
from metadata_assets.sources.flink.tables.connectors import Dataset, UnknownDataset
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.definitions import Insert
from metadata_assets.sources.flink.tables.endpoints import Endpoint, UnknownTopics
from metadata_assets.sources.flink.tables.tokens import SqlError

MAX_CANDIDATES = 20
"""The most jobs of a script that are compared with one plan."""

Side = Literal["inputs", "outputs"]


def best(run: JobRun, script: Session, resolve: Callable[[Session], "Resolution"]) -> "Resolution":
    """Resolves a run as the one of its scripts' jobs that fits its plan.

    If none or several do, it goes by what all the scripts say. If the plan refutes that too, the
    tables that they define stay unresolved.
    """
    found = _closest(run, script, resolve)
    if found.refutes_script:
        found = resolve(replace(script, inserts=[], is_refuted=True))
        found.lineage.differs_from_sql = True
    return found


def _closest(
    run: JobRun, script: Session, resolve: Callable[[Session], "Resolution"]
) -> "Resolution":
    sinks = endpoints.sinks(run.operators)
    jobs = {n: j for n, j in enumerate(script.jobs) if sink_tables.could_be_started_by(j, sinks)}
    found = {n: resolve(job) for n, job in jobs.items()} if len(jobs) <= MAX_CANDIDATES else {}
    if len(found) > 1:
        found = {
            n: each
            for n, each in found.items()
            if not (each.lineage.differs_from_sql or each.refutes_script)
        }
    number, first = next(iter(found.items()), (None, None))
    if not first or any(each.lineage != first.lineage for each in found.values()):
        return resolve(script)
    if len(script.jobs) > 1 and len(script.jobs[number or 0].inserts) < len(script.inserts):
        first.lineage.statement = number
    return first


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
        self._has_sql = bool(tables.script.inserts)
        sinks = endpoints.sinks(run.operators)
        inserts = [i for i in tables.script.inserts if sink_tables.may_write(sinks, i.target)]
        self._queries = [(insert, _traced(insert, tables)) for insert in inserts]
        reads = _reads(self._queries, tables.script)
        sources = endpoints.sources(run, tables, topics, reads)
        self._sources = {end.operator or 0: end for end in sources}
        read = {index: end.table for index, end in self._sources.items()}
        readers: dict[tuple[object, ...], int] = {}
        first_reader = {
            index: readers.setdefault((end.path, *self._urns(end)), index)
            for index, end in self._sources.items()
            if end.datasets
        }
        # A row's width helps to name its sink, and a sink's table helps to find what feeds it.
        unknown = {end.operator or 0: None for end in sinks}
        first = trace.Trace(run.operators, read, unknown, first_reader)
        places = [p for entry in config.settings_for(run.name).values() for p in entry.sinks_in]
        known = sink_tables.Known(places, [end.path for end in sources])
        sinks = sink_tables.resolve(run, sinks, first, tables, known)
        written = {end.operator: end.table for end in sinks if end.operator is not None}
        self._trace = trace.Trace(run.operators, read, written, first_reader)

        everything = [*sources, *sinks]
        for end in everything:
            if problem := next(filter(None, map(urn.problem, self._urns(end))), None):
                end.datasets = []
                end.problem = UnknownDataset(f"DataHub would refuse its URN: {problem}")
        doubts = [end.problem for end in sources if isinstance(end.problem, UnknownTopics)]
        self.doubtful_topics = {name for doubt in doubts for name in doubt.metric_spellings}
        self.topics = {d.name for end in everything for d in end.datasets if d.platform == "kafka"}
        self.lineage = self._assemble(sources, sinks)
        self.refutes_script = self._has_sql and self._refutes(tables.script, sources, sinks)

    def _refutes(self, script: Session, sources: list[Endpoint], sinks: list[Endpoint]) -> bool:
        """Tells whether the job has other tables, topics or columns than the script gives it."""
        read = [end for end in sources if end.path in script.tables]
        written = [end for end in sinks if end.path in script.tables and end.operator is not None]
        results = [result for _, result in self._queries if result]
        is_followed = bool(results) and len(results) == len(self._queries)
        stated = {None, *(each.path for result in results for each in result.reads)}
        rows = self._trace.rows
        return bool(read or written) and (
            any(end.reads_other_topics for end in read)
            or (is_followed and any(end.path not in stated for end in sources))
            or self._trace.contradicts({end.operator or 0 for end in read})
            or not sink_tables.has_inserts_for(script, sinks)
            or not all(table_rows.accepts(end.table, rows[end.operator or 0]) for end in written)
        )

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
            links, keys = self._columns(end, lineage) if placed and end.datasets else ({}, set())
            if not placed and end.datasets:
                lineage.untraced.append(f"{end.path}: its sink cannot be told from the others")
            linked = {origin.dataset for origins in links.values() for origin in origins}
            inputs = sorted(feeding(end) | linked if placed else common)
            keys |= self._source_columns(self._trace.rows[end.operator or 0].keys if placed else ())
            lineage.outputs += [
                Output(name, self._vertex(end), inputs, links, sorted(keys))
                for name in self._urns(end)
            ]
        keys = self._source_columns({key for row in self._trace.rows for key in row.keys})
        lineage.keys = sorted(keys.union(*(output.keys for output in lineage.outputs)))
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
                fix = advice.for_endpoint(self._config, self._run, side, end, self._has_sql)
                lineage.unresolved.append(Unresolved(side, end.label, str(end.problem), fix))
            else:
                lineage.resolved += 1
            for name, dataset in zip(self._urns(end), end.datasets, strict=True):
                columns = end.table.columns if end.table else ()
                fields = ((end.field_of(dataset, column.name), column.type) for column in columns)
                schema = {field: kind for field, kind in fields if field}
                lineage.schemas[name] = lineage.schemas.get(name, {}) | schema

    def _columns(
        self, sink: Endpoint, lineage: Lineage
    ) -> tuple[dict[str, list[SourceColumn]], set[SourceColumn]]:
        """Returns the links to a sink's fields, and the key columns that only its SQL shows."""
        row = self._trace.rows[sink.operator or 0]
        written = table_rows.written(sink.table, row, not self._is_flink_1) if sink.table else None
        found = {
            name: Traced(
                frozenset(self._source_columns(origins)),
                min((origin.name for origin in origins if origin.operator is None), default=None),
            )
            for name, origins in (written or {}).items()
        }
        statements = self._statements(sink)
        agreeing = [s for s in statements if settle.agrees(found, s)]
        keys: set[SourceColumn] = set()
        if statements and not agreeing:
            lineage.differs_from_sql = True
            found = settle.shared(found, statements)
            if all(traced.doubt != settle.DIFFERS for traced in found.values()):
                lineage.untraced.append(f"{sink.path}: {settle.DIFFERS}")
        elif agreeing:
            found = settle.settled(found, agreeing)
            keys = set(frozenset.intersection(*(statement.keys for statement in agreeing)))
        else:
            lineage.hides_filters |= any(map(self._hides_its_filter, row.sources))
        if not found and sink.path:
            lineage.untraced.append(f"{sink.path}: no column can be placed")
        links: dict[str, set[SourceColumn]] = defaultdict(set)
        by_reason: dict[str, list[str]] = defaultdict(list)
        for name, traced in found.items():
            if field := sink.field_of(sink.datasets[0], name):
                links[field] |= traced.links
                if traced.doubt:
                    by_reason[traced.doubt].append(name)
        lineage.untraced += [
            f"{sink.path}: {', '.join(names)} ({reason})" for reason, names in by_reason.items()
        ]
        return {name: sorted(columns) for name, columns in links.items() if columns}, keys

    def _hides_its_filter(self, source: int) -> bool:
        end = self._sources[source]
        is_jdbc = bool(end.table and end.table.options.get("connector") == "jdbc")
        return is_jdbc and not self._run.operators[source].feeds and end.mention.naming != "parts"

    def _statements(self, sink: Endpoint) -> list[Statement]:
        """Lists the INSERTs that may be this sink's, or none unless all of them were followed."""
        table, reaching = sink.table, self._trace.rows[sink.operator or 0].sources
        if not table or not (table.columns or table.from_query):
            return []
        queries = [(insert, r) for insert, r in self._queries if insert.target == sink.path]
        if not all(result for _, result in queries):
            return []
        writes = [settle.written(insert, result, table) for insert, result in queries if result]
        if not all(write.columns for write in writes):  # Flink would refuse it, so we misread it.
            return []
        if len(writes) > 1:  # Flink 2 may have made one union of them.
            writes.append(settle.together(writes))
        found = []
        for values, reads, keys in writes:
            columns = {
                name: Stated(self._stated(value.origins), value.may_fold, value.is_open)
                for name, value in values
            }
            linked = {read for _, value in values for read, _ in value.origins}
            paths = {None, *(read.path for read in reads)}
            fits = all(self._sources[source].path in paths for source in reaching)
            fits &= all(map(self._readers, linked))
            found.append(Statement(columns, self._stated(keys), fits))
        return found

    def _readers(self, read: Read) -> list[Endpoint]:
        ends = [end for end in self._sources.values() if end.path == read.path]
        return [end for end in ends if end.hints == dict(read.hints) or not end.datasets]

    def _stated(self, origins: Iterable[tuple[Read, str]]) -> frozenset[SourceColumn]:
        return frozenset(
            self._fields((end, column) for read, column in origins for end in self._readers(read))
        )

    def _source_columns(self, origins: Iterable[Origin]) -> set[SourceColumn]:
        return self._fields(
            (self._sources[o.operator], o.name) for o in origins if o.operator is not None
        )

    def _fields(self, columns: Iterable[tuple[Endpoint, str]]) -> set[SourceColumn]:
        return {
            SourceColumn(name, field)
            for end, column in columns
            for name, dataset in zip(self._urns(end), end.datasets, strict=True)
            if (field := end.field_of(dataset, column))
        }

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


def _reads(
    queries: Sequence[tuple[Insert, sql_queries.Result | None]], script: Session
) -> set[Read]:
    """Lists the tables that the INSERTs read, or that they may read with a hint."""
    if all(result for _, result in queries):
        return {read for _, result in queries if result for read in result.reads}
    texts = [insert.query for insert, _ in queries] + [t.view for t in script.tables.values()]
    return {read for query in texts if query for read in sql_queries.possible_reads(query)}


def _traced(insert: Insert, tables: Tables) -> sql_queries.Result | None:
    """Traces an INSERT's query. One that is not followed leaves it all to the plan."""
    try:
        return sql_queries.trace(insert.query, tables.definition) if insert.query else None
    except (SqlError, UnknownDataset):
        return None
