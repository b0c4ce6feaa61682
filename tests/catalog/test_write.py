import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metadata_assets.catalog import stored, tables
from tests.catalog.shelf import Shelf, change, reads, removed, table

pytestmark = pytest.mark.slow

A, B = table("a"), table("b")


def named(name, entity=A, **options):
    return change(entity, "datasetProperties", {"name": name}, **options)


def test_only_a_changed_value_makes_a_version(shelf):
    shelf.put(change(A, "custom", b'{"a": 1, "b": 2}', runId="first", lastObserved=5))
    shelf.put(change(A, "custom", b'{"b":2,"a":1.0}', runId="second", lastObserved=6))
    [current] = stored.lookup(shelf.file, [(A, "custom")])
    assert current.value == b'{"a": 1, "b": 2}'
    assert json.loads(current.system_metadata)["runId"] == "second"
    assert list(shelf.history(A).run_id) == ["first"]

    shelf.put(change(A, "custom", {"a": True, "b": 2}), change(A, "custom", {"a": 1, "b": 2}))
    assert [repr(value["a"]) for value in shelf.versions(A, "custom")] == ["1", "True", "1"]
    assert (shelf.report.sink["versions_written"], shelf.report.sink["aspects_unchanged"]) == (3, 1)


def test_a_change_amid_unchanged_values_is_indexed(shelf):
    with shelf.open() as writer:
        writer.write([named("old")] * 3, sync=False)
        writer.write([named("new"), reads(A, B)], sync=False)
    assert (shelf.found("new"), shelf.found("old")) == ([A], [])
    incremental = _derived(shelf)
    shelf.reindex()
    assert incremental == _derived(shelf)


def test_values_that_differ_only_in_where_true_stands_are_different(shelf):
    shelf.put(change(A, "custom", {"a": True, "b": 1}), change(A, "custom", {"a": 1, "b": True}))
    assert len(shelf.versions(A, "custom")) == 2


def test_values_come_back_byte_for_byte(shelf):
    values = [
        b'{"n": 123456789012345678901234567890, "x": 1.10, "e": 1e400}',
        '{"description": "订单 😀 \\u0000 \' \\" ; --"}'.encode(),
        b'{"description": "half \\ud83d of a pair, \\\\ud83d, whole \\ud83d\\ude00"}',
        b'{"description": "our own mark: \\ufdd0d83d"}',
        b'\n {"deep": ' + b"[" * 199 + b"]" * 199 + b"}",
    ]
    records = [change(table(f"t{n}"), "customInfo", value) for n, value in enumerate(values)]
    shelf.put(*records)
    back = stored.lookup(shelf.file, [record.key for record in records])
    assert {r.key: r.value for r in back} == {r.key: r.value for r in records}


def test_rare_cells_of_a_large_batch_are_stored_whole(shelf):
    """DuckDB infers the type of a DataFrame's column from a sample of its rows."""
    records = [change(table(f"t{n}"), "custom", {}, lastObserved=1) for n in range(5000)]
    records[7] = change(A, "globalTags", {"tags": [{"tag": "urn:li:tag:é"}]}, lastObserved=2**40)
    shelf.put(*records, change("urn:li:tag:é", "status", {}, lastObserved=1))
    assert shelf.sql("SELECT max(createdon), count(*) FROM metadata_aspect_v2") == [(2**40, 10_002)]
    targets = shelf.sql("SELECT target FROM catalog_fact WHERE target IS NOT NULL")
    assert targets == [(tables.id_of("urn:li:tag:é"),)]


def test_each_bad_record_is_refused_alone_with_its_reason(shelf):
    bad = {
        "URN is not valid": change("urn:li:dataset:(broken", "status", {}),
        "half of a surrogate": change("urn:li:tag:\ud83d", "status", {}),
        "not JSON": change(A, "status", b'{"removed": '),
        "not a JSON object": change(A, "status", [1]),
        "200 levels deep": change(A, "status", b'{"a":' * 201 + b"1" + b"}" * 201),
        "no usable name": change(A, "", {}),
        "change type MERGE": change(A, "status", {}, "MERGE"),
        "timestampMillis": change(A, "datasetProfile", {"rowCount": 1}),
        "takes UPSERT": change(A, "datasetProfile", [], "PATCH"),
        "system metadata": type(named("x"))(A, "status", b"{}", b"[1]"),
        "patch cannot be applied": change(A, "globalTags", [{"op": "move", "path": "/a"}], "PATCH"),
        "not-a-date": named("y", B, headers={"If-Modified-Since": "not-a-date"}),
    }
    refusals = shelf.write(named("b", B), *bad.values())
    assert len(refusals) == len(bad)
    for (reason, record), refusal in zip(bad.items(), refusals, strict=True):
        assert refusal.record is record and reason in refusal.reason
    assert shelf.contents() == [(B, "datasetProperties", {"name": "b"})]


