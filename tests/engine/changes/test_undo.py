import io
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.changes import undo
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from metadata_assets.state import tables
from tests.support.changing import (
    Setup,
    add_tag,
    dataset,
    deletion,
    owners,
    profile,
    properties,
    tags,
)
from tests.support.pipeline import COMMAND, deliver, invoke, letters
from tests.support.table import status

pytestmark = pytest.mark.slow

A, B, C = map(dataset, "abc")
LIVE = {"removed": False}


def kept_rows(recipe):
    with opened(recipe) as run, run.state.store.transaction() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(tables.changes))


def last_run(recipe):
    return json.loads(invoke("state", "show", recipe, "--json").stdout)["runs"][0]


def is_read(request):
    return "batchGet" in request.path or request.path == "/entitiesV2"


def test_it_restores_and_deletes_and_can_itself_be_undone(either):
    either.run(
        (A, "globalTags", tags("ByHand")), (A, "status", LIVE), (B, "ownership", owners("kim"))
    )
    before = either.contents(), either.entities()
    wrong = either.run(
        (A, "globalTags", tags("Gold")),
        add_tag(A, "Silver"),
        (A, "ownership", owners("lee")),
        deletion(B),
        (C, "status", LIVE),
        (C, "datasetProfile", profile(1)),
    )
    after = either.contents(), either.entities()
    result = either.undo(wrong[:8])
    assert result.returncode == 0
    assert (either.contents(), either.entities()) == before
    assert "Timeseries values stay" in result.stdout
    assert "unless the recipe is mended" in result.stdout
    undo = last_run(either.recipe)
    assert undo["kind"] == "undo"
    assert result.stdout.endswith(
        f"To take this undo back: metadata-assets undo {either.recipe} {undo['run_id']}\n"
    )
    assert either.undo(undo["run_id"]).returncode == 0
    assert (either.contents(), either.entities()) == after


def test_what_someone_changed_since_is_left_and_named(either):
    either.run(*((urn, "datasetProperties", properties("old")) for urn in (A, B)))
    wrong = either.run(*((urn, "datasetProperties", properties("new")) for urn in (A, B)))
    either.edit(A, "datasetProperties", properties("theirs"))
    result = either.undo(wrong)
    assert result.returncode == 1
    assert result.stderr.count(f"datasetProperties of {A} was changed after the run") == 1
    assert either.contents() == {
        (A, "datasetProperties"): properties("theirs"),
        (B, "datasetProperties"): properties("old"),
    }


@pytest.mark.parametrize(
    ("aspect", "value"), [("ownership", owners("kim")), ("datasetProfile", profile(2))]
)
def test_an_entity_that_has_gained_something_stays(either, aspect, value):
    run = either.run((A, "globalTags", tags("Gold")), (A, "datasetProfile", profile(1)))
    either.edit(A, aspect, value)
    result = either.undo(run)
    assert f"{A} stays, since it has gained {aspect}" in result.stderr
    assert A in either.entities()
    assert (A, "globalTags") not in either.contents()


def test_what_the_run_left_as_it_found_it_is_not_named(server):
    server.run((A, "globalTags", tags("Old")))
    there_and_back = [(A, "globalTags", tags(name)) for name in ("Gold", "Old")]
    run = server.run(*there_and_back, (B, "status", LIVE), deletion(B))
    server.edit(A, "globalTags", tags("Theirs"))
    server.edit(B, "globalTags", tags("Theirs"))
    result = server.undo(run)
    assert (result.returncode, result.stderr) == (0, "")


def test_an_entity_that_someone_deleted_is_not_brought_back(server):
    server.run((A, "status", LIVE), (A, "globalTags", tags("Old")))
    run = server.run(deletion(A, "globalTags"))
    server.gms.remove(A)
    assert server.undo(run).returncode == 1
    assert server.entities() == set()


