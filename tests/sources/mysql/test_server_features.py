"""Cached statistics, invisible columns, SQL modes, extreme values and TLS, on real servers."""

import json
import statistics

import pytest

from metadata_assets.clients.database import DatabaseConfig
from metadata_assets.core.errors import UsageError
from tests.sources.mysql.scanning import EVERYTHING, edges, short
from tests.sources.mysql.test_profiles import DIGITS, fields_of, profiles

pytestmark = pytest.mark.slow


def test_sizes_are_current(host):
    database = host.server.create_database()
    database.execute("CREATE TABLE t (n INT) ENGINE=MyISAM")  # Its figures are exact at once.
    estimate = {"profile_table_row_count_estimate_only": True, "profile_table_level_only": True}
    [before], _ = profiles(host, database, **estimate)
    database.execute("SHOW TABLE STATUS")
    database.execute(f"INSERT INTO t SELECT a.d FROM {DIGITS} a, {DIGITS} b, {DIGITS} c LIMIT 900")
    [after], _ = profiles(host, database, **estimate)
    assert (before["rowCount"], after["rowCount"]) == (0, 900)
    assert after["sizeInBytes"] > before["sizeInBytes"]
    assert profiles(host, database, profile_table_row_limit=100)[0] == []


def column_links(host, body, sql_mode=""):
    database = host.server.create_database()
    database.execute(
        'CREATE TABLE a (hid INT INVISIBLE, x INT, `y``"` INT)',
        "CREATE TABLE b (p INT, secret INT INVISIBLE, q INT)",
        f"SET SESSION sql_mode = '{sql_mode}'",
        f"CREATE PROCEDURE fill() BEGIN {body}; END",
        "SET SESSION sql_mode = DEFAULT",
    )
    found, report = host.scan(database=database.name)
    assert report.warnings == []
    columns = [pair for pair in edges(found) if "schemaField" in pair[0]]
    return {tuple(short(it).partition(":")[2] for it in pair) for pair in columns}, found


IN_ORDER = {("x", "p"), ('y`"', "q")}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("INSERT INTO b SELECT * FROM a", IN_ORDER),
        ("INSERT INTO b (p, q) SELECT s.* FROM (SELECT a.* FROM a) s", IN_ORDER),
        ("INSERT INTO b SELECT hid, x FROM a", {("hid", "p"), ("x", "q")}),
        ("INSERT INTO b (secret, p, q) SELECT hid, a.* FROM a", {("hid", "secret"), *IN_ORDER}),
    ],
)
def test_invisible_columns_count_only_where_they_are_named(host, body, expected):
    assert column_links(host, body)[0] == expected


@pytest.mark.parametrize(
    ("sql_mode", "body", "expected"),
    [
        (
            "ANSI_QUOTES",
            '''/* it's */ INSERT INTO "b" SELECT "x", "y`""" FROM "a" WHERE '"' > \'\'''',
            IN_ORDER,
        ),
        ("", 'INSERT INTO b SELECT "x", x FROM a', {("x", "q")}),
        (
            "ANSI,NO_BACKSLASH_ESCAPES",
            r"""SET @a = '\'; INSERT INTO "b" SELECT * FROM a""",
            IN_ORDER,
        ),
        ("MSSQL", 'INSERT INTO [b] SELECT [x], [y`"] FROM [a]', IN_ORDER),
    ],
)
def test_a_procedure_is_read_in_its_own_mode(host, sql_mode, body, expected):
    if (sql_mode, host.platform) == ("MSSQL", "mysql"):
        pytest.skip("Only MariaDB has this mode.")
    assert column_links(host, body, sql_mode)[0] == expected


def test_pipes_may_join_text(host):
    _, found = column_links(host, "INSERT INTO b SELECT x || hid, 1 FROM a", "PIPES_AS_CONCAT")
    assert "SQL: CONCAT(x, hid)" in str(found)


def test_huge_and_tiny_doubles(host):
    columns = [[1e300, 2e300, 4e300], [1.7e308, 1.6e308, 1.0], [1e-300, 2e-300, 4e-300], [1, 2, 4]]
    rows = [str(row) for row in zip(*columns, [-1.7e308, 1.7e308, 1.7e308], strict=True)]
    *fields, beyond = fields_of(host, ", ".join(f"{name} DOUBLE" for name in "abcde"), rows)
    for field, values in zip(fields, columns, strict=True):
        figures = [float(field["mean"]), float(field["stdev"])]
        assert figures == pytest.approx(
            [statistics.mean(values), statistics.stdev(values)], abs=0, rel=1e-9
        )
    assert "mean" in beyond and "stdev" not in beyond


def test_a_wide_profile_fits_a_kafka_message(host):
    database, names = host.server.create_database(), [f"c{n}" for n in range(1000)]
    database.execute(
        f"CREATE TABLE t ({', '.join(f'{name} TEXT' for name in names)}) ENGINE=MyISAM",
        f"INSERT INTO t SELECT {', '.join(['v'] * 1000)} "
        f"FROM (SELECT repeat(d, 1000) v FROM {DIGITS} a) b",
    )
    [profile], report = profiles(
        host, database, **EVERYTHING | {"include_field_sample_values": True}
    )
    assert len(json.dumps(profile)) < 1_000_000
    assert [(it["uniqueCount"], it["sampleValues"][1]) for it in profile["fieldProfiles"]] == [
        (10, "1" * 100)
    ] * 1000
    assert "fewer and shorter values" in report.warnings[0]
    database.drop()


@pytest.mark.parametrize(
    ("query", "connect_args", "words"),
    [
        ("?ssl-mode=REQUIRED", {}, "`ssl-mode`. To require TLS, set"),
        ("", {"sslmode": "require"}, "`sslmode`. To require TLS, set"),
        ("?ssl=true", {}, "`ssl` must hold keys and values"),
        ("?connectTimeout=5", {}, "Did you mean `connect_timeout`?"),
        ("?ssl_ca=/absent/ca.pem", {}, "`ssl_ca` names /absent/ca.pem"),
        ("", {"ssl_ca": "/absent/ca.pem"}, "`ssl_ca` names /absent/ca.pem"),
        ("", {"ssl": {"cert": __file__, "key": "/absent/k"}}, "`ssl_key` names /absent/k"),
        ("", {"ssl_ca": __file__}, "cannot be read as a PEM certificate"),
        ("", {"ssl_cert": __file__}, "must name a PEM certificate and its key"),
    ],
)
def test_a_wrong_connection_setting_is_named(mysql, query, connect_args, words):
    uri = f"mysql+pymysql://user@{mysql.host_port}/{query}"
    config = DatabaseConfig(sqlalchemy_uri=uri, options={"connect_args": connect_args})
    with pytest.raises(UsageError) as caught:
        config.engine().connect()
    assert words in str(caught.value)


def test_the_cure_gives_tls(mysql):
    options = {"connect_args": {"ssl": {"check_hostname": False}}}
    config = DatabaseConfig(**mysql.create_database().connection, options=options)
    with config.engine().connect() as connection:
        assert connection.exec_driver_sql("SHOW STATUS LIKE 'Ssl_cipher'").one()[1]
