"""Reading the aspect table, on each database."""

import json
import os
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from metadata_assets.clients.aspect_table import dialects
from metadata_assets.clients.aspect_table import table as aspect_table
from metadata_assets.clients.aspect_table.rows import Span
from metadata_assets.clients.database import DatabaseConfig
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.results import Window
from metadata_assets.recipe.loader import load
from metadata_assets.sources.datahub import versioned
from tests.support.pipeline import deliver, invoke, rest, write_recipe
from tests.support.scans import new_scan
from tests.support.table import START, AspectTable, dataset, definition, now, status
from tests.support.verifying import verified

AWKWARD = (
    '{"big": 123456789012345678901234567890, "text": "é 数据 😀 \\ud83d \\u0000",\n "x": 1.50}'
)


@pytest.fixture(params=["sqlite", "mysql", "mariadb", "postgres"])
def make_table(request, tmp_path):
    if request.param == "sqlite":
        return lambda **options: AspectTable.in_sqlite(tmp_path, **options)
    database = request.getfixturevalue(request.param).create_database()
    return lambda **options: AspectTable(database, **options)


def reader(tmp_path, table, **config):
    recipe = write_recipe(tmp_path, table.source(**config), {"type": "console"})
    return load(recipe).recipe.source.config.table()


def test_values_arrive_byte_for_byte(tmp_path, make_table, gms):
    table, odd = make_table(), dataset("Ünï%2C名")
    gms.custom_aspects = {"aspectFromTheFuture"}
    table.write(odd, "aspectFromTheFuture", AWKWARD, system={"runId": "é-1"})
    table.write(dataset(1), "status", {})
    deliver(write_recipe(tmp_path, table.source(), rest(gms)))
    assert gms.raw(odd, "aspectFromTheFuture") == AWKWARD.encode()
    assert gms.system_metadata(odd, "aspectFromTheFuture")["runId"] == "é-1"
    assert gms.system_metadata(dataset(1), "status")["pipelineName"] == "copy"


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("history", [True, False])
def test_each_row_comes_once_and_in_order(tmp_path, make_table, index, history):
    table = make_table(index=index)
    # Runs of equal stamps, shorter and longer than a page, with URNs that collations disagree on.
    stamps = [START + timedelta(microseconds=n * n // 400) for n in range(120)]
    names = [dataset(f"{'aB_Zé'[n % 5]}{n}") for n in range(120)]
    table.insert((name, "status", {}, at) for name, at in zip(names, stamps, strict=True))
    table.insert((name, "status", {}, START, None, 1) for name in names[:30])
    with reader(tmp_path, table, database_query_batch_size=7) as rows:
        read = [row for page in rows.pages(Span(None, None), history=history) for row in page]
        assert sorted(rows.urns()) == sorted(names)
    assert [row.createdon for row in read] == sorted([*stamps, *[START] * 30 * history])
    assert len({(row.record.urn, row.version) for row in read}) == len(read)


@pytest.mark.slow
def test_a_long_scan_reads_the_same_rows_when_it_reads_ahead(tmp_path, make_table, monkeypatch):
    table = make_table()
    stamps = [START + timedelta(microseconds=n // 2 if n < 60 else 99) for n in range(80)]
    table.insert((dataset(n), "status", AWKWARD, at, {"n": n}) for n, at in enumerate(stamps))
    table.insert([(dataset("large"), "status", {"text": "x" * 200_000}, stamps[-1], None, 1)])
    with reader(tmp_path, table, database_query_batch_size=7) as rows:
        alone = list(rows.pages(Span(None, None), history=True))
        monkeypatch.setattr(aspect_table, "READ_AHEAD_AFTER_ROWS", 10)
        ahead = list(rows.pages(Span(None, None), history=True))
        assert sum(map(len, rows.every_row())) == len(table.current)
    assert ahead == alone and sum(map(len, ahead)) == 81


def test_a_page_that_mysql_cuts_short_is_read_in_smaller_ones(tmp_path, mysql, monkeypatch):
    table = AspectTable(mysql.create_database())
    table.fill(40)
    table.write(dataset("wide"), "status", {"text": "x" * 5000})
    monkeypatch.setattr(dialects, "_MAX_JOINED_BYTES", 2000)
    with reader(tmp_path, table) as rows:
        for pages in (rows.pages(Span(None, None), history=False), rows.every_row()):
            read = [row.record for page in pages for row in page]
            assert len(read) == len(table.current)
            assert {it.key: it.json() for it in read} == table.current


@pytest.mark.parametrize(
    ("server", "setting", "value"),
    [
        ("mysql", "max_allowed_packet", 65536),
        ("mariadb", "max_allowed_packet", 65536),
        ("mariadb", "sql_mode", "EMPTY_STRING_IS_NULL"),
    ],
)
def test_a_servers_settings_change_no_value(tmp_path, request, server, setting, value):
    server = request.getfixturevalue(server)
    table = AspectTable(server.create_database())
    table.fill(3)
    for size in (100_000, 200_000):
        table.write(dataset(size), "status", {"text": "x" * size})
    stored = table.current
    [(before,)] = server.execute(f"SELECT @@global.{setting}")
    server.execute(f"SET GLOBAL {setting} = {value!r}")
    try:
        with reader(tmp_path, table) as rows:
            for pages in (rows.pages(Span(None, None), history=False), rows.every_row()):
                assert {it.record.key: it.record.json() for page in pages for it in page} == stored
    finally:
        server.execute(f"SET GLOBAL {setting} = {before!r}")


@pytest.mark.slow
def test_a_long_scan_takes_one_connection(tmp_path, mysql, monkeypatch):
    table = AspectTable(mysql.create_database())
    table.fill(30)
    name, database = f"once_{table.database.name}", table.database
    database.execute(
        f"CREATE USER {name} IDENTIFIED BY 'only-one' WITH MAX_USER_CONNECTIONS 1",
        f"GRANT SELECT ON {database.name}.* TO {name}",
    )
    login = {"host_port": mysql.host_port, "username": name, "password": "only-one"}
    config = DatabaseConfig(scheme="mysql+pymysql", database=database.name, **login)
    with aspect_table.AspectTable(
        config, "metadata_aspect_v2", page_rows=7, connects_once=True
    ) as rows:
        alone = [row for page in rows.pages(Span(None, None), history=False) for row in page]
        monkeypatch.setattr(aspect_table, "READ_AHEAD_AFTER_ROWS", 10)
        pages = rows.pages(Span(None, None), history=False)
        again = [row for page in pages for row in page if rows.current([row.record.key])]
    assert again == alone and len(alone) >= 30


def test_every_option_works_with_a_read_only_account(tmp_path, database, gms):
    table = AspectTable(database)
    table.fill(5)
    table.write(dataset(0), "status", {"removed": True})
    table.write(dataset(1), "status", status("newer"))
    table.write("urn:li:structuredProperty:p", "propertyDefinition", definition("p"))
    source = table.source(
        database_connection=database.reader(password="p@ss/:?#%é").connection,
        include_soft_deleted_entities=False,
        include_all_versions=True,
        query_timeout=30,
    )
    recipe = write_recipe(tmp_path, source, rest(gms), verification={"wait_seconds": 0})
    assert invoke("check", recipe).returncode == 0
    deliver(recipe)
    assert gms.aspects == {k: v for k, v in table.current.items() if k[0] != dataset(0)}


def test_a_wrong_password_is_named_and_never_printed(tmp_path, database, gms):
    source = AspectTable(database).source(
        database_connection=database.connection | {"password": "wr0ng-p@ss"}
    )
    result = invoke("check", write_recipe(tmp_path, source, rest(gms)), "--debug")
    assert result.returncode == 1
    assert "denied" in result.stdout or "authentication failed" in result.stdout
    assert "wr0ng" not in result.stdout + result.stderr


def test_a_dropped_connection_resumes(tmp_path, database):
    table = AspectTable(database)
    table.fill(30)
    with reader(tmp_path, table, database_query_batch_size=10) as rows:
        pages = rows.pages(Span(None, None), history=False)
        read = next(pages)
        if "postgres" in database.url:
            sessions = f"FROM pg_stat_activity WHERE datname = '{database.name}'"
            assert database.server.execute(f"SELECT pg_terminate_backend(pid) {sessions}")
        else:
            sessions = f"SELECT id FROM information_schema.processlist WHERE db = '{database.name}'"
            database.server.execute(*(f"KILL {id}" for (id,) in database.server.execute(sessions)))
        read += [row for page in pages for row in page]
    assert [row.record.urn for row in read] == [dataset(n) for n in range(30)]


def test_query_timeout(tmp_path, make_table):
    table = make_table()
    table.fill(300)
    slow = sa.text(
        "SELECT count(*) FROM "
        + ", ".join(f"metadata_aspect_v2 t{n}" for n in range(4))
        + " WHERE t0.urn < t1.urn AND t1.urn <> t2.urn AND t2.urn <> t3.urn"
    )
    with (
        reader(tmp_path, table, query_timeout=0.5) as rows,
        pytest.raises(PermanentError, match="query_timeout"),
    ):
        rows._all(slow)


@pytest.mark.parametrize("per_stamp", [1, 40, 3000])
def test_mysql_examines_rows_in_proportion(tmp_path, mysql, per_stamp):
    table = AspectTable(mysql.create_database())
    table.insert(
        (dataset(n), "status", {}, START + timedelta(seconds=n // per_stamp)) for n in range(3000)
    )

    def examined():
        status = dict(mysql.execute("SHOW GLOBAL STATUS LIKE 'Handler_read_%'"))
        return sum(
            int(status[f"Handler_read_{how}"]) for how in ("key", "next", "prev", "rnd_next")
        )

    with reader(tmp_path, table, database_query_batch_size=500) as rows:
        before = examined()
        assert sum(map(len, rows.pages(Span(None, None), history=False))) == 3000
    # Each row is met in the index, to find the end of its page, and is then read.
    assert examined() - before < 3000 * (2.2 if per_stamp < 500 else 3.5) + 600


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
@pytest.mark.usefixtures("no_ingestion_page")
def test_the_hosts_time_zone_changes_nothing(tmp_path, make_table, gms, zone):
    table = make_table()
    recipe, before = write_recipe(tmp_path, table.source(), rest(gms)), os.environ.copy()
    try:
        os.environ["TZ"] = zone
        time.tzset()
        for n in range(2):
            table.write(dataset(n), "status", {})
            table.write(dataset(f"future{n}"), "status", {}, at=now() + timedelta(hours=1))
            deliver(recipe)
    finally:
        os.environ.pop("TZ")
        os.environ.update(before)
        time.tzset()
    assert [proposal.urn for proposal in gms.proposals] == [dataset(0), dataset(1)]


@pytest.mark.parametrize("server", ["mysql", "mariadb"])
def test_a_timestamp_column_holds_the_wall_time_of_gms(tmp_path, request, server, gms):
    """The database is five hours behind GMS, and the checkpoint is of an earlier release."""
    table = AspectTable(
        request.getfixturevalue(server).create_database(), stamp_type="timestamp(6)"
    )
    in_new_york = "SET time_zone = '-05:00'"
    sa.event.listen(table.engine, "checkout", lambda db, *_: db.cursor().execute(in_new_york))
    for number, minutes in enumerate((30, 10, 0)):
        table.write(dataset(number), "status", {}, at=now() - timedelta(minutes=minutes))
    url = table.engine.url.update_query_dict({"init_command": in_new_york})
    connection = {"sqlalchemy_uri": url.render_as_string(hide_password=False)}
    recipe = write_recipe(tmp_path, table.source(database_connection=connection), rest(gms))
    in_utc = now() + timedelta(hours=5, minutes=-20)
    position = {"createdon": in_utc.isoformat(), "moved_at": datetime.now(UTC), "settled": True}
    pipeline = load(recipe).recipe.source
    scan = replace(new_scan(), position=position, stop_time=datetime.now(UTC))
    batches = list(versioned.read(pipeline.config, scan))
    assert [it.urn for batch in batches for it in batch.records] == [dataset(1), dataset(2)]
    again = replace(scan, position=batches[-1].position)
    assert not any(batch.records for batch in versioned.read(pipeline.config, again))
    deliver(recipe)
    assert gms.aspects == table.current
    assert verified(recipe).failures == []


def test_the_edges_of_a_day_are_in_that_day(tmp_path, make_table, gms):
    table, day, tick = make_table(), timedelta(days=1), timedelta(microseconds=1)
    stamps = [START - tick, START, START + day - tick, START + day]
    table.insert((dataset(n), "status", {}, stamp) for n, stamp in enumerate(stamps))
    window = Window(START.replace(tzinfo=UTC), START.replace(tzinfo=UTC) + day)
    deliver(recipe := write_recipe(tmp_path, table.source(), rest(gms)), window)
    assert {urn for urn, _ in gms.aspects} == {dataset(1), dataset(2)}
    assert verified(recipe, window).source["matched"] == 2


def test_the_rows_tell_the_zone(tmp_path, make_table, gms):
    table, observed = make_table(), {"lastObserved": int(time.time() * 1000)}
    table.write(dataset(1), "status", {}, now() + timedelta(hours=5.5), observed)
    deliver(recipe := write_recipe(tmp_path, table.source(), rest(gms)))
    assert gms.aspects == table.current
    assert "UTC+05:30" in invoke("check", recipe).stdout


@pytest.mark.parametrize("page_rows", [1, 4])
def test_every_row_is_read_once_by_key(tmp_path, make_table, page_rows):
    table = make_table()
    for aspect in ("status", "datasetProperties", "custom"):
        table.fill(5, aspect)
    table.write(dataset(1), "status", {})
    with reader(tmp_path, table, database_query_batch_size=page_rows) as opened:
        keys = [row.record.key for page in opened.every_row() for row in page]
    assert sorted(keys) == sorted(table.current)


def test_a_missing_index_is_named_with_its_remedy(tmp_path, make_table, gms):
    recipe = write_recipe(tmp_path, make_table(index=False).source(), rest(gms))
    remedy = "CREATE INDEX timeIndex ON metadata_aspect_v2 (createdon);"
    assert remedy in invoke("check", recipe).stdout
    assert remedy in json.dumps(deliver(recipe))
