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
