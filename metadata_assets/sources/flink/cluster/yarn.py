"""Lists Flink's applications through the REST API of YARN's ResourceManager."""

import re
import time
from urllib.parse import quote, urlencode

from msgspec import Struct

from metadata_assets.clients.http import Http
from metadata_assets.core.errors import Error, PermanentError, TransientError, UsageError
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.cluster.deployment import Deployment
from metadata_assets.sources.flink.config import STARTING, STOPPED, Connection, YarnDiscovery

_PATH = "/ws/v1/cluster/apps"
_LIVE = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING")
_ENDED = ("FINISHED", "FAILED", "KILLED")
_FINAL_STATES = {"SUCCEEDED": "FINISHED", "FAILED": "FAILED"}


class _Application(Struct, rename="camel"):
    id: str
    name: str
    queue: str
    state: str
    final_status: str = "UNDEFINED"
    finished_time: int = 0
    diagnostics: str = ""


class _Applications(Struct):
    app: list[_Application] = []


class _Answer(Struct):
    apps: _Applications | None


def deployments(settings: YarnDiscovery, connection: Connection) -> list[Deployment]:
    """Asks each ResourceManager in turn. One on standby redirects, which is not followed."""
    errors = []
    for url in settings.resource_managers:
        try:
            with rest.connect(connection, url) as http:
                applications = _applications(http, settings)
            return [_deployment(it, settings.proxy_url or url) for it in applications]
        except UsageError:
            raise
        except Error as error:
            errors.append(error)
    kind = TransientError if any(isinstance(e, TransientError) for e in errors) else PermanentError
    raise kind(f"YARN did not list its applications. {' '.join(map(str, errors))}")


def _applications(http: Http, settings: YarnDiscovery) -> list[_Application]:
    chosen = {"applicationTypes": ",".join(settings.application_types)}
    if settings.application_tags:
        chosen["applicationTags"] = ",".join(settings.application_tags)
    since = round((time.time() - settings.keep_ended_days * 86_400) * 1000)
    found: dict[str, _Application] = {}
    # In this order, an application that ends between the two requests is in both answers.
    for states, more in ((_LIVE, {}), (_ENDED, {"finishedTimeBegin": since})):
        query = urlencode({**chosen, "states": ",".join(states), **more}, quote_via=quote)
        answer = rest.typed(http, _PATH, http.json("GET", f"{_PATH}?{query}"), _Answer, "YARN")
        found |= {it.id: it for it in (answer.apps.app if answer.apps else ())}
    return list(found.values())


def _deployment(application: _Application, proxy: str) -> Deployment:
    """Ignores `trackingUrl`, which the application sets, so that it cannot attract the token."""
    state = None if application.state == "RUNNING" else STARTING
    if application.state in _ENDED:
        state = _FINAL_STATES.get(application.final_status, STOPPED)
    has_valid_id = re.fullmatch(r"application_\d+_\d+", application.id)
    # Whether a queue's name has this prefix depends on the scheduler and on Hadoop's version.
    queue = application.queue.removeprefix("root.")
    name = rest.without_secrets(application.name)
    return Deployment(
        application.id,
        f"{proxy}/proxy/{application.id}" if has_valid_id and state is None else None,
        scope=f"{queue}.{name}",
        name=name,
        namespace=queue,
        is_session=False,  # YARN does not tell. This way, no flow goes while its job restarts.
        state=state,
        ended_at=application.finished_time or -1,
        error=rest.safe_line(application.diagnostics) if state == "FAILED" else "",
        refusal="" if has_valid_id else "That is not the id of a YARN application.",
    )
