"""Where an incremental scan starts, on the table's own clock.

`createdon` is stamped before its row is committed, so a row can appear behind the cursor. Each
scan therefore looks back, until one has started late enough for every such row to be there.
"""

import base64
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from metadata_assets.clients.aspect_table.rows import TICK, Row
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Key

_FINGERPRINT_BYTES = 8
# At 200 changes a second, more than the default lookback holds.
_RECENT_ROWS = 100_000


class Cursor(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far a scan of the table has come."""

    createdon: datetime
    """The newest stamp that was delivered."""
    moved_at: datetime
    """When that last changed, on our clock."""
    settled: bool = False
    """No late row can turn up at or before `createdon` any more."""
    seen: str = ""
    """Fingerprints of the last rows delivered, so that looking back does not resend them."""
    undated: str = ""
    """Fingerprints of the delivered rows whose `createdon` is not a date."""
    unparsable: tuple[tuple[Key, datetime], ...] = ()
    """The key and stamp of each row that was passed although it could not be parsed. Every scan
    reads these again."""
    wall_clock: bool = False
    """State formats 1 and 2 lack this, and hold the stamps of a MySQL `timestamp` in UTC."""

    @classmethod
    def read(cls, position: Json | None) -> "Cursor | None":
        return msgspec.convert(position, cls) if position else None

    @classmethod
    def at(cls, createdon: datetime) -> "Cursor":
        return cls(createdon, datetime.now(UTC), wall_clock=True)

    def on_clock_of(self, table: AspectTable) -> "Cursor":
        if self.wall_clock:
            return self
        unparsable = tuple((key, table.from_utc(stamp)) for key, stamp in self.unparsable)
        createdon = table.from_utc(self.createdon)
        return replace(self, createdon=createdon, unparsable=unparsable, wall_clock=True)

    def position(self) -> Json:
        position: Json = msgspec.to_builtins(self)
        return position

    def restart(self, lookback: timedelta) -> datetime:
        return self.createdon + TICK if self.settled else self.createdon - lookback


def fingerprint(row: Row) -> bytes:
    # Without the version: a current row that has since become history is the same delivery.
    name = f"{row.createdon} {row.record.aspect} {row.record.urn} ".encode()
    digest = blake2b(name, digest_size=_FINGERPRINT_BYTES)
    digest.update(row.record.value)
    return digest.digest()


class RecentRows:
    """The fingerprints of the last rows that were delivered, in bounded memory."""

    def __init__(self) -> None:
        self._newer, self._older = set[bytes](), set[bytes]()

    def update(self, rows: Iterable[Row]) -> None:
        self._add(map(fingerprint, rows))

    def new(self, rows: list[Row]) -> list[Row]:
        """Picks the rows that are not remembered yet, and remembers them."""
        pairs = [(row, fingerprint(row)) for row in rows]
        new = [(row, it) for row, it in pairs if it not in self._newer and it not in self._older]
        self._add(it for _, it in new)
        return [row for row, _ in new]

    def discard(self, row: Row) -> None:
        for fingerprints in (self._newer, self._older):
            fingerprints.discard(fingerprint(row))

    def _add(self, fingerprints: Iterable[bytes]) -> None:
        self._newer.update(fingerprints)
        if len(self._newer) > _RECENT_ROWS:
            self._newer, self._older = set(), self._newer


def pack(fingerprints: Iterable[bytes]) -> str:
    return base64.b64encode(b"".join(fingerprints)).decode()


def unpack(text: str) -> set[bytes]:
    packed, size = base64.b64decode(text), _FINGERPRINT_BYTES
    return {packed[start : start + size] for start in range(0, len(packed), size)}
