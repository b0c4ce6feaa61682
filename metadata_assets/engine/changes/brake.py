"""Stops a run that would change too much of what its pipeline sends and the target has."""

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import entity_key
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import Window
from metadata_assets.engine.changes import text
from metadata_assets.engine.changes.plan import Plan
from metadata_assets.engine.changes.planning import plans_of_run
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.copy import reading
from metadata_assets.state.notes import LAST_RUN_PAST_BRAKE, SOURCE_SIZE


def check(run: RunContext, window: Window | None) -> None:
    """Raises if the run would change too much. The first call in a run plans all of it."""
    limit = run.pipeline.recipe.orchestration.max_change_percent
    notes = run.state.notes
    if limit is None or notes.read(LAST_RUN_PAST_BRAKE) == run.id:
        return
    with plans_of_run(run, window) as plans:
        for plan in plans:
            _refuse_if_too_much(run, plan, limit)
    notes.write(LAST_RUN_PAST_BRAKE, run.id)


def _refuse_if_too_much(run: RunContext, plan: Plan, limit: float) -> None:
    totals, notes = plan.totals, run.state.notes
    affected = totals["changed"] + totals["removed"] + _hidden_by_soft_deletion(plan)
    written = max(affected + totals["unchanged"], notes.read(SOURCE_SIZE) or 0)
    # An incremental run sends only what changed, so its plan does not show the whole.
    if 100 * affected > limit * written and (size := _source_size(run)):
        written = max(affected + totals["unchanged"], size - totals["created"])
        notes.write(SOURCE_SIZE, written)
    if 100 * affected > limit * written:
        raise PermanentError(_refusal(plan, affected, written, limit))


def _hidden_by_soft_deletion(plan: Plan) -> int:
    """Counts the other aspects of the entities whose status would remove them."""
    parts = chunks(item.urn for item in plan.items() if item.is_soft_deletion)
    keys = (key for urns in parts for key, _ in plan.target.sizes(urns))
    return sum(key[1] != "status" and key != entity_key(key[0]) for key in keys)


def _source_size(run: RunContext) -> int:
    """Counts the aspects of a first copy, or gives 0 if the source sends them all in each run."""
    for stream in run.pipeline.streams:
        if stream.by_key and not stream.is_change_log:
            source = run.as_dry_run().source(Report(quiet=True), stream)
            with reading(run.pipeline, stream, source) as batches:
                return sum(not it.is_key_aspect for batch in batches for it in batch.records)
    return 0


def _refusal(plan: Plan, affected: int, written: int, limit: float) -> str:
    opening = (
        f"Nothing was written. This run would change or remove {affected:,} of {written:,} "
        f"aspects, which is more than `orchestration.max_change_percent` ({limit:g}). To go ahead "
        "once, use `run --force`, the tag `metadata_assets/force: true` in Dagster's launchpad, or "
        "`force` in Airflow."
    )
    sections = (text.danger_lines(plan), text.count_lines(plan), text.example_lines(plan))
    return "\n\n".join(filter(None, [opening, *map("\n".join, sections), text.conclusion(plan)]))
