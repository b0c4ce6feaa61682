"""A mirror's runs: what the change log carries over, and what it must not."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.core.errors import TransientError, UsageError
from metadata_assets.core.model.results import Window
from metadata_assets.recipe.loader import load
from tests.services.gms import GMS
from tests.services.topics import Topic, until
from tests.support.mirror import PROPERTIES, named, owners, tags
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe
from tests.support.properties import DEFINITION, DEFINITIONS, PROPERTY
from tests.support.table import START, dataset, status

DAY = timedelta(days=1)
FIRST_DAYS = Window(START.replace(tzinfo=UTC), START.replace(tzinfo=UTC) + 2 * DAY)


def deletions(gms):
    return [it for it in gms.requests if it.method == "DELETE" or it.action == "delete"]


@pytest.fixture
def copied(mirror):
    """Three datasets that are on the target."""
    for number in range(3):
        mirror.create(dataset(number), START, globalTags=tags("a"), datasetProperties=named(0))
    mirror.run()
    mirror.gms.requests.clear()
    return mirror


@pytest.mark.parametrize("log_is", ["plain", "cdc", "reordered"])
def test_every_kind_of_change_is_carried_over(copied, table, gms, log_is):
    table.write(dataset(0), PROPERTIES, named("undone"))
    copied.run()
    table.log.cdc = log_is == "cdc"
    with table.log.reordering() if log_is == "reordered" else nullcontext():
        table.roll_back(dataset(0), PROPERTIES)
        table.delete(dataset(0), "globalTags")
        table.write(dataset(1), PROPERTIES, named("last"))
        table.delete(dataset(1))
        table.delete(dataset(2))
        copied.create(dataset(2), datasetProperties=named("again"))
    step = copied.run()["changes"]
    copied.assert_equal()
    assert gms.aspects[dataset(0), PROPERTIES] == named(0)
    assert (step["outcome"], step["source"]["num_deleted_entities"]) == ("succeeded", 2)
    gms.requests.clear()
    copied.run()
    assert not gms.writes and not deletions(gms)


def test_a_deletion_during_the_first_copy_is_carried_over_although_that_copy_dies(
    mirror, table, gms
):
    mirror.create(dataset(1), START)
    with gms.faults.fail(503, times=None, after_commit=True), pytest.raises(TransientError):
        mirror.run()
    assert dataset(1) in gms.entities
    table.delete(dataset(1))
    # The log's messages are older than any run that could fall back on its own start.
    deliver(mirror.recipe, stop_time=datetime.now(UTC) + DAY)
    mirror.assert_equal()


def test_a_reset_keeps_the_place_in_the_log(copied, table):
    table.delete(dataset(1))
    assert invoke("state", "reset", copied.recipe).returncode == 0
    copied.run()
    copied.assert_equal()


def test_ignoring_old_state_keeps_the_place_in_the_log(copied, table):
    table.delete(dataset(1))
    copied.configure(stateful_ingestion={"ignore_old_state": True})
    deliver(copied.recipe, stop_time=datetime.now(UTC) + DAY)
    copied.assert_equal()


def test_a_mirror_that_keeps_no_state_says_that_deletions_wait(mirror):
    mirror.configure(stateful_ingestion={"enabled": False})
    assert "deletions and rollbacks wait" in str(load(mirror.recipe).warnings)


def test_turning_a_copy_into_a_mirror_says_what_was_missed(mirror, table):
    mirror.create(dataset(1), START)
    mirror.configure(mirror=False)
    assert "changes" not in mirror.run()
    mirror.configure()
    assert "verify --repair" in mirror.run()["versioned_aspects"]["warnings"][0]


def test_filters_and_rewritten_urns_apply_to_deletions(mirror, table, gms):
    rewrite = {"type": "rewrite_urns", "config": {"env": {"PROD": "DEV"}}}
    tag = {"type": "simple_add_dataset_tags", "config": {"tag_urns": ["urn:li:tag:copied"]}}
    top = {"transformers": [rewrite, tag]}
    mirror.configure(top=top, urn_pattern={"deny": [".*t2,"]}, exclude_aspects=["ownership"])
    theirs = [(dataset(n).replace("PROD", "DEV"), "ownership") for n in (0, 2)]
    theirs += [(dataset(1), "ownership")]
    for number in range(3):
        mirror.create(dataset(number), ownership=owners("a"))
    table.write("urn:li:corpuser:robot", "corpUserInfo", {"active": True, "system": True})
    for key in theirs:
        gms.put(*key, owners("theirs"))
    gms.put("urn:li:corpuser:robot", "corpUserInfo", {"active": True, "system": True})
    mirror.run()
    assert dataset(1).replace("PROD", "DEV") in gms.entities
    table.log.cdc = True
    table.delete(dataset(0), "ownership")
    for urn in (dataset(1), dataset(2), "urn:li:corpuser:robot"):
        table.delete(urn)
    mirror.configure(
        top=top,
        urn_pattern={"deny": [".*t2,"]},
        exclude_aspects=["ownership"],
        commit_state_interval=1,
    )
    mirror.run()
    assert dataset(1).replace("PROD", "DEV") not in gms.entities
    assert gms.aspects.keys() >= {*theirs, ("urn:li:corpuser:robot", "corpUserInfo")}


def test_a_definition_arrives_before_a_value_although_its_message_is_lost(copied, table, gms):
    with table.log.losing():
        table.write(PROPERTY, "propertyDefinition", DEFINITION, at=START - DAY)
    values = {"properties": [{"propertyUrn": PROPERTY, "values": [{"string": "gold"}]}]}
    table.write(dataset(1), "structuredProperties", values, at=START - DAY)
    for urn, aspect, value in DEFINITIONS[:2]:
        gms.put(urn, aspect, value)
    assert copied.run()["changes"]["outcome"] == "succeeded"
    assert gms.aspects[dataset(1), "structuredProperties"] == values


def cut_log(mirror):
    for partition in range(mirror.changes.partitions):
        mirror.changes.delete_before(-1, partition)


@pytest.mark.parametrize("loss", ["retention", "a message that cannot be decoded"])
def test_lost_changes_are_found_by_comparing(copied, table, loss):
    copied.configure(top={"verification": {"wait_seconds": 0, "max_delete_percent": 50}})
    with table.log.losing(lambda _: loss != "retention"):
        table.delete(dataset(1))
    cut_log(copied) if loss == "retention" else copied.changes.add(b"junk")
    result = invoke("run", copied.recipe)
    assert (result.returncode, "has lost changes" in result.stderr) == (0, True)
    copied.assert_equal()
    assert "verification" not in copied.run()


def test_a_loss_is_kept_until_it_is_made_up_for(copied, table, gms):
    table.write(dataset(1), "datasetProperties", {"name": "undone"})
    copied.run()
    table.roll_back(dataset(1), "datasetProperties")
    cut_log(copied)
    with gms.faults.fail(503, times=None, when=lambda it: it.action == "ingestProposalBatch"):
        assert invoke("run", copied.recipe).returncode == 1
    assert "has lost changes" in copied.run()["changes"]["warnings"][0]
    copied.assert_equal()
    assert copied.run()["changes"]["warnings"] == []


def test_a_lost_deletion_that_was_found_outlasts_an_outage(copied, table, gms):
    table.delete(dataset(1))
    cut_log(copied)
    with gms.faults.fail(
        503, times=None, when=lambda it: it.action == "delete" or it.method == "DELETE"
    ):
        result = invoke("run", copied.recipe)
    assert (result.returncode, "has lost changes" in result.stderr) == (1, True)
    assert not copied.is_equal()
    assert copied.run()["changes"]["warnings"] == ["Breaking changes: 1.\n  `shop.t1` gone (table)"]
    copied.assert_equal()


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("change", ["deleted", "created again", "rolled back"])
def test_a_backfill_does_not_undo_what_the_log_brought(copied, table, gms, change, dies):
    table.write(dataset(1), PROPERTIES, named("undone"), at=START + DAY)
    copied.run()
    carries_it = lambda request: any(it.urn == dataset(1) for it in request.proposals)  # noqa: E731
    with ThreadPoolExecutor() as pool, gms.faults.hold(times=1, when=carries_it) as held:
        backfill = pool.submit(copied.run, FIRST_DAYS)
        held.wait()
        if change == "rolled back":
            table.roll_back(dataset(1), PROPERTIES)
        else:
            table.delete(dataset(1))
        if change == "created again":
            copied.create(dataset(1))
        copied.run()
        with gms.faults.fail(503, times=None if dies else 0, after_commit=True):
            held.release()
            with suppress(TransientError):
                steps = backfill.result()
    if dies:
        steps = copied.run()
    copied.assert_equal()
    assert ("may lack their latest timeseries" in str(steps)) == (change == "created again")


def test_a_refused_deletion_is_a_dead_letter_until_it_goes_through(copied, table, gms):
    table.delete(dataset(1))
    with gms.privileges.deny("delete", on="dataset"):
        assert copied.run()["changes"]["outcome"] == "incomplete"
    assert [letter["urn"] for letter in letters(copied.recipe)] == [dataset(1)]
    copied.run()
    copied.assert_equal()
    assert letters(copied.recipe) == []


@pytest.mark.parametrize("found_by", ["the same run", "the next run", "a retry"])
def test_a_refused_deletion_of_an_entity_that_is_back_is_reported(copied, table, gms, found_by):
    table.delete(dataset(1))
    with gms.privileges.deny("delete", on="dataset"):
        if found_by != "the same run":
            copied.run()
        copied.create(dataset(1))
        command = ("dead-letters", "retry") if found_by == "a retry" else ("run",)
        result = invoke(*command, copied.recipe)
    assert (dataset(1), "globalTags") in gms.aspects
    assert (result.returncode, "may keep their former aspects" in result.stderr) == (1, True)


def test_no_dead_letter_revives_a_deleted_entity(copied, table, gms):
    table.write(dataset(1), "status", status("refused"))
    copied.profile(dataset(1))
    with gms.faults.refuse(lambda proposal: proposal.urn == dataset(1)):
        copied.run()
    assert {letter["aspect"] for letter in letters(copied.recipe)} == {"status", "datasetProfile"}
    table.delete(dataset(1))
    copied.run()
    copied.assert_equal()
    assert letters(copied.recipe) == []


@pytest.mark.parametrize("queued", ["an aspect", "a profile of a run that died"])
def test_no_queued_write_revives_a_deleted_entity(copied, table, gms, queued):
    copied.configure({"mode": "ASYNC_BATCH"}, top={"verification": {"wait_seconds": 20}})
    gms.backlog.hold()
    if queued == "an aspect":
        table.write(dataset(1), "status", status("queued"))
    else:
        copied.profile(dataset(1))
        gms.index.hold()
    reads = lambda request: not request.proposals and bool(gms.proposals)  # noqa: E731
    with gms.faults.fail(503, times=None, when=reads), pytest.raises(TransientError):
        copied.run()
    table.delete(dataset(1))
    with ThreadPoolExecutor() as pool:
        asked = len(gms.requests)
        run = pool.submit(copied.run)
        until(lambda: run.done() or len(gms.requests) > asked + 8)
        gms.backlog.release()
        gms.index.release()
        run.result()
    copied.assert_equal()


def test_a_value_is_not_sent_before_the_deletion_that_preceded_it(copied, table, gms):
    table.write(dataset(0), PROPERTIES, named(1), at=START)
    with (
        ThreadPoolExecutor() as pool,
        gms.faults.hold(times=1, when=lambda it: bool(it.proposals)) as held,
    ):
        run = pool.submit(copied.run)
        held.wait()
        table.delete(dataset(1))
        copied.create(dataset(1))
        copied.profile(dataset(1))
        held.release()
        run.result()
    copied.run()
    assert len(gms.timeseries(dataset(1), "datasetProfile")) == 1


def test_with_the_api_as_source_only_the_first_run_reads_everything(tmp_path, kafka, log, gms):
    with GMS() as origin:
        versioned = Topic(kafka, gms.registry, "mcl")
        for number in range(3):
            origin.put(dataset(number), PROPERTIES, named(number))
        block = log.source(
            pull_from_datahub_api=True, mirror=True, kafka_versioned_topic_name=versioned.name
        )
        recipe = write_recipe(tmp_path, block, rest(gms), datahub_api={"server": origin.url})
        deliver(recipe)
        origin.publish_changes(versioned)
        edits = [{"entityUrn": dataset(1), "changeType": "DELETE", "aspectName": "datasetKey"}]
        edits += [
            {
                "entityUrn": dataset(2),
                "changeType": "UPSERT",
                "aspectName": PROPERTIES,
                "aspect": {"json": named("new")},
            }
        ]
        file = tmp_path / "edits.json"
        file.write_text(json.dumps([edit | {"entityType": "dataset"} for edit in edits]))
        deliver(write_recipe(tmp_path, source("file", path=str(file)), rest(origin), name="edit"))
        origin.requests.clear()
        deliver(recipe)
        assert not any(
            request.action == "listUrns" and b"dataset" in request.body
            for request in origin.requests
        )
        assert gms.aspects == {
            (dataset(0), PROPERTIES): named(0),
            (dataset(2), PROPERTIES): named("new"),
        }


def test_a_mirror_waits_for_the_replica_behind_the_api(tmp_path, kafka, log, gms):
    with GMS() as origin:
        versioned = Topic(kafka, gms.registry, "mcl")
        for number in range(2):
            origin.put(dataset(number), PROPERTIES, named(number))
        block = log.source(
            pull_from_datahub_api=True, mirror=True, kafka_versioned_topic_name=versioned.name
        )
        recipe = write_recipe(tmp_path, block, rest(gms), datahub_api={"server": origin.url})
        deliver(recipe)
        origin.publish_changes(versioned)
        with origin.store.lagging_replica():
            origin.put(dataset(0), PROPERTIES, named("new"))
            origin.put(dataset(0), "globalTags", tags("new"))
            origin.remove(dataset(1), PROPERTIES)
            deliver(recipe)
            assert deletions(gms) == []
        deliver(recipe)
        assert gms.aspects == origin.aspects


def test_check_names_a_missing_change_log(mirror):
    assert "ok      source change log" in invoke("check", mirror.recipe).stdout
    mirror.configure(kafka_versioned_topic_name="missing")
    assert "Check `kafka_versioned_topic_name`" in invoke("check", mirror.recipe).stdout


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"database_connection": None, "kafka_connection": {}}, "needs `database_connection` or"),
        ({"include_soft_deleted_entities": False}, "would stay visible"),
        ({"kafka_versioned_topic_name": "MetadataChangeLog_Timeseries_v1"}, "must differ"),
    ],
)
def test_a_recipe_that_cannot_mirror_is_refused(copy_recipe, config, words):
    with pytest.raises(UsageError, match=words):
        load(copy_recipe(mirror=True, **config))
