"""Enters each record in the inventory before it is sent, and decides which removals may go."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from metadata_assets.core.model.proposal import Batch, Key, Proposal, entity_key, is_removed
from metadata_assets.core.model.report import REMOVALS, Report
from metadata_assets.core.model.urn import entity_type
from metadata_assets.engine.delivery import limits, ownership
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.state.inventory import (
    WAITING,
    Amount,
    Entry,
    Inventory,
    Mark,
    PlainEntry,
    Summary,
)

ASPECTS_DELETED, ENTITIES_DELETED = "num_deleted_aspects", "num_deleted_entities"
SOFT_DELETED, RETRACTED = "num_stale_entities_removed", "num_aspects_retracted"
HOW_TO_APPROVE = (
    "`metadata-assets plan` lists them. To apply them, use `run --force`, the tag "
    "`metadata_assets/force: true` in Dagster's launchpad, or `force` in Airflow."
)
_KEPT = (
    "Entities are back at the source while their deletion was held. They are not deleted, so the "
    "target keeps their earlier timeseries values."
)

_DONE = {Mark.TO_SOFT_DELETE: Mark.SOFT_DELETED, Mark.TO_DELETE: Mark.DELETED}

Entries = dict[str, Entry]
"""One entity's entries, by aspect."""


@dataclass
class _Count:
    """The removals of one kind that count against a limit."""

    urns: set[str] = field(default_factory=set)
    aspects: int = 0


@dataclass
class _Screening:
    """What is known while one batch is screened."""

    batch: Batch
    summary: Summary
    ours: dict[str, Entries]
    new: set[str]
    """The entities that had no entry before this batch."""
    theirs: dict[str, set[str]]
    held: dict[Mark, str | None]
    """Why the removals of each kind are held. The reason is None if it was given earlier."""
    changed: dict[Key, Entry] = field(default_factory=dict)
    counts: dict[Mark, _Count] = field(default_factory=lambda: {it: _Count() for it in WAITING})

    def enter(self, entry: Entry) -> None:
        self.changed[entry.key] = entry
        if entry.urn in self.ours:
            self.ours[entry.urn][entry.aspect] = entry


