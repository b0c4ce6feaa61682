"""Rows that a table should not hold, and databases that sort in their own way."""

import json
import tracemalloc
from datetime import UTC, timedelta

import pytest

from metadata_assets.clients.gms import reads
from metadata_assets.core.model.proposal import MAX_RECORD_BYTES
from metadata_assets.core.model.results import Window
from metadata_assets.recipe.loader import load
from metadata_assets.sources.datahub import SOURCE
from tests.services.database import Database
from tests.services.gms import GMS
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe
from tests.support.properties import DEFINITIONS
from tests.support.scans import new_scan
from tests.support.table import START, AspectTable, dataset

pytestmark = pytest.mark.slow

DAY, MB = timedelta(days=1), 1_000_000
PROPERTIES = "datasetProperties"


def named(text):
    return {"name": str(text)}


def sent(gms, urn):
    return [proposal.value for proposal in gms.proposals if proposal.urn == urn]


@pytest.mark.parametrize("bad_version", ["another key", "its own history"])
def test_an_unparsable_row_does_not_repeat_history(table, gms, copy_recipe, bad_version):
    table.write(dataset("bad" if bad_version == "another key" else 1), PROPERTIES, '{"c', at=START)
    for number in range(1, 6):
        table.write(dataset(1), PROPERTIES, named(number), at=START + number * DAY)
    recipe = copy_recipe(include_all_versions=True)
    for _ in range(3):
        step = deliver(recipe)["steps"]["versioned_aspects"]
        assert (step["outcome"], step["source"]["num_database_parse_errors"]) == ("incomplete", 1)
    assert sent(gms, dataset(1)) == [named(number) for number in range(1, 6)]
    table.execute("UPDATE metadata_aspect_v2 SET metadata = '{}' WHERE metadata LIKE '%\"c'")
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects.items() >= table.current.items()


@pytest.mark.parametrize("history", [True, False])
def test_more_unparsable_rows_than_a_checkpoint_names(
    table, gms, copy_recipe, monkeypatch, history
):
    monkeypatch.setattr("metadata_assets.sources.datahub.table_scan.MAX_REMEMBERED_ROWS", 2)
    table.insert((dataset(f"bad{n}"), PROPERTIES, "{", START + n * DAY) for n in range(6))
    for number in range(3):
        table.write(dataset(1), PROPERTIES, named(number), at=START + (9 + number) * DAY)
    recipe = copy_recipe(include_all_versions=history, database_query_batch_size=2)
    assert [deliver(recipe)["outcome"] for _ in range(2)] == ["incomplete"] * 2
    table.execute("UPDATE metadata_aspect_v2 SET metadata = '{}' WHERE metadata = '{'")
    assert deliver(recipe)["outcome"] == "succeeded"
    assert gms.aspects.items() >= table.current.items()
    assert len(sent(gms, dataset(1))) == 3


@pytest.mark.parametrize("locale", ["hu-HU", "et-EE", "lt-LT", "da-DK", "en-US-u-kn-ka-shifted"])
def test_definitions_are_found_in_any_collation(tmp_path, postgres, gms, locale):
    name = postgres.unique_name("db")
    options = f"TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE '{locale}'"
    postgres.execute(f"CREATE DATABASE {name} {options}")
    table = AspectTable(Database(postgres, name))
    table.insert((*definition, START) for definition in DEFINITIONS)
    assert deliver(write_recipe(tmp_path, table.source(), rest(gms)))["outcome"] == "succeeded"
    assert gms.aspects.items() >= table.current.items()


NOT_DATES = {
    "mysql": ["'0000-00-00 00:00:00'", "'2024-00-00'", "'2024-01-00'", "'2024-02-31'", "NULL"],
    "postgres": ["'infinity'", "'-infinity'", "'0044-03-15 BC'", "'12000-01-01'", "NULL"],
    "sqlite": ["''", "'2024-02-31 00:00:00'", "'Tomorrow'", "1704067200000", "NULL"],
}


@pytest.mark.parametrize("server", ["mysql", "mariadb", "postgres", "sqlite"])
@pytest.mark.parametrize("history", [True, False])
@pytest.mark.usefixtures("no_ingestion_page")
def test_a_row_without_a_date_is_named_and_copied(request, tmp_path, gms, server, history):
    nullable = {"stamp_type": "text, unused int DEFAULT 0"}
    if server == "sqlite":
        table = AspectTable.in_sqlite(tmp_path, **nullable)
    else:
        stamp = "timestamp" if server == "postgres" else "datetime(6)"
        database = request.getfixturevalue(server).create_database()
        table = AspectTable(database, stamp_type=f"{stamp} NULL, unused int DEFAULT 0")
    table.insert((dataset(n), PROPERTIES, named(n), START + 30 * (n - 1) * DAY) for n in range(12))
    stamps = NOT_DATES.get(server, NOT_DATES["mysql"])
    with table.engine.begin() as connection:
        if server in ("mysql", "mariadb"):
            connection.exec_driver_sql("SET SESSION sql_mode = 'ALLOW_INVALID_DATES'")
        for number, stamp in enumerate(stamps):
            where = f"WHERE urn = '{dataset(number)}'"
            connection.exec_driver_sql(f"UPDATE metadata_aspect_v2 SET createdon = {stamp} {where}")
    config = table.source(database_query_batch_size=2, include_all_versions=history)
    recipe = write_recipe(tmp_path, config, rest(gms), verification={"wait_seconds": 0})
    step = deliver(recipe)["steps"]["versioned_aspects"]
    assert step["source"]["num_database_rows_undated"] == len(stamps)
    assert all(dataset(number) in step["warnings"][0] for number in range(len(stamps)))
    assert gms.aspects.items() >= table.current.items()
    assert invoke("check", recipe).returncode == 0
    gms.requests.clear()
    deliver(recipe)
    assert not gms.proposals
    start = START.replace(tzinfo=UTC)
    assert deliver(recipe, Window(start, start + 400 * DAY))["outcome"] == "succeeded"
    assert len(gms.proposals) == 12 - len(stamps)


