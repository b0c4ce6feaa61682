"""Nothing is lost, and state belongs to one source and one target."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.results import Window
from metadata_assets.engine import maintenance
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery import lanes
from metadata_assets.engine.delivery.writes import Mode
from metadata_assets.sinks.base import Limits
from metadata_assets.state.dead_letters import DeadLetters
from tests.services.gms import GMS
from tests.services.topics import until
from tests.support.pipeline import deliver, invoke, letters, rest, write_recipe
from tests.support.table import PLATFORM_INFO, START, dataset

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)


def has(urn):
    return lambda request: any(proposal.urn == urn for proposal in request.proposals)


def position(recipe):
    with opened(recipe) as run:
        found = [
            it for it in maintenance.describe(run)["checkpoints"] if it["name"] == "incremental"
        ]
    return datetime.fromisoformat(found[0]["position"]["createdon"]) if found else None


def test_the_checkpoint_waits_for_the_slowest_acknowledgement(table, gms, copy_recipe):
    table.fill(400, step=HOUR)
    recipe = copy_recipe(
        {"max_per_batch": 5, "max_pending_requests": 400}, commit_state_interval=10
    )
    with gms.faults.hold(when=has(dataset(200))) as held, ThreadPoolExecutor() as pool:
        run = pool.submit(deliver, recipe)
        held.wait()
        while len(gms.aspects) < 300:
            assert not run.done()
        assert (position(recipe) or START) < START + 200 * HOUR
        held.release()
    assert gms.aspects == table.current
    assert position(recipe) == START + 399 * HOUR


def test_the_checkpoint_moves_while_the_last_records_wait(table, gms, copy_recipe):
    table.fill(100, step=HOUR)
    recipe = copy_recipe({"max_threads": 1, "max_per_batch": 10}, commit_state_interval=10)
    gms.faults.delay(lambda request: 0.3 * has(dataset(0))(request))  # Until all are read.
    with gms.faults.hold(when=has(dataset(95))) as held, ThreadPoolExecutor() as pool:
        pool.submit(deliver, recipe)
        held.wait()
        try:
            until(lambda: position(recipe) == START + 89 * HOUR)
        finally:
            held.release()


def test_an_outage_keeps_what_arrived_and_the_next_run_sends_the_rest(table, gms, copy_recipe):
    table.fill(400, step=HOUR)
    sink = {"max_threads": 1, "max_per_batch": 10, "retry_max_times": 0}
    recipe = copy_recipe(sink, commit_state_interval=10)
    with gms.faults.fail(503, times=None, when=has(dataset(205))), pytest.raises(TransientError):
        deliver(recipe)
    assert position(recipe) == START + 199 * HOUR
    assert letters(recipe) == []
    report = deliver(recipe)
    assert report["steps"]["versioned_aspects"]["sink"]["total_records_written"] == 201
    assert gms.aspects == table.current


def test_definitions_do_not_move_the_checkpoint_past_older_rows(table, gms, copy_recipe):
    table.fill(5)
    table.write("urn:li:dataPlatform:new", "dataPlatformInfo", PLATFORM_INFO, at=START + 99 * HOUR)
    recipe = copy_recipe({"retry_max_times": 0})
    outage = gms.faults.fail(503, times=None, when=has(dataset(0)))
    with outage, pytest.raises(TransientError):
        deliver(recipe)
    deliver(recipe)
    assert gms.aspects == table.current


def test_a_dead_letter_that_cannot_be_stored_holds_the_checkpoint(
    table, gms, copy_recipe, monkeypatch
):
    table.fill(50, step=HOUR)
    recipe, add = copy_recipe(commit_state_interval=5), DeadLetters.add

    def full_disk(letters, route, run_id, refusals, readable):
        if refusals:
            raise TransientError("database or disk is full")

    with gms.faults.refuse(lambda proposal: proposal.urn == dataset(20), 422, "no"):
        monkeypatch.setattr(DeadLetters, "add", full_disk)
        with pytest.raises(TransientError):
            deliver(recipe)
    monkeypatch.setattr(DeadLetters, "add", add)
    deliver(recipe)
    assert gms.aspects == table.current


def test_a_checkpoint_made_against_another_target_is_not_reused(tmp_path, table, gms):
    table.fill(20, step=HOUR)
    with GMS() as rehearsal:
        deliver(write_recipe(tmp_path, table.source(), rest(rehearsal)))
    deliver(write_recipe(tmp_path, table.source(), rest(gms)))
    assert gms.aspects == table.current


def test_changed_filters_name_state_reset(table, copy_recipe):
    table.fill(3)
    deliver(copy_recipe(exclude_aspects=["a", "b", "c"]))
    same = deliver(copy_recipe(exclude_aspects=["c", "b", "a"]))
    assert same["steps"]["versioned_aspects"]["warnings"] == []
    [warning] = deliver(copy_recipe(exclude_aspects=[]))["steps"]["versioned_aspects"]["warnings"]
    assert "exclude_aspects" in warning and "state reset" in warning


@pytest.mark.parametrize(
    ("settings", "written"),
    [
        ({}, [3, 0]),
        ({"enabled": False}, [3, 3]),
        ({"ignore_old_state": True}, [3, 3]),
        ({"ignore_new_state": True}, [3, 3]),
    ],
)
def test_stateful_ingestion(table, copy_recipe, settings, written):
    table.fill(3)
    steps = [deliver(copy_recipe(stateful_ingestion=settings))["steps"] for _ in range(2)]
    assert [it["versioned_aspects"]["sink"]["total_records_written"] for it in steps] == written


def test_two_incremental_runs_exclude_each_other_but_a_window_may_join(table, gms, copy_recipe):
    table.fill(3)
    recipe, start = copy_recipe(), START.replace(tzinfo=UTC)
    with opened(recipe) as other:
        other.hold_pipeline()
        with pytest.raises(PermanentError, match="Another run of copy is under way"):
            deliver(recipe)
        assert deliver(recipe, Window(start, start + HOUR))["outcome"] == "succeeded"
    assert deliver(recipe)["outcome"] == "succeeded"


@pytest.mark.parametrize(("reset", "written"), [(False, 21), (True, 50)])
def test_a_window_is_half_open_resumes_and_leaves_the_checkpoint_alone(
    table, gms, copy_recipe, reset, written
):
    table.fill(100, step=HOUR)
    sink = {"max_threads": 1, "max_per_batch": 5, "retry_max_times": 0}
    recipe, start = copy_recipe(sink, commit_state_interval=5), START.replace(tzinfo=UTC)
    window = Window(start + 10 * HOUR, start + 60 * HOUR)
    with gms.faults.fail(503, times=None, when=has(dataset(40))), pytest.raises(TransientError):
        deliver(recipe, window)
    if reset:
        assert invoke("state", "reset", recipe).returncode == 0
    step = deliver(recipe, window)["steps"]["versioned_aspects_by_day"]
    assert step["sink"]["total_records_written"] == written
    assert {urn for urn, _ in gms.aspects} == {dataset(n) for n in range(10, 60)}
    assert position(recipe) is None


@pytest.mark.parametrize(("size", "most"), [(1, 120), (lanes.PENDING_BYTES // 20, 40)])
def test_a_slow_sink_slows_the_source(size, most):
    go_on, given, value = threading.Event(), [], bytes(size)
    limits = Limits(batch_records=10, pending_records=100)

    def feed(queues):
        for n in range(0, 300, 10):
            queues.put([Proposal(dataset(n), "status", value)] * 10, Mode())
            given.append(10)
        queues.drain()

    with (
        lanes.Lanes(lambda *_: go_on.wait(), limits, threading.Event()) as queues,
        ThreadPoolExecutor() as pool,
    ):
        feeding = pool.submit(feed, queues)
        with pytest.raises(TimeoutError):
            feeding.result(0.2)
        held = sum(given)
        go_on.set()
        feeding.result()
    assert held <= most
    assert sum(given) == 300


def test_a_part_filled_batch_goes_once_it_has_lingered():
    sent = threading.Event()
    with lanes.Lanes(lambda *_: sent.set(), Limits(linger_seconds=0.01), threading.Event()) as it:
        it.put([Proposal(dataset(1), "status")], Mode())
        assert sent.wait(30)
