"""One Apache Kafka broker in KRaft mode, run from Maven's jars."""

import base64
import contextlib
import itertools
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.services.cache import maven_jars
from tests.services.process import (
    HOST,
    Process,
    Service,
    free_port,
    port_open,
    require_program,
    run,
    scratch,
)

VERSION = "3.9.1"
MAX_MESSAGE_BYTES = 5_242_880
USERNAME = "client"
PASSWORD = "kafka-s3cret-52be"

_JARS = [f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36"]
_SECURITY = "org.apache.kafka.common.security"
_CLUSTER_ID = "bWV0YWRhdGEtYXNzZXRzIQ"


class Kafka(Service):
    """`bootstrap` needs no login; `sasl_bootstrap` takes PLAIN and unsecured OAUTHBEARER."""

    def __init__(self, process: Process, port: int, sasl_port: int) -> None:
        super().__init__(process, port)
        self.bootstrap = self.host_port
        self.sasl_bootstrap = f"{HOST}:{sasl_port}"
        self.plain_config = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USERNAME,
            "sasl.password": PASSWORD,
        }
        self.oauth_config = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
        self._numbers = itertools.count(1)

    def admin(self) -> AdminClient:
        """A new admin client. Keep a reference to it until its futures are done."""
        return AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})

    def create_topic(
        self,
        name: str | None = None,
        *,
        partitions: int = 1,
        config: Mapping[str, object] | None = None,
    ) -> str:
        """Create a topic, wait until every partition is served, and return its name."""
        name = name or f"topic{next(self._numbers):04}"
        settings = {key: str(value) for key, value in (config or {}).items()}
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, 1, config=settings)])[name].result(60)
        ends = {TopicPartition(name, number): OffsetSpec.latest() for number in range(partitions)}
        deadline = time.monotonic() + 60
        while True:
            try:
                for future in admin.list_offsets(ends, request_timeout=10).values():
                    future.result()
                return name
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def delete_topic(self, name: str) -> None:
        admin = self.admin()
        admin.delete_topics([name])[name].result(60)


@contextlib.contextmanager
def kafka_broker(settings: Mapping[str, object] | None = None, *, heap="384m") -> Iterator[Kafka]:
    """A broker. `settings` are further server properties, and win over ours."""
    java = require_program("java", install="Java 17 (apt-get install default-jre-headless)")
    jars = maven_jars("kafka", _JARS)
    with scratch("kafka") as directory:
        port, sasl_port = free_port(), free_port()
        data = directory / "data"
        data.mkdir()
        properties = _properties(data, port, sasl_port) | dict(settings or {})
        config = directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        jvm = [
            java,
            f"-Xmx{heap}",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            f"-Djava.io.tmpdir={directory}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", f"{jars}/*"),
        ]
        run([*jvm, "kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", config])
        process = Process(
            [*jvm, "kafka.Kafka", config],
            log=directory / "log",
            ready=lambda: port_open(port) and broker.admin().list_topics(timeout=2).brokers,
        )
        broker = Kafka(process, port, sasl_port)
        with process:
            yield broker


def _properties(data: Path, port: int, sasl_port: int) -> dict[str, object]:
    controller = f"{HOST}:{free_port()}"
    clients = f"PLAINTEXT://{HOST}:{port},SASL://{HOST}:{sasl_port}"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "log.dirs": data,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{clients},CONTROLLER://{controller}",
        "advertised.listeners": clients,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.sasl.plain.sasl.jaas.config": (
            f'{_SECURITY}.plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}";'
        ),
        "listener.name.sasl.oauthbearer.sasl.jaas.config": (
            f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker";'
        ),
        "message.max.bytes": MAX_MESSAGE_BYTES,
        "auto.create.topics.enable": "false",
        "log.retention.ms": -1,  # Tests write messages with timestamps from years ago.
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "log.cleaner.dedupe.buffer.size": 4 << 20,
        "log.cleaner.backoff.ms": 500,
        "log.index.size.max.bytes": 1 << 20,
        # A killed broker cannot register again until its old session has run out.
        "broker.session.timeout.ms": 6000,
        "broker.heartbeat.interval.ms": 500,
    }


def unsecured_token(_config: str | None = None) -> tuple[str, float]:
    """An `oauth_cb` whose tokens the SASL listener accepts."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": USERNAME, "iat": now - 60, "exp": now + 3600}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts]
    return b".".join([*encoded, b""]).decode(), float(now + 3600)
