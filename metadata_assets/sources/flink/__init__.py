"""Flink jobs, their runs, and their lineage down to columns, from the cluster's own APIs.

Three steps run in turn, and each hands the next a `snapshot`:

    discovery   lists the clusters and their jobs (`cluster`), and reads each job's `plan`
    resolve     finds each job's `lineage`: its datasets (`tables`) and their columns (`columns`)
    publish     turns that into DataHub's aspects
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.report import Finding, probe
from metadata_assets.sources.base import Source, SourceContext, Stream
from metadata_assets.sources.flink import discovery, publish, resolve, snapshot
from metadata_assets.sources.flink.cluster import fleet, rest
from metadata_assets.sources.flink.cluster.gateway import Gateway, StatementFailed
from metadata_assets.sources.flink.config import FlinkConfig, without_login
from metadata_assets.sources.flink.tables.scripts import Scripts


def _identity(config: FlinkConfig) -> str:
    places = list(config.connection.clusters.values())
    if config.discover and (yarn := config.discover.yarn):
        places = ["yarn", *yarn.resource_managers]
    elif config.discover and (kubernetes := config.discover.kubernetes):
        places = ["kubernetes", *filter(None, [kubernetes.context]), kubernetes.url_template]
    return f"flink:{' '.join(map(without_login, places))}"


def _check(config: FlinkConfig, context: SourceContext) -> Iterator[Finding]:
    connection = config.connection
    if config.is_fleet:
        yield from _check_fleet(config)
    else:
        [address] = connection.clusters.values()
        with rest.connect(connection, address) as http:
            cluster = rest.Cluster(http)
            yield probe("Flink JobManager", lambda: f"Flink {cluster.version()}")
            yield probe("Flink jobs", lambda: _count_jobs(config, cluster.jobs()))
    has_files = any(settings.sql_files for settings in config.jobs.values())
    kubernetes = config.discover and config.discover.kubernetes
    if url := connection.sql_gateway_url:
        yield probe("Flink SQL Gateway", lambda: _list_catalogs(config, url))
    elif config.include_lineage and not (has_files or (kubernetes and kubernetes.find_sql)):
        message = (
            "No `sql_gateway_url`: tables resolve only through `jobs` and `catalog_platform_map`."
        )
        yield Finding("Flink SQL Gateway", "warning", message)
    if has_files:
        yield probe("SQL files", lambda: f"{sum(map(len, Scripts(config).files.values()))} found")


def _check_fleet(config: FlinkConfig) -> Iterator[Finding]:
    try:
        survey = fleet.survey(config, snapshot.Snapshot([]))
    except Error as error:
        yield Finding("Flink deployments", "failed", str(error))
        return
    yield Finding("Flink deployments", "ok", f"{len(survey.deployments)} listed")
    for warning in survey.warnings:
        yield Finding("Flink deployments", "warning", warning)
    for seen in survey.unanswered:
        status: Literal["failed", "warning"] = "failed" if survey.is_outage else "warning"
        yield Finding(f"Flink deployment {seen.deployment.id}", status, str(seen.problem))
    jobs = [job for seen in survey.deployments for job in seen.jobs]
    yield Finding("Flink jobs", "ok", _count_jobs(config, jobs))


def _count_jobs(config: FlinkConfig, jobs: Sequence[rest.Listed]) -> str:
    chosen = [job for job in jobs if config.job_name_pattern.admits(job.name)]
    chosen = [job for job in chosen if job.state in config.include_job_states]
    return f"{len(jobs)} listed, {len(chosen)} chosen by name and state"


def _list_catalogs(config: FlinkConfig, url: str) -> str:
    with Gateway(config.connection, url) as gateway:
        try:
            return f"catalogs: {', '.join(row[0] for row in gateway.rows('SHOW CATALOGS'))}"
        except StatementFailed as failure:
            raise PermanentError(f"SHOW CATALOGS failed: {failure}") from None


def _preflight(config: FlinkConfig, context: SourceContext) -> None:
    Scripts(config)


SOURCE = Source(
    FlinkConfig,
    streams=[
        Stream(
            snapshot.JOBS,
            "The clusters' jobs, each with its state, its settings and its graph of operators.",
            discovery.read,
            _identity,
            origin=("cluster", "flink"),
            writes=False,
            checks={discovery.CHECK: "Every JobManager that should be up has answered."},
        ),
        Stream(
            snapshot.LINEAGE,
            "The datasets and columns that each job reads and writes.",
            resolve.read,
            _identity,
            writes=False,
            checks={resolve.CHECK: "The share of sources and sinks that were tied to a dataset."},
        ),
        Stream(
            "flink_metadata",
            "Flows, jobs, runs and lineage, published to DataHub.",
            publish.read,
            _identity,
            is_full_listing=True,
        ),
    ],
    check=_check,
    preflight=_preflight,
)
