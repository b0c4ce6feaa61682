import json
import threading

import pytest
from confluent_kafka import TopicPartition, murmur2

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.sinks.base import SinkContext
from metadata_assets.sinks.kafka import SINK, KafkaConfig
from metadata_assets.sinks.kafka.producer import settings
from tests.services.gms import MCP_TOPIC
from tests.services.topics import Topic, dataset, profile
from tests.support.pipeline import deliver, letters, source, write_recipe
from tests.support.table import definition

TARGET_GROUP = "generic-mce-consumer-job-client"


def described(number, text="a table"):
    return Proposal.of(dataset(number), "datasetProperties", {"description": text})


def opened(inbox, report, **config):
    return SINK.open(
        KafkaConfig.model_validate(inbox.sink(**config)["config"]), SinkContext("r", report)
    )


def write(inbox, records, sync=False, **config):
    """The reasons for what was refused, by the record's place, and the report."""
    report = Report()
    with opened(inbox, report, **config) as writer:
        refused = writer.write(records, sync=sync)
    places = {id(record): place for place, record in enumerate(records)}
    return {places[id(record)]: reason for record, reason in refused}, report


def consume(inbox, offset):
    consumer = inbox.consumer(TARGET_GROUP)
    consumer.commit(offsets=[TopicPartition(inbox.name, 0, offset)], asynchronous=False)
    consumer.close()


def test_messages_are_keyed_by_urn_and_placed_as_java_places_them(inbox):
    # Kafka's own test of its hash has -790332482 for this key.
    assert murmur2(b"foobar", 1000) == (-790332482 & 0x7FFFFFFF) % 1000
    refused, report = write(inbox, [described(number) for number in range(30)])
    messages = inbox.messages()
    assert (refused, report.sink["kafka_undelivered"], len(messages)) == ({}, 0, 30)
    for message in messages:
        assert message.key().decode() == inbox.registry.decode(message.value())["entityUrn"]
        assert message.partition() == murmur2(message.key(), 3)


@pytest.mark.usefixtures("no_ingestion_page")
def test_an_event_becomes_one_proposal_for_each_aspect(tmp_path, inbox):
    aspects = [
        {"com.linkedin.pegasus2avro.common.Status": {"removed": False}},
        {"com.linkedin.pegasus2avro.tag.TagProperties": {"name": "a"}},
    ]
    snapshot = {"urn": "urn:li:tag:a", "aspects": aspects}
    event = {
        "proposedSnapshot": {"com.linkedin.pegasus2avro.metadata.snapshot.TagSnapshot": snapshot}
    }
    (tmp_path / "mce.json").write_text(json.dumps([event]))
    deliver(write_recipe(tmp_path, source("file", path=str(tmp_path / "mce.json")), inbox.sink()))
    assert [found["aspectName"] for found in inbox.proposals()] == ["status", "tagProperties"]


def test_a_schema_is_registered_only_where_the_subject_is_missing(inbox, gms):
    write(inbox, [described(0)])
    assert {request.method for request in gms.requests} == {"GET"}
    gms.registry.use_plain()
    other = Topic(inbox.kafka, gms.registry, "mcp")
    gms.registry.use_plain()
    for _ in range(2):
        write(other, [described(1)])
    assert sum(request.method == "POST" for request in gms.requests) == 1
    assert other.values() == {described(1).key: described(1).json()}


def test_a_topic_that_the_registry_or_the_broker_lacks_points_at_topic_routes(inbox):
    with pytest.raises(PermanentError, match=rf"404 .* `topic_routes`.*{MCP_TOPIC}"):
        write(inbox, [], topic_routes={"MetadataChangeProposal": "misspelt"})
    inbox.registry.add_topic("absent", "mcp")
    with pytest.raises(PermanentError, match=r"no topic absent\. Check `topic_routes`"):
        write(inbox, [], topic_routes={"MetadataChangeProposal": "absent"})


def test_what_the_topic_cannot_carry_is_refused_without_a_fallback(inbox):
    records = [
        described(0),
        described(1, "x" * 6_000_000),
        Proposal(dataset(2), "status", change_type="DELETE"),
        Proposal(dataset(3), "status", b"{}", change_type="RESTATE"),
        Proposal(dataset(4), "datasetProfile", b"{}", change_type="CREATE"),
        Proposal("urn:li:dataset:plain", "status", b"{}"),
        Proposal(dataset(6), "status", b"{}", b'{"runId": 1}'),
        Proposal(dataset(7), "globalTags", b"[]", change_type="PATCH"),
    ]
    refused, _ = write(inbox, records)
    assert sorted(refused) == [1, 2, 3, 4, 5, 6]
    assert all("rest_fallback" in refused[place] for place in (1, 2, 3, 4))
    assert set(inbox.values()) == {records[0].key, records[7].key}


def test_the_fallback_takes_it_synchronously_and_after_a_flush(inbox, gms):
    gms.put(dataset(2), "status", {"removed": False})
    records = [
        described(0),
        described(1, "x" * 6_000_000),
        Proposal(dataset(2), "status", change_type="DELETE"),
        Proposal(dataset(3), "status", b'{"removed": true}', change_type="RESTATE"),
        Proposal.of(dataset(4), "datasetProfile", profile(4)),
    ]
    on_topic = []
    gms.faults.delay(lambda _: on_topic.extend(inbox.values()) or 0, times=1)
    refused, report = write(inbox, records, rest_fallback={"server": gms.url})
    assert (refused, report.sink["rest_fallback_records"]) == ({}, 3)
    assert on_topic == [records[0].key]
    assert set(inbox.values()) == {records[0].key, records[4].key}
    assert gms.aspects[records[1].key] == records[1].json()
    assert gms.aspects[records[3].key] == {"removed": True}
    assert records[2].key not in gms.aspects
    assert not any(request.is_async for request in gms.writes)
    assert "cannot tell how far the target has read" in report.warnings[0]


