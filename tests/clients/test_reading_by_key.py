"""A read by key takes few queries, and gives only the keys that were asked for."""

import pytest
import sqlalchemy as sa

from metadata_assets.clients.aspect_table import table as aspect_table
from metadata_assets.clients.readers import TableReader
from tests.clients.test_aspect_table import make_table, reader  # noqa: F401
from tests.support.table import START, AspectTable, dataset

ASPECTS = ["status", "domains", "it's :odd", "subTypes"]
ROWS = [(dataset(n), name, {"n": n}, START) for n in range(30) for name in ASPECTS]
WANTED = [row[:2] for row in ROWS[::3]][::-1]


@pytest.fixture
def target(tmp_path, make_table):  # noqa: F811
    table = make_table()
    table.insert(ROWS)
    table.insert((*row, None, 1) for row in ROWS)
    with reader(tmp_path, table) as opened:
        yield TableReader(opened)


@pytest.fixture
def queries():
    made = []

    def note(connection, cursor, statement, *_):
        made.extend([statement] * ("metadata_aspect_v2" in statement))

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield made
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


def test_keys_of_many_aspects_take_one_query(target, queries):
    found = list(target.current([*WANTED, (dataset("absent"), "status")]))
    assert sorted(record.key for record in found) == sorted(WANTED)
    assert len(queries) == 1


def test_rows_with_one_stamp_come_in_the_order_that_was_asked(target):
    assert [record.key for page in target.pages(WANTED) for record in page] == WANTED


def test_values_that_pass_a_page_come_in_several(target, monkeypatch):
    monkeypatch.setattr(aspect_table, "PAGE_BYTES", 100)
    pages = list(target.pages(WANTED))
    assert sorted(record.key for page in pages for record in page) == sorted(WANTED)
    assert max(sum(len(record.value) for record in page) for page in pages) <= 100


@pytest.mark.slow
@pytest.mark.parametrize("key", [(dataset("😀\0"), "status"), (dataset(1), "😀\0")])
def test_a_key_that_the_database_cannot_hold_is_absent(tmp_path, database, key):
    table = AspectTable(database)
    if database.engine.dialect.name == "mysql":
        table.execute("ALTER TABLE metadata_aspect_v2 CONVERT TO CHARACTER SET utf8mb3")
    table.insert(ROWS)
    with reader(tmp_path, table) as opened:
        assert not any(opened.current_pages([key]))
        assert not opened.listed([key], history=True)
        assert key not in opened.digests_of([key])
        assert key not in dict(opened.sizes([key[0]]))
        assert opened.existing([dataset("😀\0")]) == set()
