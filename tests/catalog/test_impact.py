import csv
import io
import json

import pytest

from metadata_assets.catalog import impact
from metadata_assets.catalog.web import graph
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model import impact as model
from metadata_assets.core.model.lineage import Link
from metadata_assets.core.model.urn import schema_field
from tests.catalog import shop as s
from tests.catalog.shelf import carried, change, reads, removed, schema, table
from tests.catalog.site import links_in, served, text_of
from tests.support.pipeline import invoke

pytestmark = pytest.mark.slow

A, B, C, D = map(table, "abcd")
BOARD, WALL = "urn:li:dashboard:(looker,board)", "urn:li:dashboard:(looker,wall)"
MAY = "may depend"


def walk(shelf, urn, *columns, **bounds):
    with shelf.file.reading() as db:
        return impact.dependents(db, urn, columns, **bounds)


def reached(shelf, urn, *columns):
    found = walk(shelf, urn, *columns)
    assert found.cut_short is None
    return {
        it.urn: (it.distance, MAY if it.may_depend else " ".join(it.columns))
        for it in found.dependents
    }


def job(inputs, outputs, columns=(), urn=s.JOB, **more):
    ends = {"inputDatasets": inputs, "outputDatasets": outputs}
    return change(urn, "dataJobInputOutput", {**ends, "fineGrainedLineages": columns, **more})


def test_all_that_is_downstream_depends_on_an_entity(shop):
    path = (s.JOB, s.REVENUE, s.REPORT, s.CHART)
    assert reached(shop, s.ORDERS) == {urn: (n, "") for n, urn in enumerate(path, 1)}


def test_a_column_reaches_its_job_its_copies_and_what_names_no_columns(shop):
    assert reached(shop, s.ORDERS, "amount") == {
        s.JOB: (1, ""),
        s.REVENUE: (2, "total"),
        s.REPORT: (3, "income"),
        s.CHART: (4, MAY),
    }
    assert reached(shop, s.ORDERS, "region") == {s.JOB: (1, ""), s.REVENUE: (2, "region")}
    assert reached(shop, s.ORDERS, "amount", "region")[s.REVENUE] == (2, "region total")
    assert reached(shop, s.ORDERS, "state") == {}


def test_a_path_goes_on_from_a_chart_to_its_dashboards(shelf):
    fields = [{"schemaFieldUrn": schema_field(A, "x"), "schemaField": {"fieldPath": "X"}}]
    shelf.put(
        change(s.CHART, "chartInfo", {"inputs": [{"string": A}]}),
        change(s.CHART, "inputFields", {"fields": fields}),
        change(BOARD, "dashboardInfo", {"charts": [s.CHART]}),
        change(WALL, "dashboardInfo", {"dashboards": [{"destinationUrn": BOARD}]}),
    )
    assert reached(shelf, A, "x") == {s.CHART: (1, "X"), BOARD: (2, ""), WALL: (3, "")}
    assert reached(shelf, A, "y") == {}
    assert list(shelf.lineage(A, column="x").downstream) == [s.CHART, BOARD, WALL]
    with shelf.file.reading() as db:
        cards = {card.about.urn: card.rows for card in graph.draw(db, A, None, "x").cards}
    assert cards == {A: ["x"], s.CHART: ["X"], BOARD: [], WALL: []}


def test_all_beyond_a_table_without_column_lineage_may_depend(shelf):
    shelf.put(reads(B, A), reads(C, B, columns=[carried(B, "other", C, "y")]))
    assert reached(shelf, A, "x") == {B: (1, MAY), C: (2, MAY)}


def test_column_lineage_from_another_table_says_nothing_of_this_one(shelf):
    shelf.put(reads(B, A, C, columns=[carried(C, "x", B, "x")]))
    assert reached(shelf, A, "x") == {B: (1, MAY)}


def test_a_certain_path_wins_over_a_shorter_one_that_is_not(shelf):
    shelf.put(
        reads(B, A, columns=[carried(A, "x", B, "x")]),
        reads(C, A, B, columns=[carried(B, "x", C, "x")]),
    )
    assert reached(shelf, A, "x") == {B: (1, "x"), C: (2, "x")}


