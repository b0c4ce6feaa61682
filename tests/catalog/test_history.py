import json
from datetime import UTC, datetime, timedelta

import pytest

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.differences import brief
from metadata_assets.engine.changes import wording
from tests.catalog import shop as s
from tests.catalog.shelf import change, field, schema, table
from tests.support.pipeline import invoke, lite, source, write_recipe

A = table("a")
ADD_TAG = {"op": "add", "path": "/tags/urn:li:tag:t", "value": {"tag": "urn:li:tag:t"}}


def changes(frame):
    return [(row.change, row.path, row.before, row.after) for row in frame.itertuples()]


def test_who_turned_this_column_into_an_enum(shop):
    history = shop.history(s.ORDERS, column="state")
    [row] = history[history.after == "EnumType"].itertuples()
    assert (row.path, row.before, row.version) == ("fields[state].type", "StringType", 2)
    assert (row.time, row.run_id, row.actor) == (datetime(2024, 2, 1, tzinfo=UTC), "scan-2", s.ADA)
    assert set(history.column) == {"state"}
    assert (history.change.iloc[-1], history.run_id.iloc[-1]) == ("added", "scan-1")


def test_a_column_may_be_given_as_its_field_path(shop):
    history = shop.history(s.REVENUE, column=" [version=2.0].[type=double].total ")
    assert list(history.path) == ["fields[total]"]


def test_columns_are_matched_by_name_not_by_place(shop):
    history = shop.history(s.ORDERS, aspects="schemaMetadata")
    assert list(zip(history.change, history.path, strict=True)) == [
        ("changed", "fields[state].nativeDataType"),
        ("changed", "fields[state].type"),
        ("added", "fields[state].description"),
        ("added", "fields[region]"),
        ("removed", "fields[fax]"),
        ("created", ""),
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"n": 2**63}, {"n": 2**63 + 1}, [("changed", "n", 2**63, 2**63 + 1)]),
        ({"n": 1}, {"n": True}, [("changed", "n", 1, True)]),
        (
            {"v": ["a"]},
            {"v": ["b"]},
            [("added", "v[b]", None, "b"), ("removed", "v[a]", "a", None)],
        ),
        ({"v": ["a", "b"]}, {"v": ["b", "a"]}, [("changed", "v.order", ["a", "b"], ["b", "a"])]),
        ({"v": ["a"]}, {"v": ["a", "a"]}, [("changed", "v", ["a"], ["a", "a"])]),
        ({"v": {"a": 1}}, {"v": [1]}, [("changed", "v", {"a": 1}, [1])]),
        ({}, {"v": []}, [("added", "v", None, [])]),
    ],
)
def test_differences(shelf, old, new, expected):
    shelf.put(change(A, "custom", old), change(A, "custom", new))
    assert changes(shelf.history(A))[:-1] == expected


def test_versions_keep_their_order_when_their_clocks_disagree(shelf):
    shelf.put(schema(A, "a", lastObserved=2000), schema(A, "b", lastObserved=1000))
    assert list(shelf.history(A).version) == [2, 2, 1]
    assert shelf.get(A)["schemaMetadata"]["fields"][0]["fieldPath"] == "b"


def test_get_as_of_an_earlier_time(shop):
    then = shop.get(s.ORDERS, as_of=datetime(2024, 1, 1, 12))
    assert list(then) == ["urn", "datasetProfile", "schemaMetadata"]
    assert then["datasetProfile"]["rowCount"] == 900
    assert then["schemaMetadata"]["fields"][-1]["fieldPath"] == "fax"


def test_a_name_stands_for_a_urn_only_if_it_is_unique(shop):
    assert shop.get(" Shop.Customers", aspects=["container"]) == {
        "urn": s.CUSTOMERS,
        "container": {"container": s.DATABASE},
    }
    with pytest.raises(UsageError, match="2 entities are named") as error:
        shop.get("orders")
    assert s.ORDERS in str(error.value) and s.DRAFT in str(error.value)
    for unknown in ("nobody", A):
        with pytest.raises(UsageError, match="search"):
            shop.get(unknown)


