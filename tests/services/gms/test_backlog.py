"""Asynchronous writes, from REST and from the broker."""

import json

import pytest
import requests
from confluent_kafka import TopicPartition

from tests.services.gms import GROUP, MCP_TOPIC
from tests.services.gms.calls import DATASET, INVALID, LIVE, TAG, delete, proposal, queue, send


def tags(count, bad=None):
    return [proposal(f"{TAG}{n}", value=INVALID if n == bad else LIVE) for n in range(count)]


def lag(gms, topic=MCP_TOPIC, **query):
    answer = requests.get(f"{gms.url}/openapi/operations/kafka/mcp/consumer/offsets", query)
    return answer.json()[GROUP][topic]["metrics"]["totalLag"]


@pytest.mark.parametrize(("bad", "stored"), [(0, 100), (400, 475), (599, 500)])
def test_one_invalid_proposal_fails_its_poll_from_its_chunk_on(gms, bad, stored):
    assert queue(gms, *tags(600, bad)).ok
    assert len(gms.aspects) == stored
    assert len(gms.backlog.failed) == (500 if bad < 500 else 100)


def test_a_poll_holds_the_proposals_of_other_requests(gms):
    gms.backlog.hold()
    queue(gms, proposal(DATASET))
    queue(gms, proposal(changeType="DELETE"))
    gms.backlog.release()
    assert (gms.stored, len(gms.backlog.failed)) == ({}, 2)


def test_other_servers_check_at_once_or_fail_one_at_a_time(gms):
    gms.backlog.poll_size = 1
    queue(gms, *tags(3, bad=1))
    assert (len(gms.aspects), len(gms.backlog.failed)) == (2, 1)
    gms.alternate_validation = False
    assert queue(gms, *tags(3, bad=1)).status_code == 422


def test_a_planted_invalid_record_is_found_when_it_is_stored(gms):
    gms.faults.invalidate(lambda found: found.urn == TAG, "no good")
    assert send(gms, proposal()).status_code == 422
    assert queue(gms, proposal()).ok
    assert [reason for _, reason in gms.backlog.failed] == ["no good"]


@pytest.mark.parametrize(
    "late", [proposal(DATASET), proposal(DATASET, "datasetProfile", {"timestampMillis": 1})]
)
def test_a_waiting_write_revives_a_deleted_entity(gms, late):
    send(gms, proposal(DATASET))
    gms.backlog.hold()
    queue(gms, late)
    delete(gms, DATASET)
    assert gms.entities == set()
    gms.backlog.release()
    assert gms.entities == {DATASET}


def test_the_lag_is_old_unless_the_cache_is_skipped(gms):
    gms.backlog.hold()
    assert lag(gms) == 0
    queue(gms, *tags(3))
    assert (lag(gms), lag(gms, skipCache=True)) == (0, 3)
    gms.backlog.release()
    assert (lag(gms), lag(gms, skipCache=True)) == (3, 0)
    url = f"{gms.url}/openapi/operations/messaging/mcp/consumer/lag?detailed=true"
    found = requests.get(url).json()["consumerGroups"][GROUP][MCP_TOPIC]
    assert found["partitions"] == {"0": {"offset": 3, "lag": 0}}
    gms.privileges.revoke("MANAGE_SYSTEM_OPERATIONS")
    assert requests.get(url).status_code == 403


def produce(inbox, *proposals):
    for item in proposals:
        aspect = item["aspect"] | {"value": item["aspect"]["value"].encode()}
        inbox.add(inbox.registry.encode(item | {"aspect": aspect}, "mcp"), partition=0)


def committed(inbox):
    consumer = inbox.consumer(GROUP)
    found = consumer.committed([TopicPartition(inbox.name, n) for n in range(3)], 30)
    consumer.close()
    return [partition.offset for partition in found]


def test_the_broker_feeds_the_backlog_and_offsets_follow_consumption(gms, inbox):
    gms.privileges.only()
    gms.privileges.grant("MANAGE_SYSTEM_OPERATIONS")
    gms.backlog.hold()
    produce(inbox, *tags(2, bad=1))
    consumer = gms.consume(inbox)
    with pytest.raises(TimeoutError):
        consumer.wait(0.5)
    assert (committed(inbox), lag(gms, inbox.name, skipCache=True)) == ([0, 0, 0], 2)
    gms.backlog.release()
    consumer.wait()
    assert (committed(inbox), gms.stored, len(gms.backlog.failed)) == ([2, 0, 0], {}, 2)

    gms.stop_consuming()
    value = {"name": "é 漢"}
    text = json.dumps(value, ensure_ascii=False)
    produce(inbox, proposal(TAG, "tagProperties", text, systemMetadata={"runId": "r"}))
    gms.consume(inbox).wait()
    assert (gms.aspects, len(gms.backlog.failed)) == ({(TAG, "tagProperties"): value}, 2)
    assert gms.system_metadata(TAG, "tagProperties")["runId"] == "r"
