"""A dry run: reads what a run would deliver, and counts it. Nothing is sent or saved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report, log
from metadata_assets.core.model.results import RunReport, StepReport, Window
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.engine.delivery import stale
from metadata_assets.engine.delivery.incremental import resumes
from metadata_assets.engine.delivery.progress import Meter
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state import checkpoints
from metadata_assets.state.notes import InMemoryNotes, StoredNotes
from metadata_assets.state.store import StateStore


def preview(pipeline: Pipeline, window: Window | None) -> RunReport:
    for warning in pipeline.warnings:
        log.warning("%s", warning)
    reports = {}
    with StateStore() as store, Run(pipeline, store, dry_run=True) as run:
        notes = InMemoryNotes(StoredNotes(store, pipeline.name))
        for stream in pipeline.streams:
            if stream.windowed or not window:
                report = _count(run, stream, run.scan(Report(), stream, window, notes))
                reports[steps.step_name(stream, bool(window))] = StepReport.of(report)
    return run.report_of(reports)


def _count(run: Run, stream: Stream[Any], scan: SourceContext) -> Report:
    aspects, stale_urns = Counter[str](), list[str]()
    for records in would_send(run, stream, scan, stale_urns):
        aspects.update(record.aspect for record in records)
    for urn in stale_urns:
        scan.report.warn(f"A run would remove {urn}")
    if stream.writes:
        scan.report.sink["records_not_sent"] = aspects.total()
        scan.report.sink["records_by_aspect"] = dict(aspects.most_common())
    return scan.report


def would_send(
    run: Run, stream: Stream[Any], scan: SourceContext, stale_urns: list[str]
) -> Iterator[Sequence[Proposal]]:
    """The records of the stream's next step. `stale_urns` then gains what it would remove."""
    if resumes(run.pipeline, stream) and not scan.window:
        with run.store.transaction() as connection:
            checkpoint = checkpoints.load(connection, run.route(stream))
        scan = replace(scan, position=checkpoint.position if checkpoint else None)
    count, listed, meter = 0, stale.Listing(), Meter(stream.name)
    removes = (
        stream.is_full_listing and run.pipeline.recipe.source.config.stateful_ingestion.enabled
    )
    with steps.reading(run.pipeline, stream, scan) as batches:
        for batch in stale.collect_entities(batches, listed) if removes else batches:
            yield batch.records
            for record, reason in batch.refused:
                scan.report.fail(f"{record.aspect} of {record.urn}: {reason}")
            meter.update(count := count + len(batch.records), batch.progress)
    if removes:
        stale_urns += stale.preview(run, run.route(stream), scan.report, listed)
