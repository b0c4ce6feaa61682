"""The asset `profiles`, on real MySQL and MariaDB."""

import pytest

from metadata_assets.sources.mysql import SOURCE
from tests.scans import STOP_TIME

DIGITS = "(" + " UNION ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"


@pytest.fixture
def people(host):
    database = host.server.create_database()
    database.execute(
        "CREATE TABLE `100%` (`a`` b` INT, name VARCHAR(9), born DATE, photo BLOB)",
        "INSERT INTO `100%` VALUES (1, 'ana', '2000-01-02', 'x'), (3, 'ana', NULL, NULL),"
        " (5, NULL, '1990-05-06', NULL), (NULL, 'bo', NULL, NULL)",
        "CREATE VIEW v AS SELECT name FROM `100%`",
    )
    return database


def profiles(host, database, config=(), **profiling):
    config = {"database": database.name, **dict(config)}
    found, report = host.scan("profiles", profiling={"enabled": True, **profiling}, **config)
    return list(found.values()), report


@pytest.mark.parametrize(
    ("profiling", "expected"),
    [(None, False), ({}, False), ({"enabled": "False"}, False), ({"enabled": "${ON}"}, True)],
)
def test_the_asset_exists_only_where_profiling_may_be_on(profiling, expected):
    assert SOURCE.streams[1].when({"profiling": profiling}) == expected


@pytest.mark.slow
def test_columns(host, people):
    [profile], _ = profiles(host, people)
    number, name, born, photo = profile["fieldProfiles"]
    assert (profile["rowCount"], profile["columnCount"]) == (4, 4)
    assert profile["timestampMillis"] == STOP_TIME.timestamp() * 1000
    assert number == {
        "fieldPath": "a` b",
        "nullCount": 1,
        "nullProportion": 0.25,
        "uniqueCount": 3,
        "uniqueProportion": 1,
        "min": "1",
        "max": "5",
        "mean": "3",
        "stdev": "2",
    }
    assert (name["uniqueCount"], "min" in name) == (2, False)
    assert (born["min"], born["max"]) == ("1990-05-06", "2000-01-02")
    assert photo == {"fieldPath": "photo", "nullCount": 3, "nullProportion": 0.75}


@pytest.mark.slow
def test_every_type_and_an_empty_table(host, shop):
    [profile], report = profiles(host, shop, {"profile_pattern": {"allow": [".*every_type"]}})
    assert len(profile["fieldProfiles"]) == profile["columnCount"] > 50
    assert (profile["rowCount"], report.warnings) == (0, [])


@pytest.mark.slow
def test_table_level_only(host, people):
    [profile], _ = profiles(host, people, profile_table_level_only=True)
    assert (profile["rowCount"], profile["columnCount"]) == (4, 4)
    assert profile["sizeInBytes"] > 0
    assert "fieldProfiles" not in profile


@pytest.mark.slow
def test_the_row_limit_is_kept_and_shown(host, people):
    deny = {"profile_pattern": {"deny": [r".*\.name$"]}}
    [profile], _ = profiles(host, people, deny, limit=2, max_number_of_fields_to_profile=2)
    assert [field["fieldPath"] for field in profile["fieldProfiles"]] == ["a` b", "born"]
    assert (profile["rowCount"], profile["fieldProfiles"][0]["max"]) == (4, "3")
    assert profile["partitionSpec"]["partition"].startswith("SAMPLE")


@pytest.mark.slow
def test_a_table_above_the_size_limit_is_skipped(host, people):
    found, report = profiles(host, people, profile_table_size_limit=1e-6)
    assert (found, report.source["tables_too_large"]) == ([], 1)


@pytest.mark.slow
def test_a_timeout_costs_one_tables_columns(host, people):
    people.execute(
        f"CREATE TABLE slow AS SELECT a.d + 10 * b.d + 100 * c.d AS n "
        f"FROM {DIGITS} a, {DIGITS} b, {DIGITS} c",
        "ALTER TABLE slow ADD costly CHAR(128) AS (sha2(repeat(n, 2000000), 512)) VIRTUAL",
    )
    (quick, slow), report = profiles(host, people, query_timeout_seconds=0.5)
    assert "fieldProfiles" in quick
    assert (slow["rowCount"], "fieldProfiles" in slow) == (1000, False)
    [warning] = report.warnings
    assert warning.startswith(f"{people.name}.slow has only")
