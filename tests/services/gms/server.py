"""The test server: its life cycle, its request pipeline, and what a test can inspect."""

import functools
import json
import ssl
from typing import Any, Self

from tests.services.gms import envelope, ingest, model, oauth, registry, releases, routes, urns
from tests.services.gms.backlog import Backlog
from tests.services.gms.changelog import ChangeLog
from tests.services.gms.consumer import ProposalConsumer
from tests.services.gms.faults import Cut, Faults
from tests.services.gms.listener import HOST, Listener
from tests.services.gms.messages import Key, Proposal, Rejected, Request, Response, error_response
from tests.services.gms.privileges import Privileges
from tests.services.gms.rewrites import Rewrites
from tests.services.gms.store import Store
from tests.services.gms.timeseries import Index

_RUN_ENTRIES = ("urn:li:dataHubIngestionSource:cli-", "urn:li:dataHubExecutionRequest:")


class GMS:
    def __init__(
        self,
        *,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        log_requests: bool = True,
    ) -> None:
        self.token = token
        self.oauth: oauth.OAuth | None = None
        self.version = releases.VERSIONS["master"]
        self.runs_hooks, self.multiple_data_products = False, True
        self.graph_status = False
        self.time_zone = "GMT"
        self.custom_aspects: set[str] = set()
        self.store = Store()
        self.index = Index(self.store.lock)
        self.rewrites = Rewrites()
        self.privileges = Privileges()
        self.backlog = Backlog(self.store.lock, functools.partial(ingest.from_backlog, self))
        self.consumer: ProposalConsumer | None = None
        self.offset_cache: dict[tuple, tuple[int, float]] = {}
        self.faults = Faults()
        self.registry = registry.Registry(lambda: self.url)
        self.requests: list[Request] = []
        self.skipped: list[Proposal] = []
        self.port = 0
        self._tls = tls
        self._log_requests = log_requests
        self._listener: Listener | None = None
        self._bugs: list[Exception] = []
        model.schemas()  # Now, so that a test is skipped if the model cannot be had.
        self.use_quickstart()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.faults.clear()
        self.stop_consuming()
        if self._bugs:  # Answered with a 500, which the client may well have retried away.
            raise RuntimeError("the test server, or a fault's callback, failed") from self._bugs[0]

    def start(self) -> None:
        if self._listener is None:
            self._listener = Listener(self._respond, self.port, self._tls)
            self.port = self._listener.port

    def stop(self) -> None:
        """Refuse connections and cut the open ones. The data stays."""
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def restart(self) -> None:
        self.stop()
        self.start()

    def use_quickstart(self) -> Self:
        """Be as strict, and as forgetful, as DataHub's quickstart."""
        return self._configure(quickstart=True)

    def use_lenient(self) -> Self:
        """Store any JSON object under any aspect name, as it was sent, and add nothing."""
        return self._configure(quickstart=False)

    def use_version(self, name: str) -> Self:
        """Be the whole quickstart of one of `VERSIONS`, with its registry and its hooks."""
        self.version, self.runs_hooks = releases.VERSIONS[name], True
        self.multiple_data_products = self.release >= (1, 6)
        self.registry.use_layout(releases.registry_layout(self.release))
        return self.use_quickstart()

    @property
    def release(self) -> releases.Release:
        return releases.parsed(self.version)

    def entity_type(self, name: str) -> model.EntityType | None:
        found = model.entity_type(name)
        return found if found and releases.has(self.release, found.name) else None

    def _configure(self, *, quickstart: bool) -> Self:
        self.strict_urns = self.alternate_validation = self.checks_model = quickstart
        self.backlog.poll_size = 500 if quickstart else 1
        self.rewrites.enable_all(quickstart)
        self.rewrites.migrate_domains = not quickstart
        return self

    def knows(self, entity_type: str, aspect: str) -> bool:
        """Whether entities of this type may have the aspect."""
        if aspect in self.faults.unknown_aspects:
            return False
        if not releases.has(self.release, entity_type, aspect):
            return False
        is_exempt = not self.checks_model or aspect in self.custom_aspects
        return is_exempt or aspect in model.entity_type(entity_type).aspects

    def consume(self, topic: Any) -> ProposalConsumer:
        """Read proposals from a `Topic` of the real broker, from where the group left off."""
        self.stop_consuming()
        self.consumer = ProposalConsumer(topic, self.backlog, self._bugs.append)
        return self.consumer

    def stop_consuming(self) -> None:
        with self.store.lock:  # No request is asking it for its offsets.
            consumer, self.consumer = self.consumer, None
        if consumer:
            consumer.close()

    def publish_changes(self, topic: Any, **options: bool) -> ChangeLog:
        """Announce each change of a versioned aspect on a `Topic` of the real broker."""
        self.store.log = ChangeLog(topic, **options)
        return self.store.log

    def publish_timeseries(self, topic: Any, **options: bool) -> ChangeLog:
        self.index.log = ChangeLog(topic, **options)
        return self.index.log

    def require_oauth(self, **settings: Any) -> oauth.OAuth:
        self.oauth = oauth.OAuth(self.url + oauth.TOKEN_PATH, **settings)
        return self.oauth

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://{HOST}:{self.port}"

    @property
    def aspects(self) -> dict[Key, Any]:
        """`stored`, without the default aspects that only the server wrote, and without `runs`."""
        written = self._current(defaults=False)
        return {key: it for key, it in written.items() if not key[0].startswith(_RUN_ENTRIES)}

    @property
    def runs(self) -> dict[Key, Any]:
        """What clients wrote about their own runs, for the Ingestion page."""
        written = self._current(defaults=False)
        return {key: it for key, it in written.items() if key[0].startswith(_RUN_ENTRIES)}

    @property
    def stored(self) -> dict[Key, Any]:
        """The current value of every versioned aspect."""
        return self._current(defaults=True)

    @property
    def entities(self) -> set[str]:
        """Those that exist, if only by their key. Those of `runs` are left out."""
        with self.store.lock:
            return {urn for urn in self.store.versions if not urn.startswith(_RUN_ENTRIES)}

    def _current(self, *, defaults: bool) -> dict[Key, Any]:
        with self.store.lock:
            return {
                (urn, aspect): rows[-1].value
                for urn, aspects in self.store.versions.items()
                for aspect, rows in aspects.items()
                if defaults or not rows[-1].is_default
            }

    @property
    def unindexed(self) -> set[Key]:
        """Rows that arrived marked `isNoOp`: stored, but never announced to search."""
        return set(self.store.unindexed)

    @property
    def writes(self) -> list[Request]:
        return [request for request in self.requests if request.is_write]

    @property
    def proposals(self) -> list[Proposal]:
        """Those of every request answered with 200, in order of arrival."""
        return [p for request in self.requests if request.status == 200 for p in request.proposals]

    def raw(self, urn: str, aspect: str) -> bytes:
        return self.store.versions[urn][aspect][-1].raw

    def system_metadata(self, urn: str, aspect: str) -> dict[str, Any]:
        return self.store.versions[urn][aspect][-1].system_metadata

    def history(self, urn: str, aspect: str) -> list[Any]:
        """Every stored value, oldest first and the current one last."""
        with self.store.lock:
            return [row.value for row in self.store.versions.get(urn, {}).get(aspect, [])]

    def timeseries(self, urn: str, aspect: str) -> list[Any]:
        """Oldest first."""
        with self.store.lock:
            return [row.value for row in self.index.series(urn, aspect)]

    @property
    def all_timeseries(self) -> dict[Key, list[Any]]:
        with self.store.lock:
            return {
                key: self.timeseries(*key) for key, rows in self.index.documents.items() if rows
            }

    def put(
        self, urn: str, aspect: str, value: Any, system_metadata: dict[str, Any] | None = None
    ) -> None:
        """Plant a value, past validation, faults and the request log."""
        with self.store.lock:
            if model.is_timeseries(aspect):
                proposal = Proposal(urn, aspect, json.dumps(value).encode(), urns.type_of(urn))
                proposal.system_metadata = system_metadata or {}
                self.index.add(proposal, value)
                ingest.add_default_aspects(self, [] if self.store.exists(urn) else [urn])
            else:
                self.store.put(urn, aspect, value, None, system_metadata)

    def remove(self, urn: str, aspect: str | None = None) -> None:
        """Lose one versioned aspect, or all of an entity's."""
        with self.store.lock:
            if aspect:
                self.store.delete_aspect(urn, aspect)
            else:
                self.store.delete_entity(urn)

    def roll_back(self, urn: str, aspect: str) -> None:
        """Undo an aspect's last change, as the rollback of a run does."""
        with self.store.lock:
            self.store.roll_back(urn, aspect)

    def _respond(self, request: Request) -> Response | None:
        if self._log_requests:
            self.requests.append(request)
        try:
            response = self._serve(request)
        except Cut:
            return None
        except Rejected as error:
            response = error_response(request, error)
        except Exception as bug:
            self._bugs.append(bug)
            response = error_response(request, Rejected(500, repr(bug)))
        request.status = response.status
        return response

    def _serve(self, request: Request) -> Response:
        listener = self._listener
        limit = self.faults.max_body_bytes
        if limit is not None and len(request.body) > limit:
            raise Rejected(413, "Request Entity Too Large")
        self._authenticate(request)
        if request.is_ingest:
            envelope.read(request)
        self.faults.strike("before", request)
        if self._listener is not listener:  # The server went down while the request was held.
            raise Cut
        if request.is_write and self.faults.strike("ignore", request):
            answer = "success" if request.is_ingest else {"rows": 0}
            return Response(200, None if request.method == "DELETE" else {"value": answer})
        response = self._route(request)
        self.faults.strike("after", request)
        return response

    def _authenticate(self, request: Request) -> None:
        is_open = request.path.startswith(("/config", oauth.TOKEN_PATH, registry.PREFIX))
        if is_open or not (self.token or self.oauth):
            return
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        accepted = token == self.token or (self.oauth and self.oauth.accepts(token))
        if scheme != "Bearer" or not accepted:
            raise Rejected(401, "Unauthorized to perform this action.")

    def _route(self, request: Request) -> Response:
        if request.path == "/config":
            return Response(200, self._config())
        if request.path == oauth.TOKEN_PATH and self.oauth:
            return self.oauth.respond(request)
        if request.path.startswith(registry.PREFIX):
            with self.store.lock:
                return self.registry.respond(request)
        return Response(200, routes.dispatch(self, request))

    def _config(self) -> dict[str, Any]:
        return {
            "noCode": "true",
            "versions": {"acryldata/datahub": {"version": self.version}},
            "datahub": {"serverType": "prod"},
            "statefulIngestionCapable": True,
            "patchCapable": True,
            "timeZone": self.time_zone,
        }
