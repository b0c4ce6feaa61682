"""Finds out that a mirror's target is its own source, however the two are addressed.

No address or id tells, since a restored dump has all of its original's. But a server notes each
write in the row's system metadata, even one that leaves the value as it is: it takes the writer's
`runId` and `lastObserved`, and moves the earlier `runId` to `lastRunId`. So a few of the mirror's
ordinary writes are watched. Only in a source that is the target do they show.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.engine.context import RunContext
from metadata_assets.sinks.target import ReaderOnDemand
from metadata_assets.sources.base import Mirrored
from metadata_assets.state.notes import Note

WRITES_TO_SOURCE = Note("writes to its own source", str)
"""The digest of the route on which that was seen. A row shows a repeated write only once."""

_WATCHED_RECORDS, _MAX_READS = 20, 20
_ECHOES_WITHOUT_TARGET = 5
"""One row may be written twice at the source by chance. Only the target can rule that out."""
_MARKS = ("version", "lastObserved", "runId", "lastRunId")


class _Write(NamedTuple):
    """The system metadata that the source's row had before, and that which was sent."""

    before: Json
    sent: Json

    @property
    def leaves_trace(self) -> bool:
        run_id = self.before.get("runId")
        return not (run_id and self.shows_in(self.before))

    def shows_in(self, row: Json) -> bool:
        expected = {name: self.sent.get(name) for name in ("runId", "lastObserved")}
        expected["lastRunId"] = self.before.get("runId")
        return bool(row) and all(row.get(name) == it for name, it in expected.items() if it)


class OwnSourceWatch:
    """Watches one channel's writes. It only reads, and reads the target only on a suspicion."""

    def __init__(
        self, run: RunContext, source: Mirrored, places: Sequence[ReaderOnDemand], stamp: bytes
    ) -> None:
        """`stamp` is the system metadata that a record without any is sent with."""
        self._run, self._source, self._stamp = run, source, stamp
        self._servers = [place for place in places if not place.target.sink.local]
        self._watched = dict[Key, _Write]()
        self._records_left, self._reads_left = _WATCHED_RECORDS, _MAX_READS

    def screen(self, batch: Batch, flush: Callable[[], object]) -> Batch:
        """Raises before a deletion if the writes so far, which `flush` ends, show in the source."""
        if not self._servers:
            return batch
        if deleted := [record.key for record in batch.records if record.change_type == "DELETE"]:
            if self._watched:
                flush()
                self.check()
            if spared := self._same_on_both_sides(deleted):
                due = [r for r in batch.records if r.change_type != "DELETE" or r.key not in spared]
                batch = replace(batch, records=due)
        if self._records_left > 0 and self._reads_left:
            self._watch(batch.records)
        return batch

    def _watch(self, records: Iterable[Proposal]) -> None:
        values = (it for it in records if it.change_type == "UPSERT" and not it.is_timeseries)
        chosen = {record.key: record for record in islice(values, _WATCHED_RECORDS)}
        if not chosen:
            return
        before = _by_key(self._source.stored(list(chosen)))
        self._reads_left -= 1
        for key, record in chosen.items():
            write = _Write(before.get(key, {}), _parsed(record.system_metadata or self._stamp))
            if write.leaves_trace:
                self._watched.setdefault(key, write)
                self._records_left -= 1

    def check(self) -> None:
        """Raises if the watched writes, which must have ended, show in the source."""
        if not (watched := self._watched):
            return
        echoes = {
            key: row
            for key, row in _by_key(self._source.stored(list(watched))).items()
            if key in watched and row != watched[key].before and watched[key].shows_in(row)
        }
        is_unreadable = not all(place.target.is_readable for place in self._servers)
        if self._also_on_target(echoes) or (
            is_unreadable and len(echoes) >= _ECHOES_WITHOUT_TARGET
        ):
            self._run.state.notes.write(WRITES_TO_SOURCE, _route(self._run))
            refuse_if_seen(self._run)
        if not is_unreadable:  # Otherwise nothing tells when the writes have been stored.
            self._watched = {}

    def _same_on_both_sides(self, deleted: Sequence[Key]) -> set[Key]:
        """Picks the keys for which the target has the very row that the source has now.

        Such a deletion is an old one, of an entity that is back. A standby does not need it, and
        it would erase the entity from a source that no write has given away yet.
        """
        rows = _by_key(self._source.stored(deleted))
        return self._also_on_target({key: row for key, row in rows.items() if row})

    def _also_on_target(self, rows: dict[Key, Json]) -> set[Key]:
        readable = [place for place in self._servers if rows and place.target.is_readable]
        return {
            key
            for place in readable
            for key, there in _by_key(place.get().current(rows)).items()
            if key in rows and _is_same_row(rows[key], there)
        }


def refuse_if_seen(run: RunContext) -> None:
    is_mirror = run.pipeline.recipe.source.config.is_mirror
    if is_mirror and run.state.notes.read(WRITES_TO_SOURCE) == _route(run):
        raise UsageError(
            f"A mirror cannot write to its own source: what was sent to "
            f"{run.pipeline.target.identity} appeared in the source. Name another DataHub as the "
            "sink. If this address leads to another by now, run `metadata-assets state reset`."
        )


def forget(run: RunContext) -> None:
    if run.state.notes.read(WRITES_TO_SOURCE):
        run.state.notes.write(WRITES_TO_SOURCE, "")


def _route(run: RunContext) -> str:
    return run.pipeline.route(run.pipeline.streams[0]).digest


def _is_same_row(source: Json, target: Json) -> bool:
    """Only newer servers store `aspectModified`, which is the time of their own write."""
    names = (*_MARKS, "aspectModified") if "aspectModified" in source else _MARKS
    return all(source.get(name) == target.get(name) for name in names)


def _by_key(records: Iterable[Proposal]) -> dict[Key, Json]:
    return {record.key: _parsed(record.system_metadata) for record in records}


def _parsed(system_metadata: bytes | None) -> Json:
    with suppress(ValueError):
        if isinstance(found := aspects.loads(system_metadata or b"{}"), dict):
            return found
    return {}
