"""A dry run: reads what a run would deliver, and counts it. Nothing is sent or saved."""

from collections import Counter
from dataclasses import replace

from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import RunReport, StepReport, Window
from metadata_assets.engine import steps
from metadata_assets.engine.changes.planning import trial_guard, would_send
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.guard import SOFT_DELETED
from metadata_assets.engine.delivery.ownership import is_mirror

TO_REMOVE = "num_stale_entities_to_remove"


def preview(run: RunContext, window: Window | None) -> RunReport:
    trial, reports = run.as_dry_run(), dict[str, StepReport]()
    copies = [it for it in steps.of_copy(run.pipeline.outline, by_day=bool(window)) if it.stream]
    for step in copies:
        assert step.stream
        report, aspects = Report(), Counter[str]()
        for warning in () if reports else run.pipeline.warnings:
            report.warn(warning)
        with trial_guard(run, report) as guard:
            for batch in would_send(trial, step.stream, window, report, guard):
                if batch.removals != "approved" or is_mirror(run.pipeline):
                    aspects.update(record.aspect for record in batch.records)
                    continue
                for record in batch.records:
                    aspect = "" if record.aspect == "status" else f"{record.aspect} of "
                    report.warn(f"A run would remove {aspect}{record.urn}")
        if SOFT_DELETED in report.source:
            report.source[TO_REMOVE] = report.source.pop(SOFT_DELETED)
        report.would_send = dict(aspects.most_common()) if step.stream.writes else None
        if step is copies[-1]:
            run.fail_on_warnings(report, reports.values())
        reports[step.name] = StepReport.of(step.kind, report)
    return replace(run.report_of("backfill" if window else "run", reports), dry_run=True)
