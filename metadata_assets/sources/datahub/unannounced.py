"""Remembers the entities that a mirror found deleted with no message.

Their earlier timeseries values are still on the source's topic, and `verify` must not expect them.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources.base import Notes

_NOTE = "found deleted"
_MOST_ENTITIES = 5000


def note_deleted(notes: Notes, times: Mapping[str, datetime]) -> None:
    """Each time is the latest at which the entity is known to have been absent."""
    if times:
        noted = [(urn, at) for urn, at in notes.get(_NOTE) or () if urn not in times]
        noted += ((urn, at.isoformat()) for urn, at in times.items())
        notes.put(_NOTE, noted[-_MOST_ENTITIES:])


def forget_announced(notes: Notes, messages: Sequence[Proposal]) -> None:
    """A deletion's message may come after we found it, and has the exact time."""
    if announced := {it.urn for it in messages if it.deletes_entity}:
        noted = notes.get(_NOTE) or ()
        if len(left := [(urn, at) for urn, at in noted if urn not in announced]) < len(noted):
            notes.put(_NOTE, left)


def deletion_times(notes: Notes, created: Mapping[str, datetime]) -> dict[str, datetime]:
    """An entity that seemed absent after its creation was only late on a replica."""
    times = ((urn, datetime.fromisoformat(at)) for urn, at in notes.get(_NOTE) or ())
    return {urn: at for urn, at in times if urn in created and at <= created[urn]}
