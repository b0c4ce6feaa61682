"""Column lineage from SQL alone, before it is compared with a plan."""

import contextlib
import random
import string

import pytest

from benchmarks.flink_generator import scripts
from metadata_assets.sources.flink.columns import settle, sql_queries
from metadata_assets.sources.flink.tables import connectors
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.scripts import filled
from metadata_assets.sources.flink.tables.tokens import SqlError
from tests.sources.flink.columns.test_recordings import VARIABLES
from tests.sources.flink.test_fuzz import damaged

TABLES = """
CREATE TABLE t (a INT, b INT, `end` INT, `day` INT, week INT, first INT, r ROW<a INT>,
  ts TIMESTAMP(3), c AS a + b COMMENT 'a sum');
CREATE TABLE u (a INT, x INT);
CREATE VIEW v (p, q) AS SELECT x, a FROM u;
"""


def traced(query):
    session = Session()
    session.run(f"{TABLES} INSERT INTO o {query}")
    return sql_queries.trace(session.inserts[0].query, session.tables.get)


def names(origins):
    return " ".join(sorted(f"{read.path.table}.{column}" for read, column in origins))


@pytest.mark.parametrize(
    ("query", "columns"),
    [
        ("select case when a > 1 then b end z, `end` from t", ["t.a t.b", "t.end"]),
        ("SELECT c, r.a, t.r.a, default_database.t.b FROM t", ["t.a t.b", "t.r", "t.r", "t.b"]),
        (
            "SELECT EXTRACT(week FROM ts), FLOOR(ts TO week), ts + INTERVAL '1' week FROM t",
            ["t.ts"] * 3,
        ),
        ("SELECT CAST(b AS ROW<a INT, week INT>), a IS DISTINCT FROM b FROM t", ["t.b", "t.a t.b"]),
        ("SELECT RANK() OVER (ORDER BY a DESC NULLS first) FROM t", ["t.a"]),
        ("SELECT SUM(a) OVER (w ROWS 1 PRECEDING) FROM t WINDOW w AS (ORDER BY ts)", ["t.a t.ts"]),
        (
            "SELECT x, 1, DATE '2024-05-01', CURRENT_DATE d, f(a => x) FROM u",
            ["u.x", "", "", "", "u.x"],
        ),
        ("SELECT * FROM v", ["u.x", "u.a"]),
        ("WITH u (a) AS (SELECT b FROM t) SELECT u.a, p FROM u, v", ["t.b", "u.x"]),
        ("SELECT b, x FROM t LEFT JOIN u ON LEFT(b, 1) = x, (VALUES (1)) n (k)", ["t.b", "u.x"]),
        ("SELECT (SELECT MAX(x) FROM u WHERE u.a = b) FROM t", ["u.x"]),
        ("(SELECT a FROM t ORDER BY b LIMIT 1) UNION SELECT x FROM u", ["t.a u.x"]),
        ("SELECT a FROM t EXCEPT SELECT x FROM u", ["t.a"]),
        ("SELECT w, b FROM t, LATERAL TABLE(db.f(a))", ["t.a", "t.b"]),
        (
            "SELECT window_end FROM TUMBLE(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), SIZE => 1)",
            ["t.ts"],
        ),
    ],
)
def test_the_forms_of_a_query(query, columns):
    assert [names(value.origins) for _, value in traced(query).columns] == columns


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a FROM t, u",
        "SELECT nothing FROM t",
        "SELECT a FROM unseen",
        "SELECT a + ${more} FROM t",
        "SELECT * FROM t, UNNEST(r)",
        "SELECT a FROM mine(TABLE t)",
        f"SELECT {'(' * 5000}a{')' * 5000} FROM t",
    ],
    ids=range(7),
)
def test_what_is_not_understood_is_not_guessed(query):
    with pytest.raises(SqlError):
        traced(query)


def script_of(job):
    text = string.Template(";\n".join(job.statements)).safe_substitute(VARIABLES)
    return filled(text, scripts.VARIABLES)


def links_of(session):
    def field(path, column):
        table = session.tables[path]
        [dataset] = connectors.datasets(table.options, path.database, path.table)
        stored = table.stored_name(column)
        return (
            stored
            and f"{dataset.platform}:{dataset.name}#{connectors.stored_field(dataset, '', stored)}"
        )

    for insert in session.inserts:
        result = sql_queries.trace(insert.query, session.tables.get)
        for name, value in settle.written(insert, result, session.tables[insert.target]).columns:
            origins = filter(None, (field(read.path, column) for read, column in value.origins))
            yield from (f"{origin} > {field(insert.target, name)}" for origin in origins)


def test_generated_queries():
    for number in range(60):
        job, session = scripts.generate(5, number), Session()
        session.run(script_of(job))
        assert sorted(set(links_of(session))) == job.expected["columns"], job.name


def test_damaged_queries_are_traced_or_refused():
    texts = [scripts.generate(5, number).statements for number in range(20)]
    read = 0
    for seed in range(150):
        chance, session = random.Random(seed), Session()
        *definitions, insert = chance.choice(texts)
        with contextlib.suppress(SqlError):
            session.run(";".join([*definitions, damaged(insert, chance)]))
            read += sum(
                bool(sql_queries.trace(i.query, session.tables.get)) for i in session.inserts
            )
    assert 10 < read < 150
