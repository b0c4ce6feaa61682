"""Documents that one of a pipeline's steps leaves for another."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from metadata_assets.state import checkpoints
from metadata_assets.state.checkpoints import Checkpoint, Route
from metadata_assets.state.store import StateStore, put
from metadata_assets.state.tables import notes


@dataclass(frozen=True)
class StoredNotes:
    store: StateStore
    pipeline: str

    def get(self, name: str) -> Any:
        query = sa.select(notes.c.document).filter_by(pipeline=self.pipeline, name=name)
        with self.store.transaction() as connection:
            return json.loads(connection.scalar(query) or "null")

    def put(self, name: str, document: Any) -> None:
        with self.store.transaction() as connection:
            put(connection, notes, pipeline=self.pipeline, name=name, document=json.dumps(document))


@dataclass(frozen=True)
class RouteNotes:
    """Kept as checkpoints. The route is asked for late, since a sink may know it only once open."""

    store: StateStore
    route: Callable[[], Route]

    def get(self, name: str) -> Any:
        route = self.route()
        with self.store.transaction() as connection:
            checkpoint = checkpoints.load(connection, route, name)
        return checkpoint and checkpoint.position

    def put(self, name: str, document: Any) -> None:
        route = self.route()
        with self.store.transaction() as connection:
            checkpoints.save(connection, route, Checkpoint(document), name)


@dataclass(frozen=True)
class InMemoryNotes:
    """For a run that must leave no trace."""

    earlier: StoredNotes | None = None
    """Read for what this run has not put, and never written."""
    documents: dict[str, str] = field(default_factory=dict)

    def get(self, name: str) -> Any:
        if self.earlier and name not in self.documents:
            return self.earlier.get(name)
        return json.loads(self.documents.get(name, "null"))

    def put(self, name: str, document: Any) -> None:
        self.documents[name] = json.dumps(document)
