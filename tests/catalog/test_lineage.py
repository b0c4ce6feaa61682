import re

import pytest

from metadata_assets.catalog.web import graph
from metadata_assets.core.errors import UsageError
from tests.catalog import shop as s
from tests.catalog.shelf import carried, change, reads, removed, schema, table
from tests.catalog.site import served, text_of
from tests.support.pipeline import invoke

A, B, C = map(table, "abc")


def hops(frame):
    return [(edge.depth, edge.upstream, edge.downstream) for edge in frame.itertuples()]


def test_a_walk_passes_through_jobs_and_stops_at_its_depth(shop):
    path = [s.ORDERS, s.JOB, s.REVENUE, s.REPORT, s.CHART]
    whole = [(n + 1, path[n], path[n + 1]) for n in range(4)]
    assert hops(shop.lineage(s.ORDERS, depth=None)) == whole
    assert hops(shop.lineage(s.ORDERS, depth=2)) == whole[:2]
    assert hops(shop.lineage("revenue", direction="upstream")) == [
        (1, s.JOB, s.REVENUE),
        (2, s.CUSTOMERS, s.JOB),
        (2, s.ORDERS, s.JOB),
    ]


def test_a_column_is_followed_alone_through_a_job_to_its_source(shop):
    edges = shop.lineage(s.REPORT, column="INCOME", direction="upstream")
    assert list(zip(edges.upstream, edges.upstream_column, strict=True)) == [
        (s.REVENUE, "total"),
        (s.ORDERS, "amount"),
    ]
    assert (edges.via[1], edges.operation[1]) == (s.JOB, "SUM")


def test_an_unknown_column_gets_a_suggestion_and_one_without_lineage_nothing(shop):
    assert shop.lineage(s.ORDERS, column="state").empty
    with pytest.raises(UsageError, match="Did you mean `amount`"):
        shop.lineage(s.ORDERS, column="amuont")


@pytest.mark.parametrize("options", [{"direction": "up"}, {"depth": 0}])
def test_a_wrong_option_is_refused(shop, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        shop.lineage(s.ORDERS, **options)


def test_cycles_end_and_each_edge_comes_once(shelf):
    shelf.put(
        reads(A, A, B, columns=[carried(B, "x", A, "x"), carried(A, "x", A, "x")]),
        reads(B, A, columns=[carried(A, "x", B, "x")]),
    )
    for column in (None, "x"):
        edges = shelf.lineage(A, direction="upstream", depth=None, column=column)
        assert hops(edges) == [(1, A, A), (1, B, A), (2, A, B)]


def test_an_edge_goes_when_its_aspect_stops_naming_it(shelf):
    shelf.put(reads(A, B, C, columns=[carried(B, "x", A, "x")]))
    assert hops(shelf.lineage(B)) == [(1, B, A)]  # Nothing of B itself is stored.
    shelf.put(reads(A, C))
    assert hops(shelf.lineage(A)) == [(1, C, A)]
    assert shelf.sql("FROM catalog_lineage WHERE columns IS NOT NULL") == []


def test_text_that_is_no_urn_makes_no_edge(shelf):
    shelf.put(reads(A, "", "b", B))
    assert hops(shelf.lineage(A)) == [(1, B, A)]


def test_a_soft_deleted_job_carries_nothing_unless_asked_for(shelf):
    ends = {"inputDatasets": [A], "outputDatasets": [B]}
    value = {**ends, "fineGrainedLineages": [carried(A, "x", B, "y")]}
    shelf.put(change(s.JOB, "dataJobInputOutput", value), removed(s.JOB))
    assert shelf.lineage(B).empty and shelf.lineage(B, column="y").empty
    assert hops(shelf.lineage(B, column="y", include_removed=True)) == [(1, A, B)]


def test_column_names_may_hold_anything(shelf):
    odd = "sum(a), b"
    nested = "[version=2.0].[type=struct].address.[type=string].城市"
    raw = {"upstreams": [f"urn:li:schemaField:({C},f(a),b)"]}
    shelf.put(reads(A, B, columns=[carried(B, odd, A, nested), carried(C, "", A, nested) | raw]))
    assert list(shelf.lineage(A, column="address.城市").upstream_column) == [odd, "f(a),b"]


def test_a_job_that_only_reads_a_column_ends_its_path(shelf):
    fields = [f"urn:li:schemaField:({A},{name})" for name in "kx"]
    value = {"inputDatasets": [A], "outputDatasets": [B], "inputDatasetFields": fields}
    value["fineGrainedLineages"] = [carried(A, "x", B, "y")]
    shelf.put(change(s.JOB, "dataJobInputOutput", value))
    edges = shelf.lineage(A, column="k", depth=None)
    assert (hops(edges), list(edges.operation)) == ([(1, A, s.JOB)], ["READ"])
    assert hops(shelf.lineage(A, column="x")) == [(1, A, B)]
    assert hops(shelf.lineage(A, depth=None)) == [(1, A, s.JOB), (2, s.JOB, B)]
    shelf.put(removed(s.JOB))
    assert shelf.lineage(A, column="k").empty


@pytest.mark.parametrize(("columns", "beyond"), [(["ID"], [(2, B, C)]), (["ID", "id"], [])])
def test_letter_case_ends_a_path_only_where_the_schema_has_both(shelf, columns, beyond):
    shelf.put(
        schema(B, *columns),
        reads(B, A, columns=[carried(A, "id", B, "ID")]),
        reads(C, B, columns=[carried(B, "id", C, "id")]),
    )
    assert hops(shelf.lineage(A, column="id")) == [(1, A, B), *beyond]
    assert hops(shelf.lineage(C, column="id")) == [(1, B, C), *[(2, A, B)] * len(beyond)]
    with shelf.file.reading() as db:
        assert graph.draw(db, B, None, None).choices == columns
        cards = {card.about.urn: card.rows for card in graph.draw(db, A, None, "id").cards}
    assert cards[B] == columns


@pytest.mark.slow
@pytest.mark.parametrize(
    ("depth", "ways"), [(1, "upstream and downstream"), (2, None)], ids=["1", "2"]
)
def test_the_command_and_the_page_say_when_more_lies_beyond(shop, depth, ways):
    done = invoke("catalog", "lineage", s.REVENUE, "--depth", depth, "--file", shop.path)
    with served(shop) as get:
        page = get("/entity", urn=s.REVENUE, depth=depth)
    for said in (done.stderr, text_of(page)):
        assert re.findall(r"More lies ([a-z ]+)", said) == ([ways] if ways else [])
    assert (s.CHART in done.stdout) == (depth == 2)
    assert page.text.count("line beyond") == (2 if ways else 0)


@pytest.mark.slow
def test_a_columns_path_does_not_end_in_silence(shop):
    done = invoke("catalog", "lineage", s.REPORT, "--column", "income", "--file", shop.path)
    with served(shop) as get:
        page = text_of(get("/entity", urn=s.REPORT, column="income"))
    for said in (done.stderr, page):
        assert "1 more may depend on this column." in said
