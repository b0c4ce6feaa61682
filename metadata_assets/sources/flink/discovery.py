"""`flink_jobs`: lists the cluster's jobs and reads each one's plan."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from metadata_assets.core.errors import Error
from metadata_assets.core.model.proposal import Batch
from metadata_assets.core.model.report import Report
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink import snapshot
from metadata_assets.sources.flink.cluster import rest
from metadata_assets.sources.flink.config import TRANSIENT_STATES, FlinkConfig
from metadata_assets.sources.flink.plan import descriptions, graph
from metadata_assets.sources.flink.plan.descriptions import Line, PlanError
from metadata_assets.sources.flink.snapshot import JobRun, Snapshot, Vertex

NO_CHECKPOINTS = 2**63 - 1
"""The interval that Flink reports for a streaming job that takes none."""


def read(config: FlinkConfig, context: SourceContext) -> Iterator[Batch]:
    figures = context.report.source
    figures.start(
        "jobs_filtered_by_name", "jobs_filtered_by_state", "jobs_processed", "jobs_failed"
    )
    last = snapshot.load(context.notes, snapshot.JOBS)
    earlier = {run.id: run for run in last.runs} if last else {}
    url = config.connection.rest_api_url
    with (
        rest.connect(config.connection, url) as http,
        ThreadPoolExecutor(config.max_workers) as pool,
    ):
        cluster = rest.Cluster(http)
        found = Snapshot(rest.address(url), cluster.version(), [])
        listed = cluster.jobs()
        figures["jobs_discovered"] = len(listed)
        named = [job for job in listed if config.job_name_pattern.admits(job.name)]
        figures.add("jobs_filtered_by_name", len(listed) - len(named))
        reading = {
            job.jid: pool.submit(_run, cluster, job.jid, found.cluster, context.report)
            for job in named
            if job.state in config.include_job_states
        }
        figures.add("jobs_filtered_by_state", len(named) - len(reading))
        for job in named:
            # A job that is restarting, or cannot be read just now, stays as it was last seen.
            may_keep = job.jid in reading or job.state in TRANSIENT_STATES
            run = earlier.get(job.jid) if may_keep else None
            if not run and last and job.state in TRANSIENT_STATES and job.name not in found.newest:
                run = last.newest.get(job.name)  # It is being deployed again, under a new id.
            try:
                if job.jid in reading:
                    run = _with_known_topics(reading[job.jid].result(), run)
                    figures.add("jobs_processed")
            except Error as error:
                figures.add("jobs_failed")
                message = f"Job `{job.name}` ({job.jid}) was not read: {error}"
                context.report.warn(message)
                if not isinstance(error, rest.JobNotFound):
                    found.failures.append(message)
            if run:
                found.runs.append(run)
    figures["flink_version"] = found.flink_version
    found.save(context.notes, snapshot.JOBS)
    yield from ()


def _run(cluster: rest.Cluster, job_id: str, url: str, report: Report) -> JobRun:
    job = cluster.job(job_id)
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


def _with_known_topics(run: JobRun, earlier: JobRun | None) -> JobRun:
    """Adds the topics from earlier scans, since a job that has ended has no metrics."""
    if not earlier or earlier.start != run.start:  # A new deployment may reuse the job id.
        return run
    known = {vertex.id: vertex.topics for vertex in earlier.vertices}
    for vertex in run.vertices:
        vertex.topics = sorted({*vertex.topics, *known.get(vertex.id, ())})
    return run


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
