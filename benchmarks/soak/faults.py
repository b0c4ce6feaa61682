"""Each fault strikes a run that is writing, and returns whether the run was there to be hit."""

import contextlib
import time

import sqlalchemy as sa

from benchmarks.soak.world import TIMEOUT_SECONDS, CommandRun
from tests.services.dagster_ui import wait_until
from tests.services.topics import profile
from tests.support.table import dataset, status


def goes_on(world, run, requests=3):
    """Wait until the run has made some more writes. False if it ends first."""
    until = world.progress() + requests
    wait_until(lambda: world.progress() >= until or run.ended(), pause=0.05)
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
    code, times = world.rng.choice((500, 502, 503, 504)), world.rng.choice((1, 4, 14))
    stored = world.rng.random() < 0.3
    return _strikes(world.gms.faults.fail(code, times=times, after_commit=stored), run)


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
    """It is a write of a key that keeps changing, where one comes by soon."""
    give_up = time.monotonic() + 2

    def is_chosen(request):
        is_hot = any("hot" in proposal.urn for proposal in request.proposals)
        return request.is_write and (is_hot or time.monotonic() > give_up)

    late = world.gms.faults.delay(TIMEOUT_SECONDS + 2, times=1, when=is_chosen)
    wait_until(lambda: late.hits or run.ended(), pause=0.05)
    late.times = late.hits
    return late.hits > 0


def read_only_spell(world, run):
    return _strikes(world.gms.faults.read_only(times=world.rng.choice((1, 6, 40))), run)


def invalid_timeseries_values(world, run):
    """Only a file or a user's code can give those, so a second pipeline sends them."""
    urn = dataset(f"profiled{world.rng.random()}")
    valid = [profile(-number) for number in (3, 2, 1)]
    recipe = world.file_recipe(urn, [*valid, profile(-4) | {"rowCount": "many"}])
    for command in ("run", "status"):
        if not CommandRun(world, command, recipe=recipe).failed():
            raise SystemExit(f"With an invalid timeseries value, `{command}` did not fail.")
    if world.gms.timeseries(urn, "datasetProfile") != valid:
        raise SystemExit("An invalid timeseries value cost valid ones.")
    return CommandRun(world, "dead-letters drop", "--all", recipe=recipe).succeeded()


def silent_drop(world, run):
    """A queue's consumer can lose single records. A synchronous write is one transaction."""
    return _strikes(world.gms.faults.discard(_excusing(world), times=2), run)


def invalid_records(world, run):
    """In a queue, each costs its whole poll."""

    def matches(proposal):
        return proposal.aspect == "status" and hash(proposal.urn) % 50 == 0

    with world.gms.faults.invalidate(matches) as fault:
        goes_on(world, run, requests=20)
    return fault.hits > 0


def consumer_pauses(world, run):
    world.gms.backlog.hold()
    time.sleep(3)
    waiting = len(world.gms.backlog)
    world.gms.backlog.release()
    return waiting > 0


def privileges_taken_away(world, run):
    """Kafka needs none, so there the fault lasts until a lost record is resent by REST."""
    with world.gms.privileges.deny("write", on=world.rng.choice(("dataset", None))):
        before = len(world.gms.requests)

        def refused():
            return any(request.status == 403 for request in world.gms.requests[before:])

        if world.way == "kafka":
            invalid_records(world, run)
        wait_until(lambda: refused() or run.ended(), pause=0.05)
        goes_on(world, run, requests=10)
        return refused()


def edit_on_the_target(world, run):
    key, value = world.rng.choice(world.unchanged), world.rng.choice((None, status("edited")))
    world.gms.put(*key, value) if value else world.gms.remove(*key)
    world.edited[key] = value
    return True


def failing_reads(world, run):
    fault = world.gms.faults.fail(503, times=4, when=lambda request: "batchGet" in request.path)
    return _strikes(fault, run)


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
        last = [it for request in world.gms.writes[-1:] for it in request.proposals]
        return world.way == "kafka" or any(it.aspect == "datasetProfile" for it in last)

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
_EVERYWHERE = {
    invalid_records: 5,
    invalid_timeseries_values: 2,
    edit_on_the_target: 4,
    privileges_taken_away: 4,
    token_expires: 3,
    cut_database_connection: 4,
    database_restart: 2,
    broker_restart: 2,
    full_disk: 3,
}
_OF_REST_WRITES = {
    too_large_413: 4,
    too_many_429: 4,
    server_error_5xx: 6,
    refused_records: 4,
    cut_connection: 4,
    answer_times_out: 3,
    write_lands_after_its_timeout: 4,
    read_only_spell: 5,
}
_OF_QUEUES = {silent_drop: 3, consumer_pauses: 4, failing_reads: 2}
FIRST = (read_only_spell, write_lands_after_its_timeout, invalid_timeseries_values)
"""These open the soak, so that its smallest size has them."""
WEIGHTS = {
    "default": _EVERYWHERE | _OF_REST_WRITES,
    "async": _EVERYWHERE | _OF_REST_WRITES | _OF_QUEUES,
    "kafka": _EVERYWHERE | _OF_QUEUES,
}
