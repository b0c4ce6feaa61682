"""The JobManager's REST API. Its paths go without `/v1`, which a history server lacks."""

import re
import threading
import time
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from metadata_assets.clients.http import Endpoint, Http, basic, bearer
from metadata_assets.core import redaction
from metadata_assets.core.config.text import decode
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.sources.flink.config import Connection

METRIC_PAUSES = (0.3, 1.0, 0.0)
"""The JobManager fetches metrics on the first request, whose answer can therefore be empty."""

_TOPIC_METRIC = re.compile(r"\.(?:KafkaSourceReader|KafkaConsumer)\.topic\.([^.]+)\.partition\.")
_OPTION = re.compile(r"('([\w.-]+)'\s*=\s*')(?:[^']|'')*+")

T = TypeVar("T")
_Id = Annotated[str, Meta(pattern=r"^[\w-]+$")]
"""It goes into paths, where `..` could lead to another service behind the same ingress or proxy."""


class JobNotFound(PermanentError):
    """The cluster no longer knows this job."""


class Listed(Struct, rename="kebab"):
    """A job as the cluster's overview lists it."""

    jid: _Id
    name: str
    state: str
    start_time: int = -1
    duration: int = -1
    last_modification: int = -1

    def __post_init__(self) -> None:
        self.name = without_secrets(self.name)

    @property
    def version(self) -> str:
        """Changes when the job is submitted again, restarts or changes its state."""
        return f"{self.jid} {self.start_time} {self.state} {self.last_modification}"


class Edge(Struct):
    id: str
    ship_strategy: str | None = None
    """How its rows are shipped, such as `HASH[id]` or `BROADCAST`."""


class PlanNode(Struct):
    id: _Id
    description: str = ""
    parallelism: int = -1
    inputs: list[Edge] = field(default_factory=list)
    job_vertex_id: str | None = None


class Plan(Struct):
    nodes: list[PlanNode] = field(default_factory=list)
    type: str | None = None


class Job(Listed, rename="kebab"):
    """A job with its details and its plan."""

    end_time: int = -1
    job_type: str | None = None
    max_parallelism: int = field(default=-1, name="maxParallelism")
    plan: Plan | None = None
    stream_graph: Plan | None = None
    """The whole graph of a Flink 2 batch job, whose plan holds only the stages scheduled so far."""


class Externalization(Struct):
    enabled: bool | None = None


class Checkpointing(Struct):
    mode: str | None = None
    interval: int | None = None
    state_backend: str | None = None
    externalization: Externalization = field(default_factory=Externalization)


class Failure(Struct, array_like=True):
    time: int
    cause: str
    """The innermost exception's first line."""


class _Exception(Struct):
    timestamp: int
    stacktrace: str


class _History(Struct):
    entries: list[_Exception] = field(default_factory=list)


class _Exceptions(Struct, rename="camel"):
    exception_history: _History = field(default_factory=_History)


class _Overview(Struct):
    jobs: list[Listed]


class _About(Struct, rename="kebab"):
    flink_version: str


class _Metric(Struct):
    id: str


def without_secrets(text: str) -> str:
    """Masks the credentials among `'key' = 'value'` pairs. A SELECT job is named by its query."""

    def masked(option: re.Match[str]) -> str:
        return option[1] + redaction.MASK if redaction.is_secret_key(option[2]) else option[0]

    return redaction.mask_credentials(_OPTION.sub(masked, text))


def safe_line(message: str) -> str:
    """Gives the start of an error's first line, without credentials."""
    return redaction.redact(without_secrets(message.partition("\n")[0]))[:300]


def connect(connection: Connection, url: str, stopping: threading.Event | None = None) -> Http:
    for key in ("ca_certificate_path", "client_certificate_path", "client_key_path"):
        if (path := getattr(connection, key)) and not Path(path).exists():
            raise UsageError(f"connection.{key}: there is no file {Path(path).absolute()}.")
    header = _authorization(connection)

    def authorization(renew: bool) -> str | None:
        nonlocal header
        if renew:
            header = _authorization(connection)
        return header

    return Http(
        Endpoint(
            url,
            authorization=authorization,
            timeout=connection.timeout_seconds,
            attempts=max(connection.max_retries, 1),
            verify=connection.verify_ssl and (connection.ca_certificate_path or True),
            certificate=connection.client_certificate_path,
            key=connection.client_key_path,
        ),
        stopping,
    )


def _authorization(connection: Connection) -> str | None:
    if connection.token:
        return bearer(connection.token.get_secret_value())
    if connection.token_file:
        return bearer(_read_token(Path(connection.token_file).expanduser()))
    if connection.password:
        return basic(f"{connection.username}:{connection.password.get_secret_value()}")
    return None


def _read_token(file: Path) -> str:
    try:
        words = decode(file.read_bytes()).split()
    except OSError as error:
        raise UsageError(f"connection.token_file: cannot read {file}: {error.strerror}.") from None
    except ValueError:
        words = []
    if len(words) != 1:
        raise UsageError(f"connection.token_file: {file} must hold one token and nothing else.")
    return words[0]


def typed(http: Http, path: str, answer: Any, shape: type[T], service: str = "Flink") -> T:
    try:
        return msgspec.convert(answer, shape)
    except msgspec.ValidationError as error:
        raise PermanentError(
            f"{http.endpoint.url}{path} did not answer as {service} does: {error}. "
            "Is it the address of another service?"
        ) from None


class Cluster:
    """Reads jobs, their plans and their metrics from a JobManager or a history server."""

    def __init__(self, http: Http) -> None:
        self._http = http

    def version(self) -> str:
        return self._get("/config", _About).flink_version

    def jobs(self) -> list[Listed]:
        """Lists the jobs, oldest first."""
        jobs = self._get("/jobs/overview", _Overview).jobs
        return sorted(jobs, key=lambda job: (job.start_time, job.jid))

    def job(self, job_id: str) -> Job:
        if job := self._find(f"/jobs/{job_id}", Job):
            return job
        raise JobNotFound("the cluster no longer knows it")

    def last_failure(self, job_id: str) -> Failure | None:
        found = self._find(f"/jobs/{job_id}/exceptions", _Exceptions) or _Exceptions()
        if not (entries := found.exception_history.entries):
            return None
        newest = max(entries, key=lambda entry: entry.timestamp)
        cause = newest.stacktrace.rpartition("\nCaused by: ")[2]
        return Failure(newest.timestamp, safe_line(cause))

    def checkpointing(self, job_id: str) -> Checkpointing:
        return self._find(f"/jobs/{job_id}/checkpoints/config", Checkpointing) or Checkpointing()

    def topics(self, job_id: str, vertex: str) -> list[str]:
        """Returns the Kafka topics that a running vertex reads, as its metrics spell them."""
        for pause in METRIC_PAUSES:
            metrics = self._find(
                f"/jobs/{job_id}/vertices/{vertex}/subtasks/metrics", list[_Metric]
            )
            if metrics != []:
                break
            time.sleep(pause)
        return sorted({t for metric in metrics or () for t in _TOPIC_METRIC.findall(metric.id)})

    def _get(self, path: str, shape: type[T]) -> T:
        return typed(self._http, path, self._http.json("GET", path), shape)

    def _find(self, path: str, shape: type[T]) -> T | None:
        response = self._http.send("GET", path)
        if response.status == 404:
            return None
        return typed(self._http, path, self._http.parse(response), shape)
