"""A dry run: reads what a run would deliver, and counts it. Nothing is sent or saved."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from metadata_assets.core.model.proposal import Batch
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import RunReport, StepReport, Window
from metadata_assets.engine import steps
from metadata_assets.engine.changes.planning import trial_inventory, would_send
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.guard import SOFT_DELETED, Guard
from metadata_assets.engine.delivery.ownership import is_mirror

TO_REMOVE = "num_stale_entities_to_remove"


def preview(run: RunContext, window: Window | None) -> RunReport:
    trial, reports = run.as_dry_run(), dict[str, StepReport]()
    copies = [it for it in steps.of_copy(run.pipeline.outline, by_day=bool(window)) if it.stream]
    with trial_inventory(run) as inventory:
        for step in copies:
            assert step.stream
            report = Report()
            for warning in () if reports else run.pipeline.warnings:
                report.warn(warning)
            guard = Guard(run.pipeline, inventory, report) if inventory else None
            batches = would_send(trial, step.stream, window, report, guard)
            counts = _count(batches, report, names_removals=not is_mirror(run.pipeline))
            report.would_send = counts if step.stream.writes else None
            if step is copies[-1]:
                run.fail_on_warnings(report, reports.values())
            reports[step.name] = StepReport.of(step.kind, report)
    return replace(run.report_of("backfill" if window else "run", reports), dry_run=True)


def _count(batches: Iterable[Batch], report: Report, *, names_removals: bool) -> dict[str, int]:
    aspects = Counter[str]()
    for batch in batches:
        if not (names_removals and batch.removals == "approved"):
            aspects.update(record.aspect for record in batch.records)
            continue
        for record in batch.records:
            aspect = "" if record.aspect == "status" else f"{record.aspect} of "
            report.warn(f"A run would remove {aspect}{record.urn}")
    if SOFT_DELETED in report.source:
        report.source[TO_REMOVE] = report.source.pop(SOFT_DELETED)
    return dict(aspects.most_common())
