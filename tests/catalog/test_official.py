"""The official client and we on one file."""

import json

import duckdb
import yaml

from tests.catalog import shop as s
from tests.catalog.shelf import Shelf, change, table

A, B = table("a"), table("b")

_WRITE = """
import sys
from datahub.emitter.mcp import MetadataChangeProposalWrapper as Wrapper
from datahub.lite.lite_util import get_datahub_lite
from datahub.metadata.schema_classes import *
path, a, b, *names = sys.argv[1:]
lite = get_datahub_lite({"type": "duckdb", "config": {"file": path}})
for aspect in [
    *(DatasetPropertiesClass(name=name) for name in names),
    UpstreamLineageClass([UpstreamClass(b, "COPY")]),
    *(DatasetProfileClass(timestampMillis=time, rowCount=time) for time in (1, 2)),
]:
    lite.write(Wrapper(entityUrn=a, aspect=aspect))
lite.close()
"""


def test_its_commands_read_our_file(shop, official, tmp_path):
    settings = {"type": "duckdb", "config": {"file": str(shop.path)}}
    home = {"gms": {"server": "http://localhost:1"}, "lite": settings}
    (tmp_path / ".datahubenv").write_text(yaml.safe_dump(home))

    def lite(*arguments):
        done = official.run_cli("lite", *arguments, env={"DATAHUB_SKIP_CONFIG": "false"})
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert set(lite("list-urns").splitlines()) == set(shop.found(include_removed=True, limit=None))
    assert json.loads(lite("get", "--urn", s.CUSTOMERS)) == shop.get(s.CUSTOMERS)
    assert lite("search", "gold", "--no-details").split() == [s.GOLD]


def test_we_open_its_file_without_loss_and_both_go_on_writing(official, tmp_path):
    shelf = Shelf(tmp_path / "theirs.duckdb")
    official.run_python(_WRITE, shelf.path, A, B, "first", "second")
    everything = "FROM metadata_aspect_v2 ORDER BY ALL"
    with duckdb.connect(shelf.path, read_only=True) as db:
        theirs = db.execute(everything).fetchall()

    assert shelf.found("second") == [A]
    assert list(shelf.lineage(A).upstream) == [B]
    assert [v["rowCount"] for _, aspect, v in shelf.contents() if "rowCount" in v] == [1, 2]
    assert shelf.sql(everything) == theirs

    shelf.put(change(A, "datasetProperties", {"name": "third"}))
    official.run_python(_WRITE, shelf.path, A, B, "fourth")
    names = [value["name"] for value in shelf.versions(A, "datasetProperties")]
    assert names == ["first", "second", "third", "fourth"]
    assert (shelf.found("fourth"), shelf.found("third")) == ([A], [])
    assert shelf.sql("SELECT count(*) FROM catalog_event") == [(2,)]
