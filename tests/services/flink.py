"""A standalone Flink cluster with its SQL Gateway and the Kafka, JDBC and Paimon connectors.

    with flink_cluster("1.20") as flink:
        job_id = flink.submit("CREATE TEMPORARY TABLE ...", "INSERT INTO ...")
        source = {"connection": flink.connection}

Catalogs are kept in a catalog store. One of type `shared` also shows its tables to every session.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import requests
import yaml

from tests.services.cache import cached, download, maven_jars
from tests.services.process import HOST, Process, free_port, require_program, run, scratch

RELEASES = {"1.20": "1.20.3", "2.3": "2.3.0"}
_CONNECTORS = {
    "1.20": [
        "org.apache.flink:flink-connector-kafka:3.4.0-1.20",
        "org.apache.kafka:kafka-clients:3.4.0",
        "com.fasterxml.jackson.core:jackson-annotations:2.15.2",
        "com.fasterxml.jackson.core:jackson-core:2.15.2",
        "com.fasterxml.jackson.core:jackson-databind:2.15.2",
        "org.apache.flink:flink-connector-jdbc-core:3.3.0-1.20",
        "org.apache.flink:flink-connector-jdbc-postgres:3.3.0-1.20",
        "org.apache.paimon:paimon-flink-1.20:1.2.0",
        "org.apache.iceberg:iceberg-flink-runtime-1.20:1.9.2",
        "org.apache.hadoop:hadoop-client-api:3.3.6",
        "org.apache.hadoop:hadoop-client-runtime:3.3.6",
        "commons-logging:commons-logging:1.2",
    ],
    "2.3": [
        "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",
        "org.apache.flink:flink-connector-jdbc-core:4.1.0-2.2",
        "org.apache.flink:flink-connector-jdbc-postgres:4.1.0-2.2",
        "io.openlineage:openlineage-java:1.32.0",
        "io.openlineage:openlineage-sql-java:1.32.0",
    ],
}
_HTTP = requests.Session()
_HTTP.trust_env = False  # Looking for a proxy takes longer than a call on loopback.
_JAVA_SOURCES = Path(__file__).with_name("flink_java")
_JVM_FLAGS = [
    "-Xmx640m",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    *(
        f"--add-opens=java.base/java.{package}=ALL-UNNAMED"
        for package in ("lang", "net", "io", "nio", "text", "time", "util", "util.concurrent")
    ),
]


class Flink:
    def __init__(self, version: str, directory: Path, java: list[Any], ports: list[int]) -> None:
        self.version = version
        self.directory = directory
        self.url, self.gateway_url = (f"http://{HOST}:{port}" for port in ports)
        self.connection = {"rest_api_url": self.url, "sql_gateway_url": self.gateway_url}
        self._java = java

    def get(self, path: str) -> Any:
        return _call("GET", self.url + path)

    def sql(self, *statements: str, settings: dict[str, str] | None = None) -> list[list[Any]]:
        """Run statements in a session of their own. Returns the last one's rows."""
        body = {"properties": settings or {}}
        handle = _call("POST", f"{self.gateway_url}/v1/sessions", body)["sessionHandle"]
        session = f"/v1/sessions/{handle}"
        try:
            return [self._execute(session, statement) for statement in statements][-1]
        finally:
            _call("DELETE", self.gateway_url + session)

    def submit(self, *statements: str, settings: dict[str, str] | None = None) -> str:
        """Run statements of which the last starts a job. Returns the job's id."""
        return self.sql(*statements, settings=settings)[0][0]

    def copy_topics(
        self, name: str, broker: str, source: tuple[str, str], sink: tuple[str, str]
    ) -> str:
        """Start a DataStream job. Source and sink are an operator's name and its topics."""
        command = [*self._java, "CopyTopics", self.directory, name, broker, *source, *sink]
        return run(command).split()[-1]

    def wait_for(self, job_id: str, *states: str) -> None:
        def reached() -> bool:
            job = self.get(f"/jobs/{job_id}")
            if job["state"] == "FAILED" and "FAILED" not in states:
                raise RuntimeError(str(self.get(f"/jobs/{job_id}/exceptions"))[:6000])
            tasks = {vertex["status"] for vertex in job["vertices"]}
            started = job["state"] != "RUNNING" or tasks <= {"RUNNING", "FINISHED"}
            return job["state"] in states and started

        wait_until(reached, f"job {job_id} to be {' or '.join(states)}")

    def cancel(self, job_id: str, wait: bool = True) -> None:
        requests.patch(f"{self.url}/jobs/{job_id}?mode=cancel", timeout=60)
        if wait:
            self.wait_for(job_id, "CANCELED", "FINISHED", "FAILED")

    def _execute(self, session: str, statement: str) -> list[list[Any]]:
        body = {"statement": statement}
        operation = _call("POST", f"{self.gateway_url}{session}/statements", body)
        page, rows = f"{session}/operations/{operation['operationHandle']}/result/0", []
        while page:
            answer = _call("GET", self.gateway_url + page)
            if answer["resultType"] == "NOT_READY":
                time.sleep(0.02)
            rows += [row["fields"] for row in (answer.get("results") or {}).get("data", [])]
            page = answer.get("nextResultUri")
        return rows


