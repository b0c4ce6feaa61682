"""The recipe's `source.config` for Flink."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    StrictInt,
    StrictStr,
    TypeAdapter,
    WrapValidator,
    field_validator,
    model_validator,
)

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
ENDED_STATES = ("FINISHED", "FAILED", "CANCELED")
# These two are states of a deployment, which Flink itself does not have.
STARTING = "STARTING"
STOPPED = "STOPPED"

DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"

Name = Annotated[str, Field(min_length=1)]
_UrlList = Annotated[tuple[Url, ...], Field(min_length=1)]
_UrlMap = Annotated[dict[Name, Url], Field(min_length=1)]


def _by_shape(value: Any, validate_union: object) -> Any:
    """Validates addresses as the one type that fits, so that an error names only its own cause."""
    shapes: dict[type, Any] = {list: _UrlList, tuple: _UrlList, dict: _UrlMap}
    shape = next((it for kind, it in shapes.items() if isinstance(value, kind)), Url)
    return TypeAdapter(shape).validate_python(value)


def without_login(url: str) -> str:
    return re.sub(r"//.*@", "//", url)


class Connection(Config):
    """Where the clusters are. The credentials go to each of them, the gateway and YARN."""

    rest_api_url: Annotated[Url | _UrlList | _UrlMap, WrapValidator(_by_shape)] | None = None
    """The JobManager or the history server, such as `http://localhost:8081`. Several go in a list,
    or in a map from a name to each address. Not together with `discover`."""
    sql_gateway_url: Url | None = None
    """The SQL Gateway, which tells what the tables of SQL jobs stand for."""
    token: Secret | None = None
    """A bearer token. Not together with `username`."""
    token_file: Name | None = None
    """A file that holds the bearer token. It is read again when the token is refused."""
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
    ca_certificate_path: Name | None = None
    """The certificate authority to trust."""
    client_certificate_path: Name | None = None
    """Our certificate, for mutual TLS."""
    client_key_path: Name | None = None
    """Its key, where that is a separate file."""
    sql_gateway_operation_timeout_seconds: float = Field(60, ge=5)
    """How long to wait for one statement."""

    @model_validator(mode="after")
    def _one_kind_of_credentials(self) -> Self:
        if self.token and self.token_file:
            raise ValueError("give `token` or `token_file`, but not both")
        if (self.token or self.token_file) and (self.username or self.password):
            raise ValueError("give a token, or `username` with `password`, but not both")
        if bool(self.username) != bool(self.password):
            raise ValueError("`username` and `password` go together")
        if self.client_key_path and not self.client_certificate_path:
            raise ValueError("`client_key_path` needs `client_certificate_path`")
        return self

    @model_validator(mode="after")
    def _distinct_addresses(self) -> Self:
        given = self.rest_api_url
        if isinstance(given, tuple | dict) and len({*self.clusters.values()}) < len(given):
            raise ValueError("`rest_api_url` has one address twice")
        return self

    @property
    def clusters(self) -> dict[str, str]:
        """The addresses, by the name that each cluster has in URNs. A lone address has no name."""
        given = self.rest_api_url or ()
        if isinstance(given, dict):
            return given
        urls = (given,) if isinstance(given, str) else given
        if len(urls) == 1:
            return {"": urls[0]}
        return {without_login(url).partition("//")[2]: url for url in urls}


class KubernetesDiscovery(Config):
    """Finds the FlinkDeployments and FlinkSessionJobs of the Flink Kubernetes operator."""

    namespaces: tuple[Annotated[str, Field(pattern=f"^{DNS_LABEL}$")], ...] = ()
    """The namespaces to list. Unset, all of them."""
    label_selector: str | None = None
    """Which resources to list, such as `team=data,stage!=test`."""
    url_template: Url = "http://{name}-rest.{namespace}.svc:8081"
    """A JobManager's address, from the `{name}` and `{namespace}` of its FlinkDeployment."""
    kubeconfig: Name | None = None
    """The kubeconfig file. Unset: `KUBECONFIG`, `~/.kube/config`, or the pod's service account."""
    context: Name | None = None
    """The context in that file. Unset, its current one."""
    find_sql: bool = True
    """Look for each job's SQL in its arguments, its environment and its mounted ConfigMaps."""

    @field_validator("url_template")
    @classmethod
    def _known_placeholders(cls, template: str) -> str:
        if "{name}" not in template or re.search("[{}]", re.sub("{name(space)?}", "", template)):
            raise ValueError("it needs `{name}`, may have `{namespace}`, and has no other braces")
        # `dev`, `prod` and `app` are names of namespaces, and also top-level domains.
        host = without_login(template).partition("//")[2]
        if re.match(r"[^/]*\.[^/.]*\{[^/.]*\.?(:\d+)?(/|$)", host):
            raise ValueError(
                "its host ends in a placeholder, so it could be a public one. "
                "Add `.svc` or your domain"
            )
        return template


class YarnDiscovery(Config):
    """Finds the Flink applications of a YARN cluster."""

    resource_manager_url: Annotated[Url | _UrlList, WrapValidator(_by_shape)]
    """The ResourceManager, such as `http://localhost:8088`. With high availability, list all."""
    proxy_url: Url | None = None
    """The web proxy, where it runs apart from the ResourceManager."""
    application_types: tuple[Name, ...] = Field(("Apache Flink",), min_length=1)
    """Which applications to list, by type."""
    application_tags: tuple[Name, ...] = ()
    """If set, an application needs one of these tags."""
    keep_ended_days: float = Field(7, ge=0, le=3650)
    """How long an application that has ended stays in the list, and so keeps its flows."""

    @field_validator("resource_manager_url")
    @classmethod
    def _no_names(cls, urls: object) -> object:
        if isinstance(urls, dict):
            raise ValueError("give an address, or a list of them")
        return urls

    @property
    def resource_managers(self) -> tuple[str, ...]:
        urls = self.resource_manager_url
        return (urls,) if isinstance(urls, str) else urls


class Discover(Config):
    """Where the list of clusters comes from. Give one of the two."""

    kubernetes: KubernetesDiscovery | None = None
    """The Flink Kubernetes operator's resources."""
    yarn: YarnDiscovery | None = None
    """YARN's applications."""

    @model_validator(mode="after")
    def _one_platform(self) -> Self:
        if (self.kubernetes is None) == (self.yarn is None):
            raise ValueError("give one of `kubernetes` and `yarn`, such as `kubernetes: {}`")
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
    """Reads the jobs of Flink clusters, their runs and their lineage."""

    connection: Connection = Field(default_factory=Connection)
    """Where the clusters are, and how to log in."""
    discover: Discover | None = None
    """Asks Kubernetes or YARN for the clusters, in place of `connection.rest_api_url`."""
    env: Environment = "PROD"
    """The environment in the URNs of flows and datasets."""
    platform_instance: str | None = None
    """Tells this recipe's flows from those of another."""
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

    @model_validator(mode="after")
    def _one_list_of_clusters(self) -> Self:
        if bool(self.connection.rest_api_url) == bool(self.discover):
            raise ValueError("give either `connection.rest_api_url` or `discover`")
        return self

    @property
    def is_fleet(self) -> bool:
        """Whether there may be several clusters, so that a scan goes on when one is down."""
        return bool(self.discover) or len(self.connection.clusters) > 1

    def settings_for(self, job_name: str) -> dict[str, JobFacts]:
        """Returns the entries of `jobs` that apply to this job."""
        return {
            key: settings
            for key, settings in self.jobs.items()
            if re.fullmatch(".*".join(map(re.escape, key.split("*"))), job_name, re.DOTALL)
        }
