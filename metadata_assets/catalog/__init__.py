"""The local catalog: a small DataHub in one DuckDB file."""
