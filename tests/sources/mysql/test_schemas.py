"""The asset `schemas`, on real MySQL and MariaDB."""

import pytest

from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.sources.mysql.server import Server
from tests.services.mysql import mariadb_server
from tests.sources.mysql.scanning import Host, datasets, edges
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

pytestmark = pytest.mark.slow


def containers(found):
    return {value["name"] for key, value in found.items() if key[1] == "containerProperties"}


def test_patterns_and_switches_choose_what_is_read(host, shop):
    def chosen(**config):
        found, _ = host.scan(database=shop.name, **config)
        return {name.removeprefix("full_shop.") for name in datasets(found)}, found

    orders = {"allow": [".*orders$"]}
    assert chosen(table_pattern=orders)[0] == {"orders", "big_orders"}
    assert chosen(table_pattern=orders, view_pattern={"allow": [".*ranked"]})[0] == {
        "orders",
        "ranked",
    }
    assert chosen(table_pattern=orders, include_views=False)[0] == {"orders"}
    names, found = chosen(
        table_pattern=orders, include_tables=False, include_stored_procedures=False
    )
    assert names == {"big_orders"}
    assert len(edges(found)) == 5  # To tables that the recipe leaves out, too.

    only_views = {"table_pattern": orders, "procedure_pattern": {"deny": [".*"]}}
    assert len(edges(chosen(**only_views, include_view_column_lineage=False)[1])) == 2
    assert not edges(chosen(**only_views, include_view_lineage=False)[1])


def test_system_databases_are_left_out_unless_named(host, shop):
    nothing = {"table_pattern": {"allow": []}, "include_stored_procedures": False}
    system = {"mysql", "sys", "information_schema", "performance_schema"}
    everything = containers(host.scan(**nothing)[0])
    assert shop.name in everything
    assert not everything & system
    assert containers(host.scan(database="sys", **nothing)[0]) == {"sys"}
    pattern = {"allow": ["^mysql$", "s.*"]}
    assert containers(host.scan(schema_pattern=pattern, **nothing)[0]) & system == {"mysql"}


def test_any_character_may_stand_in_a_type_or_a_comment(host):
    database = host.server.create_database("characters")
    database.execute(
        r"CREATE TABLE t (a ENUM('x\0y', 'é') NOT NULL COMMENT 'one\0two\n\\ 顧客\0', "
        r"`b\0` ENUM(x'ff') CHARACTER SET binary, c INT)"
    )

    found, _ = host.scan(database=database.name)

    fields = found[host.dataset(database, "t"), "schemaMetadata"]["fields"]
    assert fields[0]["nativeDataType"].startswith(r"ENUM('x\0y','é')")
    assert [(it["fieldPath"], it["nullable"], it.get("description")) for it in fields] == [
        ("a", False, "one\0two\n\\ 顧客\0"),
        ("b\\0", True, None),
        ("c", True, None),
    ]


def test_on_a_server_that_ignores_case_any_spelling_finds_the_table():
    with mariadb_server("--lower-case-table-names=1") as server:
        server.create_database("shop").execute(
            "CREATE TABLE Orders (Id INT)",
            "CREATE TABLE Old (Id INT)",
            "CREATE PROCEDURE p() INSERT INTO SHOP.OLD SELECT id FROM ORDERS",
        )
        found, _ = Host("mariadb", server).scan(database="Shop")

    assert datasets(found) == {"shop.old", "shop.orders"}
    (job,) = (value for key, value in found.items() if key[1] == "dataJobInputOutput")
    (link,) = job["fineGrainedLineages"]
    assert link["upstreams"][0].endswith("shop.orders,PROD),Id)")
    assert link["downstreams"][0].endswith("shop.old,PROD),Id)")


