"""Takes back a run: restores what it overwrote or deleted, and deletes what it created."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import TIMESERIES
from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.proposal import Batch, Proposal, is_event
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Report
from metadata_assets.engine.changes.plan import Plan
from metadata_assets.engine.changes.planning import comparable_places, plans_of
from metadata_assets.engine.changes.reversal import Held, Reversal, reverse
from metadata_assets.engine.changes.text import LEFT
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import letters, log_order
from metadata_assets.engine.delivery.channel import open_channel, valid_batches
from metadata_assets.engine.delivery.lockout import Lockout
from metadata_assets.sinks.target import Target
from metadata_assets.sources.base import Stream
from metadata_assets.state.changes import AspectChange, ChangingRun

RESTORED = "aspects_restored"
ASPECTS_DELETED, ENTITIES_DELETED = "aspects_deleted", "entities_deleted"
UNDO = "undo"


def undoable_runs(run: RunContext) -> list[ChangingRun]:
    """Lists the runs that can still be undone, newest first."""
    oldest = run.stop_time - timedelta(days=run.pipeline.recipe.undo.keep_days)
    return [past for past in run.state.changes.runs() if past.began >= oldest]


def listing(run: RunContext) -> list[str]:
    """Gives a line for each run that can be undone. Their reports may be long gone.

    A change is kept before it is sent, so the target may have refused it.
    """
    counts = run.state.changes.counts()
    return [
        f"{past.began:%Y-%m-%d %H:%M:%S} UTC  at most {count[0]:>9,} changes and "
        f"{count[1]:>9,} deletions  {past.id}"
        for past in undoable_runs(run)
        if (count := counts.get(past.id))
    ]


def notice(run: RunContext) -> str:
    """Says what an undo leaves, and what would take it back."""
    if any(stream.is_change_log for stream in run.pipeline.streams):
        return (
            "A deleted entity's timeseries values do not come back. The source is not changed, so "
            "`verify --repair`, a scheduled one too, will make the target equal to it again."
        )
    return (
        "Timeseries values stay, except those of an entity that is deleted. The next scheduled "
        "run will repeat the change, unless the recipe is mended."
    )


def find(run: RunContext, run_id: str) -> ChangingRun:
    """Finds the run with this id, or the only one whose id starts so."""
    comparable_places(run.pipeline, Report(quiet=True))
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
    if found[0].target != (target := run.pipeline.target.identity):
        raise UsageError(f"That run wrote to {found[0].target}, and the recipe now names {target}.")
    return found[0]


@contextmanager
def plans(run: RunContext, undone: ChangingRun, *, quiet: bool = False) -> Iterator[list[Plan]]:
    """`quiet` keeps the messages out of the log, for an undo that is about to repeat them."""
    with plans_of(run.pipeline, partial(_records, run, undone), Report(quiet=quiet)) as found:
        for plan in found:
            plan.is_undo = True
        yield found


def undo(run: RunContext, undone: ChangingRun, report: Report) -> None:
    """Each place of the target gets back its own values, read again just before each write."""

    def batches(place: Target, reader: AspectReader) -> Iterator[Batch]:
        for records in _records(run, undone, place, reader, report):
            # A later soft deletion would create these again.
            deleted = [record.urn for record in records if record.deletes_entity]
            run.state.inventory(place.identity).forget_entities(deleted)
            yield from valid_batches(records, sync=True)

    report.source.start(RESTORED, ASPECTS_DELETED, ENTITIES_DELETED, LEFT)
    # What a killed run left in a queue would otherwise arrive after it was undone.
    log_order.finish_pending_writes(run, Report(quiet=True), run.pipeline.streams)
    places = comparable_places(run.pipeline, report)
    streams = [_stream(place) for place in places]
    for place, stream in zip(places, streams, strict=True):
        source = run.source(report, stream)
        with open_channel(run, stream, source, place, keeps_all=True) as channel:
            # An earlier undo's letters go too, since the target may have changed since.
            channel.ledger.letters.drop()
            _drop_letters(run, undone, place)
            channel.send(batches(place, channel.target.first.reader.get()))
            letters.retry_due(channel)
    advice = "Once the cause is gone, repeat this undo."
    letters.report_left(run.dead_letters(*streams), report, advice)


def _stream(place: Target) -> Stream[Any]:
    """Each place has dead letters of its own, since it is sent other records."""
    name = f"{UNDO} {place.place}" if place.place else UNDO
    return Stream(UNDO, "A run's earlier values.", lambda *_: iter(()), lambda config: name)


def _records(
    run: RunContext, undone: ChangingRun, place: Target, reader: AspectReader, report: Report
) -> Iterator[list[Proposal]]:
    report.source["undone_run"] = undone.id
    if undone.gap:
        report.fail(f"Some changes stay, since the run could not read their values. {undone.gap}")
    its_report = run.state.runs.report(undone.id)
    if its_report and any(it.delivery.deletions_kept_for_undo for it in its_report.steps.values()):
        report.warn("The run kept only its deletions (`undo.enabled`), so its other changes stay.")
    was_complete = bool(its_report and its_report.outcome == "succeeded")
    lockout = Lockout(run, report)
    for page in run.state.changes.of_run(undone.id, place.place).pages():
        held, records = _held(reader, page), list[Proposal]()
        for changes in page:
            now = held[changes[0].urn]
            reversal = reverse(changes, now, server=reader.is_server, was_complete=was_complete)
            reversal.records = lockout.harmless(reversal.records)
            _report(reversal, report)
            records += reversal.records
        yield records


def _held(reader: AspectReader, page: Sequence[Sequence[AspectChange]]) -> dict[str, Held]:
    names, values = defaultdict[str, set[str]](set), defaultdict[str, dict[str, Proposal]](dict)
    events = defaultdict[str, list[Proposal]](list)
    changed = {it.key for entity in page for it in entity if it.aspect not in TIMESERIES}
    urns = [entity[0].urn for entity in page]
    for stored in reader.entities(urns, changed):
        if is_event(stored):
            events[stored.urn].append(stored)
            continue
        names[stored.urn].add(stored.aspect)
        if stored.key in changed:
            values[stored.urn][stored.aspect] = stored
    return {urn: Held(names[urn], values[urn], events[urn]) for urn in urns}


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


def _drop_letters(run: RunContext, undone: ChangingRun, place: Target) -> None:
    """The run's dead letters would make its changes after all, once the target takes them."""
    waiting = run.state.dead_letters_for(undone.target)
    kept = run.state.changes.of_run(undone.id, place.place)
    for page in waiting.pages():
        wanted = kept.last_values([letter.record.key for letter in page], ())
        ids = [
            letter.id
            for letter in page
            if letter.stream != UNDO
            and letter.record.key in wanted
            and _gives(letter.record, wanted[letter.record.key])
        ]
        waiting.named(ids).drop()


def _gives(record: Proposal, value: bytes | None) -> bool:
    """Says whether this value is already what the record would leave."""
    stored = None if value is None else Proposal(*record.key, value)
    return compare(record, stored, server=False).kind == MATCHED
