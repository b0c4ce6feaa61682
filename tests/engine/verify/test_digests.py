"""Through the target's database, only the values whose digests differ are fetched."""

import json

import pytest

from metadata_assets.clients.readers import TableReader
from tests.support.pipeline import invoke, rest, write_recipe
from tests.support.table import START, AspectTable, dataset
from tests.support.verifying import add_datasets, delete_row, found, verified

pytestmark = pytest.mark.slow

TEXT = "datasetProperties"
SAME, RESPELT, CHANGED, MISSING = map(dataset, ("é名", "respelt", "changed", "missing"))


@pytest.fixture(params=["sqlite", "mysql", "mariadb", "postgres"])
def recipe(request, tmp_path, table, gms):
    if request.param == "sqlite":
        (tmp_path / "target").mkdir()
        target = AspectTable.in_sqlite(tmp_path / "target")
    else:
        target = AspectTable(request.getfixturevalue(request.param).create_database())
    for side in (table, target):
        add_datasets(side, ["é名", "respelt", "changed", "missing"])
    for urn in (RESPELT, CHANGED, MISSING):
        delete_row(target, urn, TEXT)
    target.insert([(RESPELT, TEXT, '{ "description" : "Table \\u0072espelt" }', START)])
    target.insert([(CHANGED, TEXT, {"description": "table changed"}, START)])
    settings = {"database_connection": target.source()["config"]["database_connection"]}
    settings["wait_seconds"] = 0
    return write_recipe(tmp_path, table.source(), rest(gms), verification=settings)


@pytest.fixture
def fetched(monkeypatch):
    urns, current = set(), TableReader.current

    def noting(self, keys):
        for record in current(self, keys):
            urns.add(record.urn)
            yield record

    monkeypatch.setattr(TableReader, "current", noting)
    return urns


def test_verify(recipe, fetched):
    report = verified(recipe, exact=True)
    assert found(report) == {("different", CHANGED, TEXT), ("missing", MISSING, TEXT)}
    assert report.source["matched"] == 10
    assert RESPELT in fetched and SAME not in fetched


def test_plan(recipe, fetched):
    changes = json.loads(invoke("plan", recipe, "--json").stdout)["changes"]
    assert {(it["urn"], it["aspect"]) for it in changes} == {(CHANGED, TEXT), (MISSING, TEXT)}
    assert RESPELT in fetched and SAME not in fetched


@pytest.mark.parametrize(
    ("server", "charset", "held", "not_held"),
    [
        ("mysql", "utf8mb3", "名", "😀"),
        ("mariadb", "utf8mb3", "名", "😀"),
        ("mysql", "latin1", "€\x81é", "名"),
        ("mysql", "ascii", "e", "é"),
        ("postgres", None, "😀", "\0"),
    ],
)
def test_a_urn_that_the_database_cannot_hold_is_missing_and_stops_nothing(
    request, tmp_path, table, gms, server, charset, held, not_held
):
    target = AspectTable(request.getfixturevalue(server).create_database())
    if charset:
        target.execute(f"ALTER TABLE metadata_aspect_v2 CONVERT TO CHARACTER SET {charset}")
    target.insert([(dataset(held), TEXT, {}, START)])
    table.insert([(dataset(name), TEXT, {}, START) for name in (held, not_held)])
    settings = {"database_connection": target.database.connection, "wait_seconds": 0}
    recipe = write_recipe(tmp_path, table.source(), rest(gms), verification=settings)
    assert found(verified(recipe, exact=True)) == {("missing", dataset(not_held), TEXT)}
    changes = json.loads(invoke("plan", recipe, "--json").stdout)["changes"]
    assert {it["urn"] for it in changes} == {dataset(not_held)}
    invoke("run", recipe)
    assert (dataset(not_held), TEXT) in {it.key for it in gms.proposals}
