"""Whatever is deleted, created again or rolled back, and whatever fails, a mirror ends equal."""

import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery import sender
from metadata_assets.engine.delivery.outbox import Outbox
from metadata_assets.engine.run import Run
from tests.services.gms import GMS, ChangeLog
from tests.services.topics import Topic
from tests.support.mirror import Mirror, named, tags
from tests.support.pipeline import letters
from tests.support.table import START, AspectTable, dataset
from tests.support.verifying import verify

VALUES = {"datasetProperties": named, "globalTags": tags}
URNS = st.integers(0, 2).map(dataset)
KINDS = ["write", "write", "delete the aspect", "delete", "create again", "roll back", "profile"]
CHANGE = st.tuples(st.sampled_from(KINDS), URNS, st.sampled_from(list(VALUES)))
CHANGES = st.lists(CHANGE, min_size=1, max_size=4)


class Killed(BaseException):
    pass


class Mirroring(RuleBasedStateMachine):
    kafka = None

    @initialize(cdc=st.booleans(), page=st.sampled_from([1, 100]), queued=st.booleans())
    def start(self, cdc, page, queued):
        self.stack = ExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.stack.enter_context(mock.patch.dict(os.environ, METADATA_ASSETS_HOME=str(folder)))
        self.gms, self.table = self.stack.enter_context(GMS()), AspectTable.in_sqlite(folder)
        changes, log = (Topic(self.kafka, self.gms.registry, partitions=n) for n in (2, 1))
        self.table.log = ChangeLog(changes, cdc=cdc)
        self.mirror = Mirror(folder, self.table, changes, log, self.gms)
        sink = {"max_per_batch": 2} | ({"mode": "ASYNC_BATCH"} if queued else {})
        self.mirror.configure(sink, commit_state_interval=page)
        self.numbers, self.refusal, self.needs_repair = itertools.count(), None, False
        self.profiles = {dataset(number): set() for number in range(3)}
        for number in range(3):
            aspects = {name: make(number) for name, make in VALUES.items()}
            self.mirror.create(dataset(number), START, **aspects)

    def change(self, kind, urn, aspect):
        table = self.table
        if kind in ("delete", "create again"):
            table.delete(urn)
            self.profiles[urn].clear()
        if kind in ("write", "create again"):
            if (urn, "datasetKey") not in table.current:
                self.mirror.create(urn)
            table.write(urn, aspect, VALUES[aspect](f"v{next(self.numbers)}"))
        elif kind == "delete the aspect":
            table.delete(urn, aspect)
        elif kind == "roll back":
            table.roll_back(urn, aspect)
        elif kind == "profile" and (urn, "datasetKey") in table.current:
            self.profiles[urn].add(number := next(self.numbers))
            self.mirror.profile(urn, number)

    def attempt(self, backfill=False):
        window = Window(START.replace(tzinfo=UTC), datetime.now(UTC) + timedelta(days=1))
        with suppress(TransientError, Killed):
            self.mirror.run(window if backfill else None)

    @rule(changes=CHANGES, reordered=st.booleans(), then_run=st.booleans())
    def make_changes(self, changes, reordered, then_run):
        with self.table.log.reordering() if reordered else ExitStack():
            for change in changes:
                self.change(*change)
        if then_run:
            self.attempt()

    @rule(change=CHANGE)
    def lose_a_message(self, change):
        """The table scan finds a lost write. Only a repair finds the other kinds."""
        with self.table.log.losing():
            self.change(*change)
        self.needs_repair |= change[0] not in ("write", "profile")

    @rule(change=CHANGE, after=st.integers(0, 3), stored=st.booleans(), backfill=st.booleans())
    def outage(self, change, after, stored, backfill):
        self.change(*change)
        writes = itertools.count()

        def late(request):
            deletes = request.method == "DELETE" or request.action == "delete"
            return (request.proposals or deletes) and next(writes) >= after

        with self.gms.faults.fail(503, times=None, when=late, after_commit=stored):
            self.attempt(backfill)

    @rule(change=CHANGE, after=st.integers(0, 20), backfill=st.booleans())
    def crash(self, change, after, backfill):
        """Nothing is saved after the moment of death."""
        self.change(*change)
        saves, save = itertools.count(), Outbox.save

        def dying(outbox):
            if next(saves) >= after:
                raise Killed
            save(outbox)

        with mock.patch.object(Outbox, "save", dying):
            self.attempt(backfill)

    @rule(change=CHANGE, dies=st.booleans())
    def overtake_a_backfill(self, change, dies):
        """While a backfill's write is on its way, its entity changes and a run goes by."""
        held = []
        first_write = lambda request: request.proposals and not held.append(request)  # noqa: E731
        with ThreadPoolExecutor() as pool, self.gms.faults.hold(times=1, when=first_write) as hold:
            backfill = pool.submit(self.attempt, backfill=True)
            while not held and not backfill.done():
                time.sleep(0.002)
            for request in held[:1]:
                self.change(change[0], request.proposals[0].urn, change[2])
                self.attempt()
            with self.gms.faults.fail(503, times=None if dies else 0, after_commit=True):
                hold.release()
                backfill.result()

    @rule(urn=URNS)
    def refuse(self, urn):
        if self.refusal:
            self.refusal.release()
        self.refusal = self.gms.faults.refuse(lambda it: it.key == (urn, "globalTags"))

    @rule()
    def retry_dead_letters(self):
        with opened(self.mirror.recipe) as run, suppress(TransientError):
            Run.retry(run).execute_all()

    def teardown(self):
        with getattr(self, "stack", ExitStack()):
            if hasattr(self, "mirror"):
                self.gms.faults.clear()
                assert {step["outcome"] for step in self.mirror.run().values()} == {"succeeded"}
                with opened(self.mirror.recipe) as run:
                    repair = {"repair": self.needs_repair, "force": self.needs_repair}
                    proof = verify(run, **repair)
                self.mirror.assert_equal()
                for urn, published in self.profiles.items():
                    held = {it["rowCount"] for it in self.gms.timeseries(urn, "datasetProfile")}
                    # An entity whose DELETE was lost may keep its former values.
                    assert held >= published if self.needs_repair else held == published
                assert (proof.outcome, letters(self.mirror.recipe)) == ("succeeded", [])


def test_a_mirror_ends_equal_to_its_source(kafka, monkeypatch):
    monkeypatch.setattr(sender, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(Mirroring, "kafka", kafka)
    examples = int(os.environ.get("EXAMPLES", 6))
    # Shrinking would take many minutes on a real broker.
    limits = settings(max_examples=examples, stateful_step_count=8, phases=[Phase.generate])
    run_state_machine_as_test(Mirroring, settings=limits)
