"""Change logs to put on a topic, and ways to read a topic back."""

import json
import time
from datetime import timedelta

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from tests.services.kafka import MAX_MESSAGE_BYTES
from tests.support.table import START, AspectTable

STAMP = {"time": 1_700_000_000_000, "actor": "urn:li:corpuser:loader"}


def dataset(number):
    return f"urn:li:dataset:(urn:li:dataPlatform:hive,db.table_{number},PROD)"


def profile(number):
    return {"timestampMillis": 1_700_000_000_000 + number, "rowCount": number}


def change_log(number=0, *, urn=None, value=None, **fields):
    """A profile of dataset `number`, unless the arguments say otherwise."""
    raw = value if isinstance(value, bytes) else json.dumps(value or profile(number)).encode()
    return {
        "entityType": "dataset",
        "entityUrn": urn or dataset(number),
        "changeType": "UPSERT",
        "aspectName": "datasetProfile",
        "aspect": {"value": raw, "contentType": "application/json"},
        "created": STAMP,
    } | fields


def last_step(recipe, window=None):
    """Runs a recipe. Gives its last step's report, with the asset checks that it failed."""
    with opened(recipe) as run:
        *_, report = Run.copy(run, window).execute_all().steps.values()
    return report.to_json() | {
        "failed_checks": {name: it.message for name, it in report.failed_checks.items()}
    }


def until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


def aspect_table(database, rows):
    """A source that holds these (urn, aspect, value), written an hour apart from 2024 on."""
    system = {"runId": "first", "lastObserved": 5, "aspectCreated": STAMP}
    AspectTable(database).insert(
        (urn, aspect, json.dumps(value, ensure_ascii=False), START + timedelta(hours=n), system)
        for n, (urn, aspect, value) in enumerate(rows)
    )
    return database.connection


class Topic:
    """A new topic on the broker, whose "mcl" or "mcp" messages the registry knows."""

    def __init__(self, kafka, registry, kind="mcl", partitions=1, config=None):
        self.kafka, self.registry, self.partitions = kafka, registry, partitions
        self.name = kafka.create_topic(partitions=partitions, config=config)
        registry.add_topic(self.name, kind)

    @property
    def connection(self):
        return {"bootstrap": self.kafka.bootstrap, "schema_registry_url": self.registry.url}

    def source(self, **config):
        block = {"kafka_connection": self.connection, "kafka_topic_name": self.name}
        return {"type": "datahub", "config": block | config}

    def sink(self, **config):
        block = {
            "connection": self.connection,
            "topic_routes": {"MetadataChangeProposal": self.name},
        }
        return {"type": "datahub-kafka", "config": block | config}

    def producer(self, **settings):
        ours = {"bootstrap.servers": self.kafka.bootstrap, "message.max.bytes": MAX_MESSAGE_BYTES}
        return Producer(ours | {"log_level": 0} | settings)

    def add(self, *logs, producer=None, **place):
        """Change logs, or raw values. `place` may hold `partition`, `timestamp` and `key`."""
        producer = self.producer() if producer is None else producer
        for log in logs:
            if isinstance(log, dict):
                producer.produce(
                    self.name, self.registry.encode(log), **{"key": log["entityUrn"]} | place
                )
            else:
                producer.produce(self.name, log, **place)
        assert producer.flush(30) == 0

    def delete_before(self, offset, partition=0):
        admin, place = self.kafka.admin(), TopicPartition(self.name, partition, offset)
        for future in admin.delete_records([place]).values():
            future.result(30)

    def consumer(self, group="test"):
        settings = {"group.id": group, "enable.partition.eof": True, "enable.auto.commit": False}
        settings |= {"fetch.wait.max.ms": 10, "log_level": 0}
        return Consumer({"bootstrap.servers": self.kafka.bootstrap, **settings})

    def messages(self):
        consumer, found, unread = self.consumer(), [], set(range(self.partitions))
        consumer.assign([TopicPartition(self.name, n, OFFSET_BEGINNING) for n in unread])
        while unread:
            message = consumer.poll(30)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                unread.discard(message.partition())
            else:
                found.append(message)
        consumer.close()
        return found

    def proposals(self):
        return [self.registry.decode(message.value()) for message in self.messages()]

    def values(self):
        """What a target would end up with."""
        return {
            (found["entityUrn"], found["aspectName"]): json.loads(found["aspect"]["value"])
            for found in self.proposals()
        }
