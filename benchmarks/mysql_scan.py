"""Scans a MySQL 8 server of many tables into a file, with our source and the official one.

Each table has 20 columns, comments, a primary key and a foreign key. There is also one view, a
join, for every ten tables, and a database holds 100 tables.
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks import measure
from metadata_assets.sources.file import SOURCE as FILE
from tests.pipeline import source, write_recipe
from tests.scans import read_stream
from tests.services.mysql import mysql_server

TABLES_PER_DATABASE = 100
ROUNDS = 3
"""Our run is short enough for a hiccup to matter, so its median counts."""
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
        runs, keys = [], []
        for run, count in ((measure.ours, ROUNDS), (measure.official, 1)):
            output = f"{tmp}/{run.__name__}.json"
            recipe = write_recipe(Path(tmp), scan, source("file", filename=output), run.__name__)
            rounds = [run(recipe) for _ in range(count)]
            runs.append(statistics.median_low(rounds))
            keys.append({record.key for record in read_stream(FILE, "records", path=output)[0]})
        if keys[0] != keys[1]:
            raise SystemExit(f"The outputs differ, as in {min(keys[0] ^ keys[1])}.")
        measure.compare(f"MySQL scan of {size:,} tables", len(keys[0]), *runs)


if __name__ == "__main__":
    main(measure.size_argument(2000))