def test_names_that_differ_in_case_or_need_quoting_stay_apart(host):
    upper, lower = (host.server.create_database(name) for name in ("Odd%_`表", "odd%_`表"))
    upper.execute("CREATE TABLE T (A INT PRIMARY KEY)", "CREATE TABLE t (b INT)")
    upper.execute("CREATE VIEW v AS SELECT T.a, t.B FROM T, t", "CREATE PROCEDURE p() SELECT 1")
    lower.execute("CREATE TABLE T (c INT)")

    found, report = host.scan(database_pattern={"allow": ["odd%"]})

    def columns(database, table):
        fields = found[host.dataset(database, table), "schemaMetadata"]["fields"]
        return [(field["fieldPath"], field["isPartOfKey"]) for field in fields]

    assert columns(upper, "T") == [("A", True)]
    assert columns(upper, "t") == [("b", False)]
    assert columns(lower, "T") == [("c", False)]
    assert {up for up, _ in edges(found) if "schemaField" in up} == {
        f"urn:li:schemaField:({host.dataset(upper, 'T')},A)",
        f"urn:li:schemaField:({host.dataset(upper, 't')},b)",
    }
    assert (report.source["procedures"], report.warnings) == (1, [])

    _, report = host.scan(database=upper.name, convert_urns_to_lowercase=True)
    [warning] = report.warnings
    assert f"{upper.name}.T and {upper.name}.t have one URN" in warning


def test_a_server_wide_row_limit_cuts_no_listing_short(host, shop):
    whole, _ = host.scan(database=shop.name)
    host.server.execute("SET GLOBAL sql_select_limit = 3")
    try:
        assert host.scan(database=shop.name)[0] == whole
    finally:
        host.server.execute("SET GLOBAL sql_select_limit = DEFAULT")


def test_the_number_of_queries_does_not_grow_with_the_tables(host):
    database = host.server.create_database()

    def selects_with(tables):
        for n in tables:
            database.execute(
                f"CREATE TABLE t{n} (a TEXT)", f"CREATE VIEW v{n} AS SELECT a FROM t{n}"
            )
        account = database.reader()
        host.server.execute(f"GRANT SHOW VIEW ON {database.name}.* TO {account.username}")
        count = "SHOW GLOBAL STATUS LIKE 'Com_select'"
        before = int(host.server.execute(count)[0][1])
        found, _ = host.scan(account=account)
        assert len(edges(found)) == 2 * (tables[-1] + 1)
        return int(host.server.execute(count)[0][1]) - before

    assert selects_with(range(1)) == selects_with(range(1, 15))


def test_select_and_show_view_on_one_connection_are_enough(host, shop):
    account = shop.reader(password="p@ss/:ö#")
    databases = [host.server.create_database(f"many_{number}") for number in range(20)]
    host.server.execute(
        f"ALTER USER {account.username} WITH MAX_USER_CONNECTIONS 1",
        *(
            f"GRANT SELECT, SHOW VIEW ON {d.name}.* TO {account.username}"
            for d in [shop, *databases]
        ),
    )
    found, report = host.scan(account=account, include_stored_procedures=False)
    as_admin, _ = host.scan(database=shop.name, include_stored_procedures=False)
    assert report.source["databases"] == 21
    assert found.items() >= as_admin.items()


def test_without_show_view_views_lose_their_lineage_with_one_warning(host, shop):
    found, report = host.scan(account=shop.reader())
    assert "full_shop.ranked" in datasets(found)
    assert not edges(found)
    [warning] = report.warnings
    assert "SHOW VIEW" in warning


