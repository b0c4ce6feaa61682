"""What each job is doing now, from its JobManager or else from Kubernetes or YARN."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from metadata_assets.core.errors import Error
from metadata_assets.sources.flink.cluster import fleet, rest
from metadata_assets.sources.flink.config import ENDED_STATES, STARTING, STOPPED, FlinkConfig
from metadata_assets.sources.flink.snapshot import JobRun, Snapshot

UNREACHABLE = "UNREACHABLE"
GONE = "GONE"
_FAILING = ("FAILED", "FAILING", "RESTARTING")


class JobState(NamedTuple):
    name: str
    """One of Flink's states, or STARTING, STOPPED, UNREACHABLE or GONE."""
    cause: str = ""
    url: str | None = None
    submissions: Sequence[rest.Listed] = ()
    """What the JobManager at `url` lists of the job. The last one decides its state."""

    @property
    def job(self) -> rest.Listed | None:
        return self.submissions[-1] if self.submissions else None

    @property
    def duration_ms(self) -> int:
        return self.job.duration if self.job else 0

    @property
    def version(self) -> str:
        return f"{self.name} {self.job.version if self.job else ''}"


def look(
    config: FlinkConfig, scan: Snapshot, seconds: float | None = None
) -> tuple[fleet.Survey | Error, dict[str, JobState]]:
    """Surveys the clusters, and gives the state of each job that they or the last scan have."""
    try:
        survey = fleet.survey(config, scan, seconds)
    except Error as error:
        return error, dict.fromkeys(scan.newest, JobState(UNREACHABLE, str(error)))
    owners = {seen.deployment.id: seen for seen in survey.deployments}
    states = {key: _unlisted(run, owners.get(run.owner)) for key, run in scan.newest.items()}
    listed = [it for seen in survey.deployments for it in _listed(seen).items()]
    listed.sort(key=lambda it: it[1].submissions[-1].start_time)  # The newest of a key wins.
    return survey, states | dict(listed)


def _listed(seen: fleet.Seen) -> dict[str, JobState]:
    deployment, by_key = seen.deployment, defaultdict(list)
    for job in seen.jobs:
        by_key[deployment.key_of(job.name)].append(job)
    for jobs in by_key.values():
        # One script may start several jobs of one name. A healthy one must not hide another.
        beside = (job for job in jobs if job.start_time + job.duration > jobs[-1].start_time)
        if failing := next((job for job in beside if job.state in _FAILING), None):
            jobs.remove(failing)
            jobs.append(failing)
    return {
        key: JobState(deployment.state_of(jobs[-1].state), "", deployment.url, jobs)
        for key, jobs in by_key.items()
    }


def _unlisted(run: JobRun, seen: fleet.Seen | None) -> JobState:
    """Gives the state of a scanned job that no JobManager lists."""
    if seen and seen.is_silent:
        if state := seen.deployment.state:
            return JobState(state, seen.deployment.error if state == "FAILED" else "")
        if seen.problem:
            return JobState(UNREACHABLE, str(seen.problem))
    if run.state in (*ENDED_STATES, STOPPED):
        return JobState(run.state)
    return JobState(STARTING if seen and seen.is_silent else GONE)


def last_failures(
    config: FlinkConfig, states: Mapping[str, JobState], seconds: float | None = None
) -> dict[str, rest.Failure]:
    """Leaves out those that cannot be read, since a state is worth showing without its failure."""
    calls = {
        key: (state.url, partial(_last_failure, state.submissions))
        for key, state in states.items()
        if state.url
    }
    answers = zip(calls, fleet.ask(config.connection, list(calls.values()), seconds), strict=True)
    return {key: answer for key, answer in answers if isinstance(answer, rest.Failure)}


def _last_failure(submissions: Sequence[rest.Listed], cluster: rest.Cluster) -> rest.Failure | None:
    *earlier, newest = submissions
    failed = [job for job in earlier if job.state == "FAILED"]
    return cluster.last_failure(newest.jid) or (
        cluster.last_failure(failed[-1].jid) if failed else None
    )
