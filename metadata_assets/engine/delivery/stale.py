"""Takes back what a source gave before and gives no more: whole entities, and single aspects."""

from collections.abc import Iterable, Iterator, Sequence

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.elements import EMPTY
from metadata_assets.core.model.proposal import Batch, Key, Proposal, entity_key
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.scratch import scratch_database
from metadata_assets.engine.delivery import limits, ownership
from metadata_assets.engine.delivery.guard import RETRACTED, SOFT_DELETED, Guard, deletion_of
from metadata_assets.state.inventory import WAITING, Entry, Inventory, Mark


class Listing:
    """The keys that one scan gave, as 64-bit hashes on disk."""

    def __init__(self) -> None:
        self._db = scratch_database("CREATE TABLE keys (hash INTEGER PRIMARY KEY)")

    def close(self) -> None:
        self._db.close()

    def add(self, batch: Batch) -> None:
        hashes = [(hash((record.urn, record.aspect)),) for record in batch.records]
        self._db.executemany("INSERT OR IGNORE INTO keys VALUES (?)", hashes)

    def among(self, keys: Iterable[Key]) -> set[Key]:
        found = set[Key]()
        for part in chunks(keys):
            by_hash = {hash(key): key for key in part}
            query = f"SELECT hash FROM keys WHERE hash IN ({', '.join('?' * len(by_hash))})"
            found.update(by_hash[it] for (it,) in self._db.execute(query, list(by_hash)))
        return found


def removals(guard: Guard, listing: Listing, report: Report, *, is_whole: bool) -> Iterator[Batch]:
    """Yields what takes back the keys that the listing lacks. `is_whole`: the run had no fault."""
    settings, inventory = guard.pipeline.recipe.source.config.stateful_ingestion, guard.inventory
    is_stateful, spared = ownership.removes_stale(guard.pipeline), 0
    if is_stateful:
        report.source.start(SOFT_DELETED)
    for gone, retracted in _unlisted(guard, listing, report):
        if is_stateful and settings.ignore_old_state:
            inventory.forget(entry.key for entry in gone)
        elif not ownership.wants_stale_removal(guard.pipeline):
            gone = [it for it in gone if (is_whole or it.mark) and it.mark != Mark.UNLISTED]
            inventory.put(it._replace(mark=Mark.UNLISTED) for it in gone)
            inventory.put(it._replace(mark=Mark.LIVE) for it in retracted if it.mark in WAITING)
        elif not is_whole:
            spared += sum(it.mark != Mark.DEFERRED for it in gone)
        else:
            gone = [entry for entry in gone if entry.mark != Mark.DEFERRED]
            emptied = [entry for entry in retracted if entry.aspect in EMPTY]
            deleted = [deletion_of(entry) for entry in retracted if entry.aspect not in EMPTY]
            yield Batch([*map(soft_deletion_of, gone), *deleted], removals="collected")
            if emptied:
                empties = [Proposal.of(*entry.key, EMPTY[entry.aspect]) for entry in emptied]
                yield Batch(empties, wait_for="stored")
                inventory.forget(entry.key for entry in emptied)
                report.source.add(RETRACTED, len(emptied))
    if spared:
        report.warn(f"{spared:,} entities were not listed. They stay, since the run had failures.")


def deferred_removals(inventory: Inventory) -> Iterator[Batch]:
    """Asks again for the soft deletions that another pipeline's listing has put off."""
    for page in inventory.pages(Mark.DEFERRED):
        done = inventory.written_by_others((it.urn for it in page), [Mark.SOFT_DELETED])
        inventory.put(it._replace(mark=Mark.SOFT_DELETED) for it in page if done[it.urn])
        for part in chunks(it for it in page if not done[it.urn]):
            yield Batch([*map(soft_deletion_of, part)], removals="collected")


def _unlisted(
    guard: Guard, listing: Listing, report: Report
) -> Iterator[tuple[list[Entry], list[Entry]]]:
    """Yields the statuses of entities that are gone, and the aspects that listed entities lack."""
    pipeline = guard.pipeline
    retracts = ownership.is_scan(pipeline) and pipeline.target.sink.resumable
    retracts &= ownership.removes_stale(pipeline)
    merged = EMPTY if pipeline.target.is_readable else ()

    def is_spared(entry: Entry) -> bool:
        return any(part in entry.urn or part in entry.source_key[0] for part in report.spared)

    for page in guard.inventory.pages():
        due = [
            entry
            for entry in page
            if entry.mark not in (Mark.SOFT_DELETED, Mark.DELETED)
            # These record what happened, which stays true.
            and entity_type(entry.urn) not in limits.UNCOUNTED_TYPES
            and entry.aspect not in ("", entity_key(entry.urn)[1])
        ]
        listed = listing.among({key for it in due for key in (it.key, (it.urn, "status"))})
        lacking = [entry for entry in due if entry.key not in listed]
        yield (
            [entry for entry in lacking if entry.aspect == "status" and not is_spared(entry)],
            [
                entry
                for entry in (lacking if retracts else ())
                if (entry.urn, "status") in listed
                # Only a merge can tell our part of an aspect that we patched.
                and (entry.mark != Mark.PATCHED or entry.aspect in merged)
                # The source knows an entity by the name that it had before the transformers.
                and report.partly_read.isdisjoint([entry.urn, entry.source_key[0]])
            ],
        )


def soft_deletion_of(entry: Entry) -> Proposal:
    return Proposal.of(entry.urn, "status", {"removed": True})


def batches_for(waiting: Sequence[Entry]) -> Iterator[Batch]:
    made = (
        deletion_of(it) if it.mark == Mark.TO_DELETE else soft_deletion_of(it) for it in waiting
    )
    return map(Batch, chunks(made))
