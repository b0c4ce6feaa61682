"""Six years of mostly empty days: as a backfill in Dagster, and from the command line."""

import tempfile
import time
from datetime import date, datetime, timedelta
from pathlib import Path

from benchmarks.counting_server import counting_server
from benchmarks.measure import expect, ours, own_home, size_argument
from tests.services.dagster_ui import dagster_ui, wait_until
from tests.services.mysql import mysql_server
from tests.support.pipeline import rest, write_recipe
from tests.support.table import AspectTable, dataset

START, END = date(2020, 1, 1), date(2026, 1, 1)
BUSY_DAYS = 50


def main(size):
    days = [START + timedelta(n) for n in range((END - START).days)]
    busy = [datetime(*day.timetuple()[:3]) for day in days[:: len(days) // BUSY_DAYS]]
    with mysql_server() as mysql, counting_server() as server, tempfile.TemporaryDirectory() as tmp:
        table = AspectTable(mysql.create_database())
        table.insert((dataset(n), "status", {}, busy[n % len(busy)]) for n in range(size))
        recipe = write_recipe(Path(tmp), table.source(), rest(server))
        print(f"{len(days):,} days, {len(busy)} of them with {size:,} records in all:")
        with dagster_ui(recipe, own_home(Path(tmp) / "ui")) as ui:
            began = time.monotonic()
            ui.backfill(["copy", "versioned_aspects_by_day"], list(map(str, days)))
            wait_until(lambda: ui.backfill_statuses() != ["REQUESTED"], 1800, pause=2)
            if (ended := ui.backfill_statuses()) != ["COMPLETED_SUCCESS"]:
                raise SystemExit(f"The backfill ended as {ended[0]}.")
            print(f"  a backfill       {time.monotonic() - began:.0f} s, {len(ui.runs())} runs")
        expect(size, server.take()["proposals"])
        print(f"  run --from --to  {ours(recipe, '--from', START, '--to', END)}", flush=True)
        expect(size, server.take()["proposals"])


if __name__ == "__main__":
    main(size_argument(10_000))
