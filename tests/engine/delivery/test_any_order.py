"""Whatever happens, in whatever order, the target ends equal to the source, and keeps its own
edits to what the source has not changed."""

import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery import sender
from metadata_assets.engine.delivery.outbox import Outbox
from metadata_assets.engine.run import Run
from tests.services.gms import GMS
from tests.services.topics import Topic
from tests.support.pipeline import deliver, letters, rest, write_recipe
from tests.support.table import AspectTable, dataset, now, status
from tests.support.verifying import verify

VALUES = {"status": status, "subTypes": lambda n: {"typeNames": [str(n)]}}
KEYS = st.tuples(st.integers(0, 3).map(dataset), st.sampled_from(list(VALUES)))
DAYS = 4
UNCHANGED = [(dataset(f"unchanged{n}"), "status") for n in range(2)]
"""Copied once, before any window, and never written at the source again."""


class Killed(BaseException):
    pass


class Copying(RuleBasedStateMachine):
    def __init__(self, way, kafka):
        super().__init__()
        self.way, self.kafka = way, kafka

    def sink(self):
        settings = {"max_threads": 2, "max_per_batch": 2, "retry_max_times": 0}
        if self.way != "kafka":
            return rest(self.gms, **settings, mode=None if self.way == "default" else self.way)
        self.gms.consume(inbox := Topic(self.kafka, self.gms.registry, "mcp", partitions=2))
        return inbox.sink(rest_fallback=rest(self.gms, **settings)["config"])

    @initialize(history=st.sampled_from([False, False, True]), page=st.sampled_from([2, 100]))
    def start(self, history, page):
        self.stack = ExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.stack.enter_context(mock.patch.dict(os.environ, METADATA_ASSETS_HOME=str(folder)))
        self.gms, self.table = self.stack.enter_context(GMS()), AspectTable.in_sqlite(folder)
        self.values, self.refusal, self.dropped = itertools.count(), None, False
        self.first_day = now() - timedelta(days=DAYS - 1)
        self.edited = {}
        source = self.table.source(
            include_all_versions=history, database_query_batch_size=page, commit_state_interval=2
        )
        self.recipe = write_recipe(folder, source, self.sink(), verification={"wait_seconds": 0})
        for key in UNCHANGED:
            self.table.write(*key, status("copied"), at=self.first_day - timedelta(days=1))
        deliver(self.recipe)
        for day, n in itertools.product(range(DAYS - 1), range(3)):
            at = self.first_day + timedelta(days=day, minutes=n)
            self.table.write(dataset((n + day) % 4), "status", status(next(self.values)), at=at)

    @rule(key=st.sampled_from(UNCHANGED), value=st.sampled_from([None, status("edited")]))
    def edit_on_the_target(self, key, value):
        self.edited[key] = value
        self.gms.put(*key, value) if value else self.gms.remove(*key)

    @invariant()
    def edits_on_the_target_stay(self):
        for key, value in getattr(self, "edited", {}).items():
            assert self.gms.aspects.get(key) == value

    @rule(
        right=st.sampled_from(
            [("write", dataset(1)), ("write", "dataset"), ("read the backlog", None)]
        ),
    )
    def take_a_privilege_away(self, right):
        self.gms.privileges.reset()
        self.gms.privileges.deny(*right)
        self.attempt()

    @rule()
    def give_privileges_back(self):
        self.gms.privileges.reset()

    @rule(key=KEYS)
    def be_invalid_for_one_run(self, key):
        """In a queue, it costs every record of its poll."""
        self.update(key)
        with self.gms.faults.invalidate(lambda proposal: proposal.key == key):
            self.attempt()

    @rule(key=KEYS, late=st.sampled_from([0, 0, 100]))
    def update(self, key, late=0):
        """A late commit carries a stamp from before what has been copied already."""
        stamps = self.table.execute("SELECT createdon, urn, aspect FROM metadata_aspect_v2")
        own = [datetime.fromisoformat(stamp) for stamp, *other in stamps if tuple(other) == key]
        at = max([now() - timedelta(seconds=late), *own])
        self.table.write(*key, VALUES[key[1]](next(self.values)), at=at)

    def window(self, day, days):
        start = self.first_day.replace(tzinfo=UTC) + timedelta(days=day)
        return Window(start, start + timedelta(days=days))

    def attempt(self, window=None):
        with suppress(TransientError, Killed):
            deliver(self.recipe, window)

    RUNS = st.none() | st.tuples(st.integers(0, DAYS - 1), st.integers(1, DAYS))

    @rule(span=RUNS)
    def run(self, span):
        self.attempt(span and self.window(*span))

    @rule(
        span=RUNS, after=st.integers(0, 4), status=st.sampled_from([500, 503]), stored=st.booleans()
    )
    def outage(self, span, after, status, stored):
        writes = itertools.count()
        when = lambda request: request.proposals and next(writes) >= after  # noqa: E731
        with self.gms.faults.fail(status, times=None, when=when, after_commit=stored):
            self.run(span)

    @rule(span=RUNS, after=st.integers(0, 12))
    def crash(self, span, after):
        """Nothing is saved after the moment of death."""
        saves, save = itertools.count(), Outbox.save

        def dying(channel):
            if next(saves) >= after:
                raise Killed
            save(channel)

        with mock.patch.object(Outbox, "save", dying):
            self.run(span)

    @rule(day=st.integers(0, DAYS - 1), other=RUNS, dies=st.booleans())
    def overtake_a_backfill(self, day, other, dies):
        """While a backfill's write is on its way, its key changes and another run goes by."""
        held = []
        first_write = lambda request: request.proposals and not held.append(request)  # noqa: E731
        with ThreadPoolExecutor() as pool, self.gms.faults.hold(times=1, when=first_write) as hold:
            # Longer than any other span, since one window does not run twice at once.
            backfill = pool.submit(self.attempt, self.window(day, DAYS + 1))
            while not held and not backfill.done():
                time.sleep(0.002)
            for request in held:
                self.update(request.proposals[0].key)
                self.run(other)
                self.attempt()
            with self.gms.faults.fail(503, times=None if dies else 0, after_commit=True):
                hold.release()
                backfill.result()

    @rule(key=KEYS, status=st.sampled_from([422, 500]))
    def refuse(self, key, status):
        if self.refusal:
            self.refusal.release()
        self.refusal = self.gms.faults.refuse(lambda it: it.key == key, status, "no")

    @rule()
    def retry_dead_letters(self):
        with opened(self.recipe) as run, suppress(TransientError):
            Run.retry(run).execute_all()

    @rule(key=KEYS)
    def drop_silently(self, key):
        with self.gms.faults.discard(lambda proposal: proposal.key == key) as fault:
            self.attempt()
        self.dropped |= bool(fault.hits)

    @precondition(lambda self: self.dropped)
    @rule()
    def repair(self):
        self.undo_edits()
        with opened(self.recipe) as run, suppress(TransientError):
            self.dropped = verify(run, repair=True).outcome != "succeeded"

    def undo_edits(self):
        while self.edited:
            self.gms.put(*self.edited.popitem()[0], status("copied"))

    def teardown(self):
        with getattr(self, "stack", ExitStack()):
            if hasattr(self, "recipe"):
                self.gms.faults.clear()
                self.gms.privileges.reset()
                assert deliver(self.recipe)["outcome"] == "succeeded"
                self.edits_on_the_target_stay()
                self.undo_edits()
                if self.dropped:  # Only a repair can make up for a server that lies.
                    self.repair()
                assert self.gms.aspects == self.table.current
                assert letters(self.recipe) == []


@pytest.mark.slow
@pytest.mark.parametrize("way", ["default", "ASYNC_BATCH", "kafka"])
def test_the_target_ends_equal_to_the_source(request, monkeypatch, way):
    monkeypatch.setattr(sender, "FIRST_PAUSE_SECONDS", 0.001)
    kafka = request.getfixturevalue("kafka") if way == "kafka" else None
    examples = int(os.environ.get("EXAMPLES", 6 if kafka else 12))
    run_state_machine_as_test(
        lambda: Copying(way, kafka),
        settings=settings(max_examples=examples, stateful_step_count=12),
    )