def test_a_field_that_the_server_trimmed_is_not_taken_for_an_edit(server):
    server.run(
        (A, "datasetProperties", properties("old")), (B, "datasetProperties", properties("old"))
    )
    run = server.run(
        *((urn, "datasetProperties", properties("new") | {"unknown": 1}) for urn in (A, B))
    )
    server.edit(B, "datasetProperties", {"customProperties": {}, "tags": []})
    assert server.undo(run).returncode == 1
    found = server.contents()
    assert [found[urn, "datasetProperties"].get("description") for urn in (A, B)] == ["old", None]


def test_later_scans_with_new_stamps_take_no_space_and_do_not_block_it(server):
    server.run((A, "ownership", owners("kim")))
    wrong = server.run((A, "ownership", owners("lee", at=1)))
    rows = kept_rows(server.recipe)
    server.run((A, "ownership", owners("lee", at=2)))
    assert kept_rows(server.recipe) == rows
    assert server.undo(wrong).returncode == 0
    assert server.contents() == {(A, "ownership"): owners("kim")}


@pytest.mark.parametrize(("answer", "undone"), [("y\n", True), ("n\n", False), ("", False)])
def test_it_shows_its_plan_and_asks(server, monkeypatch, answer, undone):
    server.run((A, "globalTags", tags("ByHand")))
    wrong = server.run((A, "globalTags", tags("Gold")))
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    result = invoke("undo", server.recipe, wrong)
    assert "+ tag ByHand" in result.stdout.partition("Go ahead?")[0]
    assert "semantics" not in result.stdout
    assert result.returncode == (not undone)
    assert server.contents()[A, "globalTags"] == tags("ByHand" if undone else "Gold")


def test_the_runs_dead_letters_do_not_repeat_its_change(server):
    server.run((A, "globalTags", tags("Old")), (B, "globalTags", tags("Old")))
    with server.gms.faults.refuse(lambda proposal: proposal.urn == A, 422, "no"):
        wrong = server.run((A, "globalTags", tags("Gold")), (B, "globalTags", tags("Gold")))
    assert server.undo(wrong).returncode == 0
    assert letters(server.recipe) == []


def test_a_refused_restoration_fails_and_can_be_repeated(server):
    server.run((A, "globalTags", tags("Old")))
    wrong = server.run((A, "globalTags", tags("Gold")))
    with server.gms.faults.refuse(lambda proposal: True, 422, "no"):
        result = server.undo(wrong)
    assert (result.returncode, "repeat this undo" in result.stderr) == (1, True)
    assert server.undo(wrong).returncode == 0
    assert server.contents() == {(A, "globalTags"): tags("Old")}


@pytest.mark.parametrize("mode", ["SYNC", "ASYNC_BATCH"])
def test_a_killed_run_is_undone_by_an_undo_that_is_killed_too(tmp_path, gms, mode):
    setup, urns = (
        Setup(tmp_path, gms, mode=mode, max_per_batch=5, max_threads=2),
        [*map(dataset, range(60))],
    )
    setup.run(*((urn, "globalTags", tags("Old")) for urn in urns[:40]))
    before = setup.contents(), setup.entities()
    setup.offer(*((urn, "globalTags", tags(name)) for urn in urns for name in ("First", "Last")))

    def kill_after_writes(count, *arguments):
        last = len(gms.writes) + count

        def is_late_write(request):
            return bool(request.proposals) and len(gms.writes) > last

        with gms.faults.hold(when=is_late_write) as held:
            process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
            held.wait()
            process.kill()
            process.wait()

    kill_after_writes(12, "run", setup.recipe)
    killed = last_run(setup.recipe)
    assert killed["outcome"] == "unfinished"
    assert (setup.contents(), setup.entities()) != before
    kill_after_writes(1, "undo", setup.recipe, killed["run_id"], "--yes")
    assert setup.undo(killed["run_id"]).returncode == 0
    setup.run()  # It would resend what the killed run had only queued.
    assert (setup.contents(), setup.entities()) == before


