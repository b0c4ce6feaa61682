"""The source's records that did not match. They are kept on disk, so that memory stays flat."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from metadata_assets.core.chunks import by_size
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal, Refusal, event_id
from metadata_assets.core.scratch import scratch_database

PAGE_BYTES = 8 << 20
_PAGE_ROWS = 2000
_SCHEMA = """
CREATE TABLE mismatches (name BLOB UNIQUE, stream TEXT, kind TEXT, content BLOB);
CREATE TABLE refusals (name BLOB PRIMARY KEY, reason TEXT);
"""


class Mismatch(NamedTuple):
    record: Proposal
    kind: str
    fields: Sequence[Json]
    """The first differences, as the report shows them."""
    day: str | None = None
    """The day that the record belongs to, in a window."""


class Mismatches:
    """The mismatches of one verification, with the reasons of those that are dead letters."""

    def __init__(self) -> None:
        self._db = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def put(self, stream: str, mismatch: Mismatch) -> None:
        self._db.execute(
            "INSERT INTO mismatches VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (name) DO UPDATE SET kind = ?3, content = ?4",
            (_name(mismatch.record), stream, mismatch.kind, pickle.dumps(mismatch)),
        )

    def remove(self, record: Proposal) -> bool:
        removed = self._db.execute("DELETE FROM mismatches WHERE name = ?", [_name(record)])
        return removed.rowcount > 0

    def count(self, *kinds: str) -> int:
        counts = dict(self._db.execute("SELECT kind, count(*) FROM mismatches GROUP BY kind"))
        return sum(counts.get(kind, 0) for kind in kinds)

    def pages(self, stream: str) -> Iterator[list[Mismatch]]:
        """Reads them oldest first, in bounded pages. They may be changed between pages."""
        listing = (
            "SELECT rowid, length(content) FROM mismatches WHERE stream = ? AND rowid > ? LIMIT ?"
        )
        query = "SELECT content FROM mismatches WHERE stream = ? AND rowid BETWEEN ? AND ?"
        after = 0
        while rows := self._db.execute(listing, (stream, after, _PAGE_ROWS)).fetchall():
            for page in by_size(rows, lambda row: row[1], PAGE_BYTES, _PAGE_ROWS):
                bounds = (stream, page[0][0], page[-1][0])
                yield [pickle.loads(content) for (content,) in self._db.execute(query, bounds)]
            after = rows[-1][0]

    def set_refusals(self, refusals: Iterable[Refusal]) -> None:
        self._db.execute("DELETE FROM refusals")
        rows = ((_name(record), reason) for record, reason in refusals)
        self._db.executemany("REPLACE INTO refusals VALUES (?, ?)", rows)

    def refusal(self, record: Proposal) -> str | None:
        """Finds the reason that the target gave, if this record waits as a dead letter."""
        query = "SELECT reason FROM refusals WHERE name = ?"
        return next((reason for (reason,) in self._db.execute(query, [_name(record)])), None)


def _name(record: Proposal) -> bytes:
    return ascii(record.key).encode() + event_id(record)
