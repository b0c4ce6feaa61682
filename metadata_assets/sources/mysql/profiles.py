"""The asset `profiles`: statistics of tables and their columns."""

from collections.abc import Iterator, Sequence
from typing import Any

from metadata_assets.common.chunks import chunks
from metadata_assets.common.errors import PermanentError
from metadata_assets.config.base import Pattern
from metadata_assets.model.aspects import Json
from metadata_assets.model.proposal import Batch, Proposal
from metadata_assets.sources.base import Scan
from metadata_assets.sources.mysql import types
from metadata_assets.sources.mysql.config import MySQLConfig, Profiling
from metadata_assets.sources.mysql.names import Names
from metadata_assets.sources.mysql.server import (
    Server,
    Table,
    TableColumn,
    TableSize,
    connected,
    quoted,
)

PROFILED = "tables_profiled"

# A query may select 4,096 values, and keeps every distinct value of its columns in memory.
_COLUMNS_PER_QUERY = 50


def read(config: MySQLConfig, scan: Scan) -> Iterator[Batch]:
    if not config.profiling.enabled:  # The asset exists whenever a variable sets `enabled`.
        return
    scan.report.source.start(PROFILED, "tables_too_large")
    names = Names(config)
    with connected(config) as server:
        profiler = _Profiler(config, server, scan)
        databases = server.databases()
        for done, database in enumerate(databases):
            tables = [t for t in server.tables(database).values() if _wanted(config, t)]
            sizes = server.sizes(database) if tables else {}
            for table in tables:
                if profile := profiler.profile(table, sizes.get(table.name, TableSize())):
                    scan.report.source.add(PROFILED)
                    dataset = names.dataset(database, table.name)
                    record = Proposal.of(dataset, "datasetProfile", profile)
                    yield Batch([record], progress=done / len(databases))


def _wanted(config: MySQLConfig, table: Table) -> bool:
    name = table.full_name
    return not table.is_view and config.admits(name, False) and config.profile_pattern.admits(name)


class _Profiler:
    def __init__(self, config: MySQLConfig, server: Server, scan: Scan) -> None:
        self._settings = config.profiling
        tables = config.profile_pattern
        self._columns = Pattern(deny=tables.deny, ignoreCase=tables.ignoreCase)
        self._server = server
        self._scan = scan

    def profile(self, table: Table, size: TableSize) -> Json | None:
        settings = self._settings
        too_many_rows = _above(size.estimated_rows, settings.profile_table_row_limit)
        gigabytes = size.bytes and size.bytes / 2**30
        if too_many_rows or _above(gigabytes, settings.profile_table_size_limit):
            self._scan.report.source.add("tables_too_large")
            return None
        profile: Json = {
            "timestampMillis": int(self._scan.stop_time.timestamp() * 1000),
            "partitionSpec": {"partition": "FULL_TABLE_SNAPSHOT", "type": "FULL_TABLE"},
            "rowCount": size.estimated_rows,
            "columnCount": len(table.columns),
            "sizeInBytes": size.bytes,
        }
        try:
            if not settings.profile_table_row_count_estimate_only:
                [profile["rowCount"]] = self._select(f"count(*) FROM {_name(table)}")
            if not settings.profile_table_level_only:
                profile |= self._of_columns(table)
        except PermanentError as error:
            message = f"{table.full_name} has only the figures that were at hand. {error}"
            self._scan.report.warn(message, PROFILED)
        return {name: value for name, value in profile.items() if value is not None}

    def _of_columns(self, table: Table) -> Json:
        settings = self._settings
        columns = [c for c in table.columns if self._columns.admits(f"{table.full_name}.{c.name}")]
        columns = columns[: settings.max_number_of_fields_to_profile]
        fields, rows = [], 0
        for chunk in chunks(columns, _COLUMNS_PER_QUERY):
            rows, found = self._measure(table, chunk)
            fields += found
        if rows < settings.limit:
            return {"fieldProfiles": fields}
        sample = {"partition": f"SAMPLE (sample rows {rows})", "type": "QUERY"}
        return {"fieldProfiles": fields, "partitionSpec": sample}

    def _measure(self, table: Table, columns: Sequence[TableColumn]) -> tuple[int, list[Json]]:
        measures = [_measures(self._settings, column) for column in columns]
        selected = ", ".join(sql for measure in measures for sql in measure.values())
        names = ", ".join(quoted(column.name) for column in columns)
        sample = f"SELECT {names} FROM {_name(table)} LIMIT {self._settings.limit}"
        rows, *values = self._select(f"count(*), {selected} FROM ({sample}) s")
        answers = iter(values)
        return rows, [
            self._field(column, rows, {name: next(answers) for name in measure})
            for column, measure in zip(columns, measures, strict=True)
        ]

    def _select(self, selection: str) -> Sequence[Any]:
        return self._server.select_row(selection, self._settings.query_timeout_seconds)

    def _field(self, column: TableColumn, rows: int, answers: dict[str, Any]) -> Json:
        not_null = answers.pop("not_null")
        found = {"fieldPath": column.name} | {k: v for k, v in answers.items() if v is not None}
        if self._settings.include_field_null_count:
            found["nullCount"] = rows - not_null
            if rows:
                found["nullProportion"] = (rows - not_null) / rows
        if not_null and "uniqueCount" in found:
            found["uniqueProportion"] = found["uniqueCount"] / not_null
        return found


def _measures(settings: Profiling, column: TableColumn) -> dict[str, str]:
    """The SQL for each statistic of a column.

    Text gets no minimum or maximum, since those would put users' data in the catalog.
    """
    kind, name = types.describe(column.type)[0], quoted(column.name)
    is_number, is_ordered = kind == "Number", kind in ("Number", "Date", "Time")
    is_countable = is_ordered or kind in ("String", "Enum")
    offered = {
        "not_null": (True, f"count({name})"),
        "uniqueCount": (
            is_countable and settings.include_field_distinct_count,
            f"count(DISTINCT {name})",
        ),
        "min": (is_ordered and settings.include_field_min_value, f"concat(min({name}))"),
        "max": (is_ordered and settings.include_field_max_value, f"concat(max({name}))"),
        "mean": (is_number and settings.include_field_mean_value, f"concat(avg({name} + 0e0))"),
        "stdev": (
            is_number and settings.include_field_stddev_value,
            f"concat(stddev_samp({name} + 0e0))",
        ),
    }
    return {measure: sql for measure, (wanted, sql) in offered.items() if wanted}


def _above(amount: float | None, limit: float | None) -> bool:
    return amount is not None and limit is not None and amount > limit


def _name(table: Table) -> str:
    return f"{quoted(table.database)}.{quoted(table.name)}"
