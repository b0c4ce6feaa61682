"""Collects what the lanes learn, until it is saved with the checkpoint."""

import threading
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from metadata_assets.delivery.keyset import KeySet
from metadata_assets.model.proposal import Key, Proposal, Refusal
from metadata_assets.state import dead_letters
from metadata_assets.state.checkpoints import Route
from metadata_assets.state.dead_letters import letter_id, superseded_by


class Ledger:
    """For each key the last outcome counts: a refusal opens a dead letter, a delivery closes it."""

    def __init__(self, route: Route, run_id: str, open_keys: Iterable[Key]) -> None:
        self._route, self._run_id = route, run_id
        self._lock = threading.Lock()
        self._open = KeySet()
        self._open.update(open_keys)
        self._opening: dict[str, tuple[Refusal, bool]] = {}
        self._closing: set[str] = set()
        self.written = 0
        self.refused = 0

    @property
    def has_unsaved(self) -> bool:
        return bool(self._opening or self._closing)

    def settle(self, records: Sequence[Proposal], refused: Sequence[Refusal]) -> None:
        with self._lock:
            self.written += len(records) - len(refused)
            if not refused and not self._open:
                return
            refusals = {_content(refusal.record): refusal for refusal in refused}
            for record in records:
                if refusals and (refusal := refusals.get(_content(record))):
                    self._refuse(refusal, readable=True)
                elif record.key in self._open or record.change_type == "DELETE":
                    self._close(superseded_by(record))

    def unreadable(self, refused: Sequence[Refusal]) -> None:
        with self._lock:
            for refusal in refused:
                self._refuse(refusal, readable=False)

    def close(self, prefixes: Iterable[str]) -> None:
        with self._lock:
            for prefix in prefixes:
                self._close(prefix)

    def _refuse(self, refusal: Refusal, *, readable: bool) -> None:
        name = letter_id(refusal.record)
        self._open.update([refusal.record.key])
        self._opening[name] = refusal, readable
        self.refused += 1

    def _close(self, prefix: str) -> None:
        self._closing.add(prefix)
        if not self._opening.pop(prefix, None) and len(prefix) == dead_letters.ENTITY_PREFIX:
            self._opening = {k: v for k, v in self._opening.items() if not k.startswith(prefix)}

    def save(self, connection: sa.Connection) -> None:
        """If the transaction fails, the step must end: these outcomes are not kept for another."""
        with self._lock:
            opening, closing = self._opening.values(), self._closing
            self._opening, self._closing = {}, set()
        dead_letters.close(connection, self._route, closing)
        for kind in (True, False):
            refusals = [refusal for refusal, readable in opening if readable == kind]
            dead_letters.add(connection, self._route, self._run_id, refusals, readable=kind)


def _content(record: Proposal) -> tuple[str, str, str, bytes]:
    return record.urn, record.aspect, record.change_type, record.value
