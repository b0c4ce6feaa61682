"""The `timeseries_history` stream: every timeseries value, read through the source's API.

The server's scroll skips values where a page ends among equal times, so its cursor is not used.
Instead, a span of time is split until its values fit in one answer.
"""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

import msgspec
from msgspec.structs import replace

from metadata_assets.clients.gms import reads, timeseries
from metadata_assets.clients.gms.reads import Forbidden
from metadata_assets.clients.gms.timeseries import Page
from metadata_assets.clients.http import AnswerTooLarge, Http
from metadata_assets.clients.readers import InstanceReader
from metadata_assets.core.errors import ServerFault
from metadata_assets.core.model.aspects import TIMESERIES_OF, Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub import rules
from metadata_assets.sources.datahub.by_key import open_source
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.timeseries import ORPHANED

INGESTED = "num_timeseries_history_values"
# A day's usage is stamped with the day's start, and written a day or two later.
_OVERLAP_MILLIS = timedelta(days=3) // timedelta(milliseconds=1)

_Kind = tuple[str, str]
"""An entity type and one of its timeseries aspects."""


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far one pass over the source's timeseries values has come."""

    server: str
    start: int
    end: int
    """The times of this pass, in milliseconds. Both are included."""
    done: tuple[_Kind, ...] = ()
    reading: _Kind | None = None
    reached: int = 0
    """The next time to read of that kind."""
    after: str | None = None
    """Set once that kind is read entity by entity: the last one read, or "" for none."""
    complete: bool = False

    def position(self) -> Json:
        position: Json = msgspec.to_builtins(self)
        return position


class _TooManyAtOneTime(Exception):
    """One answer cannot hold the values that share a time."""


def read(config: DataHubConfig, context: SourceContext) -> Iterator[Batch]:
    assert context.datahub_api
    server, now = context.datahub_api.identity, round(context.stop_time.timestamp() * 1000)
    context.report.source.start(INGESTED, ORPHANED)
    progress = msgspec.convert(context.position, Progress) if context.position else None
    if not progress or progress.server != server:
        progress = Progress(server, 0, now)
    elif progress.complete and config.kafka_connection:
        return  # Later values come from the topic.
    elif progress.complete:
        progress = Progress(server, max(0, progress.end - _OVERLAP_MILLIS), now)
    with Http(context.datahub_api.http_endpoint()) as http, open_source(config, context) as stored:
        assert stored
        yield from _HistoryScan(config, context, http, stored, progress).batches()


class _HistoryScan:
    def __init__(
        self,
        config: DataHubConfig,
        context: SourceContext,
        http: Http,
        stored: InstanceReader,
        progress: Progress,
    ) -> None:
        self.config, self.report, self.http = config, context.report, http
        self.stored, self.progress = stored, progress
        self.filters = rules.Filters(config, stored.current)
        self.report.source["skipped"] = self.filters.skipped

    def batches(self) -> Iterator[Batch]:
        kinds = [
            (entity_type, aspect)
            for entity_type, aspects in TIMESERIES_OF.items()
            for aspect in aspects
            if aspect not in self.config.exclude_aspects
        ]
        # The one that was interrupted goes first, since its progress is kept only until another's.
        for kind in sorted(kinds, key=lambda kind: kind != self.progress.reading):
            if kind in self.progress.done:
                continue
            if kind != self.progress.reading:
                start = self.progress.start
                self.progress = replace(self.progress, reading=kind, reached=start, after=None)
            failures = len(self.report.failures)
            if self._may_have_values(kind):
                yield from self._of_all_entities(kind)
                yield from self._entity_by_entity(kind)
            # With an entity that could not be read, the next run reads this kind again.
            done = (kind,) if len(self.report.failures) == failures else ()
            yield self._batch([], done=self.progress.done + done, reading=None, after=None)
        if set(kinds) <= set(self.progress.done):
            yield self._batch([], done=(), reached=0, complete=True)

    def _may_have_values(self, kind: _Kind) -> bool:
        """A server that has the type and lacks the aspect would answer with a bare 500."""
        entity_type, aspect = kind
        try:
            urns = next(reads.urn_pages(self.http, entity_type, 2), None)
            return urns is not None and not reads.lacks_aspect(self.http, (urns[0], aspect))
        except (Forbidden, ServerFault, AnswerTooLarge):  # That entity must not decide for all.
            return True

    def _of_all_entities(self, kind: _Kind) -> Iterator[Batch]:
        if self.progress.after is not None:
            return
        read_page = partial(timeseries.of_type, self.http, *kind)
        try:
            for end, values in _oldest_first(read_page, self.progress.reached, self.progress.end):
                yield self._batch(self._of_existing_entities(values), reached=end + 1)
        except (_TooManyAtOneTime, Forbidden, ServerFault):
            # One forbidden entity fails a whole answer, and so does one time that fits 32 bits.
            yield self._batch([], after="")

    def _entity_by_entity(self, kind: _Kind) -> Iterator[Batch]:
        if self.progress.after is None:
            return
        (entity_type, aspect), failed = kind, False
        try:
            for page in reads.urn_pages_after(self.http, entity_type, self.progress.after):
                for urn in filter(self.config.urn_pattern.admits, page):
                    try:
                        yield from map(self._batch, self._of_entity((urn, aspect)))
                    except Forbidden as error:
                        self.report.fail(f"The {aspect} values of {urn} cannot be read: {error}")
                        failed = True
                    if not failed:
                        yield self._batch([], after=urn)
        except Forbidden as error:
            self.report.fail(f"The {aspect} values cannot be read: {error}")

    def _of_entity(self, key: Key) -> Iterator[list[Proposal]]:
        start, end = self.progress.reached, self.progress.end
        read_page = partial(timeseries.of_entity, self.http, key)
        while start <= end:
            try:
                for reached, values in _oldest_first(read_page, start, end):
                    start = reached + 1
                    yield values
            except _TooManyAtOneTime:
                yield list(reads.timeseries(self.http, key, start, start))
                start += 1

    def _of_existing_entities(self, values: list[Proposal]) -> list[Proposal]:
        """A value of a deleted entity would create it on the target."""
        existing = self.stored.existing({value.urn for value in values})
        kept = [value for value in values if value.urn in existing]
        self.report.source.add(ORPHANED, len(values) - len(kept))
        return kept

    def _batch(self, values: list[Proposal], **changes: object) -> Batch:
        """`changes` are to the progress, which is saved once the values are delivered."""
        records = self.filters.admit(values)
        for record in records:
            rules.prepare(record, self.config)  # The server has parsed it, so this finds no error.
        self.report.source.add(INGESTED, len(records))
        self.progress = replace(self.progress, **changes)
        return Batch(records, self.progress.position() if changes else None)


def _oldest_first(
    read_page: Callable[[int, int], Page], start: int, end: int
) -> Iterator[tuple[int, list[Proposal]]]:
    """Reads the values between two times in parts, each with the last time that it covers.

    A server gives the newest first. The target keeps the last that it is sent in its search index.
    """
    spans = [(start, end)] if start <= end else []
    while spans:
        low, high = spans.pop()
        page = read_page(low, high)
        if page.cut_at is None:
            yield high, page.values[::-1]
            continue
        if low == high:
            raise _TooManyAtOneTime
        # Halving what lies before the cut reaches the oldest values in a few requests.
        cut, middle = page.cut_at, (low + page.cut_at - 1) // 2
        parts = [(cut + 1, high), (cut, cut), (middle + 1, cut - 1), (low, middle)]
        spans += [(first, last) for first, last in parts if first <= last]
