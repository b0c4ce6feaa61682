"""Scans a MySQL 8 server of many tables into a file, with our source and the official one.

Each table has 20 columns, comments, a primary key and a foreign key. There is also one view, a
join, for every ten tables, and a database holds 100 tables.
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks import measure
from metadata_assets.sources.file import SOURCE as FILE
from tests.services.mysql import mysql_server
from tests.support.pipeline import source, write_recipe
from tests.support.scans import read_stream

TABLES_PER_DATABASE = 100
ROUNDS = 3
"""The runs are short enough for a hiccup to matter, so the clients take turns and medians count."""
TYPES = ("INT", "VARCHAR(80)", "DECIMAL(12,2)", "DATETIME", "TEXT", "BIGINT")


def create(server, tables):
    columns = ", ".join(f"c{n} {TYPES[n % len(TYPES)]} COMMENT 'Column {n}'" for n in range(18))
    for start in range(0, tables, TABLES_PER_DATABASE):
        statements = []
        for n in range(min(TABLES_PER_DATABASE, tables - start)):
            statements.append(
                f"CREATE TABLE t{n} (id INT PRIMARY KEY, parent INT, {columns}, "
                f"FOREIGN KEY (parent) REFERENCES t{max(0, n - 1)} (id)) COMMENT 'Table {n}'"
            )
            if n % 10 == 9:
                statements.append(
                    f"CREATE VIEW v{n} AS SELECT a.id, a.c1, a.c3, b.c1 AS owner, a.c2 * b.c0 AS n"
                    f" FROM t{n} a JOIN t{n - 1} b ON b.id = a.parent"
                )
        server.create_database(f"app{start}").execute(*statements)


def main(size=2000):
    with (
        mysql_server("--innodb-buffer-pool-size=256M") as server,
        tempfile.TemporaryDirectory() as tmp,
    ):
        create(server, size)
        login = {name: getattr(server, name) for name in ("host_port", "username", "password")}
        scan = source("mysql", **login, database_pattern={"allow": ["app"]})
        output = f"{tmp}/output.json"
        recipe = write_recipe(Path(tmp), scan, source("file", filename=output))
        runs, keys = {measure.ours: [], measure.official: []}, set()
        for client in [*runs] * ROUNDS:
            runs[client].append(client(recipe))
            found = {record.key for record in read_stream(FILE, "records", path=output)[0]}
            Path(output).unlink()
            if keys and found != keys:
                raise SystemExit(f"The outputs differ, as in {min(found ^ keys)}.")
            keys = found
        medians = map(statistics.median_low, runs.values())
        measure.compare(f"MySQL scan of {size:,} tables", len(keys), *medians)
        for rounds in runs.values():
            print(f"  seconds in each round: {', '.join(f'{it.seconds:.1f}' for it in rounds)}")


if __name__ == "__main__":
    main(measure.size_argument(2000))
