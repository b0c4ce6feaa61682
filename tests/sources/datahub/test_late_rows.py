"""Rows that are committed while a scan is under way."""

from datetime import timedelta

from metadata_assets.clients.aspect_table.table import AspectTable
from tests.support.pipeline import deliver, invoke
from tests.support.table import dataset, definition, now

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def during_the_scan(monkeypatch, page_number, change):
    """Call `change` once, just before this page is read."""
    pages, pending = AspectTable.pages, [change]

    def interrupted(self, span, *, history):
        found = pages(self, span, history=history)
        yield from (next(found) for _ in range(page_number))
        while pending:
            pending.pop()()
        yield from found

    monkeypatch.setattr(AspectTable, "pages", interrupted)


def test_a_definition_that_is_committed_after_the_definitions_were_read(
    table, gms, copy_recipe, monkeypatch
):
    late = ("urn:li:structuredProperty:tier", "propertyDefinition", definition("tier"))
    table.write(dataset(1), "status", {}, at=now() - MINUTE)
    during_the_scan(monkeypatch, 0, lambda: table.write(*late, at=now() - 2 * MINUTE))
    deliver(recipe := copy_recipe())
    deliver(recipe)
    assert gms.aspects == table.current


def test_a_slow_scan_does_not_outrun_its_lookback_where_the_zone_is_wrong(
    table, gms, copy_recipe, monkeypatch
):
    began = now() - 5 * HOUR  # The table's clock is New York's, and the recipe says UTC.
    table.fill(4, start=began - MINUTE)
    later = (dataset("later"), "status", {})
    during_the_scan(monkeypatch, 1, lambda: table.write(*later, at=began + HOUR))
    deliver(recipe := copy_recipe(database_query_batch_size=2))
    table.write(dataset("was uncommitted"), "status", {}, at=began - MINUTE)
    deliver(recipe)
    assert gms.aspects == table.current


def test_a_reset_does_not_skip_rows_to_come_where_the_zone_is_wrong(table, gms, copy_recipe):
    began, recipe = now() - 5 * HOUR, copy_recipe()
    table.write(dataset(1), "status", {}, at=began)
    assert invoke("state", "reset", recipe, "--to", f"{now():%Y-%m-%dT%H:%M:%S}").returncode == 0
    table.write(dataset(2), "status", {}, at=began + MINUTE)
    deliver(recipe)
    assert (dataset(2), "status") in gms.aspects
