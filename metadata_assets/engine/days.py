"""What a backfill did on each of its days, and which days are still at fault."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import msgspec

from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Key, Proposal, is_event
from metadata_assets.core.model.report import BY_DAY, Report, Severity
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.copy import counted_by_day, reading
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.engine.maintenance import failures_besides_dead_letters
from metadata_assets.engine.verify.kinds import FAULTS
from metadata_assets.sources.base import Stream
from metadata_assets.state import dead_letters, tables
from metadata_assets.state.notes import InMemoryNotes, StoredNotes
from metadata_assets.state.records import record_id

Counts = Mapping[str, Mapping[str, int]]
"""By day, its figures. A day with no records is left out."""

COMPLETE = "complete"
"""The check that fails whenever a step is incomplete, for whatever cause."""
PARSE_ERRORS = "parse_errors"
VERIFIED = "verified"

_NOTE = "metadata_assets/faulty_days"
_LOCK_SECONDS = 60
# The figures that tell on which days a check failed.
_EVIDENCE = {PARSE_ERRORS: ("unparsable",), VERIFIED: FAULTS}


class Fault(msgspec.Struct):
    """A check that fails until these days have been run again. Dead letters are not kept here."""

    step: str
    check: str
    severity: Severity
    message: str
    days: list[str]


def days_of(run: Run, window: Window | None, *, whole: bool) -> list[str]:
    """The partitions that the window covers wholly, or else in part. No window covers all."""
    first = run.pipeline.recipe.orchestration.history_start
    start, end = window or (_midnight(first), run.stop_time)
    start, end = max(start, _midnight(first)), min(end, run.stop_time)
    first = start.astimezone(UTC).date()
    days = [first + timedelta(n) for n in range((end - start).days + 2)]
    if whole:
        days = [it for it in days if start <= _midnight(it) <= end - timedelta(1)]
    return [it.isoformat() for it in days if _midnight(it) < end]


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def copy_counts(run: Run, stream: Stream[Any], window: Window, report: StepReport) -> Counts:
    """Each day's `records`, and how many are `dead_letters` or were `unparsable`.

    The copy counted them, unless it was resumed or left dead letters. The window is then read
    again, which spares every other copy from remembering each record's day.
    """
    if BY_DAY in report.source and not report.sink.get(DEAD_LETTERS):
        counts: Counts = report.source[BY_DAY]
        return counts
    letters = KeySet()
    for page in dead_letters.pages(run.store, run.route(stream).rows_of(tables.dead_letters)):
        letters.update(_name(letter.record) for letter in page)
    again = Report(quiet=True)
    with reading(run.pipeline, stream, run.scan(again, stream, window, InMemoryNotes())) as batches:
        for batch in counted_by_day(batches, again):
            records = [*batch.records, *(refusal.record for refusal in batch.refused)]
            again.count_day(batch.day, DEAD_LETTERS, sum(_name(it) in letters for it in records))
    return dict(again.source.get(BY_DAY, {}))


def _name(record: Proposal) -> Key:
    return record.urn, record_id(record) if is_event(record) else record.aspect


def faults_of(step: str, report: StepReport, counts: Counts, days: Collection[str]) -> list[Fault]:
    """A fault that cannot be traced to certain days is one of every day."""

    def days_with(figures: Iterable[str]) -> list[str]:
        found = [day for day in days if any(counts.get(day, {}).get(it) for it in figures)]
        return found or list(days)

    failed = {name: it for name, it in report.failed_checks.items() if name != DEAD_LETTERS}
    faults = [
        Fault(step, name, it.severity, it.message, days_with(_EVIDENCE.get(name, ())))
        for name, it in failed.items()
        if (name, it.severity) != (PARSE_ERRORS, "warning")  # They became dead letters.
    ]
    named = {it.message for it in failed.values()}
    if others := [it for it in failures_besides_dead_letters(report) if it not in named]:
        check = VERIFIED if VERIFIED in failed else COMPLETE
        faults.append(Fault(step, check, "failure", "\n".join(others), list(days)))
    return [fault for fault in faults if fault.days]


def open_faults(run: Run) -> list[Fault]:
    document = StoredNotes(run.store, run.pipeline.name).get(_NOTE)
    return msgspec.convert(document or [], list[Fault])


def replace_faults(run: Run, step: str, days: Collection[str], found: Iterable[Fault]) -> None:
    """Forget the step's faults on these days, and keep those that it has just found."""
    with run.store.lock(f"{run.pipeline.name} faulty days").held(_LOCK_SECONDS):
        faults, cleared = open_faults(run), set(days)
        for fault in faults:
            if fault.step == step:
                fault.days = [day for day in fault.days if day not in cleared]
        faults += [fault for fault in found if fault not in faults]
        kept = [fault for fault in faults if fault.days]
        StoredNotes(run.store, run.pipeline.name).put(_NOTE, msgspec.to_builtins(kept))


def failed_days(faults: Iterable[Fault]) -> list[str]:
    return sorted({day for fault in faults if fault.severity == "failure" for day in fault.days})


def listed(days: Collection[str], most: int = 5) -> str:
    more = f" and {len(days) - most:,} more" if len(days) > most else ""
    return ", ".join(sorted(days)[:most]) + more
