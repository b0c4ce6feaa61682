"""The graph index, as `RelationshipsController` serves it. A real one lags behind the writes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_plus

from tests.services.gms import conformance, reads
from tests.services.gms.messages import Rejected, Request

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

Edge = tuple[str, str, str]  # The source, the relationship and the destination.


def related(gms: "GMS", request: Request) -> Any:
    """The URN is decoded a second time, and the types are not split at commas."""
    for name in ("urn", "relationshipTypes", "direction"):
        if name not in request.query:
            raise Rejected(400, f"Required request parameter '{name}' is not present")
    urn = reads.checked_urn(unquote_plus(request.query["urn"][0]))
    is_incoming, edges = request.parameter("direction") == "INCOMING", set()
    gms.privileges.require("read", urn)
    for source, name, destination in _edges(gms):
        near, far = (destination, source) if is_incoming else (source, destination)
        if near == urn and name in request.query["relationshipTypes"]:
            edges.add((far, name))
    start, count = int(request.parameter("start", "0")), int(request.parameter("count", "200"))
    page = sorted(edges)[start : start + reads.capped(count)]
    entities = [{"relationshipType": name, "urn": other} for other, name in page]
    return {"start": start, "count": len(page), "total": len(edges), "entities": entities}


def _edges(gms: "GMS") -> Iterator[Edge]:
    """Deleting an entity removes the edges to it, though the aspects that state them stay."""
    store = gms.store
    for owner, aspects in store.versions.items():
        for aspect, (*_, row) in aspects.items():
            if row.edges is None:
                row.edges = list(_stated(owner, aspect, row.value))
            for source, name, destination in row.edges:
                ends = (owner, source, destination)
                is_hidden = gms.graph_status and any(map(store.is_soft_deleted, ends))
                if not is_hidden and store.deleted_at.get(destination, 0) < row.number:
                    yield source, name, destination


def _stated(owner: str, aspect: str, value: Any) -> Iterator[Edge]:
    """The model's relationships, and those between columns that `GraphIndexUtils` adds."""
    with suppress(conformance.Invalid, KeyError):
        for name, destination in conformance.inspect(aspect, value).relationships:
            yield owner, name, destination
        if aspect in ("upstreamLineage", "dataJobInputOutput"):
            for entry in value.get("fineGrainedLineages", ()):
                if "upstreams" not in entry or "downstreams" not in entry:
                    break  # The later entries are lost too.
                for column in entry["downstreams"]:
                    yield from ((column, "DownstreamOf", it) for it in entry["upstreams"])
        for field in value["fields"] if aspect == "inputFields" else ():
            if path := field.get("schemaField", {}).get("fieldPath"):
                path = path.replace("(", "%28").replace(")", "%29").replace(",", "%2C")
                column = f"urn:li:schemaField:({owner},{path})"
                yield column, "DownstreamOf", field["schemaFieldUrn"]
