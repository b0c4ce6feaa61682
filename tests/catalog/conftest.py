import shutil

import pytest

from tests.catalog import shop as sample
from tests.catalog.shelf import Shelf


@pytest.fixture(scope="session")
def blank(tmp_path_factory):
    """The file of an empty catalog, to be copied."""
    shelf = Shelf(tmp_path_factory.mktemp("blank") / "catalog.duckdb")
    shelf.file.prepare()
    return shelf.path


@pytest.fixture
def shelf(blank, tmp_path):
    """An empty catalog."""
    return Shelf(shutil.copy(blank, tmp_path))


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The catalog of `tests.catalog.shop`. Tests only read it."""
    shelf = Shelf(tmp_path_factory.mktemp("shop") / "catalog.duckdb")
    shelf.put(*sample.records())
    return shelf