def test_it_reads_an_entity_once_to_reverse_it(server):
    run_id = server.run((A, "globalTags", tags("Gold")))
    with opened(server.recipe) as run:
        server.gms.requests.clear()
        Run.undo(run, undo.find(run, run_id)).execute_all()
    assert server.entities() == set()
    # Once to reverse it, and once to list the values that the undo deletes and keeps.
    assert sum(it.path == "/entitiesV2" for it in server.gms.requests) == 2
    # One reads those values, and one sees that the entity is gone. The others ask for timeseries,
    # and which kinds the server has.
    assert sum("batchGet" in it.path for it in server.gms.requests) == 6


def test_an_outage_of_search_costs_nobody_their_values(server):
    run, index = server.run((A, "status", LIVE)), server.gms.index
    server.gms.put(A, "datasetProfile", {"timestampMillis": 5})
    index.is_down = index.hides_outage = True
    assert server.undo(run).returncode == 1
    assert A in server.entities()
    assert index.series(A, "datasetProfile")


def test_a_type_that_cannot_be_read_is_written_with_a_warning(server):
    tag = ("urn:li:tag:Gold", "tagProperties", {"name": "Gold"})
    with server.gms.faults.fail(403, times=None, when=lambda it: "tag/batchGet" in it.path):
        run = server.run(tag, (A, "status", LIVE))
    report = last_run(server.recipe)
    assert report["outcome"] == "succeeded"
    assert "cannot be undone" in report["steps"]["records"]["warnings"][0]
    result = server.undo(run)
    assert (result.returncode, "Some changes stay" in result.stderr) == (1, True)
    assert server.entities() == {tag[0]}


def test_an_outage_of_the_reads_stops_the_run_before_it_overwrites(server):
    server.edit(A, "status", {"removed": True})
    server.offer((A, "status", LIVE))
    with server.gms.faults.fail(503, times=None, when=is_read):
        result = invoke("run", server.recipe)
    assert (result.returncode, "503" in result.stderr) == (1, True)
    assert server.contents() == {(A, "status"): {"removed": True}}
    assert server.undo(server.run((A, "status", LIVE))).returncode == 0
    assert server.contents() == {(A, "status"): {"removed": True}}


@pytest.mark.parametrize(("settings", "kept"), [({}, False), ({"enabled": True}, True)])
def test_a_copy_keeps_its_creations_only_if_asked(copy_recipe, table, gms, settings, kept):
    recipe = copy_recipe(top={"undo": settings})
    table.write(A, "status", status(1))
    run = deliver(recipe)["run_id"]
    assert invoke("undo", recipe, run, "--yes").returncode == (0 if kept else 2)
    assert (A in gms.entities) != kept


def test_a_repairs_deletions_are_kept_whatever_the_recipe_says(copy_recipe, table, gms):
    recipe = copy_recipe(top={"undo": {"enabled": False}})
    table.write(A, "status", status(1))
    deliver(recipe)
    gms.put(A, "globalTags", tags("Extra"))
    gms.put(B, "globalTags", tags("Extra"))
    before = dict(gms.aspects)
    result = invoke("verify", recipe, "--exact", "--repair", "--force")
    repair = last_run(recipe)
    assert result.stdout.endswith(f"metadata-assets undo {recipe} {repair['run_id']}\n")
    assert B not in gms.entities
    assert invoke("undo", recipe, repair["run_id"], "--yes").returncode == 0
    assert gms.aspects == before


def test_old_runs_are_forgotten(server):
    server.configure(undo={"keep_days": 2})
    server.offer((A, "status", LIVE))
    old = deliver(server.recipe, stop_time=datetime.now(UTC) - timedelta(days=4))["run_id"]
    assert "can be undone for 2 days" in server.undo(old).stderr
    # One late run may have a wrong clock, so it takes a second one on another day.
    deliver(server.recipe, stop_time=datetime.now(UTC) - timedelta(days=1.5))
    assert kept_rows(server.recipe)
    server.run((A, "status", LIVE))
    assert not kept_rows(server.recipe)


