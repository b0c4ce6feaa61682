"""A catalog file of format 1 must open in every later release.

`catalog-1.duckdb.xz` is the file, and the JSON files are what it holds. Never make them again:
a new format gets a new set.
"""

import json
import lzma
import os
from pathlib import Path

import pytest

from metadata_assets.catalog import tables
from metadata_assets.core.model.file_format import decode_entry
from metadata_assets.sinks.lite import SINK
from tests.catalog.shelf import Shelf, change, schema

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ENTRIES = json.loads((HERE / "catalog-1.json").read_bytes())
ORDERS = "urn:li:dataset:(urn:li:dataPlatform:mysql,shop.orders,PROD)"


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "catalog.duckdb"
    path.write_bytes(lzma.decompress((HERE / "catalog-1.duckdb.xz").read_bytes()))
    return Shelf(path)


def exported(shelf):
    target = shelf.path.with_suffix(".json")
    shelf.export(target, all_versions=True)
    return json.loads(target.read_bytes())


def in_any_order(entries):
    return sorted(json.dumps(entry, sort_keys=True) for entry in entries)


def test_todays_format_is_stored():
    assert (HERE / f"catalog-{tables.FORMAT}.duckdb.xz").exists()


def test_its_current_values_are_whole(old):
    old.export(target := old.path.with_suffix(".json"))
    then = json.loads((HERE / "catalog-1-current.json").read_bytes())
    assert in_any_order(json.loads(target.read_bytes())) == in_any_order(then)


@pytest.mark.parametrize("later", [0, 1], ids=["today's index", "a later index"])
def test_it_opens_whole(old, later, monkeypatch):
    monkeypatch.setattr(tables, "INDEX_FORMAT", tables.INDEX_FORMAT + later)
    assert in_any_order(exported(old)) == in_any_order(ENTRIES)
    assert old.found("purchase müller") == [ORDERS]
    assert old.found("orders_2019") == []  # It is soft-deleted.
    path = old.lineage(ORDERS, column="amount")
    assert list(path.downstream_column) == ["total", "income"]
    [turned] = old.history(ORDERS, column="state").query("after == 'EnumType'").itertuples()
    assert (turned.version, turned.run_id, turned.time.month) == (2, "scan-2", 2)
    # Checkpoints made against the file stay valid.
    assert SINK.identity(old.config) == f"{old.path}#978920b2e11e4c09a73e085864f33b7d"


def test_it_can_be_written_to(old):
    records = [record for entry in ENTRIES for record in decode_entry(json.dumps(entry).encode())]
    newest = {record.key: record for record in records if not record.is_timeseries}
    old.put(*newest.values(), *(record for record in records if record.is_timeseries))
    assert len(exported(old)) == len(ENTRIES), "a replay must add no version and no event"

    old.put(schema(ORDERS, "id", "voucher"), change(ORDERS, "operation", {"timestampMillis": 1}))
    assert len(exported(old)) == len(ENTRIES) + 2
    assert list(old.history(ORDERS, column="voucher").version) == [3]
    assert old.found("voucher") == [ORDERS]


def test_it_opens_on_a_read_only_disk(old, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    before = old.path.read_bytes()
    assert old.found("purchase müller") == [ORDERS]
    assert list(old.impact(ORDERS, column="amount").may_depend) == [False, False, False, True]
    assert old.path.read_bytes() == before
