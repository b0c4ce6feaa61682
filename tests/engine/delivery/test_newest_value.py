"""The target ends at the newest value, whatever races the incremental run."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, timedelta

import pytest

from metadata_assets.core.model.results import Window
from metadata_assets.engine.delivery import concurrent_changes
from tests.support.pipeline import deliver
from tests.support.table import START, dataset, now, status

DAY = timedelta(days=1)
FIRST_DAY = Window(START.replace(tzinfo=UTC), START.replace(tzinfo=UTC) + DAY)
KEY = (dataset(0), "status")


def overtake_a_window(table, gms, recipe, changed_at=None):
    """The window reads the old value, and writes it after the incremental run wrote the new."""
    table.write(*KEY, status("old"), at=START)
    old = gms.faults.hold(when=lambda it: any(p.value == status("old") for p in it.proposals))
    with ThreadPoolExecutor() as pool, old:
        window = pool.submit(deliver, recipe, FIRST_DAY)
        old.wait()
        table.write(*KEY, status("new"), at=changed_at)
        deliver(recipe)
        assert gms.aspects[KEY] == status("new")
    return window


def test_a_window_ends_by_resending_what_changed_while_it_ran(table, gms, copy_recipe):
    overtake_a_window(table, gms, copy_recipe()).result()
    assert gms.aspects[KEY] == status("new")


def test_it_does_so_where_the_tables_clock_is_behind_the_recipes_zone(table, gms, copy_recipe):
    overtake_a_window(table, gms, copy_recipe(), now() - timedelta(hours=8)).result()
    assert gms.aspects[KEY] == status("new")


def test_a_resent_status_of_a_definition_does_not_overtake_the_backlog(table, gms, copy_recipe):
    key = ("urn:li:structuredProperty:tier", "status")
    table.write(*key, {"removed": True}, at=START)
    gms.backlog.hold()
    recipe = copy_recipe({"mode": "ASYNC_BATCH", "confirm": False})
    with ThreadPoolExecutor() as pool, gms.faults.hold() as held:
        window = pool.submit(deliver, recipe, FIRST_DAY)
        held.wait()
        table.write(*key, {"removed": False})
    window.result()
    gms.backlog.release()
    gms.backlog.step(2)
    assert gms.aspects[key] == {"removed": False}


def test_the_next_run_catches_up_for_a_window_that_died(table, gms, copy_recipe, monkeypatch):
    recipe = copy_recipe()
    with monkeypatch.context() as patch:
        patch.setattr(concurrent_changes, "_catch_up", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            overtake_a_window(table, gms, recipe).result()
    assert gms.aspects[KEY] == status("old")
    deliver(recipe)
    assert gms.aspects[KEY] == status("new")
    assert deliver(recipe)["steps"]["versioned_aspects"]["sink"]["total_records_written"] == 0


@pytest.mark.parametrize("page", [2, 1000])
def test_history_arrives_oldest_first(table, gms, copy_recipe, page):
    for version in range(6):
        for n in range(4):
            table.write(dataset(n), "status", status(version), at=START + version // 2 * DAY)
    deliver(copy_recipe(include_all_versions=True, database_query_batch_size=page))
    for n in range(4):
        assert gms.history(dataset(n), "status") == [status(version) for version in range(6)]
    assert not any(request.is_async for request in gms.writes)


def test_a_window_of_history_ends_with_the_current_value(table, gms, copy_recipe):
    for day in range(3):
        table.write(*KEY, status(day), at=START + day * DAY)
    deliver(copy_recipe(include_all_versions=True), FIRST_DAY)
    assert gms.history(*KEY) == [status(0), status(2)]


def test_a_rolled_back_value_still_comes_last(table, gms, copy_recipe):
    table.write(*KEY, status("later"), at=START + DAY)
    table.write(*KEY, status("restored"), at=START)
    deliver(copy_recipe(include_all_versions=True, database_query_batch_size=1))
    assert gms.aspects[KEY] == status("restored")
