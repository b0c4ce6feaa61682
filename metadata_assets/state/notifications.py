"""What each recipient of notifications knows, and what waits to be sent."""

import json
from dataclasses import dataclass
from datetime import datetime

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.changes import Changes
from metadata_assets.state.notes import Note
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import notes

_c = notes.c


class Message(msgspec.Struct, frozen=True):
    """One notification. Its text holds no secret."""

    events: list[str]
    title: str
    lines: list[str]
    link: str
    time: datetime


class Unloadable(msgspec.Struct, frozen=True):
    """Who could not load the recipe or start its run, and when that was last so."""

    observer: str
    time: datetime


class Told(msgspec.Struct):
    """What one recipient knows of a pipeline, once its outbox is sent."""

    since: datetime
    """When the pipeline was first looked at for this recipient."""
    states: dict[str, list[str]] = {}
    """By scope, the concerns that it was told of and that still hold."""
    unloadable: Unloadable | None = None
    outbox: list[Message] = []


TOLD = Note("told to {}", Told)


@dataclass(frozen=True)
class Notifications:
    """The breaking changes that have not been put into the recipients' outboxes yet."""

    store: StateStore
    pipeline: str
    scope: str

    def add_news(self, name: str, changes: Changes) -> None:
        document = json.dumps(msgspec.to_builtins(changes))
        self.store.put(notes, pipeline=self.pipeline, name=self._prefix + name, document=document)

    def take_news(self) -> list[Changes]:
        """Removes and returns them. Call it in the transaction that stores their messages."""
        ours = _c.pipeline == self.pipeline
        rows = self.store.rows(sa.select(notes).where(ours, _c.name.startswith(self._prefix)))
        if rows:
            self.store.change(notes.delete().where(ours, _c.name.in_([it.name for it in rows])))
        return [msgspec.convert(json.loads(row.document), Changes) for row in rows]

    @property
    def _prefix(self) -> str:
        return f"news for {self.scope} of "
