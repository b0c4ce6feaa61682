"""What takes back one run's changes to one entity, and what has to stay."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from metadata_assets.core.model import aspects
from metadata_assets.core.model.compare import FIELDS_DROPPED, REWRITTEN, compare
from metadata_assets.core.model.elements import EDITABLE, EMPTY, elements_of
from metadata_assets.core.model.proposal import Proposal, entity_key, event_id, is_event
from metadata_assets.core.model.replay import remove_server_marks
from metadata_assets.core.model.server_made import MAINTAINED_ASPECTS, added_aspects
from metadata_assets.engine.changes import unmerge
from metadata_assets.engine.delivery.effects import is_unchanged
from metadata_assets.engine.delivery.merge import unless_changed
from metadata_assets.state.changes import AspectChange

_DEFINITION = "propertyDefinition"


class Held(NamedTuple):
    """What the target holds for one entity now."""

    aspects: Collection[str]
    """The names of all its versioned aspects."""
    values: Mapping[str, Proposal]
    """The values of the aspects that the run changed."""
    events: Sequence[Proposal]
    """Its newest timeseries values."""
    written_by_others: Collection[str]
    """The aspects that other pipelines have written too."""
    supplied_by_others: Mapping[str, Collection[str]]
    """By aspect, the elements that other pipelines supply."""
    side_effects: Collection[str] = ()
    """The aspects that the server's hooks wrote, and that go with what the run created."""


@dataclass
class Reversal:
    """The records that take back a run's changes to one entity, and what has to stay."""

    urn: str
    records: list[Proposal] = field(default_factory=list)
    changed_since: list[str] = field(default_factory=list)
    """The aspects that someone changed after the run."""
    maybe_trimmed: set[str] = field(default_factory=set)
    """The changed aspects that only lack fields, as they would if the server had trimmed them."""
    gained: list[str] = field(default_factory=list)
    """The aspects that keep an entity which the run created."""
    keeps_definition: bool = False
    """It is a structured property. A server would delete its values on every entity with it."""
    shared: list[str] = field(default_factory=list)
    """The aspects that stay, whole or in part, since another pipeline has written them too."""
    why_needed: str | None = None
    """Why an entity that the run created stays with all its aspects."""


def creates_entity(changes: Sequence[AspectChange]) -> bool:
    key = entity_key(changes[0].urn)
    return next((change.before is None for change in changes if change.key == key), False)


def reverse(
    changes: Sequence[AspectChange], held: Held, *, server: bool, was_complete: bool
) -> Reversal:
    """`was_complete` says that the run delivered all, so only its last value can be its own."""
    urn, key_aspect = entity_key(changes[0].urn)
    own_events = [it for c in changes if is_event(it := Proposal(*c.key, c.after or b""))]
    by_aspect = {name: list(steps) for name, steps in groupby(changes, lambda it: it.aspect)}
    for event in own_events:
        by_aspect.pop(event.aspect, None)
    existence = by_aspect.pop(key_aspect, [])
    deleted_by_run = any(step.after is None for step in existence)
    reversal = Reversal(urn)
    if was_complete and existence and existence[0].before is None and existence[-1].after is None:
        return reversal  # The run itself deleted what it had created.
    for aspect, steps in by_aspect.items():
        now, before = held.values.get(aspect), steps[0].before
        if is_unchanged((urn, aspect), now.value if now else None, before, server=server):
            continue
        if was_complete and is_unchanged((urn, aspect), steps[-1].after, before, server=server):
            continue
        is_ours = any(
            _is_result(step, now, server) for step in (steps[-1:] if was_complete else steps)
        )
        is_shared = aspect in held.written_by_others and aspect not in held.supplied_by_others
        if is_shared and before is None:
            reversal.shared.append(aspect)
        elif now and _merge(
            reversal, steps, now, held, is_ours=is_ours, server=server, was_complete=was_complete
        ):
            continue
        # Restoring an aspect would also bring back an entity that someone else has deleted.
        elif is_ours and (held.aspects or deleted_by_run):
            record = _restoring(urn, aspect, before)
            is_list = aspect in EDITABLE and now and before
            reversal.records.append(
                unless_changed(record, now, server=server) if is_list else record
            )
        else:
            reversal.changed_since.append(aspect)
            if server and _difference(steps[-1], now) == FIELDS_DROPPED:
                reversal.maybe_trimmed.add(aspect)
    reversal.records += [_restoring(urn, aspect, None) for aspect in held.side_effects]
    if existence and existence[0].before is None:
        if held.aspects:
            _delete_unless_used(reversal, held, own_events, server)
    elif existence and existence[0].before and not held.aspects and deleted_by_run:
        reversal.records.append(Proposal(urn, key_aspect, existence[0].before))
    if server and _DEFINITION in held.aspects and _deletes_definition(reversal.records):
        reversal.records, reversal.keeps_definition = [], True
    # A server would make these up on an entity's first write, if they did not come with it.
    first = _defaults(urn, [record.aspect for record in reversal.records])
    reversal.records.sort(key=lambda record: record.aspect not in first)
    return reversal


