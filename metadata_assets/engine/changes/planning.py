"""Makes a plan from what would be sent and what the target holds. Nothing is written or saved."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal, entity_key, is_event
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Window
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.scratch import scratch_database
from metadata_assets.engine.changes.items import Group
from metadata_assets.engine.changes.plan import HELD, Plan
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import ownership
from metadata_assets.engine.delivery.copy import reading
from metadata_assets.engine.delivery.effects import Effects
from metadata_assets.engine.delivery.guard import Guard, held_removals
from metadata_assets.engine.delivery.lanes import Lanes
from metadata_assets.engine.delivery.lockout import Lockout
from metadata_assets.engine.delivery.merge import Merger
from metadata_assets.engine.delivery.progress import Meter
from metadata_assets.engine.delivery.removal import Removals
from metadata_assets.engine.delivery.selection import resumes, saves
from metadata_assets.engine.delivery.writes import Mode
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sinks.base import Limits, one_version_each
from metadata_assets.sinks.target import HOW_TO_READ, Target
from metadata_assets.sources.base import Stream
from metadata_assets.state.changes import KeptChanges
from metadata_assets.state.inventory import WAITING, Entry, Inventory, Mark
from metadata_assets.state.store import scratch_store
from metadata_assets.transformers import overwritten_aspects

Records = Callable[[Target, AspectReader, Report], Iterable[Sequence[Proposal]]]
"""Gives what would be sent to one place of the target, in order."""


def would_send(
    run: RunContext, stream: Stream[Any], window: Window | None, report: Report, guard: Guard | None
) -> Iterator[Batch]:
    """Reads the batches of the stream's next step, as the guard would let them through."""
    source = run.source(report, stream, window)
    if resumes(run.pipeline, stream) and not window:
        position = run.checkpoint(stream).position
        if not position and stream.is_change_log and source.change_log and saves(run.pipeline):
            position = source.change_log.end()  # A run notes this before its first copy.
        source = replace(source, position=position)
    count, meter, lockout = 0, Meter(stream.name), Lockout(run, report)
    with reading(run.pipeline, stream, source) as batches:
        if guard and stream.writes and not window:
            removals = Removals(run, stream, source, guard)
            if stream.is_change_log and (healer := removals.healer):
                batches = healer.with_lost_deletions(batches)
            batches = removals.after(batches)
        for batch, _ in map(lockout.screen, batches):
            yield guard.screen(batch) if guard else batch
            for record, reason in batch.refused:
                report.fail(f"{record.aspect} of {record.urn}: {reason}")
            meter.update(count := count + len(batch.records), batch.progress)


@contextmanager
def trial_inventory(run: RunContext) -> Iterator[Inventory | None]:
    """Gives a copy of the inventory, which is thrown away."""
    if not ownership.keeps_inventory(run.pipeline):
        yield None
        return
    with scratch_store() as scratch:
        yield run.state.inventory(run.pipeline.target.identity).copied_to(scratch)


def plans_of_run(
    run: RunContext, window: Window | None = None
) -> AbstractContextManager[list[Plan]]:
    """Plans the next run, or a window."""

    def sent(report: Report) -> Iterator[Sequence[Proposal]]:
        trial = run.as_dry_run()
        with trial_inventory(run) as inventory:
            guard = Guard(run.pipeline, inventory, report) if inventory else None
            for stream in run.pipeline.streams:
                if stream.windowed or not window:
                    yield from (
                        it.records for it in would_send(trial, stream, window, report, guard)
                    )
            if guard and held_removals(guard.inventory):
                report.source[HELD] = held = list[Json]()
                for page in guard.inventory.pages(*WAITING):
                    held += map(_held, page)

    def records(
        place: Target, reader: AspectReader, report: Report
    ) -> Iterator[Sequence[Proposal]]:
        for warning in run.pipeline.warnings:
            report.warn(warning)
        yield from _merged(run, place, reader, sent(report))
        if letters := run.dead_letters().count():
            report.warn(
                f"A run also retries dead letters ({letters:,}), which the plan leaves out."
            )

    return plans_of(run.pipeline, records, Report())