class Guard:
    """Stands before one stream's channel, or before its plan.

    A removal that may not go yet waits as a mark in the inventory. A later write of its key takes
    the mark away, and `release` sends those that are left.
    """

    def __init__(self, pipeline: Pipeline, inventory: Inventory, report: Report) -> None:
        self.pipeline, self.inventory, self._report = pipeline, inventory, report
        self._is_mirror = ownership.is_mirror(pipeline)
        self._states_deletions = ownership.states_deletions(pipeline)
        self._states_soft_deletions = ownership.states_soft_deletions(pipeline)
        self._size_now: Amount | None = None
        self.has_held = False

    def screen(self, batch: Batch) -> Batch:
        """Gives the batch without the removals that are not ours to make, or that have to wait."""
        if self._is_mirror:
            self._keep_returned_entities(batch.records)
        urns = {record.urn for record in batch.records if _removes(record)}
        if not urns:
            self.inventory.put(_entry(it) for it in batch.records if not it.is_timeseries)
            return batch
        inventory, passed = self.inventory, list[Proposal]()
        summary, ours = inventory.summary(), inventory.of_entities(urns)
        now = _Screening(
            batch,
            summary,
            {urn: ours[urn] for urn in urns},
            {urn for urn in urns if not ours[urn]},
            inventory.written_by_others(urns),
            {mark: None for mark in WAITING if summary.held_since and inventory.count(mark)},
        )
        for record in batch.records:
            if not _removes(record):
                passed.append(record)
                if not record.is_timeseries:
                    now.enter(Entry(*_entry(record)))
            elif record.change_type == "DELETE":
                passed += self._deletions(record, now)
            elif self._admits_soft_deletion(record, now):
                passed.append(record)
        with inventory.store.transaction():
            inventory.put(now.changed.values())
            self._note(now.counts, [reason for reason in now.held.values() if reason])
        for record in passed if self._is_mirror else ():
            if record.change_type == "DELETE":
                self._report.source.add(
                    ENTITIES_DELETED if record.is_key_aspect else ASPECTS_DELETED
                )
        return replace(batch, records=passed)

    def _keep_returned_entities(self, records: Sequence[Proposal]) -> None:
        """Drops the held deletion of each entity that is back, which may have fewer aspects."""
        inventory = self.inventory
        if not (records and inventory.summary().held_since):
            return
        keys = [it for it in records if it.is_key_aspect and it.change_type != "DELETE"]
        ours = inventory.of_entities(it.urn for it in keys).values()
        held = {it.key for entries in ours for it in entries.values() if it.mark == Mark.TO_DELETE}
        if back := [it for it in keys if it.key in held]:
            inventory.doubt_deletions(it.urn for it in back)
            inventory.forget(it.key for it in back if it.created)  # To store the new `created`.
            self._report.warn(_KEPT)

    def _admits_soft_deletion(self, record: Proposal, now: _Screening) -> bool:
        entry, entries, how = Entry(*_entry(record)), now.ours[record.urn], now.batch.removals
        is_stated = how == "streamed" and self._states_soft_deletions
        if not (is_stated or self._is_mirror) and "status" in now.theirs[record.urn]:
            now.enter(entry._replace(mark=Mark.DEFERRED))
            return False
        was_mirrored = self._is_mirror and record.urn not in now.new
        status = entries.get("status") or (was_mirrored and next(iter(entries.values())))
        # A connector's own state may know entities from before the inventory began.
        is_stale = how == "collected" and not self._is_mirror
        is_live = status.mark not in _DONE.values() if status else is_stale
        is_first_copy = self._is_mirror and not now.summary.sizes
        if is_live and not (is_stated or is_first_copy or _is_uncounted(record.urn)):
            if how == "approved" and status and status.mark == Mark.TO_SOFT_DELETE:
                return True  # `release` marks it once it is stored.
            is_of_a_set = how == "collected" or (how == "streamed" and not self._is_mirror)
            if is_of_a_set or not self._fits(Mark.TO_SOFT_DELETE, record.urn, 0, now):
                now.enter(entry._replace(mark=Mark.TO_SOFT_DELETE))
                return False
        now.enter(entry._replace(mark=Mark.SOFT_DELETED))
        return True

    def _deletions(self, record: Proposal, now: _Screening) -> list[Proposal]:
        """Gives what is sent for this deletion: itself, nothing, or those of our own aspects."""
        entries, theirs, how = now.ours[record.urn], now.theirs[record.urn], now.batch.removals
        doomed = [it for it in entries.values() if record.is_key_aspect or it.key == record.key]
        is_stated = self._states_deletions
        knows_all = self._is_mirror and now.summary.covers_first_copy and not now.summary.is_adopted
        if knows_all and not doomed and how != "approved":
            return []
        if not is_stated and (record.aspect in theirs or (record.is_key_aspect and theirs)):
            only_ours = [it for it in doomed if it.aspect not in {*theirs, record.aspect, ""}]
            for entry in set(doomed) - set(only_ours):
                now.enter(entry._replace(mark=Mark.DELETED))
            return [sent for it in only_ours for sent in self._deletions(deletion_of(it), now)]
        entry = entries.get(record.aspect) or Entry(*_entry(record))
        if how == "approved" and entry.mark == Mark.TO_DELETE:
            return [record]  # `release` marks it once it is stored.
        aspects = _aspects_at_stake(entry, entries)
        if not is_stated and (
            how == "collected" or not self._fits(Mark.TO_DELETE, record.urn, aspects, now)
        ):
            now.enter(entry._replace(mark=Mark.TO_DELETE))
            return []
        for it in (*doomed, entry):
            now.enter(it._replace(mark=Mark.DELETED))
        return [record]

    def _fits(self, kind: Mark, urn: str, aspects: int, now: _Screening) -> bool:
        """Counts one removal of a stream, unless it is past the limit."""
        if now.batch.removals == "approved" or (kind == Mark.TO_DELETE and not aspects):
            return True
        count = now.counts[kind]
        if kind not in now.held:
            entities = len(count.urns) + (urn not in count.urns)
            if not (reason := self._excess(kind, entities, count.aspects + aspects, now.summary)):
                count.urns.add(urn)
                count.aspects += aspects
                return True
            now.held[kind] = reason
        self.has_held = True
        return False

    def _excess(self, kind: Mark, entities: int, aspects: int, summary: Summary) -> str | None:
        if not (size := limits.size_before(summary)):
            size = self._size_now = self._size_now or self.size()
        if kind == Mark.TO_SOFT_DELETE:
            return limits.too_many_soft_deletions(self.pipeline, summary, entities, size)
        return limits.too_many_hard_deletions(self.pipeline, summary, entities, aspects, size)

    def _note(self, counts: dict[Mark, _Count], reasons: Sequence[str]) -> None:
        soft, hard = (counts.get(mark, _Count()) for mark in WAITING)
        if soft.urns or hard.urns or reasons:
            with self.inventory.changing_summary() as it:
                it.soft_deletions = limits.added(it, it.soft_deletions, len(soft.urns), 0)
                it.hard_deletions = limits.added(
                    it, it.hard_deletions, len(hard.urns), hard.aspects
                )
                if reasons:
                    it.held_since, it.held_because = it.held_since or time.time(), [*reasons]

    def created_again(self, records: Iterable[Proposal]) -> list[Entry]:
        """Finds the keys of the entities that are newer than what the target may hold."""
        if not (times := [(record, record.created) for record in records if record.created]):
            return []
        ours = self.inventory.of_entities(record.urn for record, _ in times)
        entries = ((ours[record.urn].get(record.aspect), time) for record, time in times)
        being_deleted = set(self.inventory.summary().being_deleted)
        return [
            it
            for it, time in entries
            if it and ((it.created or time) < time or it.urn in being_deleted)
        ]

    def size(self) -> Amount:
        return self.inventory.size(limits.UNCOUNTED_TYPES, only_listed=not self._is_mirror)

    def release(
        self, batches_for: Callable[[list[Entry]], Iterable[Batch]], *, force: bool
    ) -> Iterator[Batch]:
        """Sends each kind of waiting removals whole, or holds it whole."""
        inventory, reasons, has_forced = self.inventory, [], False
        for kind in WAITING:
            entities, aspects = self._waiting(kind)
            reason = entities and self._excess(kind, entities, aspects, inventory.summary())
            if reason and not force:
                reasons.append(reason)
                continue
            has_forced |= bool(reason)
            for page in inventory.pages(kind):
                yield from (replace(batch, removals="approved") for batch in batches_for(page))
                yield Batch(wait_for="stored")
                self._mark_as_done(page)
            if entities:
                with inventory.changing_summary() as it:
                    amounts = (
                        it.soft_deletions if kind == Mark.TO_SOFT_DELETE else it.hard_deletions
                    )
                    amounts[:] = limits.added(it, amounts, entities, aspects)
        if reasons or has_forced or inventory.summary().held_since:
            with inventory.changing_summary() as it:
                it.held_since = (it.held_since or time.time()) if reasons else None
                it.held_because = reasons
                if has_forced:  # What was approved is no part of the next 24 hours.
                    it.sizes, it.soft_deletions, it.hard_deletions = [self.size()], [], []

    def _waiting(self, kind: Mark) -> tuple[int, int]:
        """Counts the entities and the aspects that the waiting removals of one kind would cost."""
        entities, aspects, last = 0, 0, ""
        for page in self.inventory.pages(kind):
            ours = self.inventory.of_entities(entry.urn for entry in page)
            for entry in page:
                at_stake = kind == Mark.TO_SOFT_DELETE or _aspects_at_stake(entry, ours[entry.urn])
                entities += bool(at_stake) and entry.urn != last
                aspects, last = aspects + at_stake, entry.urn if at_stake else last
        return entities, aspects

    def _mark_as_done(self, page: Sequence[Entry]) -> None:
        ours, done = self.inventory.of_entities(entry.urn for entry in page), list[Entry]()
        for entry in (it for it in page if ours[it.urn].get(it.aspect, it).mark == it.mark):
            is_whole = entry.mark == Mark.TO_DELETE and entry.key == entity_key(entry.urn)
            mark = _DONE[Mark(entry.mark)]
            done += (
                it._replace(mark=mark) for it in (ours[entry.urn].values() if is_whole else [entry])
            )
        self.inventory.put(done)
        for name, mark in ((SOFT_DELETED, Mark.SOFT_DELETED), (RETRACTED, Mark.DELETED)):
            if not self._is_mirror and (count := sum(it.mark == mark for it in done)):
                self._report.source.add(name, count)

    def report_held(self) -> None:
        if words := held_removals(self.inventory):
            self._report.delivery.removals_held = self.inventory.count(*WAITING)
            self._report.fail(f"{words}\n{HOW_TO_APPROVE}", REMOVALS)


