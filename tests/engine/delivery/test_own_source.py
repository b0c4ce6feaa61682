"""A mirror is refused if it writes to its own source, or against its own way back."""

import copy
import json
import threading

import pytest

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import opened
from metadata_assets.engine.delivery.channel import open_channel
from metadata_assets.engine.delivery.way_back import refuse_beside_way_back
from metadata_assets.engine.follow import follow
from metadata_assets.engine.run import Run
from metadata_assets.state.notes import LAST_RUN_OF_FOLLOW
from tests.services.gms import GMS
from tests.services.gms.store import Store
from tests.support.mirror import dataset_key
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.table import START, AspectTable, dataset, status

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]

DELETION = Proposal(dataset(0), "datasetKey", change_type="DELETE")


def fill(gms):
    for number in range(3):
        gms.put(dataset(number), "datasetKey", dataset_key(dataset(number)))
        gms.put(dataset(number), "status", status(number))


def dump(gms, table):
    rows = [(*key, value, START, gms.system_metadata(*key)) for key, value in gms.stored.items()]
    table.insert(copy.deepcopy(rows))


@pytest.fixture
def own_database(gms, table, monkeypatch):
    """Makes `table` the database in which `gms` stores its rows."""
    fill(gms)
    dump(gms, table)
    put, c = Store.put, table.table.c

    def write_through(store, urn, aspect, *arguments, **options):
        put(store, urn, aspect, *arguments, **options)
        system = json.dumps(store.versions[urn][aspect][-1].system_metadata)
        row = table.table.update().where(c.urn == urn, c.aspect == aspect)
        table.execute(row.values(systemmetadata=system))

    monkeypatch.setattr(Store, "put", write_through)


def send(recipe, *batches):
    with opened(recipe) as run:
        stream = run.pipeline.streams[0]
        with open_channel(run, stream, run.source(Report(), stream)) as channel:
            channel.send(batches)


@pytest.mark.usefixtures("own_database")
@pytest.mark.parametrize("preserve", [True, False])
@pytest.mark.parametrize("mode", ["SYNC", "ASYNC"])
def test_the_sinks_own_database_is_refused_each_time(copy_recipe, gms, preserve, mode):
    recipe = copy_recipe(sink={"mode": mode}, mirror=True, preserve_system_metadata=preserve)
    result = invoke("run", recipe)
    assert result.returncode == 2
    assert "its own source" in result.stdout + result.stderr
    writes = len(gms.writes)
    with pytest.raises(UsageError, match="its own source"):
        send(recipe, Batch([DELETION], removals="approved"))  # As a repair sends it.
    assert len(gms.writes) == writes


@pytest.mark.usefixtures("own_database")
def test_follow_is_refused(copy_recipe):
    stop = threading.Event()
    with opened(copy_recipe(mirror=True)) as run, pytest.raises(UsageError, match="own source"):
        follow(run, stop, lambda report: stop.set())


@pytest.mark.usefixtures("own_database")
def test_the_refusal_comes_before_the_first_deletion(copy_recipe, gms):
    gms.put(dataset(7), "status", status(7))
    write = Batch([Proposal.of(dataset(1), "status", status(1))])
    deletion = Batch([Proposal(dataset(7), "datasetKey", change_type="DELETE")])
    with pytest.raises(UsageError, match="its own source"):
        send(copy_recipe(mirror=True), write, deletion)
    assert dataset(7) in gms.entities


@pytest.mark.usefixtures("own_database")
def test_with_no_write_to_tell_by_an_old_deletion_spares_the_source(copy_recipe, gms):
    send(copy_recipe(mirror=True), Batch([DELETION]))
    assert dataset(0) in gms.entities


def test_two_spellings_of_one_api_are_refused(tmp_path, gms):
    fill(gms)
    block = source("datahub", pull_from_datahub_api=True, mirror=True)
    api = {"server": gms.url.replace("127.0.0.1", "localhost")}
    with pytest.raises(UsageError, match="its own source"):
        deliver(write_recipe(tmp_path, block, rest(gms), datahub_api=api))


def test_a_restored_dump_is_not_its_source(copy_recipe, gms, table):
    fill(gms)
    dump(gms, table)
    assert invoke("run", recipe := copy_recipe(mirror=True)).returncode == 0
    table.delete(dataset(0))
    assert invoke("run", recipe).returncode == 0
    assert set(gms.entities) == {dataset(1), dataset(2)}


def test_a_source_that_is_ingested_again_meanwhile_is_not_the_target(copy_recipe, gms, table):
    fill(gms)
    dump(gms, table)

    def batches():
        yield Batch([Proposal.of(dataset(1), "status", status(1))])
        later = json.dumps({"runId": "later", "lastRunId": "no-run-id-provided"})
        table.execute(table.table.update().values(systemmetadata=later))
        yield Batch([DELETION])

    with opened(copy_recipe(mirror=True)) as run:
        stream = run.pipeline.streams[0]
        with open_channel(run, stream, run.source(Report(), stream)) as channel:
            channel.send(batches())
    assert dataset(0) not in gms.entities


def test_the_forward_recipe_is_refused_while_the_way_back_follows(tmp_path, table, gms):
    (tmp_path / "new").mkdir()
    new_table = AspectTable.in_sqlite(tmp_path / "new")
    table.fill(3)
    with GMS() as old, GMS() as third:

        def mirror(name, rows, server, **target):
            verification = {"verification": target} if target else {}
            block = rows.source(mirror=True)
            return write_recipe(tmp_path, block, rest(server), name, **verification)

        forward = mirror("forward", table, gms, database_connection=new_table.database.connection)
        back = mirror("back", new_table, old, database_connection=table.database.connection)
        with opened(back) as run:
            refuse_beside_way_back(run)
            run.hold(run.state.follow_lock(), "Another `follow`")
            result = invoke("run", forward)
            assert (result.returncode, gms.writes) == (2, [])
            assert "opposite direction" in " ".join((result.stdout + result.stderr).split())
            assert invoke("run", mirror("onward", table, third)).returncode == 0
        invoke("run", forward)
        assert len(gms.entities) == 3


def test_the_way_back_is_known_by_the_servers_own_schema_registries(tmp_path, table, gms):
    def mirror(name, origin, server):
        registry = f"{origin.url}/schema-registry/api/"
        kafka = {"bootstrap": "127.0.0.1:1", "schema_registry_url": registry}
        block = table.source(mirror=True, kafka_connection=kafka)
        return write_recipe(tmp_path, block, rest(server), name)

    with GMS() as old, opened(mirror("back", gms, old)) as back:
        refuse_beside_way_back(back)
        back.hold(back.state.follow_lock(), "Another `follow`")
        stop = threading.Event()
        with opened(mirror("forward", old, gms)) as run, pytest.raises(UsageError, match="back is"):
            follow(run, stop, lambda report: stop.set())


def test_the_way_back_counts_during_its_first_copy(tmp_path, gms):
    def mirror(name, origin, server):
        block = source("datahub", pull_from_datahub_api=True, mirror=True)
        return write_recipe(tmp_path, block, rest(server), name, datahub_api={"server": origin.url})

    with GMS() as old, opened(mirror("back", gms, old)) as back:
        back.state.notes.write(LAST_RUN_OF_FOLLOW, back.id)
        Run.copy(back).execute_all()
        with pytest.raises(UsageError, match="opposite direction"):
            deliver(mirror("forward", old, gms))
