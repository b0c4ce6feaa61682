"""Strikes runs with `--size` faults, and now and then checks the target against the source.

Plain runs must leave nothing lost or stale, and the default way is never repaired. The other ways
also lose single records after a 200, and `verify --repair` must heal those that no sample met.
After each run that was struck, `status` must agree with a comparison of our own. Edits made on the
target must stay. A wait of more than five minutes counts as a hang.

The variable SEED chooses other faults, and WAYS some of default, async and kafka.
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
from tests.support.table import now, status

FAULTS_PER_RUN = 5
ROUNDS_PER_CHECK = 10
CLOCK_SHIFTS = (30 * 86400, 3600)
"""Every third run's clock is ahead by one of these, and so goes back before the next."""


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
        sizes = (f"{it.name} {it.stat().st_size >> 20} MB" for it in world.disk.glob("state*"))
        print(f"The state store's files: {', '.join(sizes)}.")
        print(f"{healed} records needed `verify --repair`.")
        for name, count in struck.most_common():
            print(f"{count:6} {name.replace('_', ' ')}")
        if not world.small_disk:
            print("No disk was filled: mounting a small one needs root.")


def _round(world, number):
    """One incremental run, at times with a window beside it. Yields the faults that hit."""
    world.grow()
    world.gms.requests.clear()
    rng, in_dagster = world.rng, number % 5 == 0
    shift = rng.choice(CLOCK_SHIFTS) if number % 3 == 2 and not in_dagster else 0
    before, struck, window = world.snapshot(), [], None
    run = DagsterRun(world) if in_dagster else CommandRun(world, clock_shift=shift)
    if shift:
        yield "clock change"
    if number % 4 == 0:
        start = (now() - timedelta(seconds=20)).isoformat()
        window = CommandRun(world, "run", "--from", start, "--to", now().isoformat())
    weights = faults.WEIGHTS[world.way]
    chosen = rng.choices(list(weights), weights.values(), k=FAULTS_PER_RUN)
    for fault in [it for it in faults.FIRST if it in weights] if number == 1 else chosen:
        if faults.goes_on(world, run) and fault(world, run):
            struck.append(fault)
            yield fault.__name__
    if window and rng.random() < 0.5 and not window.ended():
        window.stop()
        yield "SIGKILL of a window"
    if (in_dagster or rng.random() < 0.7) and faults.goes_on(world, run, rng.randint(1, 20)):
        how = () if in_dagster else rng.choices((signal.SIGKILL, signal.SIGTERM), (4, 1))
        run.stop(*how)
        yield how[0].name if how else "termination from Dagster"
    wait_until(lambda: run.ended() and (not window or window.ended()), pause=0.2)
    if run.succeeded():
        world.delivered = before
    _check_status(
        world, run, window, is_ahead=bool(shift), could_record=faults.full_disk not in struck
    )


def _check_status(world, run, window, *, is_ahead, could_record):
    """Green means that all is there that the last good run was to copy. Red needs a cause."""
    is_green = CommandRun(world, "status").succeeded()
    wrong = world.differences(world.delivered) - world.excused
    if is_green and wrong:
        raise SystemExit(f"`status` is green, with {len(wrong)} lost, such as {list(wrong)[:5]}")
    if is_green and run.failed() and could_record:
        raise SystemExit("`status` is green after a run that failed.")
    if is_ahead and run.succeeded():  # Its lag cannot be known, which would hide a frozen copy.
        if is_green:
            raise SystemExit("`status` is green after a run that is dated in the future.")
    elif not (is_green or wrong) and run.succeeded() and (not window or window.succeeded()):
        raise SystemExit("`status` is red, although the run succeeded and nothing is lost.")


def _check(world):
    """Returns how many keys needed a repair."""
    world.gms.faults.clear()
    _succeed(world, "run")
    wrong = world.differences()
    if lost := wrong - world.excused:
        raise SystemExit(f"Lost or stale: {len(lost)}, such as {list(lost)[:5]}")
    if undone := world.undone_edits():
        raise SystemExit(f"Written although the source had not changed them: {undone}")
    while world.edited:
        world.gms.put(*world.edited.popitem()[0], status("copied"))
    _succeed(world, "verify", *(["--repair"] if wrong else []))
    _succeed(world, "status")
    if left := world.differences():
        raise SystemExit(f"Not repaired: {len(left)}, such as {list(left)[:5]}")
    world.excused.clear()
    return len(wrong)


def _succeed(world, *arguments):
    if code := CommandRun(world, *arguments).process.wait(300):
        raise SystemExit(f"With no fault, `{arguments[0]}` exited with {code}.")


if __name__ == "__main__":
    main(size_argument(70))