def wait_until(condition: Callable[[], Any], what: str, timeout: float = 180) -> Any:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}.")
        time.sleep(0.2)
    return result


@contextlib.contextmanager
def flink_cluster(version: str = "1.20", workers: bool = True) -> Iterator[Flink]:
    """Without workers, jobs are planned and accepted, and then wait for a slot."""
    with scratch("flink") as directory, contextlib.ExitStack() as stack:
        java = _java_command(version, directory)
        ports = [free_port(), free_port()]
        (directory / "catalogs").mkdir()
        (directory / "config.yaml").write_text(yaml.safe_dump(_settings(directory, *ports)))
        flink = Flink(version, directory, java, ports)
        environment = {**os.environ, "FLINK_CONF_DIR": str(directory)}
        arguments = ["--configDir", directory]
        processes = [
            stack.enter_context(
                Process(
                    [*java, f"org.apache.flink.{main}", *arguments],
                    log=directory / f"{main}.log",
                    ready=lambda: True,  # They start side by side, and are awaited together.
                    env=environment,
                )
            )
            for main, arguments in [
                ("runtime.entrypoint.StandaloneSessionClusterEntrypoint", arguments),
                ("runtime.taskexecutor.TaskManagerRunner", arguments),
                ("table.gateway.SqlGateway", []),
            ]
            if workers or "taskexecutor" not in main
        ]

        def ready() -> bool:
            for process in processes:
                if not process.running:
                    raise RuntimeError(f"{process.log.stem} exited:\n{process.log_tail()}")
            with contextlib.suppress(requests.ConnectionError, RuntimeError):
                _call("GET", f"{flink.gateway_url}/v1/info")
                return flink.get("/overview")["slots-total"] >= workers
            return False

        wait_until(ready, "Flink to start", timeout=300)
        yield flink


@contextlib.contextmanager
def application_cluster(name: str, script: str, version: str = "2.3") -> Iterator[Flink]:
    """Runs one SQL script in application mode, with the settings that the operator gives it."""
    with scratch("flink") as directory, contextlib.ExitStack() as stack:
        java, ports = _java_command(version, directory), [free_port(), free_port()]
        settings = _settings(directory, *ports) | {
            "pipeline.name": name,
            "execution.shutdown-on-application-finish": False,
            "table.catalog-store.kind": "generic_in_memory",
        }
        del settings["table.catalog-store.file.path"], settings["execution.target"]
        (directory / "config.yaml").write_text(yaml.safe_dump(settings))
        (directory / "job.sql").write_text(script)
        flink = Flink(version, directory, java, ports)

        def start(main: str, *arguments: Any, ready: Callable[[], Any]) -> None:
            command = [*java, f"org.apache.flink.{main}", "--configDir", directory, *arguments]
            environment = {**os.environ, "FLINK_CONF_DIR": str(directory)}
            log = directory / f"{main}.log"
            stack.enter_context(Process(command, log=log, ready=ready, env=environment))

        start("runtime.taskexecutor.TaskManagerRunner", ready=lambda: True)
        start(
            "container.entrypoint.StandaloneApplicationClusterEntryPoint",
            *("--job-classname", "RunScript", directory / "job.sql"),
            ready=lambda: flink.get("/jobs/overview")["jobs"],
        )
        flink.wait_for(flink.get("/jobs/overview")["jobs"][0]["jid"], "RUNNING")
        yield flink


