"""The index of timeseries values, and the routes that read it."""

import base64
import json
import threading
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tests.services.gms import model, urns
from tests.services.gms.changelog import ChangeLog, Version
from tests.services.gms.messages import Key, Proposal, Rejected, Request
from tests.services.gms.reads import capped, checked_type, checked_urn
from tests.services.gms.store import Row, now

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

Value = dict[str, Any]


class Index:
    """Values are indexed before the answer, unless the index is held. Callers hold the lock."""

    def __init__(self, lock: threading.RLock) -> None:
        self.documents: dict[Key, dict[str, Row]] = {}  # By document id.
        self.log: ChangeLog | None = None
        self.indexed = 0
        self.is_down = False
        self.hides_outage = False  # After 1.6, a read of whole entities then finds no values.
        self.waiting: list[tuple[Proposal, Value]] = []
        self._lock = lock
        self._held = False

    def hold(self) -> None:
        self._held = True

    def release(self) -> None:
        with self._lock:
            self._held = False
            self._catch_up()

    def add(self, proposal: Proposal, value: Value) -> None:
        if self.log:
            self.log.written(*proposal.key, Version(proposal.raw, proposal.system_metadata))
        self.waiting.append((proposal, value))
        if not self._held:
            self._catch_up()

    def search(self, urn: str, aspect: str, *, of_entity: bool = False) -> list[Row]:
        if self.is_down and not (of_entity and self.hides_outage):
            raise Rejected(500, "Search query failed")
        return [] if self.is_down else self.series(urn, aspect)

    def series(self, urn: str, aspect: str) -> list[Row]:
        """Oldest first."""
        rows = self.documents.get((urn, aspect), {}).values()
        return sorted(rows, key=lambda row: row.value["timestampMillis"])

    def delete(self, urn: str, aspect: str, window: Value) -> int:
        documents = self.documents.get((urn, aspect), {})
        doomed = [key for key, row in documents.items() if _in_window(row, window)]
        for key in doomed:
            del documents[key]
        return len(doomed)

    def _catch_up(self) -> None:
        for proposal, value in self.waiting:
            documents = self.documents.setdefault(proposal.key, {})
            document_id = _document_id(value)
            if stored := documents.get(document_id):
                value = _merged(stored.value, value)
            raw = proposal.raw if value == proposal.value else json.dumps(value).encode()
            documents[document_id] = Row(value, raw, proposal.system_metadata, now())
        self.indexed += len(self.waiting)
        self.waiting = []


def why_unindexable(value: Value) -> str | None:
    if type(value.get("timestampMillis")) is not int:
        return "ERROR :: /timestampMillis :: field is required but not found"
    spec = value.get("partitionSpec")
    if spec is not None and ("partition" in spec) == ("timePartition" in spec):
        return "partitionSpec must hold one of partition and timePartition"
    return None


def _document_id(value: Value) -> str:
    spec = value.get("partitionSpec", {})
    parts = [value.get(name) for name in ("timestampMillis", "eventGranularity", "messageId")]
    return json.dumps([*parts, spec.get("partition"), spec.get("timePartition")], sort_keys=True)


def _merged(old: Any, new: Any) -> Any:
    """A value that is sent again updates the stored one, so it cannot remove a field."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {name: _merged(old.get(name), item) for name, item in new.items()}


def _in_window(row: Row, window: Value) -> bool:
    stamp = row.value["timestampMillis"]
    return window.get("startTimeMillis", stamp) <= stamp <= window.get("endTimeMillis", stamp)


def values(gms: "GMS", request: Request) -> Any:
    """One entity's values. There is no cursor."""
    body = request.json()
    gms.privileges.require("read timeseries", checked_urn(body["urn"]))
    if body["aspect"] in gms.faults.unknown_aspects:  # It has no index.
        raise Rejected(500, "Search query failed")
    limit = capped(body.get("limit", 5_000))
    rows = [
        row
        for row in gms.index.search(body["urn"], body["aspect"])
        if _in_window(row, body) and _passes(row.value, body.get("filter") or {})
    ]
    if body.get("sort", {}).get("order") != "ASCENDING":
        rows.reverse()
    found = [
        {
            "aspect": {"value": row.raw.decode("latin-1"), "contentType": "application/json"},
            "systemMetadata": row.system_metadata,
        }
        for row in rows[: 1 if body.get("latestValue") else limit]
    ]
    names = {"entityName": body["entity"], "aspectName": body["aspect"]}
    return {"value": {**names, "limit": limit, "values": found}}


