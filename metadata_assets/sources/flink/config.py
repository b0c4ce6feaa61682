"""The recipe's `source.config` for Flink."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, StrictStr, field_validator, model_validator

from metadata_assets.core.config.base import Config, Environment, Pattern, Secret, Url, suggest
from metadata_assets.sources.base import SourceConfig

STABLE_STATES = ("RUNNING", "FINISHED", "FAILED", "CANCELED")
TRANSIENT_STATES = (
    "INITIALIZING",
    "CREATED",
    "FAILING",
    "CANCELLING",
    "RESTARTING",
    "SUSPENDED",
    "RECONCILING",
)

Name = Annotated[str, Field(min_length=1)]


class Connection(Config):
    """Where the cluster is. The credentials go to both addresses."""

    rest_api_url: Url
    """The JobManager or the history server, such as `http://localhost:8081`."""
    sql_gateway_url: Url | None = None
    """The SQL Gateway, which tells what the tables of SQL jobs stand for."""
    token: Secret | None = None
    """A bearer token. Not together with `username`."""
    username: str | None = None
    """For basic authentication, with `password`."""
    password: Secret | None = None
    """For basic authentication, with `username`."""
    timeout_seconds: float = Field(30, ge=1)
    """How long to wait for one answer."""
    max_retries: int = Field(3, ge=0)
    """Attempts in all for a request that times out or is answered with 5xx."""
    verify_ssl: bool = True
    """Check the servers' certificates."""
    sql_gateway_operation_timeout_seconds: float = Field(60, ge=5)
    """How long to wait for one statement."""

    @model_validator(mode="after")
    def _one_kind_of_credentials(self) -> Self:
        if self.token and (self.username or self.password):
            raise ValueError("give `token`, or `username` with `password`, but not both")
        if bool(self.username) != bool(self.password):
            raise ValueError("`username` and `password` go together")
        return self


class CatalogPlatform(Config):
    """What the tables of one Flink catalog are in DataHub."""

    platform: str | None = None
    """Their platform, such as `postgres` or `iceberg`. Unset, the gateway is asked."""
    platform_instance: str | None = None
    """Their platform instance. It wins over `platform_instance_map`."""


class DeclaredDataset(Config):
    """A dataset that a job reads or writes."""

    platform: Name
    """Its platform, such as `kafka`."""
    name: Name
    """Its name in DataHub, without the platform instance."""
    platform_instance: str | None = None
    """Unset, `platform_instance_map` decides."""


class JobFacts(Config):
    """What no API shows about a job."""

    sql_files: tuple[Name, ...] = ()
    """The job's SQL scripts, as paths or globs, in the order they run. `{name}` and `{namespace}`
    stand for the job's."""
    sql_variables: dict[Name, StrictStr | StrictInt] = Field(default_factory=dict)
    """Values for the `${NAME}`, `$NAME`, `$(NAME)` and `{{ NAME }}` in its scripts."""
    sinks_in: tuple[Name, ...] = ()
    """The catalogs, or `catalog.database`, that hold the tables it writes. It lets the gateway
    resolve the sinks of a named job whose SQL is not at hand."""
    inputs: tuple[DeclaredDataset, ...] = ()
    """Datasets it reads. They stand for the sources that could not be resolved."""
    outputs: tuple[DeclaredDataset, ...] = ()
    """Datasets it writes. They stand for the sinks that could not be resolved."""


class FlinkConfig(SourceConfig):
    """Reads the jobs of a Flink cluster, their runs and their lineage."""

    connection: Connection
    """Where the cluster is."""
    env: Environment = "PROD"
    """The environment in the URNs of flows and datasets."""
    platform_instance: str | None = None
    """Tells this cluster's flows from those of another."""
    job_name_pattern: Pattern = Field(default_factory=Pattern)
    """Which jobs to read, by name."""
    include_job_states: tuple[str, ...] = Field(STABLE_STATES, min_length=1)
    """Which jobs to read, by state, in any letter case."""
    max_workers: int = Field(10, ge=1, le=50)
    """How many jobs are read at a time."""
    include_lineage: bool = True
    """Resolve each job's inputs, outputs and columns."""
    include_run_history: bool = True
    """Publish every run that the cluster lists as a DataProcessInstance."""
    operator_granularity: Literal["job", "vertex", "sink"] = "job"
    """One DataJob for each job, for each vertex of its plan, or for each dataset it writes."""
    catalog_platform_map: dict[str, CatalogPlatform] = Field(default_factory=dict)
    """Platforms and platform instances by Flink catalog. It works without a gateway."""
    platform_instance_map: dict[str, str] = Field(default_factory=dict)
    """The platform instance of datasets, by platform."""
    jobs: dict[str, JobFacts] = Field(default_factory=dict)
    """SQL files and declared datasets by job name, in which `*` stands for any text."""
    kafka_topics: tuple[str, ...] = ()
    """Topics to recognise in metric names, where Flink writes both `.` and `_` as `_`."""

    @field_validator("include_job_states")
    @classmethod
    def _known_states(cls, states: tuple[str, ...]) -> tuple[str, ...]:
        known = STABLE_STATES + TRANSIENT_STATES
        for state in states:
            if state.strip().upper() not in known:
                raise ValueError(f"`{state}` is not a job state. {suggest(state, known)}")
        return tuple(state.strip().upper() for state in states)

    def settings_for(self, job_name: str) -> dict[str, JobFacts]:
        """Returns the entries of `jobs` that apply to this job."""
        return {
            key: settings
            for key, settings in self.jobs.items()
            if re.fullmatch(".*".join(map(re.escape, key.split("*"))), job_name, re.DOTALL)
        }
