"""The change log, as the stand-in and the test aspect table publish it."""

import json
from datetime import timedelta

import pytest

from tests.services.gms import ChangeLog
from tests.services.gms.calls import DATASET, OTHER, proposal, send
from tests.services.topics import Topic
from tests.support.table import START

ONE, TWO = {"name": "one"}, {"name": "two"}
ASPECT = "datasetProperties"
KEY = {"platform": "urn:li:dataPlatform:mysql", "name": "shop.orders", "origin": "PROD"}
STORY = {
    False: [
        ("UPSERT", ASPECT, ONE, None),
        ("UPSERT", ASPECT, TWO, ONE),
        ("UPSERT", ASPECT, ONE, ONE),
        ("DELETE", ASPECT, None, ONE),
        ("UPSERT", "status", {}, None),
        ("DELETE", "datasetKey", None, KEY),
    ],
    True: [
        ("UPSERT", ASPECT, ONE, None),
        ("UPSERT", ASPECT, TWO, ONE),
        ("UPSERT", ASPECT, ONE, TWO),
        ("DELETE", ASPECT, ONE, None),
        ("UPSERT", "status", {}, None),
        ("DELETE", "status", {}, None),
        ("DELETE", "datasetKey", KEY, None),
    ],
}


@pytest.fixture
def topic(kafka, gms):
    return Topic(kafka, gms.registry)


def published(topic):
    def value(generic):
        return generic and json.loads(generic["value"])

    return [
        (m["changeType"], m["aspectName"], value(m["aspect"]), value(m["previousAspectValue"]))
        for m in topic.proposals()
    ]


@pytest.mark.parametrize("cdc", [False, True])
@pytest.mark.parametrize("publisher", ["server", "table"])
def test_writes_rollbacks_and_deletions(gms, table, topic, publisher, cdc):
    table.log = gms.publish_changes(topic, cdc=cdc)
    source, write, delete = {
        "server": (gms, gms.put, gms.remove),
        "table": (table, table.write, table.delete),
    }[publisher]
    write(DATASET, ASPECT, ONE)
    write(DATASET, ASPECT, TWO)
    source.roll_back(DATASET, ASPECT)
    source.roll_back(DATASET, ASPECT)
    write(DATASET, "status", {})
    delete(DATASET)
    assert published(topic) == STORY[cdc]
    assert {(m.key(), m.value()[4]) for m in topic.messages()} == {(DATASET.encode(), 18)}


def test_an_unchanged_value_is_announced_only_if_it_is_lineage(gms, topic):
    both = proposal(DATASET), proposal(DATASET, "upstreamLineage", {"upstreams": []})
    send(gms, *both)
    gms.publish_changes(topic)
    send(gms, *both)
    assert [message[:2] for message in published(topic)] == [("RESTATE", "upstreamLineage")]


def test_messages_can_be_lost_reordered_and_restated(table, topic):
    table.log = log = ChangeLog(topic)
    with log.losing():
        table.write(OTHER, ASPECT, ONE)
        table.delete(OTHER)
    with log.reordering():
        table.write(DATASET, ASPECT, ONE)
        table.write(DATASET, ASPECT, TWO)
    table.restore_indexes()
    assert len(log.lost) == 2
    assert published(topic) == [
        ("UPSERT", ASPECT, TWO, ONE),
        ("UPSERT", ASPECT, ONE, None),
        ("RESTATE", ASPECT, TWO, None),
    ]


def test_a_row_that_is_rolled_back_has_its_old_stamp(table):
    table.write(DATASET, ASPECT, ONE, at=START)
    table.write(DATASET, ASPECT, TWO, at=START + timedelta(days=1))
    table.roll_back(DATASET, ASPECT)
    assert table.current == {(DATASET, ASPECT): ONE}
    assert table.execute("SELECT createdon FROM metadata_aspect_v2") == [(f"{START}.000000",)]