def _merge(
    reversal: Reversal,
    steps: Sequence[AspectChange],
    now: Proposal,
    held: Held,
    *,
    is_ours: bool,
    server: bool,
    was_complete: bool,
) -> bool:
    """Takes back the run's elements alone. Gives False if the aspect is to be taken as a whole."""
    aspect, before = now.aspect, steps[0].before
    if aspect not in EDITABLE:
        return False
    try:
        theirs = held.supplied_by_others.get(aspect, ())
        result = unmerge.reversed_steps(steps, now.value, theirs, was_complete=was_complete)
        stored, earlier = elements_of(aspect, now.value), elements_of(aspect, before)
    except ValueError:
        return False
    if is_ours and result.elements.keys() == earlier.keys():
        return False
    if result.has_shared:
        reversal.shared.append(aspect)
    if result.has_conflict:
        reversal.changed_since.append(aspect)
    if before is None and not result.elements and aspect in EMPTY and stored:
        reversal.records.append(_restoring(now.urn, aspect, None))
    elif not is_unchanged(now.key, now.value, result.value, server=server):
        record = _restoring(now.urn, aspect, result.value)
        reversal.records.append(unless_changed(record, now, server=server))
    return True


def _deletes_definition(records: Sequence[Proposal]) -> bool:
    deletions = (record for record in records if record.change_type == "DELETE")
    return any(it.is_key_aspect or it.aspect == _DEFINITION for it in deletions)


def _is_result(step: AspectChange, now: Proposal | None, server: bool) -> bool:
    if is_unchanged(step.key, now.value if now else None, step.after, server=server):
        return True
    if not (server and now):
        return False
    # The server may have trimmed what we sent. Its stamp tells that from someone's edit.
    stamp = _stamp(step.system_metadata)
    is_same_write = stamp is not None and stamp == _stamp(now.system_metadata)
    return is_same_write and _difference(step, now) in (FIELDS_DROPPED, REWRITTEN)


def _difference(step: AspectChange, now: Proposal | None) -> str | None:
    """Says how a server's value differs from the one that was sent."""
    return compare(Proposal(*step.key, step.after), now, server=True).kind if step.after else None


def _stamp(system_metadata: bytes | None) -> tuple[Any, Any] | None:
    with suppress(ValueError, TypeError, KeyError):
        system = aspects.loads(system_metadata or b"")
        return system["runId"], system["lastObserved"]
    return None


def _restoring(urn: str, aspect: str, value: bytes | None) -> Proposal:
    if value is None:
        return Proposal(urn, aspect, change_type="DELETE")
    record = Proposal(urn, aspect, value)
    if not record.syntax_error():
        remove_server_marks(record)
    return record


def _defaults(urn: str, names: Collection[str]) -> set[str]:
    """Picks the aspects that a server gives to any new entity."""
    return added_aspects(urn, names) - MAINTAINED_ASPECTS


def _delete_unless_used(
    reversal: Reversal, held: Held, own_events: Sequence[Proposal], server: bool
) -> None:
    """Deletes an entity that the run created, unless someone has added to it."""
    key = entity_key(reversal.urn)
    ours = {key[1], *(it.aspect for it in reversal.records if it.change_type == "DELETE")}
    if server:
        ours |= _defaults(reversal.urn, held.aspects)
    own_ids = {(event.aspect, event_id(event)) for event in own_events}
    later = {
        event.aspect for event in held.events if (event.aspect, event_id(event)) not in own_ids
    }
    reversal.shared = sorted({*reversal.shared, *held.written_by_others})
    named = {*reversal.changed_since, *reversal.shared}
    reversal.gained = sorted({*held.aspects, *later} - ours - named)
    if not (reversal.gained or named):
        reversal.records = [Proposal(*key, change_type="DELETE")]