def large(size):
    return json.dumps({"description": "x" * size})


def largest_batch_and_peak(config, scan=None):
    """The bytes of the largest batch that the first stream gives, and the most that Python held."""
    stream = next(stream for stream in SOURCE.streams if stream.when(config))
    tracemalloc.start()
    try:
        batches = stream.read(SOURCE.config.model_validate(config), scan or new_scan())
        sizes = [sum(len(record.value) for record in batch.records) for batch in batches]
        return sizes, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("server", ["mysql", "postgres"])
@pytest.mark.parametrize("shape", ["own stamps", "one stamp", "small history in a window"])
def test_large_rows_are_read_a_few_at_a_time(request, monkeypatch, server, shape):
    for module in ("clients.aspect_table.table", "sources.datahub.history"):
        monkeypatch.setattr(f"metadata_assets.{module}.PAGE_BYTES", MB)
    table, scan = AspectTable(request.getfixturevalue(server).create_database()), None
    step = timedelta(seconds=shape != "one stamp")
    table.insert((dataset(n), PROPERTIES, large(300_000), START + n * step) for n in range(60))
    if history := shape == "small history in a window":
        table.insert((dataset(n), PROPERTIES, "{}", START - DAY, None, 1) for n in range(60))
        start = START.replace(tzinfo=UTC)
        scan = new_scan(window=Window(start - DAY, start))
    config = table.source(include_all_versions=history)["config"]
    sizes, peak = largest_batch_and_peak(config, scan)
    assert (sum(sizes) // 300_000, max(sizes) <= MB) == (60, True)
    assert peak < 8 * MB


def test_the_table_splits_keys_by_the_size_of_their_values(table, copy_recipe, monkeypatch):
    monkeypatch.setattr("metadata_assets.clients.aspect_table.table.PAGE_BYTES", 2500)
    table.insert((dataset(n), PROPERTIES, large(1000), START) for n in range(5))
    keys = [(dataset(n), PROPERTIES) for n in range(7)]
    config = load(copy_recipe()).recipe.source.config
    parts = SOURCE.streams[0].by_key(config, new_scan()).split(keys)
    assert list(parts) == [keys[:2], keys[2:4], keys[4:]]


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_row_past_the_limit_is_refused_by_name_and_not_read(tmp_path, mysql, gms):
    table = AspectTable(mysql.create_database())
    table.insert((dataset(n), PROPERTIES, named(n), START + n * DAY) for n in range(3))
    value = f"CONCAT('\"', REPEAT('x', {MAX_RECORD_BYTES}), '\"')"
    table.execute(f"UPDATE metadata_aspect_v2 SET metadata = {value} WHERE urn = '{dataset(1)}'")
    assert largest_batch_and_peak(table.source()["config"])[1] < 8 * MB
    recipe = write_recipe(tmp_path, table.source(), rest(gms))
    for _ in range(2):
        assert deliver(recipe)["outcome"] == "incomplete"
        [letter] = letters(recipe)
        assert (letter["urn"], "16,000,000 bytes" in letter["reason"]) == (dataset(1), True)
    assert {proposal.urn for proposal in gms.proposals} == {dataset(0), dataset(2)}


@pytest.mark.usefixtures("no_ingestion_page")
def test_the_api_is_read_in_bounded_answers(tmp_path, gms, monkeypatch):
    monkeypatch.setattr("metadata_assets.sources.datahub.api._AHEAD_BYTES", 1)
    monkeypatch.setattr("metadata_assets.sources.datahub.api._MIN_ANSWER_BYTES", 25_000)
    for name, limit in (("ANSWER_BYTES", 25_000), ("MAX_RECORD_BYTES", 20_000)):
        monkeypatch.setattr(reads, name, limit)
    monkeypatch.setattr(reads, "ENTITY_BYTES", 50_000)
    with GMS() as origin:
        for number, size in enumerate([*[10_000] * 5, 30_000, 60_000]):
            origin.put(dataset(number), PROPERTIES, json.loads(large(size)))
        block = source("datahub", pull_from_datahub_api=True)
        recipe = write_recipe(tmp_path, block, rest(gms), datahub_api={"server": origin.url})
        pipeline = load(recipe)
        config, [stream] = pipeline.recipe.source.config, pipeline.streams
        scan = new_scan(datahub_api=pipeline.datahub_api)
        sizes = [sum(len(r.value) for r in batch.records) for batch in stream.read(config, scan)]
        assert max(sizes) < 25_000
        keys = [(dataset(n), PROPERTIES) for n in range(7)]
        assert list(stream.by_key(config, scan).split(keys)) == [keys[:2], keys[2:4], keys[4:]]
        step = deliver(recipe)["steps"]["api_aspects"]
    assert {proposal.urn for proposal in gms.proposals} == {dataset(n) for n in range(5)}
    assert [letter["urn"] for letter in letters(recipe)] == [dataset(5)]
    assert dataset(6) in step["failures"][0]
