"""One write to a DataHub server, which may queue a record, or drop it and still answer 200."""

from collections.abc import Sequence

from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.compare import DIFFERENT, MISSING
from metadata_assets.core.model.proposal import Proposal, Refusal, content
from metadata_assets.engine.delivery.confirm import Confirmer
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


def write_to_server(confirmer: Confirmer, records: Sequence[Proposal], mode: Mode) -> Written:
    server = confirmer.server
    past_queue = (mode.resend or mode.past_queue) and server.can_write_synchronously
    refused = server.store(records) if past_queue else server.write(records, sync=mode.sync)
    records = without(records, refused)
    if past_queue:
        queued = server.queued([record for record in records if record.is_timeseries], sync=False)
    else:
        queued = server.queued(records, sync=mode.sync)
    if queued and mode.resend and confirmer.enabled:
        absent, queued = confirmer.wait_for(queued)
        if absent and not past_queue:  # One bad record takes the others with it.
            raise BatchRefused(_DROPPED_BY_CONSUMER)
        refused = [*refused, *(Refusal(record, _DROPPED_BY_INDEX) for record in absent)]
    if len(queued) < len(records):
        in_queue = set(map(content, queued))
        stored = [it for it in records if content(it) not in in_queue] if queued else records
        dropped, unknown = _read_back_odd_urns(confirmer, without(stored, refused))
        refused, queued = [*refused, *dropped], [*queued, *unknown]
    will_confirm = confirmer.enabled and not mode.resend  # A resend has been read back already.
    if queued and not will_confirm:
        confirmer.warn_of_unconfirmed()
    return Written(refused, queued, will_confirm)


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