def test_a_broken_view_and_a_denied_table_cost_only_themselves(host):
    database = host.server.create_database()
    database.execute(
        *(f"CREATE TABLE {name} (a INT)" for name in ("good", "gone", "denied")),
        "CREATE VIEW broken AS SELECT a FROM gone",
        "CREATE VIEW sound AS SELECT a FROM good",
        "DROP TABLE gone",
    )
    found, report = host.scan(database=database.name)
    [warning] = report.warnings
    assert warning.startswith(f"{database.name}.broken cannot be read in full: ")
    assert found[host.dataset(database, "broken"), "status"] == {"removed": False}
    assert (host.dataset(database, "sound"), "upstreamLineage") in found

    account = database.reader()
    host.server.execute(
        f"REVOKE SELECT ON {database.name}.* FROM {account.username}",
        f"GRANT SELECT ON {database.name}.good TO {account.username}",
        f"GRANT DELETE ON {database.name}.denied TO {account.username}",
    )
    found, report = host.scan(account=account)
    [warning] = report.warnings
    assert warning.startswith(f"{database.name}.denied cannot be read in full: ")
    assert (host.dataset(database, "good"), "schemaMetadata") in found
    assert not report.failures


@pytest.mark.parametrize(
    ("mode", "text"),
    [("", "'it''s'"), ("", r"'it\'s'"), ("", r"'C:\\'"), ("NO_BACKSLASH_ESCAPES", r"'C:\'")],
)
def test_an_escape_in_a_procedures_text_hides_no_statement(host, mode, text):
    database = host.server.create_database()
    database.execute(
        *(f"CREATE TABLE {name} (x TEXT)" for name in "ab"),
        f"SET SESSION sql_mode = '{mode}'",
        "CREATE PROCEDURE `100%``p`(IN v ENUM('select')) COMMENT 'delete from a' BEGIN "
        f"SET @v = {text}; INSERT INTO b SELECT x FROM a; SET @v = {text}; END",
        "SET SESSION sql_mode = DEFAULT",
    )
    account = database.reader()
    right = "SHOW_ROUTINE ON *.*" if host.platform == "mysql" else "SELECT ON mysql.proc"
    host.server.execute(f"GRANT {right} TO {account.username}")

    found, report = host.scan(account=account, database=database.name)

    [lineage] = [value for key, value in found.items() if key[1] == "dataJobInputOutput"]
    assert lineage["inputDatasets"] == [host.dataset(database, "a")]
    assert lineage["outputDatasets"] == [host.dataset(database, "b")]
    assert not report.warnings


def test_a_missing_database_is_an_error(host):
    with pytest.raises(PermanentError, match="nowhere"):
        host.scan(database="nowhere")


def test_a_wrong_password_is_named_and_not_shown(host, tmp_path):
    login = host.login() | {"password": "wr0ng/p@ssword"}
    result = invoke(
        "check", write_recipe(tmp_path, source(host.platform, **login), source("console"))
    )
    assert result.returncode == 1
    assert "Access denied" in result.stdout + result.stderr
    assert "wr0ng" not in result.stdout + result.stderr


def test_stale_removal(host, gms, tmp_path, monkeypatch):
    kept, dropped = (host.server.create_database(f"stale_{name}") for name in "ab")
    for database in (kept, dropped):
        database.execute("CREATE TABLE t (a INT)")
    config = {"database_pattern": {"allow": ["stale_"]}, "stateful_ingestion": {"enabled": True}}
    recipe = write_recipe(tmp_path, source(host.platform, **host.login(), **config), rest(gms))

    def removals():
        return [sent.urn for sent in gms.proposals if sent.value == {"removed": True}]

    deliver(recipe)
    container = gms.aspects[host.dataset(dropped, "t"), "container"]["container"]

    query = Server.query

    def failing_with(error):
        def failing(self, sql, *values):
            if dropped.name in values:
                raise error("halfway")
            return query(self, sql, *values)

        return failing

    with monkeypatch.context() as patch:
        patch.setattr(Server, "query", failing_with(PermanentError))
        assert "stale_b was not read to its end" in str(deliver(recipe))
        patch.setattr(Server, "query", failing_with(TransientError))
        with pytest.raises(TransientError):
            deliver(recipe)
    assert removals() == []

    dropped.drop()
    deliver(recipe)
    deliver(recipe)
    assert sorted(removals()) == [container, host.dataset(dropped, "t")]
