"""Takes back a run: restores what it overwrote or deleted, and deletes what it created."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.elements import EDITABLE
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import Report
from metadata_assets.engine.changes import bookkeeping
from metadata_assets.engine.changes.plan import Plan
from metadata_assets.engine.changes.planning import comparable_places, plans_of
from metadata_assets.engine.changes.reversal import Reversal
from metadata_assets.engine.changes.reverser import Reverser
from metadata_assets.engine.changes.text import LEFT
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import letters, log_order, ownership
from metadata_assets.engine.delivery.channel import Channel, open_channel, valid_batches
from metadata_assets.engine.delivery.lockout import Lockout
from metadata_assets.engine.delivery.selection import resumes
from metadata_assets.sinks.target import Target
from metadata_assets.sources.base import Stream
from metadata_assets.state.changes import AspectChange, ChangingRun

RESTORED = "aspects_restored"
ASPECTS_DELETED, ENTITIES_DELETED = "aspects_deleted", "entities_deleted"
UNDO = "undo"

_MAX_MERGES = 4
_HOW_TO_LIST = "`metadata-assets undo` with no id lists those that can."

Page = Sequence[Sequence[AspectChange]]
"""The changes of some entities, as a list for each."""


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
    pipeline = run.pipeline
    sentences = ["Timeseries values stay, except those of an entity that is deleted."]
    if pipeline.recipe.source.type == "datahub":
        sentences.append(
            "What a copy created stays, unless it ran with `undo.enabled: true`. The next run "
            "does not repeat the change. A value is copied again once it changes at the source, "
            "after `state reset`, and by `verify --repair`, a scheduled one too."
            if resumes(pipeline)
            else "What a copy created stays, unless it ran with `undo.enabled: true`. This recipe "
            "keeps no checkpoint, so its next run will repeat the change."
        )
        if ownership.is_mirror(pipeline):
            sentences.append("The mirror's comparison may bring back what this undo deletes.")
        elif resumes(pipeline):
            sentences.append("So is a value within `lookback_seconds` of the checkpoint.")
        return " ".join(sentences)
    sentences.append("The next run will repeat the change, unless the recipe is mended.")
    if pipeline.connector.source:
        sentences.append("An official source does not repeat its stale removals.")
    if ownership.merging(pipeline).aspects:
        sentences.append(
            "A tag, term or owner that comes back may count as a person's, and then stays."
        )
    return " ".join(sentences)


def find(run: RunContext, run_id: str, how_to_list: str = _HOW_TO_LIST) -> ChangingRun:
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
            f"{how_to_list}"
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
            reverser = _reverser(run, undone, place, channel.target.first.reader.get(), report)
            _report_gaps(run, undone, report)
            channel.send(_batches(run, undone, reverser, reverser.kept.pages(), report))
            _merge_again(channel, undone, reverser)
            letters.retry_due(channel)
    advice = "Once the cause is gone, repeat this undo."
    letters.report_left(run.dead_letters(*streams), report, advice)


def _batches(
    run: RunContext, undone: ChangingRun, reverser: Reverser, pages: Iterable[Page], report: Report
) -> Iterator[Batch]:
    its_report = run.state.runs.report(undone.id)
    is_plain = bool(its_report and its_report.kind == "run")
    for page in pages:
        records = _reported(reverser.reversals(page), report)
        bookkeeping.enter(run.pipeline, reverser.inventory, page, records, of_plain_run=is_plain)
        yield from valid_batches(records, sync=True)


def _merge_again(channel: Channel, undone: ChangingRun, reverser: Reverser) -> None:
    """A list is refused if someone wrote it after we read it, so it is read and merged again."""
    waiting = channel.ledger.letters
    for _ in range(_MAX_MERGES):
        channel.outbox.save()
        refused = {it.id: it.record.urn for it in waiting if it.record.aspect in EDITABLE}
        if not refused:
            return
        waiting.named(refused).drop()
        pages = ([reverser.kept.of_entity(urn)] for urn in set(refused.values()))
        channel.send(_batches(channel.run, undone, reverser, pages, Report(quiet=True)))


def _stream(place: Target) -> Stream[Any]:
    """Each place has dead letters of its own, since it is sent other records."""
    name = f"{UNDO} {place.place}" if place.place else UNDO
    return Stream(UNDO, "A run's earlier values.", lambda *_: iter(()), lambda config: name)


def _records(
    run: RunContext, undone: ChangingRun, place: Target, reader: AspectReader, report: Report
) -> Iterator[list[Proposal]]:
    _report_gaps(run, undone, report)
    reverser = _reverser(run, undone, place, reader, report)
    for page in reverser.kept.pages():
        yield _reported(reverser.reversals(page), report)


def _reverser(
    run: RunContext, undone: ChangingRun, place: Target, reader: AspectReader, report: Report
) -> Reverser:
    its_report = run.state.runs.report(undone.id)
    return Reverser(
        run.state.changes.of_run(undone.id, place.place),
        reader,
        run.state.inventory(place.identity),
        Lockout(run, report),
        was_complete=bool(its_report and its_report.outcome == "succeeded"),
    )


def _report_gaps(run: RunContext, undone: ChangingRun, report: Report) -> None:
    report.source["undone_run"] = undone.id
    if undone.gap:
        report.fail(f"Some changes stay, since the run could not read their values. {undone.gap}")
    its_report = run.state.runs.report(undone.id)
    if its_report and any(it.delivery.deletions_kept_for_undo for it in its_report.steps.values()):
        report.warn("The run kept only its deletions (`undo.enabled`), so its other changes stay.")


def _reported(reversals: Sequence[Reversal], report: Report) -> list[Proposal]:
    for reversal in reversals:
        _report(reversal, report)
    return [record for reversal in reversals for record in reversal.records]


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
    if reversal.shared:
        names = ", ".join(reversal.shared)
        report.warn(f"{reversal.urn} stays with what another pipeline has written to {names}.")
    if reversal.why_needed:
        report.warn(f"{reversal.urn} stays, since {reversal.why_needed}.")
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
