import json
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model.results import Window
from metadata_assets.demo import kafka as demo_kafka
from metadata_assets.demo import shop
from metadata_assets.sources.datahub import topic
from tests.services.gms import LAYOUTS
from tests.services.topics import (
    Topic,
    aspect_table,
    change_log,
    dataset,
    last_step,
    profile,
    until,
)
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe

MARCH = [datetime(2024, 3, day, tzinfo=UTC) for day in range(1, 5)]
DAY = [int(moment.timestamp() * 1000) for moment in MARCH]
FUTURE = 4_000_000_000_000


@pytest.fixture
def copy(tmp_path, gms):
    """Runs a topic's recipe. Gives the step's report, with the profiles sent under `numbers`."""

    def copy(topic, window=None, **config):
        gms.requests.clear()
        copy.recipe = write_recipe(tmp_path, topic.source(**config), rest(gms))
        step = last_step(copy.recipe, window)
        sent = [it.value["rowCount"] for it in gms.proposals if it.aspect == "datasetProfile"]
        return step | {"numbers": sorted(sent)}

    return copy


def logs(*numbers):
    return map(change_log, numbers)


def test_each_run_copies_what_is_new(copy, log, gms, kafka):
    assert copy(log)["source"]["kafka_lag"] == {"0": 0, "1": 0, "2": 0}
    log.add(*logs(*range(50)))
    step = copy(log, commit_state_interval=7)
    assert step["numbers"] == list(range(50))
    assert step["source"]["num_kafka_aspects_ingested"] == 50
    assert sum(step["source"]["kafka_lag_at_start"].values()) == 50
    assert gms.timeseries(dataset(3), "datasetProfile") == [profile(3)]
    log.add(change_log(50))
    assert copy(log)["numbers"] == [50]
    assert copy(log)["numbers"] == []
    group = log.consumer("datahub_source-copy")
    assert all(it.offset < 0 for it in group.committed([TopicPartition(log.name, 0)], 30))
    group.close()


def test_a_run_ends_where_the_topic_ended_when_it_began(copy, log, gms):
    log.add(change_log(1, created={"time": FUTURE, "actor": "a"}), partition=0, timestamp=FUTURE)
    log.add(change_log(2), partition=0)
    gms.faults.delay(
        lambda _: log.add(change_log(3), partition=0) or 0,
        times=1,
        when=lambda request: "/schemas/ids/" in request.path,
    )
    step = copy(log, commit_state_interval=1)
    assert (step["numbers"], step["source"]["kafka_lag"]["0"]) == ([1, 2], 1)
    assert copy(log)["numbers"] == [3]


def test_offsets_move_only_behind_acknowledgements(tmp_path, copy, log, gms):
    log.add(*logs(*range(40)))
    outage = gms.faults.fail(503, times=None, when=lambda it: dataset(25).encode() in it.body)
    sink = rest(gms, retry_max_times=0, max_per_batch=2)
    with outage, pytest.raises(TransientError):
        deliver(write_recipe(tmp_path, log.source(commit_state_interval=2), sink))
    assert 25 in copy(log)["numbers"]
    assert len(gms.all_timeseries) == 40


def test_transactions_leave_gaps_and_an_open_one_waits(copy, log):
    producer = log.producer(**{"transactional.id": log.name})
    producer.init_transactions(30)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        log.add(change_log(number), producer=producer, partition=0)
        end(30)
    producer.begin_transaction()
    log.add(change_log(2), producer=producer, partition=0)
    step = copy(log)
    assert (step["numbers"], step["source"]["kafka_lag"]["0"]) == ([0], 0)
    producer.commit_transaction(30)
    until(lambda: len(log.messages()) == 2)
    assert copy(log)["numbers"] == [2]


def test_compaction_is_not_a_loss(copy, kafka, gms):
    settings = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    log = Topic(kafka, gms.registry, config=settings)
    log.add(change_log(0))
    copy(log)
    for number in (1, 2, 3):
        log.add(change_log(number), key="same", timestamp=FUTURE + number * 1000)
    log.add(None, key="gone", timestamp=FUTURE + 9000)
    until(lambda: len(log.messages()) == 3)
    step = copy(log)
    assert (step["numbers"], step["outcome"]) == ([3], "succeeded")
    assert step["source"]["num_kafka_messages_with_none_value"] == 1


