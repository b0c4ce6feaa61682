"""The server's aspect table."""

import copy
import itertools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tests.services.gms import urns
from tests.services.gms.changelog import ChangeLog, Version
from tests.services.gms.messages import Key

_NUMBERS = itertools.count(1)
_NO_RUN = "no-run-id-provided"
_KEPT_FROM_FIRST_WRITE = ("pipelineName", "registryName", "registryVersion", "properties")


@dataclass(slots=True)
class Row:
    value: dict[str, Any]
    raw: bytes
    system_metadata: dict[str, Any]
    created: int
    is_default: bool = False  # The server made it for a new entity, and no client has sent it.
    number: int = field(default_factory=lambda: next(_NUMBERS))  # The order of all writes.
    edges: list[Any] | None = None  # What the graph index makes of it, once that is asked.


class Store:
    """Callers hold `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.versions: dict[str, dict[str, list[Row]]] = {}  # By URN and aspect, oldest first.
        self.unindexed: set[Key] = set()
        self.deleted_at: dict[str, int] = {}  # Each entity's last deletion, among Row's numbers.
        self.log: ChangeLog | None = None
        self.replica: Store | None = None  # What reads by key see while it is behind.

    @contextmanager
    def lagging_replica(self) -> Iterator[None]:
        replica = copy.copy(self)
        replica.versions = copy.deepcopy(self.versions)
        self.replica = replica
        yield
        self.replica = None

    def row(self, urn: str, aspect: str) -> Row | None:
        rows = self.versions.get(urn, {}).get(aspect)
        return rows[-1] if rows else None

    def value(self, urn: str, aspect: str) -> dict[str, Any]:
        """The current value, or an empty one."""
        row = self.row(urn, aspect)
        return row.value if row else {}

    def values_of(self, aspect: str) -> Iterator[tuple[str, dict[str, Any]]]:
        return (
            (urn, rows[aspect][-1].value) for urn, rows in self.versions.items() if aspect in rows
        )

    def exists(self, urn: str) -> bool:
        return urn in self.versions

    def is_soft_deleted(self, urn: str) -> bool:
        return bool(self.value(urn, "status").get("removed"))

    def put(
        self,
        urn: str,
        aspect: str,
        value: dict[str, Any],
        raw: bytes | None = None,
        system_metadata: dict[str, Any] | None = None,
        *,
        is_default: bool = False,
    ) -> None:
        """Write one versioned row, with no validation and no rewrites."""
        created = now()
        supplied = system_metadata or {}
        observed = {
            "lastObserved": supplied.get("lastObserved") or created,
            "runId": supplied.get("runId", _NO_RUN),
        }
        rows = self.versions.setdefault(urn, {}).setdefault(aspect, [])
        metadata = {**supplied, **observed, "version": str(len(rows) + 1)}
        if previous := rows[-1] if rows else None:
            old = previous.system_metadata
            observed["lastRunId"] = old["runId"]
            if previous.value == value:
                properties = {**old.get("properties", {}), "isNoOp": "true"}
                previous.system_metadata = {**old, **observed, "properties": properties}
                previous.is_default = False
                if self.log:
                    self.log.unchanged(urn, aspect, _version(previous))
                return
            metadata |= observed
            for name in _KEPT_FROM_FIRST_WRITE:
                metadata.pop(name, None)
                if name in rows[0].system_metadata:
                    metadata[name] = rows[0].system_metadata[name]
            if "isNoOp" in metadata.get("properties", {}):
                metadata["properties"] = {**metadata["properties"], "isNoOp": "false"}
        rows.append(Row(value, raw or json.dumps(value).encode(), metadata, created, is_default))
        if supplied.get("properties", {}).get("isNoOp") == "true":
            self.unindexed.add((urn, aspect))
            return
        self.unindexed.discard((urn, aspect))
        if self.log:
            self.log.written(urn, aspect, _version(rows[-1]), previous and _version(previous))

    def delete_aspect(self, urn: str, aspect: str) -> None:
        """With all its versions."""
        aspects = self.versions.get(urn, {})
        if not (rows := aspects.pop(aspect, None)):
            return
        self.unindexed.discard((urn, aspect))
        if not aspects:
            del self.versions[urn]
        if self.log:
            self.log.aspect_deleted(urn, aspect, _version(rows[-1]))

    def delete_entity(self, urn: str) -> int:
        """Returns how many aspects went."""
        aspects = self.versions.pop(urn, {})
        self.deleted_at[urn] = next(_NUMBERS)
        self.unindexed -= {(urn, name) for name in aspects}
        if self.log and aspects:
            self.log.entity_deleted(
                urn, {name: _version(rows[-1]) for name, rows in aspects.items()}
            )
        return len(aspects)

    def roll_back(self, urn: str, aspect: str) -> None:
        """Undo the last change: the version before it returns, with its old stamp."""
        rows = self.versions[urn][aspect]
        if len(rows) > 1:
            undone = rows.pop()
            if self.log:
                self.log.rolled_back(urn, aspect, _version(rows[-1]), _version(undone))
        elif aspect == urns.key_aspect(urn):
            self.delete_entity(urn)
        else:
            self.delete_aspect(urn, aspect)


def _version(row: Row) -> Version:
    return Version(row.raw, row.system_metadata)


def now() -> int:
    return time.time_ns() // 1_000_000
