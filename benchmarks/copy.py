"""A database to a server that only counts: whole processes, ours and the official client's."""

import tempfile
from pathlib import Path

from benchmarks import data
from benchmarks.counting_server import counting_server
from benchmarks.measure import (
    compare,
    expect,
    fresh_run,
    measure_module,
    official,
    on_fewer_records,
    ours,
    size_argument,
)
from tests.services.mysql import mysql_server
from tests.services.postgres import postgres_server
from tests.support.pipeline import rest, write_recipe

SMALLER = 10
CONNECTIONS = 15
MYSQL_FLAGS = ("--innodb-buffer-pool-size=2G",)


def main(size):
    with counting_server() as server:
        with mysql_server(*MYSQL_FLAGS) as mysql:
            table = data.load_table(mysql.create_database(), size)
            before = _rows_examined(mysql)
            we = _copy(ours, table, size, server)
            examined = _rows_examined(mysql) - before
            compare("MySQL to REST", size, we, _official_copy(mysql, size, server))
            print(f"  MySQL examined {examined / size:.2f} rows for each that we copied")
            bare = measure_module("benchmarks.bare_loop", table.database.url, server.url)
            expect(size, server.take()["proposals"])
            print(f"  a bare loop     {bare}; we take {we.seconds / bare.seconds:.2f} times that")
            small = data.load_table(mysql.create_database(), size // SMALLER)
            print(f"  ours with {size // SMALLER:,}: {_copy(ours, small, size // SMALLER, server)}")
            _with_latency(table, size, 0.05)
            _with_latency(small, size // SMALLER, 0.2)
            _with_nothing_to_do(small, server)
        with postgres_server("shared_buffers=1GB") as postgres:
            table = data.load_table(postgres.create_database(), size)
            we = _copy(ours, table, size, server)
            compare("Postgres to REST", size, we, _official_copy(postgres, size, server))


def _official_copy(databases, size, server):
    def copy(count):
        return _copy(official, data.load_table(databases.create_database(), count), count, server)

    return on_fewer_records(copy, size, size // SMALLER)


def _copy(client, table, count, server):
    measured = fresh_run(client, table.source(), rest(server))
    expect(count, server.take()["proposals"])
    return measured


def _rows_examined(mysql):
    return sum(int(count) for _, count in mysql.execute("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))


def _with_latency(table, count, latency):
    with counting_server(latency) as server:
        measured = fresh_run(ours, table.source(), rest(server, max_threads=CONNECTIONS))
        seen = server.take()
    expect(count, seen["proposals"])
    busy = seen["busy_seconds"] / seen["span_seconds"] / CONNECTIONS
    print(
        f"{count:,} with {latency * 1000:.0f} ms for each request: {measured}. From the first "
        f"write to the last, {CONNECTIONS} connections were {busy:.0%} busy."
    )


def _with_nothing_to_do(table, server):
    with tempfile.TemporaryDirectory() as folder:
        recipe = write_recipe(Path(folder), table.source(lookback_seconds=0), rest(server))
        for _ in range(3):
            server.take()
            idle = ours(recipe)
        print(f"A run with nothing to do: {idle}, {server.take()['proposals']} records sent")
    print(f"--help: {min(measure_module('metadata_assets', '--help') for _ in range(3))}")


if __name__ == "__main__":
    main(size_argument(1_000_000))
