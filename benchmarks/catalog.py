"""MySQL to the local catalog against the official Lite, and then that catalog's pages.

The official client would take hours, so it copies the first rows alone, and the time of a run that
copies nothing is taken off. Our own start-up stays in our figure.
"""

import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import duckdb
import requests

from benchmarks import data, measure
from metadata_assets import Catalog
from metadata_assets.catalog import names
from metadata_assets.catalog.file import CatalogFile
from tests.services.mysql import mysql_server
from tests.services.process import Process, free_port, port_open
from tests.support.pipeline import COMMAND, source, write_recipe

OFFICIAL_ROWS = 3000
SEARCHES = ("customer amount", "orders", "no_such_word")
_REPEATS = 15
_SETTLE_SECONDS = 5
"""Time for the server to make its extracts, as it does while a person reads a page."""


def main(size=1_000_000):
    few = min(size, OFFICIAL_ROWS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with mysql_server() as mysql:
            we = _copy(measure.ours, mysql, size, folder / "ours")
            idle, they = (
                _copy(measure.official, mysql, rows, folder / f"official{rows}")
                for rows in (0, few)
            )
        our_rate, their_rate = size / we.seconds, few / (they.seconds - idle.seconds)
        their_cpu = (they.cpu_seconds - idle.cpu_seconds) / few
        print(
            f"MySQL to the catalog: {our_rate / their_rate:.0f} times as fast, "
            f"on {their_cpu * size / we.cpu_seconds:.0f} times less CPU\n"
            f"  metadata-assets {size:,} records in {we}, {our_rate:,.0f} a second\n"
            f"  datahub ingest  {few:,} records in {they}, "
            f"{their_rate:,.0f} a second after {idle.seconds:.1f} s of start-up"
        )
        impact(folder / "ours" / "catalog.duckdb")
        ask(folder / "ours" / "catalog.duckdb")


def _copy(run, mysql, rows, folder):
    folder.mkdir()
    file = folder / "catalog.duckdb"
    connection = data.load_table(mysql.create_database(), rows).database.connection
    copy = source("datahub", database_connection=connection)
    if run is measure.official:  # It keeps its state on a server, and there is none.
        copy["config"]["stateful_ingestion"] = {"enabled": False}
    sink = {"type": "datahub-lite", "config": {"type": "duckdb", "config": {"file": str(file)}}}
    measured = run(write_recipe(folder, copy, sink, pipeline_name="benchmark"))
    with duckdb.connect(file, read_only=True) as db:
        [(held,)] = db.execute(
            "SELECT count(*) FROM metadata_aspect_v2 WHERE version = 0"
        ).fetchall()
    if held != rows:
        raise SystemExit(f"{file} holds {held:,} of {rows:,} aspects:\n{measured.output[-3000:]}")
    return measured


def impact(file):
    """Times `catalog impact` with its start-up. All tables come from the first one."""
    for table in ("order_facts_100", "order_facts_0"):
        command = [*COMMAND, "catalog", "impact", table, "--file", file]
        started = time.perf_counter()
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        seconds = time.perf_counter() - started
        print(f"catalog impact: {len(lines[1:]):,} dependents in {seconds:.1f} s")


def ask(file):
    """Requests to `catalog serve`, one at a time, each until its last byte has arrived."""
    tables = list(Catalog(file).search(type="dataset", limit=None).urn)
    tables = random.Random(0).choices(tables, k=_REPEATS)
    questions = _questions(file, tables)
    alone = statistics.median(_take_turn(file) for _ in range(_REPEATS))
    port = free_port()
    command = [*COMMAND, "catalog", "serve", "--file", file, "--port", port]
    server = Process(command, log=file.with_suffix(".log"), ready=lambda: port_open(port))
    with server, requests.Session() as session:

        def get(address):
            started = time.perf_counter()
            session.get(f"http://127.0.0.1:{port}{address}", timeout=60).raise_for_status()
            return time.perf_counter() - started

        first = {}
        for title, addresses in questions.items():
            _take_turn(file)
            first[title] = get(addresses[0])
        time.sleep(_SETTLE_SECONDS)
        # The questions take turns, so that none finds its own answer cached.
        everything = [address for row in zip(*questions.values(), strict=True) for address in row]
        seconds = list(map(get, everything))
        print(f"Requests to a file of {file.stat().st_size >> 20} MB, {_REPEATS} of each, in ms:")
        print(f"  {'':32}median  worst  first after a write")
        for n, title in enumerate(questions):
            print(f"  {title:32}{_figures(seconds[n :: len(questions)])}{first[title] * 1000:7.0f}")

        waits = []
        with ThreadPoolExecutor(1) as browser:
            browsing = browser.map(get, everything[: 4 * _REPEATS])
            for _ in range(_REPEATS):
                time.sleep(0.3)
                waits.append(_take_turn(file))
            list(browsing)
        print(f"  {'a writer opens it meanwhile':32}{_figures(waits)}")
        print(f"  {'the same with no server':32}{alone * 1000:6.0f}")


def _questions(file, tables):
    """Each question's addresses. Those about a table ask for another one each time."""

    def address(path, **parameters):
        return f"{path}?{urlencode(parameters)}"

    catalog, term, domain = Catalog(file), "urn:li:glossaryTerm:order", "urn:li:domain:order"
    columns = [catalog.get(urn)["schemaMetadata"]["fields"][0]["fieldPath"] for urn in tables]
    fixed = {
        "home": "/",
        **{f"search {text}": address("/", q=text) for text in SEARCHES},
        "filter by platform": address("/", platform="dbt", page=100),
        "filter by term, with a word": address("/", term=term, q="region"),
        "a domain's members": address("/entity", urn=domain),
        "a term's members, page 100": address("/entity", urn=term, list="term", page=100),
    }
    return {title: [target] * _REPEATS for title, target in fixed.items()} | {
        "search for one table": [address("/", q=names.describe(t).short_name) for t in tables],
        "a table, with all its history": [address("/entity", urn=t, history=1) for t in tables],
        "its lineage, 10 hops each way": [address("/entity", urn=t, depth=10) for t in tables],
        "a column's whole path": [
            address("/entity", urn=urn, column=column)
            for urn, column in zip(tables, columns, strict=True)
        ],
    }


def _take_turn(file):
    """The seconds until a writer has the file open. The server then starts with nothing cached."""
    started = time.perf_counter()
    # By default DuckDB would merge all row groups and double the file, which no run does.
    with CatalogFile.at(file, options={"max_vacuum_tasks": 0}).writing():
        return time.perf_counter() - started


def _figures(seconds):
    return f"{statistics.median(seconds) * 1000:6.0f}{max(seconds) * 1000:7.0f}"


if __name__ == "__main__":
    main(measure.size_argument(1_000_000))
