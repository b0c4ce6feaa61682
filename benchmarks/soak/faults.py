"""Each fault strikes a run that is writing, and returns whether the run was there to be hit."""

import contextlib
import time

import sqlalchemy as sa

from benchmarks.soak.world import TIMEOUT_SECONDS
from tests.services.dagster_ui import wait_until


def goes_on(world, run, requests=3):
    """Wait until the run has made some more writes. False if it ends first."""
    until = len(world.gms.writes) + requests
    wait_until(lambda: len(world.gms.writes) >= until or run.ended(), pause=0.05)
    return not run.ended()


def _strikes(fault, run):
    with fault:
        wait_until(lambda: fault.hits == fault.times or run.ended(), pause=0.05)
    return fault.hits > 0


def _excusing(world):
    def matches(proposal):
        world.excused.add(proposal.value.get("rowCount", proposal.key))
        return True

    return matches


def too_large_413(world, run):
    return _strikes(world.gms.faults.fail(413, times=2), run)


def too_many_429(world, run):
    return _strikes(world.gms.faults.fail(429, times=5, retry_after=1), run)


def server_error_5xx(world, run):
    status, times = world.rng.choice((500, 502, 503, 504)), world.rng.choice((1, 4, 14))
    stored = world.rng.random() < 0.3
    return _strikes(world.gms.faults.fail(status, times=times, after_commit=stored), run)


def refused_records(world, run):
    hit = world.gms.faults.refuse(lambda proposal: hash(proposal.urn) % 20 == 0, times=12)
    return _strikes(hit, run)


def cut_connection(world, run):
    stored = world.rng.random() < 0.5
    return _strikes(world.gms.faults.cut(times=3, after_commit=stored), run)


def answer_times_out(world, run):
    late = world.gms.faults.delay(TIMEOUT_SECONDS + 0.5, times=1, after_commit=True)
    wait_until(lambda: late.hits or run.ended(), pause=0.05)
    late.times = late.hits
    return late.hits > 0


def write_lands_after_its_timeout(world, run):
    def is_write(request):
        return request.is_write and all(map(_excusing(world), request.proposals))

    late = world.gms.faults.delay(TIMEOUT_SECONDS + 2, times=1, when=is_write)
    wait_until(lambda: late.hits or run.ended(), pause=0.05)
    late.times = late.hits
    return late.hits > 0


def silent_drop(world, run):
    return _strikes(world.gms.faults.discard(_excusing(world), times=2), run)


def token_expires(world, run):
    world.oauth.expire_tokens()
    return True


def cut_database_connection(world, run):
    query = f"SELECT id FROM information_schema.processlist WHERE user = '{world.reader.username}'"
    connections = world.mysql.execute(query)
    for (number,) in connections:
        with contextlib.suppress(sa.exc.DBAPIError):  # It has closed by itself.
            world.mysql.execute(f"KILL {number}")
    return bool(connections)


def database_restart(world, run):
    world.mysql.kill()
    world.mysql.start()
    return True


def broker_restart(world, run):
    def reads_the_topic():
        return any(it.aspect == "datasetProfile" for it in world.gms.writes[-1].proposals)

    wait_until(lambda: reads_the_topic() or run.ended(), pause=0.05)
    if run.ended():
        return False
    world.kafka.kill()
    world.kafka.start()
    return True


def full_disk(world, run):
    if not world.small_disk:
        return False
    ballast = world.disk / "ballast"
    with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    goes_on(world, run, requests=40)
    time.sleep(1)
    ballast.unlink()
    return True


# How often each is chosen. A restart takes long, so it is rare.
WEIGHTS = {
    too_large_413: 4,
    too_many_429: 4,
    server_error_5xx: 6,
    refused_records: 4,
    cut_connection: 4,
    answer_times_out: 3,
    write_lands_after_its_timeout: 2,
    silent_drop: 3,
    token_expires: 3,
    cut_database_connection: 4,
    database_restart: 2,
    broker_restart: 2,
    full_disk: 3,
}
