"""Keeps people's edits: a scan writes (the target's elements - ours before) + ours now."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.elements import EMPTY, Elements, elements_of, with_elements
from metadata_assets.core.model.proposal import Key, Oversized, Proposal, Refusal, is_removed
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.engine.delivery.ownership import Merging
from metadata_assets.state.inventory import Inventory, Supplied
from metadata_assets.transformers.fields import difference_as_patch

_REMEMBERED_BYTES = 16 << 20


def merge(
    stored: Elements, given: Elements, before: Supplied, theirs: Supplied
) -> tuple[Elements, Supplied]:
    """Gives the elements to write, and those that count as ours afterwards.

    `before` is what we supplied so far, and `theirs` what other pipelines did.
    """
    slots = {element.slot for element in given.values()}

    def goes(name: str) -> bool:
        if name in given or name in theirs:
            return False
        element = stored[name]
        if element.is_edge:
            return not element.is_drawn_by_hand
        # A property's value that we gave too gives way to our next one. A person's domain stays.
        is_outdated = element.field == "properties" and element.slot in slots
        return before.get(name, False) or (name in before and is_outdated)

    kept = {name: element for name, element in stored.items() if not goes(name)}
    taken = {element.slot for name, element in kept.items() if name not in given} - {None}
    result, supplied = Elements(), Supplied()
    for name, element in given.items():
        if name in stored or element.slot not in taken:
            supplied[name] = _only_pipelines_gave(name, stored, before, theirs)
            result[name] = element if supplied[name] else stored[name]
    return result | {name: kept[name] for name in kept if name not in result}, supplied


def _only_pipelines_gave(name: str, stored: Elements, before: Supplied, theirs: Supplied) -> bool:
    if name not in stored:
        return True
    if stored[name].is_edge:
        return not stored[name].is_drawn_by_hand
    return before.get(name, theirs.get(name, False))


@dataclass
class Merged:
    """Records as they are to be written to one place, where no key comes twice."""

    records: list[Proposal] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    stored: dict[Key, Proposal | None] = field(default_factory=dict)
    """What each merged record was merged with."""
    before: dict[Key, Supplied] = field(default_factory=dict)
    after: dict[Key, Supplied] = field(default_factory=dict)
    edits_kept: set[Key] = field(default_factory=set)

    @property
    def values(self) -> dict[Key, bytes | None]:
        return {key: it.value if it else None for key, it in self.stored.items()}


class Merger:
    """Merges a scan's records with one place of the target. All lanes share it."""

    def __init__(
        self,
        inventory: Inventory,
        reader: Callable[[], AspectReader] | None,
        merging: Merging,
        *,
        writes_at_once: bool,
    ) -> None:
        """Where a write is not stored at once, we remember its value for the key's next merge."""
        self._inventory, self._reader, self._merging = inventory, reader, merging
        self._writes_at_once, self._lock = writes_at_once, threading.Lock()
        self._sent, self._sent_bytes = dict[Key, bytes](), 0

    def concerns(self, record: Proposal) -> bool:
        return record.aspect in self._merging.aspects and record.change_type in ("UPSERT", "PATCH")

    def merges_list(self, record: Proposal) -> bool:
        return record.aspect != "status" and self.concerns(record)

    def merged(self, records: Sequence[Proposal]) -> Merged:
        """Also enters the new elements in the inventory. Call `settle` after the write."""
        keys = [record.key for record in records if self.concerns(record)]
        result = Merged(stored=self.read(keys))
        urns = {record.urn for record in records if self.merges_list(record)}
        ours, theirs = self._inventory.supplied(urns) if urns else ({}, {})
        for record in records:
            if not self.concerns(record):
                result.records.append(record)
                continue
            if record.aspect == "status":
                result.records += self._merge_status(record, result)
                continue
            before = result.before[record.key] = ours.get(record.key, {})
            try:
                result.records += self._merge(record, before, theirs.get(record.key, {}), result)
            except ValueError as error:
                result.refused.append(Refusal(record, f"It cannot be merged. {error}"))
        self._save(
            {key: result.before[key] | now for key, now in result.after.items()}, result.before
        )
        return result

    def _merge_status(self, record: Proposal, result: Merged) -> list[Proposal]:
        """A scan knows only `removed`. The other fields are the stage that a person chose."""
        stored = result.stored.get(record.key)
        may_be_removed = record.key not in result.stored or bool(stored and is_removed(stored))
        if self._merging.keeps_removed and may_be_removed:
            return []
        if stored and record.change_type == "UPSERT":
            with suppress(ValueError, AttributeError):  # The target will say what is wrong with it.
                given = record.json()
                if "lifecycleStage" in stored.json().keys() - given.keys():
                    result.edits_kept.add(record.key)
                    return [record.with_value(stored.json() | given)]
        return [record]

    def _merge(
        self, record: Proposal, before: Supplied, theirs: Supplied, result: Merged
    ) -> list[Proposal]:
        key, aspect = record.key, record.aspect
        if key not in result.stored:
            patches, result.after[key] = difference_as_patch(record, before)
            return patches
        if isinstance(stored := result.stored[key], Oversized):
            raise ValueError(stored.syntax_error())
        value = stored.value if stored else None
        elements = elements_of(aspect, value)
        if record.change_type == "PATCH":
            with suppress(ValueError):  # The target will say what is wrong with it.
                result.after[key] = _after_patch(record, value, elements, before, theirs)
            return [record]
        if not elements:  # With nothing to lose, the target judges a record of the wrong shape.
            try:
                elements_of(aspect, record.value)
            except ValueError:
                return [record]
        given = elements_of(aspect, record.value)
        merged, result.after[key] = merge(elements, given, before, theirs)
        if merged != given:
            record = replace(record, value=with_elements(aspect, record.value, merged, value))
        if merged.keys() != given.keys():
            result.edits_kept.add(key)
        if self._writes_at_once:
            assert self._reader
            record = unless_changed(record, stored, server=self._reader().is_server)
        return [record]

    def read(self, keys: Sequence[Key]) -> dict[Key, Proposal | None]:
        """Leaves out the keys that cannot be read. The right to read goes by entity type."""
        if not (self._reader and keys):
            return {}
        with self._lock:
            found: dict[Key, Proposal | None] = {
                key: Proposal(*key, self._sent[key]) for key in keys if key in self._sent
            }
        reader, unknown = self._reader(), [key for key in keys if key not in found]
        try:
            stored = {record.key: record for record in reader.current(unknown)}
        except PermanentError:
            types = {Proposal(*key).entity_type for key in unknown}
            for name in types if len(types) > 1 else ():
                found |= self.read([key for key in unknown if Proposal(*key).entity_type == name])
            return found
        return found | {key: stored.get(key) for key in unknown}

    def settle(self, merged: Merged, refused: Iterable[Key]) -> None:
        """Forgets the elements that the write removed, and those that a refused one did not add."""
        failed = set(refused)
        now = {key: merged.before[key] if key in failed else it for key, it in merged.after.items()}
        self._save(now, {key: merged.before[key] | it for key, it in merged.after.items()})
        if not self._writes_at_once:
            self._remember(merged, failed)

    def _save(self, now: Mapping[Key, Supplied], saved: Mapping[Key, Supplied]) -> None:
        self._inventory.put_supplied({key: it for key, it in now.items() if it != saved[key]})

    def _remember(self, merged: Merged, failed: set[Key]) -> None:
        values = merged.values
        with self._lock:
            for record in merged.records:
                if record.key in values and record.key not in failed:
                    with suppress(ValueError):
                        value = apply(record, values[record.key]) or b""
                        self._sent_bytes += len(value) - len(self._sent.pop(record.key, b""))
                        self._sent[record.key] = value
            while self._sent_bytes > _REMEMBERED_BYTES:
                for key in list(islice(self._sent, 100)):
                    self._sent_bytes -= len(self._sent.pop(key))


def unless_changed(record: Proposal, stored: Proposal | None, *, server: bool) -> Proposal:
    """Makes the write conditional on the version of `stored`, if that has one."""
    with suppress(ValueError, LookupError, TypeError):
        version = -1
        if stored:
            system = aspects.loads(stored.system_metadata or b"")
            version = system["version"] if server else system["properties"]["sysVersion"]
        return replace(record, headers={"If-Version-Match": str(version), **(record.headers or {})})
    return record


def _after_patch(
    record: Proposal, value: bytes | None, stored: Elements, before: Supplied, theirs: Supplied
) -> Supplied:
    """A patch goes as it is. What it adds is ours, as is what it would add to an empty aspect."""
    patched = elements_of(record.aspect, apply(record, value))
    named = patched.keys() - stored.keys()
    with suppress(ValueError):
        empty = aspects.dumps(EMPTY.get(record.aspect, {}))
        named |= elements_of(record.aspect, apply(record, empty)).keys()
    now = before | {name: _only_pipelines_gave(name, stored, before, theirs) for name in named}
    return {name: only_pipelines for name, only_pipelines in now.items() if name in patched}
