"""Finds out a server that answers 200 and keeps nothing, as a read-only one does.

Such a server loses whole requests, so one record of each is read back. Once one is absent, every
record is. What is absent becomes a dead letter, and no position passes it until the server is
seen to store something.
"""

import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from metadata_assets.core.combiner import Combiner
from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.compare import FIELDS_DROPPED, MATCHED, REWRITTEN
from metadata_assets.core.model.proposal import Key, Oversized, Proposal, Refusal, is_event
from metadata_assets.core.waiting import wait_for_zero
from metadata_assets.engine.delivery.arrival import Reading, is_written_after, last_observed
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.writes import Written, without

DROPPED = "The server answered 200 and did not store it."
_REPLICA_SECONDS = 2
"""How long a server that reads from a replica may take to show a write."""
_MAX_UNINDEXED_REQUESTS = 200
_MAX_UNINDEXED_BYTES = 32 << 20
# How many dropped records, with none stored in between, show that the server is at fault.
_ENOUGH_TO_STOP_AT_ONCE = 1000
_ENOUGH_AT_THE_END = 50


class _Request(NamedTuple):
    number: int
    values: Sequence[Proposal]
    size: int


class Sample:
    """Reads back a few of the records that a server says it has stored. All lanes share one."""

    def __init__(self, confirmer: Confirmer, stopping: threading.Event) -> None:
        self._confirmer, self._stopping, self._lock = confirmer, stopping, threading.Lock()
        self._began, self._witnesses = time.time(), Combiner(self._read)
        self._reads_all = self._has_stored = False
        self._dropped = 0
        """How many records were dropped since the server was last seen to store one."""
        self._unreadable_types: set[str] = set()
        self._unindexed: deque[_Request] = deque()
        self.requests_noted = 0

    @property
    def in_doubt(self) -> bool:
        """The latest dead letters may be the server's fault, so no position may pass them."""
        return bool(self._dropped)

    def resolve_doubt(self) -> None:
        """Raises if the server is at fault. It is called when no more records are waiting."""
        if self._dropped >= (_ENOUGH_AT_THE_END if self._has_stored else 1):
            raise _keeps_nothing()
        self._dropped = 0

    def check(
        self,
        records: Sequence[Proposal],
        changing: Collection[Key] | None,
        sent_at: float,
        *,
        is_resend: bool,
    ) -> Written:
        """Checks one write. `changing` has keys that it should change, where that is known."""
        if not (records and self._confirmer.enabled):
            return Written(queued=records)
        final = _final(records)
        while witness := self._witness(final, changing):
            [reading] = self._witnesses.add([witness])()
            if not isinstance(reading, str):
                break
        else:
            return self._without_witness(records)
        if self._reads_all or reading.verdict.kind != MATCHED:
            return self._check_all(records, changing, sent_at, is_resend=is_resend)
        if not self._is_proof(witness, reading, changing):
            return self._without_witness([record for record in records if record.is_timeseries])
        self._note_stored()
        return Written()

    def _witness(
        self, records: Sequence[Proposal], changing: Collection[Key] | None
    ) -> Proposal | None:
        """Prefers a record that changes something, and then one that the server cannot make."""
        best, best_rank = None, -1
        for record in reversed(records):
            rank = 2 * (not changing or record.key in changing) + (not record.is_key_aspect)
            if rank > best_rank and self._is_readable(record) and not is_event(record):
                best, best_rank = record, rank
                if rank == 3:
                    break
        return best

    def _without_witness(self, records: Sequence[Proposal]) -> Written:
        """Timeseries values show only once they are indexed, so they are looked for later."""
        values = [it for it in records if it.is_timeseries and it.change_type != "DELETE"]
        if not (
            values := [*filter(self._is_readable, values)] if self._unreadable_types else values
        ):
            return Written(queued=[it for it in records if not self._is_readable(it)])
        with self._lock:
            self.requests_noted += 1
            size = sum([len(value.value) for value in values])
            self._unindexed.append(_Request(self.requests_noted, values, size))
        return Written()

    def _check_all(
        self,
        records: Sequence[Proposal],
        changing: Collection[Key] | None,
        sent_at: float,
        *,
        is_resend: bool,
    ) -> Written:
        absent = [it for it in _final(records) if self._is_readable(it) and not is_event(it)]
        proofs = 0

        def sweep() -> int:
            nonlocal absent, proofs
            read = zip(absent, self._read(absent), strict=True)
            found = [(it, reading) for it, reading in read if not isinstance(reading, str)]
            proofs += sum(self._is_proof(it, reading, changing) for it, reading in found)
            absent = [it for it, seen in found if _is_absent(it, seen, sent_at, bool(proofs))]
            return len(absent)

        refused: Sequence[Refusal] = ()
        if wait_for_zero(sweep, min(self._confirmer.patience, _REPLICA_SECONDS), self._stopping):
            self._reads_all = True
            refused = self._confirmer.server.store(absent)  # Someone may just have deleted them.
            absent = list(without(absent, refused))
            sweep()
        if absent or not proofs:  # Its timeseries values may have gone the same way.
            self._without_witness([record for record in records if record.is_timeseries])
        if not is_resend:  # Those stay dead letters, and a checkpoint has passed them already.
            self._note_dropped(len(absent))
        if proofs:
            self._note_stored()
        return Written([*refused, *(Refusal(record, DROPPED) for record in absent)])

    def is_indexed(self, requests_noted: int) -> bool:
        """Says whether the timeseries values up to that count of requests are accounted for."""
        return not self._unindexed or self._unindexed[0].number > requests_noted

    def count_unindexed(self) -> int:
        with self._lock:
            return sum(len(request.values) for request in self._unindexed)

    def follow_index(self, *, wait: bool) -> tuple[list[Refusal], int]:
        """Looks for the last timeseries value of each request, and waits if too many are due.

        Gives the values that were never indexed, and the number that cannot be read.
        """
        with self._lock:
            if not (due := list(self._unindexed)):
                return [], 0
        wait |= len(due) > _MAX_UNINDEXED_REQUESTS
        wait |= sum(request.size for request in due) > _MAX_UNINDEXED_BYTES
        unreadable, last = 0, due[-1].number

        def sweep() -> int:
            nonlocal due, unreadable
            # Until the oldest is there, asking for the others is mostly in vain.
            for part in (due[:1], due[1:]):
                readings = self._read([request.values[-1] for request in part])
                for request, reading in zip(part, readings, strict=True):
                    if isinstance(reading, str):
                        unreadable += len(request.values)
                    elif reading.stored:
                        self._note_stored()
                    else:
                        continue
                    due.remove(request)
                if due and part and due[0] is part[0] and not wait:
                    break
            return len(due)

        wait_for_zero(sweep, self._confirmer.patience if wait else 0, self._stopping)
        absent: list[Proposal] = []
        while wait and due:
            values = due.pop(0).values
            read = zip(values, self._read(values), strict=True)
            lost = [it for it, reading in read if isinstance(reading, Reading) and not reading[0]]
            absent += lost
            self._note_dropped(len(lost))
            if len(lost) < len(values):
                self._note_stored()
        with self._lock:
            self._unindexed = deque([*due, *(it for it in self._unindexed if it.number > last)])
        return [Refusal(value, DROPPED) for value in absent], unreadable

    def _read(self, records: Sequence[Proposal]) -> list[Reading | str]:
        readings = self._confirmer.read_from_server(records)
        for record, reading in zip(records, readings, strict=True):
            if isinstance(reading, str):
                self._unreadable_types.add(record.entity_type)
                self._confirmer.warn_of_unconfirmed(reading)
        return readings

    def _is_readable(self, record: Proposal) -> bool:
        return not self._unreadable_types or record.entity_type not in self._unreadable_types

    def _is_proof(
        self, record: Proposal, reading: Reading, changing: Collection[Key] | None
    ) -> bool:
        """A value that was there before shows nothing, unless the server has stamped it anew."""
        if reading.verdict.kind != MATCHED:
            return False
        if changing is None or record.key in changing:
            return True
        return bool(reading.stored and is_written_after(reading.stored, 1000 * self._began - 1))

    def _note_stored(self) -> None:
        with self._lock:
            self._has_stored, self._dropped = True, 0

    def _note_dropped(self, count: int) -> None:
        with self._lock:
            self._dropped += count
        if self._dropped >= _ENOUGH_TO_STOP_AT_ONCE:
            raise _keeps_nothing()


