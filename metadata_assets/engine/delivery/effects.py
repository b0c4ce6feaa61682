"""Works out what records will do to a target, before they are sent. `plan` and `undo` share it."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.differences import is_stamp
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.patch import NoTemplateError
from metadata_assets.core.model.proposal import (
    Key,
    Oversized,
    Proposal,
    entity_key,
    is_event,
    is_removed,
)
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.server_made import added_aspects, possible_siblings
from metadata_assets.engine.delivery.new_entities import NewEntities
from metadata_assets.state.changes import AspectChange, KeptChanges

_MAX_STORED_BYTES = 8 << 20
_REMEMBERED_ENTITIES = 250_000
_IMPLIED_KEY = b""
"""The value of a key aspect that was not sent, but that any other write implies."""

Fate = Literal["created", "deleted", "hidden"]


class _TooMuchStored(Exception):
    """The target's values for these records are too large to hold at once."""


class Noted(NamedTuple):
    """A kept change without its values, which may be too large to hold for a whole batch."""

    key: Key
    is_deletion: bool
    was_newer: bool
    """The value that it replaces was written later than the record's own."""
    of_new_entity: bool
    """The run has created or deleted its entity."""
    fate: Fate | None
    """What it does to its entity as a whole."""


@dataclass
class Outlook:
    """What some records will do to the target."""

    changing: set[Key] = field(default_factory=set)
    """The keys that will change, whether or not their earlier values are kept."""
    held: set[Key] | None = None
    """If it is a set, it gains the keys that the target holds as given, stamps included."""


@dataclass
class _Entity:
    """What one entity will hold once the records so far have arrived."""

    values: dict[str, bytes] = field(default_factory=dict)
    """The aspects that the records at hand need. The entity exists if its key is among them."""
    is_new: bool = False
    """The run has created or deleted it, so all that it holds is among the kept changes."""
    stamps: dict[str, bytes | None] = field(default_factory=dict)
    """The system metadata of the values that were read."""