def _java_command(version: str, directory: Path) -> list[Any]:
    release = RELEASES[version]
    install = "a JDK 17 (apt-get install default-jdk-headless)"
    java, javac = (require_program(name, install=install) for name in ("java", "javac"))

    def unpack(target: Path) -> None:
        uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
        package = f"apache-flink-libraries=={release}"
        download(package, [*uv, "--no-deps", "--target", target, package])

    extras = [f"org.apache.flink:flink-sql-gateway:{release}", *_CONNECTORS[version]]
    extras.append("org.postgresql:postgresql:42.7.4")
    folders = [
        cached(f"flink-{release}", unpack) / "pyflink/lib",
        maven_jars(f"flink-{release}-connectors", extras, transitive=False),
    ]
    classes = directory / "classes"
    factories = classes / "META-INF/services/org.apache.flink.table.factories.Factory"
    factories.parent.mkdir(parents=True)
    factories.write_text("SharedCatalogFactory\n")
    classpath = os.pathsep.join([*(f"{folder}/*" for folder in folders), str(classes)])
    flags = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classpath, "-d", classes]
    run([javac, *flags, *_JAVA_SOURCES.glob("*.java")])
    return [java, *_JVM_FLAGS, "-cp", classpath]


def _settings(directory: Path, rest_port: int, gateway_port: int) -> dict[str, Any]:
    addresses = [
        "jobmanager.rpc.address",
        "jobmanager.bind-host",
        "taskmanager.host",
        "taskmanager.bind-host",
        "rest.address",
        "rest.bind-address",
        "sql-gateway.endpoint.rest.address",
        "sql-gateway.endpoint.rest.bind-address",
    ]
    memory = {
        "task.heap.size": 384,
        "task.off-heap.size": 64,
        "framework.heap.size": 128,
        "framework.off-heap.size": 128,
        "network.min": 128,
        "network.max": 128,
        "managed.size": 512,
        "jvm-metaspace.size": 256,
        "jvm-overhead.min": 192,
        "jvm-overhead.max": 192,
    }
    return {
        **dict.fromkeys(addresses, HOST),
        **{f"taskmanager.memory.{part}": f"{size}m" for part, size in memory.items()},
        "jobmanager.rpc.port": free_port(),
        "rest.port": rest_port,
        "sql-gateway.endpoint.rest.port": gateway_port,
        "execution.target": "remote",
        "taskmanager.cpu.cores": 1,
        "taskmanager.numberOfTaskSlots": 12,
        "taskmanager.registration.timeout": "10 min",
        "cluster.registration.error-delay": 500,
        "cluster.registration.refused-registration-delay": 500,
        "heartbeat.timeout": 300_000,
        "pekko.ask.timeout": "120 s",
        "restart-strategy.type": "none",
        "metrics.fetcher.update-interval": 500,
        "web.refresh-interval": 200,
        "io.tmp.dirs": str(directory),
        "web.tmpdir": str(directory),
        "table.catalog-store.kind": "file",
        "table.catalog-store.file.path": (directory / "catalogs").as_uri(),
    }


def _call(method: str, url: str, body: Any = None) -> Any:
    response = _HTTP.request(method, url, json=body, timeout=180)
    if not response.ok:
        lines = "\n".join(response.json()["errors"]).splitlines()
        raise RuntimeError("\n".join(line for line in lines if not line.startswith("\t")))
    return response.json()
