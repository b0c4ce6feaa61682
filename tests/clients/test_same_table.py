"""`verification.database_connection` must not be the source's database."""

import os
import shutil

import pytest
import sqlalchemy as sa

from metadata_assets.core.errors import UsageError
from tests.support.pipeline import invoke, write_recipe
from tests.support.table import AspectTable
from tests.support.verifying import add_datasets, verified

pytestmark = pytest.mark.slow


def recipe(tmp_path, table, connection, **settings):
    block = {"database_connection": connection, "wait_seconds": 0, **settings}
    return write_recipe(tmp_path, table.source(), {"type": "console"}, verification=block)


def test_another_address_and_account_are_refused(tmp_path, database):
    add_datasets(table := AspectTable(database), [1])
    reader = database.reader()
    url = sa.make_url(reader.url)
    assert url.host == "127.0.0.1"
    connection = {"sqlalchemy_uri": url.set(host="localhost").render_as_string(False)}
    schema = "public" if url.get_backend_name() == "postgresql" else database.name
    for name in ("metadata_aspect_v2", f"{schema}.metadata_aspect_v2"):
        with pytest.raises(UsageError, match="the source's own database"):
            verified(recipe(tmp_path, table, connection, database_table_name=name))


def test_an_identical_table_beside_it_is_accepted(tmp_path, database):
    add_datasets(table := AspectTable(database), [1])
    add_datasets(AspectTable(database, name="restored", index=False), [1])
    path = recipe(tmp_path, table, database.connection, database_table_name="restored")
    assert verified(path, exact=True).source["matched"] == 3


@pytest.mark.parametrize("server", ["mysql", "postgres"])
def test_an_identical_database_on_the_same_server_is_accepted(tmp_path, request, server):
    original, restored = (
        AspectTable(request.getfixturevalue(server).create_database()) for _ in "ab"
    )
    for table in (original, restored):
        add_datasets(table, [1])
    assert verified(recipe(tmp_path, original, restored.database.connection)).source["matched"] == 3


def test_a_database_of_the_same_name_on_another_server_is_accepted(tmp_path, mysql, mariadb):
    original, restored = (AspectTable(it.create_database("same_name")) for it in (mysql, mariadb))
    for table in (original, restored):
        add_datasets(table, [1])
    assert verified(recipe(tmp_path, original, restored.database.connection)).source["matched"] == 3


def test_a_link_to_a_file_is_refused_and_a_copy_is_not(tmp_path, table):
    for make, code in ((os.link, 2), (shutil.copy, 0)):
        make(table.database.connection["database"], file := tmp_path / f"{code}.sqlite")
        path = recipe(tmp_path, table, {"scheme": "sqlite", "database": str(file)})
        assert invoke("verify", path).returncode == code
        assert invoke("check", path).returncode == bool(code)
