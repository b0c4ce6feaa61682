"""Sums up kept changes by entity and by column."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from metadata_assets.catalog.names import describe
from metadata_assets.core.model.changes import (
    BREAKING_KINDS,
    NAMED,
    BreakingChange,
    BreakingKind,
    Changes,
    noun_of,
)
from metadata_assets.core.model.urn import entity_type
from metadata_assets.engine.changes import wording
from metadata_assets.engine.changes.items import Item, hides
from metadata_assets.engine.delivery.limits import UNCOUNTED_TYPES


class Tally:
    """Takes the items of one entity after another, in bounded memory."""

    def __init__(self, preferred: Collection[str] = ()) -> None:
        """Of many entities that are gone, the `preferred` ones are named."""
        self._entities = defaultdict[str, Counter[str]](Counter)
        self._columns_added, self._counts = 0, Counter[BreakingKind]()
        self._named = {kind: list[BreakingChange]() for kind in BREAKING_KINDS}
        self._preferred = preferred

    def add(self, items: Sequence[Item]) -> None:
        if not (verb := _verb(items)):
            return
        urn = items[0].urn
        self._entities[noun_of(urn)][verb] += 1
        if verb == "gone" and entity_type(urn) not in UNCOUNTED_TYPES:
            self._add_breaking(BreakingChange("gone", urn, describe(urn).name))
        for item in items if verb == "changed" else ():
            if item.aspect == "schemaMetadata" and item.before is not None:
                self._add_columns(item)

    def add_created(self, by_noun: Mapping[str, int]) -> None:
        for noun, count in by_noun.items():
            self._entities[noun]["added"] += count

    def _add_columns(self, item: Item) -> None:
        for column, old, new in wording.column_changes(*item.values):
            if old is None:
                self._columns_added += 1
                continue
            kind: BreakingKind = "dropped" if new is None else "retyped"
            name = describe(item.urn).name
            self._add_breaking(BreakingChange(kind, item.urn, name, column, old, new))

    def _add_breaking(self, change: BreakingChange) -> None:
        self._counts[change.kind] += 1
        if len(named := self._named[change.kind]) == 2 * NAMED:
            named[:] = self._first(named)
        named.append(change)

    def _first(self, named: list[BreakingChange]) -> list[BreakingChange]:
        def order(it: BreakingChange) -> tuple[bool, bool, str, str]:
            is_dataset = entity_type(it.urn) == "dataset"
            return it.urn not in self._preferred, not is_dataset, it.urn, it.column or ""

        return sorted(named, key=order)[:NAMED]

    @property
    def changes(self) -> Changes:
        return Changes(
            {noun: dict(counts) for noun, counts in sorted(self._entities.items())},
            self._columns_added,
            dict(self._counts),
            [change for named in self._named.values() for change in self._first(named)],
        )


def _verb(items: Sequence[Item]) -> str | None:
    """Says what became of the entity. Deleting one that was soft-deleted is no news."""
    whole = next((item for item in items if item.is_entity), None)
    status = next((item for item in items if item.aspect == "status"), None)
    was_hidden = bool(status and hides(status.before))
    if whole and whole.effect == "removed":
        return None if was_hidden else "gone"
    if status and status.is_soft_deletion:
        return "gone"
    if whole or (status and was_hidden and not hides(status.after)):
        return "added"
    return "changed" if items else None
