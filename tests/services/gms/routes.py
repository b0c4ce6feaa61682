"""The route table."""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tests.services.gms import deletes, graph_queries, ingest, lag, reads, relationships, timeseries
from tests.services.gms.messages import Rejected, Request, no_such_action

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

_ROUTES = {
    r"POST /aspects\?ingestProposal(?:Batch)?": ingest.from_request,
    r"POST /aspects\?getTimeseriesAspectValues": timeseries.values,
    r"GET /aspects/([^/]+)": reads.get_aspect,
    r"POST /entities\?listUrns": reads.list_urns,
    r"POST /entities\?delete": deletes.delete_action,
    r"GET /entitiesV2": reads.entities_v2,
    r"GET /entitiesV2/([^/]+)": reads.entity_v2,
    r"POST /openapi/v3/entity/scroll": reads.scroll,
    r"GET /openapi/v3/entity/(\w+)": reads.scroll,
    r"POST /openapi/v3/entity/(\w+)/batchGet": reads.batch_get,
    r"DELETE /openapi/v3/entity/(\w+)/([^/]+)": deletes.delete_entity,
    r"DELETE /openapi/v3/entity/(\w+)/([^/]+)/(\w+)": deletes.delete_aspect,
    r"GET /openapi/v2/timeseries/(\w+)/(\w+)": timeseries.scroll,
    r"GET /openapi/operations/kafka/(mcp|mcl-timeseries)/consumer/offsets": lag.offsets,
    r"GET /openapi/operations/messaging/(mcp|mcl-timeseries)/consumer/lag": lag.lag,
    r"GET /openapi/relationships/v1/": relationships.related,
    r"POST /api/graphql": graph_queries.execute,
}


def dispatch(gms: "GMS", request: Request) -> Any:
    """Serve an authenticated request, and return the body of its answer."""
    line = f"{request.method} {request.path}" + (f"?{request.action}" if request.action else "")
    for pattern, route in _ROUTES.items():
        if match := re.fullmatch(pattern, line):
            with gms.store.lock:
                return route(gms, request, *map(unquote, match.groups()))
    if request.action:
        raise no_such_action(request)
    raise Rejected(404, f"No endpoint {line}")
