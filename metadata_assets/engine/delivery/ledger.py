"""Collects what became of each record, until it is saved with the checkpoint."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from metadata_assets.core.model.aspects import key_aspect
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Proposal, Refusal, content, is_event
from metadata_assets.state import dead_letters
from metadata_assets.state.pending import PendingRecords
from metadata_assets.state.records import IdRange, entity_id, key_id, record_id

_HELD_BACK = "An earlier change to this aspect is a dead letter, and this one must follow it."


class _NewLetter(NamedTuple):
    refusal: Refusal
    readable: bool


class Ledger:
    """A refusal opens a dead letter. A newer record closes the letters that it replaces."""

    def __init__(self, queued: PendingRecords, run_id: str, *, history: bool) -> None:
        """With `history`, every version of a key is meant to be stored."""
        self._queued, self._route, self._run_id = queued, queued.route, run_id
        self._history = history
        self._lock = threading.Lock()
        self.written = self.refused = 0
        self.lost_versions = 0
        """Refused versions that a newer one has followed, so that they cannot be sent again."""
        self.first_lost_version: str | None = None
        self.overtaken_deletions: set[str] = set()
        """The entities that were written again while their deletion was a dead letter."""
        self._refused_versions: dict[int, str] = {}
        self._refused_keys = KeySet()
        self._open_keys, self._open_deletions = KeySet(), set[str]()
        for record in dead_letters.without_values(queued.store, self._route):
            self._note_open(record)
        self._refused_in_resend: KeySet | None = None
        # What is not saved yet. New letters are kept by entity, and then by id.
        self._opening: defaultdict[str, dict[str, _NewLetter]] = defaultdict(dict)
        self._closing: set[IdRange] = set()
        self._awaiting: list[Proposal] = []

    @property
    def has_unsaved(self) -> bool:
        return bool(self._opening or self._closing or self._awaiting)

    @contextmanager
    def resending(self) -> Iterator[None]:
        """For records that are not new, and so replace no letter but their own."""
        self._refused_in_resend = KeySet()
        try:
            yield
        finally:
            self._refused_in_resend = None

    def take_refused_keys(self) -> KeySet:
        """Those refused since the last call."""
        keys, self._refused_keys = self._refused_keys, KeySet()
        return keys

    def hold_back(self, records: Sequence[Proposal]) -> Sequence[Proposal]:
        """Without the patches whose key has a dead letter. They become letters behind it."""
        blocked = self._open_keys if self._refused_in_resend is None else self._refused_in_resend
        if not blocked:
            return records
        held = [record for record in records if record.is_conditional and record.key in blocked]
        if not held:
            return records
        self.settle(held, [Refusal(record, _HELD_BACK) for record in held])
        held_keys = {record.key for record in held}
        return [it for it in records if not (it.is_conditional and it.key in held_keys)]

    def settle(
        self,
        records: Sequence[Proposal],
        refused: Sequence[Refusal],
        *,
        queued: int = 0,
        awaiting: Sequence[Proposal] = (),
    ) -> None:
        """`queued` counts those that are not known to be stored, and `awaiting` are to be kept."""
        with self._lock:
            self.written += len(records) - len(refused) - queued
            self._awaiting += awaiting
            if not refused and not self._open_keys:
                return
            reasons = {content(record): reason for record, reason in refused}
            for record in records:
                if reasons and (reason := reasons.get(content(record))) is not None:
                    self._open(Refusal(record, reason), readable=True)
                else:
                    self._close_replaced(record)

    def confirmed(self, count: int) -> None:
        with self._lock:
            self.written += count

    def unreadable(self, refused: Sequence[Refusal]) -> None:
        with self._lock:
            for refusal in refused:
                self._open(refusal, readable=False)

    def close(self, ranges: Iterable[IdRange]) -> None:
        with self._lock:
            for ids in ranges:
                self._close(ids)

    def _note_open(self, record: Proposal) -> None:
        self._open_keys.add(record.key)
        if record.deletes_entity:
            self._open_deletions.add(record.urn)

    def _open(self, refusal: Refusal, *, readable: bool) -> None:
        record, name = refusal.record, record_id(refusal.record)
        if self._refused_in_resend is not None:
            self._refused_in_resend.add(record.key)
        elif readable:
            self._close_replaced(record, keep_own=True)
            if self._history and not record.is_timeseries:
                self._refused_versions[hash(record.key)] = refusal.reason
        self._note_open(record)
        self._refused_keys.add(record.key)
        self.refused += 1
        letters = self._opening[entity_id(record.urn)]
        letters.pop(name, None)
        letters[name] = _NewLetter(refusal, readable)

    def _close_replaced(self, record: Proposal, *, keep_own: bool = False) -> None:
        """`keep_own` keeps the count of attempts of a record that is refused again."""
        if record.deletes_entity:
            self._open_deletions.discard(record.urn)
            self.overtaken_deletions.discard(record.urn)
        elif record.urn in self._open_deletions:
            self.overtaken_deletions.add(record.urn)
        if self._refused_in_resend is not None:
            self._refused_versions.pop(hash(record.key), None)
            self._close(IdRange.only(record_id(record)))
            return
        if record.urn in self._open_deletions:
            self._open_deletions.remove(record.urn)
            deletion = Proposal(record.urn, key_aspect(record.entity_type))
            self._close(IdRange.only(key_id(deletion)))
        if record.deletes_entity or record.key in self._open_keys:
            if reason := self._refused_versions.pop(hash(record.key), None):
                self.lost_versions += 1
                first = f"{record.aspect} of {record.urn}: {reason}"
                self.first_lost_version = self.first_lost_version or first
            if keep_own and not record.deletes_entity:
                self._close(IdRange.longer_than(record_id(record)))
            else:
                self._close(IdRange.replaced_by(record))

    def _close(self, ids: IdRange) -> None:
        self._closing.add(ids)
        if letters := self._opening.get(ids.entity):
            for name in [name for name in letters if ids.low <= name <= ids.high]:
                del letters[name]

    def save(self, connection: sa.Connection) -> None:
        """If the transaction fails, the step must end: these outcomes are not kept for another."""
        with self._lock:
            opening = [letter for letters in self._opening.values() for letter in letters.values()]
            closing, awaiting = self._closing, self._awaiting
            self._opening, self._closing, self._awaiting = defaultdict(dict), set(), []
        # A key's queued changes are confirmed together, and timeseries values one by one.
        by_id = ((record_id(it) if is_event(it) else key_id(it), it) for it in awaiting)
        self._queued.add(connection, by_id)
        # An older queued value must not be resent over the letter of a newer one.
        newer = (it.refusal.record for it in opening if not it.refusal.record.is_conditional)
        self._queued.discard(connection, [IdRange.only(record_id(record)) for record in newer])
        dead_letters.close(connection, self._route, closing)
        for kind in (True, False):
            refusals = [refusal for refusal, readable in opening if readable == kind]
            dead_letters.add(connection, self._route, self._run_id, refusals, readable=kind)
