"""Keeps a write that got no answer from ending up over a newer one.

The server may carry it out at any time. So it is kept in the state store, with what the pipeline
writes in its place afterwards. Where the target is found to hold the former, the latter goes again.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.proposal import Key, Proposal, content, is_event
from metadata_assets.engine.context import OWN_RECORDS, RunContext
from metadata_assets.engine.delivery.arrival import (
    Reading,
    has_arrived,
    is_written_after,
    last_observed,
)
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.state.pending import PendingRecord, PendingRecords
from metadata_assets.state.records import IdRange, entity_id, key_id

WATCH_SECONDS = 3600
"""How long after a write was given up on it is still expected."""


class _Risk(NamedTuple):
    old: PendingRecord
    place: Proposal
    """What to read, to see whether `old` has landed."""
    newer: Sequence[PendingRecord]


class LateWrites:
    """A pipeline's unanswered writes to its server. All its streams and lanes share them."""

    def __init__(self, run: RunContext, stopping: threading.Event) -> None:
        self._run, self._stopping = run, stopping
        self._keys: set[Key] = set()
        self._entities: set[str] = set()
        self._deleted_entities: set[str] = set()

    def _rows(self) -> tuple[PendingRecords, PendingRecords]:
        """It is asked late, since a sink may know its identity only once it is open."""
        state, route = self._run.state, self._run.pipeline.route(OWN_RECORDS)
        return state.pending(route, "unanswered"), state.pending(route, "overtaking")

    def load(self) -> None:
        unanswered, overtaking = self._rows()
        for entry in _entries(unanswered):
            self._watch(entry.record)
        for entry in _entries(overtaking) if self._keys else ():
            self._watch(entry.record)

    def note_unanswered(self, records: Sequence[Proposal]) -> None:
        # One that is conditional on the target's version cannot replace a newer value.
        risky = [
            it
            for it in records
            if not is_event(it) and "If-Version-Match" not in (it.headers or ())
        ]
        self._rows()[0].add((entity_id(record.urn), record) for record in risky)
        for record in risky:
            self._watch(record)

    def note_written(self, records: Sequence[Proposal]) -> None:
        if self._keys and any(map(self._overtakes, records)):
            overtaking = self._rows()[1]
            with self._run.state.atomically():
                for record in filter(self._overtakes, records):
                    self._watch(record)
                    if not record.is_conditional:
                        overtaking.discard([IdRange.replaced_by(record)])
                    overtaking.add([(key_id(record), record)])

    def undone(self, confirmer: Confirmer) -> list[Proposal]:
        """Lists the records that put right what unanswered writes have done, oldest first."""
        if not self._keys:
            return []
        unanswered, overtaking = self._rows()
        of_entity = defaultdict[str, list[PendingRecord]](list)
        for entry in sorted(_entries(overtaking), key=lambda it: it.seq):
            of_entity[entry.record.urn].append(entry)
        risks = [
            risk for old in _entries(unanswered) for risk in _risks(old, of_entity[old.record.urn])
        ]
        if risks:  # Most land within moments, and this run may be the last.
            age = max(0, time.time() - max(risk.old.added_at for risk in risks))
            self._stopping.wait(max(0, confirmer.patience - age))
        readings = confirmer.read_from_server([risk.place for risk in risks]) if risks else []
        lost = {
            (entry.seq, entry.record.aspect): entry.record
            for risk, reading in zip(risks, readings, strict=True)
            if isinstance(reading, Reading) and _has_landed(risk, reading.stored)
            for entry in risk.newer
        }
        return [lost[place] for place in sorted(lost)]

    def forget_old(self) -> None:
        if self._keys:
            unanswered, overtaking = self._rows()
            all_, limit = list(_entries(unanswered)), time.time() - WATCH_SECONDS
            watched = {entry.record.urn for entry in all_ if entry.added_at >= limit}
            if old := [entry for entry in all_ if entry.record.urn not in watched]:
                overtaking.remove(
                    [it for it in _entries(overtaking) if it.record.urn not in watched]
                )
                unanswered.remove(old)

    def _watch(self, record: Proposal) -> None:
        self._keys.add(record.key)
        self._entities.add(record.urn)
        if record.deletes_entity:
            self._deleted_entities.add(record.urn)

    def _overtakes(self, record: Proposal) -> bool:
        if record.urn not in self._entities or is_event(record):
            return False
        is_whole = record.deletes_entity or record.urn in self._deleted_entities
        return is_whole or record.key in self._keys


def _entries(rows: PendingRecords) -> Iterator[PendingRecord]:
    if last := rows.last_seq():
        yield from (entry for page in rows.pages(last) for group in page for entry in group)


def _risks(old: PendingRecord, of_entity: Sequence[PendingRecord]) -> Iterator[_Risk]:
    later = [entry for entry in of_entity if entry.seq > old.seq]
    by_key = defaultdict[Key, list[PendingRecord]](list)
    for entry in later:
        by_key[entry.record.key].append(entry)
    if old.record.deletes_entity:  # It shows in the aspects that it takes.
        for entries in by_key.values():
            yield _Risk(old, entries[-1].record, entries)
    elif entries := by_key[old.record.key]:
        if content(entries[-1].record) != content(old.record):
            yield _Risk(old, old.record, entries)
    elif later and later[0].record.deletes_entity:
        deletion = later[0]
        if later[1:]:  # The entity has been created again, so only this aspect must go.
            record = Proposal(*old.record.key, change_type="DELETE", origin=old.record.origin)
            deletion = deletion._replace(record=record)
        if not (later[1:] and old.record.is_key_aspect):
            yield _Risk(old, old.record, [deletion])


def _has_landed(risk: _Risk, stored: Proposal | None) -> bool:
    old, last = risk.old.record, risk.newer[-1].record
    if old.change_type == "DELETE":
        return not stored and last.change_type != "DELETE"
    if not stored or compare(old, stored, server=True).kind != MATCHED:
        return False
    # A server may stamp a patch anew. Otherwise a later stamp is that of someone's edit.
    ours = last_observed(old) if old.change_type != "PATCH" else 0
    if ours and is_written_after(stored, max(ours, 1000 * risk.old.added_at)):
        return False
    unstamped = Proposal(*stored.key, stored.value)
    return not has_arrived(risk.newer, Reading(unstamped, compare(last, stored, server=True)))