def test_the_fallback_never_holds_a_key_twice_in_one_request(inbox, gms, monkeypatch):
    monkeypatch.setenv("DATAHUB_KAFKA_SINK_MAX_MESSAGE_BYTES", "10000")
    records = [described(0, letter * 20_000) for letter in "ab"]
    write(inbox, records, rest_fallback={"server": gms.url})
    assert [len(request.proposals) for request in gms.writes] == [1, 1]
    assert gms.aspects[records[0].key] == records[1].json()


@pytest.mark.parametrize("limit", ["topic", "message", "queue"])
def test_a_lower_limit_costs_only_the_record_above_it(kafka, gms, limit, monkeypatch):
    settings = {"max.message.bytes": 20_000} if limit == "topic" else {}
    variable = {"message": ("MAX_MESSAGE_BYTES", "30050"), "queue": ("QUEUE_MAX_KBYTES", "20")}
    if limit in variable:
        monkeypatch.setenv(f"DATAHUB_KAFKA_SINK_{variable[limit][0]}", variable[limit][1])
    inbox = Topic(kafka, gms.registry, "mcp", config=settings)
    records = [described(0, "old"), described(1), described(2, "x" * 30_000), described(0, "new")]
    connection = inbox.connection | {"producer_config": {"compression.type": "none"}}
    refused, report = write(inbox, records, connection=connection)
    assert (list(refused), report.sink["kafka_undelivered"]) == ([2], 0)
    assert inbox.values() == {record.key: record.json() for record in (records[1], records[3])}


def test_definitions_take_the_fallback_or_go_by_kafka_with_a_warning(inbox, gms):
    records = [described(number) for number in range(250)]
    _, report = write(inbox, records, sync=True, rest_fallback={"server": gms.url})
    assert (len(gms.proposals), inbox.messages(), report.warnings) == (250, [], [])
    assert max(len(request.proposals) for request in gms.writes) == 100
    _, report = write(inbox, records, sync=True)
    assert len(inbox.messages()) == 250
    assert "rest_fallback" in report.warnings[0]


def test_a_deletion_waits_until_the_target_has_read_what_came_before(kafka, gms):
    inbox, order = Topic(kafka, gms.registry, "mcp"), []
    consume(inbox, 0)
    target = threading.Timer(0.5, lambda: order.append("consumed") or consume(inbox, 1))
    gms.faults.delay(lambda _: order.append("deleted") or 0)
    records = [described(0), Proposal(dataset(0), "datasetKey", change_type="DELETE"), described(1)]
    report = Report()
    with opened(inbox, report, rest_fallback={"server": gms.url}) as writer:
        target.start()
        writer.write(records, sync=False)
    assert (order, report.warnings) == (["consumed", "deleted"], [])
    assert report.sink["kafka_consumer_lag"] == 1

    impatient = inbox.connection | {"client_timeout_seconds": 1}
    _, report = write(inbox, records, connection=impatient, rest_fallback={"server": gms.url})
    assert "The target is behind" in report.warnings[0]


def test_the_variables_reach_the_producer(inbox, monkeypatch):
    monkeypatch.setenv("DATAHUB_KAFKA_SINK_LINGER_MS", "7")
    assert settings(KafkaConfig.model_validate(inbox.sink()["config"]))["linger.ms"] == 7
    write(inbox, [described(0)])
    consume(inbox, 0)
    monkeypatch.setenv("METADATA_CHANGE_PROPOSAL_KAFKA_CONSUMER_GROUP_ID", "has-read-nothing")
    assert "kafka_consumer_lag" not in write(inbox, [described(1)])[1].sink


def test_a_full_queue_slows_the_writer_and_loses_nothing(inbox, monkeypatch):
    monkeypatch.setenv("DATAHUB_KAFKA_SINK_QUEUE_MAX_MESSAGES", "10")
    _, report = write(inbox, [described(number) for number in range(100)])
    assert len(inbox.messages()) == 100
    assert report.sink["kafka_backpressure_engagements"] >= 9
    assert report.sink["kafka_backpressure_blocked_seconds"] > 0
    assert "kafka_consumer_lag" not in report.sink


@pytest.mark.parametrize("copied_before", [True, False])
@pytest.mark.usefixtures("no_ingestion_page")
def test_a_definition_that_the_fallback_forbids_waits_as_a_dead_letter(
    tmp_path, table, inbox, gms, copied_before
):
    sink = inbox.sink(rest_fallback={"server": gms.url, "retry_max_times": 0}, confirm=False)
    recipe = write_recipe(tmp_path, table.source(), sink)
    table.fill(1)
    if copied_before:
        deliver(recipe)
    table.write("urn:li:structuredProperty:tier", "propertyDefinition", definition("tier"))
    with gms.faults.fail(403, times=None, when=lambda request: request.is_write):
        assert deliver(recipe)["outcome"] == "incomplete"
    assert [letter["aspect"] for letter in letters(recipe)] == ["propertyDefinition"]
    assert (len(inbox.messages()), deliver(recipe)["outcome"]) == (1, "succeeded")
