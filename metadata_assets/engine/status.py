"""The health of each recipe, in the form that `status` shows."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec

from metadata_assets.core import cron
from metadata_assets.core.errors import Error
from metadata_assets.core.model.results import Outcome
from metadata_assets.engine import notify
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.health import Concern, health, schedules_before
from metadata_assets.engine.last_start import where_it_ran
from metadata_assets.engine.verify.step import can_be_verified
from metadata_assets.recipe.files import default_recipe_paths
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.loader import Pipeline, load
from metadata_assets.recipe.members import refuse_namesakes, selected
from metadata_assets.state.notes import Proof
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore


class Status(msgspec.Struct, kw_only=True):
    """How one pipeline is doing. The fields are the keys of `status --json`."""

    pipeline: str
    recipe: str
    outcome: Outcome | Literal["never run", "broken"]
    """The worst outcome among the streams' last runs. Backfills and verifications do not count."""
    last_run: datetime | None = None
    running: bool = False
    lag_seconds: int | None = None
    """How long ago the last run began that read everything, for the stream furthest behind."""
    dead_letters: int = 0
    removals_held: int = 0
    failed_days: list[str] = []
    """Days of backfills that had unparsable or unverified records."""
    verifiable: bool = False
    last_proof: Proof | None = None
    next_run: datetime | None = None
    """When the recipe's schedule is next due."""
    concerns: list[Concern] = []
    attention: list[str] = []
    """The cause of each concern."""


def statuses(
    paths: Sequence[Path], select: Sequence[str] = (), *, notifies: bool = False
) -> list[Status]:
    """Looks at these recipes and folders of recipes, or else at the default ones.

    With `notifies`, it also tells each one's recipients what they do not know yet.
    """
    if notifies:  # First, since one wrong entry or an outage of the store ends the rest.
        lenient = Finder(lenient=True)
        watched = selected(lenient.listing(paths).members, select)
        notify.watch(lenient, watched, "status", owns_process=True)
    finder, found = Finder(), list[Status]()
    for path in paths or default_recipe_paths():
        refuse_namesakes(finder.in_order(finder.listing([path]).members))
    members = selected(finder.listing(paths).members, select)
    with StateStore() as store:
        for member in members:
            after = schedules_before(finder, member)
            try:
                status = _status(load(member), store, after)
            except Error as error:
                advice = "Mend it. `metadata-assets check` tries a recipe."
                status = Status(pipeline=member.name, recipe=str(member.path), outcome="broken")
                status.concerns = [Concern("broken", it, advice) for it in str(error).splitlines()]
            status.attention = [concern.cause for concern in status.concerns]
            found.append(status)
    return found


def _status(pipeline: Pipeline, store: StateStore, after: Sequence[str]) -> Status:
    state, now = PipelineState(store, pipeline.name, pipeline.scope), datetime.now(UTC)
    with where_it_ran(RunContext(pipeline, state)) as run:
        found = health(run, now, after)
    schedule, zone = pipeline.recipe.orchestration.schedule, pipeline.recipe.orchestration.timezone
    next_run = schedule and cron.next_tick(schedule, now.astimezone(ZoneInfo(zone)))
    return Status(
        pipeline=pipeline.name,
        recipe=str(pipeline.path),
        outcome=found.outcome or "never run",
        last_run=found.last_run,
        running=found.running,
        lag_seconds=None if found.lag is None else round(found.lag.total_seconds()),
        dead_letters=found.dead_letters,
        removals_held=found.removals_held,
        failed_days=found.failed_days,
        verifiable=can_be_verified(pipeline),
        last_proof=found.last_proof,
        next_run=next_run.astimezone(UTC) if next_run else None,
        concerns=found.concerns,
    )
