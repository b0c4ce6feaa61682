"""Holds back the changes that a source's API does not show yet, since it reads from a replica."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Key, Proposal, is_event
from metadata_assets.core.model.reader import AspectReader


class Awaited(NamedTuple):
    """A key's last change."""

    key: Key
    version: int | None
    """The version that the key has after it, or None after a deletion."""
    until: float
    """When the source is taken at its word, in epoch seconds. A later message may be lost."""


def sort_out(
    source: AspectReader,
    earlier: Sequence[Awaited],
    messages: Sequence[Proposal],
    until: float,
    now: float,
) -> tuple[list[Proposal], list[Awaited]]:
    """Gives the messages that can be looked up now, earlier ones too, and the changes that wait."""
    last = {it.key: it for it in earlier}
    for message in messages:
        if message.deletes_entity:  # Its other aspects have no message.
            last = {key: it for key, it in last.items() if key[0] != message.urn}
        if message.urn and message.aspect and not is_event(message):
            version = None if message.change_type == "DELETE" else _version(message)
            last[message.key] = Awaited(message.key, version, until)
    recent = [it for it in last.values() if now < it.until]
    shown = {record.key: _version(record) for record in source.current(it.key for it in recent)}
    waiting = {it.key: it for it in recent if not _has_arrived(it, shown.get(it.key))}

    def is_due(message: Proposal) -> bool:
        awaited = waiting.get(message.key)
        # A deletion that a later write has followed must still go before that write.
        return not awaited or (message.change_type == "DELETE" and awaited.version is not None)

    return list(filter(is_due, [*map(_message, earlier), *messages])), list(waiting.values())


def _has_arrived(change: Awaited, shown: int | None) -> bool:
    if change.version is None:
        return shown is None
    return shown is not None and shown >= change.version


def _message(change: Awaited) -> Proposal:
    return Proposal(*change.key, change_type="DELETE" if change.version is None else "UPSERT")


def _version(record: Proposal) -> int:
    with suppress(ValueError, LookupError, TypeError):
        return int(aspects.loads(record.system_metadata or b"{}")["version"])
    return 0
