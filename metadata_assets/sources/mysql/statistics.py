"""The statistics of a table's columns, by the official profiler's rules and in its formats."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

from metadata_assets.core.model.aspects import Json
from metadata_assets.sources.mysql import types
from metadata_assets.sources.mysql.config import Profiling
from metadata_assets.sources.mysql.server import Server, Table, TableColumn, quoted

MAX_VALUE_CHARACTERS = 1000
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_BUCKETS = 10
# With fewer distinct values than this, a column gets their frequencies.
_FEW_NUMBERS, _FEW_OTHERS = 20, 60
# Otherwise each query may follow another index, and so read other rows before its limit.
_IN_STORED_ORDER = "USE INDEX ()"
# Beyond this size, or below its inverse, the sum of a column's squares may not fit a double.
_SAFE_MAGNITUDE = 1e140


class Totals(NamedTuple):
    """A column's figures from one pass over the rows. A figure that was not asked for is None."""

    column: TableColumn
    rows: int
    not_null: int
    distinct: int | None = None
    min: Any = None
    max: Any = None
    mean: float | None = None
    stdev: float | None = None


class Statistics:
    """Reads at most `limit` rows of one table. Raises PermanentError if a query takes too long."""

    def __init__(
        self, server: Server, settings: Profiling, table: Table, withheld: Collection[str]
    ) -> None:
        """The columns in `withheld` get counts only, and nothing that is made of their values."""
        self._withheld = withheld
        self._server = server
        self._settings = settings
        self._table = table.quoted_name

    def totals(self, columns: Sequence[TableColumn]) -> list[Totals]:
        """Measures all these columns in one query."""
        wanted = [self._aggregates(column) for column in columns]
        selected = ", ".join(sql for aggregates in wanted for sql in aggregates.values())
        [(rows, *values)] = self._select(f"count(*), {selected} FROM {self._rows(*columns)}")
        answers = iter(values)
        return [
            self._rescaled(Totals(column, rows, **{name: next(answers) for name in aggregates}))
            for column, aggregates in zip(columns, wanted, strict=True)
        ]

    def _rescaled(self, totals: Totals) -> Totals:
        """Measures the mean and deviation of huge or tiny doubles again, in a unit that fits."""
        if not isinstance(totals.max, float):
            return totals
        largest = max(abs(totals.min), abs(totals.max))
        if not largest or 1 / _SAFE_MAGNITUDE < largest < _SAFE_MAGNITUDE:
            return totals
        unit = math.ldexp(1, math.frexp(largest)[1] - 1)  # A power of two rounds nothing.
        value = f"{quoted(totals.column.name)} / {unit!r}"
        [row] = self._select(f"avg({value}), stddev_samp({value}) FROM {self._rows(totals.column)}")
        mean, stdev = (it * unit if it is not None and it * unit < math.inf else None for it in row)
        return totals._replace(mean=mean, stdev=stdev)

    def field_profile(self, totals: Totals) -> Json:
        settings, nulls = self._settings, totals.rows - totals.not_null
        found: Json = {"fieldPath": totals.column.name, "uniqueCount": totals.distinct}
        if settings.include_field_null_count:
            found["nullCount"] = nulls
            found["nullProportion"] = nulls / totals.rows if totals.rows else None
        if totals.distinct:
            found["uniqueProportion"] = totals.distinct / totals.not_null
        for name, wanted, value in (
            ("min", settings.include_field_min_value, totals.min),
            ("max", settings.include_field_max_value, totals.max),
            ("mean", settings.include_field_mean_value, totals.mean),
            ("stdev", settings.include_field_stddev_value, totals.stdev),
        ):
            if wanted and value is not None:
                found[name] = value.isoformat() if isinstance(value, datetime) else _text(value)
        return {name: value for name, value in found.items() if value is not None}

    def add_values(self, field: Json, totals: Totals) -> None:
        """Adds the figures that take a query each, so that a failure keeps the earlier ones."""
        settings, column = self._settings, totals.column
        if not totals.rows or not _is_readable(column) or column.name in self._withheld:
            return
        if settings.include_field_sample_values:
            field["sampleValues"] = self._sample_values(totals)
        is_number = _kind(column) == "Number"
        if is_number and settings.include_field_median_value and totals.not_null:
            field |= self._median(totals)
        if not totals.distinct or totals.distinct == totals.not_null:
            return
        if totals.distinct < (_FEW_NUMBERS if is_number else _FEW_OTHERS):
            if settings.include_field_distinct_value_frequencies:
                field["distinctValueFrequencies"] = self._frequencies(column)
        elif is_number:
            if settings.include_field_quantiles:
                field["quantiles"] = self._quantiles(totals)
            if settings.include_field_histogram:
                field |= self._histogram(totals)

    def _aggregates(self, column: TableColumn) -> dict[str, str]:
        """Returns the SQL for each of a column's `Totals`."""
        settings, name, kind = self._settings, quoted(column.name), _kind(column)
        found = {"not_null": f"count({name})"}
        if _is_readable(column) and settings.include_field_distinct_count:
            found["distinct"] = f"count(DISTINCT {name})"
        if column.name in self._withheld:
            return found
        number = f"{name} + 0e0"
        if column.type.startswith("double"):  # An overflow would fail the other columns too.
            number = f"if(abs({name}) < {_SAFE_MAGNITUDE}, {name}, NULL)"
        if kind in ("Number", "Date", "Time"):
            found |= {end: _shown(column, f"{end}({name})") for end in ("min", "max")}
        if kind == "Number" and settings.include_field_mean_value:
            found["mean"] = f"avg({number})"
        if kind == "Number" and settings.include_field_stddev_value:
            found["stdev"] = f"stddev_samp({number})"
        return found

    def _sample_values(self, totals: Totals) -> list[str]:
        # The rows within the limit hold this many values, so the server stops among them.
        count = min(self._settings.field_sample_values_limit, totals.not_null)
        order = _IN_STORED_ORDER if totals.rows == self._settings.limit else ""
        name = quoted(totals.column.name)
        rows = self._select(
            f"{_shown(totals.column, name)} FROM {self._table} {order} "
            f"WHERE {name} IS NOT NULL LIMIT {count}"
        )
        return [_text(value) for (value,) in rows]

    def _median(self, totals: Totals) -> Json:
        values = self._sorted(totals.column, (totals.not_null - 1) // 2)
        if not values:
            return {}
        is_one_value = totals.not_null % 2
        return {"median": _text(values[0] if is_one_value else _between(values, 0.5))}

    def _quantiles(self, totals: Totals) -> list[Json]:
        found = []
        for quantile in _QUANTILES:
            position, fraction = divmod(quantile * (totals.not_null - 1), 1)
            if values := self._sorted(totals.column, int(position)):
                found.append({"quantile": str(quantile), "value": str(_between(values, fraction))})
        return found

    def _sorted(self, column: TableColumn, position: int) -> list[Any]:
        """Reads the value at this position in order, and the next, unless they were deleted."""
        name = quoted(column.name)
        rows = self._select(
            f"{name} FROM {self._rows(column)} WHERE {name} IS NOT NULL "
            f"ORDER BY {name} LIMIT 2 OFFSET {position}"
        )
        return [value for (value,) in rows]

    def _histogram(self, totals: Totals) -> Json:
        width = (totals.max - totals.min) / _BUCKETS
        if not 0 < width < math.inf:
            return {}
        bounds = [_text(totals.min + number * width) for number in range(_BUCKETS + 1)]
        # The outer bounds are not tested, since rounding can put the extremes beyond them.
        name = quoted(totals.column.name)
        below = ", ".join(f"count(nullif({name} < {bound}, 0))" for bound in bounds[1:-1])
        [counts] = self._select(f"0, {below}, count({name}) FROM {self._rows(totals.column)}")
        heights = [float(upper - lower) for lower, upper in pairwise(counts)]
        return {"histogram": {"boundaries": bounds, "heights": heights}}

    def _frequencies(self, column: TableColumn) -> list[Json]:
        name = quoted(column.name)
        rows = self._select(
            f"{_shown(column, name)}, count(*) FROM {self._rows(column)} "
            f"WHERE {name} IS NOT NULL GROUP BY {name} LIMIT {_FEW_OTHERS}"
        )
        # A date column's values are compared as text, since a zero date comes as text.
        is_number = _kind(column) == "Number"
        ordered = sorted(rows, key=lambda row: row[0] if is_number else _text(row[0]))
        return [{"value": _text(value), "frequency": count} for value, count in ordered]

    def _rows(self, *columns: TableColumn) -> str:
        names = ", ".join(quoted(column.name) for column in columns)
        limit = self._settings.limit
        return f"(SELECT {names} FROM {self._table} {_IN_STORED_ORDER} LIMIT {limit}) s"

    def _select(self, selection: str) -> Sequence[Any]:
        return self._server.select(selection, self._settings.query_timeout_seconds)


def _kind(column: TableColumn) -> str:
    return types.describe(column.type)[0]


def _is_readable(column: TableColumn) -> bool:
    """Tells whether the column's values can be shown: it is not binary, JSON or spatial."""
    is_plain = _kind(column) in ("Number", "Date", "Time", "String", "Enum")
    return is_plain or column.type.startswith(("year", "inet"))


def _shown(column: TableColumn, sql: str) -> str:
    """Wraps SQL so that any value but a number or a date comes as text of bounded size.

    Text comes as bytes, since a column can hold invalid UTF-8, on which the driver would fail.
    """
    if _kind(column) == "Number" or column.type.startswith(("date", "timestamp")):
        return sql
    return f"cast(convert(left({sql}, {MAX_VALUE_CHARACTERS}) USING utf8mb4) AS BINARY)"


def _text(value: object) -> str:
    if value is None:  # MySQL's answer for text that it cannot convert.
        return "\N{REPLACEMENT CHARACTER}"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _between(values: Sequence[Any], fraction: float) -> float:
    """Interpolates between the first value and the last."""
    first, last = float(values[0]), float(values[-1])
    return first if first == last else first * (1 - fraction) + last * fraction
