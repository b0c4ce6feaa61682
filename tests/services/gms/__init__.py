"""A stand-in for DataHub's metadata service, with the real one's traps and faults on demand.

It is the oracle for the product, so it imports nothing from it. It follows DataHub's source, but
has no aspect schemas: any aspect name and any JSON object pass, except for the validators in
`validation.py`. Use the fixture `gms`, or `with GMS() as gms:`.

Settings, which may change at any time:

    gms.url; gms.stop(); gms.start(); gms.restart()   # same port and data
    gms.token = "secret"                              # None lets everyone in
    oauth = gms.require_oauth(expires_in=60)          # token_url, client_id, client_secret,
                                                      # issued, expire_tokens()
    gms.version; gms.time_zone; gms.strict_urns
    gms.rewrites.enable_all()                         # default aspects, ownerTypes, isLatest, ...
    gms.rewrites.unknown_fields = {"newField"}        # dropped, as by an older server
    GMS(tls=certificates.server_context(require_client=True))  # fixture, or tls.Certificates(dir)

Contents:

    gms.aspects                 {(urn, aspect): current value}
    gms.raw(urn, aspect); gms.history(urn, aspect); gms.system_metadata(urn, aspect)
    gms.timeseries(urn, aspect); gms.all_timeseries
    gms.put(urn, aspect, value); gms.remove(urn, aspect)   # plant or lose a value
    gms.requests; gms.writes    Request: method, path, action, headers, body, proposals,
                                is_async, status, time
    gms.proposals               those answered with 200. Proposal: urn, aspect, key, value, raw,
                                entity_type, change_type, system_metadata, headers
    gms.skipped                 dropped in silence: an invalid URN, DELETE, RESTATE
    gms.unindexed               keys stored with `isNoOp`, which search never sees

Asynchronous writes are stored before the answer, unless:

    gms.backlog.hold(); .step(n); .release(); gms.backlog.delay = 0.2; len(gms.backlog); .failed

Faults. Each call returns a Fault with `hits`, `wait(hits)` and `release()`, and works in `with`.
Request faults hit writes; pass `when=everything`, or any function of a Request, to choose.

    gms.faults.refuse(lambda proposal: proposal.urn == bad, 422, "why")
    gms.faults.discard(lambda proposal: proposal.aspect == "status")
    gms.faults.fail(429, times=3, retry_after=1)      # times=None: until released
    gms.faults.fail(500, after_commit=True)
    gms.faults.cut(times=1, after_commit=False)
    gms.faults.delay(0.1)                             # or a function of the Request
    with gms.faults.hold(when=...) as held: held.wait(); ...
    gms.faults.unknown_aspects = {"forms"}; .max_body_bytes = 10_000; .no_batch_action = True
    gms.faults.clear()

The schema registry, at `gms.registry.url`, knows DataHub's four default topics:

    gms.registry.add_topic(name, "mcl")               # or "mcp"
    gms.registry.use_layout("pre-1.3")                # one of LAYOUTS; here MCPs have id 0
    gms.registry.use_plain()                          # empty, and registers what it is sent
    gms.registry.basic_auth = "user:password"
    gms.registry.encode(record, "mcl", layout="1.3-1.5"); gms.registry.decode(message)
"""

from tests.services.gms.faults import everything
from tests.services.gms.messages import Proposal, Request
from tests.services.gms.registry import MCP_TOPIC, TIMESERIES_TOPIC
from tests.services.gms.schemas import LAYOUTS
from tests.services.gms.server import GMS

__all__ = ["GMS", "LAYOUTS", "MCP_TOPIC", "TIMESERIES_TOPIC", "Proposal", "Request", "everything"]
