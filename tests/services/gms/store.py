"""The server's storage: versioned rows, and timeseries documents."""

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tests.services.gms import entities
from tests.services.gms.messages import Key, Proposal, Rejected
from tests.services.gms.patch import apply_patch
from tests.services.gms.rewrites import Rewrites

_NO_RUN = "no-run-id-provided"
_KEPT_FROM_FIRST_WRITE = ("pipelineName", "registryName", "registryVersion", "properties")
_DOCUMENT_ID = ("timestampMillis", "eventGranularity", "messageId", "partitionSpec")


@dataclass
class Row:
    value: dict[str, Any]
    raw: bytes
    system_metadata: dict[str, Any]
    created: int


class Store:
    """Callers hold `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.rewrites = Rewrites()
        self.versions: dict[str, dict[str, list[Row]]] = {}  # By URN and aspect, oldest first.
        self.documents: dict[Key, dict[str, Row]] = {}  # By document id.
        self.unindexed: set[Key] = set()

    def row(self, urn: str, aspect: str) -> Row | None:
        rows = self.versions.get(urn, {}).get(aspect)
        return rows[-1] if rows else None

    def exists(self, urn: str) -> bool:
        return urn in self.versions

    def is_soft_deleted(self, urn: str) -> bool:
        status = self.row(urn, "status")
        return bool(status and status.value.get("removed"))

    def series(self, urn: str, aspect: str) -> list[Row]:
        """Oldest first."""
        rows = self.documents.get((urn, aspect), {}).values()
        return sorted(rows, key=lambda row: row.value["timestampMillis"])

    def write(self, proposals: Sequence[Proposal]) -> None:
        """Timeseries items go first and stay. The rest share one transaction."""
        staged: dict[Key, tuple[Proposal, dict[str, Any]]] = {}
        for proposal in proposals:
            if proposal.aspect in entities.TIMESERIES_ASPECTS:
                self._add_document(proposal)
        for proposal in proposals:
            if proposal.aspect in entities.TIMESERIES_ASPECTS or not self._may_write(proposal):
                continue
            value = proposal.value
            if proposal.change_type == "PATCH":
                row = self.row(*proposal.key)
                current = staged[proposal.key][1] if proposal.key in staged else row and row.value
                value = apply_patch(proposal.aspect, current, value)
            if len(proposal.urn) > 500:
                raise Rejected(500, "Data truncation: Data too long for column 'urn' at row 1")
            staged[proposal.key] = proposal, self.rewrites.apply(*proposal.key, value)
        new_urns = [urn for urn, _ in staged if not self.exists(urn)]
        for proposal, value in staged.values():
            raw = proposal.raw if value is proposal.value else None
            self.put(*proposal.key, value, raw, proposal.system_metadata)
            if self.rewrites.is_latest and proposal.aspect == "versionProperties":
                self._mark_latest(value.get("versionSet"))
        for urn in new_urns:
            self._add_defaults(urn)

    def put(
        self,
        urn: str,
        aspect: str,
        value: dict[str, Any],
        raw: bytes | None = None,
        system_metadata: dict[str, Any] | None = None,
    ) -> None:
        """Write one versioned row, with no validation and no rewrites."""
        now = _now()
        supplied = system_metadata or {}
        observed = {
            "lastObserved": supplied.get("lastObserved") or now,
            "runId": supplied.get("runId", _NO_RUN),
        }
        rows = self.versions.setdefault(urn, {}).setdefault(aspect, [])
        metadata = {**supplied, **observed, "version": str(len(rows) + 1)}
        if rows:
            old = rows[-1].system_metadata
            observed["lastRunId"] = old["runId"]
            if rows[-1].value == value:
                properties = {**old.get("properties", {}), "isNoOp": "true"}
                rows[-1].system_metadata = {**old, **observed, "properties": properties}
                return
            metadata |= observed
            for name in _KEPT_FROM_FIRST_WRITE:
                metadata.pop(name, None)
                if name in rows[0].system_metadata:
                    metadata[name] = rows[0].system_metadata[name]
            if "isNoOp" in metadata.get("properties", {}):
                metadata["properties"] = {**metadata["properties"], "isNoOp": "false"}
        rows.append(Row(value, raw or json.dumps(value).encode(), metadata, now))
        if supplied.get("properties", {}).get("isNoOp") == "true":
            self.unindexed.add((urn, aspect))
        else:
            self.unindexed.discard((urn, aspect))

    def delete_rows(self, urn: str, aspect: str | None = None) -> int:
        """Delete one aspect's versions, or all of an entity's. Returns how many aspects went."""
        aspects = self.versions.get(urn, {})
        doomed = [name for name in aspects if aspect in {None, name}]
        for name in doomed:
            del aspects[name]
            self.unindexed.discard((urn, name))
        if not aspects:
            self.versions.pop(urn, None)
        return len(doomed)

    def _may_write(self, proposal: Proposal) -> bool:
        rows = self.versions.get(proposal.urn, {}).get(proposal.aspect)
        version = str(len(rows)) if rows else "-1"
        if (expected := proposal.headers.get("If-Version-Match", version)) != version:
            raise Rejected(422, f"Expected version {expected}, actual version {version}")
        conflicts = {"CREATE": rows, "CREATE_ENTITY": self.exists(proposal.urn)}
        if not conflicts.get(proposal.change_type):
            return True
        if proposal.headers.get("If-None-Match") == "*":
            return False
        raise Rejected(422, f"Cannot perform {proposal.change_type}: {proposal.urn} already exists")

    def _add_document(self, proposal: Proposal) -> None:
        value = self.rewrites.apply(*proposal.key, proposal.value)
        raw = proposal.raw if value is proposal.value else json.dumps(value).encode()
        document_id = json.dumps([value.get(name) for name in _DOCUMENT_ID], sort_keys=True)
        row = Row(value, raw, proposal.system_metadata, _now())
        self.documents.setdefault(proposal.key, {})[document_id] = row
        if not self.exists(proposal.urn):
            self._add_defaults(proposal.urn)

    def _add_defaults(self, urn: str) -> None:
        for aspect, value in self.rewrites.defaults(urn).items():
            if not self.row(urn, aspect):
                self.put(urn, aspect, value)

    def _mark_latest(self, version_set: str | None) -> None:
        members = {
            urn: row
            for urn in self.versions
            if (row := self.row(urn, "versionProperties"))
            and row.value.get("versionSet") == version_set
        }
        latest = max(members, key=lambda urn: members[urn].value.get("sortId", ""))
        for urn, row in members.items():
            row.value = {**row.value, "isLatest": urn == latest}
            row.raw = json.dumps(row.value).encode()
        if version_set:
            row = self.row(version_set, "versionSetProperties")
            properties = row.value if row else {"versioningScheme": "LEXICOGRAPHIC_STRING"}
            self.put(version_set, "versionSetProperties", {**properties, "latest": latest})


def _now() -> int:
    return time.time_ns() // 1_000_000
