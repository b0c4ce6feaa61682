"""The sample DataHub's change logs, on the mock cluster that is built into librdkafka."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from confluent_kafka import Producer

from metadata_assets.clients.kafka import schemas
from metadata_assets.clients.kafka.messages import message_encoder
from metadata_assets.clients.kafka.registry import RegisteredSchema
from metadata_assets.core.errors import TransientError
from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.demo import shop
from metadata_assets.demo.json_server import Answer, JsonServer

TOPIC = "MetadataChangeLog_Timeseries_v1"
VERSIONED_TOPIC = "MetadataChangeLog_Versioned_v1"
DAYS = 90

_SCHEMA_ID = 19
_SCHEMA = schemas.change_logs()[0]


@contextmanager
def cluster() -> Iterator[Json]:
    """Runs the cluster, which lives as long as its producer, and gives its `kafka_connection`."""
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    _publish(producer, TOPIC, _change_logs(Random(7)))
    # Asking for a topic creates it.
    (broker,) = producer.list_topics(VERSIONED_TOPIC, timeout=30).brokers.values()
    with _Registry() as registry:
        yield {"bootstrap": f"{broker.host}:{broker.port}", "schema_registry_url": registry.url}


def announce_deletion(connection: Json, dataset: str) -> None:
    """Publishes a deletion as a server does: with one message, for the entity's key."""
    now = round(datetime.now(UTC).timestamp() * 1000)
    log = {
        "entityType": "dataset",
        "entityUrn": dataset,
        "changeType": "DELETE",
        "aspectName": "datasetKey",
        "created": aspects.audit_stamp(now, shop.INGESTION),
    }
    producer = Producer({"bootstrap.servers": connection["bootstrap"], "log_level": 0})
    _publish(producer, VERSIONED_TOPIC, [log])


def _publish(producer: Producer, topic: str, logs: Iterable[Json]) -> None:
    encode = message_encoder(RegisteredSchema(_SCHEMA_ID, _SCHEMA))
    for log in logs:
        key, stamp = log["entityUrn"], log["created"]["time"]
        producer.produce(topic, encode(log), key, timestamp=stamp)
    if producer.flush(30):
        raise TransientError("The demo's Kafka cluster does not answer.")


class _Registry(JsonServer):
    """A schema registry that answers every request with the same schema."""

    def answer(self, method: str, path: str, body: Any, authorization: str | None) -> Answer:
        return 200, {"id": _SCHEMA_ID, "schema": aspects.dumps(_SCHEMA).decode()}


def _change_logs(random: Random) -> Iterator[Json]:
    """Yields a nightly profile and a day's usage for each of the shop's tables."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    rows = {name: random.randrange(10_000, 900_000) for name in shop.TABLES}
    for days_ago in range(DAYS, 0, -1):
        millis = int((midnight - timedelta(days=days_ago)).timestamp() * 1000)
        for name, table in shop.TABLES.items():
            rows[name] += random.randrange(rows[name] // 100)
            users = random.randrange(3, 40)
            values = {
                "datasetProfile": {
                    "rowCount": rows[name],
                    "columnCount": len(table.columns.split()),
                },
                "datasetUsageStatistics": {"uniqueUserCount": users, "totalSqlQueries": users * 17},
            }
            for aspect, value in values.items():
                raw = aspects.dumps({"timestampMillis": millis} | value)
                yield {
                    "entityType": "dataset",
                    "entityUrn": urn.dataset("mysql", f"shop.{name}"),
                    "changeType": "UPSERT",
                    "aspectName": aspect,
                    "aspect": {"value": raw, "contentType": "application/json"},
                    "created": aspects.audit_stamp(millis, shop.INGESTION),
                }
