"""Once a day, clears what has expired from the state store, for retired pipelines too."""

from datetime import datetime, timedelta

from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import log
from metadata_assets.recipe.schema import Undo
from metadata_assets.state.inventory import forget_inventories
from metadata_assets.state.notes import KEEP_DAYS, Note, StoredNotes
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

_TIDIED_AT = Note("tidied at", datetime)
_INTERVAL = timedelta(days=1)
_REPORTS_LAST = timedelta(days=400)
_SUMMARIES_LAST = timedelta(days=90)


def tidy_if_due(store: StateStore, now: datetime) -> None:
    """A thing goes only if it had expired at the last tidying too.

    So a clock that is ahead for less than a day erases nothing.
    """
    notes = StoredNotes(store, "")  # No pipeline has this name.
    try:
        last = notes.read(_TIDIED_AT)
        if last and abs(now - last) < _INTERVAL:
            return
        notes.write(_TIDIED_AT, now)
        if last:
            for name in store.pipelines():
                _expire(PipelineState(store, name), min(now, last))
            store.compact()
    except Error as error:
        log.warning(f"What has expired stays for another day. {error}")


def _expire(state: PipelineState, now: datetime) -> None:
    runs = state.changes.runs()
    days = {target: _keep_days(state, target) for target in {run.target for run in runs}}
    for run in runs:
        if (kept := days[run.target]) and run.began < now - timedelta(days=kept):
            state.changes.forget(run.id)
    state.runs.forget_before(long_ago := now - _REPORTS_LAST)
    if not state.runs.has_run_since(long_ago):
        forget_inventories(state.store, state.pipeline, long_ago.timestamp())
    state.summaries.forget_before(now - _SUMMARIES_LAST)


def _keep_days(state: PipelineState, target: str) -> int | None:
    """Without a note, the last run's recipe tells, unless it has a variable there."""
    if noted := state.notes.read(KEEP_DAYS.of(target)):
        return noted
    recipe = next((run.recipe for run in state.runs.latest(1)), {})
    try:
        return Undo.model_validate(recipe.get("undo") or {}).keep_days
    except ValueError:
        return None
