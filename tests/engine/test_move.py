"""A new address leaves no state behind in silence, and `state move` carries it over."""

import pytest

from metadata_assets.engine.context import opened
from metadata_assets.state.addresses import Addresses
from metadata_assets.state.inventory import Entry, Mark
from metadata_assets.state.notes import LAST_PROOF
from tests.support.mirror import dataset_key
from tests.support.pipeline import deliver, invoke, letters, lite, rest, source, write_recipe
from tests.support.table import START, dataset

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ingestion_page")]


def respelt(gms, host="localhost"):
    return {"server": gms.url.replace("127.0.0.1", host)}


def with_a_letter(table, copy_recipe):
    table.fill(3)
    table.insert([(dataset(9), "status", {"removed": "maybe"}, START)])
    deliver(recipe := copy_recipe())
    assert len(letters(recipe)) == 1


def assert_refused(recipe, words):
    result = invoke("run", recipe)
    said = " ".join((result.stdout + result.stderr).split())
    assert result.returncode == 2, said
    assert all(it in said for it in (words, "state move", "state reset")), said


def test_a_dead_letter_stops_the_run_and_moves_with_the_checkpoint(table, gms, copy_recipe):
    with_a_letter(table, copy_recipe)
    recipe, writes = copy_recipe(sink=respelt(gms)), len(gms.writes)
    assert_refused(recipe, "Dead letters: 1")
    assert len(gms.writes) == writes
    assert invoke("state", "move", recipe).returncode == 0
    assert len(letters(recipe)) == 1
    gms.remove(dataset(0), "status")
    deliver(recipe)
    assert (dataset(0), "status") not in gms.stored
    assert invoke("state", "move", recipe).returncode == 2


def test_a_reset_lets_the_run_go_on_and_the_old_address_keeps_its_state(table, gms, copy_recipe):
    with_a_letter(table, copy_recipe)
    recipe = copy_recipe(sink=respelt(gms))
    assert "Left behind. Dead letters: 1" in invoke("state", "reset", recipe).stdout
    gms.remove(dataset(0), "status")
    deliver(recipe)
    assert (dataset(0), "status") in gms.stored
    recipe = copy_recipe()
    assert len(letters(recipe)) == 1
    assert invoke("state", "move", recipe).returncode == 0
    deliver(recipe)
    assert_refused(copy_recipe(sink=respelt(gms)), "Dead letters: 1")


def test_a_new_source_address_is_treated_alike(table, tmp_path, copy_recipe):
    with_a_letter(table, copy_recipe)
    moved = (tmp_path / "source.sqlite").rename(tmp_path / "moved.sqlite")
    recipe = copy_recipe(database_connection={"scheme": "sqlite", "database": str(moved)})
    assert_refused(recipe, "source.sqlite")
    assert "moved.sqlite" in invoke("state", "move", recipe).stdout
    assert len(letters(recipe)) == 1


def test_with_nothing_at_stake_a_new_target_starts_afresh(table, gms, copy_recipe):
    table.fill(3)
    deliver(copy_recipe())
    gms.remove(dataset(0), "status")
    deliver(copy_recipe(sink=respelt(gms)))
    assert (dataset(0), "status") in gms.stored


def test_one_of_several_old_addresses_has_to_be_named(table, gms, copy_recipe):
    table.fill(3)
    deliver(copy_recipe())
    deliver(copy_recipe(sink=respelt(gms)))
    recipe = copy_recipe(sink=respelt(gms, "127.1"))
    assert invoke("state", "move", recipe).returncode == 2
    assert invoke("state", "move", recipe, "--from", "elsewhere").returncode == 2
    assert invoke("state", "move", recipe, "--from", f"datahub-rest {gms.url}").returncode == 0
    with opened(recipe) as run:
        hosts = {route.target.split("//")[1].split(":")[0] for route in run.state.routes()}
    assert hosts == {"localhost", "127.1"}


def test_another_file_of_the_same_name_keeps_its_state(table, gms, tmp_path, copy_recipe):
    with_a_letter(table, copy_recipe)
    (tmp_path / "test").mkdir()
    other = write_recipe(tmp_path / "test", table.source(), rest(gms, **respelt(gms)))
    assert invoke("state", "move", other).returncode == 2
    deliver(other)
    assert len(letters(copy_recipe())) == 1


def test_held_removals_move_with_the_inventory(table, gms, copy_recipe):
    table.fill(40)
    deliver(copy_recipe(mirror=True))
    table.execute("DELETE FROM metadata_aspect_v2")
    deliver(copy_recipe(mirror=True))
    recipe = copy_recipe(sink=respelt(gms), mirror=True)
    assert_refused(recipe, "Held removals: 40")
    assert invoke("state", "move", recipe).returncode == 0
    assert invoke("run", recipe, "--force").returncode == 0
    assert not gms.entities


def test_an_unread_deletion_arrives_after_a_move(mirror, gms):
    for number in range(3):
        mirror.create(dataset(number))
    mirror.run()
    mirror.table.delete(dataset(1))
    mirror.configure(sink=respelt(gms))
    assert_refused(mirror.recipe, "A place in the change log")
    assert invoke("state", "move", mirror.recipe).returncode == 0
    mirror.run()
    mirror.assert_equal()


def test_the_changes_to_undo_and_the_proof_move(table, gms, copy_recipe):
    gms.put(dataset(0), "datasetKey", dataset_key(dataset(0)))
    gms.put(dataset(0), "datasetProperties", {"name": "theirs"})
    table.fill(1, "datasetProperties")
    deliver(copy_recipe())
    invoke("verify", copy_recipe())
    recipe = copy_recipe(sink=respelt(gms))
    assert invoke("state", "move", recipe).returncode == 0
    with opened(recipe) as run:
        assert Addresses(run.state.store, "copy").targets() == {run.pipeline.target.identity}
        assert "localhost" in run.state.notes.read(LAST_PROOF).target


def test_each_place_takes_its_inventory_and_the_newer_entry_stays(gms, tmp_path):
    def forwarding(**config):
        sink = lite(tmp_path / "catalog.db")
        sink["config"]["forward_to"] = rest(gms, **config)
        return write_recipe(tmp_path, source("file", path="none.json"), sink)

    old = [Entry(dataset(0), "status"), Entry(dataset(1), "status")]
    newer = Entry(dataset(1), "status", Mark.SOFT_DELETED)
    with opened(forwarding()) as run:
        for place in run.pipeline.target.places:
            run.state.inventory(place.identity).put(old)
    with opened(recipe := forwarding(**respelt(gms))) as run:
        first, second = (run.state.inventory(it.identity) for it in run.pipeline.target.places)
        second.put([newer])
        assert invoke("state", "move", recipe).returncode == 0
        assert (list(first.pages()), list(second.pages())) == ([old], [[old[0], newer]])


def test_a_move_waits_for_the_lock_and_is_all_or_nothing(table, gms, copy_recipe, monkeypatch):
    with_a_letter(table, copy_recipe)
    with opened(recipe := copy_recipe(sink=respelt(gms))) as run:
        run.hold_pipeline()
        assert invoke("state", "move", recipe).returncode == 1

    def fail(*_):
        raise OSError("The disk is full.")

    monkeypatch.setattr(Addresses, "move_target", fail)
    assert invoke("state", "move", recipe).returncode == 1
    assert len(letters(copy_recipe())) == 1
