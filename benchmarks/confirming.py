"""What confirming costs: the same asynchronous copy with and without it, on the stand-in server."""

from benchmarks import data
from benchmarks.measure import expect, fresh_run, ours, size_argument
from tests.services.gms import GMS
from tests.services.mysql import mysql_server
from tests.support.pipeline import rest

SINKS = {
    "synchronous": {},
    "queued, unconfirmed": {"mode": "ASYNC_BATCH", "confirm": False},
    "queued and confirmed": {"mode": "ASYNC_BATCH"},
}


def main(size):
    with mysql_server() as mysql:
        table = data.load_table(mysql.create_database(), size)
        for name, settings in SINKS.items():
            with GMS() as gms:
                measured = fresh_run(ours, table.source(), rest(gms, **settings))
                expect(size, len(gms.proposals))
                reads = sum("batchGet" in request.path for request in gms.requests)
                print(f"{name:22}{measured}, {len(gms.writes):,} writes, {reads:,} reads")


if __name__ == "__main__":
    main(size_argument(50_000))
