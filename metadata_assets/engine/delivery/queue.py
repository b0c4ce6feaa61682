"""Keeps each entity's writes in order, and none forgotten, where the target is a DataHub server."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import MAX_RECORD_BYTES, Batch, Proposal, Refusal
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.outbox import Outbox, SavePosition
from metadata_assets.engine.delivery.version_sets import VersionSets
from metadata_assets.engine.delivery.writes import Resend

MAX_UNCONFIRMED_BYTES = 128 << 20
"""A long step confirms whenever this much awaits it, which bounds the state store."""
_BYTES_PER_ROW = 400


class ServerQueue:
    """Stands before the outbox, with the same `put` and `flush`.

    A server stores a queued write later, and a synchronous one or a deletion at once. So before
    one of those goes, its entity's queued writes are confirmed.
    """

    def __init__(
        self,
        outbox: Outbox,
        ledger: Ledger,
        confirmer: Confirmer,
        version_sets: VersionSets,
        resend_lost: Callable[[Sequence[Proposal]], None],
    ) -> None:
        self._outbox, self._ledger, self._confirmer = outbox, ledger, confirmer
        self._version_sets, self._resend_lost = version_sets, resend_lost
        self._queued_entities, self._queued_bytes = KeySet(), 0

    def put(
        self, batch: Batch, save: SavePosition | None = None, resend: Resend | None = None
    ) -> None:
        batch = _with_large_records_refused(batch)
        if resend and resend.lost_in_queue:  # A confirmation is under way.
            return self._outbox.put(batch, save, resend)
        batch = self._version_sets.hold_back(batch)
        while (cut := self._first_to_overtake(batch)) is not None:
            self._outbox.put(Batch(batch.records[:cut], sync=batch.sync), resend=resend)
            self.confirm()
            if not self._confirmer.enabled:
                self._confirmer.wait_for_backlog()
            batch = replace(batch, records=batch.records[cut:])
        self._outbox.put(batch, save, resend)
        return self.confirm() if self._queued_bytes > MAX_UNCONFIRMED_BYTES else None

    def flush(self, resend: Resend | None = None) -> None:
        """Returns once every record is stored, is a dead letter, or is counted as unconfirmed."""
        if resend and resend.lost_in_queue:
            return self._outbox.flush()
        self.confirm()
        if self._version_sets.holds_any:  # Their entities have left the queue by now.
            self._version_sets.send(self._outbox, self._ledger, self._confirmer, resend)
            self.confirm()
        return None

    def confirm(self) -> None:
        """Waits for what the server has queued, and resends what it did not store."""
        self._outbox.flush()
        if self._confirmer.enabled:
            self._confirmer.confirm(self._ledger.queued, self._resend_lost)
        self._queued_entities, self._queued_bytes = KeySet(), 0

    def _first_to_overtake(self, batch: Batch) -> int | None:
        """Finds the first record that would get ahead of its entity's queued writes.

        It notes the queued records before that one.
        """
        server = self._confirmer.server
        if not (self._queued_entities or server.queued(batch.records, sync=batch.sync)):
            return None
        for place, record in enumerate(batch.records):
            entity = (record.urn, "")
            if record.change_type != "DELETE" and not batch.sync:
                self._queued_entities.add(entity)
                self._queued_bytes += len(record.value) + _BYTES_PER_ROW
            elif entity in self._queued_entities:
                return place
        return None


def _with_large_records_refused(batch: Batch) -> Batch:
    """Their letters are kept without the value, which the source still has."""
    if not (large := [record for record in batch.records if len(record.value) > MAX_RECORD_BYTES]):
        return batch
    refused = [
        Refusal(
            Proposal(*record.key, origin=record.origin),
            f"It has {len(record.value):,} bytes, and a server takes {MAX_RECORD_BYTES:,} at most.",
        )
        for record in large
    ]
    records = [record for record in batch.records if len(record.value) <= MAX_RECORD_BYTES]
    return replace(batch, records=records, refused=[*batch.refused, *refused])