def test_a_jobs_output_without_column_lineage_may_depend_on_any_column(shelf):
    other = table("other")
    columns = [carried(A, "x", B, "x"), carried(other, "x", D, "x")]
    later = f"urn:li:dataJob:({s.FLOW},later)"
    shelf.put(job([A, other], [B, C, D], columns), job([], [], urn=later, inputDatajobs=[s.JOB]))
    assert reached(shelf, A, "x") == {s.JOB: (1, ""), B: (2, "x"), C: (2, MAY), later: (2, MAY)}
    assert reached(shelf, A, "y") == {C: (2, MAY)}


def test_the_outputs_of_a_job_that_filters_by_a_column_depend_on_it(shelf):
    read = [schema_field(A, "k")]
    shelf.put(job([A], [B], [carried(A, "x", B, "x")], inputDatasetFields=read))
    assert reached(shelf, A, "k") == {s.JOB: (1, ""), B: (2, "")}


@pytest.mark.parametrize("columns, beyond", [(["ID"], {C: (2, "id")}), (["ID", "id"], {})])
def test_letter_case_counts_only_where_the_schema_has_both_spellings(shelf, columns, beyond):
    shelf.put(
        schema(B, *columns),
        reads(B, A, columns=[carried(A, "id", B, "ID")]),
        reads(C, B, columns=[carried(B, "id", C, "id")]),
    )
    assert reached(shelf, A, "id") == {B: (1, "ID"), **beyond}


def test_a_nested_column_and_the_one_around_it_reach_each_others_readers(shelf):
    shelf.put(
        reads(B, A, columns=[carried(A, "address.city", B, "city")]),
        reads(C, A, columns=[carried(A, "address", C, "place")]),
        reads(D, A, columns=[carried(A, "address_id", D, "id")]),
    )
    assert set(reached(shelf, A, "address")) == set(reached(shelf, A, "address.city")) == {B, C}
    assert set(reached(shelf, A, "address.zip")) == {C}


@pytest.mark.parametrize(
    ("entry", "columns"),
    [
        ({"upstreams": [A], "downstreams": [schema_field(B, "all")]}, "all"),
        (carried(A, "*", B, "all"), "all"),
        ({"upstreams": [schema_field(A, "y")]}, ""),
        ({"upstreams": [schema_field(A, "y")], "downstreams": [B]}, ""),
    ],
)
def test_column_lineage_with_a_whole_table_at_one_end_leaves_nothing_out(shelf, entry, columns):
    shelf.put(reads(B, A, columns=[carried(A, "x", B, "x"), entry]))
    assert reached(shelf, A, "y") == {B: (1, columns)}
    with served(shelf) as get:
        assert "1 dependent" in text_of(get("/entity", urn=A, column="y" if not columns else "*"))


def test_a_column_that_is_used_for_nothing_named_says_nothing_of_the_others(shelf):
    shelf.put(reads(B, A, columns=[{"upstreams": [schema_field(A, "y")]}]))
    assert reached(shelf, A, "x") == {B: (1, MAY)}


def test_a_charts_field_need_not_have_a_name_of_its_own(shelf):
    named = {"schemaFieldUrn": schema_field(A, "x"), "schemaField": {"fieldPath": "X"}}
    fields = [named, {"schemaFieldUrn": schema_field(A, "y")}]
    shelf.put(change(s.CHART, "inputFields", {"fields": fields}))
    assert reached(shelf, A, "y") == {s.CHART: (1, "y")}


def test_a_cycle_ends_and_a_soft_deleted_entity_carries_nothing(shelf):
    shelf.put(reads(A, B), reads(B, A), reads(C, A), reads(D, C), removed(C))
    assert reached(shelf, A) == {B: (1, "")}


def test_a_dependent_has_its_name_and_its_siblings_owners(shelf):
    shelf.put(
        reads(B, A),
        change(B, "siblings", {"siblings": [C]}),
        change(B, "ownership", {"owners": [{"owner": "urn:li:corpGroup:finance"}]}),
        change(C, "ownership", {"owners": [{"owner": s.ADA}]}),
        change(s.ADA, "corpUserInfo", {"displayName": "Ada"}),
    )
    [found] = walk(shelf, A).dependents
    assert found == model.Dependent(B, "dataset", "b", ("Ada", "finance"), 1, False, ())


def test_the_limit_keeps_the_nearest_and_says_so_only_if_there_are_more(shop):
    cut = walk(shop, s.ORDERS, limit=2)
    assert [it.urn for it in cut.dependents] == [s.JOB, s.REVENUE]
    assert cut.cut_short == "at 2 dependents"
    assert walk(shop, s.ORDERS, limit=4).cut_short is None