def test_create_and_conditions_act_as_on_a_server(shelf):
    shelf.put(named("first", kind="CREATE"))
    refused = [
        named("again", kind="CREATE"),
        change(A, "status", {}, "CREATE_ENTITY"),
        named("stale", headers={"If-Version-Match": "-1"}),
        named("late", headers={"If-Unmodified-Since": "2001-01-01T00:00:00Z"}),
    ]
    accepted = [
        named("quiet", kind="CREATE", headers={"If-None-Match": "*"}),
        named("second", headers={"If-Version-Match": "1"}),
        named("b", B, kind="CREATE_ENTITY"),
    ]
    assert [refusal.record for refusal in shelf.write(*refused, *accepted)] == refused
    assert shelf.versions(A, "datasetProperties") == [{"name": "first"}, {"name": "second"}]


def test_deleting_an_aspect_or_an_entity_takes_its_versions_events_and_edges(shelf):
    profile = change(A, "datasetProfile", {"timestampMillis": 1})
    shelf.put(named("one"), named("two"), profile, reads(A, B), named("b", B))
    shelf.put(change(A, "datasetProperties", kind="DELETE"))
    assert list(shelf.get(A)) == ["urn", "datasetProfile", "upstreamLineage"]
    assert shelf.found("two") == []

    shelf.put(change(A, "datasetKey", kind="DELETE"))
    assert shelf.contents() == [(B, "datasetProperties", {"name": "b"})]
    assert shelf.lineage(B).empty
    shelf.put(change(B, "datasetProperties", kind="DELETE"), change(A, "status", kind="DELETE"))
    assert list(stored.urns(shelf.file)) == []


def test_events_accumulate_and_a_replay_overwrites(shelf):
    def profile(time, rows, **more):
        return change(A, "datasetProfile", {"timestampMillis": time, "rowCount": rows, **more})

    events = [profile(3, 30), profile(1, 10), profile(1, 11, partitionSpec={"partition": "p"})]
    shelf.put(*events)
    shelf.put(*events, profile(3, 31))
    held = stored.lookup(shelf.file, [(A, "datasetProfile"), (B, "status")])
    assert sorted(record.json()["rowCount"] for record in held) == [10, 11, 31]
    assert shelf.get(A)["datasetProfile"]["rowCount"] == 31


def test_the_order_of_an_events_fields_does_not_make_it_another(shelf):
    def profile(window):
        event = {"timestampMillis": 1, "partitionSpec": {"timePartition": window}}
        return change(A, "datasetProfile", event)

    shelf.put(profile({"start": 1, "length": 2}), profile({"length": 2, "start": 1}))
    assert len(shelf.contents()) == 1


def test_a_link_nested_without_end_costs_no_record(shelf):
    deep = "urn:li:tag:(" * 1500 + "x" + ",y)" * 1500
    shelf.put(change(A, "globalTags", {"tags": [{"tag": deep}]}), named("b", B))
    assert shelf.found() == [A, B]


def test_an_aspect_of_many_megabytes_is_stored(shelf):
    value = {"blob": "x" * 15_000_000}
    shelf.put(change(A, "custom", value))
    assert shelf.get(A)["custom"] == value


def test_urns_come_in_order_across_pages(shelf, monkeypatch):
    monkeypatch.setattr(stored, "URNS_PER_PAGE", 2)
    urns = [f"urn:li:tag:{name}" for name in "dbéac"]
    shelf.put(*map(removed, urns))
    assert list(stored.urns(shelf.file)) == sorted(urns)


def _derived(shelf):
    with shelf.file.reading() as db:
        return [sorted(db.execute(f"FROM {t}").fetchall(), key=repr) for t in tables.DERIVED]


_ENTITY = st.sampled_from([A, B])
_DELETED = st.sampled_from(["datasetKey", "datasetProperties", "upstreamLineage", "operation"])
_RECORD = st.one_of(
    st.builds(named, st.sampled_from("xy"), _ENTITY),
    st.builds(reads, _ENTITY, _ENTITY),
    st.builds(lambda e, t: change(e, "operation", {"timestampMillis": t}), _ENTITY, st.just(1)),
    st.builds(lambda entity, aspect: change(entity, aspect, kind="DELETE"), _ENTITY, _DELETED),
)


@settings(max_examples=15)
@given(st.lists(st.lists(_RECORD, min_size=2, max_size=6), min_size=2, max_size=3))
def test_any_batches_give_what_a_dict_gives_and_the_index_that_a_rebuild_gives(
    blank, tmp_path_factory, batches
):
    shelf, model = Shelf(shutil.copy(blank, tmp_path_factory.mktemp("model"))), {}
    for batch in batches:
        shelf.put(*batch)
        for r in batch:
            if r.change_type == "DELETE":
                gone = [k for k in model if k == r.key or (r.is_key_aspect and k[0] == r.urn)]
                model = {key: values for key, values in model.items() if key not in gone}
            elif model.setdefault(r.key, [])[-1:] != [r.json()]:
                model[r.key].append(r.json())
    held = [(r.key, r.json()) for r in stored.proposals(shelf.file, all_versions=True)]
    assert held == [(key, value) for key in sorted(model) for value in model[key]]
    incremental = _derived(shelf)
    shelf.reindex()
    assert incremental == _derived(shelf)
