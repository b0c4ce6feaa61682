"""What a run can do with one stream: copy it, retry its dead letters, or only read it."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Proposal, misuse
from metadata_assets.core.model.report import BY_DAY, Report
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import change_log, stale
from metadata_assets.engine.delivery.channel import Channel, open_channel
from metadata_assets.engine.delivery.concurrent_changes import resend_concurrent_changes
from metadata_assets.engine.delivery.incremental import Incremental, resumes, saves
from metadata_assets.engine.delivery.loose_records import valid_batches
from metadata_assets.engine.delivery.retry import retry_dead_letters
from metadata_assets.engine.delivery.selection import filters_of
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state import checkpoints, dead_letters
from metadata_assets.transformers import transform

OWN_RECORDS = Stream[Any](
    "own_records",
    "What a user's assets write.",
    read=lambda config, scan: iter(()),
    identity=lambda config: "a user's assets",
)


def step_name(stream: Stream[Any], windowed: bool) -> str:
    return f"{stream.name}_by_day" if windowed else stream.name


def copy(run: Run, stream: Stream[Any], window: Window | None = None) -> StepReport:
    """Deliver what is new in the stream, or all that lies in a window."""
    source = run.pipeline.recipe.source
    lock = None if window else run.hold_pipeline()

    def work(report: Report) -> None:
        scan = run.scan(report, stream, window)
        if stream is run.pipeline.streams[0]:
            source.plugin.preflight(source.config, scan)
        if run.brake:
            run.brake(run, window)
        if not stream.writes:
            for _ in stream.read(source.config, scan):
                pass
            return
        with open_channel(run, stream, scan) as channel:
            if stream.is_change_log:
                others = [it for it in run.pipeline.streams if not it.is_change_log]
                change_log.finish_pending_writes(run, report, others)
            else:
                change_log.note_start(channel)
            if lock:
                _copy_new(Incremental(channel, lock.confirm))
            elif window:
                _copy_window(channel, window)

    return run.step(step_name(stream, bool(window)), work, window)


def retry(run: Run, stream: Stream[Any]) -> StepReport:
    def work(report: Report) -> None:
        with (
            open_channel(run, stream, run.scan(report, stream)) as channel,
            resend_concurrent_changes(channel, "the dead letters"),
        ):
            retry_dead_letters(channel, everything=True)

    return run.step(f"{stream.name}_dead_letters", work)


def write(run: Run, proposals: Iterable[Proposal]) -> StepReport:
    """Deliver a user's own records."""

    def work(report: Report) -> None:
        with open_channel(run, OWN_RECORDS, run.scan(report)) as channel:
            parts = chunks(map(_well_made, proposals))
            channel.send(channel.transformed(b for part in parts for b in valid_batches(part)))
            retry_dead_letters(channel)

    return run.step(OWN_RECORDS.name, work)


def _well_made(record: Proposal) -> Proposal:
    if fault := misuse(record):
        raise UsageError(f"A record cannot be written. {fault}")
    return record


def _copy_new(incremental: Incremental) -> None:
    channel, save = incremental.channel, incremental.save
    with reading(channel.run.pipeline, channel.stream, incremental.scan) as batches:
        if channel.stream.is_full_listing and channel.config.stateful_ingestion.enabled:
            listed = stale.Listing()
            refused_before = channel.ledger.refused
            channel.send(stale.collect_entities(batches, listed), save)
            stale.remove_stale(channel, listed, refusals=channel.ledger.refused > refused_before)
        else:
            channel.send(batches, save)
    if not incremental.checkpoint.position and not channel.scan.current:
        # It read everything afresh, so what it could not parse before is mended or gone.
        with channel.run.store.transaction() as connection:
            dead_letters.drop_unreadable(connection, channel.route, except_run=channel.run.id)
    incremental.note_caught_up(channel.run.stop_time)
    incremental.finish()


def _copy_window(channel: Channel, window: Window) -> None:
    name = f"{window.start.isoformat()}/{window.end.isoformat()}"
    filters, report = filters_of(channel.run.pipeline), channel.scan.report
    with resend_concurrent_changes(channel, name) as checkpoint:
        if checkpoint.filters != filters:
            checkpoint.position, checkpoint.filters = None, filters

        def save(connection: sa.Connection, position: Json) -> None:
            if saves(channel.run.pipeline):
                checkpoint.position = position
                checkpoints.save(connection, channel.route, checkpoint, name)

        pipeline, from_start = channel.run.pipeline, not checkpoint.position
        scan = replace(channel.scan, position=checkpoint.position if resumes(pipeline) else None)
        with reading(pipeline, channel.stream, scan) as batches:
            channel.send(counted_by_day(batches, report), save)
        if not from_start:  # The earlier attempt's records are not in these counts.
            del report.source[BY_DAY]
        retry_dead_letters(channel)


def counted_by_day(batches: Iterable[Batch], report: Report) -> Iterator[Batch]:
    report.source.setdefault(BY_DAY, {})
    for batch in batches:
        report.count_day(batch.day, "records", len(batch.records) + len(batch.refused))
        yield batch


@contextmanager
def reading(
    pipeline: Pipeline, stream: Stream[Any], scan: SourceContext
) -> Iterator[Iterator[Batch]]:
    """The stream's batches, as the sink is to get them."""
    batches = stream.read(pipeline.recipe.source.config, scan)
    try:
        # An official source's process has run the first few.
        rest = pipeline.recipe.transformers[len(pipeline.connector.transformers) :]
        with closing(transform(rest, batches, scan)) as transformed:
            yield transformed
    finally:
        # An error's traceback would keep the source's threads and connections alive.
        if isinstance(batches, Generator):
            batches.close()
