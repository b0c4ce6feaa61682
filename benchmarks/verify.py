"""Plants drops and changes in a copy, and has `verify` find and repair exactly those.

The target is a second MySQL database, behind a server that writes what it is sent into it.
"""

import json
import random
import tempfile
from pathlib import Path

import sqlalchemy as sa

from benchmarks import data
from benchmarks.copy import MYSQL_FLAGS
from benchmarks.counting_server import counting_server
from benchmarks.measure import expect, fresh_run, ours, size_argument
from tests.services.gms import GMS
from tests.services.mysql import mysql_server
from tests.support.pipeline import rest, write_recipe
from tests.support.table import AspectTable

PLANTED = 100


def main(size):
    with mysql_server(*MYSQL_FLAGS) as mysql, tempfile.TemporaryDirectory() as folder:
        source = data.load_table(mysql.create_database(), size)
        target = AspectTable(mysql.create_database())
        target.engine = sa.create_engine(target.database.url)  # With a pool.
        everything = f"SELECT * FROM {source.database.name}.metadata_aspect_v2"
        target.execute(f"INSERT INTO metadata_aspect_v2 {everything}")
        with counting_server() as server:
            copy = fresh_run(ours, source.source(), rest(server))
            expect(size, server.take()["proposals"])
        planted = _plant(target, size)
        with GMS() as gms:
            gms.faults.discard(lambda proposal: _store(target, proposal))
            settings = {"database_connection": target.database.connection, "wait_seconds": 0}
            recipe = write_recipe(Path(folder), source.source(), rest(gms), verification=settings)
            verify, found = _verify(recipe, exit_code=1)
            if found != planted:
                raise SystemExit(f"Planted or found, but not both: {found ^ planted}")
            repair, left = _verify(recipe, "--repair")
            if left or sorted(p.key for p in gms.proposals) != sorted(it[1:] for it in planted):
                raise SystemExit(f"The repair sent {len(gms.proposals)} records, and left {left}.")
    print(
        f"verify, {size:,} records: found the {PLANTED} planted faults and nothing else, at "
        f"{copy.seconds / verify.seconds:.2f} times the copy's speed\n"
        f"  run              {copy}\n  verify           {verify}\n  verify --repair  {repair}"
    )


def _plant(target, size):
    """Drops some rows and changes others. Returns (kind, URN, aspect) for each."""
    rng, planted, c = random.Random(7), set(), target.table.c
    chosen = set(rng.sample(range(size), PLANTED))
    for number, (urn, aspect, value, *_) in enumerate(data.rows(size)):
        if number in chosen:
            # A server makes a key aspect from the URN, so it can be missing but not different.
            drop = aspect.endswith("Key") or rng.random() < 0.3
            update = sa.update(target.table).values(
                metadata=json.dumps(_changed(json.loads(value)))
            )
            statement = sa.delete(target.table) if drop else update
            target.execute(statement.where(c.urn == urn, c.aspect == aspect))
            planted.add(("missing" if drop else "different", urn, aspect))
    return planted


def _changed(value):
    """One leaf differs."""
    if isinstance(value, dict):
        name = next(iter(value))
        return value | {name: _changed(value[name])}
    if isinstance(value, list):
        return [*value[:-1], _changed(value[-1])]
    return not value if isinstance(value, bool) else value + type(value)(1)


def _store(target, proposal):
    c = target.table.c
    target.execute(
        sa.delete(target.table).where(c.urn == proposal.urn, c.aspect == proposal.aspect)
    )
    target.write(*proposal.key, proposal.raw.decode())
    return False  # The server keeps it too, for the sample that is read back.


def _verify(recipe, *flags, exit_code=0):
    file = recipe.with_name("report.json")
    measured = ours(recipe, "--report-to", file, *flags, command="verify", exit_code=exit_code)
    listed = json.loads(file.read_text())["steps"]["verification"]["source"].get("findings_file")
    findings = map(json.loads, Path(listed).read_text().splitlines()) if listed else ()
    return measured, {(it["kind"], it["urn"], it.get("aspect")) for it in findings}


if __name__ == "__main__":
    main(size_argument(1_000_000))
