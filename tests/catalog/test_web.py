import re
import socket
from urllib.parse import quote

import pytest

from metadata_assets.catalog.web import graph, server
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model import aspects
from tests.catalog import shop as s
from tests.catalog.shelf import carried, change, field, reads, schema, table
from tests.catalog.site import served, text_of

pytestmark = pytest.mark.slow

A, B = table("a"), table("b")


@pytest.fixture(scope="module")
def get(shop):
    with served(shop) as get:
        yield get


def test_the_history_says_when_and_by_which_run_a_copied_change_was_loaded(shelf):
    shelf.put(schema(A, "a", runId="old", lastObserved=1000))
    with served(shelf) as get:
        text = text_of(get("/entity", urn=A))
    assert re.search(r"1970-01-01 .* run old loaded 2\d{3}-.* UTC by run test", text)


def test_the_official_routes(get, shop):
    assert get("/ping").json() == {"ping": "pong"}
    assert s.RETIRED in get("/entities").json()
    assert get(f"/entities/{quote(s.REFUNDS, safe='')}", aspects="container").json() == {
        "urn": s.REFUNDS,
        "container": {"container": s.DATABASE},
    }
    assert get("/entities/urn:li:tag:a/b").json() == {"detail": "Entity not found"}
    [job] = get("/browse/", path="/flink/sum_revenue").json()
    assert (job["id"], job["name"], job["leaf"]) == (s.JOB, "insert_revenue", True)
    assert [hit["id"] for hit in get("/search", query="gold").json()] == [s.GOLD, s.ORDERS]


def test_what_the_server_refuses(get):
    assert get("/search", query="true", flavor="exact").status_code == 400
    assert get("/entities", method="POST").status_code == 405
    assert get("/entities", headers={"Host": "example.com"}).status_code == 400
    assert get("/ping", headers={"Host": "localhost:1"}).status_code == 200
    assert get("/", page="0").status_code == 400
    assert get("/entity", urn=A).status_code == 404
    assert "Did you mean `amount`" in get("/entity", urn=s.ORDERS, column="amuont").text


def test_a_port_in_use_is_named(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="--port"):
        server.serve(shop.file, *taken.getsockname())


def test_an_entity_page_has_its_sections(get):
    page = text_of(get("/entity", urn=s.ORDERS))
    for expected in (
        "mysql · Dataset · PROD in shop",
        "Owners Ada Müller Tags Gold",
        "state ENUM(&#39;new&#39;,&#39;paid&#39;) Where the order stands.",
        "amount 1 77 99.5",
        "2024-01-02 00:00:00 1,200 2024-01-01 00:00:00 900",
        "by Ada Müller run scan-2 loaded 2",
        "UTC by run test schemaMetadata version 2",
        "changed fields[state].type StringType → EnumType",
    ):
        assert expected in page
    assert "first failure 1 min 30 s" in text_of(get("/entity", urn=s.JOB))
    assert "email INT Personal data" in text_of(get("/entity", urn=s.CUSTOMERS))
    assert "Holds 4" in text_of(get("/entity", urn=s.DATABASE))


def test_metadata_is_text_and_only_web_addresses_are_links(shelf):
    markup = "\"><script>alert('x')</script>"
    odd, tag = table(markup), f"urn:li:tag:{markup}"
    custom = {markup: markup, "script": "javascript:alert(1)", "web": "https://example.com/?a&b"}
    described = {"name": markup, "description": markup, "externalUrl": "javascript:alert(2)"}
    shelf.put(
        change(odd, "datasetProperties", {"name": "before"}),
        change(odd, "datasetProperties", {**described, "customProperties": custom}, runId=markup),
        change(odd, "globalTags", {"tags": [{"tag": tag}]}),
        schema(odd, field(markup, markup, description=markup)),
        reads(odd, A, columns=[carried(A, markup, odd, markup, markup)]),
    )
    with served(shelf) as get:
        pages = [get("/entity", urn=odd, column=markup), get("/", q=markup), get("/", type=markup)]
        pages.append(get("/entity", urn=markup))
    for page in pages:
        assert "&lt;script&gt;" in page.text and "<script>" not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    outside = re.findall(r'<a [^>]*href="([^/#][^"]*)"', pages[0].text)
    assert outside == ["https://example.com/?a&amp;b"]


@pytest.mark.parametrize("junk", [None, 7, "text", [[], 1, {}], {"a": 1}])
def test_aspects_of_the_wrong_shape_break_no_write_and_no_page(shelf, junk):
    def spoilt(value, level):
        if isinstance(value, list) and level:
            return [spoilt(item, level - 1) for item in value]
        if isinstance(value, dict) and level:
            return {
                k: v if k == "timestampMillis" else spoilt(v, level - 1) for k, v in value.items()
            }
        return junk

    with served(shelf) as get:
        for level in (1, 3):
            shelf.put(*(r.with_value(spoilt(aspects.loads(r.value), level)) for r in s.records()))
            for urn in (s.ORDERS, s.RUN):
                assert "History" in text_of(get("/entity", urn=urn))


def drawing(shelf, urn, depth=3, column=None):
    with shelf.file.reading() as db:
        return graph.draw(db, urn, depth, column)


def test_a_columns_path_runs_left_to_right_through_its_job(shop):
    cards = sorted(drawing(shop, s.REVENUE, column="total").cards, key=lambda card: card.x)
    assert [(card.about.urn, card.highlighted) for card in cards] == [
        (s.ORDERS, ["amount"]),
        (s.JOB, ["SUM → total"]),
        (s.REVENUE, ["total"]),
        (s.REPORT, ["income"]),
    ]


def test_a_job_that_only_reads_a_column_is_on_its_path(shelf):
    value = {"inputDatasets": [A], "inputDatasetFields": [f"urn:li:schemaField:({A},k)"]}
    shelf.put(change(s.JOB, "dataJobInputOutput", value))
    assert drawing(shelf, A).choices == ["k"]
    drawn = drawing(shelf, A, column="k")
    cards = {card.about.urn: (card.rows, card.is_job_on_path) for card in drawn.cards}
    assert cards == {A: (["k"], False), s.JOB: (["reads k"], True)}
    assert len(drawn.lines) == 1


def test_a_crowd_is_cut_on_both_sides_and_cycles_are_drawn(shelf):
    many = [table(f"t{n}") for n in range(100)]
    shelf.put(reads(A, A, B, *many), reads(B, A), reads(table("z"), A))
    drawn = drawing(shelf, A)
    assert drawn.is_cut and len(drawn.cards) == graph.MAX_CARDS
    assert {A, B, table("z")} <= {card.about.urn for card in drawn.cards}
    assert len(drawn.lines) == graph.MAX_CARDS + 1
    assert drawing(shelf, table("z"), depth=None).depth == 1
