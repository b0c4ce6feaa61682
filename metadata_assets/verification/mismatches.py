"""What one verification has to remember, kept on disk so that its memory stays flat."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from metadata_assets.model.proposal import Proposal
from metadata_assets.readback.compare import Verdict, event_id

_PAGE_ROWS = 2000
_SCHEMA = """
CREATE TABLE entities (hash INTEGER PRIMARY KEY);
CREATE TABLE mismatches (name BLOB UNIQUE, stream TEXT, kind TEXT, content BLOB);
"""


class Mismatch(NamedTuple):
    record: Proposal
    verdict: Verdict


class Mismatches:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file, which goes when the process does.
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def note_entities(self, urns: Iterable[str]) -> None:
        hashes = ((number,) for number in sorted(set(map(hash, urns))))
        self._db.executemany("INSERT OR IGNORE INTO entities VALUES (?)", hashes)

    def unseen_entities(self, urns: Sequence[str]) -> list[str]:
        query = "SELECT hash FROM entities WHERE hash IN (SELECT value FROM json_each(?))"
        noted = {row[0] for row in self._db.execute(query, [str([*map(hash, urns)])])}
        return [urn for urn in urns if hash(urn) not in noted]

    def add(self, stream: str, mismatch: Mismatch) -> None:
        self._db.execute(
            "INSERT INTO mismatches VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (name) DO UPDATE SET kind = ?3, content = ?4",
            (_name(mismatch.record), stream, mismatch.verdict.kind, pickle.dumps(mismatch)),
        )

    def remove(self, record: Proposal) -> bool:
        return (
            self._db.execute("DELETE FROM mismatches WHERE name = ?", [_name(record)]).rowcount > 0
        )

    def count(self, *kinds: str) -> int:
        counts = dict(self._db.execute("SELECT kind, count(*) FROM mismatches GROUP BY kind"))
        return sum(counts.get(kind, 0) for kind in kinds)

    def pages(self, stream: str) -> Iterator[list[Mismatch]]:
        query = "SELECT rowid, content FROM mismatches WHERE stream = ? AND rowid > ? LIMIT ?"
        after = 0
        while rows := self._db.execute(query, (stream, after, _PAGE_ROWS)).fetchall():
            after = rows[-1][0]
            yield [pickle.loads(content) for _, content in rows]


def _name(record: Proposal) -> bytes:
    return ascii(record.key).encode() + event_id(record)
