"""Lists the target, to find what it holds and the source does not."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Key
from metadata_assets.core.read_ahead import read_ahead
from metadata_assets.core.scratch import scratch_database
from metadata_assets.engine.delivery.progress import Meter
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.engine.verify.scope import Leftover, Scope
from metadata_assets.engine.verify.spared import Spared, set_aside

_SCHEMA = """
CREATE TABLE leftovers (urn BLOB UNIQUE, aspects INTEGER, kept INTEGER, content BLOB);
CREATE TABLE spared (urn BLOB, aspect BLOB, reason TEXT, UNIQUE (urn, aspect));
"""
_READ_AHEAD = 3


class Leftovers:
    """The target's aspects that the source lacks. They are kept on disk, so memory stays flat."""

    def __init__(self, audit: Audit) -> None:
        self._audit, self._target = audit, audit.target
        self.source = next((it for it in audit.sources if it.has_versioned_aspects), None)
        self.others = Counter[str]()
        """The target's aspects that are no leftovers, by the reason."""
        self.unlisted: dict[str, str] = {}
        """The error for each entity type that the target would not list."""
        self._db = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def find(self) -> None:
        if not self.source:
            return
        types = set(self._target.entity_types)
        if types:  # Those of a custom model are known only from the source.
            types |= self._audit.expected.entity_types - {""}
            types -= self.source.filters.left_out().entity_types
        meter = Meter("listing the target")
        for entity_type in sorted(types) if self._target.entity_types else [""]:
            for sizes in self._listed(entity_type):
                self._save(self._without_spared(self._scope.leftovers(sizes, self.others)))
                meter.update(self.others.total(), None)
        if self._scope.has_transformers and self.count():
            self.note_source_changes()
            self.recheck()

    @property
    def _scope(self) -> Scope:
        assert self.source
        transformers = self._audit.run.pipeline.recipe.transformers
        return Scope(self.source, self._target, self._audit.expected, bool(transformers))

    def _listed(self, entity_type: str) -> Iterator[dict[Key, int]]:
        try:
            yield from self._read_ahead(self._target.urns(entity_type))
        except PermanentError as error:  # Each type may take a privilege of its own.
            if not entity_type:
                raise
            self.unlisted[entity_type] = str(error)

    def _read_ahead(self, urns: Iterable[str]) -> Iterator[dict[Key, int]]:
        parts = chunks(urns, self._target.batch_records // 5)
        with ThreadPoolExecutor(min(self._target.threads, _READ_AHEAD)) as pool:
            for _, sizes in read_ahead(pool, self._sizes, parts, lambda it: len(it) > _READ_AHEAD):
                yield sizes.result()

    def _sizes(self, urns: Sequence[str]) -> dict[Key, int]:
        return dict(self._target.sizes(urns))

    def note_source_changes(self) -> None:
        """Adds to the expected keys what a look-up by key cannot find: what a transformer makes
        from a record that changed during the verification, and what a file has gained."""
        assert self.source
        if self._scope.has_transformers or not self.source.by_key:
            for records in self.source.changed_since(self.source.began):
                self._audit.expected.add(records)

    def recheck(self) -> None:
        for page in self.pages():
            self.rechecked(page)

    def rechecked(self, page: Sequence[Leftover]) -> list[Leftover]:
        """Reads both sides again, and returns what remains of these leftovers."""
        before = {leftover.urn: leftover for leftover in page}
        found = self._without_spared(self._scope.leftovers(self._sizes(list(before)), Counter()))
        for leftover in found:
            if not before[leftover.urn].is_entity:
                leftover.aspects &= before[leftover.urn].aspects
        found = [leftover for leftover in found if leftover.aspects]
        gone = before.keys() - {leftover.urn for leftover in found}
        self._db.executemany(
            "DELETE FROM leftovers WHERE urn = ?", [[aspects.dumps(urn)] for urn in gone]
        )
        self._save(found)
        return found

    def _without_spared(self, found: Sequence[Leftover]) -> list[Leftover]:
        if not found:
            return []
        remaining, spared = set_aside(self._audit, found)
        rows = [(aspects.dumps(it.urn), aspects.dumps(it.aspect), it.reason) for it in spared]
        self._db.executemany("INSERT OR REPLACE INTO spared VALUES (?, ?, ?)", rows)
        return remaining

    def spared(self) -> Iterator[Spared]:
        for urn, aspect, reason in self._db.execute("SELECT * FROM spared ORDER BY urn, aspect"):
            yield Spared(aspects.loads(urn), aspects.loads(aspect), reason)

    def _save(self, found: Iterable[Leftover]) -> None:
        self._db.executemany(
            "INSERT INTO leftovers VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (urn) DO UPDATE SET aspects = ?2, kept = ?3, content = ?4",
            [
                (aspects.dumps(it.urn), len(it.aspects), bool(it.kept), pickle.dumps(it))
                for it in found
            ],
        )

    def pages(self, size: int = 1000) -> Iterator[list[Leftover]]:
        query = "SELECT rowid, content FROM leftovers WHERE rowid > ? LIMIT ?"
        after = 0
        while rows := self._db.execute(query, (after, size)).fetchall():
            after = rows[-1][0]
            yield [pickle.loads(content) for _, content in rows]

    def count(self, *, deletable: bool = False) -> int:
        """Counts the leftovers' aspects."""
        query = "SELECT total(aspects) FROM leftovers WHERE NOT (kept AND ?)"
        return int(self._db.execute(query, [deletable]).fetchone()[0])
