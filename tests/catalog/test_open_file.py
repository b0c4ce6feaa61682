"""The server keeps the file open between requests, and gives it up to whoever asks."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from metadata_assets.catalog import file as catalog_file
from metadata_assets.catalog.web import open_file
from tests.catalog import shop as s
from tests.catalog.shelf import Shelf, removed, table
from tests.catalog.site import served, text_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(catalog_file, "LOCK_TIMEOUT_SECONDS", 20)


def test_requests_share_one_connection(shop):
    catalog = open_file.OpenFile(shop.file)
    with catalog.watched():
        with catalog.reading() as first:
            pass
        with catalog.reading() as second:
            assert first is second


def test_a_writer_gets_its_turn_from_an_idle_server_and_the_next_page_shows_its_work(shelf):
    with served(shelf) as get:
        assert "0 entities" in text_of(get("/", q="a"))
        shelf.put(removed(table("a"), False))
        assert "1 entity" in text_of(get("/", q="a"))
        shelf.put(removed(table("a")))
        assert "0 entities" in text_of(get("/", q="a"))


def test_a_writer_gets_its_turns_from_a_busy_server(shelf):
    done = threading.Event()

    def browse(get):
        while not done.is_set():
            text_of(get("/"))

    with served(shelf) as get, ThreadPoolExecutor() as pool:
        text_of(get("/"))
        readers = [pool.submit(browse, get) for _ in range(3)]
        try:
            for n in range(3):
                shelf.put(removed(table(f"t{n}"), False))
        finally:
            done.set()
        for reader in readers:
            reader.result()
        assert "3 entities" in text_of(get("/"))


def assert_closed_after_a_request(shelf):
    with served(shelf) as get:
        text_of(get("/"))
        for _ in range(400):
            try:
                duckdb.connect(shelf.path).close()
                return
            except duckdb.ConnectionException:
                threading.Event().wait(0.05)
    pytest.fail("the file stayed open")


def test_an_idle_server_closes_the_file_for_programs_that_do_not_queue(shelf, monkeypatch):
    monkeypatch.setattr(open_file, "IDLE_SECONDS", 0.05)
    assert_closed_after_a_request(shelf)


def test_a_server_that_cannot_see_the_queue_does_not_keep_the_file(shelf, monkeypatch):
    """Another user's folder, or a read-only mount, may still have a writer."""
    monkeypatch.setattr(catalog_file.os, "access", lambda *_: False)
    assert_closed_after_a_request(shelf)


def test_a_file_that_was_replaced_or_deleted_is_noticed(shelf, tmp_path):
    other = Shelf(shutil.copy(shelf.path, tmp_path / "other.duckdb"))
    other.put(removed(table("a"), False))
    with served(shelf) as get:
        assert "0 entities" in text_of(get("/"))
        other.path.replace(shelf.path)
        assert "1 entity" in text_of(get("/"))
        shelf.path.unlink()
        assert "There is no catalog" in get("/").text


def test_pages_are_the_same_once_the_extracts_are_made(shop, monkeypatch):
    asked = [
        *(f"/?q={words}" for words in ("orders", "gold amount", "personal", "ada", "用户退款")),
        *("/?container=shop", "/?term=Personal data&q=email"),
        *(f"/entity?urn={urn}" for urn in (s.ORDERS, s.GOLD, s.DATABASE)),
    ]
    monkeypatch.setattr(open_file, "_QUIET_SECONDS", 1e9)
    with served(shop) as get:
        before = [text_of(get(address)) for address in asked]
        made, last = threading.Event(), open_file._EXTRACTS[-1]
        make = type(last).make
        monkeypatch.setattr(
            type(last), "make", lambda self, db: (make(self, db), self is last and made.set())
        )
        monkeypatch.setattr(open_file, "_QUIET_SECONDS", 0)
        assert made.wait(20)
        assert [text_of(get(address)) for address in asked] == before