def test_a_new_partition_is_read_from_its_start(copy, log, kafka):
    log.add(change_log(1))
    copy(log)
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(log.name, 4)])[log.name].result(30)
    until(lambda: len(admin.list_topics(log.name, 30).topics[log.name].partitions) == 4)
    log.add(change_log(2), partition=3)
    step = copy(log)
    assert (step["numbers"], step["outcome"]) == ([2], "succeeded")


def test_what_retention_took_is_counted_by_the_first_run_to_finish(copy, log, gms):
    log.add(*logs(0, 1), partition=0)
    log.delete_before(1)
    assert copy(log)["outcome"] == "succeeded"
    log.add(*logs(2, 3, 4, 5), partition=0)
    log.delete_before(5)
    with gms.faults.fail(401), pytest.raises(PermanentError):
        copy(log)  # Its position is past the loss, and the next run must tell of it all the same.
    step = copy(log)
    assert (step["numbers"], step["outcome"]) == ([5], "incomplete")
    assert step["source"]["lost_messages"] == 3
    assert "3 unread messages" in step["failed_checks"]["lost_messages"]
    assert copy(log)["outcome"] == "succeeded"


def test_retention_during_a_run_stops_it_and_the_next_counts(copy, log, monkeypatch):
    log.add(*logs(0, 1, 2), partition=0)
    pages = topic.ChangeLog.pages
    with monkeypatch.context() as patch, pytest.raises(TransientError, match="while we read"):
        patch.setattr(
            topic.ChangeLog, "pages", lambda *given: log.delete_before(2) or pages(*given)
        )
        copy(log)
    step = copy(log)
    assert (step["numbers"], step["source"]["lost_messages"]) == ([2], 2)


def test_a_recreated_topic_is_noticed_although_it_has_grown_past_the_checkpoint(copy, log, kafka):
    log.add(change_log(0), partition=0)
    copy(log)
    kafka.delete_topic(log.name)
    kafka.create_topic(log.name, partitions=3)
    log.add(*logs(1, 2), partition=0)
    step = copy(log)
    assert step["numbers"] == [1, 2]
    assert "made anew" in step["failed_checks"]["lost_messages"]


def test_a_window_takes_its_messages_wherever_they_stand(copy, log):
    stamps = [DAY[0], DAY[1] - 1, FUTURE, DAY[1], DAY[2], DAY[2] - 1, DAY[0] + 1]
    for number, stamp in enumerate(stamps):
        log.add(change_log(number), partition=0, timestamp=stamp)
    days = [copy(log, Window(*MARCH[day : day + 2]))["numbers"] for day in range(3)]
    assert days == [[0, 1, 6], [3, 5], [4]]
    assert copy(log)["numbers"] == list(range(7))


def test_a_window_that_retention_may_have_cut_warns(copy, log):
    for number, stamp in enumerate(DAY):
        log.add(change_log(number), partition=0, timestamp=stamp + 5)
    log.delete_before(1)
    assert "no longer reaches back" in copy(log, Window(*MARCH[:2]))["warnings"][0]
    assert not copy(log, Window(*MARCH[2:]))["warnings"]


@pytest.mark.slow
def test_a_window_works_on_a_cluster_that_cannot_search_by_time(tmp_path, gms):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    with demo_kafka.cluster() as mock_cluster:
        recipe = write_recipe(tmp_path, source("datahub", kafka_connection=mock_cluster), rest(gms))
        step = last_step(recipe, Window(today - timedelta(days=5), today - timedelta(days=3)))
    assert step["source"]["num_kafka_aspects_ingested"] == 2 * 2 * len(shop.TABLES)


def test_verify_names_a_lost_value_and_leaves_later_ones_to_the_next_run(tmp_path, log, gms):
    log.add(*logs(0, 1))
    sink = rest(gms, confirm=False)
    recipe = write_recipe(tmp_path, log.source(), sink, verification={"wait_seconds": 0})
    with gms.faults.discard(lambda proposal: proposal.urn == dataset(1)):
        deliver(recipe)
    log.add(change_log(2), timestamp=FUTURE)
    proof = invoke("verify", recipe)
    named = [n for n in range(3) if dataset(n) in proof.stdout + proof.stderr]
    assert (proof.returncode, named) == (1, [1])


