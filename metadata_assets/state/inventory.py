"""What each pipeline has written to a target. Nothing else there is the pipeline's to remove."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.proposal import Key
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import inventories, supplied_elements, written_keys

ACTIVE_SECONDS = 30 * 86_400
"""A pipeline with no complete run for this long no longer keeps others from removing a key."""
UNSENT = 0
"""The digest of a key whose value the target may lack, so that a comparison finds it different."""

_MAX_URN_BYTES = 2000  # Postgres indexes no more. A server takes 512.
_PAGE_ROWS = 5000
_ROWS_PER_INSERT = 250
_c = written_keys.c
_IS_MARKED = sa.text("mark > 0")  # As the partial index spells it.

Supplied = dict[str, bool]
"""The elements that a pipeline gave to one aspect. True if only pipelines have supplied it."""


class Mark(IntEnum):
    """What has become of a key. Soft deletion is marked on `status`."""

    LIVE = 0
    SOFT_DELETED = 1
    DELETED = 2
    """The row stays until a run is complete, since a killed run sends the deletion again."""
    TO_SOFT_DELETE = 3
    TO_DELETE = 4
    """On a key aspect, this stands for the whole entity."""
    UNLISTED = 5
    """A scan without stale removal no longer lists the entity, and so does not keep it alive."""
    DEFERRED = 6
    """The entity is stale, and is soft-deleted once no other pipeline lists it."""
    PATCHED = 7
    """The key is live, but our last write was a patch, so the rest of its value is not ours."""
    GONE = 8
    """A mirror has deleted the key. Only its comparison reads the row, to notice a restore."""


WAITING = (Mark.TO_SOFT_DELETE, Mark.TO_DELETE)
DELETED_MARKS = (Mark.DELETED, Mark.GONE)


class Entry(NamedTuple):
    """One key on the target."""

    urn: str
    aspect: str
    mark: int = Mark.LIVE
    origin: Key | None = None
    """The source's key, if that is another."""
    digest: int | None = None
    """For a mirror, that of the source's value. None leaves the key out of comparisons."""
    created: int | None = None
    """For a mirror's key aspect, when the source created the entity that the target now holds."""

    @property
    def key(self) -> Key:
        return self.urn, self.aspect

    @property
    def source_key(self) -> Key:
        return self.origin or self.key


PlainEntry = tuple[str, str, int, Key | None, int | None, int | None]


class Amount(msgspec.Struct, array_like=True):
    """A number of entities and aspects at some time."""

    time: float
    entities: int
    aspects: int


class Summary(msgspec.Struct, omit_defaults=True):
    """What is known of an inventory as a whole."""

    active_at: float = 0
    """When the last complete run ended, or else when the first write came."""
    sizes: list[Amount] = []
    """The live entities and aspects after complete runs, oldest first."""
    soft_deletions: list[Amount] = []
    hard_deletions: list[Amount] = []
    held_since: float | None = None
    held_because: list[str] = []
    selection: str = ""
    """A digest of the recipe's source and transformers in the last complete run."""
    covers_first_copy: bool = False
    """A mirror has made its first copy with this inventory, or has adopted an earlier one."""
    is_adopted: bool = False
    """Until a run is complete, unread messages may delete what the earlier copy wrote."""
    compared_at: float = 0
    being_deleted: list[str] = []
    """The entities whose deletion may not be stored yet."""
    only_annotates: bool = False
    """The pipeline does not list entities as its own, so its `status` keys keep none alive."""


