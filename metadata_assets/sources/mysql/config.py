"""The recipe keys of the `mysql` and `mariadb` sources."""

from typing import Any, ClassVar, Self

from pydantic import (
    AliasChoices,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from metadata_assets.clients.database import DatabaseConfig
from metadata_assets.core.config.base import Config, Environment, Pattern, may_be_on
from metadata_assets.sources.base import SourceConfig

SYSTEM_DATABASES = frozenset({"information_schema", "mysql", "performance_schema", "sys"})


class Profiling(Config):
    """Statistics of tables and their columns. It reads the tables' rows."""

    IGNORED = (
        *("max_workers", "offset", "operation_config", "method", "bigquery_temp_table_schema"),
        *("report_dropped_profiles", "catch_exceptions"),
        *("query_combiner_*", "max_queries_to_combine", "max_distinct_per_statement"),
        *("profile_if_updated_since_days", "profiling_isolation_level", "partition_*"),
        *("use_sampling", "sample_size", "profile_external_tables"),
        *("profile_nested_fields", "nested_field_max_depth"),
    )

    enabled: bool = False
    """Add the asset `profiles`."""
    profile_table_level_only: bool = False
    """Give only the row count, the column count and the size."""
    profile_table_row_count_estimate_only: bool = False
    """Take the server's estimate of the row count, and do not count."""
    limit: PositiveInt = 1_000_000
    """The most rows of a table that its column profiles read."""
    query_timeout_seconds: PositiveFloat = 60
    """The server stops a query after this long. Its figures are then left out."""
    profile_table_row_limit: PositiveInt | None = None
    """Skip a table that is estimated to have more rows."""
    profile_table_size_limit: PositiveFloat | None = None
    """Skip a table of more gigabytes."""
    max_number_of_fields_to_profile: PositiveInt | None = None
    """Profile only a table's first columns."""
    include_field_null_count: bool = True
    """Count each column's nulls."""
    include_field_distinct_count: bool = True
    """Count distinct values, except in binary, JSON and spatial columns."""
    include_field_min_value: bool = True
    """The least value of numbers, dates and times."""
    include_field_max_value: bool = True
    """Their greatest value."""
    include_field_mean_value: bool = True
    """The mean of numbers."""
    include_field_stddev_value: bool = True
    """Their sample standard deviation."""
    include_field_median_value: bool = True
    """Their median."""
    include_field_quantiles: bool = False
    """Five quantiles of numbers with 20 or more distinct values, some of which repeat."""
    include_field_histogram: bool = False
    """A histogram of the same columns, in ten buckets."""
    include_field_distinct_value_frequencies: bool = False
    """Each value with its count, where a few values repeat. This copies data into the metadata."""
    include_field_sample_values: bool = False
    """Each column's first values. This copies data into the metadata."""
    field_sample_values_limit: NonNegativeInt = 20
    """How many sample values a column gets."""
    turn_off_expensive_profiling_metrics: bool = False
    """By default, profile only a table's first 10 columns."""
    tags_to_ignore_sampling: tuple[str, ...] = ()
    """A column with one of these tags in DataHub, or in a table with one, gets counts only."""

    @model_validator(mode="before")
    @classmethod
    def _cheaper_defaults(cls, block: Any) -> Any:
        if isinstance(block, dict) and may_be_on(block.get("turn_off_expensive_profiling_metrics")):
            given = {key: value for key, value in block.items() if value is not None}
            return {"max_number_of_fields_to_profile": 10} | given
        return block


class MySQLConfig(SourceConfig, DatabaseConfig):
    """A MySQL server's databases, tables, views and stored procedures."""

    PLATFORM: ClassVar[str] = "mysql"
    IGNORED = (
        *DatabaseConfig.IGNORED,
        *("include_usage_statistics", "usage_source", "usage", "email_domain", "classification"),
        *("incremental_lineage", "include_table_location_lineage", "use_file_backed_cache"),
        *("auth_mode", "aws_config"),
    )

    scheme: str | None = "mysql+pymysql"
    """The driver. This is the only one."""
    host_port: str | None = "localhost:3306"
    """The server's address."""
    database: str | None = None
    """Read this database only. By default it is all but the server's own."""
    env: Environment = "PROD"
    """The environment in the URNs."""
    platform_instance: str | None = None
    """Tells this server from others in the URNs."""
    convert_urns_to_lowercase: bool = False
    """Write the names in datasets' URNs in lower case."""
    database_pattern: Pattern = Field(
        default_factory=Pattern, validation_alias=AliasChoices("database_pattern", "schema_pattern")
    )
    """Chooses databases. Also `schema_pattern`."""
    table_pattern: Pattern = Field(default_factory=Pattern)
    """Chooses tables, by `database.table`."""
    view_pattern: Pattern | None = None
    """Chooses views, by `database.view`. By default it is `table_pattern`."""
    procedure_pattern: Pattern = Field(default_factory=Pattern)
    """Chooses stored procedures, by `database.procedure`."""
    profile_pattern: Pattern = Field(default_factory=Pattern)
    """Chooses among the tables those to profile. `deny` also takes `database.table.column`."""
    domain: dict[str, Pattern] = Field(default_factory=dict)
    """Each domain, with the databases and `database.table` names in it. The last match wins."""
    include_tables: bool = True
    """Read tables."""
    include_views: bool = True
    """Read views."""
    include_view_lineage: bool = True
    """Trace each view to the tables it reads."""
    include_view_column_lineage: bool = True
    """Trace its columns too."""
    include_stored_procedures: bool = True
    """Read stored procedures, with their lineage."""
    profiling: Profiling = Field(default_factory=Profiling)
    """Statistics of tables and columns."""

    @model_validator(mode="after")
    def _is_mysql(self) -> Self:
        if self.url.get_backend_name() not in ("mysql", "mariadb"):
            raise ValueError("the scheme must be `mysql+pymysql`")
        return self

    def skips_system_database(self, name: str) -> bool:
        named = {self.database, *(rule.strip("^$") for rule in self.database_pattern.allow)}
        return name.lower() in SYSTEM_DATABASES and name not in named


class MariaDBConfig(MySQLConfig):
    """A MariaDB server's databases, tables, views and procedures, on the platform `mariadb`."""

    PLATFORM = "mariadb"
