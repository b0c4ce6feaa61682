"""The time and result of a pipeline's last verification of the whole target."""

from datetime import datetime
from typing import Literal

import msgspec

from metadata_assets.state.notes import StoredNotes
from metadata_assets.state.store import StateStore

Result = Literal["equal", "complete", "different"]
"""`complete`: the target has all of the source, but holds more or was not wholly checked."""

_NOTE = "last_proof"


class Proof(msgspec.Struct, frozen=True):
    time: datetime
    """When it began. It says nothing of later changes."""
    result: Result
    passed: bool
    """False if it exited 1. `complete` passes, unless the verification was exact."""
    summary: str
    """One sentence."""
    target: str
    run_id: str


def last_proof(store: StateStore, pipeline: str) -> Proof | None:
    """None if no verification has run to its end. That of a window does not count."""
    document = StoredNotes(store, pipeline).get(_NOTE)
    return msgspec.convert(document, Proof) if document else None


def save(store: StateStore, pipeline: str, proof: Proof) -> None:
    StoredNotes(store, pipeline).put(_NOTE, msgspec.to_builtins(proof))