def test_a_run_is_not_undone_on_another_target(server, tmp_path):
    run = server.run((A, "status", LIVE))
    result = Setup(tmp_path).undo(run)
    assert (result.returncode, f"wrote to datahub-rest {server.gms.url}" in result.stderr) == (
        2,
        True,
    )


def test_the_changes_can_be_kept_in_postgres(server, postgres, monkeypatch):
    monkeypatch.setenv("METADATA_ASSETS_STATE_URL", postgres.create_database().url)
    server.run((A, "globalTags", tags("Old")))
    wrong = server.run(add_tag(A, "x"), (B, "status", LIVE), deletion(A))
    assert server.undo(wrong).returncode == 0
    assert server.contents() == {(A, "globalTags"): tags("Old")}


def test_a_structured_property_stays_since_others_may_have_values_of_it(server):
    tier = "urn:li:structuredProperty:tier"
    definition = {
        "qualifiedName": "tier",
        "valueType": "urn:li:dataType:datahub.string",
        "entityTypes": ["urn:li:entityType:datahub.dataset"],
    }
    values = {"properties": [{"propertyUrn": tier, "values": [{"string": "gold"}]}]}
    run = server.run((tier, "propertyDefinition", definition), (A, "structuredProperties", values))
    assert A in server.entities()
    server.edit(B, "structuredProperties", values)
    result = server.undo(run)
    assert (result.returncode, f"{tier} stays" in result.stderr) == (0, True)
    assert server.contents().keys() == {(tier, "propertyDefinition"), (B, "structuredProperties")}


def test_stale_removal_does_not_create_again_what_it_deleted(server):
    server.configure({"stateful_ingestion": {"enabled": True}}, pipeline_name="p")
    server.run((A, "status", LIVE), (B, "status", LIVE))
    wrong = server.run(*((urn, "status", LIVE) for urn in (A, B, C)))
    assert server.undo(wrong).returncode == 0
    server.run((A, "status", LIVE))
    assert server.contents() == {(A, "status"): LIVE, (B, "status"): {"removed": True}}


@pytest.mark.parametrize("enabled", [True, False])
def test_it_says_so_if_the_run_kept_only_its_deletions(server, enabled):
    server.run((A, "globalTags", tags("Old")), (B, "status", LIVE))
    server.configure(undo={"enabled": enabled})
    run = server.run((A, "globalTags", tags("Gold")), deletion(B))
    server.configure()
    assert ("kept only its deletions" in server.undo(run).stderr) != enabled
    assert server.contents()[A, "globalTags"] == tags("Old" if enabled else "Gold")


def test_the_question_follows_a_count_of_what_is_lost_and_what_is_left(server, monkeypatch):
    run = server.run((A, "status", LIVE), (B, "datasetProperties", properties("new")))
    server.edit(B, "datasetProperties", properties("theirs"))
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    shown = invoke("undo", server.recipe, run).stdout
    assert "Entities deleted: 1. Aspects that stay, since they differ from the run's: 1." in shown


def test_a_trimmed_value_without_a_stamp_is_left_and_nobody_is_blamed(server):
    record = Proposal.of(A, "datasetProperties", properties("new") | {"unknown": 1})
    record.system_metadata = b'{"properties": {"sample": "true"}}'
    result = server.undo(server.run(record))
    assert (result.returncode, "Either the server trimmed it" in result.stderr) == (1, True)
    assert server.contents() == {(A, "datasetProperties"): properties("new")}


def test_a_value_that_the_server_fails_to_read_costs_one_record(server, monkeypatch):
    monkeypatch.setattr("metadata_assets.engine.delivery.sender.FIRST_PAUSE_SECONDS", 0)
    others = [dataset(f"other{number}") for number in range(3)]
    server.offer(*((urn, "status", LIVE) for urn in (A, *others)))
    with server.gms.faults.fail(
        500, times=None, when=lambda it: is_read(it) and A.encode() in it.body
    ):
        assert deliver(server.recipe)["outcome"] == "incomplete"
    assert server.entities() == set(others)
    assert deliver(server.recipe)["outcome"] == "succeeded"
    assert server.entities() == {A, *others}
