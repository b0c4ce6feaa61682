"""Reads what one place holds, and who else needs it, to work out each entity's reversal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.model.server_made import is_propagated
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.changes.reversal import Held, Reversal, creates_entity, reverse
from metadata_assets.engine.delivery.lockout import Lockout
from metadata_assets.state.changes import AspectChange, KeptChanges
from metadata_assets.state.inventory import Inventory

USED_TYPES = (
    *("tag", "glossaryTerm", "glossaryNode", "domain", "container"),
    *("corpuser", "corpGroup", "ownershipType"),
)
"""The types of the entities that exist for others to refer to."""
MAX_REFERRERS = 5000

_HOOKED = ("documentation", "siblings")
_REFERRERS_PER_READ = 100
_REMEMBERED_ENTITIES = 10_000


@dataclass
class Reverser:
    """Gives the same answer before, during and after the undo's own writes."""

    kept: KeptChanges
    reader: AspectReader
    inventory: Inventory
    lockout: Lockout
    was_complete: bool
    _needs: dict[str, str | None] = field(default_factory=dict)
    _asking: set[str] = field(default_factory=set)

    def reversals(self, page: Sequence[Sequence[AspectChange]]) -> list[Reversal]:
        held, server = self._held(page), self.reader.is_server
        found = list[Reversal]()
        for changes in page:
            urn = changes[0].urn
            reversal = reverse(changes, held[urn], server=server, was_complete=self.was_complete)
            reversal.records = self.lockout.harmless(reversal.records)
            may_be_used = entity_type(urn) in USED_TYPES and creates_entity(changes)
            if reversal.records and may_be_used and (reason := self._why_needed(urn)):
                reversal = Reversal(urn, why_needed=reason)
            found.append(reversal)
        return found

    def _held(self, page: Sequence[Sequence[AspectChange]]) -> dict[str, Held]:
        names, events = defaultdict[str, set[str]](set), defaultdict[str, list[Proposal]](list)
        values = defaultdict[str, dict[str, Proposal]](dict)
        changed = {it.key for steps in page for it in steps if it.aspect not in aspects.TIMESERIES}
        by_entity = {changes[0].urn: changes for changes in page}
        urns, side_effects = list(by_entity), defaultdict[str, set[str]](set)
        for event in self.reader.newest_events([it[0].urn for it in page if creates_entity(it)]):
            events[event.urn].append(event)
        hooked = {(urn, name) for urn in urns for name in _HOOKED if self.reader.is_server}
        for stored in self.reader.entities(urns, changed | hooked):
            names[stored.urn].add(stored.aspect)
            if stored.key in changed:
                values[stored.urn][stored.aspect] = stored
            elif stored.key in hooked and self._is_side_effect(stored, by_entity[stored.urn]):
                side_effects[stored.urn].add(stored.aspect)
        written = self.inventory.written_by_others(urns)
        supplied = defaultdict[str, dict[str, set[str]]](dict)
        for (urn, aspect), elements in self.inventory.supplied(urns)[1].items():
            supplied[urn][aspect] = set(elements)
        return {
            it: Held(
                *(names[it], values[it], events[it], written[it], supplied[it]),
                side_effects=sorted(side_effects[it].difference(written[it])),
            )
            for it in urns
        }

    def _is_side_effect(self, stored: Proposal, changes: Sequence[AspectChange]) -> bool:
        """Tells whether the server wrote this aspect because of an entity that the run created."""
        if stored.aspect == "documentation":
            return creates_entity(changes) and is_propagated(stored)
        # A server pairs a dbt node and its table, once the lineage of either names the other.
        partners = [] if stored.syntax_error() else pluck(stored.json(), "siblings")
        if len(partners) != 1:
            return False
        theirs = self.kept.of_entity(partners[0])
        is_linked = _adds_upstream(changes, partners[0]) or _adds_upstream(theirs, stored.urn)
        return is_linked and any(creates_entity(it) for it in (changes, theirs) if it)

    def _why_needed(self, urn: str) -> str | None:
        if urn in self._asking:  # Entities that only refer to each other go together.
            return None
        if urn in self._needs:
            return self._needs[urn]
        self._asking.add(urn)
        if (referrers := self.reader.referrers(urn, MAX_REFERRERS)) is None:
            reason: str | None = "the target cannot list all that use it"
        else:
            user = self._first_user(urn, sorted(referrers - {urn}))
            reason = user and f"{user} uses it"
        self._asking.remove(urn)
        if len(self._needs) > _REMEMBERED_ENTITIES:
            self._needs.clear()
        if reason or not self._asking:  # Otherwise the answer rests on one that is still open.
            self._needs[urn] = reason
        return reason

    def _first_user(self, urn: str, referrers: Sequence[str]) -> str | None:
        """Finds an entity that will still name `urn` after the undo. An index may be behind."""
        for part in chunks(referrers, _REFERRERS_PER_READ):
            stored = self.reader.current(key for key, _ in self.reader.sizes(part))
            uses = {record.key for record in stored if _names(record.value, urn)}
            changes = filter(None, map(self.kept.of_entity, {user for user, _ in uses}))
            for reversal in self.reversals(list(changes)):
                for record in reversal.records:
                    if record.deletes_entity:
                        uses = {key for key in uses if key[0] != record.urn}
                    elif not _names(record.value, urn):
                        uses.discard(record.key)
            if uses:
                return min(uses)[0]
        return None


def _adds_upstream(changes: Sequence[AspectChange], upstream: str) -> bool:
    lineage = (it for it in changes if it.aspect == "upstreamLineage")
    return any(_names(it.after or b"", upstream) for it in lineage)


def _names(value: bytes, urn: str) -> bool:
    """Both sides are encoded anew, since JSON has several spellings of one text."""
    try:
        return bool(value) and aspects.dumps(urn) in aspects.dumps(aspects.loads(value))
    except ValueError:
        return True
