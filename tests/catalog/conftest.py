import shutil

import pytest

from tests.catalog import shop as sample
from tests.catalog.shelf import Shelf


@pytest.fixture(scope="session")
def _blank(tmp_path_factory):
    blank = Shelf(tmp_path_factory.mktemp("blank") / "catalog.duckdb")
    blank.file.prepare()
    return blank.path


@pytest.fixture
def shelf(_blank, tmp_path):
    """An empty catalog."""
    return Shelf(shutil.copy(_blank, tmp_path))


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The catalog of `tests.catalog.shop`. Tests only read it."""
    shelf = Shelf(tmp_path_factory.mktemp("shop") / "catalog.duckdb")
    shelf.put(*sample.records())
    return shelf
