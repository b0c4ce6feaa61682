"""The one door to what a pipeline remembers."""

from contextlib import AbstractContextManager

import sqlalchemy as sa

from metadata_assets.state import rate, tables
from metadata_assets.state.changes import ChangeHistory
from metadata_assets.state.checkpoints import Checkpoints, Route
from metadata_assets.state.dead_letters import DeadLetters
from metadata_assets.state.inventory import Inventory
from metadata_assets.state.locks import Lock
from metadata_assets.state.notes import StoredNotes
from metadata_assets.state.notifications import Notifications
from metadata_assets.state.pending import PendingKind, PendingRecords
from metadata_assets.state.runs import RunHistory
from metadata_assets.state.store import StateStore
from metadata_assets.state.summaries import Summaries


class PipelineState:
    """One pipeline's part of the state store. Each call is a transaction of its own."""

    def __init__(self, store: StateStore, pipeline: str, scope: str = "") -> None:
        """Recipes of one name share its locks. `scope` tells their runs and proofs apart."""
        self.store, self.pipeline = store, pipeline
        self.notes = StoredNotes(store, pipeline, scope)
        self.runs = RunHistory(store, pipeline, scope)
        self.changes = ChangeHistory(store, pipeline)
        self.summaries = Summaries(store, pipeline)
        self.notifications = Notifications(store, pipeline, scope)

    def atomically(self) -> AbstractContextManager[object]:
        """Makes this thread's calls in the block one transaction."""
        return self.store.transaction()

    def checkpoints(self, route: Route) -> Checkpoints:
        return Checkpoints(self.store, route)

    def routes(self) -> list[Route]:
        """Lists the routes that have a checkpoint, whether or not the recipe still names them."""
        c = tables.checkpoints.c
        query = sa.select(c.stream, c.source, c.target).where(c.pipeline == self.pipeline)
        rows = self.store.rows(query.distinct().order_by(c.stream, c.target, c.source))
        return [Route(self.pipeline, *row) for row in rows]

    def dead_letters(self, *routes: Route) -> DeadLetters:
        return DeadLetters.of_routes(self.store, routes)

    def dead_letters_for(self, target: str) -> DeadLetters:
        return DeadLetters.of_target(self.store, self.pipeline, target)

    def inventory(self, target: str) -> Inventory:
        return Inventory(self.store, self.pipeline, target)

    def pending(self, route: Route, kind: PendingKind) -> PendingRecords:
        return PendingRecords(self.store, route, kind)

    def reserve_sending_time(self, seconds: float) -> float:
        return rate.reserve(self.store, self.pipeline, seconds)

    def lock(self, name: str) -> Lock:
        return self.store.lock(f"{self.pipeline} {name}")

    def run_lock(self) -> Lock:
        """Gives the lock of the run that moves the pipeline's checkpoints."""
        return self.store.lock(f"pipeline {self.pipeline}")

    def follow_lock(self) -> Lock:
        return self.lock("follow")

    def verification_lock(self, run_id: str) -> Lock:
        return self.lock(f"verification {run_id}")

    @property
    def is_followed(self) -> bool:
        return self.follow_lock().is_taken()

    @property
    def is_running(self) -> bool:
        return self.run_lock().is_taken()
