"""`plan` beside `verify`, what keeping earlier values adds to a MySQL scan, and what it spares."""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks import data, mysql_scan
from benchmarks.copy import MYSQL_FLAGS
from benchmarks.counting_server import counting_server
from benchmarks.measure import ours, size_argument
from tests.services.gms import GMS
from tests.services.mysql import mysql_server
from tests.support.pipeline import rest, source, write_recipe
from tests.support.table import AspectTable

ROUNDS = 3


def main(size):
    with mysql_server(*MYSQL_FLAGS) as mysql:
        for count in (size // 10, size):
            _plan(mysql, count)
        _scan(mysql, size // 50)


def _plan(mysql, size):
    """The target is a second database: first empty, then equal, then different everywhere."""
    table, target = (
        data.load_table(mysql.create_database(), size),
        AspectTable(mysql.create_database()),
    )
    copy = f"INSERT INTO metadata_aspect_v2 SELECT * FROM {table.database.name}.metadata_aspect_v2"
    change = "UPDATE metadata_aspect_v2 SET metadata = JSON_SET(metadata, '$.description', 'old')"
    with GMS() as gms, tempfile.TemporaryDirectory() as folder:
        settings = {"database_connection": target.database.connection, "wait_seconds": 0}
        recipe = write_recipe(Path(folder), table.source(), rest(gms), verification=settings)

        def plan(label):
            measured = ours(recipe, command="plan")
            print(f"  plan, {label:10} {measured}\n    {measured.output.splitlines()[-1]}")

        print(f"{size:,} aspects")
        plan("all new")
        target.execute(copy)
        print(f"  verify, equal    {ours(recipe, command='verify')}")
        plan("equal")
        target.execute(change)
        plan("different")


def _scan(mysql, tables):
    mysql_scan.create(mysql, tables)
    login = {name: getattr(mysql, name) for name in ("host_port", "username", "password")}
    scan = source("mysql", **login, database_pattern={"allow": ["app"]})
    _count_writes(scan, tables)
    print(f"MySQL scan of {tables:,} tables into REST, medians of {ROUNDS}")
    for name, server, scans in (("stand-in", GMS, 2), ("counting server", counting_server, 1)):
        seconds = {
            (scan_number, keeps): [] for scan_number in range(scans) for keeps in (False, True)
        }
        for keeps in [False, True] * ROUNDS:
            with server() as target, tempfile.TemporaryDirectory() as folder:
                recipe = write_recipe(Path(folder), scan, rest(target), undo={"enabled": keeps})
                for number in range(scans):
                    seconds[number, keeps].append(_run(recipe, keeps and not number))
        for number in range(scans):
            without, with_undo = (statistics.median(seconds[number, it]) for it in (False, True))
            print(
                f"  {name}, {('first', 'second')[number]} scan: {without:.2f} s without undo, "
                f"{with_undo:.2f} s with it ({with_undo / without - 1:+.0%})"
            )


def _count_writes(scan, tables):
    with GMS() as gms, tempfile.TemporaryDirectory() as folder:
        recipe = write_recipe(Path(folder), scan, rest(gms))
        for which in ("first", "second"):
            before = len(gms.proposals)
            ours(recipe)
            urns = [it.urn for it in gms.proposals[before:]]
            print(
                f"The {which} scan of {tables:,} tables wrote {len(urns):,} aspects "
                f"of {len(set(urns)):,} entities"
            )


def _run(recipe, must_keep):
    file = recipe.with_name("report.json")
    seconds = ours(recipe, "--report-to", file).seconds
    step = json.loads(file.read_text())["steps"]["schemas"]
    if bool(step["sink"].get("changes_kept_for_undo")) != must_keep or step["warnings"]:
        raise SystemExit(f"It kept other changes than expected: {step}")
    return seconds


if __name__ == "__main__":
    main(size_argument(100_000))
