"""One write to a DataHub server, which may queue a record, or drop it and still answer 200."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.compare import DIFFERENT, MATCHED, MISSING
from metadata_assets.core.model.proposal import Key, Proposal, Refusal, content
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.effects import Outlook
from metadata_assets.engine.delivery.late_writes import LateWrites
from metadata_assets.engine.delivery.sample import Sample
from metadata_assets.engine.delivery.up_to_date import UpToDate
from metadata_assets.engine.delivery.writes import Mode, Written, without
from metadata_assets.sinks.base import BatchRefused

_DROPPED_URN = (
    "The server answered 200 and did not store it. With STRICT_URN_VALIDATION_ENABLED it drops a "
    "URN that has a raw comma or parenthesis in a name. Percent-encode those."
)
_DROPPED_BY_INDEX = (
    "The server answered 200 and did not index this timeseries value. It may not fit the server's "
    "model: see the log of its consumer of change logs."
)
_DROPPED_BY_CONSUMER = (
    "The target read it from its topic and did not store it. Its reason is on the topic "
    "FailedMetadataChangeProposal_v1, or set `rest_fallback` to be told."
)


class OpenServer(NamedTuple):
    """A server that is written to, with what finds out whether it keeps what it is sent."""

    confirmer: Confirmer
    sample: Sample
    late_writes: LateWrites
    up_to_date: UpToDate | None


def write_to_server(
    opened: OpenServer, records: Sequence[Proposal], mode: Mode, outlook: Outlook | None
) -> Written:
    if not (opened.up_to_date and outlook and outlook.held is not None):
        return _write(opened, records, mode, outlook.changing if outlook else None)
    due, skipped = opened.up_to_date.split(records, outlook.held)
    written = _write(opened, due, mode, outlook.changing) if due else Written()
    opened.up_to_date.note_written(without(due, written.refused))
    opened.late_writes.note_written(skipped)
    return written


def _write(
    opened: OpenServer, records: Sequence[Proposal], mode: Mode, changing: Collection[Key] | None
) -> Written:
    """`changing` has keys that these records should change, where that is known."""
    confirmer, server, sent_at = opened.confirmer, opened.confirmer.server, time.time()
    if mode.sync and not (records := _without_held_definitions(confirmer, records)):
        return Written()
    past_queue = (mode.resend or mode.past_queue) and server.can_write_synchronously
    refused = server.store(records) if past_queue else server.write(records, sync=mode.sync)
    records = without(records, refused)
    if past_queue:
        queued: Sequence[Proposal] = [
            it for it in records if it.is_timeseries and it.change_type != "DELETE"
        ]
        queued = queued if mode.resend else server.queued(queued, sync=False)
    else:
        queued = server.queued(records, sync=mode.sync)
    if queued and mode.resend and confirmer.enabled:
        absent, queued = confirmer.wait_for(queued)
        if absent and not past_queue:  # One bad record takes the others with it.
            raise BatchRefused(_DROPPED_BY_CONSUMER)
        refused = [*refused, *(Refusal(record, _DROPPED_BY_INDEX) for record in absent)]
    will_confirm = confirmer.enabled and not mode.resend  # A resend has been read back already.
    if len(queued) < len(records):
        in_queue = set(map(content, queued))
        stored = [it for it in records if content(it) not in in_queue] if queued else records
        dropped, unknown = _read_back_odd_urns(confirmer, without(stored, refused))
        refused, queued = [*refused, *dropped], [*queued, *unknown]
        if unknown:
            stored = [record for record in stored if record not in unknown]
        stored = without(stored, refused)
        sampled = opened.sample.check(stored, changing, sent_at, is_resend=bool(mode.resend))
        refused += sampled.refused
        will_confirm &= bool(queued)
        # A deletion that is confirmed later could be resent over its entity's new aspects.
        unread = [it for it in sampled.queued if not (will_confirm and it.change_type == "DELETE")]
        queued = [*queued, *unread]
    opened.late_writes.note_written(without(records, refused))
    if queued and not will_confirm:
        confirmer.warn_of_unconfirmed()
    return Written(refused, queued, will_confirm)


def _without_held_definitions(
    confirmer: Confirmer, records: Sequence[Proposal]
) -> Sequence[Proposal]:
    """A server refuses any write to a soft-deleted property's definition, even an equal one."""
    definitions = [
        it for it in records if it.aspect == "propertyDefinition" and it.change_type == "UPSERT"
    ]
    if not (definitions and confirmer.can_read):
        return records
    rewritten = {record.urn for record in records if record.change_type == "DELETE"}
    held = {
        id(record)
        for record, reading in zip(
            definitions, confirmer.read_from_server(definitions), strict=True
        )
        if not isinstance(reading, str)
        and reading.verdict.kind == MATCHED
        and record.urn not in rewritten
        and sum(other.urn == record.urn for other in definitions) == 1
    }
    return [record for record in records if id(record) not in held]


def _read_back_odd_urns(
    confirmer: Confirmer, records: Sequence[Proposal]
) -> tuple[list[Refusal], list[Proposal]]:
    """A strict server drops some URNs with a 200, and a lenient one stores them.

    Returns those that were dropped, and those that cannot be read.
    """
    odd = [it for it in records if urn.needs_lenient_server(it.urn) and it.change_type != "DELETE"]
    if not odd:
        return [], []
    # A timeseries value shows only once it is indexed, but its write makes the key at once.
    proofs = [
        Proposal(it.urn, aspects.key_aspect(it.entity_type)) if it.is_timeseries else it
        for it in odd
    ]
    refused, unknown = [], []
    for record, reading in zip(odd, confirmer.read(proofs), strict=True):
        if isinstance(reading, str):
            unknown.append(record)
        elif not reading.stored or (
            reading.verdict.kind in (MISSING, DIFFERENT) and not record.is_conditional
        ):
            refused.append(Refusal(record, _DROPPED_URN))
    return refused, unknown
