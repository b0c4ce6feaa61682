"""The local catalog: a small DataHub in one DuckDB file."""

DEFAULT_FILE = "~/.datahub/lite/datahub.duckdb"