def held_removals(inventory: Inventory) -> str | None:
    """Says how many removals are held, and why."""
    reasons = inventory.summary().held_because
    count = reasons and inventory.count(*WAITING)
    return " ".join([f"Removals held: {count:,}.", *reasons]) if count else None


def deletion_of(entry: Entry) -> Proposal:
    return Proposal(*entry.key, change_type="DELETE", origin=entry.origin)


def _removes(record: Proposal) -> bool:
    if record.aspect == "status" and b"true" in record.value:
        return record.change_type != "PATCH" and is_removed(record)
    return record.change_type == "DELETE" and not record.is_timeseries


def _entry(record: Proposal) -> PlainEntry:
    """A plain tuple, since one is made for every record."""
    return (
        record.urn,
        record.aspect,
        Mark.PATCHED if record.change_type == "PATCH" and record.aspect != "status" else 0,
        record.origin,
        None if record.is_aggregate else record.digest,
        record.created,
    )


def _is_uncounted(urn: str) -> bool:
    return entity_type(urn) in limits.UNCOUNTED_TYPES


def _aspects_at_stake(deleted: Entry, entries: Entries) -> int:
    """Counts what a deletion costs. What was removed already, softly too, costs nothing."""
    status, key = entries.get("status"), entries.get(entity_key(deleted.urn)[1])
    if _is_uncounted(deleted.urn) or (status and status.mark == Mark.SOFT_DELETED):
        return 0
    if deleted.key == entity_key(deleted.urn):
        return sum(it.mark != Mark.DELETED for it in entries.values()) if entries else 1
    return int(deleted.mark != Mark.DELETED and not (key and key.mark == Mark.TO_DELETE))
