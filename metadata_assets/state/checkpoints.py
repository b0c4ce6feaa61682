"""How far each stream has come, for one source and one target."""

from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Key
from metadata_assets.state.store import put
from metadata_assets.state.tables import checkpoints

INCREMENTAL = "incremental"
"""The checkpoint that scheduled runs move. A window's is named for its span."""
LISTED = "listed"
"""The entities that a listing stream saw last."""


class Route(NamedTuple):
    """State belongs to exactly one of these."""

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
    position: Json | None = None
    """The stream's own `Batch.position`."""
    filters: dict[str, Any] = {}
    """The recipe's filters when it was made."""
    caught_up_to: datetime | None = None
    """The `stop_time` of the last run that read to its end."""
    witness: Key | None = None
    """Not used. Checkpoints of format 1 may have it."""
    began: datetime | None = None
    """Set while a run that races the incremental one may have left older values in the target."""
    log_end: Json | None = None
    """Where the source's change log ended when that run began."""
    window: tuple[datetime, datetime] | None = None


def load(connection: sa.Connection, route: Route, name: str = INCREMENTAL) -> Checkpoint | None:
    query = sa.select(checkpoints.c.document).where(
        route.rows_of(checkpoints), checkpoints.c.name == name
    )
    document = connection.scalar(query)
    return msgspec.json.decode(document, type=Checkpoint) if document else None


def save(
    connection: sa.Connection, route: Route, checkpoint: Checkpoint, name: str = INCREMENTAL
) -> None:
    document = msgspec.json.encode(checkpoint).decode()
    put(
        connection, checkpoints, **route._asdict(), route=route.digest, name=name, document=document
    )


def remove(connection: sa.Connection, route: Route, name: str) -> None:
    connection.execute(
        checkpoints.delete().where(route.rows_of(checkpoints), checkpoints.c.name == name)
    )


def of_pipeline(connection: sa.Connection, pipeline: str) -> list[tuple[Route, str, Checkpoint]]:
    c = checkpoints.c
    query = sa.select(c.stream, c.source, c.target, c.name, c.document)
    return [
        (Route(pipeline, *route), name, msgspec.json.decode(document, type=Checkpoint))
        for *route, name, document in connection.execute(
            query.where(c.pipeline == pipeline).order_by(c.stream, c.target, c.name)
        )
    ]
