"""The route table, and the routes that write."""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tests.services.gms import entities, reads, validation
from tests.services.gms.messages import Rejected, Request

if TYPE_CHECKING:
    from tests.services.gms.server import GMS


def dispatch(gms: "GMS", request: Request) -> Any:
    """Serve an authenticated request, and return the body of its answer."""
    line = f"{request.method} {request.path}" + (f"?{request.action}" if request.action else "")
    for pattern, route in _ROUTES.items():
        if match := re.fullmatch(pattern, line):
            with gms.store.lock:
                return route(gms, request, *map(unquote, match.groups()))
    if request.action:
        raise _no_such_action(request)
    raise Rejected(404, f"No endpoint {line}")


def _no_such_action(request: Request) -> Rejected:
    resource = "AspectResource" if request.path == "/aspects" else "EntityResource"
    return Rejected(
        400,
        f"POST operation named {request.action} not supported on resource "
        f"'com.linkedin.metadata.resources.entity.{resource}' "
        f"URI: '{request.path}?action={request.action}'",
    )


def ingest(gms: "GMS", request: Request) -> Any:
    if gms.faults.no_batch_action and request.action == "ingestProposalBatch":
        raise _no_such_action(request)
    accepted, skipped = [], []
    for proposal in request.proposals:
        if validation.is_skipped(proposal, strict_urns=gms.strict_urns):
            skipped.append(proposal)
        else:
            gms.faults.strike("refuse", proposal)
            accepted.append(validation.validate(proposal, gms.store, gms.faults.unknown_aspects))
    accepted = [proposal for proposal in accepted if not gms.faults.strike("discard", proposal)]
    if request.is_async:
        gms.store.write([p for p in accepted if p.aspect in entities.TIMESERIES_ASPECTS])
        gms.backlog.accept([p for p in accepted if p.aspect not in entities.TIMESERIES_ASPECTS])
    else:
        gms.store.write(accepted)
    gms.skipped += skipped
    return {"value": "success"}


def delete_action(gms: "GMS", request: Request) -> Any:
    body, store = request.json(), gms.store
    urn, aspect = reads.checked_urn(body.get("urn", "")), body.get("aspectName")
    if aspect and aspect not in entities.TIMESERIES_ASPECTS:
        raise Rejected(500, f"Not supported for non-timeseries aspect {aspect}.")
    rows = 0 if aspect else store.delete_rows(urn)
    documents = 0
    for name in [aspect] if aspect else entities.TIMESERIES_ASPECTS:
        series = store.documents.get((urn, name), {})
        for document_id in [key for key, row in series.items() if reads.in_window(row, body)]:
            del series[document_id]
            documents += 1
    return {"value": {"urn": urn, "rows": rows, "timeseriesRows": documents}}


def delete_entity(gms: "GMS", _request: Request, _entity_type: str, urn: str) -> None:
    gms.store.delete_rows(reads.checked_urn(urn))


def delete_aspect(gms: "GMS", _request: Request, _entity_type: str, urn: str, aspect: str) -> None:
    store, urn = gms.store, reads.checked_urn(urn)
    if aspect not in entities.TIMESERIES_ASPECTS:
        is_key = aspect == entities.key_aspect(entities.type_of(urn))
        store.delete_rows(urn, None if is_key else aspect)
    elif series := store.series(urn, aspect):
        # The real route filters on the newest timestamp alone, so it hits other entities too.
        newest = series[-1].value["timestampMillis"]
        for (other, name), documents in store.documents.items():
            if name == aspect and entities.type_of(other) == entities.type_of(urn):
                for document_id, row in list(documents.items()):
                    if row.value["timestampMillis"] == newest:
                        del documents[document_id]


_ROUTES = {
    r"POST /aspects\?ingestProposal(?:Batch)?": ingest,
    r"POST /aspects\?getTimeseriesAspectValues": reads.timeseries_values,
    r"GET /aspects/([^/]+)": reads.get_aspect,
    r"POST /entities\?listUrns": reads.list_urns,
    r"POST /entities\?delete": delete_action,
    r"GET /entitiesV2": reads.entities_v2,
    r"GET /entitiesV2/([^/]+)": reads.entity_v2,
    r"POST /openapi/v3/entity/scroll": reads.scroll,
    r"GET /openapi/v3/entity/(\w+)": reads.scroll,
    r"POST /openapi/v3/entity/(\w+)/batchGet": reads.batch_get,
    r"DELETE /openapi/v3/entity/(\w+)/([^/]+)": delete_entity,
    r"DELETE /openapi/v3/entity/(\w+)/([^/]+)/(\w+)": delete_aspect,
    r"GET /openapi/v2/timeseries/(\w+)/(\w+)": reads.timeseries_scroll,
}
