"""The limit on requests in flight, against simulated servers and a simulated clock."""

from contextlib import ExitStack

from metadata_assets.sinks import concurrency
from metadata_assets.sinks.concurrency import ConcurrencyLimit
from tests.support.pipeline import deliver


def limits(*servers, rounds=40):
    """Each server gives the latency for a number of requests at once. Returns each round's."""
    clock, seen = [0.0], []
    limit = ConcurrencyLimit(15, timeout=30, clock=lambda: clock[0])
    for latency in servers:
        for _ in range(rounds):
            seen.append(count := int(limit.limit))
            with ExitStack() as requests:
                answers = [requests.enter_context(limit.request(1)) for _ in range(count)]
                clock[0] += latency(count)
                for answered in answers:
                    answered()
    return seen


def test_a_server_that_keeps_its_pace_gets_every_connection():
    assert limits(lambda _: 2.5)[2:] == [15] * 38


def test_a_server_that_slows_down_under_load_gets_fewer():
    seen = limits(lambda count: 0.5 if count <= 4 else count)
    assert max(seen[3:]) <= 5


def test_no_answer_is_let_to_near_the_time_out():
    assert max(limits(lambda count: 3 * count)[5:]) <= 6


def test_the_limit_recovers_where_the_load_was_not_ours():
    seen = limits(lambda _: 0.1, lambda _: 4)
    assert (min(seen), seen[-1]) == (1, 15)


def test_the_sink_backs_off(table, gms, copy_recipe, monkeypatch):
    monkeypatch.setattr(concurrency, "SLOW_SECONDS", 0.05)
    table.fill(40)
    gms.faults.delay(0.3, times=4)
    sink = {"max_per_batch": 10, "timeout_sec": 0.5, "retry_max_times": 4}
    assert deliver(copy_recipe(sink))["steps"]["versioned_aspects"]["sink"]["latency_slowdowns"]
