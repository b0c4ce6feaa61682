"""No row falls between, whatever the table's clock does and whatever the recipe says of it."""

from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.core.model.results import Window
from tests.support.pipeline import deliver, invoke
from tests.support.table import START, dataset, now
from tests.support.verifying import found, verified

pytestmark = pytest.mark.slow

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
NEW_YORK = "America/New_York"
REPEATED = datetime(2024, 11, 3, 1)
CHANGE = datetime(2024, 11, 3, 6, tzinfo=UTC)


def observed(moment, **fields):
    return {"lastObserved": int(moment.replace(tzinfo=UTC).timestamp() * 1000), **fields}


@pytest.mark.parametrize("zone", [None, NEW_YORK, "Europe/Berlin"])
def test_a_repeated_hour(table, gms, copy_recipe, zone):
    recipe = copy_recipe(**({"database_timezone": zone} if zone else {}))
    for minute in (58, 5, 40):
        table.write(dataset(minute), "status", {}, at=REPEATED + minute * MINUTE)
        deliver(recipe, stop_time=datetime.now(UTC) + 10 * MINUTE)
        assert gms.aspects == table.current


def test_a_late_commit_from_before_a_skipped_hour(table, gms, copy_recipe):
    table.write(dataset(1), "status", {}, at=datetime(2024, 3, 10, 3, 1))
    deliver(recipe := copy_recipe())
    table.write(dataset(2), "status", {}, at=datetime(2024, 3, 10, 1, 59))
    deliver(recipe)
    assert gms.aspects == table.current


def test_a_run_in_the_second_pass_takes_the_rows_of_the_first(table, gms, copy_recipe):
    table.write(dataset(1), "status", {}, at=REPEATED + 58 * MINUTE)
    deliver(copy_recipe(database_timezone=NEW_YORK), stop_time=CHANGE + 10 * MINUTE)
    assert gms.aspects == table.current


def test_a_window_within_the_repeated_hours(table, gms, copy_recipe):
    for minute in (58, 5):
        table.write(dataset(minute), "status", {}, at=REPEATED + minute * MINUTE)
    window = Window(CHANGE - 10 * MINUTE, CHANGE + 10 * MINUTE)
    deliver(copy_recipe(database_timezone=NEW_YORK), window)
    assert gms.aspects == table.current


@pytest.mark.parametrize(("written", "offset"), [(HOUR, -5), (23 * HOUR, 9)])
def test_a_day_has_its_rows_where_no_zone_is_named(table, gms, copy_recipe, written, offset):
    moment = START + written
    table.write(dataset(1), "status", {}, moment + offset * HOUR, observed(moment))
    start = START.replace(tzinfo=UTC)
    deliver(copy_recipe(), Window(start, start + DAY))
    assert gms.aspects == table.current


def test_check_trusts_only_rows_that_tell_the_zone(table, copy_recipe):
    def doubts(zone):
        return "lastObserved" in invoke("check", copy_recipe(database_timezone=zone)).stdout

    table.write(dataset(0), "status", {}, START - 5 * HOUR, observed(START))
    for number in (1, 2):  # An hourly ingestion has seen these again.
        again = observed(START + HOUR, properties={"isNoOp": "true"})
        table.write(dataset(number), "status", {}, START - 5 * HOUR, again)
    assert [doubts(zone) for zone in (NEW_YORK, "UTC", "America/Chicago")] == [False, True, True]
    for number in (3, 4):  # These came from another DataHub.
        table.write(dataset(number), "status", {}, START, observed(START - 40 * DAY))
    assert not doubts("UTC")


@pytest.mark.parametrize("hidden", [dataset(0), dataset(1)], ids=["oldest", "newest"])
def test_verification_finds_a_row_that_the_scan_cannot_see(table, copy_recipe, monkeypatch, hidden):
    table.fill(2)
    within = AspectTable._within
    blind = lambda self, span: [*within(self, span), self._c.urn != hidden]  # noqa: E731
    monkeypatch.setattr(AspectTable, "_within", blind)
    deliver(recipe := copy_recipe(top={"verification": {"wait_seconds": 0}}))
    assert found(verified(recipe)) == {("missing", hidden, "status")}


def test_a_stamp_that_names_a_zone_is_copied(table, gms, copy_recipe):
    table.fill(2, start=now() - HOUR)
    table.execute("UPDATE metadata_aspect_v2 SET createdon = createdon || '+00:00'")
    deliver(copy_recipe())
    assert gms.aspects == table.current
