"""The asset `profiles`, on real MySQL and MariaDB."""

import pytest

from metadata_assets.sources.mysql import SOURCE
from tests.sources.mysql import schema
from tests.sources.mysql.scanning import EVERYTHING, Host
from tests.support.pipeline import deliver, source, write_recipe
from tests.support.scans import STOP_TIME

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
    [profile], _ = profiles(host, people, include_field_sample_values=True)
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
        "mean": "3.0",
        "stdev": "2.0",
        "median": "3",
        "sampleValues": ["1", "3", "5"],
    }
    assert (name["uniqueCount"], "min" in name) == (2, False)
    assert name["sampleValues"] == ["ana", "ana", "bo"]
    assert "distinctValueFrequencies" not in name
    assert (born["min"], born["max"]) == ("1990-05-06", "2000-01-02")
    assert photo == {"fieldPath": "photo", "nullCount": 3, "nullProportion": 0.75}


@pytest.mark.slow
def test_every_type_with_no_rows_and_with_nulls(host, people):
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(schema.TYPES))
    people.execute(f"CREATE TABLE every_type ({columns})")
    only = {"profile_pattern": {"allow": [".*every_type"]}}
    [profile], _ = profiles(host, people, only, **EVERYTHING)
    assert (profile["rowCount"], "fieldProfiles" in profile) == (0, False)
    people.execute("INSERT INTO every_type () VALUES ()")
    [profile], report = profiles(host, people, only, **EVERYTHING)
    assert [field["nullCount"] for field in profile["fieldProfiles"]] == [1] * len(schema.TYPES)
    assert report.warnings == []


@pytest.mark.slow
def test_table_level_only(host, people):
    [profile], _ = profiles(host, people, profile_table_level_only=True)
    assert (profile["rowCount"], profile["columnCount"]) == (4, 4)
    assert profile["sizeInBytes"] > 0
    assert profile["fieldProfiles"] == []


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


@pytest.mark.slow
def test_a_failed_query_keeps_the_figures_of_earlier_columns(mysql):
    database = mysql.create_database()
    columns = ", ".join(f"c{number} INT" for number in range(50))
    account = database.reader()
    database.execute(
        f"CREATE TABLE wide ({columns}, denied INT)",
        "INSERT INTO wide (denied) VALUES (1), (2), (3)",
        f"REVOKE SELECT ON {mysql.quote(database.name)}.* FROM '{account.username}'",
        f"GRANT SELECT ({columns.replace(' INT', '')}), INSERT ON wide TO '{account.username}'",
    )
    [profile], report = profiles(Host("mysql", mysql), database, {"account": account})
    assert [field["nullCount"] for field in profile["fieldProfiles"]] == [3] * 50
    assert "denied" in report.warnings[0]


def fields_of(host, columns, rows, **profiling):
    database = host.server.create_database()
    database.execute(f"CREATE TABLE t ({columns})", f"INSERT INTO t VALUES {', '.join(rows)}")
    [profile], report = profiles(host, database, **EVERYTHING | profiling)
    assert report.warnings == []
    return profile["fieldProfiles"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("FLOAT", "1.1"),
        ("FLOAT(7,3)", "1.1"),
        ("DOUBLE", "1.1"),
        ("DECIMAL(30,10)", "0.0000000000"),
        ("BIGINT UNSIGNED", "18446744073709551615"),
    ],
)
def test_a_number_is_shown_as_it_was_written(host, kind, value):
    [field] = fields_of(host, f"n {kind}", [f"({value})"] * 3)
    assert {field["min"], field["max"], field["median"], *field["sampleValues"]} == {value}
    assert field["distinctValueFrequencies"] == [{"value": value, "frequency": 3}]


@pytest.mark.slow
def test_quantiles_and_a_histogram_that_loses_no_row(host):
    numbers = [0, *range(50)]
    rows = [f"({n}, {n / 10}, {position})" for position, n in enumerate(numbers)]
    whole, rounded, unique = fields_of(host, "a INT, b FLOAT, c INT", [*rows, "(NULL, NULL, NULL)"])
    assert [(each["quantile"], each["value"]) for each in whole["quantiles"]] == [
        *[("0.05", "1.5"), ("0.25", "11.5"), ("0.5", "24.0"), ("0.75", "36.5"), ("0.95", "46.5")]
    ]
    assert whole["histogram"]["heights"] == [6, *[5] * 9]
    assert whole["histogram"]["boundaries"][::5] == ["0.0", "24.5", "49.0"]
    assert sum(rounded["histogram"]["heights"]) == len(numbers)  # Its 4.9 is stored as 4.9000001.
    assert not {"quantiles", "histogram", "distinctValueFrequencies"} & unique.keys()


@pytest.mark.slow
def test_every_figure_is_of_the_same_first_rows_whatever_the_indexes(host):
    rows = [f"({n}, {100 - n // 2}, 'x')" for n in range(50)]
    _, field, _ = fields_of(host, "id INT PRIMARY KEY, n INT, s TEXT, KEY (n)", rows, limit=4)
    assert (field["min"], field["median"], field["max"]) == ("99", "99.5", "100")
    assert field["sampleValues"] == ["100", "100", "99", "99"]
    assert [each["value"] for each in field["distinctValueFrequencies"]] == ["99", "100"]


@pytest.mark.slow
def test_long_text_is_cut_and_odd_times_are_kept(host):
    rows = ["(repeat('é', 5000), '-26:00:00', '2020-01-02')"] * 2
    text, time, _ = fields_of(host, "a TEXT, b TIME, c DATE", rows, field_sample_values_limit=1)
    assert text["sampleValues"] == ["é" * 1000]
    assert text["distinctValueFrequencies"] == [{"value": "é" * 1000, "frequency": 2}]
    assert (time["min"], time["sampleValues"]) == ("-26:00:00", ["-26:00:00"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch",
    [
        {},
        {"include_field_sample_values": False},
        {"turn_off_expensive_profiling_metrics": True},
        {"tags_to_ignore_sampling": ["pii"], **EVERYTHING},
    ],
)
def test_no_text_leaves_the_database_unless_the_recipe_asks(host, people, switch):
    [profile], _ = profiles(host, people, **switch)
    assert profile["fieldProfiles"][1]["uniqueCount"] == 2
    assert "ana" not in str(profile)


@pytest.mark.slow
def test_a_table_of_exactly_the_limit_is_no_sample(host, people):
    [profile], _ = profiles(host, people, limit=4)
    assert profile["partitionSpec"]["type"] == "FULL_TABLE"


@pytest.mark.slow
def test_a_recipes_warning_is_given_once_for_both_steps(host, people, tmp_path):
    config = {"database": people.name, "profiling": {"enabled": True, "max_workers": 2}}
    sink = source("file", filename=str(tmp_path / "out.json"))
    report = deliver(write_recipe(tmp_path, source(host.platform, **host.login(), **config), sink))
    assert [len(step["warnings"]) for step in report["steps"].values()] == [1, 0]


@pytest.mark.slow
def test_text_that_is_not_valid_unicode_is_shown_as_a_replacement_character(host):
    rows = ["(0x0061d800, 0x61e9)"] * 2
    broken, latin = fields_of(host, "a TEXT CHARACTER SET ucs2, b TEXT CHARACTER SET latin1", rows)
    [value] = set(broken["sampleValues"])
    assert set(value) - {"a"} == {"\ufffd"}
    assert broken["distinctValueFrequencies"] == [{"value": value, "frequency": 2}]
    assert latin["sampleValues"] == ["aé", "aé"]