def test_verify_counts_the_events_that_it_cannot_compare(tmp_path, log, gms):
    log.add(change_log(0), change_log(1, value=b"{broken"), change_log(2, aspectName="ourOwn"))
    source = log.source(commit_with_parse_errors=True)
    recipe = write_recipe(tmp_path, source, rest(gms), verification={"wait_seconds": 0})
    deliver(recipe)
    invoke("verify", recipe, "--report-to", tmp_path / "report.json")
    step = json.loads((tmp_path / "report.json").read_text())["steps"]["verification"]
    figures = step["source"] | step["sink"]
    kinds = ("matched", "unreadable", "not_checked", "missing")
    assert [figures[kind] for kind in kinds] == [1, 1, 1, 0]
    assert "of a custom model were not checked" in (tmp_path / "report.json").read_text()


def test_reset_to_a_time_starts_there(copy, log):
    for number, stamp in enumerate(DAY):
        log.add(change_log(number), timestamp=stamp)
    copy(log)
    assert invoke("state", "reset", copy.recipe, "--to", "2024-03-03").returncode == 0
    assert copy(log)["numbers"] == [2, 3]


@pytest.mark.usefixtures("no_ingestion_page")
def test_messages_from_before_an_upgrade_are_read(copy, log, gms):
    system = {"runId": "old", "properties": {"isNoOp": "true", "kept": "é"}}
    for number, layout in enumerate(LAYOUTS):
        log.add(gms.registry.encode(change_log(number, systemMetadata=system), layout=layout))
    assert copy(log)["numbers"] == [0, 1, 2, 3]
    for sent in gms.proposals:
        assert sent.system_metadata["properties"] == {"kept": "é"}
        assert None not in sent.system_metadata.values()


def test_deletions_and_filtered_records_are_dropped_and_counted(copy, log, gms, postgres):
    statuses = [(dataset(n), "status", {"removed": n == 3}) for n in (0, 3, 5)]
    log.add(
        change_log(0, changeType="RESTATE"),
        change_log(1, changeType="DELETE", aspect=None),
        change_log(2, aspectName="datahubIngestionRunSummary"),
        *logs(3, 4, 5),
    )
    step = copy(
        log,
        database_connection=aspect_table(postgres.create_database(), statuses),
        include_soft_deleted_entities=False,
        urn_pattern={"deny": [".*table_4"]},
    )
    assert step["numbers"] == [0, 5]
    assert {it.change_type for it in gms.proposals} == {"UPSERT"}
    assert not any(urn == dataset(3) for urn, _ in gms.aspects)
    figures = step["source"]
    assert figures["num_timeseries_deletions_dropped"] == 1
    assert figures["num_kafka_excluded_aspects"] == 1
    assert figures["num_timeseries_soft_deleted_aspects_dropped"] == 1
    assert figures["skipped"]["urn_pattern"] == 1


def test_a_bad_message_holds_the_checkpoint_until_it_may_be_a_dead_letter(copy, log):
    log.add(
        change_log(0), b"junk", b"\0junk", change_log(1, value=b"{"), change_log(2), partition=0
    )
    for _ in range(2):
        step = copy(log)
        assert (step["numbers"], step["source"]["num_kafka_parse_errors"]) == ([0, 2], 3)
        assert "message 1 in partition 0" in step["failed_checks"]["parse_errors"]
    copy(log, commit_with_parse_errors=True)
    assert copy(log, commit_with_parse_errors=True)["numbers"] == []
    assert {letter["value"] for letter in letters(copy.recipe)} == {"junk", "\0junk", "{"}


def test_a_registry_outage_stops_the_run_and_makes_no_dead_letters(copy, log, gms):
    log.add(change_log(0))
    connection = log.connection | {"schema_registry_config": {"max.retries": 0}}
    outage = gms.faults.fail(503, times=None, when=lambda request: "/schemas/" in request.path)
    with outage, pytest.raises(TransientError, match="Schema registry"):
        copy(log, kafka_connection=connection, commit_with_parse_errors=True)
    assert not letters(copy.recipe)
    assert copy(log)["numbers"] == [0]


def test_a_large_message_arrives_whole(copy, log, gms):
    gms.use_lenient()  # A strict server would trim these unknown fields.
    value = profile(1) | {"sample": "é" * 700_000, "count": 2**70}
    log.add(change_log(0), change_log(1, value=value), change_log(2), partition=0)
    assert copy(log)["numbers"] == [0, 1, 2]
    assert gms.timeseries(dataset(1), "datasetProfile") == [value]
