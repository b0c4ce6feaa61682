"""Lineage of SQL text, without a server."""

import pytest

from metadata_assets.core.errors import TransientError
from metadata_assets.sources.mysql.lineage import of_view
from metadata_assets.sources.mysql.procedures import of_procedure
from metadata_assets.sources.mysql.server import Table, TableColumn


def table(name, columns):
    return Table(
        "db", name, False, "", None, [TableColumn(c, "int", True, "", None) for c in columns]
    )


TABLES = {"a": table("a", ["Id", "x"]), "b": table("b", ["id", "y"]), "c": table("c", ["p", "q"])}


def find(database, name):
    return TABLES.get(name) if database == "db" else None


def traced(lineage):
    return {
        made.column[2]: " ".join(f"{name}.{column}" for _, name, column in made.sources)
        for made in lineage.columns
    }


def names(tables):
    return " ".join(sorted(name for _, name in tables))


@pytest.mark.parametrize(
    ("sql", "p", "q"),
    [
        ("select db.a.ID, 1 from db.a", "a.Id", None),
        ("select * from a", "a.Id", "a.x"),
        ("select a.id, b.id from (a join b on ((a.id = b.id)))", "a.Id", "b.id"),
        ("select (select max(y + a.x) from b where b.id = a.id), x from a", "a.x b.y", "a.x"),
        ("(select id, x from a) union (select y, id from b) order by 1", "a.Id b.y", "a.x b.id"),
        ("with a (m, n) as (select id, y from b) select n, m from a", "b.y", "b.id"),
        (
            "with recursive r as (select id, x from a union all "
            "select b.id, r.x + b.y from r join b on b.id = r.id) select id, x from r",
            "a.Id b.id",
            "a.x b.y",
        ),
        (
            "select a.id, j.v from a, json_table(a.x, '$[*]' columns (v int path '$')) j",
            "a.Id",
            "a.x",
        ),
        ("select l.s, a.id from a, lateral (select y + a.x as s from b) l", "a.x b.y", "a.Id"),
        ("select db.a.x, other.a.x from other.a join db.a", "a.x", None),
        ("select h.z, a.x from a join other.hidden h", None, "a.x"),
        ("select id, y from a natural join b", "a.Id b.id", "b.y"),
        ("select * from (select x from a) m natural join (select * from a) n", "a.x", "a.Id"),
        (
            "with w as (select * from a natural join b) select y, x from w natural left join a",
            *("b.y", "a.x"),
        ),
    ],
)
def test_a_views_columns(sql, p, q):
    lineage = of_view(TABLES["c"], sql, find, with_columns=True)
    assert lineage.problem is None
    assert [traced(lineage).get(column) for column in "pq"] == [p, q]


def test_a_view_that_does_not_parse_keeps_its_tables():
    sql = "select `db`.`a`.`x` ?? from (`db`.`a` join `db`.`b`) where ("
    lineage = of_view(TABLES["c"], sql, find, with_columns=True)
    assert (names(lineage.reads), lineage.columns) == ("a b", [])
    assert lineage.problem


@pytest.mark.parametrize(
    ("body", "reads", "writes", "columns"),
    [
        ("INSERT INTO c SELECT * FROM a", "a", "c", {"p": "a.Id", "q": "a.x"}),
        ("replace low_priority into c (Q) select y + bonus from b", "b", "c", {"q": "b.y"}),
        (
            "INSERT IGNORE c (p) SELECT x FROM a ON DUPLICATE KEY UPDATE p = 1",
            "a",
            "c",
            {"p": "a.x"},
        ),
        ("INSERT INTO c (p) WITH w AS (SELECT x FROM a) SELECT x FROM w", "a", "c", {"p": "a.x"}),
        ("INSERT INTO c VALUES (1, (SELECT max(x) FROM a))", "a", "c", {}),
        ("INSERT INTO a (x) SELECT id FROM a", "a", "a", {"x": "a.Id"}),
        ("UPDATE a JOIN b t ON t.id = a.id SET t.y = a.x", "a", "b", {}),
        ("UPDATE a JOIN b ON b.id = a.id SET Y = x", "a", "b", {}),
        ("UPDATE a, b, c SET a.x = p, y = q", "c", "a b", {}),
        ("UPDATE (SELECT id FROM b WHERE y) d JOIN b t USING (id) SET y = 1", "b", "b", {}),
        ("UPDATE a JOIN scratch USING (id) SET z = x", "a", "", {}),
        ("DELETE t FROM a JOIN b t ON t.id = a.id", "a", "b", {}),
        ("DELETE FROM a WHERE id IN (SELECT id FROM b)", "b", "a", {}),
        ("BEGIN SET v = TRUNCATE(v, 2); TRUNCATE TABLE a; truncate db.b; END", "", "a b", {}),
        ("BEGIN SELECT x, id INTO v, @w FROM a; END", "a", "", {}),
        ("BEGIN DECLARE k CURSOR FOR SELECT x FROM a; OPEN k; END", "a", "", {}),
        ("IF (SELECT count(*) FROM a) > 0 THEN DELETE FROM b; END IF", "a", "b", {}),
        (
            "l: LOOP SET v = REPLACE(v, ';', 'delete from a'); UPDATE b SET y = v; END LOOP",
            "",
            "b",
            {},
        ),
        ("BEGIN -- don't update a;\n /* select 1 from b; */ DELETE FROM c; END", "", "c", {}),
        (
            "CREATE TEMPORARY TABLE t AS SELECT x FROM a; INSERT INTO c (p) SELECT x FROM t",
            *("a", "c", {}),
        ),
    ],
)
def test_a_procedures_statements(body, reads, writes, columns):
    lineage, _ = of_procedure(body, "db", find)
    assert lineage.problem is None
    assert (names(lineage.reads), names(lineage.writes), traced(lineage)) == (
        reads,
        writes,
        columns,
    )


def test_a_statement_that_does_not_parse_costs_itself():
    body = "BEGIN CALL one; UPDATE SET SET (; DELETE FROM a; call `o``ther` . two(1); END"
    lineage, calls = of_procedure(body, "db", find)
    assert (names(lineage.writes), calls) == ("a", [("db", "one"), ("o`ther", "two")])
    assert lineage.problem


def test_a_lost_connection_is_no_parse_fault():
    def lost(database, name):
        raise TransientError("The connection was lost.")

    with pytest.raises(TransientError):
        of_procedure("INSERT INTO a SELECT * FROM other.b", "shop", lost)
    with pytest.raises(TransientError):
        of_view(table("v", "p"), "SELECT p FROM other.b", lost, True)
