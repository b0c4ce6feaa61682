"""Documents that one of a pipeline's steps leaves for another, and the engine's own among them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

import msgspec
import sqlalchemy as sa

from metadata_assets.core.model.report import ProofResult, Severity
from metadata_assets.state.checkpoints import Checkpoint, Checkpoints
from metadata_assets.state.store import StateStore
from metadata_assets.state.tables import notes

T = TypeVar("T")


@dataclass(frozen=True)
class Note(Generic[T]):
    """The stored name and the type of one of the engine's notes."""

    name: str
    type: type[T]
    is_scoped: bool = False
    """It speaks of one source and one target, so each pair of them has its own."""

    def of(self, subject: str) -> Self:
        """Gives the note of one step or route, where each has its own."""
        return replace(self, name=self.name.format(subject))


class Proof(msgspec.Struct, frozen=True):
    """The result of a verification of the whole target."""

    time: datetime
    """When the verification began. It says nothing of later changes."""
    result: ProofResult
    passed: bool
    """False if it exited 1. `complete` passes, unless the verification was exact."""
    summary: str
    target: str
    run_id: str


class OpenVerification(msgspec.Struct, frozen=True):
    """The last verification of the whole target, until it has given a proof."""

    run_id: str
    error: str | None = None


class HeldRepair(msgspec.Struct, frozen=True):
    """The deletions that a repair did not make, since they need someone's approval."""

    since: float
    aspects: int
    reason: str


class Fault(msgspec.Struct):
    """A check that fails until these days have been run again. Dead letters are not kept here."""

    step: str
    check: str
    severity: Severity
    message: str
    days: list[str]


class Totals(msgspec.Struct):
    """What a step has written in all its runs, and in the last run that wrote anything."""

    written: int = 0
    last_run_id: str = ""
    last_written: int = 0
    last_time: datetime | None = None


class Claim(msgspec.Struct):
    """The recipe file that uses a route's state, with a digest of the records that it chooses."""

    path: str
    selection: str


class Shrinking(msgspec.Struct, frozen=True):
    """A run that listed far fewer entities than the one before it."""

    time: datetime
    before: int
    after: int


class Listed(msgspec.Struct, frozen=True):
    """How many entities the last whole listing had, and the last fall that has not been made up."""

    entities: int
    shrinking: Shrinking | None = None


LISTED = Note("listed entities", Listed, is_scoped=True)
LAST_PROOF = Note("last_proof", Proof, is_scoped=True)
OPEN_VERIFICATION = Note("open verification", OpenVerification, is_scoped=True)
HELD_REPAIR = Note("held repair", HeldRepair, is_scoped=True)
FAULTY_DAYS = Note("metadata_assets/faulty_days", list[Fault], is_scoped=True)
TOTALS = Note("metadata_assets/totals/{}", Totals)
CLAIM = Note("recipe of {}", Claim)
LAST_RUN_PAST_BRAKE = Note("last run that passed the brake", str)
LAST_RUN_OF_FOLLOW = Note("last run of follow", str, is_scoped=True)
KEEP_DAYS = Note("days to keep the earlier values of {}", int)
FAILED_START = Note("error in loading {}", str)
WORKING_DIRECTORY = Note("working directory of {}", str)
ENVIRONMENT = Note("environment of {}", str)
SOURCE_SIZE = Note("aspects at the source", int)


def scoped(name: str, scope: str) -> str:
    return f"{name} @{scope}"


@dataclass(frozen=True)
class StoredNotes:
    """A pipeline's notes. The engine reads and writes typed ones, and others get and put JSON."""

    store: StateStore
    pipeline: str
    scope: str = ""

    def get(self, name: str) -> Any:
        query = sa.select(notes.c.document).filter_by(pipeline=self.pipeline, name=name)
        return json.loads(self.store.scalar(query) or "null")

    def put(self, name: str, document: Any) -> None:
        self.store.put(notes, pipeline=self.pipeline, name=name, document=json.dumps(document))

    def read(self, note: Note[T]) -> T | None:
        """A scoped note that an earlier format stored counts for each scope, until one writes."""
        document = self.get(name := self._name_of(note))
        if document is None and name != note.name:
            document = self.get(note.name)
        return None if document is None else msgspec.convert(document, note.type)

    def write(self, note: Note[T], value: T) -> None:
        with self.store.transaction():
            if note.is_scoped:
                self.remove(note)
            self.put(self._name_of(note), msgspec.to_builtins(value))

    def remove(self, note: Note[T]) -> None:
        names = notes.c.name.in_([note.name, self._name_of(note)])
        self.store.change(notes.delete().where(notes.c.pipeline == self.pipeline, names))

    def _name_of(self, note: Note[T]) -> str:
        return scoped(note.name, self.scope) if note.is_scoped and self.scope else note.name

    def of_other_pipelines(self, note: Note[T]) -> dict[str, T]:
        query = sa.select(notes).where(notes.c.name == note.name, notes.c.pipeline != self.pipeline)
        rows = self.store.rows(query)
        return {row.pipeline: msgspec.json.decode(row.document, type=note.type) for row in rows}


@dataclass(frozen=True)
class RouteNotes:
    """Notes that are kept as one route's checkpoints, so that `state reset` clears them."""

    checkpoints: Callable[[], Checkpoints]
    """Called late, since a sink may know its identity only once it is open."""

    def get(self, name: str) -> Any:
        checkpoint = self.checkpoints().load(name)
        return checkpoint and checkpoint.position

    def put(self, name: str, document: Any) -> None:
        self.checkpoints().save(Checkpoint(document), name)


@dataclass(frozen=True)
class InMemoryNotes:
    """Notes for a run that must leave no trace."""

    earlier: StoredNotes | None = None
    """Read for what this run has not put, and never written."""
    documents: dict[str, str] = field(default_factory=dict)

    def get(self, name: str) -> Any:
        if self.earlier and name not in self.documents:
            return self.earlier.get(name)
        return json.loads(self.documents.get(name, "null"))

    def put(self, name: str, document: Any) -> None:
        self.documents[name] = json.dumps(document)
