"""Sends the members of version sets in the one order in which a server flags them rightly.

It sets `isLatest` only when a member becomes the new latest, and a resend of the latest loses
the flag. So members are held back in the state store, and then go one at a time, in ascending
`sortId` and only if they differ. The sets' own properties, which name a member, go last.
"""

from collections.abc import Sequence
from contextlib import suppress

from metadata_assets.core.model.compare import MATCHED, compare
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.engine.delivery.arrival import Reading
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.outbox import Outbox
from metadata_assets.state.pending import PendingRecords
from metadata_assets.state.records import IdRange, key_id

MEMBER, SET = ASPECTS = ("versionProperties", "versionSetProperties")
_LOCK_SECONDS = 3600
_SORT_ID_CHARACTERS = 200


def is_held(record: Proposal) -> bool:
    return record.aspect in ASPECTS and record.change_type in ("UPSERT", "RESTATE")


def hold(held: PendingRecords, records: Sequence[Proposal]) -> None:
    """Keep the last value of each key, and forget what these records delete."""
    newest: dict[str, Proposal] = {}
    for record in records:
        ids = IdRange.replaced_by(record)
        if not is_held(record):
            newest = {name: it for name, it in newest.items() if not ids.low <= name <= ids.high}
        else:
            newest[key_id(record)] = record
    with held.store.transaction() as connection:
        held.discard(connection, map(IdRange.replaced_by, records))
        held.add(connection, ((_sort_key(record), record) for record in newest.values()))


def _sort_key(record: Proposal) -> str:
    """Sorts as Java sorts the `sortId`."""
    sort_id = ""
    with suppress(ValueError, TypeError, KeyError):  # The server will say what is wrong with it.
        sort_id = str(record.json()["sortId"])[:_SORT_ID_CHARACTERS]
    digits = sort_id.encode("utf-16-be", "surrogatepass").hex()
    return f"{ASPECTS.index(record.aspect)} {digits} {key_id(record)}"


def send_held(held: PendingRecords, outbox: Outbox, ledger: Ledger, confirmer: Confirmer) -> None:
    # Two runs must not both send the latest member.
    lock = held.store.lock(f"{held.route.pipeline} {held.route.digest} version sets")
    with lock.held(_LOCK_SECONDS):
        for page in held.pages(held.last_seq()):
            entries = [group[-1] for group in page]
            for aspect in ASPECTS:  # Members change their set, so it is read after them.
                records = [entry.record for entry in entries if entry.record.aspect == aspect]
                for record, reading in zip(records, confirmer.read(records), strict=True):
                    if _is_stored(record, reading):
                        ledger.settle([record], ())
                    else:
                        outbox.put(Batch([record], sync=True))
                        outbox.drain()
            outbox.flush()
            held.remove(entry for group in page for entry in group)


def _is_stored(record: Proposal, reading: Reading | str) -> bool:
    if isinstance(reading, str) or not reading.stored:
        return False
    with suppress(ValueError, AttributeError):
        theirs = reading.stored.json()
        theirs.pop("isLatest", None)
        return compare(record, reading.stored.with_value(theirs), server=False).kind == MATCHED
    return False
