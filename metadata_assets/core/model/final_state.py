"""Works out, on disk, what a sequence of records leaves behind when it is applied in order."""

import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from metadata_assets.core.model import aspects, patch
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.proposal import Key, Proposal, event_id, is_event
from metadata_assets.core.model.reader import AspectReader
from metadata_assets.core.scratch import scratch_database

_SCHEMA = """
CREATE TABLE records (
    urn BLOB, aspect TEXT, event BLOB, deleted INTEGER, size INTEGER, content BLOB,
    UNIQUE (urn, aspect, event)
);
"""


class JoinedPatches(Proposal, gc=False):
    """Several patches of one aspect. `value` has all their operations in one patch.

    Only `parts` is exact, since each patch has its own keys and is refused on its own.
    """

    parts: Sequence[Proposal] = ()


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
            elif not record.is_conditional:
                self._put(record)
            elif result := _result(record, self._get(record.key)):
                self._put(result)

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

    def _rows(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(query, parameters).fetchall()

    def records(self) -> Iterator[Proposal]:
        """Yields the records in the order of their last writes, deletions included."""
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


def _result(record: Proposal, before: Proposal | None) -> Proposal | None:
    """Returns the record that stands for both, or None if `record` has no effect."""
    value = before.value if before and before.change_type != "DELETE" else None
    if record.change_type != "PATCH":
        with suppress(ValueError):
            return record if apply(record, value) == record.value else None
        return None
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        if before and before.change_type == "PATCH":
            parts = before.parts if isinstance(before, JoinedPatches) else [before]
            joined = record.with_value(_joined(before.json(), record.json()))
            return JoinedPatches(**asdict(joined), parts=[*parts, record])
        if before:
            return replace(record, value=apply(record, value) or b"", change_type="UPSERT")
    return record  # A refused patch stays too, so that its missing effect is reported.


def _joined(first: Any, second: Any) -> Any:
    """Returns one patch with the operations of both."""
    operations = [*patch.operations(first), *patch.operations(second)]
    envelopes = [it for it in (first, second) if isinstance(it, dict)]
    if not envelopes:
        return operations
    keys = {name: key for it in envelopes for name, key in it.get("arrayPrimaryKeys", {}).items()}
    return envelopes[-1] | {"arrayPrimaryKeys": keys, "patch": operations}


def _bytes(urn: str) -> bytes:
    return urn.encode(errors="surrogatepass")
