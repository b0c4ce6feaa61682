"""Makes a plan from what would be sent and what the target holds. Nothing is written or saved."""

import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.proposal import Key, Proposal, entity_key, is_event
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Window
from metadata_assets.core.model.urn import entity_type
from metadata_assets.engine.changes import dry_run
from metadata_assets.engine.changes.plan import Group, Plan
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import stale
from metadata_assets.engine.delivery.effects import Effects
from metadata_assets.engine.delivery.lanes import Lanes
from metadata_assets.engine.maintenance import count_letters
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sinks.base import Limits
from metadata_assets.sinks.target import HOW_TO_READ, Target, is_readable, open_target
from metadata_assets.state.changes import KeptChanges
from metadata_assets.state.notes import InMemoryNotes, StoredNotes
from metadata_assets.state.store import StateStore

Records = Callable[[Target], Iterable[Sequence[Proposal]]]
"""Gives what would be sent, in order."""


def plan_of_run(run: Run, window: Window | None = None) -> AbstractContextManager[Plan]:
    """Of the next run, or of a window. `run` lends its pipeline, store and time."""
    trial, report = run.as_dry_run(), Report()

    def records(target: Target) -> Iterator[Sequence[Proposal]]:
        for warning in run.pipeline.warnings:
            report.warn(warning)
        notes = InMemoryNotes(StoredNotes(run.store, run.pipeline.name))
        for stream in run.pipeline.streams:
            if stream.windowed or not window:
                scan, stale_urns = trial.scan(report, stream, window, notes), list[str]()
                yield from dry_run.would_send(trial, stream, scan, stale_urns)
                yield from stale.removals(stale_urns)
        if letters := count_letters(run):
            report.warn(
                f"A run also retries dead letters ({letters:,}), which the plan leaves out."
            )

    return plan_of(run.pipeline, records, report)


@contextmanager
def plan_of(pipeline: Pipeline, records: Records, report: Report) -> Iterator[Plan]:
    refuse_unless_comparable(pipeline)
    events = 0
    with ExitStack() as opened:
        target = opened.enter_context(open_target(pipeline, may_be_absent=True))
        file = Path(opened.enter_context(TemporaryDirectory(prefix="metadata-assets-"))) / "plan"
        url = str(sa.URL.create("sqlite", database=str(file)))
        scratch = opened.enter_context(StateStore(url, scratch=True))
        kept = KeptChanges(scratch, pipeline.name, "plan")
        effects, keys = Effects(target, kept), opened.enter_context(closing(_DistinctKeys()))

        def note(part: list[Proposal], sync: bool) -> None:
            keys.add(change.key for change in effects.note(part) if change.is_deletion)

        limits = Limits(lanes=target.threads, batch_records=target.batch_records)
        with Lanes(note, limits, threading.Event()) as lanes:
            for part in records(target):
                versioned = [record.key for record in part if not is_event(record)]
                keys.add(versioned)
                events += len(part) - len(versioned)
                lanes.put(part, sync=False)
            lanes.drain()
        yield Plan(kept, target, keys.counts(), events, report)


def refuse_unless_comparable(pipeline: Pipeline) -> None:
    sink = pipeline.recipe.sink
    if not sink.plugin.resumable:
        raise UsageError(
            f"{pipeline.path}: the sink {sink.type} holds only one run's output, so there is "
            "nothing that a run changes. `run --dry-run` counts what it would write."
        )
    if not is_readable(pipeline):
        raise UsageError(f"{pipeline.path}: the target cannot be read. {HOW_TO_READ}")


class _DistinctKeys:
    """Counts keys on disk, as 64-bit hashes. Key aspects are left out."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # A temporary file.
        self._db.execute("CREATE TABLE keys (hash INTEGER PRIMARY KEY, type TEXT, aspect TEXT)")
        self._lock = threading.Lock()

    def close(self) -> None:
        self._db.close()

    def add(self, keys: Iterable[Key]) -> None:
        rows = [(hash(it), entity_type(it[0]), it[1]) for it in keys if it != entity_key(it[0])]
        with self._lock:
            self._db.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", rows)

    def counts(self) -> Counter[Group]:
        rows = self._db.execute("SELECT type, aspect, count(*) FROM keys GROUP BY type, aspect")
        return Counter({Group(kind, aspect): count for kind, aspect, count in rows})
