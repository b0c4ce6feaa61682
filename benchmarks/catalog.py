"""MySQL to the local catalog against the official Lite, and then questions to that catalog.

The official client would take hours, so it copies the first rows alone, and the time of a run that
copies nothing is taken off. Our own start-up stays in our figure.
"""

import statistics
import tempfile
import time
from pathlib import Path

import duckdb

from benchmarks import data, measure
from metadata_assets import Catalog
from tests.pipeline import source, write_recipe
from tests.services.mysql import mysql_server

OFFICIAL_ROWS = 3000
SEARCHES = ("order_facts_20", "customer amount", "orders", "no_such_word", "*")
_REPEATS = 7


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


def ask(file):
    """Each question opens and closes the file, as every call does."""
    catalog = Catalog(file)
    table = catalog.search(SEARCHES[0]).urn[0]
    column = catalog.get(table)["schemaMetadata"]["fields"][0]["fieldPath"]
    questions = {f"search {text}": (catalog.search, text, {}) for text in SEARCHES} | {
        "lineage, 3 hops each way": (catalog.lineage, table, {}),
        "the same for a column": (catalog.lineage, table, {"column": column}),
        "history": (catalog.history, table, {}),
    }
    print(f"Questions to the file of {file.stat().st_size >> 20} MB, median of {_REPEATS}:")
    for title, (call, subject, options) in questions.items():
        seconds = []
        for _ in range(_REPEATS):
            started = time.perf_counter()
            rows = len(call(subject, **options))
            seconds.append(time.perf_counter() - started)
        print(f"  {title:28}{statistics.median(seconds) * 1000:4.0f} ms, {rows} rows")


if __name__ == "__main__":
    main(measure.size_argument(1_000_000))
