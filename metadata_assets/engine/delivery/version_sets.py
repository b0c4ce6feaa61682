"""Sends the members of version sets in the one order in which a server flags them rightly.

It sets `isLatest` only when a member becomes the new latest, and a resend of the latest loses
the flag. So members are held back in the state store, and then go one at a time, in ascending
`sortId` and only if they differ. The sets' own properties, which name a member, go last.
"""

from contextlib import suppress
from dataclasses import replace

from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.engine.delivery.arrival import Reading
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.outbox import Outbox
from metadata_assets.engine.delivery.writes import Resend, Written
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.records import IdRange, key_id

ASPECTS = ("versionProperties", "versionSetProperties")
_LOCK_SECONDS = 3600
_SORT_ID_CHARACTERS = 200


class VersionSets:
    """One route's members and sets that are held back."""

    def __init__(self, state: PipelineState, route: Route) -> None:
        self._state, self._held = state, state.pending(route, "held")
        self.holds_any = bool(self._held.last_seq())

    def hold_back(self, batch: Batch) -> Batch:
        """Keeps each key's last value, forgets what the batch deletes, and returns the rest."""
        if not self.holds_any and not any(record.aspect in ASPECTS for record in batch.records):
            return batch
        relevant = [it for it in batch.records if _is_held(it) or it.change_type == "DELETE"]
        newest: dict[str, Proposal] = {}
        for record in relevant:
            if _is_held(record):
                newest[key_id(record)] = record
            else:
                low, high = IdRange.replaced_by(record)
                newest = {name: it for name, it in newest.items() if not low <= name <= high}
        if relevant:
            with self._state.atomically():
                self._held.discard(map(IdRange.replaced_by, relevant))
                self._held.add((_sort_key(record), record) for record in newest.values())
            self.holds_any = True
        return replace(batch, records=[it for it in batch.records if not _is_held(it)])

    def send(
        self, outbox: Outbox, ledger: Ledger, confirmer: Confirmer, resend: Resend | None
    ) -> None:
        held = self._held
        # Two runs must not both send the latest member.
        with self._state.lock(f"{held.route.digest} version sets").held(_LOCK_SECONDS):
            for page in held.pages(held.last_seq()):
                for aspect in ASPECTS:  # Members change their set, so it is read after them.
                    records = [it[-1].record for it in page if it[-1].record.aspect == aspect]
                    for record, reading in zip(records, confirmer.read(records), strict=True):
                        if _is_stored(record, reading):
                            ledger.settle([record], Written(), resend)
                        else:
                            outbox.put(Batch([record], sync=True), resend=resend)
                            outbox.drain()
                outbox.flush()
                held.remove(entry for group in page for entry in group)
        self.holds_any = False


def _is_held(record: Proposal) -> bool:
    return record.aspect in ASPECTS and record.change_type in ("UPSERT", "RESTATE")


def _sort_key(record: Proposal) -> str:
    """Sorts as Java sorts the `sortId`."""
    sort_id = ""
    with suppress(ValueError, TypeError, KeyError):  # The server will say what is wrong with it.
        sort_id = str(record.json()["sortId"])[:_SORT_ID_CHARACTERS]
    digits = sort_id.encode("utf-16-be", "surrogatepass").hex()
    return f"{ASPECTS.index(record.aspect)} {digits} {key_id(record)}"


def _is_stored(record: Proposal, reading: Reading | str) -> bool:
    if isinstance(reading, str) or not reading.stored:
        return False
    with suppress(ValueError, AttributeError):
        theirs = reading.stored.json()
        theirs.pop("isLatest", None)
        return compare(record, reading.stored.with_value(theirs), server=False).kind == MATCHED
    return False