def _passes(value: Value, search_filter: Value) -> bool:
    def holds(criterion: Value) -> bool:
        if criterion.get("condition", "EQUAL") != "EQUAL":
            raise NotImplementedError(f"the test server has no condition {criterion['condition']}")
        wanted = criterion.get("values") or [criterion.get("value")]
        return (str(value.get(criterion["field"])) in wanted) != criterion.get("negated", False)

    alternatives = search_filter.get("or") or [{"and": search_filter.get("criteria", [])}]
    return any(all(map(holds, alternative["and"])) for alternative in alternatives)


def scroll(gms: "GMS", request: Request, type_name: str, aspect: str) -> Any:
    """All entities' values, newest first. A page that ends inside a tie loses the rest of it."""
    entity_type = checked_type(type_name)
    gms.privileges.require("read timeseries", None)
    gms.privileges.require("read", entity_type.name)
    if gms.index.is_down or aspect not in entity_type.aspects - gms.faults.unknown_aspects:
        raise Rejected(500, "Internal server error occurred")
    if not model.is_timeseries(aspect):
        raise Rejected(400, "Only timeseries aspects are supported.")
    bounds = ("startTimeMillis", "endTimeMillis")
    window = {name: int(request.parameter(name)) for name in bounds if name in request.query}
    hits = list(_hits(gms.index, entity_type.name, aspect, window))
    if scroll_id := request.parameter("scrollId"):
        last = _position_of(scroll_id)
        hits = [hit for hit in hits if hit[0] < last]
    hits.sort(key=lambda hit: hit[:2], reverse=True)
    count = int(request.parameter("count", "10"))
    page = hits[: capped(count)]
    results = [result for _, _, result in page]
    if any(result["timestampMillis"] < 2**31 for result in results):  # An Integer is no Long.
        raise Rejected(500, "Internal server error occurred")
    gms.privileges.require("read timeseries", *{result["urn"] for result in results})
    if not request.flag("systemMetadata"):
        results = [result | {"systemMetadata": None} for result in results]
    answer = {"results": [{k: v for k, v in result.items() if v is not None} for result in results]}
    if page and len(page) == count:  # Also when nothing follows; never when `count` was capped.
        cursor = {"sort": page[-1][0], "pitId": None, "expirationTime": 0}
        answer["scrollId"] = base64.b64encode(json.dumps(cursor).encode()).decode()
    return answer


def _position_of(scroll_id: str) -> list[Any]:
    try:
        return json.loads(base64.b64decode(scroll_id, validate=True))["sort"]
    except ValueError as error:
        raise Rejected(400, f"Invalid scroll Id cannot be mapped: {scroll_id}") from error


def _hits(index: Index, entity_type: str, aspect: str, window: Value) -> Iterator[tuple]:
    """For each row of the index: its sort position, its arbitrary rank in a tie, and itself."""
    for (urn, name), documents in index.documents.items():
        if name != aspect or urns.type_of(urn) != entity_type:
            continue
        for row in documents.values():
            if not _in_window(row, window):
                continue
            stamp, message_id = row.value["timestampMillis"], row.value.get("messageId")
            common = {"urn": urn, "timestampMillis": stamp, "messageId": message_id}
            results = [common | {"event": row.value, "systemMetadata": row.system_metadata}]
            for array in model.collections(aspect):  # Helper rows: one for each user or field.
                results += [common | {"event": {array: item}} for item in row.value.get(array, [])]
            for number, result in enumerate(results):
                yield [stamp, message_id or ""], zlib.crc32(f"{number}{urn}".encode()), result
