"""A dry run: reads what a run would deliver, and counts it. Nothing is sent or saved."""

from collections import Counter
from dataclasses import replace

from metadata_assets.core.model.report import Report, log
from metadata_assets.core.model.results import RunReport, StepReport, Window
from metadata_assets.engine import steps
from metadata_assets.engine.changes.planning import would_send
from metadata_assets.engine.context import RunContext


def preview(run: RunContext, window: Window | None) -> RunReport:
    for warning in run.pipeline.warnings:
        log.warning("%s", warning)
    trial, reports = run.as_dry_run(), {}
    for step in steps.of_copy(run.pipeline.outline, by_day=bool(window)):
        if not step.stream:
            continue
        report, aspects, stale_urns = Report(), Counter[str](), list[str]()
        for records in would_send(trial, step.stream, window, report, stale_urns):
            aspects.update(record.aspect for record in records)
        for urn in stale_urns:
            report.warn(f"A run would remove {urn}")
        report.would_send = dict(aspects.most_common()) if step.stream.writes else None
        reports[step.name] = StepReport.of(step.kind, report)
    return replace(run.report_of("backfill" if window else "run", reports), dry_run=True)
