import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from metadata_assets.catalog import file as catalog_file
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from tests.catalog.shelf import Shelf, reads, removed, table

pytestmark = pytest.mark.slow

A, B = table("a"), table("b")

_WRITER = """
import sys
from tests.catalog.shelf import Shelf
from tests.catalog.shelf import reads
from tests.catalog.shelf import table
path, name, batches = sys.argv[1:]
with Shelf(path).open() as writer:
    for batch in range(int(batches)):
        records = [reads(table(f"{name}.{batch}.{n}"), table("source")) for n in range(300)]
        assert not writer.write(records, sync=False)
        print(batch, flush=True)
"""


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def counts(shelf):
    """Current rows, first versions, entities and edges, which `_WRITER` keeps equal."""
    [row] = shelf.sql(
        "SELECT count(*) FILTER (version = 0), count(*) FILTER (version = 1), "
        "(SELECT count(*) FROM catalog_entity), (SELECT count(*) FROM catalog_lineage) "
        "FROM metadata_aspect_v2"
    )
    return set(row)


def test_two_runs_and_a_reader_share_one_new_file(tmp_path):
    shelf = Shelf(tmp_path / "new" / "catalog.duckdb")
    with python(_WRITER, shelf.path, "x", 6) as one, python(_WRITER, shelf.path, "y", 6) as two:
        one.stdout.readline()
        seen = []
        while None in (one.poll(), two.poll()):
            seen.append(counts(shelf))
    assert (one.returncode, two.returncode) == (0, 0)
    assert all(len(each) == 1 for each in seen)
    assert len({each.pop() for each in seen}) > 2, "the reader got no turn between the writes"
    assert counts(shelf) == {3600}


def test_a_kill_in_mid_write_keeps_every_acknowledged_batch_and_no_half_of_one(shelf):
    rng, before = random.Random(0), 0
    for attempt in range(6):
        with python(_WRITER, shelf.path, f"run{attempt}", 1000) as writer:
            writer.stdout.readline()
            time.sleep(rng.uniform(0, 0.25))
            writer.kill()
            acknowledged = 1 + len(writer.stdout.readlines())
        assert writer.returncode == -signal.SIGKILL
        [now] = counts(shelf)
        assert now - before in (acknowledged * 300, (acknowledged + 1) * 300)
        before = now


def test_a_program_that_takes_no_turns_is_waited_for_but_not_for_ever(shelf, monkeypatch):
    code = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    with python(code, shelf.path) as shell, ThreadPoolExecutor() as pool:
        shell.stdout.readline()
        with monkeypatch.context() as patched, pytest.raises(TransientError, match="Gave up"):
            patched.setattr(catalog_file, "LOCK_TIMEOUT_SECONDS", 0.1)
            shelf.ls()
        writing = pool.submit(shelf.put, removed(A))
        time.sleep(0.2)
        assert not writing.done()
        shell.communicate("\n")
        writing.result()
    assert shelf.found(include_removed=True) == [A]


def test_a_wait_ends_when_the_step_is_stopped(shelf):
    stopping = threading.Event()
    stopping.set()
    with shelf.file.reading(), pytest.raises(TransientError, match="Another run or reader"):
        catalog_file.CatalogFile.at(shelf.path, stopping=stopping).prepare()


def test_a_newer_format_is_refused_and_an_older_index_is_rebuilt(shelf):
    shelf.put(reads(A, B))
    with duckdb.connect(shelf.path) as db:
        db.execute("UPDATE catalog_setting SET value = '0' WHERE name = 'index'")
        db.execute("DROP TABLE catalog_lineage")
    assert list(shelf.lineage(A).upstream) == [B]
    with duckdb.connect(shelf.path) as db:
        db.execute("UPDATE catalog_setting SET value = '2' WHERE name = 'format'")
    with pytest.raises(PermanentError, match="Upgrade metadata-assets"):
        shelf.put(removed(A))


def test_files_that_are_no_catalog_are_named_and_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / "sqlite") as db:
        db.execute("CREATE TABLE t (a)")
    with duckdb.connect(tmp_path / "other") as db:
        db.execute("CREATE TABLE t (a INT)")
    (tmp_path / "text").write_text("hello")
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    for name, reason in [
        ("sqlite", "is a SQLite file"),
        ("other", "but no catalog"),
        ("text", "not a DuckDB file"),
        ("data.csv", "not a DuckDB file"),
    ]:
        before = (tmp_path / name).read_bytes()
        for attempt in (Shelf.ls, Shelf.put):
            with pytest.raises(UsageError, match=reason):
                attempt(Shelf(tmp_path / name))
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(UsageError, match="is a folder"):
        Shelf(tmp_path).ls()
    assert not tmp_path.with_suffix(".lock").exists()


def test_making_a_catalog_leaves_its_neighbours_alone(tmp_path):
    neighbour = tmp_path / "shop.duckdb.new"
    neighbour.write_text("mine")
    Shelf(tmp_path / "shop.duckdb").put()
    assert neighbour.read_text() == "mine"


def test_reading_makes_no_catalog(tmp_path):
    with pytest.raises(UsageError, match="There is no catalog"):
        Shelf(tmp_path / "missing.duckdb").ls()
    assert not list(tmp_path.glob("missing*"))


def test_any_file_name_will_do(tmp_path):
    for name in ("catalog_fact.duckdb", "temp", "it's 目录?.json"):
        shelf = Shelf(tmp_path / name)
        shelf.put(reads(A, B))
        assert shelf.found("a") == [A]


def test_no_option_turns_the_download_of_extensions_on(shelf):
    eager = catalog_file.CatalogFile.at(shelf.path, options={"autoinstall_known_extensions": True})
    with eager.reading() as db:
        setting = "SELECT current_setting('autoinstall_known_extensions')"
        assert db.execute(setting).fetchall() == [(False,)]


@pytest.mark.parametrize("rows", [10, 9999])
def test_a_write_whose_checkpoint_fails_is_reported_as_it_ended(shelf, rows):
    """Whether the commit survives depends on its size, and on DuckDB's version."""
    options = {"debug_checkpoint_abort": "before_header", "checkpoint_threshold": "1KB"}
    reported = rows
    try:
        with catalog_file.CatalogFile.at(shelf.path, options=options).writing() as db:
            db.execute(f"INSERT INTO metadata_edge_v2 (src_id) SELECT 'a' FROM range({rows})")
    except PermanentError:
        reported = 0
    assert shelf.sql("SELECT count(*) FROM metadata_edge_v2") == [(reported,)]
