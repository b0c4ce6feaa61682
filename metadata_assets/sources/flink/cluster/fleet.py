"""Lists a recipe's deployments, and asks each one's JobManager for its jobs."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple, TypeVar

from metadata_assets.core.errors import Error, PermanentError, TransientError, UsageError
from metadata_assets.core.timeouts import call_within
from metadata_assets.sources.flink.cluster import kubernetes, rest, yarn
from metadata_assets.sources.flink.cluster.deployment import Deployment
from metadata_assets.sources.flink.config import (
    ENDED_STATES,
    STARTING,
    Connection,
    FlinkConfig,
    without_login,
)
from metadata_assets.sources.flink.snapshot import Snapshot

CALLS_AT_ONCE = 200
"""Each goes to a server of its own, and one that is down holds its thread until it times out."""

T = TypeVar("T")


class Seen(NamedTuple):
    """A deployment, with its jobs or with the reason why they are not known."""

    deployment: Deployment
    jobs: Sequence[rest.Listed] = ()
    """Oldest first."""
    problem: Error | None = None

    @property
    def has_answered(self) -> bool:
        return bool(self.deployment.url) and not self.problem

    @property
    def is_silent(self) -> bool:
        """Whether its jobs' absence from `jobs` does not mean that they are gone."""
        may_be_idle = self.deployment.is_session and self.deployment.state != STARTING
        return not self.has_answered or not (self.jobs or may_be_idle)

    @property
    def is_unanswered(self) -> bool:
        return bool(self.problem) and self.deployment.should_answer


class Survey(NamedTuple):
    """One look at all of a recipe's clusters."""

    deployments: list[Seen]
    claims: dict[str, str]
    """The session job that each listed job was started for. The next survey needs them."""
    warnings: list[str]

    @property
    def unanswered(self) -> list[Seen]:
        return [seen for seen in self.deployments if seen.is_unanswered]

    @property
    def is_outage(self) -> bool:
        """Whether no JobManager answered although some are running, as with a wrong template."""
        if any(seen.has_answered for seen in self.deployments):
            return False
        return any(seen.deployment.state is None for seen in self.unanswered)


def survey(config: FlinkConfig, last: Snapshot, seconds: float | None = None) -> Survey:
    """Raises an Error if there is no list, or if a recipe's only cluster does not answer."""
    started, claims = time.monotonic(), last.claims
    try:
        list_all = partial(_list, config, last.has_session_jobs, seconds and seconds / 2)
        deployments, warnings = call_within(seconds / 2, list_all) if seconds else list_all()
    except TimeoutError:
        raise TransientError("The list of Flink's deployments did not arrive in time.") from None
    by_url: dict[str, list[Deployment]] = defaultdict(list)
    found = Survey([], {}, warnings)
    for deployment in deployments:
        if deployment.url:
            by_url[deployment.url].append(deployment)
        else:
            problem = PermanentError(deployment.refusal) if deployment.refusal else None
            found.deployments.append(Seen(deployment, problem=problem))
    left = seconds and seconds - (time.monotonic() - started)
    answers = ask(config.connection, [(url, rest.Cluster.jobs) for url in by_url], left)
    for (url, sharing), answer in zip(by_url.items(), answers, strict=True):
        prefix = f"{without_login(url)} "
        known = {k.removeprefix(prefix): it for k, it in claims.items() if k.startswith(prefix)}
        if not isinstance(answer, Error):
            known = _claims(sharing, answer, known)
            found.deployments.extend(Seen(it, _own_jobs(it, answer, known)) for it in sharing)
        elif config.is_fleet:
            found.deployments.extend(Seen(it, problem=answer) for it in sharing)
        else:
            raise answer
        found.claims.update({prefix + job_id: owner for job_id, owner in known.items()})
    return found


def ask(
    connection: Connection,
    calls: Sequence[tuple[str, Callable[[rest.Cluster], T]]],
    seconds: float | None = None,
) -> list[T | Error]:
    """Makes each call to its address, side by side. With `seconds`, all get a turn in that time."""
    if seconds and calls:
        connection = _hurried(connection, seconds, math.ceil(len(calls) / CALLS_AT_ONCE))

    def attempt(url: str, call: Callable[[rest.Cluster], T]) -> T | Error:
        try:
            with rest.connect(connection, url, stopping) as http:
                return call(rest.Cluster(http))
        except UsageError:
            raise
        except Error as error:
            return error

    pool, stopping = ThreadPoolExecutor(CALLS_AT_ONCE), threading.Event()
    try:
        futures = [pool.submit(attempt, url, call) for url, call in calls]
        done, _ = wait(futures, seconds)  # Looking up a host's name has no time-out.
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
    return [
        future.result() if future in done else TransientError(f"{url} did not answer in time.")
        for (url, _), future in zip(calls, futures, strict=True)
    ]


def _hurried(connection: Connection, seconds: float, turns: int) -> Connection:
    """Gives settings under which this many requests in a row may time out, and the time suffice."""
    timeout = min(connection.timeout_seconds, round(0.9 * seconds / turns, 2))
    return connection.model_copy(update={"timeout_seconds": timeout, "max_retries": 1})


def _list(
    config: FlinkConfig, had_session_jobs: bool, seconds: float | None
) -> tuple[list[Deployment], list[str]]:
    """Gives the deployments, and warnings about the list."""
    warnings: list[str] = []
    if config.discover and config.discover.kubernetes:
        found, warnings = kubernetes.deployments(
            config.discover.kubernetes, config.connection, had_session_jobs=had_session_jobs
        )
    elif config.discover and config.discover.yarn:
        settings, connection = config.discover.yarn, config.connection
        if seconds:  # A ResourceManager that hangs must leave time for the next.
            connection = _hurried(connection, seconds, len(settings.resource_managers))
        found = yarn.deployments(settings, connection)
    else:
        found = [Deployment(name, url, name) for name, url in config.connection.clusters.items()]
    if not found:
        warnings.append("No Flink deployment matches the recipe's `discover`.")
    return found, warnings


def _claims(
    deployments: Sequence[Deployment], jobs: Sequence[rest.Listed], known: Mapping[str, str]
) -> dict[str, str]:
    """Gives the session job that each of a cluster's jobs was started for, by job id.

    A resource names only its newest job. Its earlier ones are remembered, or known by their name.
    """
    session_jobs = [it for it in deployments if it.is_session_job]
    claims = {it.job_id: it.id for it in session_jobs if it.job_id}
    by_id = {**known, **claims}
    for job in jobs:
        namesakes = [it.id for it in session_jobs if job.name in (it.job_name, it.name)]
        if job.jid in by_id:
            claims[job.jid] = by_id[job.jid]
        elif len(namesakes) == 1 and job.state in ENDED_STATES:
            claims[job.jid] = namesakes[0]
    return claims


def _own_jobs(
    deployment: Deployment, jobs: Sequence[rest.Listed], claims: Mapping[str, str]
) -> list[rest.Listed]:
    owner = deployment.id if deployment.is_session_job else None
    return [job for job in jobs if claims.get(job.jid) == owner]
