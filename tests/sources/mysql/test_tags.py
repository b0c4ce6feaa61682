"""`tags_to_ignore_sampling` looks its tags up in DataHub."""

import json

import pytest

from metadata_assets.core.model import urn
from tests.sources.mysql.scanning import EVERYTHING, Host
from tests.support.pipeline import deliver, rest, source, write_recipe

pytestmark = pytest.mark.slow

PII, GOLD = ({"tags": [{"tag": f"urn:li:tag:{name}"}]} for name in ("pii", "gold"))
COUNTS = {"fieldPath", "nullCount", "nullProportion", "uniqueCount", "uniqueProportion"}


@pytest.fixture
def people(mysql, gms, tmp_path):
    """The table's URN, and a scan that returns the columns with values, and its warnings."""
    host, database = Host("mysql", mysql), mysql.create_database()
    database.execute(
        "CREATE TABLE t (Email TEXT, salary INT, city TEXT)",
        "INSERT INTO t VALUES ('a@b', 7, 'Oslo'), ('a@b', 7, 'Oslo')",
    )

    def scan(tag="pii", **top):
        profiling = EVERYTHING | {"enabled": True, "include_field_sample_values": True}
        profiling["tags_to_ignore_sampling"] = [tag]
        block = source("mysql", **host.login(), database=database.name, profiling=profiling)
        step = deliver(write_recipe(tmp_path, block, rest(gms), **top))["steps"]["profiles"]
        [sent] = [it for it in gms.proposals if it.aspect == "datasetProfile"]
        fields = json.loads(sent.raw)["fieldProfiles"]
        assert [field["uniqueCount"] for field in fields] == [1, 1, 1]
        return [it["fieldPath"] for it in fields if it.keys() - COUNTS], step["warnings"]

    return host.dataset(database, "t"), scan


def test_only_tagged_columns_are_left_out(people, gms):
    dataset, scan = people
    tagged = [
        {"fieldPath": "[version=2.0].[type=string].email", "globalTags": PII},
        {"fieldPath": "city", "globalTags": GOLD},
    ]
    gms.put(dataset, "editableSchemaMetadata", {"editableSchemaFieldInfo": tagged})
    gms.put(urn.schema_field(dataset, "salary"), "globalTags", PII)
    gms.put(dataset, "globalTags", GOLD)
    assert scan() == (["city"], [])


def test_a_tables_tag_covers_all_its_columns(people, gms):
    dataset, scan = people
    gms.put(dataset, "globalTags", PII)
    assert scan("urn:li:tag:pii") == ([], [])


def test_no_value_leaves_where_the_tags_cannot_be_read(people, gms):
    gms.privileges.deny("read", on="schemaField")
    columns, [warning] = people[1]()
    assert columns == [] and "the tags cannot be read" in warning


def test_nor_where_the_table_has_another_urn_on_the_server(people):
    columns, [warning] = people[1](transformers=[source("rewrite_urns", env={"PROD": "DEV"})])
    assert columns == [] and "does not have" in warning


def test_a_first_run_samples_what_nobody_has_tagged(people):
    assert people[1]() == (["Email", "salary", "city"], [])
