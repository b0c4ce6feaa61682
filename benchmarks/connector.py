"""Runs official sources into a file, through us and through `datahub ingest`.

One reads a Postgres database whose tables have 20 columns. The other makes up its records, at two
sizes, to show our own memory.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import measure
from tests.services.official import official_client
from tests.services.postgres import postgres_server
from tests.support.pipeline import source, write_recipe

ROUNDS = 3
# Its peak is of our process alone. `measure` adds the child's.
_OUR_PEAK = """
import atexit, resource
from metadata_assets.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10))
main()
"""


def recipes(folder, block):
    """Ours and theirs."""
    sink = source("file", filename=str(folder / "output.json"))
    connector = {"python": str(official_client().python)}
    return write_recipe(folder, block, sink, connector=connector), write_recipe(
        folder, block, sink, name="official"
    )


def side_by_side(work, folder, block):
    ours, theirs = recipes(folder, block)
    measure.ours(ours)  # The first run creates the state store and Dagster's.
    rounds = [(measure.ours(ours), measure.official(theirs)) for _ in range(ROUNDS)]
    we, they = (statistics.median_low(runs) for runs in zip(*rounds, strict=True))
    print(f"{work}: {we.seconds - they.seconds:+.1f} s")
    print(f"  metadata-assets {we}\n  datahub ingest  {they}", flush=True)


def made_up(tables):
    lineage = {"emit_lineage": True, "lineage_fan_out": tables, "lineage_hops": 1}
    return source("datahub-mock-data", gen_1=lineage)


def main(size=1000):
    with postgres_server() as server, tempfile.TemporaryDirectory() as tmp:
        folder, database = Path(tmp), server.create_database()
        login = {key: it for key, it in database.connection.items() if key != "scheme"}
        columns = ", ".join(f"c{n} TEXT" for n in range(20))
        side_by_side("Postgres, no table", folder, source("postgres", **login))
        database.execute(*(f"CREATE TABLE t{n} ({columns})" for n in range(size)))
        side_by_side(f"Postgres, {size:,} tables", folder, source("postgres", **login))
        for tables in (5 * size, 20 * size):
            command = [sys.executable, "-c", _OUR_PEAK, "run", recipes(folder, made_up(tables))[0]]
            run = measure.measure(command, measure.own_home(folder))
            print(f"{tables:,} made-up tables: our process peaks at {run.output.split()[-1]} MB")


if __name__ == "__main__":
    main(measure.size_argument(1000))
