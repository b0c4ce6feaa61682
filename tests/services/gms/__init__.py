"""A stand-in for DataHub's metadata service, with the real one's traps and faults on demand.

It is the oracle for the product, so it imports nothing from it. Its behaviour follows DataHub's
source, and its model is the official package's. Use the fixture `gms`, or `with GMS() as gms:`.

Settings, which may change at any time. These are on, as in DataHub's quickstart, until
`gms.use_lenient()` turns them off:

    gms.checks_model           Each aspect must belong to its entity type and fit its schema,
                               URNs in it included. Unknown fields are trimmed, a `float` keeps
                               32 bits, and spelling out a default changes nothing.
    gms.strict_urns            A raw comma or parenthesis in a key part is skipped, with a 200.
    gms.alternate_validation   The model is checked only when a value is stored. So an invalid
                               asynchronous write gets a 200 and fails in the consumer, an invalid
                               timeseries value gets a 200 and is lost even when synchronous, and
                               a DELETE or RESTATE proposal fails its batch.
    gms.backlog.poll_size      500: one failure in the consumer costs its whole poll. Or 1.
    gms.rewrites               .default_aspects (key, browsePathsV2, dataPlatformInstance; a
                               timeseries write makes them too), .owner_types, .is_latest,
                               .domain_associations. Only the lenient has .migrate_domains.

The validators in `validators.py` always run. Further settings:

    gms.custom_aspects = {"acmeQuality"}              # a custom model's: any object, any entity
    gms.url; gms.stop(); gms.start(); gms.restart()   # same port and data
    gms.token = "secret"                              # None lets everyone in
    oauth = gms.require_oauth(expires_in=60)          # token_url, client_id, client_secret,
                                                      # issued, expire_tokens()
    gms.time_zone
    gms.version = "v1.5.0"                            # that release's model, patches and routes
    gms.runs_hooks = True                             # siblings, documentation, data products
    gms.multiple_data_products = False                # an asset leaves its other product
    gms.graph_status = True                           # no edge of a soft-deleted entity is served
    gms.use_version("1.5")                            # one of VERSIONS: all three, and its registry
    gms.rewrites.unknown_fields = {"newField"}        # dropped, as by an older server
    GMS(tls=certificates.server_context(require_client=True))  # fixture, or tls.Certificates(dir)

Contents:

    gms.stored                  {(urn, aspect): current value}
    gms.aspects                 the same, without default aspects that only the server wrote
                                and without gms.runs, the entries of the Ingestion page
    gms.entities                the URNs that exist, if only by their key
    gms.raw(urn, aspect); gms.history(urn, aspect); gms.system_metadata(urn, aspect)
    gms.timeseries(urn, aspect); gms.all_timeseries
    gms.put(urn, aspect, value); gms.remove(urn, aspect)   # plant or lose a value, unchecked
    gms.roll_back(urn, aspect)
    gms.requests; gms.writes    Request: method, path, action, headers, body, proposals,
                                is_async, status, time
    gms.proposals               those answered with 200. Proposal: urn, aspect, key, value, raw,
                                entity_type, change_type, system_metadata, headers
    gms.skipped                 dropped in silence: an invalid URN or timeseries value
    gms.unindexed               keys stored with `isNoOp`, which search never sees

Asynchronous writes are consumed before the answer, a request to a poll, unless:

    gms.backlog.hold(); .step(n); .release(); gms.backlog.delay = 0.2; len(gms.backlog)
    gms.backlog.failed                                # the failed topic: [(proposal, reason)]
    gms.index.hold(); .release()                      # timeseries values, of any write
    consumer = gms.consume(inbox)                     # the real broker feeds the same backlog
    consumer.wait(); consumer.commit_interval = 10; gms.stop_consuming()

Clients see the backlog through the routes in `lag.py`, and as the offsets of the consumer group
`GROUP` on the broker.

Privileges. The token has them all until some are taken away. `on` is an entity type or a URN.
Each call returns a Rule with `release()`, and works in `with`. Clients can ask for theirs with the
queries in `graph_queries.py`. What comes from the broker needs none.

    gms.privileges.deny("write", on="tag")            # "read" (and list), "delete", "create",
                                                      # "read timeseries", "read the backlog"
    gms.privileges.only("EDIT_ENTITY"); .revoke("MANAGE_SECRETS"); .grant(name, on=urn); .reset()

Change logs, on the real broker. `tests.support.table.AspectTable` takes a ChangeLog too.

    log = gms.publish_changes(topic, cdc=False); gms.publish_timeseries(topic)
    with log.losing(): ...; with log.reordering(): ...; log.lost

Faults. Each call returns a Fault with `hits`, `wait(hits)` and `release()`, and works in `with`.
Request faults hit writes; pass `when=everything`, or any function of a Request, to choose.

    gms.faults.refuse(lambda proposal: proposal.urn == bad, 422, "why")   # at the REST request
    gms.faults.invalidate(lambda proposal: proposal.urn == bad)   # as if against the model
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

from tests.services.gms.changelog import ChangeLog
from tests.services.gms.consumer import GROUP
from tests.services.gms.faults import everything
from tests.services.gms.messages import Proposal, Request
from tests.services.gms.registry import MCP_TOPIC, TIMESERIES_TOPIC, VERSIONED_TOPIC
from tests.services.gms.releases import VERSIONS
from tests.services.gms.schemas import LAYOUTS
from tests.services.gms.server import GMS

__all__ = [
    "GMS",
    "GROUP",
    "LAYOUTS",
    "MCP_TOPIC",
    "TIMESERIES_TOPIC",
    "VERSIONED_TOPIC",
    "VERSIONS",
    "ChangeLog",
    "Proposal",
    "Request",
    "everything",
]
