"""`flink_jobs`: lists each cluster's jobs, and reads the plans of those that need it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

from msgspec.structs import replace

from metadata_assets.core.elapsed import seconds_since
from metadata_assets.core.errors import Error, TransientError
from metadata_assets.core.model.proposal import Batch
from metadata_assets.core.model.report import UNREAD_SINCE, Report
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink import snapshot
from metadata_assets.sources.flink.cluster import fleet, rest
from metadata_assets.sources.flink.cluster.deployment import Deployment
from metadata_assets.sources.flink.cluster.fleet import Seen
from metadata_assets.sources.flink.cluster.kubernetes_api import Forbidden
from metadata_assets.sources.flink.config import (
    ENDED_STATES,
    STOPPED,
    TRANSIENT_STATES,
    FlinkConfig,
    without_login,
)
from metadata_assets.sources.flink.plan import descriptions, graph
from metadata_assets.sources.flink.plan.descriptions import Line, PlanError
from metadata_assets.sources.flink.snapshot import JobRun, Reading, Snapshot, Vertex

CHECK = "clusters_answered"
NO_CHECKPOINTS = 2**63 - 1
"""The interval that Flink reports for a streaming job that takes none."""
CLUSTERS_AT_ONCE = 50
REREAD_SECONDS = 24 * 3600


def read(config: FlinkConfig, context: SourceContext) -> Iterator[Batch]:
    report = context.report
    report.source.start(
        "jobs_discovered",
        "jobs_filtered_by_name",
        "jobs_filtered_by_state",
        "jobs_processed",
        "jobs_failed",
    )
    last = snapshot.load(context.notes, snapshot.JOBS) or Snapshot([])
    earlier: dict[str, list[JobRun]] = defaultdict(list)
    for run in last.runs:
        if config.job_name_pattern.admits(run.name):
            earlier[run.owner].append(run)
    survey = fleet.survey(config, last)
    found = Snapshot([], claims=survey.claims)
    _report_clusters(config, survey, found, report)
    # The target may have flows of theirs from a predecessor, or from before this state.
    owners = {run.owner for run in last.runs}
    for new in (it.deployment for it in survey.deployments if it.is_silent):
        if new.scope and new.id not in owners:
            found.unseen += [new.scope, f"{new.scope}."]
    with (
        ThreadPoolExecutor(config.max_workers) as job_pool,
        ThreadPoolExecutor(CLUSTERS_AT_ONCE) as cluster_pool,
    ):
        scan = _Scan(config, report, found, job_pool)
        histories = [earlier[seen.deployment.id] for seen in survey.deployments]
        for runs in cluster_pool.map(scan.runs_of, survey.deployments, histories):
            found.runs += runs
    found.runs.sort(key=lambda run: run.start)
    session_jobs = {it.deployment.id for it in survey.deployments if it.deployment.is_session_job}
    found.has_session_jobs = any(run.owner in session_jobs for run in found.runs)
    unread = {seen.deployment.id for seen in survey.unanswered} | scan.partly_read
    now = context.stop_time.timestamp()
    found.unanswered = {name: last.unanswered.get(name, now) for name in sorted(unread)}
    if config.is_fleet and found.unanswered:
        report.source[UNREAD_SINCE] = found.unanswered
    found.cluster = ", ".join(map(without_login, config.connection.clusters.values()))
    found.flink_version = ", ".join(sorted({run.flink_version for run in found.runs}))
    report.source["flink_version"] = found.flink_version
    found.save(context.notes, snapshot.JOBS)
    yield from ()


def _report_clusters(
    config: FlinkConfig, survey: fleet.Survey, found: Snapshot, report: Report
) -> None:
    if not config.is_fleet:
        return
    report.source.update(
        deployments_listed=len(survey.deployments),
        deployments_read=sum(it.has_answered for it in survey.deployments),
        deployments_unanswered=len(survey.unanswered),
    )
    for warning in survey.warnings:
        report.warn(warning)
    for seen in survey.unanswered:
        report.warn(
            f"`{seen.deployment.id}` was not read, and its jobs stay as they were last seen. "
            f"{seen.problem}",
            CHECK,
        )
    if survey.is_outage:
        found.failures.append(
            f"No JobManager answered. Check their addresses and the login. "
            f"{survey.unanswered[0].problem}"
        )


@dataclass(frozen=True)
class _Scan:
    """Reads one deployment after another, and notes in `found` what could not be read."""

    config: FlinkConfig
    report: Report
    found: Snapshot
    job_pool: Executor
    partly_read: set[str] = field(default_factory=set)
    """The ids of the deployments with a job that could not be read."""

    def runs_of(self, seen: Seen, earlier: list[JobRun]) -> list[JobRun]:
        """Gives a deployment's runs, oldest first. `earlier` are those of the last scan."""
        deployment, figures = seen.deployment, self.report.source
        if seen.is_silent:
            return [_as_its_deployment_ended(run, deployment) for run in earlier]
        named = [job for job in seen.jobs if self.config.job_name_pattern.admits(job.name)]
        chosen = [job for job in named if job.state in self.config.include_job_states]
        figures.add("jobs_discovered", len(seen.jobs))
        figures.add("jobs_filtered_by_name", len(seen.jobs) - len(named))
        figures.add("jobs_filtered_by_state", len(named) - len(chosen))
        by_id = {run.id: run for run in earlier}
        current = self._read_all(deployment, chosen, by_id)
        runs: list[JobRun] = []
        for job in named:
            result = current.get(job.jid)
            if isinstance(result, JobRun):
                figures.add("jobs_processed")
                runs.append(replace(result, state=deployment.state_of(result.state)))
                continue
            if result:
                self._report_unread(deployment, job, result)
            elif job.state not in TRANSIENT_STATES:
                continue
            # A job that is restarting, or cannot be read just now, stays as it was last seen.
            if job.jid in by_id:
                runs.append(by_id[job.jid])
            elif not any(run.name == job.name for run in runs):  # It has a new id.
                runs += [run for run in earlier if run.name == job.name]
            if not any(run.name == job.name for run in runs):
                self.found.unseen.append(deployment.key_of(job.name))
        return runs

    def _report_unread(self, deployment: Deployment, job: rest.Listed, error: Error) -> None:
        self.report.source.add("jobs_failed")
        message = f"Job `{deployment.key_of(job.name)}` ({job.jid}) was not read: {error}"
        if isinstance(error, rest.JobNotFound):
            self.report.warn(message)
            return
        self.report.warn(message, CHECK)
        self.partly_read.add(deployment.id)
        if not self.config.is_fleet:
            self.found.failures.append(message)

    def _read_all(
        self, deployment: Deployment, jobs: list[rest.Listed], earlier: dict[str, JobRun]
    ) -> dict[str, JobRun | Error]:
        if not (jobs and deployment.url):
            return {}
        with rest.connect(self.config.connection, deployment.url) as http:
            cluster = rest.Cluster(http)
            flink_version = cache(cluster.version)

            def attempt(job: rest.Listed) -> JobRun | Error:
                known = earlier.get(job.jid)
                if known and known.start != job.start_time:  # A new deployment may reuse the id.
                    known = None
                try:
                    if known and self.config.is_fleet and _is_current(known.reading, job):
                        self.report.source.add("jobs_unchanged")
                        duration = {"duration_ms": str(job.duration)} if job.duration > 0 else {}
                        run = replace(known, properties=known.properties | duration)
                        run.state = job.state
                    else:
                        run = _run(cluster, job, without_login(http.endpoint.url), self.report)
                        run.flink_version = flink_version()
                        _add_known_topics(run, known)
                    run.owner, run.qualified_name = deployment.id, deployment.key_of(run.name)
                    run.deployment, run.namespace = deployment.name, deployment.namespace
                    had_sql = any(it.scripts for it in earlier.values())
                    scripts = self._scripts(deployment, job, known, had_sql)
                    run.scripts, run.lacks_sql = scripts or (), scripts is None
                except Error as error:
                    return error
                return run

            return dict(zip((j.jid for j in jobs), self.job_pool.map(attempt, jobs), strict=True))

    def _scripts(
        self, deployment: Deployment, job: rest.Listed, known: JobRun | None, had_sql: bool
    ) -> tuple[str, ...] | None:
        """Gives None if the SQL cannot be read. A run keeps what it was first seen with."""
        if not (self.config.include_lineage and deployment.find_sql):
            return ()
        if known and known.scripts:
            return known.scripts
        if deployment.job_id not in (None, job.jid):  # The spec is that of a later submission.
            return ()
        try:
            return deployment.find_sql()
        except Error as error:
            if had_sql or isinstance(error, TransientError):
                raise  # Publishing the job without its SQL would take its lineage away.
            # A missing permission is one cause for all of a namespace's jobs.
            whose = "some jobs" if isinstance(error, Forbidden) else f"`{deployment.id}`"
            self.report.warn(
                f"The SQL of {whose} was not read, so only complete lineage is published. {error}"
            )
            return None


