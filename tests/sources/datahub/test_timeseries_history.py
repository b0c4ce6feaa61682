"""Reading all timeseries values through the source's API."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metadata_assets.clients.gms import reads
from metadata_assets.core.errors import TransientError
from metadata_assets.engine.delivery.outbox import SAVE_EVERY_SECONDS
from metadata_assets.recipe.loader import load
from tests.services.gms import GMS
from tests.support.mirror import dataset_key
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.scans import new_scan
from tests.support.table import dataset

pytestmark = pytest.mark.slow

USAGE, DAY, FIRST = "datasetUsageStatistics", 86_400_000, 1_600_000_000_000


def usage(millis, users=0, **fields):
    counts = [{"user": f"urn:li:corpuser:{n}", "count": 1} for n in range(users)]
    return {"timestampMillis": millis, "userCounts": counts, **fields}


def add(origin, number, value, aspect=USAGE):
    origin.put(dataset(number), "datasetKey", dataset_key(dataset(number)))
    origin.put(dataset(number), aspect, value)


def values_of(server):
    return {key: sorted(values, key=str) for key, values in server.all_timeseries.items()}


@pytest.fixture
def origin(monkeypatch):
    monkeypatch.setattr(reads, "VALUES_PER_READ", 5)
    with GMS() as server:
        yield server


@pytest.fixture
def recipe(tmp_path, origin, gms):
    def recipe(**config):
        return write_recipe(
            tmp_path,
            source("datahub", timeseries_history=True, **config),
            rest(gms, retry_max_times=0, max_per_batch=2, max_threads=1),
            datahub_api={"server": origin.url, "retry_max_times": 0},
            verification={"wait_seconds": 0},
        )

    return recipe


def test_each_value_is_read_once_and_oldest_first(recipe, origin):
    pipeline = load(recipe())
    [stream], config = pipeline.streams, pipeline.recipe.source.config
    values = st.tuples(st.integers(0, 6), st.integers(0, 5), st.integers(0, 2))

    @settings(max_examples=12)
    @given(st.lists(values, min_size=8, max_size=30))
    def check(drawn):
        origin.index.documents.clear()
        for serial, (number, day, users) in enumerate(drawn):
            add(origin, number, usage(FIRST + day * DAY, users, messageId=f"é{serial}"))
        batches = stream.read(config, new_scan(datahub_api=pipeline.datahub_api))
        read = [(record.urn, record.json()) for batch in batches for record in batch.records]
        assert sorted(value["messageId"] for _, value in read) == sorted(
            f"é{n}" for n in range(len(drawn))
        )
        for urn in {urn for urn, _ in read}:
            times = [value["timestampMillis"] for name, value in read if name == urn]
            assert times == sorted(times)

    check()


def test_values_that_share_a_time_and_have_no_message_id_all_arrive(recipe, origin, gms):
    for number, day in itertools.product(range(7), range(3)):
        add(origin, number, usage(FIRST + day * DAY, users=2))
    for serial in range(7):
        add(origin, 0, usage(FIRST - DAY, messageId=str(serial)))
    assert deliver(recipe())["outcome"] == "succeeded"
    assert values_of(gms) == values_of(origin)
    assert invoke("verify", recipe()).returncode == 0


def test_answers_are_bounded_in_bytes(recipe, origin, gms, monkeypatch):
    monkeypatch.setattr("metadata_assets.clients.gms.timeseries._BYTES", 2500)
    for number, day in itertools.product(range(3), range(2)):
        add(origin, number, usage(FIRST + day * DAY, topSqlQueries=["x" * 1000]))
    deliver(recipe())
    assert values_of(gms) == values_of(origin)


@pytest.mark.parametrize("per_day", [1, 8], ids=["by time", "by entity"])
def test_an_interrupted_read_goes_on(recipe, origin, gms, per_day):
    for number, day in itertools.product(range(per_day), range(40 // per_day)):
        add(origin, number, usage(FIRST + day * DAY))
    late = lambda request: request.proposals and len(gms.proposals) >= 25  # noqa: E731
    # A checkpoint passes only the values that the run has seen indexed, and it looks at intervals.
    gms.faults.delay(4 * SAVE_EVERY_SECONDS, times=1, when=late)
    with gms.faults.fail(503, times=None, when=late), pytest.raises(TransientError):
        deliver(recipe())
    gms.requests.clear()
    deliver(recipe())
    assert values_of(gms) == values_of(origin)
    assert len(gms.proposals) <= 25


@pytest.mark.parametrize("has_documents", [False, True])
def test_an_aspect_that_the_source_lacks_is_passed_over(recipe, origin, gms, has_documents):
    origin.faults.unknown_aspects = {"documentUsageStatistics"}
    if has_documents:
        origin.put("urn:li:document:a", "documentKey", {"id": "a"})
    origin.put("urn:li:query:a", "queryUsageStatistics", {"timestampMillis": FIRST})
    assert deliver(recipe())["outcome"] == "succeeded"
    assert values_of(gms) == values_of(origin)


def test_a_time_in_seconds_blocks_no_value(recipe, origin, gms):
    for number, millis in enumerate((0, FIRST // 1000, FIRST)):
        add(origin, number, usage(millis))
    assert deliver(recipe())["outcome"] == "succeeded"
    assert values_of(gms) == values_of(origin)


def test_an_outage_of_search_is_not_taken_for_no_values(recipe, origin):
    add(origin, 0, usage(FIRST))
    origin.index.is_down = True
    with pytest.raises(TransientError):
        deliver(recipe())


def test_a_forbidden_entity_costs_only_its_own_values(recipe, origin, gms):
    for number in range(3):
        add(origin, number, usage(FIRST + number))
    with origin.privileges.deny("read timeseries", on=dataset(1)):
        step = deliver(recipe())["steps"]["timeseries_history"]
    assert (step["outcome"], dataset(1) in step["failures"][0]) == ("incomplete", True)
    assert set(gms.entities) == {dataset(0), dataset(2)}
    assert deliver(recipe())["outcome"] == "succeeded"
    assert values_of(gms) == values_of(origin)


@pytest.mark.usefixtures("no_ingestion_page")
def test_filters_apply_and_values_of_deleted_entities_are_skipped(recipe, origin, gms):
    for number in range(3):
        add(origin, number, usage(FIRST + number))
    add(origin, 0, {"timestampMillis": FIRST, "rowCount": 1}, "datasetProfile")
    origin.remove(dataset(1), "datasetKey")
    path = recipe(urn_pattern={"deny": [".*t2,"]}, exclude_aspects=["datasetProfile"])
    figures = deliver(path)["steps"]["timeseries_history"]["source"]
    assert [sent.key for sent in gms.proposals] == [(dataset(0), USAGE)]
    assert (figures["num_timeseries_orphans_skipped"], figures["skipped"]["urn_pattern"]) == (1, 1)


@pytest.mark.usefixtures("no_ingestion_page")
def test_without_a_topic_later_runs_read_the_last_days(recipe, origin, gms):
    add(origin, 0, usage(FIRST))
    deliver(recipe())
    yesterday = round((datetime.now(UTC) - timedelta(days=1)).timestamp() * 1000)
    add(origin, 0, usage(yesterday))
    gms.requests.clear()
    deliver(recipe())
    assert [sent.value for sent in gms.proposals] == [usage(yesterday)]


@pytest.mark.usefixtures("no_ingestion_page")
def test_with_a_topic_it_is_read_once(recipe, origin, gms, log):
    add(origin, 0, usage(round(datetime.now(UTC).timestamp() * 1000) - DAY))
    for _ in range(2):
        steps = deliver(recipe(**log.source()["config"]))["steps"]
    assert (list(steps), len(gms.proposals)) == (["timeseries_history", "timeseries_aspects"], 1)
