"""Which days of backfills are still at fault."""

from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, time

from metadata_assets.core.model.report import COMPLETE, DEAD_LETTERS, PARSE_ERRORS, VERIFIED
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.steps import Step
from metadata_assets.engine.verify.kinds import FAULTS
from metadata_assets.state.notes import FAULTY_DAYS, Fault

DAILY_VERIFICATION = "verification_by_day"

_LOCK_SECONDS = 60
# The figures that tell on which days a check failed.
_EVIDENCE = {PARSE_ERRORS: ("unparsable",), VERIFIED: FAULTS}


def note_outcome(run: RunContext, step: Step, window: Window | None, report: StepReport) -> None:
    """Keeps the faults that a backfill's step found. A verification that passes clears its days."""
    name = DAILY_VERIFICATION if report.verifies else step.name
    if step.by_day:
        faults = _faults_of(name, report, _days_of(run, window, only_full_days=False))
        replace_faults(run, name, _days_of(run, window, only_full_days=True), faults)
    elif report.verifies and not report.failures:
        replace_faults(run, name, _days_of(run, window, only_full_days=True), ())


def _days_of(run: RunContext, window: Window | None, *, only_full_days: bool) -> list[str]:
    """Lists the partitions that the window covers. No window covers them all."""
    first = _midnight(run.pipeline.recipe.orchestration.history_start)
    start, end = window or (first, run.stop_time)
    return Window(max(start, first), min(end, run.stop_time)).days(only_full=only_full_days)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _faults_of(step: str, report: StepReport, days: Collection[str]) -> list[Fault]:
    """A fault that cannot be traced to certain days is one of every day."""

    def days_with(figures: Iterable[str]) -> list[str]:
        found = [day for day in days if any(map(report.by_day.get(day, {}).get, figures))]
        return found or list(days)

    failed = report.failed_checks
    faults = [
        Fault(step, check, problem.severity, problem.message, days_with(_EVIDENCE.get(check, ())))
        for check, problem in failed.items()
        # Unparsable records that only warn have become dead letters.
        if check != DEAD_LETTERS and (check, problem.severity) != (PARSE_ERRORS, "warning")
    ]
    others = [
        it.message for it in report.failures_besides_dead_letters if it not in failed.values()
    ]
    if others:
        check = VERIFIED if VERIFIED in failed else COMPLETE
        faults.append(Fault(step, check, "failure", "\n".join(others), list(days)))
    return [fault for fault in faults if fault.days]


def open_faults(run: RunContext) -> list[Fault]:
    return run.state.notes.read(FAULTY_DAYS) or []


def replace_faults(
    run: RunContext, step: str, days: Collection[str], found: Iterable[Fault]
) -> None:
    """Forgets the step's faults on these days, and keeps those that it has just found."""
    with run.state.lock("faulty days").held(_LOCK_SECONDS):
        faults, cleared = open_faults(run), set(days)
        for fault in faults:
            if fault.step == step:
                fault.days = [day for day in fault.days if day not in cleared]
        faults += [fault for fault in found if fault not in faults]
        run.state.notes.write(FAULTY_DAYS, [fault for fault in faults if fault.days])


def failed_days(faults: Iterable[Fault]) -> list[str]:
    return sorted({day for fault in faults if fault.severity == "failure" for day in fault.days})


def listed(days: Collection[str], most: int = 5) -> str:
    more = f" and {len(days) - most:,} more" if len(days) > most else ""
    return ", ".join(sorted(days)[:most]) + more