def _held(entry: Entry) -> Json:
    is_soft, is_whole = entry.mark == Mark.TO_SOFT_DELETE, entry.key == entity_key(entry.urn)
    aspect = None if is_soft or is_whole else entry.aspect
    return {"urn": entry.urn, "aspect": aspect, "removal": "soft" if is_soft else "hard"}


def _merged(
    run: RunContext, place: Target, reader: AspectReader, parts: Iterable[Sequence[Proposal]]
) -> Iterator[Sequence[Proposal]]:
    if not (merging := ownership.merging(run.pipeline)).aspects:
        yield from parts
        return
    with scratch_store() as scratch:
        inventory = run.state.inventory(place.identity).copied_to(scratch)
        merger = Merger(inventory, lambda: reader, merging, writes_at_once=False)
        for request in (request for part in parts for request in one_version_each(part)):
            merged = merger.merged(request)
            merger.settle(merged, ())
            yield merged.records


@contextmanager
def plans_of(pipeline: Pipeline, records: Records, report: Report) -> Iterator[list[Plan]]:
    """Makes a plan for each place of the target. Most targets have one."""
    with ExitStack() as opened:
        scratch, plans = opened.enter_context(scratch_store()), []
        for place in comparable_places(pipeline, report):
            reader = opened.enter_context(place.open_reader(may_be_absent=True))
            kept = KeptChanges(scratch, pipeline.name, "plan", place.place)
            sent, events = _note_effects(records(place, reader, report), reader, kept)
            plans.append(Plan(kept, place, reader, sent, events, report))
            plans[-1].advice = _advice(pipeline)
        yield plans


def _advice(pipeline: Pipeline) -> str:
    """Says what in this recipe makes it overwrite what others have set."""
    recipe, remedies = pipeline.recipe, list[str]()
    if ownership.is_scan(pipeline):
        if not recipe.keep_edits:
            remedies.append("leave out `keep_edits: false`")
        if overwritten_aspects(recipe.transformers):
            remedies.append("leave out `semantics: OVERWRITE`")
    elif any(getattr(it.config, "semantics", None) == "OVERWRITE" for it in recipe.transformers):
        remedies.append("give the transformer `semantics: PATCH`")
    else:
        return (
            f"The source `{recipe.source.type}` replaces each aspect whole. To keep what others "
            "have set, add it at the source, or leave that aspect out."
        )
    return f"To keep what others have set, {' and '.join(remedies)}." if remedies else ""


def _note_effects(
    records: Iterable[Sequence[Proposal]], reader: AspectReader, kept: KeptChanges
) -> tuple[Counter[Group], int]:
    """Returns the counts of the distinct keys, and the number of timeseries values."""
    effects, events = Effects(reader, kept, is_plan=True), 0

    def note(part: list[Proposal], mode: Mode) -> None:
        changes = effects.note(effects.without_identical(part))
        keys.add(change.key for change in changes if change.is_deletion)

    limits = Limits(lanes=reader.threads, batch_records=reader.batch_records)
    with closing(_DistinctKeys()) as keys, Lanes(note, limits, threading.Event()) as lanes:
        for part in records:
            versioned = [record.key for record in part if not is_event(record)]
            keys.add(versioned)
            events += len(part) - len(versioned)
            lanes.put(part, Mode())
        lanes.drain()
        return keys.counts(), events


def comparable_places(pipeline: Pipeline, report: Report) -> list[Target]:
    """Lists the places that hold earlier values and can be read. The first has to be one."""
    target = pipeline.target
    if not target.sink.resumable:
        raise UsageError(
            f"{pipeline.path}: the sink {target.type} holds only one run's output, so there is "
            "nothing that a run changes. `run --dry-run` counts what it would write."
        )
    if not target.is_readable:
        raise UsageError(f"{pipeline.path}: the target cannot be read. {HOW_TO_READ}")
    places = [place for place in target.places if place.sink.resumable]
    if not all(place.is_readable for place in places):
        report.warn(f"`forward_to` is left out, since it cannot be read. {HOW_TO_READ}")
    return [place for place in places if place.is_readable]


class _DistinctKeys:
    """Counts keys on disk, as 64-bit hashes. Key aspects are left out."""

    def __init__(self) -> None:
        self._db = scratch_database(
            "CREATE TABLE keys (hash INTEGER PRIMARY KEY, type TEXT, aspect TEXT)"
        )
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