def _final(records: Sequence[Proposal]) -> Sequence[Proposal]:
    """Leaves out what a deletion or a new creation in the same write has undone."""
    if not (deleted := {record.urn for record in records if record.change_type == "DELETE"}):
        return records
    last = {record.urn: record for record in records}
    return [it for it in records if it.urn not in deleted or it is last[it.urn]]


def _is_absent(record: Proposal, reading: Reading, sent_at: float, stored_others: bool) -> bool:
    """A value that differs is there if the server trimmed it, or if someone has written since.

    An earlier value may have the same stamp, so that alone does not tell.
    """
    stored, kind = reading.stored, reading.verdict.kind
    if kind in (MATCHED, REWRITTEN) or isinstance(stored, Oversized):
        return False
    if not stored:
        return record.change_type != "CREATE_ENTITY"  # The entity may have been there.
    theirs, ours = last_observed(stored), last_observed(record)
    if record.change_type.startswith("CREATE") or is_written_after(stored, 1000 * sent_at - 1):
        return False
    if not (theirs and ours):
        return kind != FIELDS_DROPPED
    is_unexplained = kind != FIELDS_DROPPED and not stored_others
    return theirs != ours or record.change_type == "DELETE" or is_unexplained


def _keeps_nothing() -> TransientError:
    return TransientError(
        "The target answers 200 and stores nothing, so the records are not at fault.\n"
        "Is it read-only (DATAHUB_READ_ONLY), or for timeseries values, has its consumer of change "
        "logs stopped? The next run goes on from the checkpoint."
    )
