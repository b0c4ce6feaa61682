"""How each pipeline is doing, from the state store alone. No source or target is asked."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from metadata_assets.core import cron
from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import REMOVALS
from metadata_assets.core.model.results import Outcome, RunReport
from metadata_assets.engine import days
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.guard import held_removals
from metadata_assets.engine.delivery.ownership import keeps_inventory
from metadata_assets.recipe.files import recipe_files
from metadata_assets.recipe.loader import load
from metadata_assets.state.inventory import WAITING
from metadata_assets.state.notes import HELD_REPAIR, LAST_PROOF, LAST_RUN_OF_FOLLOW, Proof
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore


class Status(msgspec.Struct, kw_only=True):
    """How one pipeline is doing. The fields are the keys of `status --json`."""

    pipeline: str
    recipe: str
    outcome: Outcome | Literal["never run", "broken"]
    """The outcome of the last run that has ended. Backfills and verifications do not count."""
    last_run: datetime | None = None
    running: bool = False
    lag_seconds: int | None = None
    """How long ago the last run began that read everything, for the stream furthest behind."""
    dead_letters: int = 0
    removals_held: int = 0
    failed_days: list[str] = []
    """Days of backfills that had unparsable or unverified records."""
    last_proof: Proof | None = None
    next_run: datetime | None = None
    """When the recipe's schedule is next due."""
    attention: list[str] = []
    """Why it needs attention, if it does."""


def statuses(paths: Sequence[Path]) -> list[Status]:
    """Looks at these recipes and folders of recipes, or else at the default ones."""
    files, found = recipe_files(paths), list[Status]()
    with StateStore() as store:
        for file in files:
            try:
                pipeline = load(file)
                status = _status(RunContext(pipeline, PipelineState(store, pipeline.name)))
            except Error as error:
                reasons = str(error).splitlines()
                status = Status(
                    pipeline=file.stem, recipe=str(file), outcome="broken", attention=reasons
                )
            found.append(status)
    return found


def _status(run: RunContext) -> Status:
    pipeline, now = run.pipeline, datetime.now(UTC)
    running = run.state.is_running
    reports = run.state.runs.latest(2, [stream.name for stream in pipeline.streams])
    if running and reports and reports[0].outcome == "unfinished":
        reports = reports[1:]
    last = reports[0] if reports else None
    schedule, caught_up = pipeline.recipe.orchestration.schedule, _caught_up_to(run, last)
    status = Status(
        pipeline=pipeline.name,
        recipe=str(pipeline.path),
        outcome=last.outcome if last else "never run",
        last_run=last.stop_time if last else None,
        running=running,
        lag_seconds=round((now - caught_up).total_seconds()) if caught_up else None,
        dead_letters=run.dead_letters().count(),
        failed_days=days.failed_days(days.open_faults(run)),
        last_proof=run.state.notes.read(LAST_PROOF),
        next_run=cron.next_tick(schedule, now) if schedule else None,
    )
    status.attention += _faults_of(last) if last else []
    if status.dead_letters:
        status.attention.append(f"Dead letters: {status.dead_letters:,}.")
    inventory = run.state.inventory(pipeline.target.identity)
    if keeps_inventory(pipeline) and (held := held_removals(inventory)):
        status.removals_held = inventory.count(*WAITING)
        status.attention.append(f"{held} `run --force` applies them.")
    if repair := run.state.notes.read(HELD_REPAIR):
        status.removals_held = status.removals_held or repair.aspects
        status.attention.append(
            f"A repair holds the deletion of {repair.aspects:,} aspects. {repair.reason} "
            "`verify --exact --repair --force` applies it."
        )
    if status.failed_days:
        status.attention.append(f"Backfill these days again: {days.listed(status.failed_days)}.")
    if status.last_proof and not status.last_proof.passed:
        status.attention.append(f"The last verification failed. {status.last_proof.summary}")
    if schedule and caught_up and now - caught_up > cron.age_after_missing(schedule, 1):
        status.attention.append("It is further behind than its schedule allows.")
    # After a failed run it may only be pausing, and that run has been named.
    idle = not (running or schedule) and status.outcome != "failed"
    if last and idle and run.state.notes.read(LAST_RUN_OF_FOLLOW) == last.run_id:
        status.attention.append("`follow` has stopped, and nothing has run since.")
    if schedule and not last and not running:
        status.attention.append("It has a schedule, and has never run.")
    return status


def _caught_up_to(run: RunContext, last: RunReport | None) -> datetime | None:
    times = filter(None, (run.checkpoint(stream).caught_up_to for stream in run.pipeline.streams))
    # A pipeline that keeps no checkpoint reads everything in each run.
    return min(times, default=last.stop_time if last and last.outcome == "succeeded" else None)


def _faults_of(last: RunReport) -> list[str]:
    """Dead letters and held removals are left out: they are counted as they are now."""
    faults = []
    for name, step in last.steps.items():
        if step.outcome == "unfinished":
            faults.append(f"{name} was killed.")
        elif step.error:
            faults.append(f"{name} failed: {step.error.message.splitlines()[0]}")
        elif others := [it for it in step.failures_besides_dead_letters if it.check != REMOVALS]:
            faults.append(f"{name} was incomplete: {others[0].text.splitlines()[0]}")
    return faults
