"""How far each stream has come, for one source and one target."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.aspects import Json
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import checkpoints

INCREMENTAL = "incremental"
"""The checkpoint that scheduled runs move. A window's is named for its span."""


class Route(NamedTuple):
    """One stream of a pipeline, from one source to one target. State belongs to a route."""

    pipeline: str
    stream: str
    source: str
    target: str

    @property
    def digest(self) -> str:
        return blake2b(msgspec.json.encode(self[1:]), digest_size=8).hexdigest()

    def rows_of(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return sa.and_(table.c.pipeline == self.pipeline, table.c.route == self.digest)


class Checkpoint(msgspec.Struct, omit_defaults=True):
    """How far a stream has come on one route."""

    position: Json | None = None
    """The stream's own `Batch.position`."""
    filters: dict[str, Any] = {}
    """The recipe's filters when it was made."""
    caught_up_to: datetime | None = None
    """The `stop_time` of the last run that read to its end."""
    moved_at: datetime | None = None
    """When it was last saved by a first copy, which shows that the copy is alive."""
    catch_up_from: datetime | None = msgspec.field(default=None, name="began")
    """Keys that changed after this time must be sent again, since a window, a retry or a repair
    may have left older values in the target."""
    log_end: Json | None = None
    """Where the source's change log ended at that time."""
    window: tuple[datetime, datetime] | None = None


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one route, by name."""

    store: StateStore
    route: Route

    def load(self, name: str = INCREMENTAL) -> Checkpoint | None:
        document = self.store.scalar(sa.select(checkpoints.c.document).where(self._named(name)))
        return msgspec.json.decode(document, type=Checkpoint) if document else None

    def save(self, checkpoint: Checkpoint, name: str = INCREMENTAL) -> None:
        row = self.route._asdict() | {"route": self.route.digest, "name": name}
        self.store.put(checkpoints, **row, document=msgspec.json.encode(checkpoint).decode())

    def remove(self, name: str) -> None:
        self.store.change(checkpoints.delete().where(self._named(name)))

    def by_name(self) -> dict[str, Checkpoint]:
        query = sa.select(checkpoints.c.name, checkpoints.c.document).order_by(checkpoints.c.name)
        rows = self.store.rows(query.where(self.route.rows_of(checkpoints)))
        return {name: msgspec.json.decode(document, type=Checkpoint) for name, document in rows}

    def _named(self, name: str) -> sa.ColumnElement[bool]:
        return sa.and_(self.route.rows_of(checkpoints), checkpoints.c.name == name)