def _is_current(reading: Reading | None, job: rest.Listed) -> bool:
    """A job's metrics gain topics after its start, so it is read again when its age has doubled."""
    return (
        reading is not None
        and reading.version == job.version
        and job.duration <= max(2 * reading.duration_ms, 0)
        and seconds_since(reading.time) < REREAD_SECONDS
    )


def _as_its_deployment_ended(run: JobRun, deployment: Deployment) -> JobRun:
    """Gives a run that no JobManager lists the end that Kubernetes or YARN knows of, if any."""
    if not deployment.has_ended or run.state in (*ENDED_STATES, STOPPED):
        return run
    end = deployment.ended_at if deployment.ended_at >= run.start else -1
    return replace(run, state=deployment.state or run.state, end=end, reading=None)


def _run(cluster: rest.Cluster, listed: rest.Listed, url: str, report: Report) -> JobRun:
    job = cluster.job(job_id := listed.jid)
    page = "completed" if job.end_time > 0 else "running"
    link = f"{url}/#/job/{page}/{job.jid}/overview"
    run = JobRun(job.jid, job.name, job.state, job.start_time, job.end_time, link, _properties(job))
    run.vertices = [
        Vertex(node.id, node.parallelism, list(dict.fromkeys(edge.id for edge in node.inputs)))
        for node in (job.plan.nodes if job.plan else ())
    ]
    try:
        run.operators = graph.operators(nodes(job))
    except PlanError as error:
        run.plan_error = str(error)
    try:
        run.properties |= _checkpoint_properties(cluster.checkpointing(job_id))
        if job.state == "RUNNING" and run.properties.get("job_type") != "BATCH":
            for vertex in run.vertices:
                vertex.topics = [] if vertex.inputs else cluster.topics(job_id, vertex.id)
        if job.state == listed.state and not run.plan_error:
            run.reading = Reading(listed.version, listed.duration, time.time())
    except Error as error:
        report.warn(f"Job `{job.name}` lacks its checkpoint settings or metrics: {error}")
    return run


