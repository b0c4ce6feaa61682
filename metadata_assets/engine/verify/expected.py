"""The keys that the recipe writes to the target, and the source's URNs behind them."""

from collections.abc import Collection, Iterable, Sequence

from metadata_assets.core.model import aspects
from metadata_assets.core.model.proposal import Key, Proposal, is_removed
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.model.values import pluck
from metadata_assets.core.scratch import scratch_database
from metadata_assets.transformers import TransformerChoice, source_urns

_SCHEMA = """
PRAGMA cache_size = -16000;
CREATE TABLE keys (hash INTEGER PRIMARY KEY);
CREATE TABLE renamed (urn BLOB, source BLOB, PRIMARY KEY (urn, source)) WITHOUT ROWID;
CREATE TABLE versions (version_set BLOB, urn BLOB, PRIMARY KEY (version_set, urn)) WITHOUT ROWID;
"""
_SOFT_DELETED = "soft-deleted"
"""Stands in the place of an aspect's name, to mark the entity."""


class Expected:
    """The expected keys, on disk as hashes. A collision can hide a leftover, but not invent one."""

    def __init__(self, transformers: Sequence[TransformerChoice]) -> None:
        self._db = scratch_database(_SCHEMA)
        self._source_urns = source_urns(transformers)
        self.entity_types: set[str] = set()
        self.renamed_types: set[str] = set()
        """A user's own transformer gives entities of these types other URNs."""

    def close(self) -> None:
        self._db.close()

    def add(self, records: Sequence[Proposal]) -> None:
        urns = {record.urn for record in records}
        self.entity_types.update(map(entity_type, urns))
        hashes = [*(hash((it.urn, it.aspect)) for it in records), *(hash((it, "")) for it in urns)]
        statuses = (it for it in records if it.aspect == "status" and b"true" in it.value)
        hashes += (hash((it.urn, _SOFT_DELETED)) for it in statuses if is_removed(it))
        self._db.execute(
            "INSERT OR IGNORE INTO keys SELECT value FROM json_each(?)", [str(sorted(hashes))]
        )
        for urn, source in {(it.urn, it.origin[0]) for it in records if it.origin}:
            if entity_type(urn) == entity_type(source) and source not in self._source_urns(urn):
                self.renamed_types.add(entity_type(urn))
                row = (aspects.dumps(urn), aspects.dumps(source))
                self._db.execute("INSERT OR IGNORE INTO renamed VALUES (?, ?)", row)
        for record in records:
            if record.aspect == "versionProperties" and record.value:
                for name in pluck(record.json(), "versionSet"):
                    row = (aspects.dumps(name), aspects.dumps(record.urn))
                    self._db.execute("INSERT OR IGNORE INTO versions VALUES (?, ?)", row)

    def some_versions(self, version_set: str) -> list[str]:
        """Lists up to two of a version set's members."""
        query = "SELECT urn FROM versions WHERE version_set = ? LIMIT 2"
        return [
            aspects.loads(urn) for (urn,) in self._db.execute(query, [aspects.dumps(version_set)])
        ]

    def unknown(self, keys: Collection[Key]) -> list[Key]:
        query = "SELECT hash FROM keys WHERE hash IN (SELECT value FROM json_each(?))"
        known = {row[0] for row in self._db.execute(query, [str([*map(hash, keys)])])}
        return [key for key in keys if hash(key) not in known]

    def unknown_entities(self, urns: Iterable[str]) -> set[str]:
        return {urn for urn, _ in self.unknown([(urn, "") for urn in urns])}

    def not_soft_deleted(self, urns: Iterable[str]) -> set[str]:
        return {urn for urn, _ in self.unknown([(urn, _SOFT_DELETED) for urn in urns])}

    def sources_of(self, urn: str) -> list[str]:
        """Finds the source's URNs that the transformers would turn into this one."""
        if entity_type(urn) in self.renamed_types:
            rows = self._db.execute(
                "SELECT source FROM renamed WHERE urn = ?", [aspects.dumps(urn)]
            )
            if seen := [aspects.loads(source) for (source,) in rows]:
                return seen
        return list(self._source_urns(urn))
