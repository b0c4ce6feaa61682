"""A mirror finds what no message announced, by comparing the source with its inventory."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import msgspec

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.proposal import Batch, Key, Proposal, entity_key
from metadata_assets.core.model.report import Report
from metadata_assets.core.scratch import scratch_database
from metadata_assets.engine.delivery.guard import Guard
from metadata_assets.sinks.target import ReaderOnDemand
from metadata_assets.sources.base import Mirrored
from metadata_assets.state.inventory import DELETED_MARKS, UNSENT, WAITING, Entry, Mark

COMPARED = "num_keys_compared"
DIFFERING = "num_unannounced_changes"

_TABLES = """
CREATE TABLE source (urn, aspect, digest);
CREATE TABLE written (urn, aspect, digest, is_deleted);
CREATE VIEW ours AS SELECT urn, aspect, digest FROM written WHERE NOT is_deleted
"""
_CHANGED = "SELECT urn, aspect FROM (SELECT * FROM ours EXCEPT SELECT * FROM source)"
_NEW = "SELECT * FROM (SELECT urn, aspect FROM source EXCEPT SELECT urn, aspect FROM ours)"
_RESTORED = """
SELECT urn, aspect FROM source WHERE (urn, aspect) IN
    (SELECT urn, aspect FROM written WHERE is_deleted EXCEPT SELECT urn, aspect FROM ours)
"""


@dataclass(frozen=True)
class Healer:
    """Compares one mirror. The target is not read, except to adopt an earlier copy."""

    guard: Guard
    source: Mirrored
    transformed: Callable[[Iterable[Batch]], Iterator[Batch]]
    report: Report

    def begin_first_copy(self) -> None:
        with self.guard.inventory.changing_summary() as summary:
            if not summary.covers_first_copy:
                summary.covers_first_copy, summary.compared_at = True, time.time()

    def adopt(self) -> None:
        """Takes the keys that both sides hold, where the first copy was made with no inventory."""
        inventory, place = self.guard.inventory, self.guard.pipeline.target.verified_place
        # As deletions, the keys pass the transformers without a value.
        stubs = (
            Batch([Proposal(*key, change_type="DELETE", digest=digest) for key, digest in page])
            for page in self.source.digests()
        )
        with closing(ReaderOnDemand(place, may_be_absent=True)) as reader:
            for batch in self.transformed(stubs):
                made = {record.key: record for record in batch.records}
                urns = list(dict.fromkeys(urn for urn, _ in made))
                if place.is_readable:
                    made = {key: made[key] for key, _ in reader.get().sizes(urns) if key in made}
                known = inventory.of_entities(urns)
                inventory.put(
                    Entry(*key, Mark.LIVE, record.origin, record.digest)
                    for key, record in made.items()
                    if record.aspect not in known[record.urn]
                )
        size = self.guard.size()
        with inventory.changing_summary() as summary:
            summary.covers_first_copy = summary.is_adopted = True
            summary.sizes = [size]

    def heal(self, since: float, *, has_losses: bool) -> Iterator[Batch]:
        """Reads the held removals' keys again, and compares all keys if that is due.

        `since` is when the run began.
        """
        inventory = self.guard.inventory
        if interrupted := inventory.summary().being_deleted:  # The log has not repeated these.
            inventory.doubt_deletions(interrupted)
            with inventory.changing_summary() as summary:
                summary.being_deleted = []
        for page in inventory.pages(*WAITING):
            yield from self._look_again(page)
        last = inventory.summary().compared_at
        # A time in the future is from a clock that was ahead.
        is_recent = since - self.source.seconds_between_comparisons < last <= time.time()
        if has_losses or not is_recent:
            began = time.time()
            for keys in chunks(self._differing(with_new=has_losses or self.source.misses_new_keys)):
                self.report.source.add(DIFFERING, len(keys))
                yield from self._carry_over(keys)
            with inventory.changing_summary() as summary:
                summary.compared_at = began

    def with_lost_deletions(self, log: Iterable[Batch]) -> Iterator[Batch]:
        """An entity that the log creates a second time was deleted, even if no message said so."""
        for batch in log:
            if batch.removals != "streamed":
                yield batch
                continue
            yield from self._deleting(
                {it.urn for it in batch.records if it.deletes_entity}, [batch]
            )
            if former := self.guard.created_again(batch.records):
                anew = self.transformed(self.source.anew([it.source_key for it in former]))
                yield from self._deleting({it.urn for it in former}, anew)

    def _deleting(self, urns: set[str], batches: Iterable[Batch]) -> Iterator[Batch]:
        """Remembers the entities until the batches are stored, so that a kill loses no deletion."""
        if not urns:
            yield from batches
            return
        with self.guard.inventory.changing_summary() as summary:
            summary.being_deleted = list(urns.union(summary.being_deleted))
        yield from batches
        yield Batch(wait_for="stored")
        with self.guard.inventory.changing_summary() as summary:
            summary.being_deleted = list(set(summary.being_deleted) - urns)

    def batches_for(self, entries: Sequence[Entry]) -> Iterator[Batch]:
        """Gives the released removals. After a kill, the target may lack their entities."""
        inventory = self.guard.inventory
        ours = inventory.of_entities(it.urn for it in entries if it.key == entity_key(it.urn))
        doomed = (it for of_entity in ours.values() for it in of_entity.values())
        inventory.put(it._replace(digest=UNSENT) for it in doomed if it.digest)
        return self.transformed(self.source.current([entry.source_key for entry in entries]))

    def _look_again(self, waiting: Sequence[Entry]) -> Iterator[Batch]:
        """A removal that the source no longer gives is dropped."""
        given = set[Key]()
        for batch in self._carry_over([entry.source_key for entry in waiting]):
            given.update(record.key for record in batch.records)
            yield batch
        dropped = (entry for entry in waiting if entry.key not in given)
        self.guard.inventory.put(entry._replace(mark=Mark.LIVE) for entry in dropped)

    def _carry_over(self, keys: Sequence[Key]) -> Iterator[Batch]:
        digests = dict[Key, int]()
        for batch in self.transformed(self.source.current(keys)):
            digests |= {record.key: record.digest for record in batch.records if record.digest}
            records = [
                msgspec.structs.replace(it, digest=it.digest and UNSENT) for it in batch.records
            ]
            yield replace(batch, records=records, removals="collected")
        yield Batch(wait_for="stored")
        ours = self.guard.inventory.of_entities(urn for urn, _ in digests)
        self.guard.inventory.put(
            entry._replace(digest=digests[entry.key])
            for entries in ours.values()
            for entry in entries.values()
            if entry.key in digests and entry.digest == UNSENT
        )

    def _differing(self, *, with_new: bool) -> Iterator[Key]:
        """Lists the source's keys that have changed, are gone, or are back after their deletion."""
        with closing(scratch_database(_TABLES)) as db:
            for entries in self.guard.inventory.pages(with_gone=True):
                rows = [
                    (*entry.source_key, entry.digest, entry.mark in DELETED_MARKS)
                    for entry in entries
                    if entry.digest is not None
                ]
                db.executemany("INSERT INTO written VALUES (?, ?, ?, ?)", rows)
            for page in self.source.digests():
                self.report.source.add(COMPARED, len(page))
                db.executemany("INSERT INTO source VALUES (?, ?, ?)", [(*k, d) for k, d in page])
            yield from db.execute(f"{_CHANGED} UNION {_NEW if with_new else _RESTORED}")
