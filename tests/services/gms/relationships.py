"""The graph index, as `RelationshipsController` serves it. A real one lags behind the writes."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_plus

from tests.services.gms import conformance, reads
from tests.services.gms.messages import Rejected, Request

if TYPE_CHECKING:
    from tests.services.gms.server import GMS


def related(gms: "GMS", request: Request) -> Any:
    """The URN is decoded a second time, and the types are not split at commas."""
    for name in ("urn", "relationshipTypes", "direction"):
        if name not in request.query:
            raise Rejected(400, f"Required request parameter '{name}' is not present")
    urn = reads.checked_urn(unquote_plus(request.query["urn"][0]))
    is_incoming, edges = request.parameter("direction") == "INCOMING", set()
    for (source, aspect), value in gms.stored.items():
        with suppress(conformance.Invalid, KeyError):
            for name, destination in conformance.inspect(aspect, value).relationships:
                near, far = (destination, source) if is_incoming else (source, destination)
                if near == urn and name in request.query["relationshipTypes"]:
                    edges.add((far, name))
    start, count = int(request.parameter("start", "0")), int(request.parameter("count", "200"))
    page = sorted(edges)[start : start + reads.capped(count)]
    entities = [{"relationshipType": name, "urn": other} for other, name in page]
    return {"start": start, "count": len(page), "total": len(edges), "entities": entities}
