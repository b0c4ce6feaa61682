"""The sink `datahub-kafka`: a DataHub instance's proposal topic."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache

from confluent_kafka import Producer

from metadata_assets.clients.http import Endpoint, Http
from metadata_assets.clients.kafka import registry, schemas
from metadata_assets.clients.kafka.cluster import Cluster
from metadata_assets.clients.kafka.messages import proposal_encoder
from metadata_assets.core.errors import Error, PermanentError, UsageError
from metadata_assets.core.model.report import Finding, probe
from metadata_assets.sinks import rest
from metadata_assets.sinks.base import SERVER_CHECKS, Sink, SinkContext, Writer
from metadata_assets.sinks.kafka.config import KafkaConfig, probe_seconds
from metadata_assets.sinks.kafka.producer import TopicProducer, missing_topic, settings
from metadata_assets.sinks.kafka.writer import KafkaWriter

REACHABLE = "kafka_reachable"
LAG = "kafka_consumer_lag"


@contextmanager
def _open(config: KafkaConfig, context: SinkContext) -> Iterator[Writer]:
    if config.rest_fallback and (cause := _reason_to_degrade(config)):
        context.report.warn(f"Everything goes by REST in place of Kafka. {cause}", REACHABLE)
        everything = config.rest_fallback.model_copy(update={"confirm": config.confirm})
        with rest.SINK.open(everything, context) as writer:
            yield writer
        return
    encode = proposal_encoder(_served_schema(config))
    with (
        Cluster(config.connection) as cluster,
        closing(TopicProducer(config, cluster, context)) as producer,
        ExitStack() as later,
    ):
        server = config.rest_fallback
        if not server and context.target_api:
            server = rest.RestConfig.of(context.target_api)

        @cache
        def open_rest() -> Writer:
            """Opens the server at first use, since most runs write nothing to the server."""
            assert server
            return later.enter_context(rest.SINK.open(server, context))

        yield KafkaWriter(config, context, producer, encode, open_rest if server else None)
        with suppress(Error):  # Only a figure: it must not fail a step that has delivered.
            if backlog := producer.backlog():
                context.report.sink[LAG] = sum(end - consumed for consumed, end in backlog.values())


def _reason_to_degrade(config: KafkaConfig) -> str | None:
    if not config.rest_when_unreachable:
        return None
    connection, seconds = config.connection, probe_seconds()
    if "bootstrap" not in connection.model_fields_set:
        return "No broker is named: set KAFKA_BOOTSTRAP_SERVER, or `connection.bootstrap`."
    give_up = time.monotonic() + seconds
    try:
        with Cluster(connection, seconds):
            left = max(1, give_up - time.monotonic())
        _try_registry(
            config, dataclasses.replace(connection.registry_endpoint(), timeout=left, attempts=1)
        )
    except UsageError:
        raise
    except Error as error:
        return str(error)
    return None


def _served_schema(config: KafkaConfig) -> registry.RegisteredSchema:
    topic = config.topic_routes.proposals
    with Http(config.connection.registry_endpoint()) as http:
        if served := registry.latest(http, topic):
            return served
        known = registry.subjects(http)
        if served := registry.register(http, topic, schemas.proposal()):
            return served
    raise _missing_subject(http, topic, known)


def _missing_subject(http: Http, topic: str, known: list[str] | None) -> Error:
    likely = [name.removesuffix("-value") for name in known or () if "proposal" in name.lower()]
    return PermanentError(
        f"The schema registry at {http.endpoint.url} answered 404 for the topic {topic}. Name the "
        "target's proposal topic in `topic_routes`."
        + (f" The registry knows {', '.join(sorted(likely)[:10])}." if likely else "")
    )


def _identity(config: KafkaConfig) -> str:
    if config.rest_when_unreachable and config.rest_fallback:
        return config.rest_fallback.identity  # One target, whichever way a run reaches it.
    return config.connection.identity(config.topic_routes.proposals)


def _check(config: KafkaConfig) -> Iterator[Finding]:
    if cause := _reason_to_degrade(config):
        yield Finding("target broker", "warning", f"Runs will go by REST. {cause}")
    else:
        yield from _check_cluster(config)
        yield _check_registry(config)
    if config.rest_fallback:
        yield from rest.SINK.check(config.rest_fallback)


def _check_cluster(config: KafkaConfig) -> Iterator[Finding]:
    def try_topic() -> str:
        if not (partitions := cluster.partitions(topic)):
            raise missing_topic(cluster, topic)
        return f"{topic}, partitions: {len(partitions)}"

    topic = config.topic_routes.proposals
    try:
        with Cluster(config.connection) as cluster:
            cluster.client(Producer, settings(config))  # Refuses settings that do not go together.
            yield Finding("target broker", "ok", config.connection.brokers)
            yield probe("target topic", try_topic)
    except Error as error:
        yield Finding("target broker", "failed", str(error))


def _check_registry(config: KafkaConfig) -> Finding:
    try:
        found = _try_registry(config, config.connection.registry_endpoint())
    except Error as error:
        return Finding("target registry", "failed", str(error))
    if found:
        return Finding("target registry", "ok", found)
    return Finding(
        "target registry",
        "warning",
        f"It has no subject for {config.topic_routes.proposals}, so a run will register one.",
    )


def _try_registry(config: KafkaConfig, endpoint: Endpoint) -> str | None:
    """Says what the registry serves, or gives None if a run would register a schema."""
    topic = config.topic_routes.proposals
    with Http(endpoint) as http:
        if served := registry.latest(http, topic):
            proposal_encoder(served)
            return registry.describe(http, served, topic)
        known = registry.subjects(http)
    # DataHub's own takes no new subjects.
    if known is None or (known and endpoint.url.endswith("/schema-registry/api")):
        raise _missing_subject(http, topic, known)
    return None


SINK = Sink(
    KafkaConfig,
    "kafka",
    _open,
    identity=_identity,
    named_by=("connection", "bootstrap"),
    check=_check,
    server=lambda config: config.rest_fallback,
    stored=lambda config, records: f"Stored {records} in DataHub, through Kafka",
    checks=SERVER_CHECKS
    | {REACHABLE: "Records went by Kafka, and not by REST for want of a broker or registry."},
)
