import json
import subprocess
import sys

import pytest

from metadata_assets.catalog import stored
from metadata_assets.core.errors import UsageError
from tests.catalog import shop as s
from tests.catalog.shelf import Shelf, change, removed, table
from tests.support.pipeline import deliver, invoke, lite, source, write_recipe

pytestmark = pytest.mark.slow


def catalog(shelf, *arguments):
    done = invoke("catalog", *arguments, "--file", shelf.path)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("arguments", "words", "key", "value"),
    [
        (["search", "每个", "用户"], ["退款记录", "description", s.REFUNDS], "urn", s.REFUNDS),
        (["ls", "/flink"], ["/flink/sum_revenue", "1", s.FLOW], "children", 1),
        (
            ["lineage", "revenue", "--column", "total", "--direction", "upstream"],
            ["orders.amount", "revenue.total", "insert_revenue", "SUM", s.ORDERS],
            *("via", s.JOB),
        ),
        (
            ["history", s.ORDERS, "--column", "state", "-a", "schemaMetadata"],
            ["2024-02-01", "scan-2", "VARCHAR(8)", "->", "ENUM('new','paid')"],
            *("time", "2024-02-01T00:00:00+00:00"),
        ),
    ],
)
def test_a_table_for_people_and_json_for_scripts(shop, arguments, words, key, value, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    first_row = catalog(shop, *arguments).splitlines()[1]
    assert set(words) <= set(first_row.split())
    assert json.loads(catalog(shop, *arguments, "--json"))[0][key] == value


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["get", s.ORDERS, "-a", "schemaMetdata"], "Did you mean `schemaMetadata`"),
        (["history", s.ORDERS, "-a", "schemaMetdata"], "Did you mean `schemaMetadata`"),
        (["search", "orders", "--type", "datset", "--env", "prod"], "Did you mean `dataset`"),
        (["search", "--owner", "Ada Miller"], "Did you mean `Ada Müller`"),
        (["history", s.ORDERS, "-a", "ownership", "-a", "globalTag"], "Did you mean `globalTags`"),
        (["history", s.ORDERS, "--column", "amuont"], "Did you mean `amount`"),
    ],
)
def test_an_empty_answer_names_the_slip(shop, arguments, hint):
    said = invoke("catalog", *arguments, "--file", shop.path).stderr
    assert (hint in said, said.count("There is no")) == (True, 1)


def test_a_search_for_what_is_soft_deleted_says_so(shop):
    said = invoke("catalog", "search", s.RETIRED, "--file", shop.path).stderr
    assert "1 match is soft-deleted, and so hidden. Add --include-removed." in said


def test_a_narrow_encoding_stops_nothing(shop, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert s.REFUNDS in catalog(shop, "search", "每个")
    assert json.loads(catalog(shop, "search", "每个", "--json"))[0]["name"] == "退款记录"


@pytest.mark.parametrize("text", ["[project]\n", '[\n  {"entityType": "written by hand"}\n]'])
def test_export_replaces_no_other_file_that_starts_with_a_bracket(shop, tmp_path, text):
    (other := tmp_path / "other").write_text(text)
    with pytest.raises(UsageError, match="no earlier export"):
        shop.export(other)
    assert other.read_text() == text


def test_get(shop):
    answer = catalog(shop, "get", s.ORDERS, "-a", "datasetProfile", "--as-of", "2024-01-01T01:00Z")
    assert json.loads(answer)["datasetProfile"]["rowCount"] == 900


def test_metadata_cannot_steer_the_terminal(shelf):
    name = "[bold]a\x1b[2J\nb\x9b\ud83d"
    shelf.put(change(table("a"), "datasetProperties", {"name": name}))
    assert catalog(shelf, "search").splitlines()[1].startswith("[bold]a\\u001b[2J\\u000ab\\u009b")
    printed = catalog(shelf, "get", table("a"))
    assert printed.isascii() and json.loads(printed)["datasetProperties"]["name"] == name


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["get", "nobody"], "`nobody`"),
        (["impact", s.ORDERS, "--column", "amuont"], "Did you mean `amount`"),
        (["ls", "/nowhere"], "/nowhere"),
        (["get", s.ORDERS, "--as-of", "soon"], "give a time"),
    ],
)
def test_a_wrong_command_exits_2_and_names_the_cause(shop, arguments, cause):
    done = invoke("catalog", *arguments, "--file", shop.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_an_export_fills_another_catalog_with_the_same_versions(shop, tmp_path):
    target, copy = tmp_path / "export.json", Shelf(tmp_path / "copy.duckdb")
    catalog(shop, "export", target, "--all-versions")
    deliver(write_recipe(tmp_path, source("file", path=str(target)), lite(copy.path)))
    ours, theirs = (
        [(r.key, r.json()) for r in stored.proposals(shelf.file, all_versions=True)]
        for shelf in (shop, copy)
    )
    assert ours == theirs and len(ours) == len(list(s.records()))


def test_an_export_replaces_nothing_but_an_earlier_export(shop, shelf, tmp_path):
    notes, earlier = tmp_path / "notes.txt", tmp_path / "export.json"
    notes.write_text("mine")
    for target in (shop.path, shelf.path, notes):
        before = target.read_bytes()
        done = invoke("catalog", "export", target, "--file", shop.path)
        assert done.returncode == 2 and "is no earlier export" in done.stderr
        assert target.read_bytes() == before
    with pytest.raises(UsageError, match="is no earlier export"):
        shop.export(tmp_path)
    assert shelf.export(earlier) == 0
    assert shop.export(earlier) == len(json.loads(earlier.read_text())) > 0


def test_an_export_puts_definitions_first(shelf):
    assert json.loads(catalog(shelf, "export")) == []
    urns = ["urn:li:dataType:t", "urn:li:structuredProperty:p", "urn:li:chart:(a,b)"]
    shelf.put(*map(removed, urns))
    assert [entry["entityUrn"] for entry in json.loads(catalog(shelf, "export"))] == urns


def test_the_commands_import_nothing_heavy_until_they_run():
    code = "import sys, metadata_assets.cli.catalog; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"duckdb", "pandas", "starlette", "pydantic"} & set(loaded)
