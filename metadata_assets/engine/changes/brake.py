"""Stops a run that would change too much of what its pipeline wrote before."""

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import entity_key
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Window
from metadata_assets.engine.changes import text
from metadata_assets.engine.changes.plan import Plan
from metadata_assets.engine.changes.planning import plan_of_run
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.engine.delivery.channel import WRITTEN
from metadata_assets.engine.maintenance import last_runs
from metadata_assets.state import runs
from metadata_assets.state.notes import InMemoryNotes, StoredNotes

_PASSED = "last run that passed the brake"
_SOURCE_SIZE = "aspects at the source"


def check(run: Run, window: Window | None) -> None:
    """Call it before each step that writes. The first call plans the whole run."""
    limit = run.pipeline.recipe.orchestration.max_change_percent
    notes = StoredNotes(run.store, run.pipeline.name)
    if limit is None or (passed := notes.get(_PASSED)) == run.id:
        return
    if passed is None:
        is_first = not _has_written(run)
        # Noted for good, since runs that the brake stops push older reports out of the store.
        notes.put(_PASSED, run.id if is_first else "")
        if is_first:
            return
    with plan_of_run(run, window) as plan:
        totals, hidden = plan.totals, _hidden_by_soft_deletion(plan)
        affected = totals["changed"] + totals["removed"] + hidden
        written = max(affected + totals["unchanged"], notes.get(_SOURCE_SIZE) or 0)
        # An incremental run sends only what changed, so its plan does not show the whole.
        if 100 * affected > limit * written and (size := _source_size(run)):
            written = max(affected + totals["unchanged"], size - totals["created"])
            notes.put(_SOURCE_SIZE, written)
        if 100 * affected > limit * written:
            raise PermanentError(_refusal(plan, affected, written, limit))
    notes.put(_PASSED, run.id)


def _has_written(run: Run) -> bool:
    reports = (step for past in last_runs(run, runs.KEPT_STEPS) for step in past.steps.values())
    return any(WRITTEN in it.sink and (it.sink[WRITTEN] or not it.error) for it in reports)


def _hidden_by_soft_deletion(plan: Plan) -> int:
    """The other aspects of the entities whose status would remove them."""
    parts = chunks(item.urn for item in plan.items() if item.is_soft_deletion)
    keys = (key for urns in parts for key, _ in plan.target.sizes(urns))
    return sum(key[1] != "status" and key != entity_key(key[0]) for key in keys)


def _source_size(run: Run) -> int:
    """How many aspects a first copy would send. 0 for a source that sends them all on each run."""
    trial = run.as_dry_run()
    for stream in run.pipeline.streams:
        if stream.queries and stream.queries.has_current_values and not stream.is_change_log:
            scan = trial.scan(Report(quiet=True), stream, notes=InMemoryNotes())
            with steps.reading(run.pipeline, stream, scan) as batches:
                return sum(not it.is_key_aspect for batch in batches for it in batch.records)
    return 0


def _refusal(plan: Plan, affected: int, written: int, limit: float) -> str:
    opening = (
        f"Nothing was written. This run would change or remove {affected:,} of {written:,} "
        f"aspects, which is more than `orchestration.max_change_percent` ({limit:g}). To go ahead "
        "once, use `run --force`, or add the tag `metadata_assets/force: true` in the launchpad."
    )
    sections = (text.danger_lines(plan), text.count_lines(plan), text.example_lines(plan))
    return "\n\n".join(filter(None, [opening, *map("\n".join, sections), text.conclusion(plan)]))
