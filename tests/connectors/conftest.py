import pytest

from tests.connectors.recipes import TEAM
from tests.support.pipeline import rest, write_recipe


@pytest.fixture(autouse=True)
def _team_code(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TEAM))
    monkeypatch.syspath_prepend(TEAM)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def recipe(tmp_path, official, gms):
    def write(source, sink=None, connector=(), **top):
        connector = {"python": str(official.python)} | dict(connector)
        return write_recipe(tmp_path, source, sink or rest(gms), connector=connector, **top)

    return write
