"""Reads a dataset's profiles, and tells those of a sample or partition from the whole table's."""

import re
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import entities
from metadata_assets.core.model.aspects import Json, column_name
from metadata_assets.core.model.values import first, pluck

_PROFILES_SHOWN = 7
_WHOLE_TABLE = "FULL_TABLE_SNAPSHOT"
# DataHub's profilers put this after the partition's name, or in its place.
_SAMPLE = re.compile(r"(?:^| )SAMPLE(?: \(sample rows (\d{1,18})\))?$")


@dataclass(frozen=True)
class Profile:
    """One profile of a dataset, and the part of the table that it covers."""

    event: Json
    part: str | None
    """The part that was read, such as `a sample of 1,000 rows`, or None for the whole table."""
    sample_rows: int | None
    table_rows: int | None
    """The table's row count, or None where the count may be that of a part."""

    @property
    def columns(self) -> list["ColumnProfile"]:
        return [self._column(field) for field in pluck(self.event, "fieldProfiles", dict)]

    def _column(self, field: Json) -> "ColumnProfile":
        name = column_name(first(field, "fieldPath") or "")
        if not self.part:
            return ColumnProfile(name, field, None, None)
        if rows := self.sample_rows:
            nulls, distinct = (_share(field.get(n), rows) for n in ("nullCount", "uniqueCount"))
        else:
            nulls = _share(field.get("nullProportion"), 1)
            # The distinct share is stored as a share of the rows that are not null.
            distinct = _share(field.get("uniqueProportion"), 1)
            distinct = None if nulls is None or distinct is None else distinct * (1 - nulls)
        return ColumnProfile(name, field, nulls, distinct)


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    figures: Json
    null_share: float | None
    distinct_share: float | None
    """Both shares are of the rows read. They are set only when a part of the table was read."""


def newest(db: Connection, urn: str) -> list[Profile]:
    return [_profile(e) for e in entities.events(db, urn, "datasetProfile", _PROFILES_SHOWN)]


def _profile(event: Json) -> Profile:
    partition = first(event, "partitionSpec.partition") or _WHOLE_TABLE
    kind = first(event, "partitionSpec.type")
    sample = _SAMPLE.search(partition)
    sample_rows = int(sample[1]) if sample and sample[1] else None
    parts = []
    if sample:
        parts.append("a sample" if sample_rows is None else f"a sample of {sample_rows:,} rows")
        partition = partition[: sample.start()] or _WHOLE_TABLE
    is_of_table = partition == _WHOLE_TABLE or kind == "FULL_TABLE"
    if not is_of_table:
        parts.append(f"the {'query' if kind == 'QUERY' else 'partition'} {partition}")
    table_rows = first(event, "rowCount", wanted=int) if is_of_table else None
    return Profile(event, " of ".join(parts) or None, sample_rows, table_rows)


def _share(count: Any, total: int) -> float | None:
    return count / total if type(count) in (int, float) and 0 <= count <= total else None
