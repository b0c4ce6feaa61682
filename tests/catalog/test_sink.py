import contextlib
import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from metadata_assets.catalog import file as catalog_file
from metadata_assets.core.errors import Error
from metadata_assets.sinks.lite import SINK, LiteConfig
from tests.catalog.shelf import Shelf, change, removed, table
from tests.support.pipeline import deliver, lite, rest, source, write_recipe

pytestmark = pytest.mark.slow

A, B = table("a"), table("b")


def test_the_default_file_is_the_official_duckdb_one(tmp_path):
    assert LiteConfig().catalog_file.path == tmp_path / ".datahub/lite/datahub.duckdb"


@pytest.mark.parametrize(
    ("block", "advice"),
    [
        ({"type": "sqlite"}, "Set `type: duckdb`"),
        ({"config": {"read_only": True}}, "Remove this key"),
        ({"forward_to": {"type": "file", "config": {"filename": "a.json"}}}, "catalog export"),
        ({"forward_to": {"type": "datahub-rset"}}, "Did you mean `datahub-rest`"),
    ],
)
def test_a_wrong_block_says_what_to_set(block, advice):
    with pytest.raises(ValidationError, match=advice):
        LiteConfig(**block)


def test_the_report_says_how_to_open_the_catalog(tmp_path):
    shelf = Shelf(tmp_path / "my catalog.duckdb")
    shelf.put()
    command = ["metadata-assets", "catalog", "serve", "--file", str(shelf.path)]
    assert shlex.split(shelf.report.sink["open_with"]) == command


def test_a_catalog_made_anew_is_another_target(shelf):
    first = SINK.identity(shelf.config)
    shelf.put(removed(A))
    assert SINK.identity(shelf.config) == first
    shelf.path.unlink()
    shelf.put()
    assert SINK.identity(shelf.config) != first


def test_an_unchanged_catalog_is_not_opened_again_for_its_identity(shelf, monkeypatch):
    first = SINK.identity(shelf.config)
    monkeypatch.delattr("duckdb.connect")
    assert SINK.identity(shelf.config) == first


def test_threads_read_a_catalog_in_a_read_only_folder_at_once(shelf, monkeypatch):
    shelf.put(removed(A))
    monkeypatch.setattr(catalog_file.os, "access", lambda *_: False)
    with SINK.reader(shelf.config) as reader, ThreadPoolExecutor(2) as threads:
        reads = [lambda: list(reader.urns("dataset")), lambda: reader.current([(A, "status")])]
        assert [len(it) for it in threads.map(lambda read: read(), reads * 20)] == [1] * 40


def test_the_wait_for_a_catalog_in_a_read_only_folder_ends(shelf, monkeypatch):
    shelf.put(removed(A))
    monkeypatch.setattr(catalog_file.os, "access", lambda *_: False)
    monkeypatch.setattr(catalog_file, "LOCK_TIMEOUT_SECONDS", 0.05)
    file = shelf.config.catalog_file
    with ThreadPoolExecutor(1) as threads, file.reading():
        second = threads.submit(contextlib.ExitStack().enter_context, file.reading())
        assert "Gave up waiting" in str(second.exception(timeout=10))


def test_check_changes_nothing_and_finds_what_would_stop_a_run(shelf, tmp_path):
    def check(path, **options):
        [finding] = SINK.check(LiteConfig(config={"file": str(path), "options": options}))
        return finding.status, finding.message

    assert check(tmp_path / "new/c.duckdb") == ("ok", f"{tmp_path}/new/c.duckdb will be made")
    assert not (tmp_path / "new").exists()
    assert check(shelf.path / "below-a-file")[0] == "failed"
    for path in (shelf.path, tmp_path / "new.duckdb"):
        status, message = check(path, memroy_limit="1GB")
        assert status == "failed" and "memroy_limit" in message


def test_the_catalog_keeps_what_the_other_sink_accepts(shelf, gms, tmp_path):
    tags = [f"urn:li:tag:t{n}" for n in range(300)]
    entries = [
        {"entityUrn": tag, "entityType": "tag", "changeType": "UPSERT", "aspectName": "status"}
        | {"aspect": {"json": {"removed": False}}}
        for tag in tags
    ]
    (tmp_path / "in.json").write_text(json.dumps(entries))
    gms.faults.refuse(lambda proposal: proposal.urn == tags[7], 422, "no")
    sink = lite(shelf.path)
    sink["config"]["forward_to"] = rest(gms)
    deliver(write_recipe(tmp_path, source("file", path=str(tmp_path / "in.json")), sink))
    accepted = set(tags) - {tags[7]}
    assert set(shelf.found(limit=None)) == {urn for urn, _ in gms.aspects} == accepted


def test_an_outage_of_the_other_sink_stores_nothing(shelf, gms, table, tmp_path):
    table.fill(1)
    gms.faults.fail(401, times=None, when=lambda request: request.proposals)
    (sink := lite(shelf.path))["config"]["forward_to"] = rest(gms)
    with pytest.raises(Error, match="401"):
        deliver(write_recipe(tmp_path, table.source(), sink))
    assert shelf.contents() == []


def test_lanes_that_commit_together_each_get_their_own_refusal(shelf):
    batches = [[removed(table(f"t{n}")), change(table(f"t{n}"), "status", [])] for n in range(12)]
    with shelf.open() as writer, ThreadPoolExecutor(len(batches)) as pool:
        answers = list(pool.map(lambda batch: writer.write(batch, sync=False), batches))
    assert [[no.record for no in answer] for answer in answers] == [b[1:] for b in batches]
    assert len(shelf.contents()) == shelf.report.sink["versions_written"] == 12
    assert shelf.report.sink["aspects_unchanged"] == 0
