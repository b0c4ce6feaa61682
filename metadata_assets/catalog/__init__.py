"""The local catalog: a small DataHub in one DuckDB file."""

from typing import Literal

DEFAULT_FILE = "~/.datahub/lite/datahub.duckdb"
Direction = Literal["upstream", "downstream", "both"]