class Effects:
    """Predicts each record's change from what the target holds, and keeps it.

    Threads may share one, as long as each entity's records come through one thread.
    """

    def __init__(
        self,
        target: AspectReader,
        kept: KeptChanges,
        *,
        keeps_creations: bool = True,
        is_plan: bool = False,
        begin: Callable[[], None] | None = None,
    ) -> None:
        """`begin` is called before the first change is kept."""
        self._begin, self._is_plan = begin, is_plan
        self._target, self._kept, self._keeps_creations = target, kept, keeps_creations
        self._is_created: dict[int, bool] = {}
        """Where creations are not kept: whether the target lacked each recent entity, by hash."""
        self._new = NewEntities(target)
        self._absent_siblings = set[str]()
        """What the server lacked, and may since have created because of the run's lineage."""
        self._changed, self._lock = KeySet(), threading.Lock()
        self._changed.update(it.key for page in kept.pages() for entity in page for it in entity)

    def expect(self, records: Iterable[Proposal], threads: Executor) -> None:
        """Begins the reads that `note` will need for these records, if creations are not kept."""
        urns = {record.urn for record in records}
        self._new.ask_ahead([it for it in urns if hash(it) not in self._is_created], threads)

    def note(
        self,
        records: Sequence[Proposal],
        just_read: Mapping[Key, bytes | None] | None = None,
        outlook: Outlook | None = None,
    ) -> list[Noted]:
        """Keeps the changes that these records will make, in this order.

        `just_read` has values that the caller has from the target. `outlook` is filled in.
        """
        outlook = outlook or Outlook()
        if not self._keeps_creations:
            given, records = records, self._of_old_entities(records)
            old = {record.urn for record in records}
            outlook.changing.update([(it.urn, it.aspect) for it in given if it.urn not in old])
        if not records:
            return []
        try:
            entities = self._read(records, just_read or {})
        except _TooMuchStored:
            entities = None  # Split outside this block, whose traceback holds what was read.
        if entities is None:
            half = len(records) // 2
            parts, outlook.held = (records[:half], records[half:]), None
            return [it for part in parts for it in self.note(part, just_read, outlook)]
        if outlook.held is not None:
            outlook.held.update(self._held(records, entities))
            records = [record for record in records if record.key not in outlook.held]
        made = [it for record in records for it in self._apply(record, entities[record.urn])]
        outlook.changing.update(change.key for change in made)
        if not self._keeps_creations:
            made = self._without_creations(made)
        elif self._target.is_server and not self._is_plan:
            self._find_absent_siblings(made)
        if made and (begin := self._begin):
            begin()
            self._begin = None
        self._kept.add(made)
        with self._lock:
            self._changed.update(change.key for change in made)
        return [
            Noted(
                it.key,
                it.after is None,
                _is_later(entities[it.urn].stamps.get(it.aspect), it),
                entities[it.urn].is_new,
                _fate(it),
            )
            for it in made
        ]

    def without_identical(self, records: Sequence[Proposal]) -> Sequence[Proposal]:
        """Leaves out what is known to change nothing, without reading the target's values."""
        if not (same := self._target.identical(records)):
            return records
        deleted = {record.urn for record in records if record.change_type == "DELETE"}
        deleted |= {urn for urn in {it.urn for it in records} if entity_key(urn) in self._changed}
        return [
            it
            for it in records
            if it.key not in same or it.urn in deleted or it.key in self._changed
        ]

    def _held(self, records: Sequence[Proposal], entities: Mapping[str, _Entity]) -> Iterator[Key]:
        """Trusts no value that this run has changed, since the target may have refused that."""
        counts = Counter(record.key for record in records)
        deleted = {record.urn for record in records if record.change_type == "DELETE"}
        for record in records:
            before = entities[record.urn].values.get(record.aspect)
            is_alone = counts[record.key] == 1 and record.urn not in deleted
            if before is None or not is_alone or record.key in self._changed:
                continue
            with suppress(ValueError):
                after = apply(record, before)
                if record.is_key_aspect or after == before or self._matches(record, before, after):
                    yield record.key

    def _matches(self, record: Proposal, before: bytes, after: bytes | None) -> bool:
        sent, stored = Proposal(*record.key, after or b""), Proposal(*record.key, before)
        return compare(sent, stored, server=self._target.is_server).kind == MATCHED

    def _of_old_entities(self, records: Sequence[Proposal]) -> Sequence[Proposal]:
        """Leaves out the entities that this run creates, so that a first copy reads little."""
        is_created = self._is_created
        if len(is_created) > _REMEMBERED_ENTITIES:
            is_created = self._is_created = {}
        is_created |= {hash(it.urn): False for it in records if it.change_type == "DELETE"}
        every = {record.urn for record in records}
        unknown = {urn for urn in every if hash(urn) not in is_created}
        if absent := self._new.among(unknown, every - unknown):
            keys = [key for key in map(entity_key, absent) if key in self._changed]
            absent -= {urn for urn, _ in self._kept.last_values(keys, ())}
        is_created |= {hash(urn): urn in absent for urn in unknown}
        return [record for record in records if not is_created[hash(record.urn)]]

    def _find_absent_siblings(self, made: Sequence[AspectChange]) -> None:
        lineages = (
            Proposal(*it.key, it.after)
            for it in made
            if it.aspect == "upstreamLineage" and it.after
        )
        urns = {urn for lineage in lineages for urn in possible_siblings(lineage)}
        unknown = {it for it in urns - self._absent_siblings if entity_key(it) not in self._changed}
        with suppress(PermanentError):  # One that cannot be read counts as existing.
            self._absent_siblings.update(self._new.among(unknown, ()))

    def _made_as_siblings(self, urns: set[str]) -> set[str]:
        """Picks those that the server created for the run's lineage, and nobody has added to."""
        if not (once_absent := urns & self._absent_siblings):
            return set()
        self._absent_siblings.difference_update(once_absent)
        held = defaultdict[str, set[str]](set)
        for (urn, aspect), _ in self._target.sizes(list(once_absent)):
            held[urn].add(aspect)
        return {urn for urn in once_absent if held[urn] == added_aspects(urn, held[urn])}

    def _without_creations(self, made: Sequence[AspectChange]) -> list[AspectChange]:
        """What is created again after the run deleted it is kept, or it would look like an edit."""
        created = [it for it in made if it.before is None]
        keys = {key for it in created for key in (it.key, entity_key(it.urn))}
        deleted = set(self._kept.last_values([key for key in keys if key in self._changed], ()))
        kept = list[AspectChange]()
        for change in made:
            if change.after is None:
                deleted.add(change.key)
            if change.before is not None or deleted & {change.key, entity_key(change.urn)}:
                kept.append(change)
        return kept

    def _read(
        self, records: Sequence[Proposal], just_read: Mapping[Key, bytes | None]
    ) -> dict[str, _Entity]:
        """Reads what the entities hold now, or will once earlier records have arrived."""
        target, entities = self._target, defaultdict[str, _Entity](_Entity)
        urns = {record.urn for record in records}
        keys = {*(record.key for record in records if not is_event(record)), *map(entity_key, urns)}
        whole = {record.urn for record in records if self._may_delete_entity(record)}
        known = self._kept.last_values([key for key in keys if key in self._changed], whole)
        known |= {key: just_read[key] for key in keys & just_read.keys()}
        for key, value in known.items():
            entities[key[0]].is_new |= key == entity_key(key[0])
            if value is not None and not is_event(Proposal(*key, value)):
                entities[key[0]].values[key[1]] = value
        old = {urn for urn in urns if not entities[urn].is_new}
        if listed := list(whole & old):
            keys.update(key for key, _ in target.sizes(listed))
        unknown = [key for key in keys if key[0] in old and key not in known]
        for stored in self._stored(unknown, may_split=len(records) > 1):
            entities[stored.urn].values[stored.aspect] = stored.value
            entities[stored.urn].stamps[stored.aspect] = stored.system_metadata
        existing = {key[0] for key in known.keys() - just_read.keys() if key[0] in old}
        existing |= {urn for urn in old if entities[urn].values}
        # The catalog may hold an entity without its key aspect.
        if not target.is_server and (doubtful := list(old - existing)):
            existing.update(urn for (urn, _), _ in target.sizes(doubtful))
        for urn in existing:
            entities[urn].values.setdefault(entity_key(urn)[1], _IMPLIED_KEY)
        entities.update({urn: _Entity() for urn in self._made_as_siblings(existing)})
        return entities

    def _stored(self, keys: Sequence[Key], *, may_split: bool) -> Iterator[Proposal]:
        size = 0
        for stored in self._target.read([Proposal(*key) for key in keys]):
            if isinstance(stored, Oversized):
                raise PermanentError(f"{stored.aspect} of {stored.urn}: {stored.syntax_error()}")
            if (size := size + len(stored.value)) > _MAX_STORED_BYTES and may_split:
                raise _TooMuchStored
            yield stored

    def _may_delete_entity(self, record: Proposal) -> bool:
        """The catalog drops an entity with its last aspect."""
        return record.change_type == "DELETE" and (
            record.is_key_aspect or not self._target.is_server
        )

    def _apply(self, record: Proposal, entity: _Entity) -> Iterator[AspectChange]:
        urn, key_aspect = entity_key(record.urn)
        values = entity.values

        def set_to(aspect: str, value: bytes | None) -> AspectChange:
            before = values.pop(aspect, None)
            if value is not None:
                values[aspect] = value
            entity.is_new |= aspect == key_aspect
            return AspectChange(urn, aspect, before, value, record.system_metadata)

        if record.change_type == "DELETE":
            doomed = values if record.is_key_aspect else values.keys() & {record.aspect}
            yield from [set_to(aspect, None) for aspect in list(doomed)]
            if doomed and not self._target.is_server and values == {key_aspect: _IMPLIED_KEY}:
                yield set_to(key_aspect, None)
            return
        before, existed = values.get(record.aspect), key_aspect in values and not entity.is_new
        try:
            after = apply(record, before, entity_exists=existed)
        except ValueError as refusal:
            if not (isinstance(refusal, NoTemplateError) and self._target.is_server):
                return
            after = record.value  # The result is unknown, and a patch differs from any value.
        if key_aspect not in values:
            yield set_to(key_aspect, record.value if record.is_key_aspect else _IMPLIED_KEY)
        if is_event(record):
            if entity.is_new:  # So that `undo` can tell the run's own values from later ones.
                yield AspectChange(urn, record.aspect, None, record.value)
        elif not (
            record.is_key_aspect
            or is_unchanged(record.key, before, after, server=self._target.is_server)
        ):
            yield set_to(record.aspect, after)


def _fate(change: AspectChange) -> Fate | None:
    urn, aspect, _, after, _ = change
    if aspect.endswith("Key") and (urn, aspect) == entity_key(urn):
        return "deleted" if after is None else "created"
    may_hide = aspect == "status" and after and b"true" in after
    return "hidden" if may_hide and is_removed(Proposal(urn, aspect, after or b"")) else None


def _is_later(stored: bytes | None, change: AspectChange) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        theirs, ours = (aspects.loads(it or b"") for it in (stored, change.system_metadata))
        return bool(theirs["lastObserved"] > ours["lastObserved"])
    return False


def is_unchanged(key: Key, before: bytes | None, after: bytes | None, *, server: bool) -> bool:
    """Compares two values without their stamps, which a source may renew on every scan."""
    if before is None or after is None or before == after:
        return before == after
    verdict = compare(Proposal(*key, after), Proposal(*key, before), server=server)
    return verdict.kind == MATCHED or all(is_stamp(*it) for it in verdict.differences)
