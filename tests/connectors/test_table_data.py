"""A table's values leave an official source only where the recipe asks."""

import json
from contextlib import closing

import pytest

from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.connectors.connector import Connector
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.sources.official.table_data import TableDataFilter
from tests.connectors.recipes import table

CARD = {"fieldPath": "[version=2.0].[type=string].Card"}
SCHEMA = {"fields": [CARD | {"type": {"type": {"com.linkedin.schema.StringType": {}}}}]}
SAMPLES = {"sampleValues": ["7"]}
FREQUENCIES = {"distinctValueFrequencies": [{"value": "7", "frequency": 2}]}
NUMBERS = {"fieldPath": "n", "min": "-1.5", "max": "1e+30", "histogram": {"boundaries": ["0"]}}
TIMES = {"fieldPath": "at", "min": "2020-01-02", "max": "2021-01-02 03:04:05.6+00:00"}
COLUMNS = [
    NUMBERS | SAMPLES | FREQUENCIES,
    TIMES,
    {"fieldPath": "email", "nullCount": 1, "min": "007", "max": "zoe@x.org"},
    {"fieldPath": "card", "min": "4111111111111111", "quantiles": [{"value": "4"}]},
]


def delivered(type="postgres", table_data=False, schema=SCHEMA, **profiling):
    connector = Connector(ConnectorConfig(table_data=table_data), {"type": type})
    with closing(TableDataFilter(connector, {"profiling": profiling}, Report())) as scan:
        scan.filtered(Proposal.of(table("t"), "schemaMetadata", schema))
        profile = Proposal.of(table("t"), "datasetProfile", {"fieldProfiles": COLUMNS})
        return json.loads(scan.filtered(profile).value)["fieldProfiles"]


def test_only_the_statistics_of_numbers_and_times_stay():
    text = [{"fieldPath": "email", "nullCount": 1}, {"fieldPath": "card"}]
    assert delivered(enabled=True) == [NUMBERS, TIMES, *text]


def test_a_switch_lets_only_its_own_figure_through():
    found = delivered(include_field_sample_values="true", include_field_max_value=False)
    assert (found[0], "max" in found[2]) == (NUMBERS | SAMPLES, False)


@pytest.mark.parametrize("recipe", [{"table_data": True}, {"type": "file"}, {"type": "datahub"}])
def test_our_key_and_a_copy_keep_everything(recipe):
    assert delivered(**recipe) == COLUMNS


@pytest.mark.parametrize(("kind", "stays"), [("Null", False), ("Union", False), ("Number", True)])
def test_a_column_of_unknown_type_may_be_text(kind, stays):
    schema = {"fields": [CARD | {"type": {"type": {f"com.linkedin.schema.{kind}Type": {}}}}]}
    assert ("min" in delivered(schema=schema)[-1]) == stays