class Inventory:
    """One pipeline's keys on one target, and what other pipelines have of the same keys.

    Reading it stores nothing. Threads may share it.
    """

    def __init__(self, store: StateStore, pipeline: str, target: str) -> None:
        self.store, self.pipeline, self.target = store, pipeline, target
        self._row = sa.select(inventories).filter_by(pipeline=pipeline, target=target)
        self._id = self._row.with_only_columns(inventories.c.id).scalar_subquery()

    @cached_property
    def _stored_id(self) -> int:
        row = {"pipeline": self.pipeline, "target": self.target}
        insert = self.store.insert(inventories).on_conflict_do_nothing()
        if not self.store.rows(self._row):
            self.store.change(insert.values(**row, document=_encoded(Summary(time.time()))))
        return int(self.store.rows(self._row)[0].id)

    def summary(self) -> Summary:
        rows = self.store.rows(self._row)
        return _summary(rows[0]) if rows else Summary()

    @contextmanager
    def changing_summary(self) -> Iterator[Summary]:
        update = inventories.update().filter_by(id=self._stored_id)
        with self.store.transaction():
            self.store.change(update.values(target=self.target))  # Locks the row.
            yield (summary := self.summary())
            self.store.change(update.values(document=_encoded(summary)))

    def put(self, entries: Iterable[PlainEntry]) -> None:
        """Takes entries or plain tuples. One without a digest keeps the digest that it had.

        `created` stays as it is until the key has been deleted.
        """
        # Postgres refuses a key twice in one statement, and one order keeps it free of deadlocks.
        newest = sorted({entry[:2]: entry for entry in entries}.values())
        statements = list[tuple[str, tuple[object, ...]]]()
        for part in chunks(newest, _ROWS_PER_INSERT):
            values = list[object]()
            for urn, aspect, mark, origin, digest, created in part:
                if len(name := _bytes(urn)) <= _MAX_URN_BYTES:
                    source = origin and _origin(origin)
                    values += name, _bytes(aspect), int(mark), source, digest, created
            if values:
                statements.append((self._upsert(len(values) // len(Entry._fields)), (*values,)))
        if statements:
            with self.store.transaction() as connection:
                for statement in statements:
                    connection.exec_driver_sql(*statement)

    def _upsert(self, rows: int) -> str:
        """Makes one statement for many rows, since each step of SQLite waits for the GIL."""
        slots = ", ".join(["%s" if self.store.shared else "?"] * len(Entry._fields))
        values = ", ".join([f"({self._stored_id}, {slots})"] * rows)
        return (
            f"INSERT INTO {written_keys.name} AS old VALUES {values} "
            "ON CONFLICT (inventory, urn, aspect) DO UPDATE SET mark = excluded.mark, "
            "origin = excluded.origin, digest = coalesce(excluded.digest, old.digest), "
            f"created = coalesce(CASE WHEN old.mark NOT IN ({Mark.DELETED:d}, {Mark.GONE:d}) "
            "THEN old.created END, excluded.created)"
        )

    def forget(self, keys: Iterable[Key]) -> None:
        rows = [{"name": _bytes(urn), "part": _bytes(aspect)} for urn, aspect in keys]
        named = (_c.urn == sa.bindparam("name"), _c.aspect == sa.bindparam("part"))
        self.store.change(written_keys.delete().where(_c.inventory == self._id, *named), rows)

    def forget_entities(self, urns: Iterable[str]) -> None:
        for part in chunks(map(_bytes, urns)):
            for table in (written_keys, supplied_elements):
                ours = (table.c.inventory == self._id, table.c.urn.in_(part))
                self.store.change(table.delete().where(*ours))

    def forget_deleted(self, short_lived_types: Sequence[str]) -> None:
        """Keeps as `GONE` the keys that a mirror compares, unless they are of these types."""
        deleted = (_c.inventory == self._id, _IS_MARKED, _c.mark == Mark.DELETED)
        kept = (_c.digest.is_not(None), *_not_of_types(short_lived_types))
        self.store.change(written_keys.update().where(*deleted, *kept).values(mark=Mark.GONE))
        self.store.change(written_keys.delete().where(*deleted))

    def doubt_deletions(self, urns: Iterable[str]) -> None:
        """Makes a comparison due, which includes what is marked as deleted of these entities."""
        entries = (it for found in self.of_entities(urns).values() for it in found.values())
        with self.changing_summary() as summary:
            summary.compared_at = 0
            self.put(
                it._replace(mark=Mark.LIVE, digest=it.digest and UNSENT)
                for it in entries
                if it.mark == Mark.DELETED
            )

    def of_entities(self, urns: Iterable[str]) -> defaultdict[str, dict[str, Entry]]:
        """Reads our entries, by URN and aspect."""
        found = defaultdict[str, dict[str, Entry]](dict)
        ours = (_c.inventory == self._id) & (_c.mark != Mark.GONE)
        for entry in map(_entry, self._rows(written_keys, ours, urns)):
            found[entry.urn][entry.aspect] = entry
        return found

    def written_by_others(
        self, urns: Iterable[str], marks: Sequence[Mark] = (Mark.LIVE, Mark.PATCHED, *WAITING)
    ) -> defaultdict[str, set[str]]:
        """Names the aspects that other active pipelines have written, and not removed since.

        With `marks`, it names those that they have so marked.
        """
        found, since = defaultdict[str, set[str]](set), time.time() - ACTIVE_SECONDS
        active = {row.id: it for row in self._others() if (it := _summary(row)).active_at > since}
        annotating = [number for number, it in active.items() if it.only_annotates]
        theirs = sa.and_(
            _c.inventory.in_(active),
            _c.mark.in_(marks),
            _c.inventory.not_in(annotating) | (_c.aspect != b"status"),
        )
        for entry in map(_entry, self._rows(written_keys, theirs, urns if active else ())):
            found[entry.urn].add(entry.aspect)
        return found

    def pages(self, *marks: Mark, with_gone: bool = False) -> Iterator[list[Entry]]:
        """Reads all entries, or those with one of these marks. `LIVE` cannot be among them."""
        query = sa.select(written_keys).where(_c.inventory == self._id)
        if marks:
            query = query.where(_IS_MARKED, _c.mark.in_(marks))
        elif not with_gone:
            query = query.where(_c.mark != Mark.GONE)
        page = query = query.order_by(_c.urn, _c.aspect).limit(_PAGE_ROWS)
        while rows := self.store.rows(page):
            yield list(map(_entry, rows))
            page = query.where(sa.tuple_(_c.urn, _c.aspect) > (rows[-1].urn, rows[-1].aspect))

    def count(self, *marks: Mark) -> int:
        marked = (_c.inventory == self._id, _IS_MARKED, _c.mark.in_(marks))
        return int(self.store.scalar(sa.select(sa.func.count()).where(*marked)))

    def size(self, uncounted_types: Sequence[str], *, only_listed: bool) -> Amount:
        """Counts the live entities and their aspects. A listed entity is one with a `status`."""
        counted = [_c.inventory == self._id, _c.mark.not_in(DELETED_MARKS)]
        counted += _not_of_types(uncounted_types)
        gone = (Mark.SOFT_DELETED, Mark.UNLISTED, Mark.DEFERRED)
        entities = (
            sa.select(sa.func.count().label("aspects"))
            .where(*counted)
            .group_by(_c.urn)
            .having(sa.func.count().filter(_c.mark.in_(gone)) == 0)
        )
        if only_listed:
            entities = entities.having(sa.func.count().filter(_c.aspect == b"status") > 0)
        total = sa.select(sa.func.count(), sa.func.sum(entities.subquery().c.aspects))
        count, aspects = self.store.rows(total)[0]
        return Amount(time.time(), count, int(aspects or 0))

    def supplied(self, urns: Collection[str]) -> tuple[dict[Key, Supplied], dict[Key, Supplied]]:
        """Reads the elements that we supplied to these entities, and those of other pipelines."""
        ours, theirs = dict[Key, Supplied](), dict[Key, Supplied]()
        others, owner = {row.id for row in self._others()}, supplied_elements.c.inventory
        for row in self._rows(supplied_elements, (owner == self._id) | owner.in_(others), urns):
            found = (theirs if row.inventory in others else ours).setdefault(_key(row), {})
            for element, only_pipelines in msgspec.json.decode(row.elements).items():
                found[element] = only_pipelines and found.get(element, True)
        return ours, theirs

    def put_supplied(self, supplied: Mapping[Key, Supplied]) -> None:
        rows = [
            {"urn": name, "aspect": _bytes(aspect), "elements": msgspec.json.encode(elements)}
            for (urn, aspect), elements in sorted(supplied.items())
            if len(name := _bytes(urn)) <= _MAX_URN_BYTES
        ]
        insert = self.store.insert(supplied_elements).values(inventory=self._stored_id)
        changed = {"elements": insert.excluded.elements}
        keys = supplied_elements.primary_key.columns
        self.store.change(insert.on_conflict_do_update(index_elements=keys, set_=changed), rows)

    def copied_to(self, scratch: StateStore) -> "Inventory":
        """Copies every inventory of the target, so that a plan can change them."""
        query = sa.select(inventories).filter_by(target=self.target)
        if not scratch.rows(query):
            scratch.change(inventories.insert(), [it._asdict() for it in self.store.rows(query)])
            numbers = query.with_only_columns(inventories.c.id)
            for table in (written_keys, supplied_elements):
                rows = table.select().where(table.c.inventory.in_(numbers))
                insert = f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.c))})"
                with self.store.transaction() as source, scratch.transaction() as copy:
                    found = source.execute(rows.execution_options(yield_per=_PAGE_ROWS))
                    for page in found.partitions():
                        copy.exec_driver_sql(insert, list(map(tuple, page)))
        return Inventory(scratch, self.pipeline, self.target)

    def _others(self) -> Sequence[Any]:
        query = sa.select(inventories).filter_by(target=self.target)
        return self.store.rows(query.where(inventories.c.pipeline != self.pipeline))

    def _rows(
        self, table: sa.Table, owners: sa.ColumnElement[bool], urns: Iterable[str]
    ) -> Iterator[Any]:
        for part in chunks(map(_bytes, dict.fromkeys(urns))):
            yield from self.store.rows(table.select().where(owners, table.c.urn.in_(part)))


