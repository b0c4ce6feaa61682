"""The asset `profiles`: statistics of tables and their columns."""

from collections.abc import Iterator

from metadata_assets.core.chunks import chunks
from metadata_assets.core.config.base import Pattern
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.aspects import Json, dumps
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.mysql.config import MySQLConfig
from metadata_assets.sources.mysql.filters import Filter
from metadata_assets.sources.mysql.names import Names
from metadata_assets.sources.mysql.server import Server, Table, TableSize, connected
from metadata_assets.sources.mysql.statistics import Statistics, Totals
from metadata_assets.sources.mysql.tags import FindTagged, open_tags

PROFILED = "tables_profiled"

# A query may select 4,096 values, and keeps every distinct value of its columns in memory.
_COLUMNS_PER_QUERY = 50
# A server passes each profile through Kafka, whose default limit for a message is 1 MB.
_MAX_FIELDS_BYTES = 700_000
_SHORT_VALUE_CHARACTERS = 100


def read(config: MySQLConfig, context: SourceContext) -> Iterator[Batch]:
    if not config.profiling.enabled:  # The asset exists whenever a variable sets `enabled`.
        return
    context.report.source.start(PROFILED, "tables_filtered", "tables_too_large")
    names = Names(config)
    with connected(config) as server, open_tags(config, context) as tagged:
        profiler = _Profiler(config, server, context, tagged)
        databases = server.databases()
        for done, database in enumerate(databases):
            tables = [t for t in server.tables(database).values() if profiler.admits(t)]
            sizes = server.sizes(database) if tables else {}
            for table in tables:
                if profile := profiler.profile(table, sizes.get(table.name, TableSize())):
                    context.report.source.add(PROFILED)
                    dataset = names.dataset(database, table.name)
                    record = Proposal.of(dataset, "datasetProfile", profile)
                    yield Batch([record], progress=done / len(databases))
        profiler.filter.warn(context.report)


class _Profiler:
    """Chooses the tables to profile, and measures each within the recipe's limits."""

    def __init__(
        self, config: MySQLConfig, server: Server, context: SourceContext, tagged: FindTagged
    ) -> None:
        self._tagged = tagged
        self._config = config
        self._settings = config.profiling
        pattern = config.profile_pattern
        form = "`database.table`, and `deny` also against `database.table.column`"
        self.filter = Filter("profile_pattern", pattern, form)
        self._columns = Pattern(deny=pattern.deny, ignoreCase=pattern.ignoreCase)
        self._server = server
        self._context = context

    def admits(self, table: Table) -> bool:
        config = self._config
        is_read = config.include_tables and config.table_pattern.admits(table.full_name)
        if table.is_view or not is_read:
            return False
        for column in table.columns:
            self.filter.note(table.database, table.name, column.name, for_deny_only=True)
        is_admitted = self.filter.admits(table.database, table.name)
        self._context.report.source.add("tables_filtered", not is_admitted)
        return is_admitted

    def profile(self, table: Table, size: TableSize) -> Json | None:
        settings = self._settings
        too_many_rows = _above(size.estimated_rows, settings.profile_table_row_limit)
        gigabytes = size.bytes and size.bytes / 2**30
        if too_many_rows or _above(gigabytes, settings.profile_table_size_limit):
            self._context.report.source.add("tables_too_large")
            return None
        profile: Json = {
            "timestampMillis": int(self._context.stop_time.timestamp() * 1000),
            "partitionSpec": {"partition": "FULL_TABLE_SNAPSHOT", "type": "FULL_TABLE"},
            "rowCount": size.estimated_rows,
            "columnCount": len(table.columns),
            "sizeInBytes": size.bytes,
        }
        try:
            self._measure(table, profile)
        except PermanentError as error:
            message = f"{table.full_name} has only the figures that were at hand. {error}"
            self._context.report.warn(message, PROFILED)
        if len(dumps(fields := profile.get("fieldProfiles", []))) > _MAX_FIELDS_BYTES:
            for field in fields:
                _shorten(field, _MAX_FIELDS_BYTES // len(fields))
            self._context.report.warn(
                f"The profile of {table.full_name} has fewer and shorter values than were asked "
                "for, so that a server can take it."
            )
        return {name: value for name, value in profile.items() if value is not None}

    def _measure(self, table: Table, profile: Json) -> None:
        """Adds to the profile, cheap figures first, so that a query that fails loses few."""
        settings, counted = self._settings, None
        if not settings.profile_table_row_count_estimate_only:
            count = f"count(*) FROM {table.quoted_name}"
            [(counted,)] = self._server.select(count, settings.query_timeout_seconds)
            profile["rowCount"] = counted
        if counted == 0:
            return
        columns = [c for c in table.columns if self._columns.admits(f"{table.full_name}.{c.name}")]
        most = 0 if settings.profile_table_level_only else settings.max_number_of_fields_to_profile
        withheld = self._tagged(table) if columns[:most] else ()
        statistics = Statistics(self._server, settings, table, withheld)
        totals: list[Totals] = []
        for chunk in chunks(columns[:most], _COLUMNS_PER_QUERY):
            totals += statistics.totals(chunk)
            profile["fieldProfiles"] = [statistics.field_profile(each) for each in totals]
            if totals[0].rows == settings.limit != counted:
                sample = f"SAMPLE (sample rows {settings.limit})"
                profile["partitionSpec"] = {"partition": sample, "type": "QUERY"}
        fields = profile.setdefault("fieldProfiles", [])
        for field, each in zip(fields, totals, strict=True):
            statistics.add_values(field, each)


def _shorten(field: Json, most_bytes: int) -> None:
    """Gives up a column's lists of values, the bulkiest first, until its profile is this small."""
    if len(dumps(field)) <= most_bytes:
        return
    field.pop("distinctValueFrequencies", None)
    samples = field.get("sampleValues", [])
    samples[:] = [value[:_SHORT_VALUE_CHARACTERS] for value in samples]
    while samples and len(dumps(field)) > most_bytes:
        samples.pop()
    for name in ("histogram", "quantiles"):
        if len(dumps(field)) > most_bytes:
            field.pop(name, None)


def _above(amount: float | None, limit: float | None) -> bool:
    return amount is not None and limit is not None and amount > limit
