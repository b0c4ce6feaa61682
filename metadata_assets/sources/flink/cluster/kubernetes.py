"""Turns the Flink Kubernetes operator's resources into deployments."""

import contextlib
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.sources.flink.cluster import job_sql, rest
from metadata_assets.sources.flink.cluster.deployment import Deployment
from metadata_assets.sources.flink.cluster.job_sql import part
from metadata_assets.sources.flink.cluster.kubernetes_api import Api, Forbidden, NotFound
from metadata_assets.sources.flink.config import (
    DNS_LABEL,
    ENDED_STATES,
    STARTING,
    STOPPED,
    Connection,
    KubernetesDiscovery,
)


def deployments(
    settings: KubernetesDiscovery, connection: Connection, *, had_session_jobs: bool
) -> tuple[list[Deployment], list[str]]:
    """Gives the deployments, and warnings about the list."""
    api, warnings = Api(settings, connection), []
    try:
        clusters = {_place(it): it for it in api.resources("flinkdeployments")}
    except NotFound as error:
        raise PermanentError(f"{error} Is the Flink operator installed there?") from None
    try:
        session_jobs = list(api.resources("flinksessionjobs"))
    except (Forbidden, NotFound) as error:
        if had_session_jobs:  # They would be taken for deleted.
            raise
        session_jobs = []
        if isinstance(error, Forbidden):
            warnings.append(f"FlinkSessionJobs are left out. {error}")

    hosts: dict[str | None, set[str]] = defaultdict(set)

    def locate(found: Deployment, namespace: str, cluster: str) -> Deployment:
        # `deploymentName` is free text, and a dot or a slash in it could name any host.
        if not re.fullmatch(DNS_LABEL, cluster):
            return replace(found, refusal=f"`{cluster}` is not a name that the operator accepts.")
        url = settings.url_template.replace("{name}", cluster).replace("{namespace}", namespace)
        hosts[url].add(f"`{namespace}/{cluster}`")
        return replace(found, url=url)

    def unless_shared(found: Deployment) -> Deployment:
        if len(sharing := hosts[found.url]) < 2:
            return found
        cause = f"discover.kubernetes.url_template gives {' and '.join(sorted(sharing))} the same"
        if "{namespace}" not in settings.url_template:
            raise UsageError(f"{cause} address. Use `{{namespace}}` in it.")
        return replace(found, url=None, refusal=f"{cause} address. Rename one of them.")

    found = []
    for (namespace, name), resource in clusters.items():
        cluster = _cluster(resource, api if settings.find_sql else None)
        is_ready = part(resource, "status", "jobManagerDeploymentStatus") == "READY"
        is_up = is_ready or cluster.should_answer
        found.append(locate(cluster, namespace, name) if is_up else cluster)
    for resource in session_jobs:
        namespace, name = _place(resource)[0], part(_spec(resource), "deploymentName") or ""
        host = clusters.get((namespace, name))
        job = _session_job(resource, host, api if settings.find_sql else None)
        found.append(locate(job, namespace, name))
    return list(map(unless_shared, found)), warnings


def _place(resource: Json) -> tuple[str, str]:
    return resource["metadata"]["namespace"], resource["metadata"]["name"]


def _cluster(resource: Json, api: Api | None) -> Deployment:
    found, spec = _deployment(resource), _spec(resource)
    if not spec.get("job"):
        return replace(found, is_session=True)
    # A blue-green deployment moves its job between two resources, which are one flow.
    for owner in part(resource, "metadata", "ownerReferences") or ():
        if owner["kind"] == "FlinkBlueGreenDeployment":
            found = replace(found, scope=f"{found.namespace}.{owner['name']}")
    if api:
        read = partial(api.config_map, _place(resource)[0])
        found = replace(found, find_sql=partial(job_sql.of_application, found.name, spec, read))
    return found


def _session_job(resource: Json, cluster: Json | None, api: Api | None) -> Deployment:
    found, status = _deployment(resource), part(resource, "status", "jobStatus")
    if api:
        read = partial(api.config_map, _place(resource)[0])
        specs = _spec(resource), _spec(cluster or {})
        found = replace(found, find_sql=partial(job_sql.of_session_job, *specs, read))
    return replace(
        found,
        id=f"{found.id} (session job)",
        job_id=part(status, "jobId") or "",
        job_name=part(status, "jobName"),
    )


def _deployment(resource: Json) -> Deployment:
    (namespace, name), status = _place(resource), resource.get("status") or {}
    updated = str(part(status, "jobStatus", "updateTime"))
    error = status.get("error") or ""
    return Deployment(
        f"{namespace}/{name}",
        None,
        f"{namespace}.{name}",
        name,
        namespace,
        is_session=False,
        state=_state(resource),
        ended_at=int(updated) if updated.isdecimal() else -1,
        error=rest.safe_line(str(part(_decoded(error), "message") or error)),
    )


def _state(resource: Json) -> str | None:
    status = resource.get("status") or {}
    lifecycle, job = status.get("lifecycleState"), part(status, "jobStatus", "state")
    if part(resource, "spec", "job", "state") == "suspended" or lifecycle == "SUSPENDED":
        return STOPPED
    # An upgrade stops the job first, and that is not its end.
    if lifecycle in ("CREATED", "UPGRADING", "ROLLING_BACK"):
        return STARTING
    if lifecycle == "FAILED" or status.get("jobManagerDeploymentStatus") == "ERROR":
        return "FAILED"
    if status.get("jobManagerDeploymentStatus") in ("DEPLOYING", "DEPLOYED_NOT_READY"):
        return STARTING
    return job if job in ENDED_STATES else None


def _spec(resource: Json) -> Json:
    """Gives the spec that is deployed. One that was refused or rolled back is not."""
    history = part(resource, "status", "reconciliationStatus")
    was_rolled_back = part(history, "state") == "ROLLED_BACK"
    deployed = part(history, "lastStableSpec" if was_rolled_back else "lastReconciledSpec")
    spec: Json = part(_decoded(deployed), "spec") or resource.get("spec") or {}
    return spec


def _decoded(text: str | None) -> Any:
    """The operator keeps some of its status as JSON in a string."""
    with contextlib.suppress(ValueError):
        return aspects.loads((text or "null").encode())
    return None
