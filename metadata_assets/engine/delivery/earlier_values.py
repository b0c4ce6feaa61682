"""Keeps what a step is about to overwrite or delete, so that `undo` can bring it back."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.changes import noun_of
from metadata_assets.core.model.proposal import Key, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.redaction import redact
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.effects import Effects, Noted, Outlook
from metadata_assets.engine.delivery.neighbours import FormerNeighbours
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sinks.target import HOW_TO_READ, ReaderOnDemand
from metadata_assets.sources.base import SourceContext, Stream
from metadata_assets.state.notes import KEEP_DAYS

Keeping = Literal["all", "overwrites", "overwrites and conflicts", "deletions"]
"""Which changes a step keeps. Overwrites include deletions, and leave out creations."""

_READERS = 8
_FEW_ENTITIES = 1000
_MAX_REFUSALS = 20
"""After so many records of a type in a row, a refused read of that type is no longer split."""
_counting = threading.Lock()


def keeping_of(pipeline: Pipeline, stream: Stream[Any], source: SourceContext) -> Keeping:
    enabled = pipeline.recipe.undo.enabled
    if enabled is False:
        return "deletions"
    if enabled or pipeline.recipe.source.type != "datahub" or stream not in pipeline.streams:
        return "all"
    # A rollback and an old version are older than the target's value by nature.
    has_old_values = stream.is_change_log or (source.by_key and source.by_key.keeps_history)
    return "overwrites" if has_old_values else "overwrites and conflicts"


class EarlierValues:
    """Reads one place of the target before each write, and keeps what will change. All lanes
    share it."""

    def __init__(
        self, run: RunContext, reader: ReaderOnDemand, report: Report, keeping: Keeping
    ) -> None:
        self._run, self._reader, self._report = run, reader, report
        self._keeping = keeping
        self._stopped, self._refusals = False, Counter[str]()
        self._kept = run.state.changes.of_run(run.id, reader.target.place)
        self._effects: Effects | None = None
        self._neighbours = FormerNeighbours(reader.target.api, report.former_neighbours)
        self._lock, self._threads = threading.Lock(), ThreadPoolExecutor(_READERS)
        run.state.notes.write(
            KEEP_DAYS.of(run.pipeline.target.identity), run.pipeline.recipe.undo.keep_days
        )

    def expect(self, records: Sequence[Proposal]) -> None:
        """Reads ahead for records that a lane will soon pass to `keep`."""
        is_read = self._reader.target.is_readable and not (self._stopped or self._refusals)
        if is_read and self._keeping not in ("all", "deletions"):
            with suppress(Error):  # The lane meets it too, and reports it.
                self._opened().expect((it for it in records if not it.is_timeseries), self._threads)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def keep(
        self,
        records: Sequence[Proposal],
        just_read: Mapping[Key, bytes | None],
        *,
        finds_held: bool = False,
    ) -> Outlook | None:
        """Keeps what these records are about to change. A lasting refusal to read only warns.

        Gives None if it did not look at all of them.
        """
        if self._keeping == "deletions":
            records = [record for record in records if record.change_type == "DELETE"]
        elif self._keeping != "all":
            records = [record for record in records if not record.is_timeseries]
        if not records or self._stopped:
            return None
        if not self._reader.target.is_readable:
            self._stopped = True
            self._warn(f"{HOW_TO_READ} Or set `undo: {{enabled: false}}`.")
            return None
        outlook = Outlook(held=set() if finds_held else None)
        try:
            noted = self._opened().note(records, just_read, outlook)
        except PermanentError as error:
            self._keep_readable(records, just_read, error)
            return None
        self._count(noted)
        self._note_touched(noted)
        self._neighbours.note([it.key[0] for it in noted if it.fate in ("deleted", "hidden")])
        for name in {record.entity_type for record in records} if self._refusals else ():
            self._refusals.pop(name, None)
        return None if self._keeping == "deletions" else outlook

    def _keep_readable(
        self, records: Sequence[Proposal], just_read: Mapping[Key, bytes | None], error: Error
    ) -> None:
        """Splits a refused read. Its cause may be a whole entity type, one entity or one value."""
        types, half = {record.entity_type for record in records}, len(records) // 2
        if len(types) > 1:
            for name in types:
                self.keep([record for record in records if record.entity_type == name], just_read)
        elif half and self._refusals[records[0].entity_type] < _MAX_REFUSALS:
            for part in (records[:half], records[half:]):
                self.keep(part, just_read)
        else:
            self._refusals.update(types)
            self._warn(str(error))

    def _count(self, changes: Sequence[Noted]) -> None:
        counts = self._report.delivery
        with _counting:
            if self._keeping == "deletions":
                counts.deletions_kept_for_undo += len(changes)
            else:
                counts.changes_kept_for_undo += len(changes)
            for change in changes if self._keeping == "overwrites and conflicts" else ():
                if change.was_newer:
                    counts.conflicts += 1
                    self._report.warn(
                        f"Conflict: {change.key[1]} of {change.key[0]} was newer on the target "
                        "than at the source. It is overwritten, and `undo` brings it back."
                    )

    def _note_touched(self, changes: Sequence[Noted]) -> None:
        touched = self._report.touched
        with _counting:
            touched.kept += len(changes)
            if self._reader.target.place or touched.others is None:
                return
            whole = [it for it in changes if it.fate]
            touched.created.update(noun_of(it.key[0]) for it in whole if it.fate == "created")
            touched.others.update(it.key[0] for it in changes if not it.of_new_entity)
            if len(touched.others) > _FEW_ENTITIES or any(it.fate == "deleted" for it in whole):
                touched.others = None

    def _opened(self) -> Effects:
        with self._lock:
            if not self._effects:
                self._effects = Effects(
                    self._reader.get(),
                    self._kept,
                    keeps_creations=self._keeping == "all",
                    begin=partial(
                        self._kept.begin, self._run.pipeline.target.identity, self._run.stop_time
                    ),
                )
            return self._effects

    def _warn(self, cause: str) -> None:
        message = f"This run cannot be undone in full, since the target cannot be read. {cause}"
        self._report.warn(message)
        self._kept.begin(self._run.pipeline.target.identity, self._run.stop_time, gap=redact(cause))
