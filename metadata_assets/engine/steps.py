"""The steps that a run can have."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Kind, Window
from metadata_assets.engine.changes import undo as undoing
from metadata_assets.engine.context import OWN_RECORDS, RunContext
from metadata_assets.engine.delivery import copy as copying
from metadata_assets.engine.verify.step import verify
from metadata_assets.recipe.outline import Outline
from metadata_assets.sources.base import Stream
from metadata_assets.state.changes import ChangingRun

VERIFICATION = "verification"


@dataclass(frozen=True)
class Step:
    """One piece of a run's work, with a report of its own."""

    name: str
    kind: Kind
    work: Callable[[RunContext, Window | None, Report], None]
    stream: Stream[Any] | None = None
    """The source's stream, if the step copies one."""
    by_day: bool = False
    """The step is part of a backfill, so its outcome is kept for each day."""


def of_copy(outline: Outline, *, by_day: bool) -> list[Step]:
    """Lists the steps of a whole run, or of a whole backfill."""
    steps = [copy(it, by_day=by_day) for it in outline.streams if it.windowed or not by_day]
    return [*steps, verification(by_day=by_day)] if steps and outline.verifies_after_run else steps


def copy(stream: Stream[Any], *, by_day: bool = False) -> Step:
    def work(run: RunContext, window: Window | None, report: Report) -> None:
        # Dagster made the step when it loaded the recipe, which may have changed since.
        copying.copy(run, run.pipeline.stream(stream.name), window if by_day else None, report)

    if by_day:
        return Step(f"{stream.name}_by_day", "backfill", work, stream, by_day)
    return Step(stream.name, "run", work, stream)


def held_removals(stream: Stream[Any]) -> Step:
    """Takes the place of the stream's copy, in a forced run beside `follow`."""

    def work(run: RunContext, window: Window | None, report: Report) -> None:
        copying.apply_held(run, run.pipeline.stream(stream.name), report)

    return Step(stream.name, "run", work, stream)


def verification(
    *, by_day: bool = False, exact: bool = False, repair: bool = False, force: bool = False
) -> Step:
    work = partial(verify, exact=exact, repair=repair, force=force)
    return Step(VERIFICATION, "repair" if repair else "verify", work, by_day=by_day)


def retry(stream: Stream[Any]) -> Step:
    name = f"{stream.name}_dead_letters"
    return Step(name, "retry", lambda run, _, report: copying.retry(run, stream, report))


def write(records: Iterable[Proposal]) -> Step:
    return Step(OWN_RECORDS.name, "run", lambda run, _, report: copying.write(run, records, report))


def undo(undone: ChangingRun) -> Step:
    return Step(undoing.UNDO, "undo", lambda run, _, report: undoing.undo(run, undone, report))
