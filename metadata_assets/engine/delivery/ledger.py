"""Collects what became of each record, until it is saved with the checkpoint."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metadata_assets.core.model.aspects import key_aspect
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import (
    TRANSFORMER_FAILED,
    Proposal,
    Refusal,
    content,
    is_event,
)
from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery.writes import Resend, Written
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.records import IdRange, entity_id, key_id, record_id

_HELD_BACK = "An earlier change to this aspect is a dead letter, and this one must follow it."


class _NewLetter(NamedTuple):
    refusal: Refusal
    readable: bool


class Ledger:
    """A refusal opens a dead letter. A newer record closes the letters that it replaces."""

    def __init__(
        self,
        run: RunContext,
        route: Route,
        report: Report,
        *,
        keeps_history: bool,
        is_partial: bool,
    ) -> None:
        """With `keeps_history`, every version of a key is meant to be stored.

        With `is_partial`, records reach only some of the route's places, and close no letter.
        """
        self._is_partial = is_partial
        self.route, self._run_id, self._report = route, run.id, report
        self.letters, self.queued = (
            run.state.dead_letters(route),
            run.state.pending(route, "queued"),
        )
        self._keeps_history, self._lock = keeps_history, threading.Lock()
        self.refused = 0
        self._lost_versions, self._first_lost_version = 0, ""
        """Refused versions that a newer one has followed, so that they cannot be sent again."""
        self._overtaken_deletions: set[str] = set()
        """The entities that were written again while their deletion was a dead letter."""
        self._refused_versions: dict[int, str] = {}
        self._refused_keys = KeySet()
        self._open_keys, self._open_deletions = KeySet(), set[str]()
        for record in self.letters.without_values():
            self._note_open(record)
        # What is not saved yet. New letters are kept by entity, and then by id.
        self._opening: defaultdict[str, dict[str, _NewLetter]] = defaultdict(dict)
        self._closing: set[IdRange] = set()
        self._to_confirm: list[Proposal] = []

    @property
    def has_unsaved(self) -> bool:
        return bool(self._opening or self._closing or self._to_confirm)

    def take_refused_keys(self) -> KeySet:
        """Gives the keys that were refused since the last call."""
        keys, self._refused_keys = self._refused_keys, KeySet()
        return keys

    def hold_back(self, records: Sequence[Proposal], resend: Resend | None) -> Sequence[Proposal]:
        """Leaves out the patches whose key has a dead letter. They become letters behind it."""
        if not (blocked := resend.refused_keys if resend else self._open_keys):
            return records
        held = [record for record in records if record.is_conditional and record.key in blocked]
        if not held:
            return records
        self.settle(held, Written([Refusal(record, _HELD_BACK) for record in held]), resend)
        held_keys = {record.key for record in held}
        return [it for it in records if not (it.is_conditional and it.key in held_keys)]

    def settle(self, records: Sequence[Proposal], written: Written, resend: Resend | None) -> None:
        with self._lock:
            counts = self._report.delivery
            counts.written += len(records) - len(written.refused) - len(written.queued)
            if written.will_confirm:
                self._to_confirm += written.queued
            else:
                counts.unconfirmed += len(written.queued)
            if not written.refused and not self._open_keys:
                return
            reasons = {content(record): reason for record, reason in written.refused}
            for record in records:
                if reasons and (reason := reasons.get(content(record))) is not None:
                    self._open(Refusal(record, reason), resend, readable=True)
                else:
                    self._close_replaced(record, resend)

    def correct(self, dropped: Sequence[Refusal], unconfirmed: int) -> None:
        """Takes back records that were settled as stored."""
        with self._lock:
            self._report.delivery.written -= len(dropped) + unconfirmed
            self._report.delivery.unconfirmed += unconfirmed
            for refusal in dropped:
                self._open(refusal, None, readable=True)

    def unreadable(self, refused: Sequence[Refusal], resend: Resend | None) -> None:
        with self._lock:
            for refusal in refused:
                self._open(refusal, resend, readable=False)
                self._report.has_untransformed |= refusal.reason.startswith(TRANSFORMER_FAILED)

    def close(self, ranges: Iterable[IdRange]) -> None:
        with self._lock:
            for ids in ranges:
                self._close(ids)

    def _note_open(self, record: Proposal) -> None:
        self._open_keys.add(record.key)
        if record.deletes_entity:
            self._open_deletions.add(record.urn)

    def _open(self, refusal: Refusal, resend: Resend | None, *, readable: bool) -> None:
        record, name = refusal.record, record_id(refusal.record)
        if resend:
            resend.refused_keys.add(record.key)
        elif readable:
            self._close_replaced(record, None, keep_own=True)
            if self._keeps_history and not record.is_timeseries:
                self._refused_versions[hash(record.key)] = refusal.reason
        self._note_open(record)
        self._refused_keys.add(record.key)
        self.refused += 1
        letters = self._opening[entity_id(record.urn)]
        letters.pop(name, None)
        letters[name] = _NewLetter(refusal, readable)

    def _close_replaced(
        self, record: Proposal, resend: Resend | None, *, keep_own: bool = False
    ) -> None:
        """`keep_own` keeps the count of attempts of a record that is refused again."""
        if self._is_partial and not resend:
            return
        if record.deletes_entity:
            self._open_deletions.discard(record.urn)
            self._overtaken_deletions.discard(record.urn)
        elif record.urn in self._open_deletions:
            self._overtaken_deletions.add(record.urn)
        if resend:
            self._refused_versions.pop(hash(record.key), None)
            self._close(IdRange.only(record_id(record)))
            return
        if record.urn in self._open_deletions:
            self._open_deletions.remove(record.urn)
            deletion = Proposal(record.urn, key_aspect(record.entity_type))
            self._close(IdRange.only(key_id(deletion)))
        if record.deletes_entity or record.key in self._open_keys:
            if reason := self._refused_versions.pop(hash(record.key), None):
                self._lost_versions += 1
                first = f"{record.aspect} of {record.urn}: {reason}"
                self._first_lost_version = self._first_lost_version or first
            if keep_own and not record.deletes_entity:
                self._close(IdRange.longer_than(record_id(record)))
            else:
                self._close(IdRange.replaced_by(record))

    def _close(self, ids: IdRange) -> None:
        self._closing.add(ids)
        if letters := self._opening.get(ids.entity):
            for name in [name for name in letters if ids.low <= name <= ids.high]:
                del letters[name]

    def save(self) -> None:
        """If the transaction fails, the step must end: these outcomes are not kept for another."""
        with self._lock:
            opening = [letter for letters in self._opening.values() for letter in letters.values()]
            closing, to_confirm = self._closing, self._to_confirm
            self._opening, self._closing, self._to_confirm = defaultdict(dict), set(), []
        # A key's queued changes are confirmed together, and timeseries values one by one.
        self.queued.add((record_id(it) if is_event(it) else key_id(it), it) for it in to_confirm)
        # An older queued value must not be resent over the letter of a newer one.
        newer = (it.refusal.record for it in opening if not it.refusal.record.is_conditional)
        self.queued.discard([IdRange.only(record_id(record)) for record in newer])
        self.letters.close(closing)
        for kind in (True, False):
            refusals = [refusal for refusal, readable in opening if readable == kind]
            self.letters.add(self.route, self._run_id, refusals, readable=kind)

    def report_losses(self, *, of_change_log: bool) -> None:
        """Reports the refusals that no dead letter stands for any more."""
        if self._lost_versions:
            self._report.delivery.versions_refused += self._lost_versions
            self._report.fail(
                f"Older versions that the target refused: {self._lost_versions:,}. They are not "
                "tried again, since they would replace newer ones. The first was "
                f"{self._first_lost_version}"
            )
        if of_change_log and (urns := self._overtaken_deletions):
            self._report.fail(
                f"The target refused to delete entities that the source has since created again: "
                f"{len(urns):,}, such as {min(urns)}. They may keep their former aspects. Once the "
                "cause is gone, run `metadata-assets verify --repair`."
            )