def load(shelf, folder, file):
    """Runs a recipe that reads the file into the catalog. Returns the run's id."""
    recipe = write_recipe(folder, source("file", path=str(file)), lite(shelf.path))
    report = folder / "report.json"
    assert invoke("run", recipe, "--report-to", report).returncode == 0
    return json.loads(report.read_text())["run_id"]


@pytest.mark.slow
@pytest.mark.parametrize("system", [{"lastObserved": 5}, {"runId": "no-run-id-provided"}])
def test_a_record_that_names_no_run_is_credited_to_the_one_that_loaded_it(shelf, system):
    shelf.put(schema(A, "a", **system), change(A, "globalTags", [ADD_TAG], "PATCH", **system))
    assert list(shelf.history(A).run_id) == ["test", "test"]


@pytest.mark.slow
def test_an_edited_export_also_names_the_run_that_loaded_it(shelf, tmp_path):
    shelf.put(
        schema(A, field("id", "INT"), runId="old", lastObserved=1000),
        change(A, "status", {}, runId="later", lastObserved=2000),
    )
    shelf.export(file := tmp_path / "export.json")
    file.write_text(file.read_text().replace('"INT"', '"TEXT"'))
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    run_id = load(shelf, tmp_path, file)

    edited, *earlier = shelf.history(A).itertuples()
    assert (edited.after, edited.run_id, edited.time.year) == ("TEXT", "old", 1970)
    assert edited.loaded_run_id == run_id and before <= edited.loaded_time <= datetime.now(UTC)
    assert [row.loaded_run_id for row in earlier] == ["test", "test"]
    line = invoke("catalog", "history", A, "--file", shelf.path).stdout.splitlines()[1]
    assert run_id in line and f"{edited.loaded_time:%Y-%m-%d %H:%M:%S}" in line


@pytest.mark.slow
def test_a_runs_own_change_names_it_once(shelf):
    shelf.put(schema(A, "a", runId="test"))
    assert "Loaded" not in invoke("catalog", "history", A, "--file", shelf.path).stdout


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("a" * 400 + "x" + "b" * 400, "a" * 400 + "y" + "b" * 400, f"…{'a' * 30}y{'b' * 30}…"),
        ("a" * 400, "x" + "a" * 400, f"x{'a' * 30}…"),
        ("one two", "one\ntwo", '"one\\ntwo"'),
    ],
    ids=["in the middle", "at the start", "in spaces alone"],
)
def test_a_changed_text_is_shown_where_it_differs(before, after, shown):
    old, new = brief(before, after, "description")
    assert old != new == shown


@pytest.mark.parametrize("place", ["lastModified", "auditStamp", "aspectModified"])
def test_a_stamp_that_an_earlier_version_had_credits_nobody(shelf, place):
    def version(column, time):
        value, stamp = {"fields": [field(column)]}, {place: {"time": time, "actor": s.ADA}}
        if place == "aspectModified":
            return change(A, "schemaMetadata", value, **stamp)
        return change(A, "schemaMetadata", value | stamp)

    shelf.put(version("a", 5), version("b", 5), version("c", 6), version("a", 5))
    history = shelf.history(A).fillna({"actor": ""})
    actors = dict(zip(history.version, history.actor, strict=True))
    assert actors == {1: s.ADA, 2: "", 3: s.ADA, 4: ""}


def test_a_type_that_changes_inside_a_field_path_is_a_change_of_that_column(shelf):
    old, new = (field(f"[version=2.0].[type={kind}].n", kind) for kind in ("int", "long"))
    union = [f"[version=2.0].[type=union].[type={kind}].u" for kind in ("int", "string")]
    shelf.put(schema(A, old, *union), schema(A, new, union[0]))
    assert [row[:2] for row in changes(shelf.history(A))] == [
        ("changed", "fields[n].fieldPath"),
        ("changed", "fields[n].nativeDataType"),
        ("removed", "fields[u]"),
        ("created", ""),
    ]
    assert wording.lines({"fields": [old]}, {"fields": [new]}) == ["n: int -> long"]
