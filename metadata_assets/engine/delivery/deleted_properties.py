"""Delivers what a structured property had before the source soft-deleted it.

A server refuses the values and the definition of a soft-deleted property, and in a backfill or a
repair the deletion may have arrived first. So the property is restored while they are sent.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from metadata_assets.core.model.proposal import Proposal, Refusal, is_removed
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.engine.delivery.writes import Mode, Resend
from metadata_assets.sinks.base import BatchRefused
from metadata_assets.state.dead_letters import DeadLetter

_SOFT_DELETED = re.compile(r"soft.deleted", re.IGNORECASE)
_RESTORED = "The property was restored for its earlier values, and is to be soft-deleted again."


def resend_past_deletions(channel: Channel, refused: Sequence[DeadLetter]) -> None:
    """A property that only the target has soft-deleted is left as it is."""
    blocked = [it.record for it in refused if it.readable and _SOFT_DELETED.search(it.reason)]
    names = sorted({name for record in blocked for name in _properties_of(record)})
    lookups = channel.look_up([Proposal(name, "status") for name in names])
    if not (statuses := [it for found in lookups for it in found.records if is_removed(it)]):
        return
    # Should this run stop before it has sent them again, the next one retries these letters.
    channel.ledger.unreadable([Refusal(status, _RESTORED) for status in statuses], Resend())
    channel.outbox.save()
    with suppress(BatchRefused):  # The records are then refused once more, and say why.
        restored = [Proposal.of(status.urn, "status", {"removed": False}) for status in statuses]
        channel.target.first.write(restored, Mode(sync=True, past_queue=True))
    channel.resend(blocked, Resend(), sync=True)
    channel.resend(statuses, Resend(), sync=True)


def _properties_of(record: Proposal) -> list[str]:
    if record.aspect == "propertyDefinition":
        return [record.urn]
    if record.aspect == "structuredProperties" and not record.syntax_error():
        return [str(name) for name in pluck(record.json(), "properties.propertyUrn")]
    return []
