"""Database and topic to the Kafka sink: as the official client reads it, and under faults."""

import base64
import json
import subprocess
import threading

import pytest
from fastavro.schema import to_parsing_canonical_form

from metadata_assets.clients.kafka import schemas
from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.sinks.base import SinkContext
from metadata_assets.sinks.kafka import SINK, KafkaConfig
from metadata_assets.sources.datahub import topic
from metadata_assets.sources.datahub.config import DataHubConfig
from tests.services.topics import STAMP, aspect_table, change_log, dataset, profile, until
from tests.support.pipeline import COMMAND, cli, deliver, letters, write_recipe

DECODE = """
import base64, json, sys
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.emitter.serialization_helper import pre_json_transform
from datahub.metadata.schema_classes import MetadataChangeProposalClass

read = AvroDeserializer(SchemaRegistryClient({"url": sys.argv[1]}), return_record_name=True)
for line in sys.stdin:
    proposal = MetadataChangeProposalClass.from_obj(read(base64.b64decode(line), None), True)
    assert proposal.validate()
    wrapper = MetadataChangeProposalWrapper.try_from_mcpc(proposal)
    value = pre_json_transform(wrapper.aspect.to_obj())
    system = wrapper.systemMetadata and wrapper.systemMetadata.to_obj()
    print(json.dumps([wrapper.entityUrn, wrapper.aspectName, value, system]))
"""
SCHEMAS = """
from datahub.metadata.schemas import _load_schema as load
print("[", load("MetadataChangeProposal"), ",", load("MetadataChangeLog"), "]")
"""
PARTITION = {"partitionSpec": {"type": "FULL_TABLE", "partition": "FULL_TABLE_SNAPSHOT"}}


@pytest.fixture
def whole(tmp_path, mysql, log, inbox):
    """Fills a database and a topic. Gives a recipe, and the values that the target must get."""

    def whole(count, **sink):
        properties = {"customProperties": {"note": 'é表😀 \\ " \0'}, "tags": []}
        rows = [
            (dataset(n), "datasetProperties", properties | {"name": str(n)}) for n in range(count)
        ]
        values = [profile(n) | PARTITION | {"sizeInBytes": 2**62 + 1} for n in range(count)]
        log.add(*(change_log(n, value=value) for n, value in enumerate(values)))
        copy = log.source(
            database_connection=aspect_table(mysql.create_database(), rows),
            commit_state_interval=20,
        )
        expected = {(urn, aspect): value for urn, aspect, value in rows}
        expected |= {(dataset(n), "datasetProfile"): value for n, value in enumerate(values)}
        return write_recipe(tmp_path, copy, inbox.sink(**sink)), expected

    return whole


def test_the_official_classes_decode_every_message_to_the_sources_value(
    whole, inbox, gms, official
):
    served = json.loads(official.run_python(SCHEMAS))
    ours = [schemas.proposal(), schemas.change_logs()[0]]
    assert list(map(to_parsing_canonical_form, served)) == list(
        map(to_parsing_canonical_form, ours)
    )
    gms.registry.schemas |= {16: json.dumps(served[0]), 19: json.dumps(served[1])}
    recipe, expected = whole(100)
    assert cli("run", recipe).returncode == 0
    messages = inbox.messages()
    assert {message.partition() for message in messages} == {0, 1, 2}
    lines = "\n".join(base64.b64encode(message.value()).decode() for message in messages)
    output = official.run_python(DECODE, gms.registry.url, input=lines)
    decoded = [json.loads(line) for line in output.splitlines()]
    about_the_run = [it for it in decoded if it[0].startswith("urn:li:dataHub")]
    decoded = [it for it in decoded if it not in about_the_run]
    assert (len(decoded), len(about_the_run)) == (200, 3)
    assert {(urn, aspect): value for urn, aspect, value, _ in decoded} == expected
    for _, aspect, _, system in decoded:
        if aspect == "datasetProperties":
            assert (system["runId"], system["aspectCreated"]) == ("first", STAMP)


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_kill_in_either_stream_loses_nothing(whole, inbox):
    recipe, expected = whole(300, max_records_per_second=100)
    for delivered in (150, 450):
        with subprocess.Popen([*COMMAND, "run", recipe], stderr=subprocess.DEVNULL) as run:
            until(lambda delivered=delivered: len(inbox.values()) >= delivered)
            run.kill()
        assert len(inbox.values()) < len(expected)
    assert deliver(recipe)["outcome"] == "succeeded"
    assert inbox.values() == expected


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_broker_that_crashes_in_the_middle_loses_and_repeats_nothing(whole, inbox, kafka):
    def crash():
        until(lambda: len(inbox.values()) > 400)
        kafka.kill()
        sent_before.append(not finished.is_set())
        kafka.start()

    recipe, expected = whole(400, max_records_per_second=150)
    sent_before, finished, saboteur = [], threading.Event(), threading.Thread(target=crash)
    saboteur.start()
    report = deliver(recipe)
    finished.set()
    saboteur.join()
    assert (sent_before, report["outcome"], letters(recipe)) == ([True], "succeeded", [])
    assert inbox.values() == expected
    assert len(inbox.messages()) == len(expected)


def test_a_reader_outlasts_a_restart_but_not_its_timeout(log, kafka):
    def reading(timeout):
        # With so little fetched ahead, the rest has to come from the restarted broker.
        frugal = {"queued.min.messages": 1, "max.partition.fetch.bytes": 1}
        settings = {"consumer_config": frugal, "client_timeout_seconds": timeout}
        block = log.source(kafka_connection=log.connection | settings)["config"]
        with topic.open_logs(DataHubConfig.model_validate(block), "copy") as logs:
            for page, _ in logs.timeseries.pages({0: 0}, {0: 20}, 1):
                yield from (message.offset() for message in page)

    producer = log.producer()
    for number in range(20):
        log.add(change_log(number), producer=producer, partition=0)
    patient, impatient = reading(60), reading(2)
    assert (next(patient), next(impatient)) == (0, 0)
    kafka.stop()
    with pytest.raises(TransientError, match="sent nothing"):
        list(impatient)
    kafka.start()
    assert list(patient) == list(range(1, 20))


def test_an_outage_stops_the_write_and_skips_the_deletion_behind_it(inbox, kafka, gms):
    def opened(settings, **more):
        connection = inbox.connection | {"producer_config": settings}
        block = inbox.sink(connection=connection, rest_fallback={"server": gms.url}, **more)
        report = Report()
        reports.append(report)
        return SINK.open(KafkaConfig.model_validate(block["config"]), SinkContext("run", report))

    reports = []
    records = [Proposal.of(dataset(n), "status", {"removed": False}) for n in range(3)]
    records.append(Proposal(dataset(0), "datasetKey", change_type="DELETE"))
    brief = {"client.id": "brief", "message.timeout.ms": 500}
    with (
        opened(brief) as timing_out,
        opened({"queue.buffering.max.messages": 2}, max_queue_full_block_seconds=0.3) as filling,
    ):
        kafka.stop()
        with pytest.raises(TransientError, match="did not take our writes"):
            timing_out.write(records, sync=False)
        with pytest.raises(TransientError, match="max_queue_full_block_seconds"):
            filling.write(records, sync=False)
        kafka.start()
        filling.write(records[2:3], sync=False)
    assert list(inbox.values()) == [records[2].key], "a write that failed was left in the queue"
    assert not gms.writes
    for report in reports:
        assert report.sink["kafka_undelivered"] == 3
        assert "DELETE of datasetKey" in report.warnings[0]