def nodes(job: rest.Job) -> list[graph.Node]:
    if job.stream_graph and job.stream_graph.nodes:
        return [
            graph.Node(
                node.id, node.job_vertex_id or "", [Line(node.description, None)], node.inputs
            )
            for node in job.stream_graph.nodes
        ]
    return [
        graph.Node(node.id, node.id, descriptions.chain(node.description), node.inputs)
        for node in (job.plan.nodes if job.plan else ())
    ]


def _add_known_topics(run: JobRun, earlier: JobRun | None) -> None:
    """Adds the topics from earlier scans, since a job that has ended has no metrics."""
    known = {vertex.id: vertex.topics for vertex in earlier.vertices} if earlier else {}
    for vertex in run.vertices:
        vertex.topics = sorted({*vertex.topics, *known.get(vertex.id, ())})


def _properties(job: rest.Job) -> dict[str, str]:
    numbers = {
        "max_parallelism": job.max_parallelism,
        "start_time": job.start_time,
        "duration_ms": job.duration,
    }
    kind = job.job_type or (job.plan.type if job.plan else None)
    return {
        **({"job_type": kind} if kind else {}),
        **{name: str(number) for name, number in numbers.items() if number > 0},
    }


def _checkpoint_properties(settings: rest.Checkpointing) -> dict[str, str]:
    externalized = settings.externalization.enabled
    interval = None if settings.interval == NO_CHECKPOINTS else settings.interval
    values = {
        "state_backend": settings.state_backend,
        "checkpoint_interval_ms": interval,
        "checkpoint_mode": settings.mode,
        "externalized_checkpoints": None if externalized is None else str(externalized).lower(),
    }
    return {name: str(value) for name, value in values.items() if value is not None}
