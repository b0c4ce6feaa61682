"""The mechanism behind the built-in transformers: edit one aspect, or make it where it is missing.

Only at the end of the stream is it certain that an entity lacks the aspect, so it is made then.
But a checkpoint must not be saved while an earlier entity still waits for its aspect. So missing
aspects are also made before each position, once the source confirms that it does not have them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.proposal import Batch, Key, Proposal, is_event
from metadata_assets.core.scratch import scratch_database
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers.base import Change, changed

ENTITIES_PER_BATCH = 2000


@dataclass(frozen=True)
class Edit:
    """How one aspect is changed, and how it is made for an entity that lacks it."""

    aspect: str
    entity_types: Collection[str]
    change: Change
    """The change is made to each record of the aspect, except a DELETE."""
    create: Callable[[str], Proposal | None]
    """Makes the aspect for an entity that lacks it, or returns None to leave it without."""


def prefixes(entity_types: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{urn.PREFIX}{entity_type}:" for entity_type in entity_types)


def edited(edit: Edit, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
    urn_prefixes = prefixes(edit.entity_types)

    def change(record: Proposal) -> Iterable[Proposal]:
        applies = record.urn.startswith(urn_prefixes) and record.change_type != "DELETE"
        return edit.change(record) if applies else [record]

    with closing(_SeenEntities(edit.aspect)) as entities_seen:
        for batch in batches:
            ours = (record for record in batch.records if record.urn.startswith(urn_prefixes))
            entities_seen.note(ours, batch.source_patches)
            batch = changed(batch, change, only=edit.aspect)
            if batch.position is not None:
                for records in _created(edit, entities_seen, context):
                    if len(batch.records) > 2 * ENTITIES_PER_BATCH:
                        yield replace(batch, position=None, wait_for=None)
                        batch = replace(batch, records=(), refused=())
                    batch = replace(batch, records=[*batch.records, *records])
            yield batch
        yield from map(Batch, _created(edit, entities_seen, context))


def _created(
    edit: Edit, entities_seen: "_SeenEntities", context: SourceContext
) -> Iterator[list[Proposal]]:
    while waiting := entities_seen.take_waiting():
        made = []
        for name, origin in waiting:
            if record := edit.create(name):
                record.origin = origin
                made.append(record)
        if made and context.by_key:
            found = context.by_key.look_up(list(map(key_at_source, made))).records
            present = {record.urn for record in found}
            made = [record for record in made if key_at_source(record)[0] not in present]
        if made:
            yield made


def key_at_source(record: Proposal) -> Key:
    """Returns the record's key in the source, before any transformer changed its URN."""
    return record.source_key[0], record.aspect


class _SeenEntities:
    """The entities seen so far. One waits for the aspect as long as its row has an `origin`."""

    def __init__(self, aspect: str) -> None:
        self._aspect = aspect
        self._db = scratch_database(
            "CREATE TABLE entities (urn BLOB PRIMARY KEY, origin BLOB) WITHOUT ROWID;"
            "CREATE INDEX waiting ON entities (urn) WHERE origin IS NOT NULL"
        )

    def note(self, records: Iterable[Proposal], source_patches: Collection[Key]) -> None:
        first_records: dict[str, Proposal] = {}
        with_aspect: set[str] = set()
        for record in records:
            if record.deletes_entity:
                self._forget(record.urn)
                first_records.pop(record.urn, None)
                with_aspect.discard(record.urn)
            elif record.aspect != self._aspect:
                # Timeseries come in another stream, which never has the aspect. And a source that
                # only patches an entity leaves its other aspects to another source.
                if record.urn not in first_records and not (
                    is_event(record) or record.source_key in source_patches
                ):
                    first_records[record.urn] = record
            elif record.change_type == "DELETE":
                self._forget(record.urn)
                first_records[record.urn] = record
                with_aspect.discard(record.urn)
            else:
                with_aspect.add(record.urn)
        self._stop_waiting(list(with_aspect))
        self._db.executemany(
            "INSERT OR IGNORE INTO entities VALUES (?, ?)",
            [
                (aspects.dumps(name), aspects.dumps(r.source_key))
                for name, r in first_records.items()
            ],
        )

    def take_waiting(self) -> list[tuple[str, Key]]:
        """Takes some waiting entities, each with the source record that it was first seen in."""
        rows = self._db.execute(
            "SELECT urn, origin FROM entities INDEXED BY waiting WHERE origin IS NOT NULL LIMIT ?",
            [ENTITIES_PER_BATCH],
        )
        waiting = [(aspects.loads(name), tuple(aspects.loads(origin))) for name, origin in rows]
        self._stop_waiting([name for name, _ in waiting])
        return waiting

    def close(self) -> None:
        self._db.close()

    def _stop_waiting(self, names: Sequence[str]) -> None:
        rows = [(aspects.dumps(name),) for name in names]
        self._db.executemany("REPLACE INTO entities VALUES (?, NULL)", rows)

    def _forget(self, name: str) -> None:
        self._db.execute("DELETE FROM entities WHERE urn = ?", [aspects.dumps(name)])
