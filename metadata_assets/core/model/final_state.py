"""What a sequence of records leaves behind when it is applied in order. Kept on disk."""

import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from metadata_assets.core.model import aspects, patch
from metadata_assets.core.model.proposal import Key, Proposal, event_id, is_event
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.scratch import scratch_database

_SCHEMA = """
CREATE TABLE records (
    urn BLOB, aspect TEXT, event BLOB, deleted INTEGER, size INTEGER, content BLOB,
    UNIQUE (urn, aspect, event)
);
"""


class FinalState(AspectReader):
    """The last record of each key and timeseries value. Any thread may read it once it is filled.

    A deletion stays as a DELETE record, and patches of an aspect with no known value as one PATCH.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._db = scratch_database(_SCHEMA)
        self._lock = threading.Lock()

    def close(self) -> None:
        self._db.close()

    def apply(self, records: Iterable[Proposal]) -> None:
        for record in records:
            if record.change_type == "DELETE":
                self._delete(record)
            elif record.change_type == "PATCH":
                self._put(_patched(self._get(record.key), record))
            elif not (record.change_type.startswith("CREATE") and self._exists(record.key)):
                self._put(record)

    def _delete(self, record: Proposal) -> None:
        self._db.execute(
            "DELETE FROM records WHERE urn = ? AND (? OR aspect = ?)",
            (_bytes(record.urn), record.is_key_aspect, record.aspect),
        )
        if not record.is_timeseries:
            self._put(record)

    def _put(self, record: Proposal) -> None:
        urn, deleted = _bytes(record.urn), record.change_type == "DELETE"
        if not deleted:  # Any write creates a deleted entity again.
            self._db.execute(
                "DELETE FROM records WHERE urn = ? AND aspect = ? AND deleted",
                (urn, aspects.key_aspect(record.entity_type)),
            )
        event = (event_id(record) or record.value) if is_event(record) else b""
        self._db.execute(
            "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)",
            (urn, record.aspect, event, deleted, len(record.value), pickle.dumps(record)),
        )

    def _get(self, key: Key, event: bytes = b"") -> Proposal | None:
        query = "SELECT content FROM records WHERE urn = ? AND aspect = ? AND event = ?"
        rows = self._rows(query, _bytes(key[0]), key[1], event)
        return pickle.loads(rows[0][0]) if rows else None

    def _exists(self, key: Key) -> bool:
        return bool((record := self._get(key)) and record.change_type != "DELETE")

    def _rows(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(query, parameters).fetchall()

    def records(self) -> Iterator[Proposal]:
        """In the order in which they were last written, deletions included."""
        for (content,) in self._db.execute("SELECT content FROM records ORDER BY rowid"):
            yield pickle.loads(content)

    def current(self, keys: Iterable[Key]) -> Iterator[Proposal]:
        found = map(self._get, keys)
        return (record for record in found if record and record.change_type != "DELETE")

    def events(self, records: Sequence[Proposal]) -> Iterator[Proposal]:
        return filter(None, (self._get(record.key, event_id(record)) for record in records))

    def urns(self, entity_type: str) -> Iterator[str]:
        query = "SELECT DISTINCT urn FROM records WHERE urn > ? ORDER BY urn LIMIT 10000"
        after = b""
        while page := self._rows(query, after):
            yield from (urn.decode(errors="surrogatepass") for (urn,) in page)
            after = page[-1][0]

    def sizes(self, urns: Sequence[str]) -> Iterator[tuple[Key, int]]:
        query = "SELECT aspect, size FROM records WHERE urn = ? AND event = x'' AND NOT deleted"
        for urn in urns:
            yield from (((urn, aspect), size) for aspect, size in self._rows(query, _bytes(urn)))


def _patched(before: Proposal | None, record: Proposal) -> Proposal:
    """A patch that cannot be applied stays a patch, which then differs from any value."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        if before and before.change_type == "PATCH":
            return record.with_value(_joined(before.json(), record.json()))
        if before:
            value = None if before.change_type == "DELETE" else before.json()
            whole = record.with_value(patch.apply(record.aspect, value, record.json()))
            whole.change_type = "UPSERT"
            return whole
    return record


def _joined(first: Any, second: Any) -> Any:
    """One patch with the operations of both."""
    operations = [*patch.operations(first), *patch.operations(second)]
    envelopes = [it for it in (first, second) if isinstance(it, dict)]
    if not envelopes:
        return operations
    keys = {name: key for it in envelopes for name, key in it.get("arrayPrimaryKeys", {}).items()}
    return envelopes[-1] | {"arrayPrimaryKeys": keys, "patch": operations}


def _bytes(urn: str) -> bytes:
    return urn.encode(errors="surrogatepass")