def test_a_slow_graph_is_left_when_the_time_is_up(monkeypatch):
    clock = [0]

    class Endless:
        def links_from(self, urns):
            while True:
                clock[0] += 1
                yield Link(A, table(f"t{clock[0]}"))

        def describe(self, urns):
            return {}

    monkeypatch.setattr(model.time, "monotonic", lambda: clock[0])
    found = model.walk(Endless(), A, seconds=3)
    assert (len(found.dependents), found.cut_short) == (3, "after 3 seconds")


def test_a_sibling_gives_its_owners_whichever_side_names_it_and_until_it_is_removed(shelf):
    owned = change(C, "ownership", {"owners": [{"owner": s.ADA}]})
    shelf.put(reads(B, A), change(C, "siblings", {"siblings": [B]}), owned)
    assert list(shelf.impact(A).owners) == [("u1",)]
    shelf.put(removed(C))
    assert list(shelf.impact(A).owners) == [()]


def test_a_column_may_be_one_that_was_dropped_but_not_a_mistyped_one(shelf):
    shelf.put(reads(B, A))
    assert list(shelf.impact(A, column="any").urn) == [B]  # No schema is known.
    shelf.put(schema(A, "id", "discount"), schema(A, "id"))
    assert list(shelf.impact(A, column="Discount").may_depend) == [True]
    for slip in ("ids", "", " "):
        with pytest.raises(UsageError, match="has no column"):
            shelf.impact(A, column=slip)


def test_the_table_the_json_the_csv_and_python_give_one_list(shop):
    def printed(*options):
        done = invoke("catalog", "impact", s.ORDERS, "--column", "amount", *options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    at = ("--file", shop.path)
    assert [" ".join(line.split()) for line in printed(*at).splitlines()] == [
        "Name Type Platform Distance Impact Columns URN",
        f"insert_revenue dataJob flink 1 depends {s.JOB}",
        f"revenue dataset kafka 2 depends total {s.REVENUE}",
        f"daily_report dataset hive 3 depends income {s.REPORT}",
        f"Income chart looker 4 may depend {s.CHART}",
    ]
    listed = json.loads(printed("--json", *at))
    rows = list(csv.DictReader(io.StringIO(printed("--csv", *at))))
    frame = shop.impact(s.ORDERS, column="amount")
    assert [it["urn"] for it in listed] == [it["urn"] for it in rows] == list(frame.urn)
    assert list(listed[0]) == list(rows[0]) == list(frame.columns)
    assert (listed[2]["columns"], listed[3]["may_depend"]) == (["income"], True)
    assert (rows[2]["columns"], rows[3]["may_depend"]) == ("income", "true")
    assert invoke("catalog", "impact", s.ORDERS, "--csv", "--json", *at).returncode == 2


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_no_name_becomes_a_formula(shelf, name):
    shelf.put(reads(B, A), change(B, "datasetProperties", {"name": f'{name},"x"\t\n'}))
    for delimiter in ",\t":
        text = impact.as_csv(walk(shelf, A).dependents, delimiter)
        [row] = csv.DictReader(io.StringIO(text), delimiter=delimiter)
        assert row["name"] == f'\'{name},"x"\\u0009\\u000a'


def test_no_formula_begins_where_a_spreadsheet_splits_at_semicolons(shelf):
    shelf.put(reads(B, A), change(B, "datasetProperties", {"name": 'a;=1;"@2; -3;b-c'}))
    [row] = csv.DictReader(io.StringIO(impact.as_csv(walk(shelf, A).dependents)))
    assert row["name"] == "a;'=1;'\"@2;' -3;b-c"


def test_a_long_list_is_cut_on_the_page_and_whole_in_its_csv_and_in_the_command(shelf):
    shelf.put(*(reads(table(f"表{n}"), A) for n in range(model.LIMIT + 1)))
    with served(shelf) as get:
        page = get("/entity", urn=A)
        [link] = links_in(page, "Download CSV")
        download = get(link).content.decode("utf-8-sig")
    assert "The list was cut short at 200 dependents" in text_of(page)
    assert download == invoke("catalog", "impact", A, "--csv", "--file", shelf.path).stdout
    assert download.count("\n") == model.LIMIT + 2
