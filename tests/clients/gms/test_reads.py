import pytest

from metadata_assets.clients.gms import reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.core.errors import PermanentError, TransientError
from tests.services.gms import everything
from tests.services.topics import dataset, profile

TAGS = [f"urn:li:tag:t{number:02}" for number in range(30)]


@pytest.fixture
def http(gms):
    for urn in TAGS:
        gms.put(urn, "tagProperties", {"name": urn})
    with Http(ServerConfig(server=gms.url, retry_max_times=0).http_endpoint()) as http:
        yield http


def listed(pages):
    return [urn for page in pages for urn in page]


@pytest.mark.parametrize("size", [2, 7, 29, 30, 31])
def test_each_urn_is_listed_once(http, size):
    assert listed(reads.urn_pages(http, "tag", size)) == TAGS


@pytest.mark.parametrize("deleted", [slice(0, 1), slice(0, 8), slice(5, 9), slice(0, 9)])
def test_deletions_during_a_listing_hide_no_other_urn(gms, http, deleted):
    pages = reads.urn_pages(http, "tag", 5)
    found = next(pages) + next(pages)
    for urn in TAGS[deleted]:
        gms.remove(urn)
    assert set(found + listed(pages)) == set(TAGS)


def test_insertions_during_a_listing_hide_no_other_urn(gms, http):
    pages = reads.urn_pages(http, "tag", 5)
    found = next(pages)
    for number in range(12):
        gms.put(f"urn:li:tag:a{number}", "status", {"removed": False})
    assert set(found + listed(pages)) >= set(TAGS)


def test_a_type_that_the_server_lacks_has_no_urns(http):
    assert listed(reads.urn_pages(http, "spaceship")) == []


def test_an_outage_is_not_an_empty_listing(gms, http):
    gms.faults.fail(500, times=None, when=everything)
    with pytest.raises(TransientError):
        listed(reads.urn_pages(http, "tag"))


def test_current_gives_only_what_was_asked_for_and_is_stored(gms, http):
    value = {"name": "é表\ud800", "big": 2**70}
    gms.put(dataset(1), "datasetProperties", value, {"runId": "first"})
    gms.faults.unknown_aspects = {"forms"}
    keys = [(dataset(1), "datasetProperties"), (dataset(2), "status"), (TAGS[0], "forms")]
    (record,) = reads.current(http, [*keys, ("not a urn", "status"), ("urn:li:ship:a", "status")])
    assert (record.key, record.json()) == (keys[0], value)
    assert b'"runId":"first"' in record.system_metadata


def test_entities_leaves_out_timeseries_values(gms, http):
    gms.put(dataset(1), "status", {"removed": True})
    gms.put(dataset(1), "datasetProfile", profile(1))
    found = reads.entities(http, [dataset(1), TAGS[0]])
    assert [record.key for record in found] == [(dataset(1), "status"), (TAGS[0], "tagProperties")]


def test_timeseries_values_are_paged_even_where_many_share_a_time(gms, http, monkeypatch):
    monkeypatch.setattr(reads, "VALUES_PER_READ", 4)
    times = [1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7]
    values = [{"timestampMillis": time, "messageId": f"é{n}"} for n, time in enumerate(times)]
    for value in values:
        gms.put(dataset(1), "operation", value)
    key = dataset(1), "operation"
    assert [record.json() for record in reads.timeseries(http, key)] == values[::-1]
    assert [record.json() for record in reads.timeseries(http, key, 4, 5)] == values[10:7:-1]


def test_a_server_without_the_batch_api_is_named(gms, http):
    gms.faults.fail(404, when=everything)
    with pytest.raises(PermanentError, match=r"0\.15 or later"):
        reads.current(http, [(TAGS[0], "status")])
