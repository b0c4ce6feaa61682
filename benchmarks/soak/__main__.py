"""Strikes runs with `--size` faults, and now and then checks the target against the source.

Plain runs must leave nothing lost or stale, but for what no client can know of: a record that the
server dropped after a 200, or stored after the client had given up on it. `verify --repair` must
then heal those. Edits made on the target must stay. A wait of more than five minutes counts as a
hang. The variable SEED chooses other faults, and WAYS some of default, async and kafka.
"""

import os
import signal
import time
from collections import Counter
from datetime import timedelta

from benchmarks.measure import size_argument
from benchmarks.soak import faults
from benchmarks.soak.world import WAYS, CommandRun, DagsterRun, open_world
from tests.services.dagster_ui import wait_until
from tests.support.table import now

FAULTS_PER_RUN = 5
ROUNDS_PER_CHECK = 10


def main(size):
    for way in os.environ.get("WAYS", " ".join(WAYS)).split():
        print(f"The {way} way:", flush=True)
        soak(way, size)


def soak(way, size):
    began, struck, rounds, healed = time.monotonic(), Counter(), 0, 0
    with open_world(way) as world:
        _succeed(world, "run")
        while struck.total() < size:
            world.slow_down()
            with world.changing():
                for _ in range(ROUNDS_PER_CHECK):
                    if struck.total() < size:
                        struck.update(_round(world, rounds := rounds + 1))
            healed += _check(world)
            print(f"Equal after {struck.total()} faults in {rounds} rounds.", flush=True)
        minutes = (time.monotonic() - began) / 60
        print(f"{world.rows:,} rows and {world.events:,} events in {minutes:.0f} minutes.")
        print(f"`verify --repair` healed {healed} records that the server had dropped or undone.")
        for name, count in struck.most_common():
            print(f"{count:6} {name.replace('_', ' ')}")
        if not world.small_disk:
            print("No disk was filled: mounting a small one needs root.")


def _round(world, number):
    """One incremental run, at times with a window beside it. Yields the faults that hit."""
    world.grow()
    world.gms.requests.clear()
    rng, in_dagster = world.rng, number % 5 == 0
    run, window = DagsterRun(world) if in_dagster else CommandRun(world), None
    if number % 4 == 0:
        start = (now() - timedelta(seconds=20)).isoformat()
        window = CommandRun(world, "run", "--from", start, "--to", now().isoformat())
    weights = faults.WEIGHTS[world.way]
    for fault in rng.choices(list(weights), weights.values(), k=FAULTS_PER_RUN):
        if faults.goes_on(world, run) and fault(world, run):
            yield fault.__name__
    if window and rng.random() < 0.5 and not window.ended():
        window.stop()
        yield "SIGKILL of a window"
    if (in_dagster or rng.random() < 0.7) and faults.goes_on(world, run, rng.randint(1, 20)):
        how = () if in_dagster else rng.choices((signal.SIGKILL, signal.SIGTERM), (4, 1))
        run.stop(*how)
        yield how[0].name if how else "termination from Dagster"
    wait_until(lambda: run.ended() and (not window or window.ended()), pause=0.2)


def _check(world):
    """Returns how many keys needed a repair."""
    world.gms.faults.clear()
    _succeed(world, "run")
    wrong = world.differences()
    if lost := wrong - world.excused:
        raise SystemExit(f"Lost or stale: {len(lost)}, such as {list(lost)[:5]}")
    if undone := world.undone_edits():
        raise SystemExit(f"Written although the source had not changed them: {undone}")
    world.edited.clear()
    _succeed(world, "verify", "--repair")
    if left := world.differences():
        raise SystemExit(f"Not repaired: {len(left)}, such as {list(left)[:5]}")
    world.excused.clear()
    return len(wrong)


def _succeed(world, *arguments):
    if code := CommandRun(world, *arguments).process.wait(300):
        raise SystemExit(f"With no fault, `{arguments[0]}` exited with {code}.")


if __name__ == "__main__":
    main(size_argument(70))
