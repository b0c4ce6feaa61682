"""Takes the values of a table's rows out of a scan's profiles, unless the recipe asks for them.

This is done on our side, since not every connector has a switch for each.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from metadata_assets.connectors.connector import Connector
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json, column_name
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.values import pluck
from metadata_assets.core.scratch import scratch_database

WITHHELD = "profile_figures_withheld"

# These sources reproduce what a DataHub held, and read no table.
_COPIES = ("datahub", "file")
# For each figure of a column, the key under `profiling` that asks for it.
_SWITCHES = {
    "sampleValues": "include_field_sample_values",
    "distinctValueFrequencies": "include_field_distinct_value_frequencies",
    "min": "include_field_min_value",
    "max": "include_field_max_value",
    "median": "include_field_median_value",
    "quantiles": "include_field_quantiles",
    "histogram": "include_field_histogram",
}
# The figures that stay for numbers and times, with the path to their values.
_STATISTICS = {
    "min": "min",
    "max": "max",
    "median": "median",
    "quantiles": "quantiles.value",
    "histogram": "histogram.boundaries",
}
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?"
_NUMBER_OR_TIME = re.compile(
    rf"-?(\d+(\.\d*)?(e[-+]?\d+)?|inf|infinity)|nan|none|{_CLOCK}|\d{{4}}-\d\d-\d\d([T ]{_CLOCK})?",
    re.IGNORECASE,
)


class TableDataFilter:
    """Sees each record of one run, in order."""

    def __init__(self, connector: Connector, settings: Mapping[Any, Any], report: Report) -> None:
        lets_all = connector.config.table_data or connector.source_type in _COPIES
        profiling = settings.get("profiling")
        asked = profiling if isinstance(profiling, Mapping) else {}
        self._unasked = [
            figure
            for figure, key in _SWITCHES.items()
            if not lets_all and str(asked.get(key)).lower() not in ("true", "yes", "on", "1")
        ]
        self._report = report
        # A text column may hold digits alone, such as card numbers. Only its schema tells.
        self._db = scratch_database("CREATE TABLE text_columns (key INTEGER PRIMARY KEY)")

    def close(self) -> None:
        self._db.close()

    def filtered(self, record: Proposal) -> Proposal:
        if not self._unasked or record.aspect not in ("schemaMetadata", "datasetProfile"):
            return record
        try:
            value = aspects.loads(record.value)
        except ValueError:  # It becomes a dead letter.
            return record
        if record.aspect == "schemaMetadata":
            self._note_text_columns(record.urn, value)
            return record
        columns = pluck(value, "fieldProfiles", dict)
        if not (count := sum(self._withhold(record.urn, column) for column in columns)):
            return record
        self._report.source.add(WITHHELD, count)
        return msgspec.structs.replace(record, value=aspects.dumps(value))

    def _note_text_columns(self, urn: str, schema: Any) -> None:
        keys = [
            (_key(urn, field),)
            for field in pluck(schema, "fields", dict)
            # A type that the connector does not know, such as `citext`, may be text.
            if not re.search(r"\.(Number|Date|Time|Boolean)Type", str(field.get("type")))
        ]
        self._db.executemany("INSERT OR IGNORE INTO text_columns VALUES (?)", keys)

    def _withhold(self, urn: str, column: Json) -> int:
        query = "SELECT 1 FROM text_columns WHERE key = ?"
        is_text = self._db.execute(query, (_key(urn, column),)).fetchone() or not all(
            _NUMBER_OR_TIME.fullmatch(text)
            for path in _STATISTICS.values()
            for text in pluck(column, path)
        )
        unwanted = [it for it in self._unasked if is_text or it not in _STATISTICS]
        return sum(bool(column.pop(figure, None)) for figure in unwanted)


def _key(urn: str, field: Json) -> int:
    return hash((urn, column_name(str(field.get("fieldPath"))).lower()))