def forget_inventories(store: StateStore, pipeline: str, inactive_since: float) -> None:
    """Spares one with held removals, which wait for a person."""
    with store.transaction():
        for row in store.rows(sa.select(inventories).filter_by(pipeline=pipeline)):
            is_old = _summary(row).active_at < inactive_since
            if is_old and not Inventory(store, pipeline, row.target).count(*WAITING):
                for table in (written_keys, supplied_elements):
                    store.change(table.delete().where(table.c.inventory == row.id))
                store.change(inventories.delete().filter_by(id=row.id))


def _not_of_types(names: Sequence[str]) -> list[sa.ColumnElement[bool]]:
    return [~_c.urn.between(f"urn:li:{it}:".encode(), f"urn:li:{it};".encode()) for it in names]


def _bytes(name: str) -> bytes:
    """Names are stored as bytes, since a bad one may hold a NUL or half of a surrogate pair."""
    return name.encode("utf-8", "surrogatepass")


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")


def _origin(key: Key) -> bytes:
    return _bytes(" ".join(key))


def _key(row: Any) -> Key:
    return _text(row.urn), _text(row.aspect)


def _entry(row: Any) -> Entry:
    _, urn, aspect, mark, origin, digest, created = row
    source = _text(origin).rpartition(" ")[::2] if origin else None
    return Entry(_text(urn), _text(aspect), mark, source, digest, created)


def _summary(row: Any) -> Summary:
    return msgspec.json.decode(row.document, type=Summary)


def _encoded(summary: Summary) -> str:
    return msgspec.json.encode(summary).decode()
