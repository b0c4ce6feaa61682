"""Takes back a run: restores what it overwrote or deleted, and deletes what it created."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import TIMESERIES
from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.proposal import Batch, Proposal, entity_key, is_event
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import UNDO, StepReport
from metadata_assets.engine.changes.plan import Plan
from metadata_assets.engine.changes.planning import plan_of, refuse_unless_comparable
from metadata_assets.engine.changes.reversal import Held, Reversal, reverse
from metadata_assets.engine.changes.text import LEFT, UNDONE_RUN
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import change_log, stale
from metadata_assets.engine.delivery.channel import open_channel
from metadata_assets.engine.delivery.earlier_values import DELETIONS_KEPT
from metadata_assets.engine.delivery.loose_records import valid_batches
from metadata_assets.engine.delivery.retry import retry_dead_letters
from metadata_assets.sinks.target import Target
from metadata_assets.sources.base import Stream
from metadata_assets.state import changes, dead_letters, runs
from metadata_assets.state.changes import AspectChange, ChangingRun, KeptChanges
from metadata_assets.state.tables import dead_letters as letters_table

RESTORED = "aspects_restored"
ASPECTS_DELETED, ENTITIES_DELETED = "aspects_deleted", "entities_deleted"
_STREAM = Stream[Any](
    UNDO,
    "A run's earlier values.",
    read=lambda config, scan: iter(()),
    identity=lambda config: UNDO,
)


def undoable_runs(run: Run) -> list[ChangingRun]:
    """Newest first."""
    oldest = run.stop_time - timedelta(days=run.pipeline.recipe.undo.keep_days)
    with run.store.transaction() as connection:
        return [it for it in changes.runs_of(connection, run.pipeline.name) if it.began >= oldest]


def listing(run: Run) -> list[str]:
    """A line for each run that can be undone. Their reports may be long gone.

    A change is kept before it is sent, so the target may have refused it.
    """
    with run.store.transaction() as connection:
        counts = changes.counts_of(connection, run.pipeline.name)
    return [
        f"{it.began:%Y-%m-%d %H:%M:%S} UTC  at most {count[0]:>9,} changes and "
        f"{count[1]:>9,} deletions  {it.id}"
        for it in undoable_runs(run)
        if (count := counts.get(it.id))
    ]


def notice(run: Run) -> str:
    """What an undo leaves, and what would take it back."""
    if any(stream.is_change_log for stream in run.pipeline.streams):
        return (
            "A deleted entity's timeseries values do not come back. The source is not changed, so "
            "`verify --repair`, a scheduled one too, will make the target equal to it again."
        )
    return (
        "Timeseries values stay, except those of an entity that is deleted. The next scheduled "
        "run will repeat the change, unless the recipe is mended."
    )


def find(run: Run, run_id: str) -> ChangingRun:
    """The run with this id, or the only one whose id starts so."""
    refuse_unless_comparable(run.pipeline)
    name, wanted = run.pipeline.name, run_id.strip()
    found = [it for it in undoable_runs(run) if wanted and it.id.startswith(wanted)]
    found = [it for it in found if it.id == wanted] or found
    if len(found) > 1:
        raise UsageError(f"{len(found)} runs of {name} have an id that starts with {wanted}.")
    if not found:
        days = run.pipeline.recipe.undo.keep_days
        raise UsageError(
            f"{name} has kept nothing of a run `{wanted}`. A run can be undone for {days} days "
            "(`undo.keep_days`), if it wrote something and `undo.enabled` held. "
            "`metadata-assets undo` with no id lists those that can."
        )
    if found[0].target != (target := run.route(_STREAM).target):
        raise UsageError(f"That run wrote to {found[0].target}, and the recipe now names {target}.")
    return found[0]


def plan(run: Run, undone: ChangingRun, *, quiet: bool = False) -> AbstractContextManager[Plan]:
    """`quiet` keeps its messages out of the log, for an undo that is about to repeat them."""
    report = Report(quiet=quiet)
    return plan_of(run.pipeline, lambda target: _records(run, undone, target, report), report)


def undo(run: Run, undone: ChangingRun) -> StepReport:
    """Each few entities are read again just before they are written."""
    run.hold_pipeline()

    def batches(target: Target, report: Report) -> Iterator[Batch]:
        for records in _records(run, undone, target, report):
            stale.forget(run, {record.urn for record in records if record.deletes_entity})
            yield from valid_batches(records, sync=True)

    def work(report: Report) -> None:
        report.source.start(RESTORED, ASPECTS_DELETED, ENTITIES_DELETED, LEFT)
        # What a killed run left in a queue would otherwise arrive after it was undone.
        change_log.finish_pending_writes(run, Report(quiet=True), run.pipeline.streams)
        with open_channel(run, _STREAM, run.scan(report)) as channel:
            _drop_letters(run, undone)
            channel.send(batches(channel.target.get(), report))
            retry_dead_letters(channel, advice="Once the cause is gone, repeat this undo.")

    return run.step(UNDO, work)


def _records(
    run: Run, undone: ChangingRun, target: Target, report: Report
) -> Iterator[list[Proposal]]:
    report.source[UNDONE_RUN] = undone.id
    if undone.gap:
        report.fail(f"Some changes stay, since the run could not read their values. {undone.gap}")
    with run.store.transaction() as connection:
        its_report = runs.report(connection, run.pipeline.name, undone.id)
    if its_report and any(DELETIONS_KEPT in step.sink for step in its_report.steps.values()):
        report.warn("The run kept only its deletions (`undo.enabled`), so its other changes stay.")
    whole = bool(its_report and its_report.outcome == "succeeded")
    for page in KeptChanges(run.store, run.pipeline.name, undone.id).pages():
        held = _held(target, page)
        reversals = [
            reverse(it, held[it[0].urn], server=target.is_server, whole=whole) for it in page
        ]
        for reversal in reversals:
            _report(reversal, report)
        yield [record for reversal in reversals for record in reversal.records]


def _held(target: Target, page: Sequence[Sequence[AspectChange]]) -> dict[str, Held]:
    names, values = defaultdict[str, set[str]](set), defaultdict[str, dict[str, Proposal]](dict)
    events = defaultdict[str, list[Proposal]](list)
    changed = {it.key for entity in page for it in entity if it.aspect not in TIMESERIES}
    urns = [entity[0].urn for entity in page]
    if target.entities:
        for stored in target.entities(urns):
            if is_event(stored):
                events[stored.urn].append(stored)
                continue
            names[stored.urn].add(stored.aspect)
            if stored.key in changed:
                values[stored.urn][stored.aspect] = stored
    else:
        for (urn, aspect), _ in target.sizes(urns):
            names[urn].add(aspect)
        for stored in target.read([Proposal(*key) for key in changed if key[1] in names[key[0]]]):
            values[stored.urn][stored.aspect] = stored
        created = {it.urn for entity in page for it in entity if _is_creation(it)}
        for event in target.newest_events(list(created)) if created else ():
            events[event.urn].append(event)
    return {urn: Held(names[urn], values[urn], events[urn]) for urn in urns}


def _is_creation(change: AspectChange) -> bool:
    return change.key == entity_key(change.urn) and change.before is None


def _report(reversal: Reversal, report: Report) -> None:
    for record in reversal.records:
        if record.change_type == "DELETE":
            report.source.add(ENTITIES_DELETED if record.is_key_aspect else ASPECTS_DELETED)
        elif not record.is_key_aspect:
            report.source.add(RESTORED)
    for aspect in reversal.changed_since:
        report.source.add(LEFT)
        cause = (
            "lacks fields that the run sent. Either the server trimmed it or someone changed it"
            if aspect in reversal.maybe_trimmed
            else "was changed after the run"
        )
        report.fail(f"{aspect} of {reversal.urn} {cause}, so it is left as it is.")
    if reversal.gained:
        report.warn(f"{reversal.urn} stays, since it has gained {', '.join(reversal.gained)}.")
    if reversal.keeps_definition:
        report.warn(
            f"{reversal.urn} stays, since a server would delete its values on every entity with "
            "it. Delete it in DataHub if nobody uses it."
        )


def _drop_letters(run: Run, undone: ChangingRun) -> None:
    """The run's dead letters would make its changes after all, once the target takes them.

    Those of an earlier undo go too, since the target may have changed since.
    """
    c = letters_table.c
    ours = sa.and_(c.pipeline == run.pipeline.name, c.target == undone.target)
    with run.store.transaction() as connection:
        dead_letters.drop(connection, ours, c.stream == UNDO)
    kept = KeptChanges(run.store, run.pipeline.name, undone.id)
    for page in dead_letters.pages(run.store, ours):
        wanted = kept.last_values([letter.record.key for letter in page], ())
        ids = [
            it.id
            for it in page
            if it.record.key in wanted and _gives(it.record, wanted[it.record.key])
        ]
        with run.store.transaction() as connection:
            dead_letters.drop(connection, ours, c.id.in_(ids))


def _gives(record: Proposal, value: bytes | None) -> bool:
    """Whether this value is already what the record would leave."""
    stored = None if value is None else Proposal(*record.key, value)
    return compare(record, stored, server=False).kind == MATCHED
