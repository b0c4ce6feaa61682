"""Database to Kafka, and Kafka to REST: whole processes, ours and the official client's.

Each client gets the same recipe. Ours then copies `_MEMORY_FACTOR` times fewer records, to show
whether memory grows with the size of a copy.
"""

import json
import random
from functools import partial

from benchmarks import data
from benchmarks.counting_server import counting_server
from benchmarks.measure import compare, expect, fresh_run, official, ours, size_argument
from metadata_assets.clients.kafka import avro, schemas
from metadata_assets.clients.kafka.cluster import Cluster
from metadata_assets.clients.kafka.config import ConsumerConnection
from tests.pipeline import rest
from tests.services.gms import GMS
from tests.services.kafka import kafka_broker
from tests.services.mysql import mysql_server
from tests.services.topics import STAMP, Topic, change_log

_PARTITIONS = 3
_MEMORY_FACTOR = 4


def database_to_kafka(kafka, registry, mysql, count, clients):
    source = data.load_table(mysql.create_database(), count).source()
    for client in clients:
        inbox = Topic(kafka, registry, "mcp", _PARTITIONS)
        measured = fresh_run(client, source, inbox.sink())
        with Cluster(ConsumerConnection.model_validate(inbox.connection)) as cluster:
            extents = cluster.extents(inbox.name, range(_PARTITIONS))
        expect(count, sum(extent.high for extent in extents.values()))
        kafka.delete_topic(inbox.name)
        yield measured


def kafka_to_rest(kafka, registry, count, clients):
    log = Topic(kafka, registry, "mcl", _PARTITIONS)
    header = b"\0" + registry.add_topic(log.name, "mcl").to_bytes(4)
    write = avro.writer(schemas.change_logs()[0])
    producer = log.producer(**{"compression.type": "snappy"})
    for number in range(count):
        change = _timeseries_change(number)
        producer.produce(log.name, header + write(change), change["entityUrn"])
        if number % 10_000 == 0:
            producer.flush()
    producer.flush()
    with counting_server() as server:
        for client in clients:
            measured = fresh_run(client, log.source(), rest(server))
            expect(count, server.take()["proposals"])
            yield measured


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


def _report(work, count, copy):
    we, they = copy(count, [ours, official])
    compare(work, count, we, they)
    (smaller,) = copy(count // _MEMORY_FACTOR, [ours])
    print(f"  ours with {count // _MEMORY_FACTOR:,} records: {smaller}", flush=True)


def main(size):
    with kafka_broker() as kafka, GMS(log_requests=False) as gms:
        with mysql_server() as mysql:
            copy = partial(database_to_kafka, kafka, gms.registry, mysql)
            _report("MySQL to Kafka", size, copy)
        _report("Kafka to REST", size, partial(kafka_to_rest, kafka, gms.registry))


if __name__ == "__main__":
    main(size_argument(100_000))
