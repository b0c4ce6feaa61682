"""Sums up what each step changed, for its report and for `metadata-assets changes`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime

from metadata_assets.core.errors import Error
from metadata_assets.core.model.changes import Changes, total
from metadata_assets.core.model.proposal import Key
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.report import BREAKING_CHANGES, Problem, Report
from metadata_assets.core.model.results import Kind
from metadata_assets.engine.changes import reach
from metadata_assets.engine.changes.items import Item, net_effects
from metadata_assets.engine.changes.summary import Tally
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.effects import is_unchanged
from metadata_assets.state.summaries import RunSummary

_LAST_RUNS = 3
_CHANGES_SHOWN, _DEPENDENTS_SHOWN = 10, 5


@contextmanager
def summing_up(run: RunContext, step: str, kind: Kind, report: Report) -> Iterator[None]:
    """Surrounds a step's work. What a failed or killed run changed is summed up by the next."""
    if kind == "run" and run.holds_pipeline:
        with suppress(Error):  # The step meets the same outage, and reports it.
            _sum_up_interrupted_runs(run, report)
    yield
    if not report.delivery.opened_sink:
        return
    summary = _summary_of(run, run.id, run.stop_time, kind)
    try:
        _extend(run, summary, step, report, in_doubt=bool(report.delivery.dead_letters))
    except Error as error:
        if not report.failures:  # The store failed, since nothing else was read.
            raise
        report.warn(f"The next run will sum up what this one changed. {error}")
    report.changes = summary.steps.get(step)
    if report.changes and kind != "undo":
        _warn(report, report.changes, "Breaking changes", is_checked=kind != "backfill")


def _sum_up_interrupted_runs(run: RunContext, report: Report) -> None:
    streams = {stream.name for stream in run.pipeline.streams}
    for past in run.state.changes.runs(_LAST_RUNS):
        if past.id == run.id or past.target != run.pipeline.target.identity:
            continue
        if not (ran := run.state.runs.report(past.id)):
            continue
        for name, step in ran.steps.items():
            # A backfill or a repair takes no lock, so an unfinished one may be under way.
            if step.outcome != "succeeded" and (step.outcome != "unfinished" or name in streams):
                summary = _summary_of(run, past.id, past.began, ran.kind)
                changes = _extend(run, summary, name, Report(), in_doubt=True)
                if ran.kind != "undo":
                    _warn(report, changes, "Breaking changes of an earlier run that failed")


def _summary_of(run: RunContext, run_id: str, began: datetime, kind: Kind) -> RunSummary:
    return run.state.summaries.of_run(run_id, began) or RunSummary(run_id, began, kind)


def _extend(
    run: RunContext, summary: RunSummary, step: str, report: Report, *, in_doubt: bool
) -> Changes:
    """Adds the changes that the summary lacks, and returns them.

    A change is kept before it is sent. So if it is `in_doubt`, the target is asked whether it came.
    """
    places = run.pipeline.target.places
    kept = run.state.changes.of_run(summary.run_id)
    count, last = kept.extent()
    if last <= summary.up_to:
        return Changes()
    tally, is_server = Tally(report.former_neighbours), not places[0].sink.local
    pages, touched = kept.pages(summary.up_to), report.touched
    if touched.kept == count and touched.others is not None and not in_doubt:
        tally.add_created(touched.created)
        pages = ([kept.of_entity(urn)] for urn in touched.others)
    with ExitStack() as opened:
        reader = opened.enter_context(places[0].open_reader()) if in_doubt else None
        for page in pages:
            entities = [list(net_effects(changes, server=is_server)) for changes in page]
            for items in _stored(entities, reader) if reader else entities:
                tally.add(items)
    richest = next((place for place in places if place.api), places[0])
    changes = tally.changes
    if summary.kind != "undo":
        its_kept = run.state.changes.of_run(summary.run_id, richest.place)
        former = report.former_neighbours
        changes = reach.looked_up(changes, richest, its_kept, former, run.look_up_seconds)
    summary.up_to = last
    if changes:
        summary.steps[step] = total([summary.steps.get(step, Changes()), changes])
    with run.state.atomically():
        run.state.summaries.save(summary)
        if changes.breaking and _is_news(run, summary):
            run.state.notifications.add_news(f"{summary.run_id} {last}", changes)
    return changes


def _is_news(run: RunContext, summary: RunSummary) -> bool:
    """An undo is someone's own doing. A first run only differs from what others wrote."""
    if not run.pipeline.recipe.notify or summary.kind == "undo":
        return False
    return run.state.runs.has_ended_before(summary.run_id)


def _stored(entities: Sequence[list[Item]], reader: AspectReader) -> Iterator[list[Item]]:
    """Leaves out each item whose earlier value the target still has."""
    waiting = {(item.urn, item.aspect): item for items in entities for item in items}
    arrived = set[Key]()
    for record in reader.current(list(waiting)):
        item = waiting.pop(record.key)
        if item.is_entity:  # The value that was kept of a key aspect may be only implied.
            has_arrived = item.effect == "created"
        else:
            has_arrived = not is_unchanged(
                record.key, item.before, record.value, server=reader.is_server
            )
        if has_arrived:
            arrived.add(record.key)
    arrived.update(
        key for key, item in waiting.items() if item.after is None and not item.is_entity
    )
    for items in entities:
        came = [it for it in items if (it.urn, it.aspect) in arrived]
        # The catalog holds no key aspect unless it was sent, so the others speak for the entity.
        absent = [it for it in items if it.is_entity and (it.urn, it.aspect) in waiting]
        yield [*came, *absent] if came else []


def _warn(report: Report, changes: Changes, heading: str, *, is_checked: bool = True) -> None:
    if changes.breaking:
        lines = [f"  {line}" for line in changes.breaking_lines(_CHANGES_SHOWN, _DEPENDENTS_SHOWN)]
        check = BREAKING_CHANGES if is_checked else None
        text = f"{heading}: {changes.breaking_total:,}."
        report.note(Problem("warning", text, check, examples=tuple(lines), is_news=True))
