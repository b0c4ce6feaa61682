"""Timeseries values: what a write does, and how a read loses them."""

import pytest
import requests

from tests.services.gms.calls import DATASET, OTHER, action, proposal, send

USAGE = "datasetUsageStatistics"
OLD, NEW = 2**31, 2**31 + 1


def scroll(gms, **query):
    return requests.get(f"{gms.url}/openapi/v2/timeseries/dataset/{USAGE}", query)


def scroll_to_the_end(gms, count):
    page = scroll(gms, count=count).json()
    found = page["results"]
    while "scrollId" in page:
        page = scroll(gms, count=count, scrollId=page["scrollId"]).json()
        found += page["results"]
    return found


def test_a_write_makes_the_entity_and_a_resend_removes_no_field(gms):
    for fields in {"uniqueUserCount": 1, "totalSqlQueries": 1}, {"totalSqlQueries": 2}:
        send(gms, proposal(DATASET, USAGE, {"timestampMillis": 1, **fields}))
    merged = {"timestampMillis": 1, "uniqueUserCount": 1, "totalSqlQueries": 2}
    assert gms.timeseries(DATASET, USAGE) == [merged]
    assert (DATASET, "datasetKey") in gms.stored


@pytest.mark.parametrize("value", [{}, {"timestampMillis": 1, "totalSqlQueries": "many"}])
def test_an_invalid_value_is_lost_under_alternate_validation(gms, value):
    assert send(gms, proposal(DATASET, USAGE, value)).ok
    assert (gms.all_timeseries, len(gms.skipped)) == ({}, 1)
    gms.alternate_validation = False
    assert send(gms, proposal(DATASET, USAGE, value)).status_code == 422


def test_an_accepted_value_may_wait_to_be_indexed(gms):
    gms.index.hold()
    assert send(gms, proposal(DATASET, USAGE, {"timestampMillis": OLD})).ok
    assert scroll_to_the_end(gms, 10) == []
    gms.index.release()
    assert [found["urn"] for found in scroll_to_the_end(gms, 10)] == [DATASET]


def test_a_page_that_ends_inside_a_tie_loses_the_rest(gms):
    for number in range(3):
        for stamp in OLD, NEW:
            gms.put(DATASET.replace("orders", f"t{number}"), USAGE, {"timestampMillis": stamp})
    assert [found["timestampMillis"] for found in scroll_to_the_end(gms, 2)] == [NEW, NEW, OLD, OLD]
    assert len(scroll_to_the_end(gms, 3)) == 6
    assert len(scroll(gms, startTimeMillis=OLD, endTimeMillis=OLD).json()["results"]) == 3


def test_only_the_scroll_shows_helper_rows(gms):
    count = {"fieldPath": "id", "count": 1}
    value = {"timestampMillis": OLD, "fieldCounts": [count]}
    gms.put(DATASET, USAGE, value)
    events = [found["event"] for found in scroll_to_the_end(gms, 10)]
    assert sorted(events, key=len) == [{"fieldCounts": count}, value]
    body = {"urn": DATASET, "entity": "dataset", "aspect": USAGE}
    assert (
        len(action(gms, "getTimeseriesAspectValues", "aspects", **body).json()["value"]["values"])
        == 1
    )


def test_too_large_a_count_looks_like_the_end(gms):
    counts = [{"fieldPath": str(n), "count": 1} for n in range(10_000)]
    gms.put(DATASET, USAGE, {"timestampMillis": OLD, "fieldCounts": counts})
    pages = (scroll(gms, count=count).json() for count in (10_000, 10_001))
    assert [(len(p["results"]), "scrollId" in p) for p in pages] == [(10_000, True), (5_000, False)]


def test_one_forbidden_entity_fails_its_page(gms):
    gms.put(DATASET, USAGE, {"timestampMillis": NEW})
    gms.put(OTHER, USAGE, {"timestampMillis": OLD})
    gms.privileges.deny("read timeseries", on=OTHER)
    assert [scroll(gms, count=count).status_code for count in (1, 2)] == [200, 403]


def test_a_time_that_fits_32_bits_fails_its_page(gms):
    for stamp in OLD - 1, OLD:
        gms.put(DATASET, USAGE, {"timestampMillis": stamp})
    assert [scroll(gms, count=count).status_code for count in (1, 2)] == [200, 500]
