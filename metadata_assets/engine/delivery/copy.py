"""What a step can do with one stream: copy it, retry its dead letters, or only read it."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Batch, Proposal, is_event, misuse
from metadata_assets.core.model.report import DEAD_LETTERS, Report
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import OWN_RECORDS, RunContext
from metadata_assets.engine.delivery import letters, log_order, ownership, shrinking
from metadata_assets.engine.delivery.channel import Channel, open_channel, valid_batches
from metadata_assets.engine.delivery.concurrent_changes import resend_concurrent_changes
from metadata_assets.engine.delivery.incremental import Incremental
from metadata_assets.engine.delivery.preview import previewed
from metadata_assets.engine.delivery.removal import Removals, last_stream
from metadata_assets.engine.delivery.selection import filters_of, resumes, saves
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state.records import IdRange, key_id, record_id
from metadata_assets.transformers import transform


def copy(run: RunContext, stream: Stream[Any], window: Window | None, report: Report) -> None:
    """Delivers what is new in the stream, or all that lies in a window."""
    source = run.source(report, stream, window)
    if not stream.writes:
        for _ in stream.read(run.pipeline.recipe.source.config, source):
            pass
        return
    with open_channel(run, stream, source) as channel:
        if stream.is_change_log:
            others = [other for other in run.pipeline.streams if not other.is_change_log]
            log_order.finish_pending_writes(run, report, others)
        else:
            log_order.save_start(channel)
        if window:
            _copy_window(channel, window)
        else:
            _copy_new(channel)


def retry(run: RunContext, stream: Stream[Any], report: Report) -> None:
    if not any(other.by_key or other.windowed for other in run.pipeline.streams):
        run.hold_pipeline()  # Such a source cannot tell what another run has written meanwhile.
    with open_channel(run, stream, run.source(report, stream)) as channel:
        with resend_concurrent_changes(channel, "the dead letters"):
            letters.retry_all(channel)
        letters.report_left(channel.ledger.letters, report)


def write(run: RunContext, proposals: Iterable[Proposal], report: Report) -> None:
    """Delivers a user's own records."""
    with open_channel(run, OWN_RECORDS, run.source(report, OWN_RECORDS)) as channel:
        parts = chunks(map(_well_made, proposals))
        channel.send(channel.transformed(batch for part in parts for batch in valid_batches(part)))
        letters.retry_due(channel)
        letters.report_left(channel.ledger.letters, report)


def _well_made(record: Proposal) -> Proposal:
    if fault := misuse(record):
        raise UsageError(f"A record cannot be written. {fault}")
    return record


def _copy_new(channel: Channel) -> None:
    run, stream, incremental = channel.run, channel.stream, Incremental(channel)
    with reading(run.pipeline, stream, incremental.source) as batches:
        listed = shrinking.watched(run, stream, batches, channel.report)
        channel.send(with_removals(incremental, listed), incremental.save)
    if run.pipeline.options.preview:
        letters.report_left(channel.ledger.letters, channel.report)
        return
    if not incremental.checkpoint.position and not channel.source.by_key:
        # It read everything afresh, so what it could not parse before is mended or gone.
        mended = channel.ledger.letters.unreadable(except_run=run.id)
        # A connector may read only a window of time, which moves on.
        (mended.transformed() if run.pipeline.connector.source else mended).drop()
    incremental.note_caught_up(run.stop_time)
    incremental.finish()


def with_removals(incremental: Incremental, batches: Iterable[Batch]) -> Iterable[Batch]:
    channel, refused_before = incremental.channel, incremental.channel.ledger.refused
    if not channel.guard:
        return batches
    removals = Removals(channel.run, channel.stream, incremental.source, channel.guard)
    return removals.after(batches, lambda: channel.ledger.refused > refused_before)


def apply_held(run: RunContext, stream: Stream[Any], report: Report) -> None:
    """Applies a mirror's held removals beside `follow`, which does the rest of a run's work."""
    if stream != last_stream(run.pipeline):
        return
    with open_channel(run, stream, run.source(report, stream)) as channel:
        assert channel.guard
        with resend_concurrent_changes(channel, "the held removals"):
            channel.send(Removals(run, stream, channel.source, channel.guard).release())
        letters.report_left(channel.ledger.letters, report)


def _copy_window(channel: Channel, window: Window) -> None:
    run, stream, report = channel.run, channel.stream, channel.report
    name, filters = f"{window.start.isoformat()}/{window.end.isoformat()}", filters_of(run.pipeline)
    with resend_concurrent_changes(channel, name) as checkpoint:
        if checkpoint.filters != filters:
            checkpoint.position, checkpoint.filters = None, filters

        def save(position: Json) -> None:
            if saves(run.pipeline):
                checkpoint.position = position
                run.checkpoints(stream).save(checkpoint, name)

        start = checkpoint.position if resumes(run.pipeline) else None
        with reading(run.pipeline, stream, replace(channel.source, position=start)) as batches:
            channel.send(_counted_by_day(batches, report), save)
        was_refused = bool(channel.ledger.refused)
        letters.retry_due(channel)
    channel.ledger.letters.forget_days(window.days(only_full=True))
    if start or (was_refused and channel.ledger.letters.count()):
        _count_days_again(channel, window)
    own = channel.ledger.letters.of_backfill(run.id, window.days() if start or was_refused else ())
    for day, count in own.count_by_day().items():
        report.count_day(day, DEAD_LETTERS, count)
    letters.report_left(own, report)


def _count_days_again(channel: Channel, window: Window) -> None:
    """Reads the window again, to count a resumed one whole and to find its dead letters' days.

    That spares every other backfill from remembering each record's day.
    """
    run, stream, again, with_letter = channel.run, channel.stream, Report(quiet=True), KeySet()
    for record in channel.ledger.letters.without_values():
        with_letter.update([record.key, (record.urn, "")])
    # What a transformer makes at the end has no day, and counts for its entity's last one.
    last_day: dict[str, str] = {}
    with reading(run.pipeline, stream, run.as_dry_run().source(again, stream, window)) as batches:
        for batch in _counted_by_day(batches, again):
            records = [*batch.records, *(refusal.record for refusal in batch.refused)]
            ids = defaultdict[str, list[IdRange]](list)
            for record in records:
                if batch.day and (record.urn, "") in with_letter:
                    last_day[record.urn] = batch.day
                if record.key in with_letter:
                    name = record_id(record) if is_event(record) else key_id(record)
                    day = last_day.get(record.urn) or window.days()[-1]
                    ids[day].append(IdRange.starting_with(name))
            for day, ranges in ids.items():
                channel.ledger.letters.assign_day(day, ranges)
    channel.report.by_day = again.by_day


def _counted_by_day(batches: Iterable[Batch], report: Report) -> Iterator[Batch]:
    for batch in batches:
        report.count_day(batch.day, "records", len(batch.records) + len(batch.refused))
        yield batch


@contextmanager
def reading(
    pipeline: Pipeline, stream: Stream[Any], source: SourceContext
) -> Iterator[Iterator[Batch]]:
    """Reads the stream's batches, as the sink is to get them."""
    source = replace(source, is_guarded=ownership.keeps_inventory(pipeline))
    batches = stream.read(pipeline.recipe.source.config, source)
    try:
        # An official source's process has run the first few.
        rest = pipeline.recipe.transformers[len(pipeline.connector.transformers) :]
        with closing(transform(rest, previewed(pipeline, stream, batches), source)) as transformed:
            yield transformed
    finally:
        # An error's traceback would keep the source's threads and connections alive.
        if isinstance(batches, Generator):
            batches.close()
