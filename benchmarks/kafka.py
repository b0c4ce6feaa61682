"""Database to Kafka, and Kafka to REST: whole processes, ours and the official client's.

Each client gets the same recipe, and the official one only the first records. Ours then copies
those too, to show whether memory grows with the size of a copy.
"""

import json
import random
from functools import partial

from benchmarks import data
from benchmarks.copy import MYSQL_FLAGS
from benchmarks.counting_server import counting_server
from benchmarks.measure import (
    compare,
    expect,
    fresh_run,
    official,
    on_fewer_records,
    ours,
    size_argument,
)
from metadata_assets.clients.kafka import schemas
from metadata_assets.clients.kafka.cluster import Cluster
from metadata_assets.clients.kafka.config import ConsumerConnection
from metadata_assets.clients.kafka.messages import message_encoder
from metadata_assets.clients.kafka.registry import RegisteredSchema
from tests.services.gms import GMS
from tests.services.kafka import kafka_broker
from tests.services.mysql import mysql_server
from tests.services.topics import STAMP, Topic, change_log
from tests.support.pipeline import rest

_PARTITIONS = 3


def database_to_kafka(kafka, registry, mysql, client, count):
    source = data.load_table(mysql.create_database(), count).source()
    inbox = Topic(kafka, registry, "mcp", _PARTITIONS)
    measured = fresh_run(client, source, inbox.sink())
    with Cluster(ConsumerConnection.model_validate(inbox.connection)) as cluster:
        extents = cluster.extents(inbox.name, range(_PARTITIONS))
    expect(count, sum(extent.high for extent in extents.values()))
    kafka.delete_topic(inbox.name)
    return measured


def kafka_to_rest(kafka, registry, client, count):
    log = Topic(kafka, registry, "mcl", _PARTITIONS)
    number = registry.add_topic(log.name, "mcl")
    encode = message_encoder(RegisteredSchema(number, schemas.change_logs()[0]))
    producer = log.producer(**{"compression.type": "snappy"})
    for number in range(count):
        change = _timeseries_change(number)
        producer.produce(log.name, encode(change), change["entityUrn"])
        if number % 10_000 == 0:
            producer.flush()
    producer.flush()
    with counting_server() as server:
        measured = fresh_run(client, log.source(), rest(server))
        expect(count, server.take()["proposals"])
    return measured


def _timeseries_change(number):
    """Operations, usage and profiles of up to twelve columns, in turn: 470 bytes on average."""
    rng, millis = random.Random(number), STAMP["time"] + number
    users = [{"user": f"urn:li:corpuser:analyst{n}", "count": n} for n in range(rng.randint(1, 8))]
    columns = [
        {"fieldPath": f"column_{n}", "uniqueCount": rng.randrange(10**6), "nullCount": n}
        | {"min": "0", "max": str(rng.randrange(10**9)), "sampleValues": ["alpha", "beta"]}
        for n in range(rng.randint(4, 12))
    ]
    aspect, value = [
        ("operation", {"operationType": "INSERT", "lastUpdatedTimestamp": millis}),
        ("datasetUsageStatistics", {"uniqueUserCount": len(users), "userCounts": users}),
        ("datasetProfile", {"rowCount": number, "fieldProfiles": columns}),
    ][number % 3]
    raw = json.dumps({"timestampMillis": millis} | value, separators=(",", ":")).encode()
    system = {"lastObserved": millis, "runId": "nightly"}
    return change_log(number % 5000, value=raw, aspectName=aspect, systemMetadata=system)


def _report(work, count, few, copy):
    we = copy(ours, count)
    compare(work, count, we, on_fewer_records(partial(copy, official), count, few))
    print(f"  ours with {few:,} records: {copy(ours, few)}", flush=True)


def main(size):
    with kafka_broker() as kafka, GMS(log_requests=False) as gms:
        with mysql_server(*MYSQL_FLAGS) as mysql:
            copy = partial(database_to_kafka, kafka, gms.registry, mysql)
            _report("MySQL to Kafka", size, size // 10, copy)
        copy = partial(kafka_to_rest, kafka, gms.registry)
        _report("Kafka to REST", size // 10, size // 40, copy)


if __name__ == "__main__":
    main(size_argument(1_000_000))
